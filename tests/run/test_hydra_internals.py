"""These tests fail if the internals of Hydra that `gridfd.run.hydra_internals` uses change."""

import re
from pathlib import Path

import hydra
import pytest

import gridfd
from gridfd.run.hydra_internals import start_application


@pytest.mark.parametrize(("is_sweep", "values", "expected"), [(False, "1", [1]), (True, "1,2", [1, 2])])
def test_start_application_calls_task_function_for_each_job(
    tmp_path, monkeypatch, is_sweep, values, expected
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text("seed: 0")
    overrides = [f"seed={values}", "hydra/job_logging=none", "hydra/hydra_logging=none"]
    seeds = []
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        start_application(lambda config: seeds.append(config.seed), overrides, is_sweep=is_sweep)
    assert seeds == expected


def test_only_hydra_internals_module_uses_hydra_internals():
    pattern = re.compile(r"hydra\._internal|GlobalHydra\.instance\(\)\.hydra\b")
    source_paths = Path(gridfd.__file__).parent.rglob("*.py")
    assert [path.name for path in source_paths if pattern.search(path.read_text())] == ["hydra_internals.py"]
