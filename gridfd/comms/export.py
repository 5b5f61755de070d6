"""The alarm log reader, which returns events (`read_alarms`) or intervals (`read_alarm_spans`)."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from gridfd.comms import log_columns
from gridfd.comms.table_input import decode_bounded_texts, find_bounded_table
from gridfd.comms.vocabulary import append_layer, is_generic_cause
from gridfd.errors import InputError, prefix_errors, quote_excerpt
from gridfd.tabular import tables, timestamps
from gridfd.tabular.text import MISSING_VALUES, normalize_name, normalize_whitespace
from gridfd.utils.paths import read_bytes
from gridfd.utils.type_checks import PathArgument, check_optional_strings, check_type

type LogSource = PathArgument | AlarmExport | pd.DataFrame

MAX_LOG_BYTES = 256 * 2**20

_CLEARED_SEVERITIES = ("cleared", "clear", "清除", "已清除")
# For a missing last time, some systems write 0 or the first day of their calendar.
_NULL_TIME = re.compile(
    r"0$|(0000|0001|1900|1970)[-/.]0?[01][-/.]0?[01](?!\d)|0?1[-/.]0?1[-/.](0001|1900|1970)"
)
_ELEMENT_NAME = re.compile(r"(?:^|[/,;])\s*(?:ne|me|managedElement(?:Id)?)\s*=\s*+([^/,;]+)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class AlarmExport:
    """The alarm events of a log, sorted by time, site and text.

    Attributes:
        sites: the distinct site names, sorted.
        texts: the distinct alarm texts, sorted.
        site: (alarms,) indices into `sites`.
        text: (alarms,) indices into `texts`.
        time_s: (alarms,) seconds from `origin`, rounded to microseconds.
        origin: the earliest timestamp. It is a time of day if the date order is ambiguous, and a number
            if the log gives seconds.
    """

    sites: tuple[str, ...]
    texts: tuple[str, ...]
    site: NDArray[np.int64]
    text: NDArray[np.int64]
    time_s: NDArray[np.float64]
    origin: datetime | time | float


class AlarmSpans(NamedTuple):
    """The alarm intervals of a log, in row order.

    Attributes:
        devices: the distinct device names, sorted. Names that differ in case or whitespace are merged.
        device: (alarms,) indices into `devices`.
        start_s: (alarms,) seconds from the earliest start, rounded to microseconds.
        end_s: (alarms,) seconds from the same origin; `start_s` if the end is missing. With a column of
            clear times, an alarm that was never cleared lasts until the log's last timestamp.
    """

    devices: tuple[str, ...]
    device: NDArray[np.int64]
    start_s: NDArray[np.float64]
    end_s: NDArray[np.float64]


@dataclass(frozen=True)
class LogFormat:
    """The keyword arguments of `read_alarms`, validated once for all logs."""

    site_column: str | None = None
    alarm_column: str | None = None
    time_column: str | None = None
    date_order: timestamps.DateOrder | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        check_optional_strings(**vars(self))
        timestamps.validate_date_order(self.date_order)


class _LogReader:
    """Opens a log, iterates over its alarm rows and parses their timestamps."""

    def __init__(
        self, source: PathArgument | pd.DataFrame, required: tables.RequiredColumns, encoding: str | None
    ) -> None:
        if isinstance(source, str | os.PathLike):
            texts = decode_bounded_texts(read_bytes(Path(source), MAX_LOG_BYTES), MAX_LOG_BYTES, encoding)
        else:
            texts = [source.to_csv(index=any(source.index.names), lineterminator="\n")]
        self.table = find_bounded_table(texts, required)
        self._line_numbers: dict[str, int] = {}

    def find_column(self, names: Sequence[str]) -> int:
        """Return the index of a required column."""
        index = self.table.find_column(names)
        assert index is not None
        return index

    def iter_rows(self, site_index: int, time_index: int) -> Iterator[tables.NumberedRow]:
        """Iterate over the rows, without a row of units, repeated headers and footers."""

        def is_possible_footer(cells: list[str]) -> bool:
            filled_count = sum(map(bool, cells))
            if not timestamps.is_timestamp(cells[time_index]):
                return tables.has_footer_prefix(cells) or filled_count == 1
            # A row of totals may sum a column of seconds, but the sum is never a date.
            return tables.has_footer_prefix(cells) and (":" not in cells[time_index] or filled_count < 3)

        table = tables.skip_units_row(self.table, site_index)
        return tables.iter_data_rows(table, site_index, is_possible_footer)

    def require_cells(self, line_number: int, cells: list[str], *indices: int) -> None:
        """Raise `InputError` if one of the cells at `indices` is blank."""
        for index in indices:
            if not cells[index]:
                raise InputError(f"line {line_number}: {self.table.columns[index]} is blank")

    def read_timestamp(self, line_number: int, cells: list[str], index: int, date_index: int | None) -> str:
        """Return the timestamp at `index`, joined with a separate date, and register it for parsing."""
        text = cells[index]
        if date_index is not None:
            text = timestamps.join_date_and_time(cells[date_index], text)
        self._line_numbers.setdefault(text, line_number)
        return text

    def parse_timestamps(
        self, texts: Sequence[str], indices: list[int], date_order: timestamps.DateOrder | None
    ) -> tuple[NDArray[np.float64], datetime | time | float]:
        """Convert registered `texts` of the columns at `indices`. Return seconds and their origin."""
        names = [self.table.columns[index] for index in indices]
        for name in names:
            if name.endswith(("_ms", "_us", "_ns", "_min", "_h")):
                raise InputError(f"column {name} is not in seconds; convert it to seconds or dates")
        seconds, origin = timestamps.parse_timestamps(self._line_numbers, date_order, names[0].endswith("_s"))
        times_s = np.array([seconds[text] for text in texts])
        # Rounding removes the floating-point error that a distant epoch leaves in the fractions.
        return (times_s - times_s.min()).round(6), origin


def get_log_name(source: LogSource) -> str:
    """Return the name of `source` in messages: its path, or a placeholder for a loaded log."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "alarm log"


def check_log_source(name: str, source: object) -> None:
    """Raise `InputError` unless `source`, the value of parameter `name`, is a `LogSource`."""
    # Tested first, so that pandas is imported only for other types.
    if not isinstance(source, str | os.PathLike | AlarmExport):
        check_type(name, source, pd.DataFrame, "a path, a DataFrame or the result of read_alarms")


def read_alarms(
    path: LogSource,
    *,
    site_column: str | None = None,
    alarm_column: str | None = None,
    time_column: str | None = None,
    date_order: timestamps.DateOrder | None = None,
    encoding: str | None = None,
) -> AlarmExport:
    """Read the alarm events of a log. A row with a first and a last occurrence gives two events.

    Args:
        path: a CSV, TSV or Excel file, or a pandas DataFrame. An `AlarmExport` is returned unchanged.
        site_column: name of the site column; by default, the common names are tried.
        alarm_column: name of the alarm column, likewise.
        time_column: name of the time column, likewise.
        date_order: "dmy" or "mdy", for dates that are ambiguous.
        encoding: text encoding; detected by default.

    Raises:
        InputError: the table is missing, malformed or too large, or its timestamps are ambiguous.
    """
    check_log_source("path", path)
    LogFormat(site_column, alarm_column, time_column, date_order, encoding)  # validates the arguments
    if isinstance(path, AlarmExport):
        return path
    site_names = _get_column_names(site_column, log_columns.SITE)
    alarm_names = _get_column_names(alarm_column, log_columns.ALARM)
    # "time" is listed first in error messages, but a vendor's column name takes precedence over it.
    required = [site_names, alarm_names, _get_column_names(time_column, ("time", *log_columns.TIME))]
    with prefix_errors(get_log_name(path)):
        reader = _LogReader(path, required, encoding)
        site_index = reader.find_column(site_names)
        alarm_index = reader.find_column(alarm_names)
        time_index = reader.find_column(_get_column_names(time_column, log_columns.TIME))
        if len({site_index, alarm_index, time_index}) < 3:
            names = [reader.table.columns[index] for index in (site_index, alarm_index, time_index)]
            raise InputError(f"the site, alarm and time columns must be different, got {names}")
        sites, texts, time_texts = [], [], []
        for site_name, alarm_text, timestamp in _iter_events(reader, site_index, alarm_index, time_index):
            sites.append(site_name)
            texts.append(alarm_text)
            time_texts.append(timestamp)
        if not sites:
            return AlarmExport((), (), np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0), 0.0)
        time_s, origin = reader.parse_timestamps(time_texts, [time_index], date_order)
        unique_sites, site = _factorize_names(sites, normalize_whitespace)
        unique_texts, text = _factorize_names(texts, normalize_whitespace)
        order = np.lexsort((text, site, time_s))
        return AlarmExport(unique_sites, unique_texts, site[order], text[order], time_s[order], origin)


def _iter_events(
    reader: _LogReader, site_index: int, alarm_index: int, time_index: int
) -> Iterator[tuple[str, str, str]]:
    """Yield the site, text and timestamp of each raised alarm."""
    columns, find_column = reader.table.columns, reader.table.find_column
    date_index = find_column(log_columns.DATE)
    count_index = find_column(log_columns.COUNT)
    severity_index = find_column(log_columns.SEVERITY)
    original_index = find_column(("original_severity", "originalseverity"))
    clear_index = find_column((*log_columns.CLEAR_TIME, "last_time_cleared", "lasttimecleared"))
    last_index = find_column(log_columns.LAST_TIME) if columns[time_index] in log_columns.FIRST_TIME else None
    location_names = set(log_columns.LOCATION) - {columns[alarm_index]}
    location_indices = [index for index, name in enumerate(columns) if name in location_names]
    has_object_names = columns[site_index] in ("managed_object_instance", "managedobjectinstance")
    needs_location = cache(is_generic_cause)
    for line_number, cells in reader.iter_rows(site_index, time_index):
        site, text, first_time = cells[site_index], cells[alarm_index], cells[time_index]
        if severity_index is not None and cells[severity_index].lower() in _CLEARED_SEVERITIES:
            # Skip clear notifications. A past alarm differs by an original severity or a separate clear time.
            has_severity = _has_value(cells, original_index, *_CLEARED_SEVERITIES)
            if not (first_time and (has_severity or _has_value(cells, clear_index, first_time.lower()))):
                continue
        if not (site and text and first_time):
            reader.require_cells(line_number, cells, site_index, alarm_index, time_index)
        if has_object_names and (match := _ELEMENT_NAME.search(site)):
            site = match[1].rstrip()
        if location_indices and needs_location(text):
            location = " ".join([cells[index] for index in location_indices])
            text = append_layer(text, location.replace(site, " "))
        yield site, text, reader.read_timestamp(line_number, cells, time_index, date_index)
        if last_index is None or not _has_value(cells, last_index):
            continue
        if not _NULL_TIME.match(cells[last_index]):
            count = "" if count_index is None else cells[count_index]
            is_repeated = float(count) > 1 if count.isdecimal() else cells[last_index] != first_time
            if is_repeated:
                yield site, text, reader.read_timestamp(line_number, cells, last_index, date_index)


def read_alarm_spans(
    path: Path,
    *,
    device_column: str | None = None,
    start_column: str | None = None,
    end_column: str | None = None,
    date_order: timestamps.DateOrder | None = None,
    encoding: str | None = None,
) -> AlarmSpans:
    """Read the interval of each alarm in a log. The log needs no column of alarm texts.

    Args:
        path: a CSV, TSV or Excel file, or a directory that contains exactly one CSV or TSV file.
        device_column: name of the device column; by default, the common names are tried.
        start_column: name of the start time column, likewise.
        end_column: name of the optional end time column, likewise.
        date_order: "dmy" or "mdy", for dates that are ambiguous.
        encoding: text encoding; detected by default.

    Raises:
        InputError: the table is missing, empty or malformed, or its timestamps are ambiguous.
    """
    timestamps.validate_date_order(date_order)
    device_names = _get_column_names(device_column, log_columns.DEVICE)
    start_names = _get_column_names(start_column, log_columns.START)
    end_names = _get_column_names(end_column, log_columns.END)
    required = [device_names, start_names, end_names] if end_column else [device_names, start_names]
    path = _find_log_file(path)
    with prefix_errors(path):
        reader = _LogReader(path, required, encoding)
        device_index, start_index = reader.find_column(device_names), reader.find_column(start_names)
        end_index = reader.find_column(end_names + start_names)
        spans = list(_iter_spans(reader, device_index, start_index, end_index))
        if not spans:
            raise InputError("the log lists no alarms")
        line_numbers, devices, starts, ends, has_end = zip(*spans, strict=True)
        times_s, _ = reader.parse_timestamps(starts + ends, [start_index, end_index], date_order)
        start_s, end_s = times_s.reshape(2, -1)
        if (end_s < start_s).any():
            row = np.argmax(end_s < start_s)
            start, end = quote_excerpt(starts[row]), quote_excerpt(ends[row])
            raise InputError(f"line {line_numbers[row]}: the end {end} is before the start {start}")
        if reader.table.columns[end_index] in log_columns.CLEAR_TIME:
            end_s[~np.array(has_end)] = end_s.max()
        return AlarmSpans(*_factorize_names(devices, normalize_name), start_s, end_s)


def _iter_spans(
    reader: _LogReader, device_index: int, start_index: int, end_index: int
) -> Iterator[tuple[int, str, str, str, bool]]:
    """Yield each row's line number, device, start and end, and whether the log gives the end."""
    date_index, end_date_index = map(reader.table.find_column, (log_columns.DATE, log_columns.END_DATE))
    for line_number, cells in reader.iter_rows(device_index, start_index):
        reader.require_cells(line_number, cells, device_index, start_index)
        start = reader.read_timestamp(line_number, cells, start_index, date_index)
        has_end = end_index != start_index and _has_value(cells, end_index)
        end = reader.read_timestamp(line_number, cells, end_index, end_date_index) if has_end else start
        yield line_number, cells[device_index], start, end, has_end


def _find_log_file(path: Path) -> Path:
    """Return `path` or, for a directory, its only table. Hidden files such as macOS's `._*` are ignored."""
    with prefix_errors(path):
        if not path.is_dir():
            return path
        files = [file for file in path.glob("[!.]*") if file.suffix.lower() in (".csv", ".tsv")]
        if len(files) != 1:
            raise InputError(f"the directory contains {len(files)} CSV or TSV files; specify the log file")
        return files[0]


def _get_column_names(user_name: str | None, default_names: tuple[str, ...]) -> tuple[str, ...]:
    return (tables.normalize_column_name(user_name),) if user_name else default_names


def _has_value(cells: list[str], index: int | None, *excluded: str) -> bool:
    """Return whether the column exists and its cell is neither missing nor one of `excluded`."""
    return index is not None and cells[index].lower() not in MISSING_VALUES + excluded


def _factorize_names(
    cells: Sequence[str], get_key: Callable[[str], str]
) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    """Return the sorted distinct names and each cell's index among them. Cells with equal keys are merged."""
    name_by_key: dict[str, str] = {}
    name_by_cell = {}
    for cell in sorted(set(cells)):
        name_by_cell[cell] = name_by_key.setdefault(get_key(cell), normalize_whitespace(cell))
    indices = {name: index for index, name in enumerate(sorted(set(name_by_key.values())))}
    return tuple(indices), np.array([indices[name_by_cell[cell]] for cell in cells], dtype=np.int64)
