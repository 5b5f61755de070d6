PYTHON ?= python3
BIN := .venv/bin
L2L_BIN := .venv-learn2learn/bin
# uv installs torch three times as fast as pip. Without bytecode, imports take three times as long.
export UV_COMPILE_BYTECODE ?= 1
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt

.PHONY: run bench studies test lint docs learn2learn test-learn2learn test-experiments test-dockerfile test-slurm

run: .venv/installed
	$(BIN)/python -m gridfd.run fusion=tensor learner=maml -m

# One thread per worker: the tests' matrices are too small for more.
test: lint docs
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict --quiet

bench: .venv/installed-dev .venv-learn2learn/installed .venv-benchmarl/installed
	$(BIN)/python experiments/speed/bench.py

# The labelled real records do not ship with gridfd: pass their directory as RECORDS=... to run their study.
STUDIES := paper_grid paper_comms paper_settings paper_fusion fusion_gain shots tucker agents
STUDY := OMP_NUM_THREADS=1 $(BIN)/python -m gridfd.run hydra/launcher=joblib -m
studies: .venv/installed
	for study in $(STUDIES); do $(STUDY) experiment=$$study || exit; done
	$(if $(RECORDS),$(STUDY) experiment=shots_records "dataset.path=$(RECORDS)")
	for study in $(STUDIES) $(if $(RECORDS),shots_records); do cp outputs/studies/$$study.* experiments/studies; done

learn2learn: .venv-learn2learn/installed

test-learn2learn: learn2learn
	OMP_NUM_THREADS=1 $(L2L_BIN)/python -m pytest tests/learn2learn/compare.py

test-experiments: learn2learn
	OMP_NUM_THREADS=1 $(L2L_BIN)/python -m pytest --numprocesses 2 tests/experiments/scripts.py

test-dockerfile:
	$(PYTHON) scripts/replay_dockerfile.py $(REPLAY)

test-slurm: .venv/installed-dev
	scripts/slurm-cluster.sh install
	$(BIN)/python -m pytest tests/slurm/cluster.py

# Cleared, since it may have been made by another version of Python.
.venv/created: .python-version
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "gridfd needs Python 3.15; name it with make PYTHON=...")'
	$(PYTHON) -m venv --clear .venv
	touch $@

.venv/installed: .venv/created pyproject.toml constraints.txt
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable ".[dev]"
	touch $@

# A peer's venv holds only what the peer adds, and takes torch and the rest from .venv.
.venv-%/installed: .venv/installed-dev scripts/install-%.sh
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$($(@D)/bin/python -c 'import site; print(site.getsitepackages()[0])')/main-venv.pth"
	sh scripts/install-$*.sh $(@D)
	touch $@
