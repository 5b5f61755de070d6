"""Parse the body of a large, mostly numeric table into columns.

Regular tables are parsed in bulk by pydantic-core and NumPy. Localized numbers, words and ragged rows take a
slower path, cell by cell. pandas, polars and pyarrow parse faster, but their import takes longer than
reading a typical record, and they do not detect ambiguous decimal marks.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import batched, chain, repeat
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from gridfd.tabular.rows import (
    AMBIGUOUS_NUMBER,
    WHITESPACE,
    build_cell_error,
    build_width_error,
    iter_rows,
    split_cells,
)
from gridfd.tabular.text import DECIMAL_MARKS, MISSING_VALUES, normalize_number

type FloatArray = NDArray[np.float64]
type LineNumbers = NDArray[np.intp]
type Column = FloatArray | list[str]

_WORD_VALUES = dict.fromkeys((*MISSING_VALUES, "--", "–", "—", "-nan", "inf", "+inf", "-inf"), np.nan)
_WORD_VALUES |= dict.fromkeys(("true", "on", "yes", "wahr", "vrai", "истина"), 1.0)
_WORD_VALUES |= dict.fromkeys(("false", "off", "no", "falsch", "faux", "ложь"), 0.0)
_DECIMAL_PREFIX = re.compile(r"[+−–-]?\d+[.,]\d+(?![\d.])")
_SWAP_DECIMAL_MARKS = str.maketrans(".,", ",.")
_SNIFFED_ROW_COUNT = 20  # The first rows determine the decimal mark for bulk parsing.
_BLOCK_CELL_COUNT = 2**14  # Bounds the temporary Python objects of bulk parsing.


def read_columns(
    lines: list[str],
    start: int,
    separator: str,
    header: list[str],
    numeric_columns: Collection[int],
    check_size: Callable[[int, int], None],
) -> tuple[LineNumbers, list[Column]]:
    """Parse the rows of a table, skipping empty rows, comments and repeated headers.

    Args:
        lines: All lines of the table, without its footer.
        start: The index of the first data row in `lines`.
        separator: One of `SEPARATORS`, or `WHITESPACE`.
        header: The cells of the header row, one for each column.
        numeric_columns: The indices of the columns that must contain numbers or times of day.
        check_size: Called with the row count and the column count before the columns are allocated.

    Returns:
        The 1-based line number of each row, shape (rows,), and the columns. A numeric column is an array
        of shape (rows,) with NaN for a missing value; any other column is a list of strings.

    Raises:
        InputError: A row has too many cells, a numeric column contains text, or a number is ambiguous.
    """
    if separator == WHITESPACE:
        lines = list(map(_convert_to_tabs, lines))
        separator = "\t"
    # Every data row may end in extra separators.
    width = max(len(header), len(split_cells(lines[start], separator)))
    check_size(len(lines) - start, width)
    try:
        line_numbers, columns = _parse_in_bulk(lines, start, separator, width)
    except ValueError:
        line_numbers, columns = _split_as_text(lines, start, separator, width, header)
    _convert_text_columns(columns, line_numbers, numeric_columns, separator)
    for column in columns[len(header) :]:
        has_value = np.array(list(map(bool, column))) if isinstance(column, list) else ~np.isnan(column)
        if has_value.any():
            raise build_width_error(line_numbers[has_value.argmax()], width, len(header), separator)
    return line_numbers, columns[: len(header)]


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number in digits, with either decimal mark."""
    return cell.lower() not in _WORD_VALUES and bool(_find_valid_marks(cell))


def _parse_cell(cell: str, decimal_mark: str) -> float | None:
    """Return NaN for a missing value, 0 or 1 for a boolean, and None for any other text."""
    number = normalize_number(cell.removesuffix(decimal_mark), decimal_mark)
    return _WORD_VALUES.get(cell.lower()) if number is None else float(number)


def _find_valid_marks(cell: str) -> str:
    """Return the decimal marks with which `cell` parses: "", ".", "," or ".,"."""
    return "".join(mark for mark in DECIMAL_MARKS if _parse_cell(cell, mark) is not None)


def _convert_to_tabs(line: str) -> str:
    # `str.split` is faster, and sufficient without timestamps and quotes.
    cells = split_cells(line, WHITESPACE) if ":" in line or '"' in line else line.split()
    return "\t".join(cells)


def _parse_in_bulk(
    lines: list[str], start: int, separator: str, width: int
) -> tuple[LineNumbers, list[Column]]:
    """Parse a regular table. Raise ValueError if rows are ragged or numbers are not in plain notation."""
    rows = lines[start:]
    line_numbers = start + 1 + np.flatnonzero(np.fromiter(map(bool, rows), bool, len(rows)))
    head = [split_cells(row, separator) for row in rows[:_SNIFFED_ROW_COUNT]]
    is_numeric = [cell.lower() in MISSING_VALUES or is_number(cell) for cell in head[0]]
    marks = set(map(_find_valid_marks, chain.from_iterable(head))).intersection(DECIMAL_MARKS)
    has_decimal_comma = marks == {","} and separator != ","
    if has_decimal_comma:
        rows = _swap_decimal_marks(rows)
    elif "," in marks or (not marks and separator != "," and any("." in row for row in rows)):
        raise ValueError("the first rows do not determine the decimal mark")
    if len(is_numeric) != width:
        raise ValueError(f"the first row has {len(is_numeric)} cells, expected {width}")

    row_blocks = batched(filter(None, rows), 1 + _BLOCK_CELL_COUNT // width, strict=False)
    blocks = [_parse_block(block, is_numeric, separator) for block in row_blocks]
    arrays = [np.concatenate(parts) for parts in zip(*blocks, strict=True)]
    if len(arrays[0]) != len(line_numbers):
        raise ValueError("a quoted cell spans several lines")
    is_empty = np.ones(len(line_numbers), bool)
    for array in reversed(arrays):  # The first column is the most likely to be text, which is slow to test.
        cells = array[is_empty]
        is_empty[is_empty] = np.isin(cells, ("", "nan")) if array.dtype == object else np.isnan(cells)

    columns: list[Column] = []
    for array in arrays:
        values = array[~is_empty] if is_empty.any() else array
        if array.dtype == object:
            cells = _swap_decimal_marks(values) if has_decimal_comma else values.tolist()
            values = list(map(str.strip, cells))
        columns.append(values)
    return line_numbers[~is_empty], columns


def _swap_decimal_marks(texts: Collection[str]) -> list[str]:
    return "\n".join(texts).translate(_SWAP_DECIMAL_MARKS).split("\n")


def _parse_block(rows: Collection[str], is_numeric: list[bool], separator: str) -> list[NDArray]:
    """Return one array for each column, from the fastest parser that accepts `rows`."""
    with suppress(ValueError, TypeError, OverflowError):
        return _parse_as_json(rows, is_numeric, separator)
    dtype = np.dtype([("", float if numeric else object) for numeric in is_numeric])
    options = {"delimiter": separator, "comments": None, "quotechar": '"', "ndmin": 1, "unpack": True}
    with suppress(ValueError):
        return np.loadtxt(rows, dtype, **options)
    # NumPy rejects blank cells. With a separator before each row, one pattern matches all of them.
    blank_cell = rf'[{separator}](?:""|[^\S\n{separator}]*)(?![^\n{separator}])'
    row_start = "\n" + separator
    filled_text = re.sub(blank_cell, separator + "nan", row_start + row_start.join(rows))
    return np.loadtxt(filled_text.split(row_start)[1:], dtype, **options)


def _parse_as_json(rows: Collection[str], is_numeric: list[bool], separator: str) -> list[NDArray]:
    """Parse plain numbers as a JSON array, which is twice as fast as NumPy at full precision."""
    if not all(is_numeric[1:]) or set(map(str.count, rows, repeat(separator))) != {len(is_numeric) - 1}:
        raise ValueError("the rows are ragged, or have text after the first column")
    text_columns = []
    if not is_numeric[0]:
        text_columns.append([row[: row.index(separator)] for row in rows])
        rows = [row.partition(separator)[2] for row in rows]
    text = separator.join(rows)
    if (separator != "," and "," in text) or '"' in "".join(map("".join, text_columns)):
        raise ValueError("a cell contains a comma or a quote")
    text = text.replace(separator, ",")
    try:
        numbers = from_json(f"[{text}]", allow_inf_nan=False)
    except ValueError:
        text = f",{text},"
        if " " in text:
            text = re.sub(", +(?=,)", ",", text)
        # Twice, because adjacent blank cells share a comma.
        text = text.replace(",,", ",null,").replace(",,", ",null,")
        numbers = from_json(f"[{text[1:-1]}]", allow_inf_nan=False)
    values = np.fromiter(numbers, float).reshape(len(rows), sum(is_numeric))
    return [*np.array(text_columns, object), *values.T]


def _split_as_text(
    lines: list[str], start: int, separator: str, width: int, header: list[str]
) -> tuple[LineNumbers, list[Column]]:
    rows = {}
    for line_number, cells in iter_rows(lines, start, separator, width):
        # Concatenated files repeat their header.
        if cells[: len(header)] != header and not cells[0].startswith("# "):
            rows[line_number] = cells
    columns: list[Column] = [list(map(itemgetter(index), rows.values())) for index in range(width)]
    return np.fromiter(rows, np.intp), columns


def _convert_text_columns(
    columns: list[Column], line_numbers: LineNumbers, numeric_columns: Collection[int], separator: str
) -> None:
    """Convert text to numbers in place. Unambiguous columns determine the decimal mark of the others."""
    candidates = {}
    table_marks: set[str] = set()
    for index, column in enumerate(columns):
        if isinstance(column, list):
            candidates[index] = _parse_with_each_mark(column, line_numbers, index in numeric_columns)
            if len(candidates[index]) == 1:
                table_marks.update(candidates[index])
    if not table_marks and separator == ",":
        table_marks = {"."}
    for index, values_by_mark in candidates.items():
        if len(values_by_mark) == 1:
            (columns[index],) = values_by_mark.values()
        elif values_by_mark and len(table_marks) == 1:
            columns[index] = values_by_mark[min(table_marks)]
        elif values_by_mark:
            columns[index] = _resolve_ambiguous_mark(values_by_mark, list(columns[index]), line_numbers)


def _parse_with_each_mark(
    cells: list[str], line_numbers: LineNumbers, is_required: bool
) -> dict[str, FloatArray]:
    """Return the values for each decimal mark that fits all cells; none for words or times of day.

    With `is_required`, a column of words is an error.
    """
    if not cells or (is_required and ":" in cells[0]):
        return {}
    distinct_cells = dict.fromkeys(cells)
    values_by_mark = {}
    invalid_by_mark = {}
    for mark in DECIMAL_MARKS:
        parsed = {cell: _parse_cell(cell, mark) for cell in distinct_cells}
        invalid_by_mark[mark] = [cell for cell, value in parsed.items() if value is None]
        if not invalid_by_mark[mark]:
            values_by_mark[mark] = np.array([parsed[cell] for cell in cells], float)
    invalid = min(invalid_by_mark.values(), key=len)
    if not invalid:
        return values_by_mark
    is_mostly_numeric = sum(map(is_number, distinct_cells)) >= len(invalid)
    if is_required or is_mostly_numeric or _DECIMAL_PREFIX.match(invalid[0]):
        reason = "is not a number, or differs in format from the rest of its column"
        raise build_cell_error(line_numbers[cells.index(invalid[0])], invalid[0], reason)
    return {}


def _resolve_ambiguous_mark(
    values_by_mark: dict[str, FloatArray], cells: list[str], line_numbers: LineNumbers
) -> FloatArray:
    """Read a mark that occurs in every cell as decimal: a waveform has values below one thousand too."""
    with_point, with_comma = values_by_mark.values()
    has_value = ~np.isnan(with_point)
    differs = has_value & (with_point != with_comma)
    if differs.any() and not differs[has_value].all():
        raise build_cell_error(line_numbers[differs.argmax()], cells[differs.argmax()], AMBIGUOUS_NUMBER)
    return np.where(abs(with_point) < abs(with_comma), with_point, with_comma)
