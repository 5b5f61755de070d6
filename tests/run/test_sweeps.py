"""Sweeps with launchers, failures, several processes and searches."""

import os
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
import torch
import yaml
from hydra.core.global_hydra import GlobalHydra

from gridfd.run import CONF_DIR
from gridfd.run.composer import JobComposer
from gridfd.run.job_builder import JobRequest, initialize_hydra
from gridfd.run.launchers import LauncherAdapter
from gridfd.utils.results import compute_validation_score
from tests.run.helpers import SMOKE, assert_jobs_succeeded
from tests.run.user_components import FAILING_JOB

pytestmark = pytest.mark.usefixtures("stub_figures", "share_cache")


@pytest.fixture(autouse=True)
def worker_python_path(monkeypatch):
    """Let worker processes import `tests.run.user_components`."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)


def index_by_failure(command):
    return {result["config"]["fusion"]["failure"]: result for result in command.results.values()}


def test_failed_job_stores_traceback_and_is_retried(run_command, tmp_path):
    arguments = *FAILING_JOB, "+fusion.failure=exception,none,3", "-m"
    command = run_command(*arguments)
    results = index_by_failure(command)
    assert (command.exit_code, results["none"]["status"]) == (1, "ok")
    assert "user_components.py" in results["exception"]["traceback"]
    assert "user_components.py" in command.stderr
    assert results[3]["error"] == "fusion.failure: input should be a valid string, not 3"
    header, _, exception_line, rejected_line = command.stdout.splitlines()
    assert header.startswith("job")
    assert exception_line.endswith("failed: ZeroDivisionError: a bug in user code")
    assert "failure=3" in rejected_line

    (tmp_path / "fixed").touch()
    rerun_results = index_by_failure(run_command(*arguments))
    assert rerun_results["exception"]["metrics"] == results["none"]["metrics"]
    assert rerun_results["none"] == results["none"]


def test_system_exit_fails_one_job_and_keyboard_interrupt_prints_table(run_command):
    command = run_command(*FAILING_JOB, "+fusion.failure=exit,none,'keyboard interrupt',never", "-m")
    assert command.exit_code == 130
    _, _, exit_line, *remaining_lines = command.stdout.splitlines()
    assert exit_line.endswith("failed: SystemExit: 0")
    assert [line.split()[-1] for line in remaining_lines] == ["unfinished"] * 2


def test_killed_joblib_worker_does_not_stop_other_jobs(run_command):
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    command = run_command(*FAILING_JOB, "+fusion.failure=kill,a,b", *launcher, "-m", new_process=True)
    results = index_by_failure(command)
    assert (command.exit_code, len(command.stdout.splitlines())) == (1, 4)
    assert results["a"]["metrics"] == results["b"]["metrics"] != {}
    assert results["kill"]["error"].startswith("the job's process died")


def test_submitit_receives_only_unfinished_jobs(run_command, tmp_path):
    run_command(SMOKE, "agent=bayes", "seed=0")
    command = run_command(SMOKE, "agent=bayes", "seed=0,1", "hydra/launcher=submitit_local", "-m")
    assert_jobs_succeeded(command, 2)
    assert len(list(tmp_path.glob("outputs/.submitit/*/*_submitted.pkl"))) == 1


def test_sweep_with_user_primary_config_skips_finished_jobs(run_command, tmp_path):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs" / "custom.yaml").write_text((CONF_DIR / "config.yaml").read_text())
    arguments = SMOKE, "agent=bayes", "seed=0,1", "--config-dir", "configs", "--config-name", "custom", "-m"
    assert_jobs_succeeded(run_command(*arguments), 2)
    assert "2 of 2 jobs had finished before" in run_command(*arguments).stderr
    sweep_config = yaml.safe_load((tmp_path / "outputs" / "multirun.yaml").read_text())
    assert list(sweep_config["hydra"]["launcher"]) == ["_target_"]
    assert sweep_config["hydra"]["launcher"]["_target_"].endswith(".BasicLauncher")


@pytest.mark.parametrize(
    ("trainer", "gpu_count", "task_count"), [("default", 1, 1), ("cpu", None, 1), ("ddp", 2, 2)]
)
def test_slurm_allocation_follows_trainer_devices(trainer, gpu_count, task_count):
    with initialize_hydra():
        config = hydra.compose("config", ["hydra/launcher=slurm", f"trainer={trainer}"], True)
    launcher = config.hydra.launcher
    assert (launcher.gpus_per_node, launcher.tasks_per_node) == (gpu_count, task_count)


@pytest.mark.parametrize(
    ("trainer", "job_count", "expected_workers"),
    [({}, 100, 4), ({"devices": 2}, 100, 2), ({}, 3, 3), ({"accelerator": "cpu"}, 100, 16)],
)
def test_joblib_worker_count_follows_gpu_count(monkeypatch, trainer, job_count, expected_workers):
    from hydra_plugins.hydra_joblib_launcher.joblib_launcher import JoblibLauncher

    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    launcher = JoblibLauncher(n_jobs=-1)
    LauncherAdapter(launcher).set_worker_count(trainer, job_count)
    assert launcher.joblib["n_jobs"] == expected_workers


@pytest.mark.parametrize(
    "overrides",
    [
        "seed=3 learner=cnn learner.lr=0.5 dataset=table dataset.path=x",
        "dataset.task=access agent=maac +trainer.profiler=simple ~agent.tau experiment=smoke seeds=2",
        "protocol=nway learner={inner_steps:3} ++dataset.installations={train:4} fusion=cp",
        "+learner.extra=1 ~learner.extra learner.lr=0.5 ~learner.lr +learner.width={grid:3}",
    ],
)
def test_composer_matches_hydra(overrides):
    with initialize_hydra():
        sweep_config = hydra.compose("config", return_hydra_config=True)
        composer = JobComposer(GlobalHydra.instance().config_loader(), sweep_config, "")
        # An earlier job must not change the cached base config.
        composer.compose_request([*overrides.split(), "output_dir=elsewhere"])
        actual = composer.compose_request(overrides.split())
        expected = JobRequest.from_config(hydra.compose("config", overrides.split(), True))
    assert (actual.to_dict(), *actual[1:]) == (expected.to_dict(), *expected[1:])


def test_two_processes_match_single_process_gradient_and_run_sweep_once(run_command, tmp_path):
    learner = "learner._target_=tests.run.user_components.GradientRecordingMaml"
    arguments = SMOKE, "trainer=cpu", "dataset=grid", learner
    (single_result,) = run_command(*arguments, output_dir="single").results.values()
    sweep = "trainer.devices=2", "learner.lr=0.01,-1", "+trainer.strategy=ddp", "-m"
    command = run_command(*arguments, *sweep)
    assert command.statuses == ["failed", "ok"]
    assert (command.stderr.count("gridfd: learner.lr"), len(command.stdout.splitlines())) == (1, 3)
    total_task_count, expected_gradient = torch.load(tmp_path / "gradient-single.pt")
    for rank in (0, 1):
        task_count, gradient = torch.load(tmp_path / f"gradient-{rank}.pt")
        assert 2 * task_count == total_task_count
        torch.testing.assert_close(gradient, expected_gradient, rtol=1e-4, atol=1e-6)
    (ddp_result,) = (result for result in command.results.values() if result["status"] == "ok")
    assert ddp_result["metrics"] == pytest.approx(single_result["metrics"], abs=0.02)


def test_sweep_under_torchrun_writes_each_result_once(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    sweep = ["-m", SMOKE, "trainer=cpu", "trainer.devices=2", "dataset=comms", "learner=cnn,maml"]
    arguments = [*torchrun, "--nproc-per-node=2", "-m", "--", "gridfd.run", *sweep]
    process = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert process.returncode == 0, process.stderr
    assert len(list(tmp_path.glob("outputs/*/result.json"))) == 2
    assert len(process.stdout.splitlines()) == 1 + 2 * 2


@pytest.mark.parametrize(
    "overrides",
    [
        "agent=dqn,maac agent.slots=40 dataset.val_slots=50 dataset.test_slots=50",
        "dataset=comms dataset.installations={train:2,val:1,test:1} protocol.steps_per_epoch=2 "
        "learner=cnn,maml",
    ],
    ids=["agents", "learners"],
)
def test_search_with_failed_trials_finds_best_validation_score(run_command, tmp_path, overrides):
    arguments = "experiment=tune", *overrides.split(), "trainer.max_epochs=1,0", "hydra.sweeper.n_trials=6"
    command = run_command(*arguments)
    successes = [result for result in command.results.values() if result["status"] == "ok"]
    assert command.exit_code == 1
    assert 0 < len(successes) < len(command.results) == 6
    assert len({str(result["origin"]["choices"]) for result in command.results.values()}) == 2
    best_score = max(compute_validation_score(result["metrics"]) for result in successes)
    search_result = yaml.safe_load((tmp_path / "outputs/optimization_results.yaml").read_text())
    assert search_result["best_value"] == best_score
    assert f"Best validation score, {best_score:.4f}: " in command.stdout
    assert f"{len(successes)} of 6 jobs had finished before" in run_command(*arguments).stderr
