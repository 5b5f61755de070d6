"""A dataset from the user's table, in which each row is one labelled incident."""

import logging
import re
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gridfd.comms.table_input import decode_bounded_texts, find_bounded_table, normalize_label
from gridfd.diagnosis.datasets.base import SPLITS, Dataset
from gridfd.diagnosis.incidents import Incidents
from gridfd.diagnosis.splitting import assign_splits
from gridfd.errors import InputError, prefix_errors, quote_excerpt
from gridfd.tabular.tables import (
    MAX_TABLE_BYTES,
    has_footer_prefix,
    iter_data_rows,
    normalize_column_name,
    skip_units_row,
)
from gridfd.tabular.text import MISSING_VALUES, normalize_number
from gridfd.utils.cache import Cache
from gridfd.utils.paths import read_bytes

_log = logging.getLogger(__name__)

MAX_CELLS = 20_000_000
_TARGET = "comm_type"
_OUTLIER_FRACTION = 0.05  # of a column's distinct values, clipped at each end of its range
_MAX_INVALID_FRACTION = 0.5  # of a column's filled cells; with more non-numbers it is a text column
# pandas' index column. In a table that is sorted by label, it would leak the label.
_INDEX_COLUMN_NAME = re.compile(r"(unnamed_\d+)?")
_TOTAL_LABEL = re.compile(r"((grand )?totals?|sum|合计|总计)\W*", re.IGNORECASE)


class _Column(NamedTuple):
    name: str
    line_numbers: Sequence[int]
    cells: Sequence[str]


class TableDataset(Dataset):
    """The rows of one group are one event: they are in the same split, and never support one another."""

    targets: ClassVar[tuple[str, ...]] = (_TARGET,)

    encoding: Literal["physical"] = "physical"
    path: Path
    text_encoding: str | None
    label_column: str
    group_column: str | None
    leave_out: list[str]
    group_by_pattern: bool
    held_out: Annotated[float, Field(gt=0, lt=0.5)]
    fold: NonNegativeInt
    train_on_val: bool

    def content(self) -> Incidents:
        """Return all rows, with unscaled features."""
        return self._all_rows

    @property
    def trains_on_content(self) -> bool:
        return True

    def incidents(self, split: str, cache: Cache) -> Incidents:
        rows = self._all_rows
        assert rows.features is not None and rows.custom_classes is not None
        labels, values = rows.labels[_TARGET].numpy(), rows.features.numpy()
        with prefix_errors(f"{self.path}, where a group of rows is one event"):
            split_indices = assign_splits(rows.event.numpy(), labels, self.held_out, self.seed, self.fold)
        masks = {name: split_indices == index for index, name in enumerate(SPLITS)}
        if self.train_on_val:
            masks["train"] = ~masks["test"]
        untrained_labels = np.setdiff1d(labels, labels[masks["train"]])
        if split == "train" and untrained_labels.size:
            names = ", ".join(quote_excerpt(rows.custom_classes[label]) for label in untrained_labels)
            _log.warning("the training split has no row of %s; label at least 3 groups per class", names)
        with prefix_errors(self.path):
            features = _scale_features(values[masks[split]], values[masks["train"]])
        subset = rows.select_subset(torch.from_numpy(masks[split]))
        return subset._replace(features=torch.from_numpy(features))

    @cached_property
    def _all_rows(self) -> Incidents:
        label_name = normalize_column_name(self.label_column)
        group_name = normalize_column_name(self.group_column or "group")
        excluded_names = set(map(normalize_column_name, self.leave_out))
        with prefix_errors(self.path):
            columns = self._read_columns(label_name, group_name)
            columns_by_name = {column.name: column for column in columns}
            unknown_names = sorted(excluded_names.difference(columns_by_name))
            if unknown_names:
                unknown_name = quote_excerpt(unknown_names[0])
                raise InputError(f"dataset.leave_out has {unknown_name}, which is not a column")
            class_names, labels = _factorise_column(columns_by_name[label_name])
            if len(class_names) < 2:
                raise InputError(f"every label is {quote_excerpt(class_names[0])}; two classes are needed")
            excluded_names.add(label_name)
            non_feature_names = excluded_names | {group_name}
            values = _parse_features([column for column in columns if column.name not in non_feature_names])
            if self.group_column or group_name in columns_by_name.keys() - excluded_names:
                group_keys = _factorise_column(columns_by_name[group_name])[1]
            else:
                # Group duplicate rows. NaN never compares equal, and no feature is infinite.
                group_keys = np.nan_to_num(values, nan=np.inf)
        event = np.unique(group_keys, axis=0, return_inverse=True)[1]
        if self.group_by_pattern:
            event = _merge_groups(event, values > 0)
        return Incidents(
            labels={_TARGET: torch.from_numpy(labels)},
            installation=torch.zeros(len(labels), dtype=torch.long),
            event=torch.from_numpy(event).long(),
            names=[f"line {number}" for number in columns[0].line_numbers],
            custom_classes=class_names.tolist(),
            features=torch.from_numpy(values),
        )

    def _read_columns(self, label_name: str, group_name: str) -> list[_Column]:
        data = read_bytes(self.path, MAX_TABLE_BYTES)
        texts = decode_bounded_texts(data, MAX_TABLE_BYTES, self.text_encoding)
        required_names = [label_name, group_name] if self.group_column else [label_name]
        table = find_bounded_table(texts, required_names, MAX_CELLS)
        label_index = table.get_column_index(label_name)
        table.find_column([group_name])  # rejects a duplicate name
        is_footer = partial(_is_footer_row, label_index=label_index)
        rows = list(iter_data_rows(skip_units_row(table, label_index), label_index, is_footer))
        if not rows:
            raise InputError(f"the table has no rows below its header on line {table.header_line_number}")
        line_numbers, row_cells = zip(*rows, strict=True)
        named_cells = zip(table.columns, zip(*row_cells, strict=True), strict=True)
        return [_Column(name, line_numbers, cells) for name, cells in named_cells]


def _is_footer_row(cells: list[str], label_index: int) -> bool:
    """A label such as "total loss" is a class, but "total" alone starts the footer."""
    label = cells[label_index]
    is_labelled = sum(map(bool, cells)) > 1 and label and not _TOTAL_LABEL.fullmatch(label)
    return not is_labelled and has_footer_prefix(cells)


def _factorise_column(column: _Column) -> tuple[NDArray, NDArray]:
    """Return the sorted distinct labels of `column`, and each row's index into them."""
    if "" in column.cells:
        line_number = column.line_numbers[column.cells.index("")]
        raise InputError(f"line {line_number}: {quote_excerpt(column.name)} is blank; a value is required")
    labels = {cell: normalize_label(cell) for cell in set(column.cells)}
    # With a string dtype, every element would take the memory of the longest.
    return np.unique(np.array([labels[cell] for cell in column.cells], object), return_inverse=True)


def _parse_numbers(texts: set[str], decimal_mark: str) -> dict[str, float]:
    """Return the value of each text that is a finite number with `decimal_mark`."""
    values = {text: float(normalize_number(text, decimal_mark) or "nan") for text in texts}
    return {text: value for text, value in values.items() if np.isfinite(value)}


def _parse_features(columns: list[_Column]) -> NDArray:
    """Return the numeric columns, (rows, features), with NaN for missing values."""
    texts = {*column.cells for column in columns}
    # Use the decimal mark that parses more cells.
    numbers, alternatives = sorted((_parse_numbers(texts, mark) for mark in ".,"), key=len, reverse=True)
    if len(alternatives) == len(numbers) and alternatives != numbers:
        text = min(text for text in numbers if alternatives.get(text) != numbers[text])
        message = "%s is read as %g; if that is wrong, save the table without thousands separators"
        _log.warning(message, quote_excerpt(text), numbers[text])
    features, dropped_names = [], []
    for name, line_numbers, cells in columns:
        filled = [text for text in cells if text.lower() not in MISSING_VALUES]
        invalid = [text for text in filled if text not in numbers]
        is_text_column = len(invalid) > _MAX_INVALID_FRACTION * len(filled)
        if is_text_column or (filled and _INDEX_COLUMN_NAME.fullmatch(name)):
            dropped_names.append(quote_excerpt(name))
        elif invalid:
            raise InputError(
                f"line {line_numbers[cells.index(invalid[0])]}: {quote_excerpt(name)} is "
                f"{quote_excerpt(invalid[0])}, not a number; correct it, or use dataset.leave_out"
            )
        elif filled:
            features.append(np.array([numbers.get(text, np.nan) for text in cells]))
    if not features:
        raise InputError("the table has no numeric column besides the label, the group and dataset.leave_out")
    if dropped_names:
        _log.warning("ignoring text columns and unnamed columns: %s", ", ".join(dropped_names))
    return np.column_stack(features)


def _merge_groups(group_ids: NDArray, patterns: NDArray) -> NDArray:
    """Return new group IDs, in which groups that have a row of `patterns` in common are merged."""
    row_count = len(group_ids)
    pattern_ids = np.unique(patterns, axis=0, return_inverse=True)[1]
    graph = coo_array((np.ones(row_count), (group_ids, row_count + pattern_ids)), shape=(2 * row_count,) * 2)
    return connected_components(graph, directed=False)[1][group_ids]


def _scale_features(values: NDArray, training: NDArray) -> NDArray:
    """Encode each column as its value scaled to the training range, a positive flag and a missing flag.

    Features that are constant in `training` are dropped, because their weights would stay random.
    """
    combined = np.concatenate([training, values])
    scaled = np.zeros_like(combined)
    for index, training_column in enumerate(training.T):
        observed = training_column[~np.isnan(training_column)]
        # Quantiles of the distinct values: otherwise a rare alarm would be an outlier among zeros.
        levels = np.unique(observed)
        if len(levels) > 1:
            outlier_count = int(_OUTLIER_FRACTION * len(levels))
            imputed = np.nan_to_num(combined[:, index], nan=np.median(observed))
            scaled[:, index] = np.interp(imputed, levels[[outlier_count, -1 - outlier_count]], [0, 1])
    features = np.concatenate([scaled, combined > 0, np.isnan(combined)], 1, dtype=np.float32)
    is_variable = np.ptp(features[: len(training)], 0) > 0
    if not is_variable.any():
        raise InputError(f"every feature is constant in the {len(training)} training rows")
    return np.ascontiguousarray(features[len(training) :, is_variable])
