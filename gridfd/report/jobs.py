"""Loading of job directories: the result, and each seed's metrics and curves."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import yaml

from gridfd.errors import InputError
from gridfd.utils import results
from gridfd.utils.class_registry import to_stable_keys

VALIDATION_METRIC = "validation"
_SEED_METRIC = re.compile(r"seed(\d+)/(.+)")
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

type Curve = list[tuple[float, float]]  # (epochs or slots trained, value)


class SeedResult(NamedTuple):
    """The metrics of one seed. An agent job can train several seeds."""

    job: StoredJob
    seed: int
    metrics: dict[str, float]
    curve_prefix: str = ""

    def get_curve(self, *names: str) -> Curve:
        """Return the first of the named curves that this seed logged, or an empty one."""
        curves = [self.job.curves.get(self.curve_prefix + name) for name in names]
        return next(filter(None, curves), [])


@dataclass(eq=False)
class StoredJob:
    """A job's directory and the result in it."""

    directory: Path
    name: str  # the path relative to the searched directory
    status: Literal["ok", "failed", "unfinished", "unreadable"]
    result: results.JobResult  # a placeholder, if the job is unfinished or unreadable
    modified_ns: int = 0
    read_errors: list[str] = field(default_factory=list)  # appended by `read_output`

    @property
    def seed(self) -> int | None:
        """The configured seed, if it is valid."""
        seed = self.result.config.get("seed")
        return seed if isinstance(seed, int) else None

    @property
    def error(self) -> str:
        """The cause of a failure, in one line."""
        return self.result.error or (self.result.traceback or "").strip().rpartition("\n")[2]

    @cached_property
    def runs(self) -> dict[int, SeedResult]:
        """The result of each seed, with its validation score added to the metrics."""
        metrics_by_seed: dict[int, dict[str, float]] = defaultdict(dict)
        for name, value in self.result.metrics.items():
            if match := _SEED_METRIC.fullmatch(name):
                metrics_by_seed[int(match[1])][match[2]] = value
        runs = {}
        for seed, metrics in (metrics_by_seed or {self.seed or 0: self.result.metrics}).items():
            validation = {VALIDATION_METRIC: results.compute_validation_score(metrics)}
            curve_prefix = f"seed{seed}/" if metrics_by_seed else ""
            runs[seed] = SeedResult(self, seed, validation | metrics, curve_prefix)
        return runs

    @cached_property
    def curves(self) -> dict[str, Curve]:
        """The columns of `metrics.csv`, over a learner's epochs (counted from 1) or the agents' slots."""
        axis, offset = ("step", 0) if self.result.config.get("agent") else ("epoch", 1)
        curves = defaultdict(list)
        for row in self.read_output(results.read_curves) or ():
            if axis in row:
                for name, value in row.items():
                    curves[name].append((row[axis] + offset, value))
        return curves

    def read_output[Content](self, read: Callable[[Path], Content]) -> Content | None:
        """Return `read(directory)`. For an unreadable file, append to `read_errors` and return None."""
        try:
            return read(self.directory)
        except (InputError, OSError) as error:
            self.read_errors.append(str(getattr(error, "strerror", error)))
            return None


def load_job(directory: Path, name: str) -> StoredJob | None:
    """Load the job in a directory, or return None if it contains none.

    Args:
        directory: the directory with `result.json` or, for an unfinished job, `config.yaml`.
        name: the job's name in reports.
    """
    try:
        result = results.read_result(directory)
    except InputError as error:
        return _make_unreadable_job(directory, name, str(error))
    if result:
        modified_ns = (directory / results.RESULT_FILE).stat().st_mtime_ns
        return StoredJob(directory, name, result.status, result, modified_ns)
    config_path = directory / results.CONFIG_FILE
    with suppress(FileNotFoundError, IsADirectoryError, yaml.YAMLError, ValueError):
        config = yaml.load(config_path.read_bytes(), _YAML_LOADER)
        # Other programs also write a `config.yaml`.
        if isinstance(config, dict) and isinstance(config.get("seed"), int):
            config = to_stable_keys(config)
            result = results.JobResult(status="failed", config=config, error="still running, or killed")
            return StoredJob(directory, name, "unfinished", result, config_path.stat().st_mtime_ns)
    return None


def _make_unreadable_job(directory: Path, name: str, error: str) -> StoredJob:
    placeholder = results.JobResult(status="failed", config={}, error=error)
    return StoredJob(directory, name, "unreadable", placeholder)


def find_jobs(root: Path) -> list[StoredJob]:
    """Load all jobs in `root` and its subdirectories, in the order of their paths."""
    return list(_iter_jobs(root, root, set()))


def _iter_jobs(root: Path, directory: Path, visited: set[Path]) -> Iterator[StoredJob]:
    # Symbolic links can form a cycle, or point to one job twice.
    real_path = directory.resolve()
    if real_path in visited:
        return
    visited.add(real_path)
    name = real_path.name if directory == root else directory.relative_to(root).as_posix()
    try:
        if job := load_job(directory, name):
            yield job
            # A job's subdirectories contain only its files, such as those of a logger.
            if job.status != "unreadable" and directory != root:
                return
        children = sorted(directory.iterdir())
    except OSError as error:
        yield _make_unreadable_job(directory, name, str(error.strerror))
        return
    for child in children:
        if not child.name.startswith(".") and child.is_dir():
            yield from _iter_jobs(root, child, visited)
