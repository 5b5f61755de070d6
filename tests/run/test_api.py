"""`run_experiment` and `compose_job`."""

import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import hydra
import pytest
import torch

from gridfd import InputError
from gridfd.run import compose_job, run_experiment
from tests.run.helpers import SMOKE
from tests.run.user_components import FAILING_JOB

pytestmark = pytest.mark.usefixtures("stub_figures", "share_cache")

STUDY = """# @package _global_
hydra:
  sweeper:
    params: {seed: "0,1"}
_study:
  title: Rewards
  quantities:
    reward: {label: Reward, metric: reward/mean}
  tables:
    - {title: Rewards, rows: [agent], columns: [reward]}
  panels:
    - {title: Rewards, y: reward, x: agent}
"""
OTHER_APPLICATION = """
import sys
import hydra
from hydra.core.hydra_config import HydraConfig

@hydra.main(version_base="1.3")
def main(config):
    launcher_name = HydraConfig.get().launcher._target_.rpartition(".")[2]
    print(launcher_name, [name for name in sys.modules if "gridfd" in name and "editable" not in name])

main()
"""
SMALL_GAME = "agent=bayes", "agent.slots=40", "dataset.val_slots=50", "dataset.test_slots=50"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_run_experiment_shares_job_directory_with_command_line(run_command, monkeypatch):
    kernel_arguments = ["ipykernel_launcher.py", "-f", "kernel.json"]
    monkeypatch.setattr(sys, "argv", kernel_arguments.copy())
    (job,) = run_experiment(SMOKE, "agent=bayes").jobs
    assert (job.error, job.was_skipped) == (None, False)
    assert sys.argv == kernel_arguments and "HYDRA_FULL_ERROR" not in os.environ
    command = run_command(SMOKE, "agent=bayes")
    assert "1 of 1 jobs had finished before" in command.stderr
    assert command.results[job.directory.resolve()]["metrics"] == job.metrics


def test_run_experiment_sweep_gives_one_row_per_job_and_skips_on_rerun():
    overrides = SMOKE, "agent=bayes", "seed=0,1", "dataset.accuracy=0.9,2", "output_dir=résultats"
    results = run_experiment(*overrides)
    table = results.to_dataframe()
    assert table[["seed", "dataset.accuracy"]].values.tolist() == [[0, 0.9], [0, 2], [1, 0.9], [1, 2]]
    assert table["error"].isna().tolist() == table["reward/mean"].notna().tolist() == [True, False] * 2
    assert table["error"][1].startswith("dataset.accuracy: ")
    assert table["reward/mean"][2] == results.jobs[2].metrics["reward/mean"]
    assert all((directory / "result.json").is_file() for directory in table["directory"])
    rerun = run_experiment(*overrides, "-m")
    assert [job.was_skipped for job in rerun.jobs] == [True, False] * 2
    assert rerun.to_dataframe().equals(table)


def test_run_experiment_runs_study_from_config_dir_only_with_multirun(tmp_path):
    (tmp_path / "my configs" / "experiment").mkdir(parents=True)
    (tmp_path / "my configs" / "experiment" / "custom.yaml").write_text(STUDY)
    overrides = "experiment=custom", *SMALL_GAME, "trainer.max_epochs=1"
    single = run_experiment(*overrides, config_dir="my configs")
    assert (len(single.jobs), single.study_files) == (1, [])
    study = run_experiment(*overrides, config_dir="my configs", multirun=True)
    assert study.to_dataframe()["seed"].tolist() == [0, 1]
    assert "Rewards" in study.study_files[0].read_text()


def test_run_experiment_follows_multirun_mode_of_config():
    sizes = "agent.slots=40", "dataset.val_slots=50", "dataset.test_slots=50", "trainer.max_epochs=1"
    table = run_experiment("experiment=tune", "agent=dqn", *sizes, "hydra.sweeper.n_trials=2").to_dataframe()
    assert table["agent.lr"].nunique() == 2


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ("fusoin=cp", "fusoin: there is no such setting; did you mean fusion"),
        ("fusion=tensr,cp", "fusion: there is no 'tensr'"),
        ("learner.lr=-1", "learner.lr: input should be greater than 0, not -1"),
        ("learner.lr=-1 seed=0,1", "learner.lr: input should be greater than 0, not -1"),
        ("learner=null", "a config group needs one of its choices, by name; check learner=null$"),
        ("--help", "--help: write key=value"),
    ],
)
def test_run_experiment_raises_input_error_for_invalid_override(overrides, expected_message):
    with pytest.raises(InputError, match=f"^{expected_message}"):
        run_experiment(*overrides.split())


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("fusoin=cp", "fusoin: there is no such setting; did you mean fusion"),
        ("fusion=tensr", "fusion: there is no 'tensr'"),
        ("learner=null", "a config group needs one of its choices"),
        ("seed=a(b", r"seed=a\(b: write key=value"),
        (["seed=1"], r"overrides\[0\].* a 'key=value' string"),
    ],
)
def test_compose_job_raises_one_line_input_error_for_invalid_override(override, expected_message):
    with pytest.raises(InputError, match=rf"^{expected_message}.*\Z"):
        compose_job(override)


@pytest.mark.parametrize("path", ["résultats", "2024_01"])
def test_compose_job_accepts_unquoted_path(path):
    assert compose_job(f"output_dir={path}").config["output_dir"] == path


@pytest.mark.parametrize("override", ["seed=0", "-m", "learner.lr=-1", "fusoin=cp"])
def test_run_experiment_preserves_process_state(override):
    def get_process_state():
        handlers = list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
        logging_state = logging.root.level, logging.root.handlers.copy()
        return handlers, logging_state, Path.cwd(), torch.get_rng_state().tolist()

    torch.manual_seed(123)
    expected = get_process_state()
    with suppress(InputError):
        run_experiment(SMOKE, "dataset=comms", "learner=cnn", override)
    assert get_process_state() == expected


def test_run_experiment_inside_other_hydra_application_restores_its_state(tmp_path):
    (tmp_path / "other.yaml").write_text("size: 3")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.2"):
        assert run_experiment(SMOKE, "agent=bayes").jobs[0].metrics
        assert hydra.compose("other") == {"size": 3}
        assert str(hydra.version.getbase()) == "1.2"


def test_run_experiment_from_concurrent_threads_runs_each_job():
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(run_experiment, SMOKE, "agent=bayes", f"seed={seed}") for seed in (0, 1)]
    assert len({future.result().jobs[0].directory for future in futures}) == 2


def test_launcher_plugin_leaves_other_hydra_application_unchanged(tmp_path, pytestconfig, monkeypatch):
    (tmp_path / "application.py").write_text(OTHER_APPLICATION)
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
    output = subprocess.check_output([sys.executable, "application.py", "+size=3", "-m"], text=True)
    assert output.splitlines()[-1] == "BasicLauncher ['hydra_plugins.gridfd_launcher']"


def test_run_experiment_rejects_missing_config_dir():
    with pytest.raises(InputError, match="config_dir: nowhere is not a directory"):
        run_experiment(config_dir="nowhere")


def test_run_experiment_rejects_arguments_of_wrong_type():
    with pytest.raises(InputError, match=r"^overrides\[1\]"):
        run_experiment(SMOKE, 7)
    with pytest.raises(InputError, match=r"^config_dir"):
        run_experiment(config_dir=7)


@pytest.mark.parametrize(
    ("failure", "error_type"), [("exception", "ZeroDivisionError"), ("exit", "SystemExit")]
)
def test_run_experiment_raises_runtime_error_with_traceback_for_bug(failure, error_type):
    with pytest.raises(RuntimeError, match=rf"(?s)^{error_type}.*user_components\.py"):
        run_experiment(*FAILING_JOB, f"+fusion.failure={failure}")
