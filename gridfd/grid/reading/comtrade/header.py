"""Parse the header (.cfg) of a COMTRADE record."""

import logging
import math
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from gridfd.errors import InputError, prefix_errors, quote_excerpt
from gridfd.grid.record import MAX_CHANNELS, check_memory
from gridfd.tabular.rows import split_cells
from gridfd.tabular.text import PADDING_BYTES, decode_text
from gridfd.tabular.timestamps import parse_date_ordinal

MAX_RATE_COUNT = 10_000
BODY_FORMATS = ("ASCII", "BINARY", "BINARY32", "FLOAT32")

_MAX_SCALE = 1e100  # Keeps every primary value finite.
_CHANNEL_COUNTS = re.compile(r"\d+A?,(\d{1,18}) *A,(\d{1,18}) *D", re.IGNORECASE)
# The line of channel counts, with the separator as group 1.
_SEPARATOR = re.compile(r'(?i)(?:^|[\r\n])[ "]*\d+A?[ "]*([,;\t])[ \t"]*\d+ *A[ "]*\1[ \t"]*\d+ *D')
# Excludes 1,250, whose comma may separate thousands.
_DECIMAL_COMMA = re.compile(r"^(?![+-]?[1-9]\d{0,2},\d{3}$)([+-]?[\d:]+),(\d+(?:e[+-]?\d+)?)$", re.IGNORECASE)
_START_TIME = re.compile(r"(.{5,40}?)[, ](\d\d?):(\d\d?):(\d\d?(?:\.\d*)?) ?(?:([ap])m)?", re.IGNORECASE)
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AnalogChannel:
    """An analog channel, whose stored number x represents the primary value `gain * x + offset`.

    `stored_max` is the declared maximum of x, or NaN if there is none.
    """

    name: str
    phase: str
    unit: str
    gain: float
    offset: float
    stored_max: float


@dataclass(frozen=True)
class ComtradeHeader:
    """The content of a .cfg file.

    Attributes:
        rates_hz: The sample rate of each segment; 0 if only the timestamps give the sample times.
        segment_ends: The 1-based number of each segment's last sample.
        tick_s: The unit of the timestamps; NaN if the time multiplier is invalid.
    """

    station: str
    revision: int
    analog_channels: tuple[AnalogChannel, ...]
    status_names: tuple[str, ...]
    frequency_hz: float | None
    rates_hz: tuple[float, ...]
    segment_ends: tuple[int, ...]
    start_time: datetime | None
    body_format: str
    tick_s: float

    @property
    def sample_count(self) -> int:
        return self.segment_ends[-1]

    @property
    def field_count(self) -> int:
        """The fields of one sample: its number, its timestamp and one for each channel."""
        return 2 + len(self.analog_channels) + len(self.status_names)


@dataclass(frozen=True)
class _HeaderLine:
    """A non-empty line. `fields` and `text` exclude trailing empty fields; `width` counts them."""

    number: int
    fields: list[str]
    text: str
    width: int

    def __getitem__(self, index: int) -> str:
        return self.fields[index] if index < len(self.fields) else ""


def parse_header(data: bytes, encoding: str | None) -> ComtradeHeader:
    """Parse a .cfg file. Only the fields on which the samples depend must be well formed.

    Args:
        data: The content of the file.
        encoding: A Python codec name, or None to detect the encoding.

    Raises:
        InputError: The header is malformed, or declares a record that is too large.
    """
    lines = _split_lines(decode_text(data, encoding))
    station, revision = _parse_station_and_revision(lines)
    analog_count, status_count = _parse_channel_counts(lines)
    analog_channels = tuple(_parse_analog_channel(lines) for _ in range(analog_count))
    status_names = tuple(_parse_status_name(lines) for _ in range(status_count))
    frequency_hz = _parse_frequency(lines)
    rates_hz, segment_ends = _parse_segments(lines)
    check_memory(segment_ends[-1], analog_count, status_count)
    start_text, body_format = _parse_start_and_format(lines)
    has_nanoseconds = revision >= 2013 and re.search(r"\.\d{7,}$", start_text)
    time_multiplier = _parse_float_or_nan(lines[0].text) if lines else 1.0
    return ComtradeHeader(
        station=station,
        revision=revision,
        analog_channels=analog_channels,
        status_names=status_names,
        frequency_hz=frequency_hz,
        rates_hz=rates_hz,
        segment_ends=segment_ends,
        start_time=_parse_start_time(start_text, month_first=revision == 1991),
        body_format=body_format,
        tick_s=time_multiplier * (1e-9 if has_nanoseconds else 1e-6),
    )


def _split_lines(text: str) -> deque[_HeaderLine]:
    # A spreadsheet saves the header with quotes and with the separator of its locale.
    separator_match = _SEPARATOR.search(text)
    separator = separator_match[1] if separator_match else ","
    lines = deque[_HeaderLine]()
    # str.splitlines also splits at characters that a wrongly decoded name can contain.
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text.rstrip(PADDING_BYTES.decode())), start=1):
        # Recorders do not quote fields, but a name may contain quotes.
        fields = split_cells(line, separator, strict=True) if line else []
        if separator != ",":
            fields = [_DECIMAL_COMMA.sub(r"\1.\2", field) for field in fields]
        width = len(fields)
        while fields and not fields[-1]:
            fields.pop()
        if fields:
            lines.append(_HeaderLine(number, fields, ",".join(fields), width))
    return lines


@contextmanager
def _consume_line(lines: deque[_HeaderLine], description: str) -> Iterator[_HeaderLine]:
    """Remove and yield the next line, and prefix errors with its number."""
    if not lines:
        raise InputError(f"the header ends before {description}")
    with prefix_errors(f"header line {lines[0].number}"):
        yield lines.popleft()


def _parse_float_or_nan(field: str) -> float:
    try:
        value = float(field)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def _parse_float(field: str, description: str) -> float:
    value = _parse_float_or_nan(field)
    if math.isnan(value):
        raise InputError(f"{description} is {quote_excerpt(field)}, not a number")
    return value


def _parse_count(field: str, description: str) -> int:
    value = _parse_float(field, description)
    if value < 0 or not value.is_integer():
        raise InputError(f"{description} is {quote_excerpt(field)}, not a non-negative integer")
    return int(value)


def _parse_station_and_revision(lines: deque[_HeaderLine]) -> tuple[str, int]:
    """The station line precedes the channel counts. It may be blank, or have title lines above it."""
    counts_indices = (index for index, line in enumerate(lines) if _CHANNEL_COUNTS.fullmatch(line.text))
    fields = [""]
    for _ in range(next(counts_indices, 1)):
        with _consume_line(lines, "the station name") as line:
            fields = line.fields
    has_revision = len(fields) > 2 and re.fullmatch(r"(19|20)\d\d", fields[-1])
    return fields[0], int(fields[-1]) if has_revision else 1991


def _parse_channel_counts(lines: deque[_HeaderLine]) -> tuple[int, int]:
    with _consume_line(lines, "the channel counts") as line:
        match = _CHANNEL_COUNTS.fullmatch(line.text)
        if match is None:
            raise InputError(f"expected channel counts such as 8,6A,2D, found {quote_excerpt(line.text)}")
        analog_count, status_count = map(int, match.groups())
        channel_count = analog_count + status_count
        if not 0 < channel_count <= MAX_CHANNELS:
            raise InputError(f"{channel_count} channels are declared; the limit is 1 to {MAX_CHANNELS}")
    return analog_count, status_count


def _parse_analog_channel(lines: deque[_HeaderLine]) -> AnalogChannel:
    with _consume_line(lines, "the last analog channel") as line:
        if not any(len(line.fields) <= width <= line.width for width in (10, 13)):
            raise InputError(f"an analog channel has 10 or 13 fields, but this line has {line.width}")
        gain = _parse_float(line[5], "the multiplier")
        offset = _parse_float(line[6] or "0", "the offset")
        if line[12].upper() not in ("", "P", "S"):
            raise InputError(f"the primary/secondary flag is {quote_excerpt(line[12])}, not P or S")
        ratio = _parse_transformer_ratio(line) if line[12].upper() == "S" else 1.0
        gain, offset = gain * ratio, offset * ratio
        if not abs(gain) + abs(offset) < _MAX_SCALE:
            raise InputError(f"the multiplier ({gain:g}) or offset ({offset:g}) exceeds {_MAX_SCALE:g}")
    _, name, phase, _, unit = line.fields[:5]
    return AnalogChannel(name, phase, unit, gain, offset, stored_max=_parse_float_or_nan(line[9]))


def _parse_transformer_ratio(line: _HeaderLine) -> float:
    primary = _parse_float(line[10] or "0", "the primary rating")
    secondary = _parse_float(line[11] or "0", "the secondary rating")
    if primary and secondary:
        return primary / secondary
    # Unused inputs often have no ratio, which does not justify rejecting the record.
    _logger.warning("channel %s has no transformer ratio and keeps secondary values", quote_excerpt(line[1]))
    return 1.0


def _parse_status_name(lines: deque[_HeaderLine]) -> str:
    with _consume_line(lines, "the last status channel") as line:
        if line.width < 3:
            raise InputError(f"expected a status channel, found {quote_excerpt(line.text)}")
    return line[1]


def _parse_frequency(lines: deque[_HeaderLine]) -> float | None:
    # If the frequency line is blank, the rate count is next, followed by a line with two fields.
    if len(lines) > 1 and len(lines[0].fields) == 1 and len(lines[1].fields) > 1:
        return None
    with _consume_line(lines, "the line frequency") as line:
        frequency_hz = _parse_float(line.text, "the line frequency")
    return frequency_hz if frequency_hz > 0 else None


def _parse_segments(lines: deque[_HeaderLine]) -> tuple[tuple[float, ...], tuple[int, ...]]:
    """Return the sample rate and the last sample number of each segment."""
    with _consume_line(lines, "the number of sample rates") as line:
        rate_count = _parse_count(line.text, "the number of sample rates")
        if rate_count > MAX_RATE_COUNT:
            raise InputError(f"{line.text} sample rates are declared; the limit is {MAX_RATE_COUNT}")
    rates_hz = []
    ends = [0]
    for _ in range(max(rate_count, 1)):
        with _consume_line(lines, "the last sample rate") as line:
            if len(line.fields) != 2:
                raise InputError(f"expected 'sample rate,last sample', found {quote_excerpt(line.text)}")
            rate_hz = _parse_float(line[0] or "0", "the sample rate")
            end = _parse_count(line[1], "the last sample")
            if rate_hz < 0:
                raise InputError(f"the sample rate is {rate_hz:g} Hz; it must not be negative")
            if end <= ends[-1]:
                raise InputError(f"the last sample is {end}; it must be greater than {ends[-1]}")
        rates_hz.append(rate_hz if rate_count else 0.0)
        ends.append(end)
    return tuple(rates_hz), tuple(ends[1:])


def _parse_start_and_format(lines: deque[_HeaderLine]) -> tuple[str, str]:
    """The start and trigger times precede the body format, unless their lines are blank."""
    time_texts: list[str] = []
    while True:
        with _consume_line(lines, "the body format") as line:
            has_both_times = len(time_texts) == 2
            if line.text.upper() in BODY_FORMATS:
                return time_texts[0] if has_both_times else "", line.text.upper()
            if has_both_times:
                formats = ", ".join(BODY_FORMATS)
                raise InputError(f"expected one of {formats}, found {quote_excerpt(line.text)}")
        time_texts.append(line.text)


def _parse_start_time(text: str, month_first: bool) -> datetime | None:
    match = _START_TIME.fullmatch(text)
    if match is None:
        return None
    # Fall back to the other date order if the revision's order gives no valid date.
    standard_order, fallback_order = ("mdy", "dmy") if month_first else ("dmy", "mdy")
    day = parse_date_ordinal(match[1], standard_order) or parse_date_ordinal(match[1], fallback_order)
    hour, minute, seconds = int(match[2]), int(match[3]), float(match[4])
    meridiem = match[5]
    if meridiem and hour <= 12:
        hour = hour % 12 + (12 if meridiem in "pP" else 0)
    if day and seconds < 61:  # Allows a leap second.
        with suppress(ValueError, OverflowError):
            return datetime.fromordinal(day).replace(hour=hour, minute=minute) + timedelta(seconds=seconds)
    return None
