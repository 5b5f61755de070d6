"""The interface of the `logger` config group. A job's directory is always its primary record."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gridfd.utils.results import JobOrigin, MetricsRow
from gridfd.utils.settings import Settings

RowsCallback = Callable[[Sequence[MetricsRow]], None]


class JobLogger(Settings):
    """The base class, and `logger=csv`: logs nothing besides the files in the job's directory."""

    def is_job_logged(self, directory: Path) -> bool:
        """Return whether a finished job was logged completely. If not, it is logged without retraining."""
        return True

    @contextmanager
    def log_job(self, directory: Path, config: dict[str, Any], origin: JobOrigin) -> Iterator[RowsCallback]:
        """Log one attempt at a job.

        Args:
            directory: the job's directory. When the block ends it has a `result.json`, unless writing failed.
            config: the job's resolved config.
            origin: the job's config choices, sweep and digests.

        Yields:
            A callback that is passed all metric rows so far, whenever there are new ones.
        """
        yield lambda rows: None
