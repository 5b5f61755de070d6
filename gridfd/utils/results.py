"""The files that describe a job: `config.yaml`, `metrics.csv` and `result.json`.

A directory with a config and no result belongs to a job that is running, or was killed.
"""

import csv
import hashlib
import json
import platform
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml
from pydantic import BaseModel

from gridfd.errors import InputError
from gridfd.utils.atomic_write import write_atomically, write_text_atomically
from gridfd.utils.class_registry import to_stable_keys

RESULT_FORMAT = 2
CONFIG_FILE = "config.yaml"
CURVES_FILE = "metrics.csv"
RESULT_FILE = "result.json"
MODEL_FILE = "model.ckpt"
PREDICTIONS_FILE = "predictions.csv"
CURVES_FIGURE = "curves.png"
CONFUSION_FIGURE = "confusion.png"
OUTPUT_CONFIG_KEYS = ("output_dir", "logger")  # where a job is written and logged; its results are the same

_OUTPUT_FILES = (CONFIG_FILE, CURVES_FILE, MODEL_FILE, PREDICTIONS_FILE, CURVES_FIGURE, CONFUSION_FIGURE)
_LIBRARIES = ("gridfd", "torch", "pytorch-lightning", "numpy", "scipy", "networkx", "topohub")

MetricsRow = dict[str, float]  # a row of metrics.csv, with its `step` and, for a learner, its `epoch` from 0


class JobOrigin(BaseModel):
    """The provenance of a result, in addition to its config. Some stored results lack it."""

    choices: dict[str, str] = {}  # by config group, as on the command line
    sweep: str = ""  # the name of the sweep that ran the job
    code: str = ""  # a digest of gridfd's code
    user_code: str = ""  # a digest of the user's modules, if the job has any
    inputs: str = ""  # a digest of the data from the user's files

    def get_digests(self) -> tuple[str, str, str]:
        """Return the digests that must be equal for two jobs to count as seeds of one variant."""
        return self.code, self.user_code, self.inputs


class JobResult(BaseModel):
    """The content of `result.json`."""

    format_version: int = RESULT_FORMAT
    status: Literal["ok", "failed"]
    config: dict[str, Any]
    metrics: dict[str, float] = {}
    seconds: float = 0.0
    versions: dict[str, str] = {}
    origin: JobOrigin = JobOrigin()
    checksums: dict[str, str] = {}  # SHA-256 by file name, of the outputs of a finished job
    error: str | None = None  # one line
    traceback: str | None = None

    def write_json(self, directory: Path) -> None:
        """Write `result.json` in `directory`, without the fields that are None."""
        fields = self.model_dump(exclude={name for name, value in self if value is None})
        write_text_atomically(directory / RESULT_FILE, json.dumps(fields, indent=2) + "\n")


class JobOutput(NamedTuple):
    """The return value of a job's `run` method.

    Attributes:
        directory: where the job's files are.
        metrics: the metrics of `result.json`, by name.
    """

    directory: Path
    metrics: dict[str, float]


def compute_validation_score(metrics: dict[str, float]) -> float:
    """Return the objective of a search: the validation reward or mean validation accuracy, else NaN."""
    names = [name for name in metrics if name == "reward/val_mean" or name.endswith("/val_accuracy")]
    return sum(metrics[name] for name in names) / len(names) if names else float("nan")


@cache
def get_installed_versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that affect a job's results."""
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def read_result(directory: Path) -> JobResult | None:
    """Return the content of a job's `result.json`, or None if there is no such file.

    Raises:
        InputError: the file is damaged, or has a newer format.
    """
    try:
        fields = json.loads((directory / RESULT_FILE).read_bytes())
        if fields["format_version"] <= RESULT_FORMAT:
            return JobResult.model_validate(fields | {"config": to_stable_keys(fields["config"])})
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError, LookupError, TypeError, RecursionError:
        raise InputError(f"{RESULT_FILE} is damaged, or not one of gridfd's") from None
    raise InputError(f"{RESULT_FILE} was written by a newer gridfd; upgrade to open it")


def compute_checksums(directory: Path) -> dict[str, str]:
    """Return the SHA-256 of each output file in a job's directory, by file name."""
    checksums = {}
    for name in _OUTPUT_FILES:
        with suppress(FileNotFoundError), (directory / name).open("rb") as file:
            checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums


def find_damaged_outputs(directory: Path, result: JobResult) -> list[str]:
    """Return the names of a job's output files that are missing or changed.

    Args:
        directory: the job's directory.
        result: its result, with the expected checksums.
    """
    actual = compute_checksums(directory)
    return [name for name, expected in result.checksums.items() if actual.get(name) != expected]


def write_config(directory: Path, config: dict[str, Any]) -> None:
    """Write `config.yaml`.

    Args:
        directory: the job's directory.
        config: the resolved config, in plain values.
    """
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    write_text_atomically(directory / CONFIG_FILE, text)


def write_curves(directory: Path, rows: Sequence[MetricsRow]) -> None:
    """Write `metrics.csv`.

    Args:
        directory: the job's directory.
        rows: the points of its curves. A metric that a row lacks is an empty cell.
    """
    with write_atomically(directory / CURVES_FILE) as path, path.open("w", encoding="utf-8") as file:
        writer = csv.DictWriter(file, sorted(set().union(*rows)), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def read_curves(directory: Path) -> list[MetricsRow]:
    """Return the rows of a job's `metrics.csv`, or an empty list if there is no such file.

    Raises:
        InputError: the file is damaged.
    """
    rows = []
    try:
        with (directory / CURVES_FILE).open(encoding="utf-8", newline="") as file:
            for cells in csv.DictReader(file):
                rows.append({name: float(cell) for name, cell in cells.items() if cell})
    except FileNotFoundError:
        return []
    except ValueError, TypeError, csv.Error:
        raise InputError(f"{CURVES_FILE} is damaged: row {len(rows) + 1} is not a row of numbers") from None
    # Some stored files end with a row of test metrics, which is not a point of a curve.
    return [row for row in rows if not any(name.endswith("/ci95") for name in row)]
