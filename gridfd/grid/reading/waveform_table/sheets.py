"""Detect which files and sheets contain waveforms, from their first rows."""

import logging
import sys
from pathlib import Path

from gridfd.errors import InputError
from gridfd.grid.reading.archives import DiskStorage, Storage
from gridfd.grid.reading.waveform_table.column_names import is_electrical
from gridfd.grid.reading.waveform_table.header import find_header
from gridfd.tabular.columns import is_number
from gridfd.tabular.rows import SEPARATORS, get_head_lines, split_cells
from gridfd.tabular.tables import decode_sheets, normalize_column_name
from gridfd.tabular.text import MISSING_VALUES
from gridfd.tabular.workbooks import is_workbook

MAX_WAVEFORM_BYTES = 512 * 2**20
_SNIFFED_BYTES = 2**16
_PHASE_COUNT = 3
# Detection parses a whole workbook, so the sheets of the last one are cached by content until it is read.
_sheet_cache: dict[bytes, list[str]] = {}
_logger = logging.getLogger(__name__)


def read_waveform_sheet(path: Path, storage: Storage, encoding: str | None) -> str:
    """Return the text of the first sheet with waveforms or, if there is none, of the first sheet.

    Args:
        path: A workbook, or a CSV file, which counts as one sheet.
        storage: The storage that contains `path`.
        encoding: The encoding of a CSV file, or None to detect it.
    """
    data = storage.read_file(path, MAX_WAVEFORM_BYTES)
    cached_sheets = _sheet_cache.pop(data, None) if is_workbook(data) else None
    sheets = cached_sheets or decode_sheets(data, MAX_WAVEFORM_BYTES, encoding)
    matches = list(filter(_is_waveform_sheet, sheets)) if len(sheets) > 1 else sheets
    if len(matches) > 1:
        _logger.warning("%s has %d sheets of waveforms; only the first is read", path.name, len(matches))
    return next(iter(matches or sheets), "")


def may_contain_waveforms(path: Path, storage: Storage) -> bool:
    """Return False if a file's first rows show other content. An unreadable file gives True.

    Args:
        path: A text file or a workbook.
        storage: The storage that contains `path`.
    """
    # Some zip compression methods decompress a whole member to return its first bytes.
    max_size = sys.maxsize if isinstance(storage, DiskStorage) else MAX_WAVEFORM_BYTES
    try:
        data = storage.read_file(path, max_size, _SNIFFED_BYTES)
        if is_workbook(data):
            _sheet_cache.clear()
            data = storage.read_file(path, MAX_WAVEFORM_BYTES)
            sheets = decode_sheets(data, MAX_WAVEFORM_BYTES, None)
            _sheet_cache[data] = sheets
        else:
            # Truncate at a character boundary in any of the encodings.
            while len(data) > _SNIFFED_BYTES / 2 and not data[-1:].isascii():
                data = data[:-4]
            sheets = decode_sheets(data, MAX_WAVEFORM_BYTES, None)
        return any(map(_is_waveform_sheet, sheets))
    except InputError, OSError, MemoryError:
        return True


def _is_waveform_sheet(text: str) -> bool:
    lines = get_head_lines(text)
    header = find_header(lines)
    if header is None:
        return any(_lacks_only_time_column(lines, separator) for separator in SEPARATORS)
    if "file" in map(normalize_column_name, header.names):  # A table of labels or results.
        return False
    columns = [column for column in range(len(header.names)) if column not in header.time_columns]
    electrical_count = sum(is_electrical(header.names[column], header.units[column]) for column in columns)
    if electrical_count >= _PHASE_COUNT or header.data_start is None:
        return electrical_count >= _PHASE_COUNT
    first_row = split_cells(lines[header.data_start], header.separator)
    cells = [first_row[column] for column in columns if column < len(first_row)]
    numbers = list(filter(is_number, cells))
    word_count = sum(cell.lower() not in MISSING_VALUES for cell in cells) - len(numbers)
    # The numbers in an alarm log are a few integer IDs.
    has_only_ids = not electrical_count and len(numbers) < _PHASE_COUNT and all(map(str.isdecimal, numbers))
    return len(numbers) > word_count and not has_only_ids


def _lacks_only_time_column(lines: list[str], separator: str) -> bool:
    """Detect numeric rows under no header, or under currents and voltages, so that the user gets an error."""
    rows = [split_cells(line, separator) for line in lines if line.strip()]
    for index, cells in enumerate(rows):
        if sum(map(is_number, cells[:_PHASE_COUNT])) == _PHASE_COUNT:
            return index == 0 or any(sum(map(is_electrical, row)) >= _PHASE_COUNT for row in rows[:index])
    return False
