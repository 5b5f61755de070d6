"""Size limits and encoding selection for the tables that a network management system exports."""

import codecs
import unicodedata
from pathlib import Path

from gridfd.errors import InputError
from gridfd.tabular.tables import MAX_TABLE_BYTES, RequiredColumns, TextTable, decode_sheets, find_table
from gridfd.tabular.text import normalize_whitespace
from gridfd.tabular.workbooks import is_workbook
from gridfd.utils.paths import read_bytes

# A spreadsheet program can save all of its 1,048,576 rows and 16,384 columns, even if they are empty.
MAX_LINES = 2_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 100_000_000
_MAX_LINE_LENGTH = 2**20


def decode_bounded_texts(data: bytes, max_bytes: int, encoding: str | None) -> list[str]:
    """Decode a table after checking its line count, which is much faster than decoding.

    Args:
        data: content of a text file or workbook.
        max_bytes: limit on the uncompressed size of a workbook.
        encoding: None to detect it.

    Returns:
        The text of the file, or of each sheet.
    """
    line_count = max(data.count(b"\n"), data.count(b"\r"))
    if line_count > MAX_LINES and not is_workbook(data):
        raise InputError(f"the table has {line_count:,} lines; the limit is {MAX_LINES:,}")
    return decode_sheets(data, max_bytes, encoding)


def find_bounded_table(texts: list[str], required: RequiredColumns, max_cells: int = MAX_CELLS) -> TextTable:
    """Call `find_table`, and check the table's line length, column count and cell count.

    Args:
        texts: the result of `decode_bounded_texts`.
        required: the columns that the header must have.
        max_cells: limit on lines times columns. Short rows count in full, because they are padded.
    """
    table = find_table(texts, required)
    for text in texts:
        for start in range(0, len(text) - _MAX_LINE_LENGTH, _MAX_LINE_LENGTH):
            if text.find("\n", start, start + _MAX_LINE_LENGTH) < 0:
                line_number = text.count("\n", 0, start) + 1
                raise InputError(f"line {line_number} exceeds the limit of {_MAX_LINE_LENGTH:,} characters")
    line_count = max(text.count("\n") for text in texts)
    column_count = len(table.columns)
    if column_count > MAX_COLUMNS or line_count * column_count > max_cells:
        raise InputError(
            f"the table has {line_count:,} lines of {column_count:,} columns; "
            f"the limits are {MAX_COLUMNS:,} columns and {max_cells:,} cells"
        )
    return table


def select_encoding(path: Path, log_encoding: str | None) -> str | None:
    """Select the encoding of a topology, aliases or labels file, which may have been saved as Unicode.

    Args:
        path: the file.
        log_encoding: the encoding that the user specified for the alarm logs.

    Returns:
        `log_encoding`, or None (detect it) if the file is UTF-8 or UTF-16.
    """
    try:
        if log_encoding is None or codecs.lookup(log_encoding).name.startswith("utf"):
            return None
    except LookupError:
        raise InputError(f"encoding {log_encoding!r} is not a known text encoding") from None
    data = read_bytes(path, MAX_TABLE_BYTES)
    is_utf8 = data.decode(errors="ignore").encode() == data
    return None if is_utf8 or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else log_encoding


def normalize_label(label: str) -> str:
    """Normalize the letter case, character width and whitespace of `label`, and remove a trailing period."""
    return normalize_whitespace(unicodedata.normalize("NFKC", label)).lower().removesuffix(".")
