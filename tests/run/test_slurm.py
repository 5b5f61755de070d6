"""Slurm tests that need no cluster. `make test-slurm` uses a real one."""

import pytest
import torch
from hydra_plugins.hydra_submitit_launcher.submitit_launcher import SlurmLauncher
from submitit.slurm.slurm import SlurmJob

from gridfd.run.launchers import LauncherAdapter

pytestmark = pytest.mark.usefixtures("stub_figures", "share_cache")


@pytest.mark.parametrize("overrides", ["dataset=grid learner=cnn", "agent=dqn"])
def test_job_ignores_an_hpc_checkpoint_in_the_working_directory(run_command, monkeypatch, overrides):
    arguments = "experiment=smoke", "trainer=cpu", *overrides.split()
    (expected,) = run_command(*arguments, output_dir="expected").results.values()
    torch.save({"state_dict": {}, "epoch": 99}, "hpc_ckpt_1.ckpt")
    for name, value in {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "gridfd", "SLURM_JOB_ID": "7"}.items():
        monkeypatch.setenv(name, value)
    (result,) = run_command(*arguments).results.values()
    assert result["metrics"] == expected["metrics"] != {}


@pytest.fixture
def sacct(monkeypatch):
    """Install gridfd's watcher, with a fake `sacct` that reports `state` for job 7."""

    class FakeSacct:
        state, call_count = "RUNNING", 0

        def __call__(self, command, shell):
            self.call_count += 1
            return f"JobID|State|NodeList\n7|{self.state}|node"

    monkeypatch.setattr(SlurmJob, "watcher", SlurmJob.watcher)
    fake_sacct = FakeSacct()
    monkeypatch.setattr("subprocess.check_output", fake_sacct)
    LauncherAdapter(SlurmLauncher())
    return fake_sacct


ACTIVE_STATES = ("PENDING", "RUNNING", "PREEMPTED", "SUSPENDED", "RESIZING", "REQUEUE_HOLD")
FINAL_STATES = ("COMPLETED", "FAILED", "CANCELLED by 1000", "TIMEOUT", "OUT_OF_MEMORY")


@pytest.mark.parametrize("state", ACTIVE_STATES + FINAL_STATES)
def test_watcher_reports_only_final_states_as_done(sacct, state):
    sacct.state = state
    assert SlurmJob.watcher.is_done("7") == (state in FINAL_STATES)


def test_watcher_polls_a_long_job_every_ten_minutes(sacct, monkeypatch):
    def count_calls(start_s, end_s):
        sacct.call_count = 0
        for now_s in range(start_s, end_s, 10):
            monkeypatch.setattr("submitit.core.core._time.time", lambda now_s=now_s: now_s)
            SlurmJob.watcher.is_done("7")
        return sacct.call_count

    count_calls(0, 3600)
    assert count_calls(3600, 7200) in (5, 6)
