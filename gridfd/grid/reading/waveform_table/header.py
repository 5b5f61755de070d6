"""Find the header of a waveform table: the row that names a time column."""

import re
from dataclasses import dataclass
from itertools import islice

from gridfd.grid.reading.waveform_table.column_names import find_time_columns, split_units, strip_unit
from gridfd.tabular.rows import SEPARATORS, WHITESPACE, split_cells, split_header_row
from gridfd.tabular.tables import normalize_column_name

_TIME_VALUE_PREFIX = re.compile(r"[+−-]?[.,]?\d|.{0,40}\d:\d\d:\d")
# A letter that is not the exponent of a number, or a name such as 3I0.
_WORD = re.compile(r"(?<!\d)[^\W\d_]|[IUV]0")
_MAX_SUBHEADER_ROWS = 2  # Non-empty rows between the header and the first sample, such as units.


@dataclass(frozen=True)
class WaveformHeader:
    """The header of a waveform table.

    Attributes:
        separator: One of `SEPARATORS`, or `WHITESPACE`.
        cells: The header row, without trailing empty cells.
        names: For each cell, the channel name without its unit.
        units: For each cell, the unit or "".
        time_columns: The indices of the columns that contain times.
        data_start: The index of the first line of samples, or None if no sample follows the header.
    """

    separator: str
    cells: list[str]
    names: list[str]
    units: list[str]
    time_columns: list[int]
    data_start: int | None

    def is_sample_row(self, line: str) -> bool:
        """Return whether `line` has a time value in one of the time columns."""
        return _has_time_value(split_cells(line, self.separator), self.time_columns)


def find_header(lines: list[str]) -> WaveformHeader | None:
    """Find the header among a table's first lines, or return None.

    A title row may name a time too, but it has no samples below it, or fewer names.
    """
    candidates = []
    for index, line in enumerate(lines):
        if _WORD.search(line):
            headers = (_parse_header(lines, index, separator) for separator in SEPARATORS + WHITESPACE)
            candidates.append(next(filter(None, headers), None))
    return max(filter(None, candidates), key=_rank_header, default=None)


def _rank_header(header: WaveformHeader) -> tuple[bool, int]:
    return header.data_start is not None, sum(bool(_WORD.search(cell)) for cell in header.cells)


def _parse_header(lines: list[str], index: int, separator: str) -> WaveformHeader | None:
    """Return None unless the row at `index` names a time column and at least one other column."""
    if separator not in lines[index] and '"' not in lines[index]:
        return None
    cells, end = split_header_row(lines, index, separator)
    while cells and not cells[-1]:
        cells.pop()
    time_units = find_time_columns(cells)
    if not time_units or len(cells) < 2:
        return None

    rows = enumerate((split_cells(line, separator) for line in lines[end:]), start=end)
    non_empty_rows = ((row_index, row) for row_index, row in rows if any(row))
    subheader_rows, data_indices, first_sample = [], [], []
    for row_index, row in islice(non_empty_rows, _MAX_SUBHEADER_ROWS + 1):
        # A row with a number but no time is a malformed sample, which is rejected with the body.
        if any(map(_TIME_VALUE_PREFIX.match, row)):
            data_indices.append(row_index)
        else:
            subheader_rows.append(row)
        if _has_time_value(row, list(time_units)):
            first_sample = row
            break
    if separator == WHITESPACE and len(first_sample) != len(cells):
        return None  # The row is a sentence.

    names, units = split_units(cells)
    for column, unit in time_units.items():
        units[column] = unit
    units_row = subheader_rows[0][: len(cells)] if subheader_rows else []
    for column, unit in enumerate(map(strip_unit, units_row)):
        if any(map(str.isalpha, unit)) or unit in ("%", "°"):
            units[column] = normalize_column_name(unit) if column in time_units else unit
    data_start = data_indices[0] if first_sample else None
    return WaveformHeader(separator, cells, names, units, list(time_units), data_start)


def _has_time_value(cells: list[str], time_columns: list[int]) -> bool:
    return any(column < len(cells) and _TIME_VALUE_PREFIX.match(cells[column]) for column in time_columns)
