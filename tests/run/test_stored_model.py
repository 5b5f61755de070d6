"""Evaluation of a stored model with `checkpoint=PATH`."""

import numpy as np
import pytest
import torch

from gridfd.diagnosis.model import SHIPPED_GRID_MODEL_PATH
from tests.run.helpers import SMOKE

pytestmark = pytest.mark.usefixtures("stub_figures")

LEAKAGE_MESSAGE = "the model's training data may overlap this test split"


def train_model(run_command, *overrides):
    """Return the directory and the metrics of a small job."""
    ((directory, result),) = run_command(SMOKE, *overrides, output_dir="trained").results.items()
    return directory, result["metrics"]


@pytest.mark.parametrize(
    "overrides",
    [
        "fusion=cp learner=cnn seed=3 learner.width.grid=8",
        "dataset=grid protocol=nway protocol.scored_tasks=20 dataset.encoding=image",
        "agent=maac fusion=none seed=2 seeds=2",
    ],
)
def test_checkpoint_without_overrides_reproduces_metrics(run_command, tmp_path, overrides):
    model_directory, metrics = train_model(run_command, *overrides.split())
    command = run_command(f"checkpoint={model_directory}")
    ((directory, result),) = command.results.items()
    assert result["metrics"] == {name: value for name, value in metrics.items() if "train_mean" not in name}
    assert "step" not in command.stderr
    assert not (directory / "model.ckpt").exists()
    # The training split is not simulated.
    expected_split_count = 0 if "agent" in overrides else 2
    assert len(list(tmp_path.glob("outputs/cache/incidents-*.pt"))) == expected_split_count


def test_checkpoint_accepts_protocol_override_and_reruns_after_file_change(run_command):
    model_directory, metrics = train_model(run_command, "dataset=grid", "learner=cnn")
    model_path = model_directory / "model.ckpt"
    arguments = f"checkpoint={model_path}", "protocol.shots=0"
    (result,) = run_command(*arguments).results.values()
    assert result["metrics"]["grid_type/accuracy"] == metrics["grid_type/zero_shot_accuracy"]
    checkpoint = torch.load(model_path, weights_only=True)
    checkpoint["state_dict"] = {name: -tensor for name, tensor in checkpoint["state_dict"].items()}
    torch.save(checkpoint, model_path)
    assert len(run_command(*arguments).results) == 2


def test_shipped_model_is_evaluated_on_user_records(run_command, records_directory):
    dataset = "dataset=records", f"dataset.path={records_directory}"
    (result,) = run_command(f"checkpoint={SHIPPED_GRID_MODEL_PATH}", *dataset, SMOKE).results.values()
    assert result["metrics"]["grid_type/zero_shot_accuracy"] > 0.9


def test_checkpoint_rejects_table_with_other_training_rows(run_command, tmp_path):
    features = np.random.default_rng(0).random((80, 2))
    rows = [f"{index % 2},{x:.3f},{y:.3f}" for index, (x, y) in enumerate(features)]
    (tmp_path / "table.csv").write_text("\n".join(["label,x,y", *rows]))
    model_directory, metrics = train_model(run_command, "dataset=table", "dataset.path=table.csv")
    (result,) = run_command(f"checkpoint={model_directory}").results.values()
    assert result["metrics"] == metrics
    assert LEAKAGE_MESSAGE in run_command(f"checkpoint={model_directory}", "seed=1").stderr


def test_checkpoint_rejects_test_split_with_training_records(run_command, records_directory):
    dataset = "dataset=records", f"dataset.path={records_directory}"
    model_directory, _ = train_model(run_command, *dataset, "dataset.train_on=records")
    assert run_command(f"checkpoint={model_directory}").exit_code == 0
    assert LEAKAGE_MESSAGE in run_command(f"checkpoint={model_directory}", *dataset, SMOKE).stderr


def test_invalid_checkpoint_prints_one_line_and_runs_no_code(run_command, tmp_path):
    directory, _ = train_model(run_command, "dataset=grid")
    checkpoint = torch.load(directory / "model.ckpt", weights_only=True)
    config, mkdir_call = checkpoint["config"], {"_target_": "os.mkdir", "path": "executed"}
    fusions = {"direct_call": mkdir_call, "nested_call": config["fusion"] | {"rank": mkdir_call}}
    for file_name, fusion in fusions.items():
        torch.save(checkpoint | {"config": config | {"fusion": fusion}}, file_name)
    (tmp_path / "truncated").write_bytes((directory / "model.ckpt").read_bytes()[:3000])
    expected_messages = {
        "checkpoint=nowhere": "nowhere: No such file",
        "checkpoint=truncated": "truncated: not a gridfd model, or damaged",
        "checkpoint=direct_call": "the model's fusion is 'os.mkdir'",
        "checkpoint=nested_call": "fusion.rank: input should be a valid integer",
        f"checkpoint={directory} dataset=comms": "predicts ['grid_type'], but the dataset needs ['comm_type'",
        f"checkpoint={directory} learner=cnn": "the model's learner is Maml",
        f"checkpoint={directory} agent=dqn": "the model was trained with no agent",
        f"checkpoint={directory} learner.width.grid=5": "state_dict does not match the settings",
    }
    for arguments, expected_message in expected_messages.items():
        command = run_command(*arguments.split())
        assert (command.exit_code, command.results, command.stderr.count("\n")) == (1, {}, 1)
        assert expected_message in command.stderr
    assert not (tmp_path / "executed").exists()
