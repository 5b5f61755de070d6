"""Read waveforms from a CSV file or a workbook with a time column."""

import logging
import re
from datetime import datetime
from itertools import chain
from pathlib import Path

import numpy as np

from gridfd.errors import InputError, quote_excerpt
from gridfd.grid.reading.archives import Storage
from gridfd.grid.reading.waveform_table.column_names import DATE_NAME, INDEX_NAME, is_electrical
from gridfd.grid.reading.waveform_table.header import WaveformHeader, find_header
from gridfd.grid.reading.waveform_table.sheets import read_waveform_sheet
from gridfd.grid.reading.waveform_table.timing import compute_sample_times
from gridfd.grid.record import MAX_CHANNELS, Record, check_memory
from gridfd.tabular.columns import Column, FloatArray, LineNumbers, is_number, read_columns
from gridfd.tabular.rows import MAX_HEAD_LINES, get_head_lines, split_cells
from gridfd.tabular.tables import describe_non_table, normalize_column_name
from gridfd.tabular.timestamps import join_date_and_time_columns, parse_sample_timestamps

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
_MAX_FOOTER_NUMBERS = 10  # For each column. More numbers than this are samples without a time.
_MIN_COUNTER_LENGTH = 10  # A shorter column may increase in steps of 1 by coincidence.
_logger = logging.getLogger(__name__)


def read_waveform_table(path: Path, storage: Storage, encoding: str | None) -> Record:
    """Read a CSV file, or the first sheet of a workbook that contains waveforms.

    Args:
        path: A file with one of `SUFFIXES`.
        storage: The storage that contains `path`.
        encoding: The encoding of a CSV file, or None to detect it.

    Raises:
        InputError: The table is malformed or too large, or has no channel.
    """
    text = read_waveform_sheet(path, storage, encoding)
    header = find_header(get_head_lines(text))
    if header is None:
        encoding_hint = "" if text.isascii() else "; if it has one, save the table as UTF-8"
        hint = describe_non_table([text]) or encoding_hint
        raise InputError(f"found no header row with a time column, as in time,Va,Vb,Vc,Ia,Ib,Ic{hint}")
    if header.data_start is None:
        raise InputError(f"no row with a time follows the header {quote_excerpt(', '.join(header.cells))}")
    if len(header.cells) > MAX_CHANNELS:
        raise InputError(f"the table has {len(header.cells)} columns; the limit is {MAX_CHANNELS}")
    # Extreme times overflow, and are then rejected.
    with np.errstate(all="ignore"):
        return _build_record(header, *_read_samples(text, header, header.data_start))


def _build_record(header: WaveformHeader, line_numbers: LineNumbers, columns: list[Column]) -> Record:
    times, time_unit, start_time = _select_time_column(header, columns, line_numbers)
    is_newest_first = times[-1] < times[0] and not (np.diff(times) > 0).any()
    order = slice(None, None, -1 if is_newest_first else 1)
    analog: dict[int, FloatArray] = {}
    status: dict[int, FloatArray] = {}
    for index, column in enumerate(columns):
        if index in header.time_columns or isinstance(column, list):
            continue
        values = np.ascontiguousarray(column[order])
        values[np.isinf(values)] = np.nan
        if _is_channel(values, header.names[index]):
            channels = status if _is_status(values, header.names[index], header.units[index]) else analog
            channels[index] = values
    if not analog and not status:
        raise InputError(f"the columns {quote_excerpt(', '.join(header.cells))} include no numeric channel")
    waveforms = np.array(list(analog.values())).reshape(-1, len(times))
    return Record(
        station="",
        start_time=start_time,
        time_s=compute_sample_times(times[order], time_unit, waveforms, line_numbers[order]),
        names=tuple(header.names[index] for index in analog),
        units=tuple(header.units[index] for index in analog),
        phases=("",) * len(analog),
        analog=waveforms,
        status=np.array(list(status.values())).reshape(-1, len(times)) == 1,
        status_names=tuple(header.names[index] for index in status),
        frequency_hz=None,
    )


def _read_samples(text: str, header: WaveformHeader, start: int) -> tuple[LineNumbers, list[Column]]:
    """Parse the rows up to the last complete sample, without the footer."""
    if text.endswith("\n\n"):
        text = text.rstrip("\n") + "\n"
    check_memory(text.count("\n") - start, len(header.cells))
    lines = text.split("\n")
    if len(lines) > start + 1 and header.is_sample_row(lines[-1]):
        previous_width, last_width = (len(split_cells(line, header.separator)) for line in lines[-2:])
        has_open_quote = lines[-1].count('"') % 2 == 1
        if last_width < previous_width or has_open_quote or re.search(r"\d[eE][+-]?$", lines[-1]):
            _logger.warning("line %d of a table is truncated, and is skipped", len(lines))
            lines.pop()
    end = len(lines)
    while end > start + 1 and not (lines[end - 1] and header.is_sample_row(lines[end - 1])):
        end -= 1
    footer_rows = [split_cells(line, header.separator) for line in lines[end : end + MAX_HEAD_LINES]]
    if sum(map(is_number, chain.from_iterable(footer_rows))) > _MAX_FOOTER_NUMBERS * len(header.cells):
        raise InputError(f"line {end + 1}: the time column ends here, but the other columns continue")
    del lines[end:]
    return read_columns(lines, start, header.separator, header.cells, header.time_columns, check_memory)


def _select_time_column(
    header: WaveformHeader, columns: list[Column], line_numbers: LineNumbers
) -> tuple[FloatArray, str, datetime | None]:
    """Return the times, their unit or "", and the start time. Numbers are more precise than timestamps."""
    candidates: list[tuple[FloatArray, str]] = []
    start_time = None
    with_unit_first = sorted(header.time_columns, key=lambda index: not header.units[index])
    numeric_first = sorted(with_unit_first, key=lambda index: isinstance(columns[index], list))
    for index in numeric_first:
        column = columns[index]
        if isinstance(column, list):
            timestamps = _prepend_dates(column, header.names, columns)
            try:
                seconds, start_time = parse_sample_timestamps(timestamps, line_numbers)
                candidates.append((seconds, "s"))
            except InputError:
                if not candidates:
                    raise
        elif not np.isnan(column).all():
            candidates.append((np.where(np.isinf(column), np.nan, column), header.units[index]))
    if not candidates:
        raise InputError(f"the time column {quote_excerpt(header.cells[header.time_columns[0]])} is blank")
    return *candidates[0], start_time


def _prepend_dates(times_of_day: list[str], names: list[str], columns: list[Column]) -> list[str]:
    """Combine the times with the table's date column, if it has one."""
    for name, column in zip(names, columns, strict=True):
        if isinstance(column, list) and DATE_NAME.fullmatch(normalize_column_name(name)):
            return join_date_and_time_columns(column, times_of_day)
    return times_of_day


def _is_channel(values: FloatArray, name: str) -> bool:
    """Exclude unnamed empty columns and sample counters."""
    if not name and np.isnan(values).all():
        return False
    steps = np.diff(values)
    if INDEX_NAME.fullmatch(normalize_column_name(name)):
        return not (steps > 0).all()
    return len(values) < _MIN_COUNTER_LENGTH or not (steps == 1).all() or is_electrical(name)


def _is_status(values: FloatArray, name: str, unit: str) -> bool:
    """A binary column is a status, unless it has an electrical unit or is an all-zero current or voltage."""
    is_on, is_off = values == 1, values == 0
    if not (is_on | is_off | np.isnan(values)).all() or is_electrical("", unit):
        return False
    return bool(is_on.any() or (is_off.any() and not is_electrical(name)))
