"""Writing and reading of a job's `predictions.csv`."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gridfd.diagnosis.scoring import ConfusionMatrix, Predictions
from gridfd.diagnosis.targets import TARGETS
from gridfd.errors import InputError, quote_excerpt
from gridfd.report.cells import escape_spreadsheet_text
from gridfd.utils.results import PREDICTIONS_FILE

_COLUMNS = ["target", "incident", "truth", "zero_shot", "adapted", "cluster"]  # older files lack `cluster`
_SITE_LABEL = re.compile(r"none|site \d+")

type PredictionColumns = dict[str, NDArray]  # by name; each cell is the stored bytes, with any quotes


def write_predictions(path: Path, predictions: Iterable[Predictions], names: Sequence[str] | None) -> None:
    """Write one row for each query of a test incident.

    Args:
        path: the CSV file.
        predictions: the predictions of each target.
        names: the name of each incident, or None to write its index.
    """
    # The byte-order mark makes Excel decode the file as UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for batch in predictions:
            columns = batch.incident, batch.cluster, batch.truth, batch.zero_shot, batch.adapted
            for incident, cluster, *class_indices in sorted(np.stack(columns, axis=1).tolist()):
                name = escape_spreadsheet_text(names[incident]) if names else incident
                labels = [_format_label(index, batch.classes) for index in class_indices]
                writer.writerow([batch.target, name, *labels, cluster])


def _format_label(index: int, classes: Sequence[str] | None) -> str:
    if classes:
        return escape_spreadsheet_text(classes[index])
    return f"site {index - 1}" if index else "none"


def read_predictions(directory: Path) -> dict[str, PredictionColumns]:
    """Return the columns of each target, with the rows in file order; nothing if there is no file.

    Raises:
        InputError: the file is corrupt.
    """
    try:
        columns = _parse_columns((directory / PREDICTIONS_FILE).read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise InputError(f"{PREDICTIONS_FILE} is corrupt: {error}") from None
    targets = columns.pop("target")
    block_targets = [*targets[:1], *targets[1:][targets[1:] != targets[:-1]]]
    predictions = {}
    for target in dict.fromkeys(block_targets):
        is_target = targets == target
        predictions[_unquote_cell(target)] = {name: cells[is_target] for name, cells in columns.items()}
    return predictions


def _parse_columns(content: bytes) -> PredictionColumns:
    """Split a CSV file with NumPy. pandas takes over twice as long, which matters for a thousand jobs."""
    if not content.endswith(b"\n"):
        raise ValueError("the last line is truncated")
    header = content[: content.index(b"\n")].decode("utf-8-sig").rstrip().split(",")
    if header[:5] != _COLUMNS[:5]:
        raise ValueError(f"the header is {quote_excerpt(','.join(header))}, expected {','.join(_COLUMNS)}")
    text = np.frombuffer(content, np.uint8)
    ends = np.flatnonzero((text == ord(",")) | (text == ord("\n")))
    if b'"' in content:
        is_quoted = np.logical_xor.accumulate(text == ord('"'))
        ends = ends[~is_quoted[ends]]
    line_ends = ends[text[ends] == ord("\n")]
    if ends[-1] != len(text) - 1 or not np.array_equal(line_ends, ends[len(header) - 1 :: len(header)]):
        raise ValueError(f"a row does not have {len(header)} cells")
    starts = ends[len(header) - 1 : -1].reshape(-1, len(header)) + 1  # (rows, columns)
    lengths = ends[len(header) :].reshape(starts.shape) - starts
    lengths[:, -1] -= text[line_ends[1:] - 1] == ord("\r")
    padded = content + bytes(int(lengths.max(initial=1)))
    return {
        name: _gather_cells(padded, starts[:, index], lengths[:, index])
        for index, name in enumerate(header)
        if name != "zero_shot"
    }


def _gather_cells(content: bytes, starts: NDArray, lengths: NDArray) -> NDArray:
    """Copy a fixed-width slice from each start, and zero the bytes past that cell's length."""
    width = int(lengths.max(initial=1))
    cells = np.ndarray(len(content) - width, f"S{width}", content, strides=(1,))[starts]
    characters = cells.view(np.uint8).reshape(-1, width)
    characters *= np.tri(width + 1, width, -1, np.uint8).take(lengths, 0)
    return cells


def _unquote_cell(cell: bytes) -> str:
    text = cell.decode(errors="replace")
    return text[1:-1].replace('""', '"') if text.startswith('"') else text


def compute_confusions(files: Iterable[dict[str, PredictionColumns]]) -> dict[str, ConfusionMatrix]:
    """Return each target's confusion matrix, summed over some outputs of `read_predictions`."""
    counts: dict[str, Counter[tuple[bytes, bytes]]] = defaultdict(Counter)
    for predictions in files:
        for target, columns in predictions.items():
            counts[target].update(zip(columns["truth"].tolist(), columns["adapted"].tolist(), strict=True))
    return {target: _build_confusion(target, pair_counts) for target, pair_counts in counts.items()}


def _build_confusion(target: str, pair_counts: Counter[tuple[bytes, bytes]]) -> ConfusionMatrix:
    label_pairs = [tuple(map(_unquote_cell, pair)) for pair in pair_counts]
    labels = set().union(*label_pairs)
    known_classes = TARGETS[target].classes if target in TARGETS else ()
    order = sorted(labels, key=_get_natural_order)
    if known_classes and labels <= set(known_classes):
        order = list(known_classes)
    classes: tuple[str, ...] | None = tuple(map(_unescape_label, order))
    if known_classes is None and all(map(_SITE_LABEL.fullmatch, labels)):
        order, classes = ["none", *(labels - {"none"})], None
    index_pairs = [(order.index(truth), order.index(adapted)) for truth, adapted in label_pairs]
    truth, adapted = np.repeat(index_pairs, list(pair_counts.values()), axis=0).T
    unused = np.zeros(0)
    predictions = Predictions(target, classes, unused, unused, unused, truth, unused, adapted)
    return predictions.compute_confusion_matrix()


def _unescape_label(cell: str) -> str:
    return cell[1:] if escape_spreadsheet_text(cell[1:]) == cell else cell


def _get_natural_order(cell: str) -> list[str]:
    """Return a sort key that puts "type 2" before "type 10"."""
    parts = re.split(r"(\d+)", _unescape_label(cell))
    return [part.zfill(20) if part.isdigit() else part for part in parts]
