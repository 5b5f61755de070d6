"""Convert an Excel or OpenDocument workbook to text, so that one reader serves workbooks and CSV files."""

import csv
import io
import zipfile
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

lazy import olefile
lazy import python_calamine as calamine

from gridfd.errors import InputError
from gridfd.tabular.sheet_extents import SheetExtent, scan_xls, scan_zip_member

_ZIP_SIGNATURE, _COMPOUND_FILE_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
# calamine allocates this many bytes for each cell of a sheet's extent, empty or not.
_CELL_BYTES = 32
# calamine keeps up to three copies of an .xls sheet. Extents above this cell count are therefore limited
# to one cell for each byte of the file; a non-empty cell takes at least six bytes.
_XLS_SPARSE_CELL_COUNT = 2**21


def is_workbook(data: bytes) -> bool:
    """Check the file signature. The suffix is unreliable: many programs save tab-separated text as .xls."""
    return data.startswith((_ZIP_SIGNATURE, _COMPOUND_FILE_SIGNATURE))


def convert_sheets_to_text(data: bytes, max_bytes: int) -> list[str]:
    """Convert each visible sheet to tab-separated text, with one line for each row.

    Args:
        data: The content of an .xlsx, .xlsm, .xlsb, .xls or .ods file.
        max_bytes: The limit on the uncompressed size, and on the memory for the cells.

    Raises:
        InputError: The workbook is damaged, encrypted or too large.
    """
    max_cell_count = max_bytes // _CELL_BYTES
    try:
        if data.startswith(_ZIP_SIGNATURE):
            _check_zip_size(data, max_bytes, max_cell_count)
        else:
            _check_xls_size(data, min(max_cell_count, max(_XLS_SPARSE_CELL_COUNT, len(data))))
        return _read_visible_sheets(data, max_cell_count)
    except InputError, MemoryError, KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # A panic in calamine's Rust code does not derive from Exception.
        raise InputError(f"the workbook is damaged, too large or encrypted ({error!s:.100})") from None


def _check_zip_size(data: bytes, max_bytes: int, max_cell_count: int) -> None:
    archive = zipfile.ZipFile(io.BytesIO(data))
    size = sum(member.file_size for member in archive.infolist())
    if size > max_bytes:
        raise InputError(f"the workbook unpacks to {size} bytes; the limit is {max_bytes // 2**20} MiB")
    for member in archive.infolist():
        for extent in scan_zip_member(member.filename, archive.read(member)):
            _consume_cell_budget([extent], max_cell_count)


def _check_xls_size(data: bytes, max_cell_count: int) -> None:
    """Sum over all sheets, since calamine loads even the hidden ones when it opens the file."""
    container = olefile.OleFileIO(io.BytesIO(data))
    for name in filter(container.exists, ("Workbook", "Book")):
        if container.get_size(name) > len(data):
            raise ValueError(f"its {name} stream is longer than the file")
        _consume_cell_budget(scan_xls(container.openstream(name).read()), max_cell_count)


def _consume_cell_budget(extents: Iterable[SheetExtent], max_cell_count: int, cell_count: int = 0) -> int:
    """Add the cells of `extents` to `cell_count`, and raise if the total exceeds `max_cell_count`."""
    for row_count, column_count in extents:
        cell_count += row_count * column_count
        if cell_count > max_cell_count:
            raise InputError(
                f"a sheet extends to row {row_count} and column {column_count}, and this workbook's "
                f"limit is {max_cell_count} cells; delete any stray cells, or save the table as CSV"
            )
    return cell_count


def _read_visible_sheets(data: bytes, max_cell_count: int) -> list[str]:
    workbook = calamine.load_workbook(io.BytesIO(data))
    visible_worksheet = calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet
    texts = []
    cell_count = 0
    for metadata in workbook.sheets_metadata:
        if (metadata.visible, metadata.typ) == visible_worksheet:
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            if sheet.end:
                extent = SheetExtent(sheet.end[0] + 1, sheet.end[1] + 1)
                cell_count = _consume_cell_budget([extent], max_cell_count, cell_count)
            texts.append(_format_sheet(sheet))
    return texts


def _format_sheet(sheet: Any) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    empty_row = [""] * sheet.width
    for row in sheet.iter_rows(preserve_errors=True):
        if row == empty_row:
            row = []
        # Fast path: most cells are non-integer floats, which need no conversion.
        writer.writerow([cell if type(cell) is float and cell % 1 else _convert_cell(cell) for cell in row])
    return text.getvalue()


def _convert_cell(cell: Any) -> object:
    """Return a value whose `str` is what the cell would contain in a CSV file."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell
    if isinstance(cell, str):
        return " ".join(cell.splitlines())
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if type(cell) is date:  # calamine returns a datetime at midnight as a date.
        return f"{cell} 00:00:00"
    return getattr(cell, "value", cell)  # The value of an error cell is its text, such as #N/A.
