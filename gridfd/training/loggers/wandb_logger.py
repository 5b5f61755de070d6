"""`logger=wandb`: one wandb run per job."""

import logging
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field
lazy import wandb

from gridfd.diagnosis.scoring import ConfusionMatrix
from gridfd.errors import escape_unprintable, format_error
from gridfd.report.job_settings import flatten_config, mark_data_seed
from gridfd.report.predictions import compute_confusions, read_predictions
from gridfd.report.wandb_private import NO_MACHINE_INFO_SETTINGS, store_table_in_run
from gridfd.report.wandb_session import CONFUSION_CHART, CONFUSION_FIELDS, OFFLINE_MODES, open_wandb_session
from gridfd.training.loggers.base import JobLogger, RowsCallback
from gridfd.utils import results
from gridfd.utils.atomic_write import write_text_atomically
from gridfd.utils.fingerprint import compute_fingerprint
from gridfd.utils.results import JobOrigin, MetricsRow

# Relative to the job's directory.
_WANDB_DIRECTORY = "wandb"
_RUN_ID_FILE = "wandb/run-id"
_FINGERPRINT_FILE = "wandb/shown"

_START_TIMEOUT_S = 15
_FINISH_TIMEOUT_S = 30

_log = logging.getLogger(__name__)
_failed_server_urls: set[str] = set()  # so that a sweep waits for an unreachable server only once


class WandbJobLogger(JobLogger):
    """Logs a job as a run: online if the user is logged in, and otherwise in the job's directory."""

    project: str = Field(pattern=r"^[^/\\#?%:]{1,128}$", coerce_numbers_to_str=True)
    entity: str | None
    group: str | None = Field(coerce_numbers_to_str=True)
    mode: Literal["auto", "offline"]

    def is_job_logged(self, directory: Path) -> bool:
        """Return whether the job's current result was logged to this project, entity and group."""
        if os.environ.get("WANDB_MODE") == "disabled":
            return True
        try:
            stored_fingerprint = (directory / _FINGERPRINT_FILE).read_bytes()
            return stored_fingerprint == self.compute_fingerprint(directory).encode()
        except OSError:
            return False

    def compute_fingerprint(self, directory: Path) -> str:
        """Return a digest of the job's result and of the destination that it is logged to."""
        result = (directory / results.RESULT_FILE).read_bytes()
        return compute_fingerprint(self.project, self.entity, self.group, result)

    @contextmanager
    def log_job(self, directory: Path, config: dict[str, Any], origin: JobOrigin) -> Iterator[RowsCallback]:
        """Log one attempt at a job as a run; see `JobLogger.log_job`. An error of wandb is only a warning."""
        with _RunWriter(self, directory, config, origin) as writer:
            writer.log_rows([])  # starts the run, so that it is visible before the first epoch ends
            try:
                yield writer.log_rows
            finally:
                writer.finish_run()


def compute_variant_name(directory: Path, config: dict[str, Any], origin: JobOrigin) -> str:
    """Return a name that is equal for jobs which differ only in their seed or device.

    Args:
        directory: the job's directory, whose name is the prefix.
        config: the job's resolved config.
        origin: the digests of its code and inputs.
    """
    settings = mark_data_seed(flatten_config(config), config["seed"])
    digest = compute_fingerprint(sorted(settings.items()), *origin.get_digests())
    return f"{directory.name.rpartition('-seed')[0]}-{digest[:6]}"


class _RunWriter(ExitStack):
    """Writes one run. After an error online it restarts offline, and after an error offline it stops."""

    def __init__(
        self, logger: WandbJobLogger, directory: Path, config: dict[str, Any], origin: JobOrigin
    ) -> None:
        super().__init__()
        self.logger = logger
        self.directory = directory
        self.config = config
        self.origin = origin
        self.run: wandb.Run | None = None
        self.server_url: str | None = None  # None if offline
        self.run_id = secrets.token_hex(8)  # kept by the offline run that replaces a failed online run
        self.logged_row_count = 0
        self.is_disabled = False

    def log_rows(self, rows: Sequence[MetricsRow]) -> None:
        self._call_with_fallback(lambda run: self._log_new_rows(run, rows))

    def finish_run(self) -> None:
        self._call_with_fallback(self._log_result)

    def _call_with_fallback(self, action: Callable[[wandb.Run], None]) -> None:
        while not self.is_disabled:
            try:
                self.run = self.run or self._start_run()
                if self.run:
                    action(self.run)
                    return
                self.is_disabled = True
            except Exception as error:
                self.close()
                cause = escape_unprintable(format_error(error))
                if self.server_url is None:
                    self.is_disabled = True
                    _log.warning("%r is not logged to wandb: %s", self.directory.name, cause)
                else:
                    _failed_server_urls.add(self.server_url)
                    _log.warning("wandb stays offline; `wandb sync` can upload later: %s", cause)
                self.run = self.server_url = None

    def _start_run(self) -> wandb.Run | None:
        """Start the run, or return None if wandb is disabled."""
        settings = self.enter_context(open_wandb_session(self.directory))
        if settings.mode == "disabled":
            return None
        self._delete_previous_runs()
        may_connect = self.logger.mode == "auto" and settings.mode not in OFFLINE_MODES
        if may_connect and settings.base_url not in _failed_server_urls:
            self.server_url = settings.base_url  # set first, so that a rejected key is an error online
            if not wandb.login(prompt=False):  # without a key, this sends no request
                self.server_url = None
        run = self._start_online_run() if self.server_url else self._init_run(self.run_id)
        run.define_metric("*", step_metric="step")
        self.logged_row_count = 0
        return run

    def _start_online_run(self) -> wandb.Run:
        """Resume the job's previous online run, or start a new one if the server rejects its id."""
        id_path = self.directory / _RUN_ID_FILE
        if id_path.exists():
            previous_id = id_path.read_text(encoding="utf-8").strip()
            # The id of a deleted run can be rejected by a timeout, so any error leads to a new id.
            with suppress(wandb.Error):
                run = self._init_run(previous_id)
                self.run_id = previous_id
                return run
            self._delete_previous_runs()
        run = self._init_run(self.run_id)
        write_text_atomically(id_path, self.run_id)
        return run

    def _init_run(self, run_id: str) -> wandb.Run:
        variant = compute_variant_name(self.directory, self.config, self.origin)
        return wandb.init(
            dir=self.directory.absolute(),
            mode="online" if self.server_url else "offline",
            id=run_id,
            resume="allow" if self.server_url else None,
            reinit="create_new",
            project=self.logger.project,
            entity=self.logger.entity,
            group=self.logger.group or self.origin.sweep or None,
            name=self.directory.name,
            job_type="agent" if self.config.get("agent") else "learner",
            config=self.config | {"choices": self.origin.choices, "variant": variant},
            settings=wandb.Settings(
                silent=True,
                console="off",
                symlink=False,
                use_dot_wandb=False,
                init_timeout=_START_TIMEOUT_S,
                finish_timeout=_FINISH_TIMEOUT_S,
                finish_timeout_raises=True,
                disable_git=True,
                save_code=False,
                **NO_MACHINE_INFO_SETTINGS,
            ),
        )

    def _delete_previous_runs(self) -> None:
        (self.directory / _WANDB_DIRECTORY).mkdir(parents=True, exist_ok=True)
        (self.directory / _FINGERPRINT_FILE).unlink(missing_ok=True)
        for run_directory in self.directory.glob(f"{_WANDB_DIRECTORY}/*run-*-*"):
            shutil.rmtree(run_directory)

    def _log_new_rows(self, run: wandb.Run, rows: Sequence[MetricsRow]) -> None:
        for row in rows[self.logged_row_count :]:
            # With explicit steps, a resumed run drops the rows that the server already has.
            run.log(dict(row), step=self.logged_row_count, commit=True)
            self.logged_row_count += 1

    def _log_result(self, run: wandb.Run) -> None:
        self._log_new_rows(run, results.read_curves(self.directory))
        result = results.read_result(self.directory)
        if result is None:
            run.finish(exit_code=1)
            return
        run.summary.update({"status": result.status, "error": result.error, "seconds": result.seconds})
        if result.status == "ok":
            for target, confusion in compute_confusions([read_predictions(self.directory)]).items():
                _log_confusion(run, f"{target}/confusion", confusion)
            validation_score = results.compute_validation_score(result.metrics)
            run.summary.update(result.metrics | {"validation_score": validation_score})
        run.finish(exit_code=0 if result.status == "ok" else 1)
        fingerprint = self.logger.compute_fingerprint(self.directory)
        write_text_atomically(self.directory / _FINGERPRINT_FILE, fingerprint)


def _log_confusion(run: wandb.Run, key: str, confusion: ConfusionMatrix) -> None:
    table = wandb.Table(list(CONFUSION_FIELDS))
    for (row, column), count in np.ndenumerate(confusion.counts):
        table.add_data(confusion.true_labels[row], confusion.predicted_labels[column], int(count))
    store_table_in_run(table, run, f"{key}_table")
    run.log({key: wandb.plot_table(CONFUSION_CHART, table, CONFUSION_FIELDS, {"title": key})})
