# gridfd for GPU clusters; see docs/guides/sweeps.md.

# The versions are in constraints.txt, where hadolint does not look.
# hadolint global ignore=DL3013

# No CUDA base: PyTorch brings its own CUDA libraries. Not the slim one either: on a GPU, PyTorch
# compiles some Triton kernels at run time, and learn2learn needs the C compiler too.
ARG BASE=python:3.15.1-trixie
FROM ${BASE}

# Apptainer keeps ENV, but neither USER nor WORKDIR, so nothing is installed under a home directory.
ENV PATH=/opt/gridfd/bin:$PATH \
    PYTHONUNBUFFERED=1

# Arguments, unlike ENV, do not bind the user's own pip in a container.
ARG PIP_CONSTRAINT=/opt/gridfd-source/constraints.txt
ARG PIP_BUILD_CONSTRAINT=/opt/gridfd-source/constraints.txt
WORKDIR /opt/gridfd-source
COPY constraints.txt ./
RUN python -m venv /opt/gridfd && pip install --no-cache-dir --upgrade pip

# Empty for PyPI's CUDA build, or the name of one of PyTorch's own indexes, such as cpu.
ARG TORCH=
# Those indexes lack the pinned versions of torch's dependencies, which therefore come from PyPI.
RUN pip install --no-cache-dir --no-deps ${TORCH:+--index-url=https://download.pytorch.org/whl/$TORCH} torch \
    && pip install --no-cache-dir torch

ARG LEARN2LEARN=0
COPY scripts/install-learn2learn.sh scripts/
RUN case "$LEARN2LEARN" in \
        0) ;; \
        1) pip install --no-cache-dir --no-deps ${TORCH:+--index-url=https://download.pytorch.org/whl/$TORCH} torchvision \
            && PIP_NO_CACHE_DIR=1 sh scripts/install-learn2learn.sh /opt/gridfd ;; \
        *) echo "LEARN2LEARN must be 0 or 1" >&2; exit 1 ;; \
    esac

COPY pyproject.toml README.md ./
COPY conf conf
COPY gridfd gridfd
COPY hydra_plugins hydra_plugins
# COPY keeps the checkout's modes, which may shut out other users.
RUN chmod -R a+rX . && pip install --no-cache-dir .

WORKDIR /home/gridfd
RUN useradd --uid 1000 --no-create-home gridfd && mkdir outputs && chown gridfd . outputs
USER 1000
VOLUME /home/gridfd/outputs
CMD ["python", "-m", "gridfd.run", "--help"]
