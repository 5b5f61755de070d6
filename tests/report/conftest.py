import csv
import itertools
import os

import pytest

from gridfd.report.cells import escape_spreadsheet_text
from gridfd.utils.results import RESULT_FILE, JobOrigin, JobResult, write_config, write_curves

CONFIG_NODES = {
    "none": {"_target_": "gridfd:fusion/none"},
    "tensor": {"_target_": "gridfd:fusion/tensor", "rank": 8},
    "cp": {"_target_": "gridfd:fusion/cp", "rank": 32},
    "rule": {"_target_": "gridfd:learner/rule"},
    "boosting": {"_target_": "gridfd:learner/boosting"},
    "cnn": {"_target_": "gridfd:learner/cnn", "lr": 0.01, "inner_lr": 0.002},
    "maml": {"_target_": "gridfd:learner/maml", "lr": 0.01, "inner_lr": 0.005, "engine": "batched"},
    "dqn": {"_target_": "gridfd:agent/dqn"},
    "maac": {"_target_": "gridfd:agent/maac", "critic": "own"},
    "site": {"_target_": "gridfd:protocol/site", "shots": 5, "steps_per_epoch": 100},
    "nway": {"_target_": "gridfd:protocol/nway", "shots": 1, "steps_per_epoch": 100},
    "grid": {"_target_": "gridfd:dataset/grid", "gaps": True},
    "sensing": {"_target_": "gridfd:dataset/sensing"},
}
PREDICTION_COLUMNS = ["target", "incident", "truth", "zero_shot", "adapted", "cluster"]


@pytest.fixture
def predictions_writer():
    """A function that writes `predictions.csv`, with as many columns as its rows have."""

    def write_predictions(directory, rows):
        with (directory / "predictions.csv").open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.writer(file)
            writer.writerow(PREDICTION_COLUMNS[: len(rows[0])])
            for row in rows:
                writer.writerow(escape_spreadsheet_text(str(cell)) for cell in row)

    return write_predictions


@pytest.fixture
def job_factory(tmp_path, predictions_writer):
    """A function that writes a job's directory, each newer than the last. `code=None` omits the origin."""
    job_numbers = itertools.count(1)

    def write_job(
        fusion="none",
        method="cnn",
        seed=0,
        accuracy=0.5,
        *,
        settings=(),
        protocol="site",
        metrics=(),
        code="c0de",
        inputs="",
        curves=(),
        predictions=(),
        **result_fields,
    ):
        job_number = next(job_numbers)
        if method in ("dqn", "maac"):
            choices = {"dataset": "sensing", "fusion": fusion, "agent": method}
            scores = {"reward/mean": accuracy, "reward/ci95": 0.25, "reward/val_mean": accuracy}
        else:
            choices = {"dataset": "grid", "protocol": protocol, "fusion": fusion, "learner": method}
            scores = {
                "grid_type/accuracy": accuracy,
                "grid_type/ci95": 0.03,
                "grid_type/val_accuracy": accuracy,
            }
        config = {group: dict(CONFIG_NODES[choice]) for group, choice in choices.items()}
        config |= {"seed": seed, "output_dir": f"out{job_number}", "trainer": {"max_epochs": 2}}
        if "learner" in config:
            config["dataset"]["seed"] = seed
        for key, value in dict(settings).items():
            group, _, name = key.rpartition(".")
            node = config.setdefault(group, {}) if group else config
            node[name] = value

        directory = tmp_path / f"job{job_number}"
        directory.mkdir()
        write_config(directory, config)
        origin = JobOrigin(choices=choices, code=code, inputs=inputs) if code else JobOrigin()
        result_fields = {"status": "ok", "metrics": scores | dict(metrics)} | result_fields
        JobResult(config=config, origin=origin, **result_fields).write_json(directory)
        os.utime(directory / RESULT_FILE, (job_number, job_number))
        if curves:
            write_curves(directory, curves)
        if predictions:
            predictions_writer(directory, predictions)
        return directory

    return write_job
