"""Execution of one job, in the process that the launcher chose."""

import gc
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from gridfd.errors import escape_unprintable, is_interruption
from gridfd.run.errors import USER_ERRORS, describe_error
from gridfd.run.job_builder import JobRequest, build_job, import_jobs
lazy from gridfd.training.loggers.progress import is_joblib_worker


class JobOutcome(NamedTuple):
    """How a job ended. With neither metrics nor an error, it has not ended.

    Attributes:
        directory: where the job's files are, or None if it was rejected before it had a directory.
        metrics: the metrics of `result.json` if the job succeeded, else None.
        error: a one-line message if the job failed, else None.
        traceback: the formatted traceback of that error.
        is_bug: the error is not one that a setting, a file or a signal can cause.
        was_skipped: the job had finished before, and was not run again.
        overrides: the job's overrides, in the results of `run_experiment`.
    """

    directory: Path | None = None
    metrics: dict[str, float] | None = None
    error: str | None = None
    traceback: str = ""
    is_bug: bool = False
    was_skipped: bool = False
    overrides: Sequence[str] = ()

    @classmethod
    def from_error(cls, error: BaseException) -> JobOutcome:
        """Return the outcome of a job that raised `error`."""
        # submitit raises this inside a job that has exceeded max_num_timeout.
        is_timeout = type(error).__name__ == "UncompletedJobError"
        is_expected = isinstance(error, USER_ERRORS) or is_interruption(error) or is_timeout
        traceback_text = "".join(traceback.format_exception(error))
        return cls(error=describe_error(error), traceback=traceback_text, is_bug=not is_expected)


def run_job(config: DictConfig, sweep_name: str) -> JobOutcome:
    """Run a job as Hydra's task function. An error is returned: raised, it would end a search.

    Args:
        config: the job's composed config.
        sweep_name: the name of its sweep.
    """
    import_jobs()
    path = None
    try:
        job = build_job(JobRequest.from_config(config, sweep_name, HydraConfig.get()))
        directory = job.get_directory()
        path = directory.path
        was_finished = directory.read_finished_result() is not None
        outcome = JobOutcome(*job.run(directory), was_skipped=was_finished)
    except (Exception, SystemExit) as error:
        # The interruption of one joblib worker must not end the whole sweep.
        if is_interruption(error) and not is_joblib_worker():
            raise
        outcome = JobOutcome.from_error(error)._replace(directory=path)
    # Lightning's objects have reference cycles, which would keep this job's data alive during the next.
    gc.collect()
    if is_joblib_worker():
        print(escape_unprintable(f"{path}: {'failed' if outcome.error else 'finished'}"), file=sys.stderr)
    return outcome
