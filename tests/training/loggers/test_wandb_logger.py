import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

from gridfd.errors import InputError
from gridfd.report import dashboard
from gridfd.report.predictions import compute_confusions, read_predictions
from gridfd.training.loggers import wandb_logger
from gridfd.training.loggers.wandb_logger import WandbJobLogger, compute_variant_name
from gridfd.utils.atomic_write import remove_orphaned_files
from gridfd.utils.results import JobOrigin, JobResult, compute_validation_score, read_curves, write_curves
from tests.wandb_doubles import isolate_wandb, read_offline_run, store_credentials

pytestmark = pytest.mark.usefixtures("stub_figures", "share_cache")

SETTINGS = {"project": "gridfd", "entity": None, "group": None, "mode": "auto"}
CONFIG = {"seed": 0, "dataset": {"seed": 0}}
ROWS = [
    {"step": 5 * epoch + 4, "epoch": epoch, "grid_type/train_loss": 1 / (epoch + 1)} for epoch in range(4)
]


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(wandb_logger, "_failed_server_urls", set())
    with isolate_wandb(tmp_path, monkeypatch) as server:
        yield server


@pytest.fixture
def credentials(server):
    store_credentials(server)


def run_fake_job(directory="job", rows=ROWS, fails=False, after_first_row=lambda: None, **settings):
    """Log `rows` and write a result as a job does, and return its directory."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    logger = WandbJobLogger(**SETTINGS | settings)
    with (
        suppress(FloatingPointError),
        logger.log_job(directory, CONFIG, JobOrigin(sweep="night")) as log_rows,
    ):
        log_rows(rows[:1])
        after_first_row()
        log_rows(rows)
        write_curves(directory, rows)
        if fails:
            JobResult(status="failed", config=CONFIG, error="diverged").write_json(directory)
            raise FloatingPointError
        JobResult(status="ok", config=CONFIG, metrics={"grid_type/val_accuracy": 0.5}).write_json(directory)
    return directory


def extract_metric_rows(history):
    """Return a run's history without its tables and wandb's bookkeeping columns."""
    rows = []
    for row in history:
        if not any(name.endswith("_table") for name in row):
            rows.append({name: value for name, value in row.items() if not name.startswith("_")})
    return rows


def get_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name.startswith("gridfd")]


def read_logged_table(run, key):
    return json.loads((run.directory / "files" / run.summary[key]["path"]).read_text())


def assert_offline_run_is_complete(directory):
    run = read_offline_run(directory)
    assert (extract_metric_rows(run.history), run.summary["validation_score"], run.exit_code) == (
        ROWS,
        0.5,
        0,
    )
    assert WandbJobLogger(**SETTINGS).is_job_logged(directory)


def assert_run_has_keys_of_view(run, view):
    spec = view._to_model().spec.section
    (run_set,) = spec.run_sets
    assert [key.name.removesuffix(".value") in run.config for key in run_set.grouping] == [True]
    assert all(key.key.name in run.summary for key in run_set.sort.keys)
    for panel in chain.from_iterable(section.panels for section in spec.panel_bank_config.sections):
        config = panel.config
        if panel.view_type == "Run History Line Plot":
            assert any({config.x_axis, *config.metrics} <= row.keys() for row in run.history), config.metrics
        elif panel.view_type == "Bar Chart":
            assert set(config.metrics) <= run.summary.keys()
        else:
            key = config.user_query.query_fields[0].fields[0].args[0].value
            assert set(config.field_settings.values()) == set(read_logged_table(run, key)["columns"])


def assert_run_has_confusions(run, job_directory):
    for target, confusion in compute_confusions([read_predictions(job_directory)]).items():
        expected = [
            [confusion.true_labels[row], confusion.predicted_labels[column], count]
            for (row, column), count in np.ndenumerate(confusion.counts)
        ]
        assert read_logged_table(run, f"{target}/confusion_table")["data"] == expected


def test_sweep_logs_results_and_all_dashboard_keys(run_command, server, tmp_path):
    common_overrides = ("experiment=smoke", "logger=wandb", "-m")
    learners = run_command("learner=cnn", "learner.lr=0.01,1e30", "seed=0,1", *common_overrides)
    agents = run_command("agent=dqn", *common_overrides, output_dir="agents")
    results = learners.results | agents.results
    runs = {directory: read_offline_run(directory) for directory in results}
    views = dict(zip(("learner", "agent"), dashboard.build("team", "gridfd"), strict=True))

    assert sorted(result["status"] for result in results.values()) == ["failed"] * 2 + ["ok"] * 3
    assert len({logged.metadata.run_id for logged in runs.values()}) == 5
    for directory, logged in runs.items():
        result = results[directory]
        assert logged.metadata.display_name == directory.name
        assert logged.metadata.run_group == result["origin"]["sweep"] != ""
        assert logged.config.items() >= (result["config"] | {"choices": result["origin"]["choices"]}).items()
        assert (logged.summary["status"], logged.summary["error"]) == (result["status"], result.get("error"))
        assert logged.exit_code == (result["status"] == "failed")
        if result["status"] == "ok":
            assert extract_metric_rows(logged.history) == read_curves(directory) != []
            assert logged.summary.items() >= result["metrics"].items()
            assert logged.summary["validation_score"] == compute_validation_score(result["metrics"])
            assert_run_has_keys_of_view(logged, views[logged.metadata.job_type])
        assert_run_has_confusions(logged, directory)
    learner_runs = [runs[directory] for directory in learners.results]
    assert len({logged.metadata.run_group for logged in learner_runs}) == 1
    variants = {(logged.config["variant"], logged.config["learner"]["lr"]) for logged in learner_runs}
    assert len(variants) == len(dict(variants)) == 2
    assert "wandb:" not in learners.stdout + learners.stderr
    assert server.request_paths == []
    assert not list((tmp_path / "home").rglob("*wandb*"))


def test_variant_name_ignores_seed_and_device():
    def compute_name(seed, **trainer):
        config = {"seed": seed, "dataset": {"seed": seed}, "trainer": trainer}
        return compute_variant_name(Path(f"a-seed{seed}"), config, JobOrigin())

    assert compute_name(0, accelerator="cpu") == compute_name(1, accelerator="gpu", devices=2)
    assert compute_name(0, accelerator="cpu") != compute_name(0, max_epochs=1)


def test_finished_job_is_logged_once_by_later_command(run_command):
    overrides = ("experiment=smoke", "agent=dqn")
    ((directory, result),) = run_command(*overrides).results.items()
    assert run_command(*overrides, "logger=wandb").results == {directory: result}
    logged = read_offline_run(directory)
    assert extract_metric_rows(logged.history) == read_curves(directory) != []
    run_command(*overrides, "logger=wandb")
    assert read_offline_run(directory) == logged


def test_is_job_logged_depends_on_result_and_project():
    logger, directory = WandbJobLogger(**SETTINGS), run_fake_job()
    assert logger.is_job_logged(directory)
    assert not WandbJobLogger(**SETTINGS | {"project": "other"}).is_job_logged(directory)
    JobResult(status="ok", config=CONFIG, seconds=2).write_json(directory)
    assert not logger.is_job_logged(directory)


def test_offline_retry_replaces_run_under_new_id():
    failed_run = read_offline_run(run_fake_job("a/job", ROWS[:2], fails=True))
    assert (failed_run.exit_code, failed_run.summary["error"]) == (1, "diverged")
    directory = run_fake_job("a/job")
    assert_offline_run_is_complete(directory)
    # The failed run may have been uploaded and then deleted, after which the server rejects its id.
    assert failed_run.metadata.run_id != read_offline_run(directory).metadata.run_id


def test_retry_after_kill_leaves_one_run_and_no_temporary_files(tmp_path):
    script = f"""
import os, pathlib, sys
from gridfd.training.loggers.wandb_logger import JobOrigin, WandbJobLogger
logger, directory = WandbJobLogger(**{SETTINGS}), pathlib.Path("job")
assert not logger.is_job_logged(directory) and "wandb" not in sys.modules
with logger.log_job(directory, {CONFIG}, JobOrigin()) as log_rows:
    log_rows({ROWS[:2]})
    os.kill(os.getpid(), {int(signal.SIGKILL)})
"""
    Path("job").mkdir()
    temporary_root = tmp_path / "tmp"
    temporary_root.mkdir()
    environment = os.environ | {"TMPDIR": str(temporary_root)}
    assert subprocess.call([sys.executable, "-c", script], env=environment) == -signal.SIGKILL
    assert list(Path("job").rglob("*.wandb"))
    assert list(temporary_root.rglob("*wandb-media"))
    remove_orphaned_files(temporary_root)
    assert not list(temporary_root.rglob("*wandb-media"))
    assert_offline_run_is_complete(run_fake_job())


def test_log_job_restores_process_state():
    def get_process_state():
        return dict(os.environ), sys.exit, sys.excepthook, threading.active_count()

    run_fake_job()  # imports can start threads
    state_before = get_process_state()
    run_fake_job()
    assert get_process_state() == state_before


def test_online_retry_resumes_run(server, credentials, caplog, capfd):
    run_fake_job(rows=ROWS[:2], fails=True)
    directory = run_fake_job()
    (run,) = server.runs.values()
    assert extract_metric_rows(run["history"]) == ROWS
    assert run["exit_codes"] == [1, 0]
    assert (run["summary"]["status"], run["summary"].get("error")) == ("ok", None)
    assert WandbJobLogger(**SETTINGS).is_job_logged(directory)
    assert {path.split("/")[1] for path in server.request_paths} == {"graphql", "files", "upload"}
    assert (get_warnings(caplog), *capfd.readouterr()) == ([], "", "")


def test_online_retry_of_deleted_run_starts_new_run(server, credentials, monkeypatch, caplog):
    monkeypatch.setattr(wandb_logger, "_START_TIMEOUT_S", 3)
    run_fake_job(rows=ROWS[:2], fails=True)
    server.deleted_ids.add(server.runs.popitem()[0])
    run_fake_job(rows=ROWS[:2], fails=True)
    run_fake_job()
    (run,) = server.runs.values()
    assert (extract_metric_rows(run["history"]), run["exit_codes"]) == (ROWS, [1, 0])
    assert get_warnings(caplog) == []


@pytest.mark.parametrize("mode_source", ["variable", "command", "setting"])
def test_offline_mode_with_credentials_sends_nothing(mode_source, server, credentials, monkeypatch):
    if mode_source == "variable":
        monkeypatch.setenv("WANDB_MODE", "offline")
    if mode_source == "command":
        Path("wandb").mkdir()
        Path("wandb/settings").write_text("[default]\nmode = offline\n")
    assert_offline_run_is_complete(run_fake_job(mode="offline" if mode_source == "setting" else "auto"))
    assert server.request_paths == []


def test_disabled_mode_writes_and_sends_nothing(server, credentials, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert not (run_fake_job() / "wandb").exists()
    assert server.request_paths == []


@pytest.mark.parametrize(
    "failure", ["malformed key", "rejected key", "server down", "server fails during job"]
)
def test_online_failure_warns_once_and_continues_offline(
    failure, server, credentials, monkeypatch, caplog, capfd
):
    monkeypatch.setenv("WANDB_HTTP_TIMEOUT", "1")
    monkeypatch.setattr(wandb_logger, "_FINISH_TIMEOUT_S", 0.5)
    if failure == "malformed key":
        monkeypatch.setenv("WANDB_API_KEY", "short")
    server.error_status = {"rejected key": 401, "server down": 503}.get(failure)
    start_s = time.monotonic()
    directory = run_fake_job("first", after_first_row=lambda: setattr(server, "error_status", 503))
    assert_offline_run_is_complete(directory)
    assert time.monotonic() - start_s < 15
    server.request_paths.clear()
    assert_offline_run_is_complete(run_fake_job("second"))
    assert server.request_paths == []
    (warning,) = get_warnings(caplog)
    assert warning.startswith("wandb stays offline")
    assert "\n" not in warning
    assert capfd.readouterr() == ("", "")


def test_offline_failure_warns_and_keeps_job_result(caplog):
    Path("job").mkdir()
    Path("job/wandb").touch()
    assert (run_fake_job() / "result.json").exists()
    assert not WandbJobLogger(**SETTINGS).is_job_logged(Path("job"))
    (warning,) = get_warnings(caplog)
    assert warning.startswith("'job' is not logged to wandb")


def test_logger_rejects_project_name_with_slash():
    with pytest.raises(InputError, match=r"^project: "):
        WandbJobLogger(**SETTINGS | {"project": "team/gridfd"})
