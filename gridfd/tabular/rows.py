"""Split lines of text into rows of cells."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from gridfd.errors import InputError, quote_excerpt

# In order of precedence, rarest in a column name first: "Ua, kV" contains a comma.
SEPARATORS = "\t;|,"
# The separator of columns that are aligned with any number of spaces.
WHITESPACE = " "
# The header row is searched for within these limits.
MAX_HEAD_LINES, _MAX_HEAD_CHARACTERS = 200, 2**20
AMBIGUOUS_NUMBER = "may have thousands or decimals; remove the thousands separator, or add a fourth decimal"

# A space does not separate a name from its unit, or a date from its time of day.
_ALIGNED_CELL = re.compile(r'"[^"]*"|[^\s#]+(?: [(\[][^)\]]*[)\]]|(?<=\d) \d\d?:\S+)?')
_SPLIT_DECIMAL = re.compile(r"(^|\n)-?\d+\n\d+\n")
_create_reader = partial(csv.reader, skipinitialspace=True, strict=True)

type NumberedRow = tuple[int, list[str]]  # The 1-based line number and the cells.


def get_head_lines(text: str) -> list[str]:
    """Return the lines of `text` that may contain the header row."""
    return text[:_MAX_HEAD_CHARACTERS].split("\n", MAX_HEAD_LINES)[:MAX_HEAD_LINES]


def split_cells(line: str, separator: str, *, strict: bool = False) -> list[str]:
    """Split one line into stripped cells. Malformed quoting is not an error.

    Args:
        line: Without a line terminator.
        separator: One of `SEPARATORS`, or `WHITESPACE`.
        strict: Keep all quotes as literal characters if the line is not valid CSV.
    """
    if separator == WHITESPACE:
        return [cell.strip('"') for cell in _ALIGNED_CELL.findall(line)]
    cells = line.split(separator)
    if '"' in line:
        with suppress(csv.Error):
            cells = next(_create_reader([line], delimiter=separator, strict=strict))
    return list(map(str.strip, cells))


def split_header_row(lines: list[str], index: int, separator: str) -> tuple[list[str], int]:
    """Split a title or header row, in which a quoted column name may span several lines.

    Args:
        lines: From `get_head_lines`.
        index: The index of the row's first line.
        separator: One of `SEPARATORS`, or `WHITESPACE`.

    Returns:
        The cells, and the index of the line after the row.
    """
    if '"' in lines[index] and separator != WHITESPACE:
        reader = _create_reader((line.rstrip(" ") + "\n" for line in lines[index:]), delimiter=separator)
        with suppress(csv.Error):
            cells = [cell.replace("\n", " ").strip() for cell in next(reader)]
            return cells, index + reader.line_num
    return split_cells(lines[index], separator), index + 1


def iter_rows(lines: list[str], start: int, separator: str, width: int) -> Iterator[NumberedRow]:
    """Yield the non-empty rows of a table.

    Args:
        lines: All lines of the table.
        start: The index of the first line below the header.
        separator: One of `SEPARATORS`.
        width: The column count. Shorter rows are padded with empty cells.

    Raises:
        InputError: The quoting is malformed, or a row has values beyond `width`.
    """
    reader = _create_reader((line + "\n" for line in lines[start:]), delimiter=separator)
    line_number = start + 1
    try:
        for raw_cells in reader:
            cells = list(map(str.strip, raw_cells))
            if len(cells) > width and _has_shifted_cells(cells, width, separator):
                raise build_width_error(line_number, len(cells), width, separator)
            if len(cells) != width:
                cells = cells[:width] + [""] * (width - len(cells))
            if any(cells):
                yield line_number, cells
            line_number = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line_number}: a quote is misplaced or never closed ({error})") from None


def _has_shifted_cells(cells: list[str], width: int, separator: str) -> bool:
    """Detect values beyond `width`, or an unquoted decimal comma that shifted empty cells there."""
    return any(cells[width:]) or (separator == "," and bool(_SPLIT_DECIMAL.search("\n".join(cells))))


def build_width_error(line_number: int, cell_count: int, width: int, separator: str) -> InputError:
    """Build the error for a row with too many cells.

    Args:
        line_number: 1-based.
        cell_count: The cell count of the row.
        width: The column count of the header.
        separator: The table's separator.
    """
    return InputError(
        f"line {line_number}: {cell_count} cells, but the header has {width} columns; "
        f"put quotes around any value that contains {separator!r}"
    )


def build_cell_error(line_number: int, cell: str, reason: str) -> InputError:
    """Build the error for an invalid cell.

    Args:
        line_number: 1-based.
        cell: The text of the cell.
        reason: The rest of the sentence, such as "is not a number".
    """
    return InputError(f"line {line_number}: {quote_excerpt(cell)} {reason}")
