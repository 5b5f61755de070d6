"""A job's directory: its name, its lock, and the result of each attempt."""

import logging
import os
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from gridfd.errors import InputError, format_error
from gridfd.training.loggers.base import JobLogger, RowsCallback
from gridfd.training.resume import RESUME_FILE
from gridfd.utils import results
from gridfd.utils.atomic_write import remove_orphaned_files
from gridfd.utils.class_registry import get_import_path
from gridfd.utils.fingerprint import compute_code_digest
from gridfd.utils.results import CONFIG_FILE, OUTPUT_CONFIG_KEYS, RESULT_FILE, JobOrigin, JobResult
from gridfd.utils.settings import walk_config
from gridfd.utils.user_code import digest_user_code

_logger = logging.getLogger(__name__)


def get_cache_directory(config: dict[str, Any]) -> Path:
    """Return the directory of the cache that the jobs in one `output_dir` share."""
    return Path(config["output_dir"]) / "cache"


class JobDirectory:
    """A directory named by a digest of the config, the code and the inputs, so that only one job uses it.

    The methods that begin, discard or end an attempt require the lock from `create_lock`.

    Args:
        config: the job's resolved config.
        origin: its provenance. The digests of the code are added here.
        logger: receives the job's curves and result.
        components: the objects that `config` describes, whose classes may be user code.
    """

    def __init__(
        self, config: dict[str, Any], origin: JobOrigin, logger: JobLogger, components: tuple[Any, ...] = ()
    ) -> None:
        self.config = config
        self.logger = logger
        settings = {key: value for key, value in config.items() if key not in OUTPUT_CONFIG_KEYS}
        targets = [str(value) for key, value in walk_config(settings) if key.endswith("._target_")]
        modules = [type(component).__module__ for component in components]
        user_digest = digest_user_code([*map(get_import_path, targets), *modules])
        code_digests = {"code": compute_code_digest()[:12], "user_code": user_digest.hex()[:12]}
        self.origin = origin.model_copy(update=code_digests)
        title_parts = list(origin.choices.values())
        if "checkpoint" in config:
            title_parts.append("scored")
        self.title = "-".join([*title_parts, f"seed{config['seed']}"]).replace("/", "_")
        job_digest = compute_code_digest(settings, components, origin.inputs, user_digest)
        self.path = Path(config["output_dir"]) / f"{self.title}-{job_digest[:12]}"

    def create_lock(self) -> FileLock:
        """Return the lock that serializes runs of the same job. The system releases it after a kill."""
        return FileLock(get_cache_directory(self.config) / f"{self.path.name}.lock")

    def read_result(self) -> JobResult | None:
        """Return the result of the last attempt, or None if it is missing or damaged."""
        with suppress(InputError):
            return results.read_result(self.path)
        return None

    def read_finished_result(self) -> JobResult | None:
        """Return the result if the last attempt succeeded and all its outputs are intact, else None."""
        result = self.read_result()
        if result is None or result.status != "ok" or results.find_damaged_outputs(self.path, result):
            return None
        return result

    def reuse_result(self) -> JobResult | None:
        """Return `read_finished_result()` and, if there is a result, do the clean-up of a skipped job."""
        result = self.read_finished_result()
        if result is None:
            return None
        # After an edit is reverted, the report must prefer this result to that of the edited files.
        if self.origin.user_code or self.origin.inputs:
            with suppress(OSError):
                os.utime(self.path / RESULT_FILE)
        # The job may have been killed after it wrote its result.
        self._remove_temporary_files()
        return result

    def _remove_temporary_files(self) -> None:
        for directory, _, _ in self.path.walk():
            remove_orphaned_files(directory)
        with suppress(OSError):
            (self.path / RESUME_FILE).unlink()

    def get_result_mtime_ns(self) -> int | None:
        """Return the modification time of `result.json`, or None if there is no such file."""
        with suppress(OSError):
            return (self.path / RESULT_FILE).stat().st_mtime_ns
        return None

    def has_open_attempt(self) -> bool:
        """Return whether an attempt has begun and has not written a result."""
        return (self.path / CONFIG_FILE).exists() and not (self.path / RESULT_FILE).exists()

    def begin_attempt(self) -> None:
        """Create the directory, write the config, and delete the previous result."""
        self._start_time_s = time.perf_counter()
        self.path.mkdir(exist_ok=True)
        remove_orphaned_files(get_cache_directory(self.config))
        result = self.read_result()
        if result and (names := results.find_damaged_outputs(self.path, result)):
            _logger.warning("%s: missing or changed: %s; the job runs again", self.path, ", ".join(names))
        results.write_config(self.path, self.config)
        (self.path / RESULT_FILE).unlink(missing_ok=True)

    def discard_attempt(self) -> None:
        """Delete the directory of a job that was rejected before it wrote any output."""
        if list(self.path.iterdir()) == [self.path / CONFIG_FILE]:
            (self.path / CONFIG_FILE).unlink()
            self.path.rmdir()

    def complete_attempt(self, compute_metrics: Callable[[RowsCallback], dict[str, float]]) -> JobResult:
        """Call `compute_metrics` with the logger's callback, and write its result or its exception."""
        with self.logger.log_job(self.path, self.config, self.origin) as log_rows:
            try:
                metrics = compute_metrics(log_rows)
                checksums = results.compute_checksums(self.path)
                result = self._write_result(status="ok", metrics=metrics, checksums=checksums)
            except BaseException as error:
                self._write_failure(format_error(error), traceback.format_exc())
                raise
        self._remove_temporary_files()
        return result

    def record_failure(self, message: str, traceback_text: str) -> None:
        """End an attempt that failed before training, or whose process died.

        Args:
            message: the error, in one line.
            traceback_text: its formatted traceback.
        """
        self._write_failure(message, traceback_text)
        self.log_from_files()

    def log_from_files(self) -> None:
        """Send the job's stored curves and result to the logger."""
        with self.logger.log_job(self.path, self.config, self.origin) as log_rows, suppress(InputError):
            log_rows(results.read_curves(self.path))

    def _write_result(self, **fields: Any) -> JobResult:
        seconds = round(time.perf_counter() - self._start_time_s, 2)
        result = JobResult(config=self.config, origin=self.origin, seconds=seconds, **fields)
        result.versions = results.get_installed_versions()
        result.write_json(self.path)
        return result

    def _write_failure(self, message: str, traceback_text: str) -> None:
        # On a full disk, the original error must not be replaced by the failure to write it.
        with suppress(OSError):
            # A signal can arrive after the job has succeeded.
            if not self.read_finished_result():
                self._write_result(status="failed", error=message, traceback=traceback_text)
