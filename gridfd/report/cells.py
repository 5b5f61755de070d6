"""Alignment and escaping of cell text, for terminal tables and spreadsheets."""

import re
from collections.abc import Sequence

lazy from rich.cells import cell_len

from gridfd.errors import escape_unprintable

_MAX_COLUMN_WIDTH = 200  # characters; a longer cell overflows, so that it does not pad every row
# If the list separator is a semicolon, a spreadsheet starts a cell after each semicolon and line feed.
_FORMULA_START = re.compile(r'(?:^|(?<=[;\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])')


def _measure_width(cell: str) -> int:
    """Return the width in terminal columns: 2 for a CJK character, and 0 for a combining accent."""
    return len(cell) if cell.isascii() else cell_len(cell)


def align_columns(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """Pad cells to their column's width, and return one line per row.

    Args:
        rows: cell texts, equally many in each row.
        alignments: one character per column, `<` for left or `>` for right.
    """
    padded_columns = []
    for cells, alignment in zip(zip(*rows, strict=True), alignments, strict=True):
        width = min(max(map(_measure_width, cells)), _MAX_COLUMN_WIDTH)
        justify = str.ljust if alignment == "<" else str.rjust
        padded_columns.append([justify(cell, len(cell) + width - _measure_width(cell)) for cell in cells])
    return ["  ".join(row) for row in zip(*padded_columns, strict=True)]


def escape_spreadsheet_text(cell: str) -> str:
    """Escape control characters, and insert an apostrophe wherever a spreadsheet would start a formula."""
    lines = map(escape_unprintable, cell.split("\n"))
    return _FORMULA_START.sub("'", "\n".join(lines))
