"""Find the header and the data rows of a table with named columns, in a CSV file or a workbook."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, product
from pathlib import Path
from typing import NamedTuple

from gridfd.errors import InputError, quote_excerpt
from gridfd.tabular.rows import SEPARATORS, NumberedRow, get_head_lines, iter_rows, split_header_row
from gridfd.tabular.text import MISSING_VALUES, decode_text, normalize_number
from gridfd.tabular.workbooks import convert_sheets_to_text, is_workbook
from gridfd.utils.paths import read_bytes

MAX_TABLE_BYTES = 64 * 2**20
MAX_ENTRIES, MAX_ENTRY_CELLS = 200_000, 10_000_000
_MAX_QUANTITY = 1e9  # Above any plausible length, time, frequency or impedance.
_MAX_LISTED_NAMES = 12  # An error message abbreviates longer lists of alternative column names.
_MARKUP = re.compile(r"\s*(<(\?xml|!doctype|html|table|meta)|MIME-Version)", re.IGNORECASE)
_NUMERIC_CELL = re.compile(r"^\W*\d|\d\d")
_FOOTER_PREFIX = re.compile(
    r"(grand total|totals?|sum|count|exported|generated|printed|end of|source:|notes?:)(?![\w-])"
    r"|page \d+ of|\d+ (rows|records|alarms|links)\b|合计|总计|共\s?\d|导出|# |[-=*`]{3}",
    re.IGNORECASE,
)

type RequiredColumns = Sequence[str | tuple[str, ...]]  # A tuple lists alternative names of one column.


class TextTable(NamedTuple):
    """A table whose cells are text.

    Attributes:
        columns: The normalized column names.
        header_line_number: 1-based.
        rows: The non-empty rows below the header. The iterator can be consumed only once.
    """

    columns: list[str]
    header_line_number: int
    rows: Iterator[NumberedRow]

    def get_column_index(self, name: str) -> int:
        """Return the index of the column `name`; raise `InputError` if the name is not unique."""
        if self.columns.count(name) > 1:
            raise InputError(f"line {self.header_line_number}: two columns are called {quote_excerpt(name)}")
        return self.columns.index(name)

    def find_column(self, names: Sequence[str]) -> int | None:
        """Return the column index of the first of `names` that the table has, or None."""
        return next((self.get_column_index(name) for name in names if name in self.columns), None)


def normalize_column_name(name: str) -> str:
    """Convert a column name to snake case: "Onset (s)" becomes "onset_s"."""
    return re.sub(r"[\W_]+", "_", name.lower().replace("ω", "ohm")).strip("_")


def expand_column_names(names: str) -> tuple[str, ...]:
    """Split `names` at whitespace, and add each without underscores, as "neName" normalizes to "nename"."""
    variants = [(name, name.replace("_", "")) for name in names.split()]
    return tuple(dict.fromkeys(chain.from_iterable(variants)))


def decode_sheets(data: bytes, max_bytes: int, encoding: str | None) -> list[str]:
    """Decode a CSV file or a workbook to delimited text.

    Args:
        data: The content of the file.
        max_bytes: The limit on a workbook's uncompressed size.
        encoding: The encoding of a CSV file, or None to detect it.

    Returns:
        One text for a CSV file, or one for each visible sheet. Lines end in a line feed.
    """
    if is_workbook(data):
        return convert_sheets_to_text(data, max_bytes)
    text = decode_text(data, encoding)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return [text]


def find_table(sheets: list[str], required: RequiredColumns) -> TextTable:
    """Find the first row that names all required columns. It determines the sheet and the separator.

    Args:
        sheets: From `decode_sheets`.
        required: Normalized column names.

    Raises:
        InputError: There is no such row. The message names the closest match.
    """
    required_names = [(names,) if isinstance(names, str) else names for names in required]
    fewest_missing = required_names
    hint = describe_non_table(sheets)
    for text in sheets:
        head = get_head_lines(text)
        for index, separator in product(range(len(head)), SEPARATORS):
            cells, start = split_header_row(head, index, separator)
            columns = set(map(normalize_column_name, set(cells)))
            missing = [names for names in required_names if columns.isdisjoint(names)]
            if not missing:
                rows = iter_rows(text.split("\n"), start, separator, len(cells))
                return TextTable(list(map(normalize_column_name, cells)), index + 1, rows)
            if len(missing) < len(fewest_missing):
                fewest_missing = missing
                hint = f"; line {index + 1} lacks {_format_columns(missing)}"
    raise InputError(f"found no header row with the columns {_format_columns(required_names)}{hint}")


def _format_columns(columns: list[tuple[str, ...]]) -> str:
    abbreviated = [names if len(names) <= _MAX_LISTED_NAMES else (*names[:4], "...") for names in columns]
    return " and ".join(map("/".join, abbreviated))


def describe_non_table(sheets: list[str]) -> str:
    """Return a suffix for an error message if the file is empty or markup, and otherwise ""."""
    if all(not text or text.isspace() for text in sheets):
        return "; the file is empty"
    return "; it is a web page or XML, so save it as .xlsx or CSV" if _MARKUP.match(sheets[0]) else ""


def has_footer_prefix(cells: Sequence[str]) -> bool:
    """Return whether the first non-empty cell starts like a report's total or closing remark."""
    return bool(_FOOTER_PREFIX.match(next(filter(None, cells), "")))


def skip_units_row(table: TextTable, key_column: int) -> TextTable:
    """Drop the first row if it is a row of units, which has no number and no key.

    Args:
        table: A table whose rows have not been consumed.
        key_column: The index of a column that every data row fills.
    """
    for line_number, cells in islice(table.rows, 1):
        if cells[key_column] or any(map(_NUMERIC_CELL.search, cells)):
            return table._replace(rows=chain([(line_number, cells)], table.rows))
    return table


def iter_data_rows(
    table: TextTable, key_column: int, may_be_footer: Callable[[list[str]], bool]
) -> Iterator[NumberedRow]:
    """Yield the rows of a table, without repeated headers and page footers.

    Args:
        table: A table whose rows have not been consumed.
        key_column: The index of the column that identifies an entry. A row whose key occurred in an
            earlier data row is never a footer, so a site may be named "Total".
        may_be_footer: Takes a row's cells. Such a row is still yielded if a data row follows on its page.
    """
    known_keys: set[str] = set()
    pending_rows: list[NumberedRow] = []
    for row in table.rows:
        cells = row[1]
        if cells[key_column] not in known_keys:
            if _is_repeated_header(table, key_column, cells):
                pending_rows.clear()
                continue
            if may_be_footer(cells):
                pending_rows.append(row)
                continue
            known_keys.add(cells[key_column])
        if pending_rows:
            known_keys.update(pending_cells[key_column] for _, pending_cells in pending_rows)
            yield from pending_rows
            pending_rows.clear()
        known_keys.discard("")
        yield row


def _is_repeated_header(table: TextTable, key_column: int, cells: list[str]) -> bool:
    if normalize_column_name(cells[key_column]) != table.columns[key_column]:
        return False
    pairs = zip(cells, table.columns, strict=True)
    return sum(normalize_column_name(cell) == name for cell, name in pairs if name) > 1


def read_entries(
    path: Path, required: RequiredColumns, encoding: str | None = None
) -> list[tuple[int, dict[str, str]]]:
    """Read a small, hand-maintained table, such as a labels file.

    Args:
        path: A CSV file or a workbook.
        required: Normalized column names. At least one must be a string, not a tuple of alternatives.
        encoding: The encoding of a CSV file, or None to detect it.

    Returns:
        For each data row, its line number and its cells by normalized column name.

    Raises:
        InputError: The table is missing, malformed or too large.
    """
    sheets = decode_sheets(read_bytes(path, MAX_TABLE_BYTES), MAX_TABLE_BYTES, encoding)
    table = find_table(sheets, required)
    for name, count in Counter(table.columns).items():
        if name and count > 1:
            table.get_column_index(name)  # Raises the error for a duplicate name.
    max_row_count = min(MAX_ENTRIES, MAX_ENTRY_CELLS // len(table.columns))
    rows = list(islice(table.rows, max_row_count + 1))
    if len(rows) > max_row_count:
        raise InputError(f"the table is over the limit of {MAX_ENTRIES} rows or {MAX_ENTRY_CELLS} cells")
    # Stricter than `skip_units_row`, which would drop a row with a label but no file.
    if rows and all(map(_is_unit_of_column, rows[0][1], table.columns, strict=True)):
        del rows[0]
    key_columns = [table.get_column_index(name) for name in required if isinstance(name, str)]

    def may_be_footer(cells: list[str]) -> bool:
        return has_footer_prefix(cells) and not all(cells[column] for column in key_columns)

    entries = []
    for line_number, cells in iter_data_rows(table._replace(rows=iter(rows)), key_columns[0], may_be_footer):
        pairs = zip(table.columns, cells, strict=True)
        entries.append((line_number, {name: cell.strip("\0") for name, cell in pairs if name}))
    return entries


def _is_unit_of_column(cell: str, column: str) -> bool:
    return not cell or column.endswith(f"_{normalize_column_name(cell)}")


def drop_missing_cells(cells: dict[str, str]) -> dict[str, str]:
    """Return the cells of an entry that are not among `MISSING_VALUES`."""
    return {column: cell for column, cell in cells.items() if cell.lower() not in MISSING_VALUES}


def parse_quantity(cells: dict[str, str], column: str) -> float:
    """Parse a non-negative number, optionally followed by its unit. A single comma is a decimal mark.

    Args:
        cells: An entry's cells by column name.
        column: A column name that ends in its unit, such as "length_km".

    Raises:
        InputError: The cell is absent, or is not such a number.
    """
    cell = cells.get(column, "")
    unit = column.rpartition("_")[2]
    digits = cell.lower().removesuffix(unit).rstrip().removesuffix(".")
    number = ("," in digits and normalize_number(digits, ",")) or normalize_number(digits, ".")
    if not number or not 0 <= float(number) < _MAX_QUANTITY:
        raise InputError(f"{column} is {quote_excerpt(cell)}; expected a number from 0 to {_MAX_QUANTITY:g}")
    return float(number)
