"""Decode the body (.dat) of a COMTRADE record, in any of the four formats."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from gridfd.errors import InputError, prefix_errors
from gridfd.grid.reading.comtrade.header import ComtradeHeader
from gridfd.grid.record import check_memory
from gridfd.tabular.columns import FloatArray, is_number, read_columns
from gridfd.tabular.rows import MAX_HEAD_LINES, build_cell_error, split_cells
from gridfd.tabular.text import PADDING_BYTES, decode_text

# The lowest value of each type marks a missing sample.
_MISSING_MARKERS: dict[str, np.generic] = {
    "BINARY": np.int16(-(2**15)),
    "BINARY32": np.int32(-(2**31)),
    "FLOAT32": np.finfo(np.float32).min,
}
_FLOAT32_MAX = np.finfo(np.float32).max
_MISSING_TIMESTAMP = 0xFFFFFFFF
_PADDING_WORD = 0x1A1A1A1A
_BLOCK_VALUE_COUNT = 2**17  # A block is scaled while it is in the CPU cache; memory is the bottleneck.
_MAX_JUMP_FRACTION = 0.1  # Of the sample numbers; more jumps indicate a wrong row size.
_BLANK_FIELD = re.compile(r",[ \t]*(?=,|$)", re.MULTILINE)

type ComtradeSamples = tuple[FloatArray, FloatArray, NDArray[np.bool_]]


def parse_body(data: bytes, header: ComtradeHeader) -> ComtradeSamples:
    """Decode the declared samples, and ignore any that follow.

    Args:
        data: The content of the .dat file.
        header: The record's header.

    Returns:
        Timestamps in ticks, shape (samples,), and primary values, shape (analog channels, samples), both
        with NaN where missing; and states, shape (status channels, samples).

    Raises:
        InputError: The body is truncated or malformed, or does not match the header.
    """
    # A damaged float can be a signalling NaN, which becomes a missing sample.
    with np.errstate(all="ignore"):
        return _parse_ascii(data, header) if header.body_format == "ASCII" else _parse_binary(data, header)


def compute_max_body_size(header: ComtradeHeader) -> int:
    """Return an upper bound in bytes on the declared samples; data after them need not be read."""
    max_field_bytes = 128 if header.body_format == "ASCII" else 4
    return 2**20 + header.sample_count * header.field_count * max_field_bytes


def _check_sample_count(sample_count: int, header: ComtradeHeader) -> None:
    if sample_count < header.sample_count:
        raise InputError(f"truncated: the body has {sample_count} complete samples of {header.sample_count}")


def _scale_to_primary(stored: NDArray, header: ComtradeHeader, marker: np.generic | float) -> FloatArray:
    """Scale `stored` (samples, channels) to (channels, samples). Values up to `marker` become NaN."""
    gains = np.array([channel.gain for channel in header.analog_channels])[:, None]
    offsets = np.array([channel.offset for channel in header.analog_channels])[:, None]
    values = np.empty(stored.shape[::-1])
    if not header.analog_channels:
        return values
    block_length = max(_BLOCK_VALUE_COUNT // len(gains), 64)
    for start in range(0, len(stored), block_length):
        source = np.ascontiguousarray(stored[start : start + block_length].T)
        block = values[:, start : start + block_length]
        block[...] = source  # Converting first is faster than a product of mixed types.
        block *= gains
        if offsets.any():
            block += offsets
        if not marker < source.min() or (source.dtype.kind == "f" and source.max() > _FLOAT32_MAX):
            block[(source <= marker) | (source > _FLOAT32_MAX)] = np.nan
    return values


def _parse_binary(data: bytes, header: ComtradeHeader) -> ComtradeSamples:
    marker = _MISSING_MARKERS[header.body_format]
    analog_field = ("analog", marker.dtype.newbyteorder("<"), (len(header.analog_channels),))
    status_field = ("status", "u1", (2 * math.ceil(len(header.status_names) / 16),))
    # The sample number and the timestamp share a field, so that one pass fetches both.
    row_dtype = np.dtype([("counters", "<u8"), analog_field, status_field])
    rows = np.frombuffer(data, row_dtype, min(len(data) // row_dtype.itemsize, header.sample_count))
    sample_numbers, ticks = rows["counters"].copy().view("<u4").reshape(-1, 2).T.copy()
    _check_sample_count(_count_unpadded_rows(sample_numbers), header)
    # Sample numbers are the only evidence that the header and the body disagree about the row size.
    jump_count = np.count_nonzero(np.diff(sample_numbers) > 1)
    if jump_count > len(header.rates_hz) + _MAX_JUMP_FRACTION * header.sample_count:
        raise InputError(
            f"the body is not {header.body_format} with the declared channels: "
            f"{jump_count} of {header.sample_count} sample numbers are out of sequence"
        )
    # Summing signed steps unwraps the 32-bit counter, which overflows after 4.3 s in nanoseconds.
    tick_steps = np.diff(ticks, prepend=ticks[:1]).view(np.int32)
    timestamps = tick_steps.cumsum(dtype=np.int64).astype(float)
    timestamps[ticks == _MISSING_TIMESTAMP] = np.nan
    analog = _scale_to_primary(rows["analog"], header, marker)
    return timestamps, analog, _unpack_status(rows["status"])[: len(header.status_names)]


def _unpack_status(packed: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Unpack (samples, bytes) to (8 * bytes, samples), least significant bit first."""
    sample_count, byte_count = packed.shape
    if byte_count:
        # Gathering the bytes first saves one pass over the whole body for each of them.
        packed = packed.view(f"V{byte_count}").copy().view("u1")
    bits = np.ascontiguousarray(packed.T)[:, None, :] >> np.arange(8, dtype=np.uint8)[:, None]
    bits &= 1
    return bits.reshape(-1, sample_count).view(np.bool_)


def _count_unpadded_rows(sample_numbers: NDArray[np.uint32]) -> int:
    """Count the rows before the trailing padding. The first sample may be numbered 0."""
    is_sample = (sample_numbers != 0) & (sample_numbers != _PADDING_WORD)
    if not is_sample.any():
        return min(len(is_sample), 1)
    return len(is_sample) - int(is_sample[::-1].argmax())


def _parse_ascii(data: bytes, header: ComtradeHeader) -> ComtradeSamples:
    table = _parse_ascii_table(data, header)
    _check_sample_count(len(table), header)  # A row of missing values is not a sample.
    status_start = 2 + len(header.analog_channels)
    stored = table[:, 2:status_start]
    stored_max = np.array([channel.stored_max for channel in header.analog_channels])
    analog = _scale_to_primary(stored, header, -_FLOAT32_MAX)
    markers = (99999, 999999) if header.revision == 1991 else (99999,)
    for marker in markers:
        # The marker is an ordinary value in a channel whose declared range exceeds it.
        is_missing = (stored == marker) & ~(stored_max > marker)
        analog[is_missing.T] = np.nan
    status = table[:, status_start:] > 0
    return table[:, 1].astype(np.float64), analog, np.ascontiguousarray(status.T)


def _parse_ascii_table(data: bytes, header: ComtradeHeader) -> NDArray:
    """Return the fields, shape (samples, fields), with NaN for a blank one."""
    lines = decode_text(data).splitlines()
    first_sample = _find_first_sample(lines)
    if first_sample is None and b"\0" in data.rstrip(PADDING_BYTES):
        raise InputError("the header declares an ASCII body, but the body is binary")
    start, separator = first_sample or (0, ",")
    width = header.field_count
    indices = [
        index
        for index, line in enumerate(lines[start:], start)
        if line.lstrip()[:1].isdigit() or not _is_blank_or_comment(line, separator)
    ]
    del indices[header.sample_count :]
    rows = [lines[index] for index in indices]
    is_last_truncated = bool(rows) and rows[-1].count(separator) < width - 1 <= rows[0].count(separator)
    _check_sample_count(len(rows) - is_last_truncated, header)
    for texts, dtype in _iter_parse_attempts(rows, separator):
        with suppress(ValueError):
            return np.loadtxt(texts, dtype, delimiter=separator, comments=None).reshape(len(rows), width)
    with prefix_errors("the body"):
        return _parse_nonstandard_rows(rows, indices, separator, width)


def _is_blank_or_comment(line: str, separator: str) -> bool:
    cells = split_cells(line, separator)
    blank_cells = {""} if separator == "," else {"", "nan"}  # Spreadsheet exports may fill empty rows.
    return cells[0].startswith("# ") or blank_cells.issuperset(map(str.lower, cells))


def _iter_parse_attempts(rows: list[str], separator: str) -> Iterator[tuple[list[str], type]]:
    """Yield the inputs for `np.loadtxt`, fastest first. Most bodies contain only integers."""
    yield rows, np.int32
    if separator == ",":  # With any other separator, the decimal mark must be detected.
        yield rows, np.float64
        yield _BLANK_FIELD.sub(",nan", "\n".join(rows)).split("\n"), np.float64


def _parse_nonstandard_rows(rows: list[str], indices: list[int], separator: str, width: int) -> FloatArray:
    """Parse rows with quotes, localized numbers or extra separators. `indices` are their line indices."""
    lines = [""] * (indices[-1] + 1)
    for index, row in zip(indices, rows, strict=True):
        field_count = row.count(separator) + 1
        if field_count < width:
            raise InputError(f"line {index + 1} has {field_count} fields; the header declares {width}")
        lines[index] = row
        if field_count > width:
            *fields, excess = row.split(separator, width)
            if not excess.strip(f'{separator}" \t'):
                lines[index] = separator.join(fields)
    names = [""] * width
    line_numbers, columns = read_columns(lines, indices[0], separator, names, range(width), check_memory)
    for column in columns:
        if isinstance(column, list) and column:  # Times of day.
            raise build_cell_error(line_numbers[0], column[0], "is not a number")
    table = np.array(columns).T
    is_stray = _find_stray_rows(sample_numbers=table[:, 0], timestamps=table[:, 1])
    if is_stray.any():
        raise InputError(f"line {line_numbers[is_stray.argmax()]} has no sample number")
    return table


def _find_stray_rows(sample_numbers: FloatArray, timestamps: FloatArray) -> NDArray[np.bool_]:
    """Return a mask of the unnumbered rows that may be headings, totals or samples shifted by one field.

    An unnumbered row is a sample only if it fills a gap in the numbering, which starts at 1.
    """
    numbers = np.append(0, sample_numbers)
    is_numbered = ~np.isnan(numbers)
    implied_numbers = np.interp(np.arange(len(numbers)), np.flatnonzero(is_numbered), numbers[is_numbered])
    is_shifted = timestamps == implied_numbers[1:]
    return ~is_numbered[1:] & ((np.diff(implied_numbers) != 1) | is_shifted)


def _find_first_sample(lines: list[str]) -> tuple[int, str] | None:
    """Return the line index and the separator of the first sample, below any title or column names."""
    for index, line in enumerate(lines[:MAX_HEAD_LINES]):
        # Commas may be decimal marks between semicolons, and tabs may be padding between commas.
        for separator in filter(line.__contains__, ";,\t"):
            cells = split_cells(line, separator)[:8]
            is_numeric = list(map(is_number, cells))
            is_mostly_numeric = 2 * sum(is_numeric) > sum(map(bool, cells))
            if len(cells) > 2 and (all(is_numeric[:2]) or is_mostly_numeric):
                return index, separator
    return None
