"""Scan the extent of a workbook's sheets without loading them.

calamine allocates the whole rectangle around a sheet's values, and aborts the process if that fails. Its
fixed limit of 100 million cells still lets a 14 kB file allocate 3 GB. The extent that a sheet declares is
unreliable: it may be absent, or count cells that are only formatted.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

_ODS_TAG = re.compile(rb"<table:(?:covered-)?table(|-row|-cell)(?=[\s/>])([^<>]*)>")
_ODS_REPEAT_COUNT = re.compile(rb'-repeated="(\d{1,18})"')

_XLSX_SHEET_DATA = re.compile(rb"<(\w{1,64}:|)sheetData[\s>]")
_XLSX_REFERENCE = re.compile(rb"""[^<>]*?\sr\s*=\s*["']([A-Za-z]{0,8})(\d{1,10})["']""")

# Record types of [MS-XLSB].
_XLSB_BEGIN_SHEET = b"\x81\x01"
_XLSB_ROW_HEADER = 0
_XLSB_VALUE_CELLS = {*range(2, 12), 62}

# Record types of [MS-XLS].
_XLS_BOF, _XLS_FILE_PASS, _XLS_DIMENSIONS, _XLS_MUL_RK = 0x0809, 0x002F, 0x0200, 0x00BD
_XLS_VALUE_CELLS = {0x0006, 0x00D6, 0x00FD, 0x0203, 0x0204, 0x0205, 0x027E, _XLS_MUL_RK}
_XLS_MAX_CELL_COUNT = 2**16 * 2**8

_UINT16_PAIR, _UINT32 = struct.Struct("<HH"), struct.Struct("<I")
_XLS_DECLARED_END = struct.Struct("<4xI2xH2x")


class SheetExtent(NamedTuple):
    """The rectangle from A1 to the last row and the last column that contain a value."""

    row_count: int
    column_count: int


def scan_zip_member(name: str, content: bytes) -> Iterator[SheetExtent]:
    """Yield the extents of the sheets in one member of an .xlsx, .xlsb or .ods file, if it has any.

    Args:
        name: The member's path in the archive.
        content: The member's uncompressed content.
    """
    if name == "content.xml":
        yield from _scan_ods(content)
    elif content.startswith(_XLSB_BEGIN_SHEET):
        yield _scan_xlsb(content)
    elif sheet_data := _XLSX_SHEET_DATA.search(content):
        yield _scan_xlsx(content, prefix=sheet_data[1])


def scan_xls(stream: bytes) -> Iterator[SheetExtent]:
    """Yield the extent of each sheet in the `Workbook` stream of an .xls file."""
    row_count = column_count = offset = 0
    while offset + _UINT16_PAIR.size <= len(stream):
        record_type, size = _UINT16_PAIR.unpack_from(stream, offset)
        start = offset + _UINT16_PAIR.size
        offset = start + size
        if record_type in _XLS_VALUE_CELLS:
            row, column = _UINT16_PAIR.unpack_from(stream, start)
            if record_type == _XLS_MUL_RK:
                column = int.from_bytes(stream[offset - 2 : offset], "little")
            row_count, column_count = max(row_count, row + 1), max(column_count, column + 1)
        elif record_type == _XLS_DIMENSIONS and size == _XLS_DECLARED_END.size:
            # calamine reserves memory for the declared extent, which only a damaged file makes excessive.
            declared = SheetExtent(*_XLS_DECLARED_END.unpack_from(stream, start))
            if declared.row_count * declared.column_count > 2 * _XLS_MAX_CELL_COUNT:
                yield declared
        elif record_type == _XLS_BOF:
            yield SheetExtent(row_count, column_count)
            row_count = column_count = 0
        elif record_type == _XLS_FILE_PASS:
            return  # The remaining records are encrypted, and calamine rejects the file.
    yield SheetExtent(row_count, column_count)


def _scan_xlsb(content: bytes) -> SheetExtent:
    row_count = column_count = row = offset = 0
    while offset < len(content):
        record_type, offset = _read_varint(content, offset)
        size, offset = _read_varint(content, offset)
        if record_type == _XLSB_ROW_HEADER:
            (row,) = _UINT32.unpack_from(content, offset)
        elif record_type in _XLSB_VALUE_CELLS:
            (column,) = _UINT32.unpack_from(content, offset)
            row_count, column_count = max(row_count, row + 1), max(column_count, column + 1)
        offset += size
    return SheetExtent(row_count, column_count)


def _read_varint(content: bytes, offset: int) -> tuple[int, int]:
    """Return the integer of up to four 7-bit groups at `offset`, and the offset after it."""
    value = 0
    for shift in (0, 7, 14, 21):
        byte = content[offset]
        offset += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value, offset


def _scan_xlsx(content: bytes, prefix: bytes) -> SheetExtent:
    """Inspect only the last value of each row. `prefix` is that of the sheet's XML namespace."""
    row_tag, row_end_tag, cell_tag = b"<%srow" % prefix, b"</%srow>" % prefix, b"<%sc" % prefix
    value_end_tags = [b"</%s%s>" % (prefix, name) for name in (b"v", b"is")]
    row_count = column_count = row = end = 0
    for row_end in re.finditer(row_end_tag, content):
        start = content.rfind(row_tag, end, row_end.start())
        end = row_end.start()
        if start < 0:
            continue
        # Rows and cells without a reference follow the previous one.
        row_reference = _XLSX_REFERENCE.match(content, start + 1)
        row = int(row_reference[2]) if row_reference else row + 1
        value_end = max([content.rfind(tag, start, end) for tag in value_end_tags])
        if value_end < 0:
            continue
        cell_start = _find_last_tag(content, cell_tag, start, value_end)
        if cell_reference := _XLSX_REFERENCE.match(content, cell_start + 1):
            row, column = int(cell_reference[2]), _parse_column_letters(cell_reference[1])
        else:
            column = content.count(cell_tag, start, value_end)
        row_count, column_count = max(row_count, row), max(column_count, column)
    return SheetExtent(row_count, column_count)


def _find_last_tag(content: bytes, tag: bytes, start: int, end: int) -> int:
    """Skip longer names with the same prefix: `<color>` in rich text is not `<c>`."""
    offset = content.rfind(tag, start, end)
    while offset >= 0 and content[offset + len(tag) : offset + len(tag) + 1].isalpha():
        offset = content.rfind(tag, start, offset)
    return max(offset, start)


def _parse_column_letters(letters: bytes) -> int:
    column_number = 0
    for letter in letters.upper():
        column_number = 26 * column_number + letter - ord("A") + 1
    return column_number


def _scan_ods(content: bytes) -> Iterator[SheetExtent]:
    row_count = column_count = row = column = 0
    for tag in _ODS_TAG.finditer(content):
        element, attributes = tag.groups()
        repetition = _ODS_REPEAT_COUNT.search(attributes)
        repeat_count = int(repetition[1]) if repetition else 1
        if not element:
            yield SheetExtent(row_count, column_count)
            row_count = column_count = row = 0
        elif element == b"-row":
            row, column = row + repeat_count, 0
        else:
            column += repeat_count
            if b"value-type=" in attributes:
                row_count, column_count = row, max(column_count, column)
    yield SheetExtent(row_count, column_count)
