"""A finished job is skipped only if its code is unchanged and its outputs are intact."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

from gridfd.report.jobs import find_jobs
from gridfd.report.variants import group_variants

pytestmark = pytest.mark.usefixtures("stub_figures")

SMALL_JOB = "experiment=smoke", "dataset=grid", "learner=cnn", "trainer=cpu"
USER_MODULE = """
import constants
import pytorch_lightning as pl
from gridfd.diagnosis.learners import Cnn
from gridfd.fusion import Concat

class Learner(Cnn):
    def loss(self, network, tasks):
        return constants.SCALE * super().loss(network, tasks)

class Fusion(Concat):
    def complete(self, waveforms):
        return (waveforms * constants.SCALE).clamp(min=0)

def make_trainer(**options):
    return pl.Trainer(**options | {"max_epochs": 2 + constants.SCALE})
"""


@pytest.fixture
def set_scale(tmp_path, monkeypatch):
    """Return a function that edits `constants.py`, for a run that imports the user's modules anew."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "lab.py").write_text(USER_MODULE)

    def unload_modules():
        for name in ("lab", "constants"):
            sys.modules.pop(name, None)

    def write_constants(scale):
        (tmp_path / "constants.py").write_text(f"SCALE = {scale}")
        unload_modules()

    yield write_constants
    unload_modules()


def read_weights(directory):
    state = torch.load(directory / "model.ckpt", weights_only=True)["state_dict"]
    return torch.cat([tensor.flatten() for tensor in state.values()])


@pytest.mark.parametrize(
    "overrides",
    [
        "learner._target_=lab.Learner",
        "fusion=concat fusion._target_=lab.Fusion",
        "trainer._target_=lab.make_trainer",
    ],
)
def test_job_with_edited_dependency_uses_new_code(run_command, set_scale, overrides):
    arguments = *SMALL_JOB, *overrides.split(), "-m"
    set_scale(1)
    (original,) = run_command(*arguments).results
    set_scale(-1)
    (edited,) = run_command(*arguments).results.keys() - {original}
    (expected,) = run_command(*arguments, output_dir="empty-cache").results
    assert torch.equal(read_weights(edited), read_weights(expected))
    assert not torch.equal(read_weights(edited), read_weights(original))
    set_scale(1)
    assert "1 of 1 jobs had finished before" in run_command(*arguments).stderr


def test_report_does_not_average_seeds_of_different_user_code(run_command, set_scale):
    for seed, scale in enumerate([1, -1]):
        set_scale(scale)
        run_command(*SMALL_JOB, "learner._target_=lab.Learner", f"seed={seed}")
    (variant,), excluded = group_variants({job: {} for job in find_jobs(Path("outputs"))})
    assert list(variant.runs) == [1]
    assert list(excluded.values()) == ["a newer job with its settings ran other code"]

    set_scale(1)
    run_command(*SMALL_JOB, "learner._target_=lab.Learner", "seed=0", "-m")
    (variant,), _ = group_variants({job: {} for job in find_jobs(Path("outputs"))})
    assert list(variant.runs) == [0]


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("arguments", "name", "corrupt_file"),
    [
        ([*SMALL_JOB, "-m"], "model.ckpt", truncate_file),
        (SMALL_JOB, "model.ckpt", Path.unlink),
        (SMALL_JOB, "predictions.csv", flip_bit),
        (["experiment=smoke", "agent=dqn", "trainer=cpu", "-m"], "metrics.csv", truncate_file),
    ],
)
def test_finished_job_with_damaged_output_runs_again(run_command, caplog, arguments, name, corrupt_file):
    ((directory, result),) = run_command(*arguments).results.items()
    expected = (directory / name).read_bytes()
    corrupt_file(directory / name)
    rerun = run_command(*arguments)
    assert (rerun.exit_code, rerun.results[directory]["metrics"]) == (0, result["metrics"])
    assert (directory / name).read_bytes() == expected
    assert f"missing or changed: {name}" in caplog.text and "had finished before" not in rerun.stderr
    assert "1 of 1 jobs had finished before" in run_command(*arguments).stderr


def test_skip_removes_orphaned_temporary_files(run_command):
    arguments = "experiment=smoke", "agent=bayes", "-m"
    (directory,) = run_command(*arguments).results
    expected = sorted(directory.iterdir())
    shutil.copy(directory / "model.ckpt", directory / "resume.ckpt")
    (directory / f".draft-{'0' * 32}.lock").touch()
    assert "had finished before" in run_command(*arguments).stderr
    assert sorted(directory.iterdir()) == expected
