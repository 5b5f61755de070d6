"""Jobs that train learners, from the command line."""

import csv
import math
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
import yaml
from matplotlib.image import imread

from gridfd import diagnose
from gridfd.diagnosis.targets import TARGETS
from gridfd.run import CONF_DIR, compose_job
from gridfd.training.diagnosis_module import DiagnosisModule
from gridfd.utils.batching import map_fields
from tests.grid.closed_form import build_fault_record
from tests.run.helpers import SMOKE, assert_jobs_succeeded, assert_rejected_before_training
from tests.run.studies import STUDIES

PROJECT_ROOT = Path(__file__).parents[2]
METRICS = ("accuracy", "ci95", "macro_f1", "zero_shot_accuracy", "val_accuracy")
RESULT_KEYS = {"format_version", "status", "config", "metrics", "seconds", "versions", "origin", "checksums"}
# The `problem` group is chosen by the dataset.
CONFIG_GROUPS = sorted({path.parent.name for path in CONF_DIR.glob("*/*.yaml")} - {"problem"})


def list_choices(group):
    return sorted(path.stem for path in (CONF_DIR / group).glob("*.yaml"))


def test_sweep_of_ten_jobs_writes_ten_results_and_one_table(run_command):
    sweep = "fusion=none,concat,cp,tensor,paper", "learner=cnn,maml"
    command = run_command(*sweep, SMOKE, "-m", new_process=True)
    assert_jobs_succeeded(command, 10)
    assert len(command.stdout.splitlines()) == 1 + 10 * 3
    for directory, result in command.results.items():
        assert directory.name in command.stdout
        assert set(result) == RESULT_KEYS
        assert set(result["metrics"]) == {f"{target}/{name}" for target in TARGETS for name in METRICS}
        assert all(0 <= value <= 1 for value in result["metrics"].values())
        assert yaml.safe_load((directory / "config.yaml").read_text()) == result["config"]
        assert result["config"]["dataset"]["seed"] == 0
        assert all(imread(directory / name).std() > 0 for name in ("curves.png", "confusion.png"))
    # All ten jobs share one simulation of each split.
    assert len(list(directory.parent.glob("cache/incidents-*.pt"))) == 3


@pytest.mark.parametrize("group", CONFIG_GROUPS)
def test_every_choice_of_config_group_runs(run_command, share_cache, request, group):
    if group in ("fusion", "logger", "trainer"):  # these do not change the layout of the figures
        request.getfixturevalue("stub_figures")
    records_directory = request.getfixturevalue("records_directory") if group == "dataset" else None
    # These have separate tests: they need a file, start other processes, or are whole studies.
    excluded = {"trace", "alarms", "table", "tune", "ddp", "wandb", *STUDIES}
    choices = [choice for choice in list_choices(group) if choice not in excluded]
    small_job = [SMOKE]
    if group == "experiment":
        installations = "dataset.installations={train:4,val:2,test:2}"
        small_job = [installations, "protocol.steps_per_epoch=2", "trainer.max_epochs=2"]
    extras = {"records": f"dataset.path={records_directory}", "sensing": "agent=dqn", "mean": "agent=dqn"}
    for choice in extras.keys() & choices:
        choices.remove(choice)
        command = run_command(*small_job, f"{group}={choice}", extras[choice], output_dir=choice)
        assert_jobs_succeeded(command, 1)
    assert_jobs_succeeded(run_command(*small_job, f"{group}={','.join(choices)}", "-m"), len(choices))


@pytest.mark.parametrize(
    "sweep",
    [
        ["dataset.encoding=image", "dataset.incidents_each=24", "fusion=none,concat,cp,tensor,paper"],
        ["dataset=grid,comms", "fusion=cp,paper", "dataset.encoding=physical,image"],
        ["protocol=nway", "protocol.scored_tasks=20", "learner=cnn,maml", "dataset.encoding=physical,image"],
        ["protocol.shots=0", "learner=cnn,maml"],
        ["learner.first_order=true,false", "learner.inner_steps=2"],
    ],
    ids=" ".join,
)
def test_sweep_over_combined_settings_succeeds(run_command, share_cache, request, sweep):
    if not sweep[0].startswith("protocol"):  # only a protocol changes the layout of the figures
        request.getfixturevalue("stub_figures")
    job_count = math.prod(override.count(",") + 1 for override in sweep)
    assert_jobs_succeeded(run_command(SMOKE, *sweep, "-m"), job_count)


def test_training_on_records_accepts_custom_labels_and_splits_by_event(run_command, records_directory):
    labels_path = records_directory / "labels.csv"
    rows = [line.split(",")[:2] for line in labels_path.read_text().splitlines()[1:]]
    custom_labels = {"none": "Switching", "ABC": "=Bolted"}
    lines = ["file,label,event"]
    for index, (file_name, label) in enumerate(sorted(rows, key=lambda row: row[1])):
        lines.append(f"{file_name},{custom_labels.get(label, 'unbalanced')},{index // 2}")
    labels_path.write_text("\n".join(lines))
    arguments = SMOKE, "dataset=records", f"dataset.path={records_directory}"
    assert "labels with dataset.train_on=records" in run_command(*arguments).stderr

    (directory,) = run_command(*arguments, "dataset.train_on=records").results
    checkpoint = torch.load(directory / "model.ckpt", weights_only=True)
    assert checkpoint["classes"] == ["=bolted", "switching", "unbalanced"]
    dataset = compose_job(*arguments, "dataset.train_on=records").dataset
    splits = {split: dataset.incidents(split, None) for split in ("train", "val", "test")}
    events = []
    for incidents in splits.values():
        events += set(incidents.event.tolist())
    assert sorted(events) == list(range(12))
    assert set(splits["train"].labels["grid_type"].tolist()) == {0, 1, 2}


@pytest.mark.parametrize("learner", ["maml", "rule"])
@pytest.mark.usefixtures("stub_figures", "share_cache")
def test_trained_model_diagnoses_record(run_command, learner):
    command = run_command(SMOKE, "dataset=grid", f"learner={learner}", "protocol.steps_per_epoch=60")
    ((directory, result),) = command.results.items()
    assert result["metrics"]["grid_type/accuracy"] > 0.6
    assert diagnose(build_fault_record("BC"), directory / "model.ckpt").fault_type == "BC"


@pytest.mark.usefixtures("stub_figures")
def test_seed_determines_metrics_with_or_without_cache(run_command):
    def get_metrics_by_seed(command):
        return {result["config"]["seed"]: result["metrics"] for result in command.results.values()}

    expected = get_metrics_by_seed(run_command(SMOKE, "seed=1,0", "-m"))
    assert expected[0] != expected[1]
    assert get_metrics_by_seed(run_command(SMOKE)) == expected
    uncached_command = run_command(SMOKE, output_dir="где-то ещё", new_process=True)
    assert get_metrics_by_seed(uncached_command) == {0: expected[0]}


@pytest.mark.usefixtures("stub_figures", "share_cache")
def test_learner_checkpoint_reproduces_zero_shot_accuracy(run_command, smoke):
    ((directory, result),) = run_command(SMOKE).results.items()
    checkpoint = torch.load(directory / "model.ckpt", weights_only=True)
    assert (checkpoint["format_version"], checkpoint["config"]) == (2, result["config"])
    job, data = smoke()
    torch.testing.assert_close(checkpoint["fusion"], data.fusion_state, atol=1e-3, rtol=1e-3)
    module = DiagnosisModule(job.learner, data)
    module.load_state_dict(checkpoint["state_dict"])
    for target, examples in data.examples["test"].items():
        logits = module.networks[target](map_fields(lambda tensor: tensor[None], examples.inputs))
        accuracy = (logits[0].argmax(-1) == examples.labels).float().mean().item()
        assert accuracy == pytest.approx(result["metrics"][f"{target}/zero_shot_accuracy"])


@pytest.mark.usefixtures("stub_figures", "share_cache")
def test_records_job_names_predictions_and_reruns_after_label_change(run_command, records_directory):
    arguments = SMOKE, "dataset=records", "dataset.path=2024_01", "protocol.steps_per_epoch=100"
    records_directory = records_directory.rename(records_directory.with_name("2024_01"))
    ((directory, result),) = run_command(*arguments).results.items()
    assert result["metrics"]["grid_type/zero_shot_accuracy"] > 0.8
    with (directory / "predictions.csv").open(encoding="utf-8-sig") as file:
        assert {row["incident"] for row in csv.DictReader(file)} == {f"'={index}.cfg" for index in range(24)}

    labels_path = records_directory / "labels.csv"
    labels_path.write_text("\n".join(labels_path.read_text().splitlines()[:2]))
    assert_jobs_succeeded(run_command(*arguments), 2)


ERROR_MESSAGES = {
    "learner.inner_step=2": "learner.inner_step: there is no such setting; did you mean learner.inner_steps?",
    "fusoin=cp": "fusoin: there is no such setting; did you mean fusion?",
    "protocol.ways=3": "protocol.ways: the chosen protocol has no such setting",
    "fusion=tensr": f"fusion: there is no 'tensr'; choose from {', '.join(list_choices('fusion'))}",
    "fusion=mean": "fusion: MeanReading needs an agent, and this job has a learner",
    "dataset=sensing experiment=smoke": "dataset: Sensing needs an agent, and this job has a learner",
    "+learner.height=2": "learner.height: there is no such setting",
    "+learner.lr=0.1,0.2": "Could not append to config. An item is already at 'learner.lr'",
    "dataset.alarms.loss=10": "dataset.alarms.loss: input should be less than or equal to 1, not 10",
    "dataset.encoding=gray": (
        "dataset.encoding: input should be 'physical', 'detailed' or 'image', not 'gray'"
    ),
    "protocol=nway protocol.ways=6 learner=cnn,maml": "protocol.ways is 6, but comm_type has only 5 classes",
    "experiment=smoke protocol.shots=50": (
        "protocol.shots + protocol.queries is 55, but a training installation has 48"
    ),
    "dataset=records": "dataset.path: a value is needed; add dataset.path=... to the command",
    "dataset=records dataset.path=nowhere": "nowhere: ",
    "dataset.installations.train=100000": "dataset.installations: with incidents_each, they exceed the limit",
    "trainer.max_epochs=0": "trainer.max_epochs must be a positive integer, not 0",
    "trainer.accelerator=abacus": "trainer: ",
    "+trainer.val_check_interval=500": "trainer.val_check_interval (500) must not exceed protocol.steps_per",
    "seed=range(3,0)": "the sweep has no jobs",
    "hydra/launcher=joblib hydra.launcher.n_jobs=0": "hydra.launcher.n_jobs must be positive",
    "experiment=tune learner.lr=interval(0.5,0.1)": "hydra.sweeper: ",
    "seed=a(b": "seed=a(b: write key=value",
    "learner=null": "a config group needs one of its choices",
    "protocol=nway protocol.shots=0": "protocol.shots: input should be greater than or equal to 1",
    "trainer=cpu trainer.devices=3": (
        "protocol.tasks_per_step (32) must be a multiple of the number of devices (3)"
    ),
    "trainer=ddp trainer.accelerator=cpu trainer.num_nodes=2": (
        "trainer.num_nodes is 2: start the 4 processes with srun"
    ),
    "+trainer.limit_test_batches=1": "trainer.limit_test_batches: gridfd sets this option",
    "learner.engine=learn2learn": "learner.engine: learn2learn is not installed here; run `make learn2learn`",
}


@pytest.mark.parametrize("arguments", ERROR_MESSAGES)
def test_invalid_setting_prints_one_line_before_training(run_command, arguments):
    assert_rejected_before_training(run_command(*arguments.split(), "-m"), ERROR_MESSAGES[arguments])


@pytest.mark.parametrize("rate_key", ["lr", "inner_lr"])
@pytest.mark.usefixtures("stub_figures", "share_cache")
def test_diverged_job_is_marked_failed_and_sweep_continues(run_command, rate_key):
    command = run_command(SMOKE, "learner=cnn", f"learner.{rate_key}=1e30,0.01", "-m")
    assert command.exit_code == 1
    assert "gridfd: training diverged" in command.stderr
    assert command.statuses == ["failed", "ok"]


@pytest.mark.usefixtures("stub_figures", "share_cache")
def test_table_shows_overrides_that_distinguish_jobs(run_command):
    _, *lines = run_command(SMOKE, "dataset=grid", "protocol.shots=0,3", "-m").stdout.splitlines()
    expected = [["protocol.shots=0", "grid_type"], ["protocol.shots=3", "grid_type"]]
    assert [line.split()[1:3] for line in lines] == expected


def test_help_lists_config_groups_and_composed_config(run_command):
    command = run_command("agent=dqn", "--help")
    assert (command.exit_code, command.stderr, command.results) == (0, "", {})
    assert f"\nfusion: {', '.join(list_choices('fusion'))}\n" in command.stdout
    assert "slots_per_update" in command.stdout and "== Examples ==" in command.stdout
    assert "SweepCallback" not in command.stdout


def test_wheel_contains_configs_models_and_launcher_plugin(run_command, tmp_path, monkeypatch):
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build_command, cwd=PROJECT_ROOT, check=True)
    unpacked = tmp_path / "unpacked"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(unpacked)
    for name in ("diagnosis/grid.model", "diagnosis/comms.model", "report/pages/base.html"):
        assert (unpacked / "gridfd" / name).is_file()
    assert (unpacked / "hydra_plugins" / "gridfd_launcher.py").is_file()
    # A choice that only the unpacked wheel has shows that its configs are the ones in use.
    fusion_directory = unpacked / "gridfd" / "conf" / "fusion"
    shutil.copy(fusion_directory / "none.yaml", fusion_directory / "copy.yaml")
    monkeypatch.setenv("PYTHONPATH", str(unpacked))
    assert_jobs_succeeded(run_command(SMOKE, "fusion=copy", "-m", new_process=True), 1)
