"""Discover many records and diagnose them as one batch."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from gridfd.diagnosis.model import GridModel
from gridfd.diagnosis.pipeline.results import RecordResult
from gridfd.diagnosis.pipeline.stages import NamedRecord, diagnose_records
from gridfd.grid.hints import Hints
from gridfd.grid.lines import LineSpec
from gridfd.grid.reading import find_candidates, select_records
from gridfd.grid.record import Record

type RecordSource = Record | str | os.PathLike[str]


def discover_records(sources: Sequence[RecordSource]) -> Iterator[NamedRecord]:
    """Expand directories and zip archives into their records, with a progress bar on a terminal.

    The input order is preserved. A loaded `Record` is named by its index in `sources`.
    """
    pending_paths: list[Path] = []
    for index, source in enumerate(sources):
        if isinstance(source, Record):
            yield from _expand_paths(pending_paths)
            pending_paths = []
            yield f"records[{index}]", source
        else:
            pending_paths.append(Path(source))
    yield from _expand_paths(pending_paths)


def _expand_paths(paths: list[Path]) -> Iterator[NamedRecord]:
    """Yield each record under `paths` once, even if several of them lead to it."""
    if paths:
        candidates = find_candidates(paths)
        progress = tqdm(candidates, "Diagnosing", unit="record", leave=False, delay=0.5, disable=None)
        for path in select_records(progress):
            yield str(path), path


def diagnose_files(
    files: Iterable[Path],
    model: GridModel,
    hints: Hints | None = None,
    lines: Sequence[LineSpec] = (),
    encoding: str | None = None,
) -> Iterator[RecordResult]:
    """Diagnose record files lazily, for batches whose results need not all be in memory.

    Args:
        files: One path per record, as returned by `find_records`.
        model: The fault classifier, as returned by `load_model`.
        hints: Channels and frequency that override automatic detection.
        lines: Line parameters for fault location, as returned by `read_lines`.
        encoding: Text encoding of the files; detected if None.

    Returns:
        One `Diagnosis` per file, or a `FailedInput` if the file is unusable.
    """
    return diagnose_records(((str(file), file) for file in files), model, hints, lines, encoding)
