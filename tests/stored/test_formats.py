"""Files from earlier releases still open, and files from later releases give a one-line error."""

import csv
import json
import logging
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from gridfd import run
from gridfd.diagnosis.checkpoint import open_checkpoint
from gridfd.errors import InputError
from gridfd.training.resume import RESUME_FILE, ResumeCheckpoint
from gridfd.utils.class_registry import get_class_key
from gridfd.utils.results import RESULT_FORMAT, read_curves, read_result
from gridfd.utils.tensor_files import CHECKPOINT_FORMAT, save_with_digest
from tests.stored.write import COMMANDS, INPUTS, USER_LEARNER, get_answers, run_gridfd

pytestmark = pytest.mark.usefixtures("stub_figures", "share_cache")
STORED = Path(__file__).parent
RELEASES = sorted({path.parents[1] for path in STORED.glob("*/*/result.json")})
FIRST_RELEASE, SECOND_RELEASE, THIRD_RELEASE = STORED / "e98b3d3", STORED / "babbe41", STORED / "fb947ec"
MODEL_SAMPLES = sorted(path.parent for path in STORED.glob("*/*/model.ckpt"))
JOB_SAMPLES = [sample for sample in MODEL_SAMPLES if (sample / "result.json").exists()]
PROBABILITY_TOLERANCE = 0.0021  # outputs have three decimals, and CPUs differ in the last bits


def format_test_id(value):
    return value.relative_to(STORED).as_posix() if isinstance(value, Path) else value


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def approximate_floats(value):
    """Wrap every float of a nested structure in `pytest.approx`."""
    if isinstance(value, dict):
        return {key: approximate_floats(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(approximate_floats, value))
    return pytest.approx(value, abs=PROBABILITY_TOLERANCE) if isinstance(value, float) else value


def score_model(model_path, *overrides):
    """Run `python -m gridfd.run checkpoint=...` in this process, and return its exit status."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["gridfd.run", f"checkpoint={model_path}", *overrides])
        return run.main()


def write_modified_model(sample, dotted_key, value):
    """Write a copy of the sample's model with `value` at `dotted_key`, and return its path."""
    node = checkpoint = torch.load(sample / "model.ckpt", weights_only=True)
    *parent_keys, last_key = dotted_key.split(".")
    for key in parent_keys:
        node = node[key]
    node[last_key] = value
    torch.save(checkpoint, "modified.model")
    return "modified.model"


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("inputs").symlink_to(INPUTS)


@pytest.fixture(scope="module")
def adapt_arguments(tmp_path_factory):
    """The arguments of `gridfd adapt`, by the command that uses the model."""
    demo = tmp_path_factory.mktemp("demo")
    run_gridfd("example", demo)
    adapt = ["adapt", "-o", "new.model"]
    return {
        "diagnose": [*adapt, demo / "labels.csv"],
        "locate": [*adapt, demo / "alarm-labels.csv", "--topology", demo / "topology.csv"],
    }


@pytest.fixture
def error_collector(adapt_arguments, capsys):
    def collect_errors(model_path, command):
        """Pass the model to each command that loads its type, and return their one-line errors."""
        statuses = [score_model(model_path)]
        if command:
            for arguments in (COMMANDS[command][:-1], adapt_arguments[command]):
                statuses.append(run_gridfd(*arguments, "--model", model_path)[0])
        lines = capsys.readouterr().err.splitlines()
        assert statuses == [1] * len(lines)
        return lines

    return collect_errors


@pytest.mark.parametrize("sample", JOB_SAMPLES, ids=format_test_id)
def test_scoring_stored_model_reproduces_metrics_and_predictions(sample):
    overrides = USER_LEARNER.split() if sample.name == "user-learner" else []
    assert score_model(sample, *overrides) == 0
    (directory,) = Path("outputs").glob("*scored-seed*")
    expected = {
        name: value for name, value in read_result(sample).metrics.items() if "train_mean" not in name
    }
    assert read_result(directory).metrics == pytest.approx(expected)
    if (sample / "predictions.csv").exists():
        assert read_csv_rows(directory / "predictions.csv") == read_csv_rows(sample / "predictions.csv")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("sample", MODEL_SAMPLES, ids=format_test_id)
def test_command_reproduces_stored_answers_or_rejects_model(sample, command, capsys):
    path = sample / "answers.json"
    expected = json.loads(path.read_text()).get(command) if path.exists() else None
    assert get_answers(sample / "model.ckpt", command) == approximate_floats(expected)
    assert expected or capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(
    ("sample", "command"),
    [
        *((FIRST_RELEASE / name, "diagnose") for name in ("grid", "image", "adapted-records")),
        *((SECOND_RELEASE / name, "diagnose") for name in ("protonet", "boosting")),
        *((FIRST_RELEASE / name, "locate") for name in ("comms", "adapted-logs")),
        *((SECOND_RELEASE / f"{name}-comms", "locate") for name in ("protonet", "boosting", "rule")),
    ],
    ids=format_test_id,
)
def test_adapt_accepts_version_1_model_and_writes_current_format(sample, command, adapt_arguments):
    assert run_gridfd(*adapt_arguments[command], "--model", sample / "model.ckpt")[0] == 0
    assert get_answers("new.model", command)
    checkpoint = torch.load("new.model", weights_only=True)
    assert checkpoint["format_version"] == CHECKPOINT_FORMAT
    assert checkpoint["config"]["learner"]["_target_"].startswith("gridfd:learner/")


def test_adapt_rejects_grid_rule_model(adapt_arguments, capsys):
    assert run_gridfd(*adapt_arguments["diagnose"], "--model", FIRST_RELEASE / "rule/model.ckpt")[0] == 1
    expected = "gridfd: a model with learner=rule has no weights to adapt; use a trained model\n"
    assert capsys.readouterr().err == expected


def test_scoring_accepts_model_adapted_to_records():
    assert score_model(FIRST_RELEASE / "adapted-records") == 0


@pytest.mark.parametrize("release", RELEASES, ids=format_test_id)
def test_report_reads_every_job_of_release(release):
    results = {path.parent.name: read_result(path.parent) for path in release.glob("*/result.json")}
    finished_results = {job: result for job, result in results.items() if result.status == "ok"}
    status, output = run_gridfd("report", release, "-o", "report.html")
    assert status == 0
    assert output.startswith(f"{len(results)} jobs: {len(finished_results)} compared")
    rows_by_job = {row["job"]: row for row in read_csv_rows(Path("report_files/learners-seeds.csv"))}
    for job, result in finished_results.items():
        for metric, value in result.metrics.items():
            if metric.endswith("/accuracy"):
                assert float(rows_by_job[job][metric]) == pytest.approx(value)


def test_report_reads_stored_predictions_and_curves():
    assert run_gridfd("report", STORED, "-o", "report.html")[0] == 0
    differences = read_csv_rows(Path("report_files/learners-differences.csv"))
    assert "clusters" in {row["interval_over"] for row in differences}
    assert Path("report_files/learners-curves.pdf").exists()
    assert Path("report_files/agents-curves.pdf").exists()
    curves = read_curves(FIRST_RELEASE / "grid")
    assert [row["step"] for row in curves if "grid_type/train_loss" in row] == [40, 80]


def test_read_result_returns_error_of_failed_job():
    result = read_result(THIRD_RELEASE / "failed")
    assert (result.status, result.error.partition(";")[0]) == ("failed", "training diverged")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("format_version", CHECKPOINT_FORMAT + 1),
        ("config.learner.future_setting", 1),
        ("config.learner._target_", "gridfd:learner/future"),
        ("config.learner._target_", "gridfd.diagnosis.future.Future"),
    ],
)
@pytest.mark.parametrize(("name", "command"), [("grid", "diagnose"), ("comms", "locate")])
def test_model_from_newer_release_gives_one_line_error(name, command, key, value, error_collector):
    for line in error_collector(write_modified_model(FIRST_RELEASE / name, key, value), command):
        assert "a newer gridfd" in line


@pytest.mark.parametrize(
    "target", ["unregistered.Learner", "gridfd:trainer/lightning", "gridfd.fusion.Concat"]
)
def test_model_cannot_name_class_outside_its_registry_group(target, error_collector, monkeypatch, tmp_path):
    Path("unregistered.py").write_text("open('imported', 'w').close()\n")
    monkeypatch.syspath_prepend(tmp_path)
    model_path = write_modified_model(FIRST_RELEASE / "grid", "config.learner", {"_target_": target})
    for line in error_collector(model_path, "diagnose"):
        assert f"is {get_class_key(target)!r}" in line
    assert not Path("imported").exists()


def test_report_lists_result_from_newer_release_as_unreadable():
    for job in ("old", "new"):
        shutil.copytree(FIRST_RELEASE / "rule", Path("jobs", job))
    Path("jobs/new/result.json").write_text(json.dumps({"format_version": RESULT_FORMAT + 1}))
    assert "1 unreadable" in run_gridfd("report", "jobs")[1]
    assert "written by a newer gridfd; upgrade" in Path("jobs/report.html").read_text()


def test_resume_checkpoint_from_other_version_is_not_reported_as_damaged(tmp_path, monkeypatch, caplog):
    checkpoint = {"epoch": 0}
    with monkeypatch.context() as patch:
        patch.setattr("gridfd.utils.fingerprint._digest_package_source", lambda: b"other")
        ResumeCheckpoint(tmp_path).on_save_checkpoint(None, SimpleNamespace(rows=()), checkpoint)
        save_with_digest(tmp_path / RESUME_FILE, checkpoint)
    monkeypatch.setattr(logging.getLogger("gridfd"), "propagate", True)
    assert ResumeCheckpoint(tmp_path).find_resume_path(verbose=True) is None
    assert "was written by another version of gridfd, so the job starts over" in caplog.text


@pytest.mark.parametrize(
    ("sample", "command", "key", "value"),
    [
        (FIRST_RELEASE / "grid", "diagnose", "config.learner.width.grid", 4096),
        (SECOND_RELEASE / "protonet-comms", "locate", "config.learner.width.comms", 4096),
        (SECOND_RELEASE / "boosting", "diagnose", "config.learner.rounds", 10_000),
        (SECOND_RELEASE / "boosting-comms", "locate", "config.learner.tree_depth", 10**9),
        (FIRST_RELEASE / "adapted-logs", "locate", "habits.weights", torch.zeros(1).expand(10**10)),
        (FIRST_RELEASE / "dqn", None, "config.agent.hidden", [1024] * 8),
        (FIRST_RELEASE / "dqn", None, "config.seeds", 1024),
    ],
)
def test_small_file_declaring_huge_model_is_rejected_before_allocation(
    sample, command, key, value, error_collector
):
    model_path = write_modified_model(sample, key, value)
    with pytest.raises(InputError):
        open_checkpoint(model_path, lambda _: pytest.fail("open_checkpoint called `build`"))
    for line in error_collector(model_path, command):
        assert "bytes of weights but stores" in line


def test_boosting_without_lightgbm_predicts_but_cannot_train(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    assert get_answers(SECOND_RELEASE / "boosting/model.ckpt", "diagnose")
    with pytest.raises(InputError, match="brew install libomp"):
        run.compose_job("experiment=smoke", "dataset=comms", "learner=boosting").run()
