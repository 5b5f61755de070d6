"""Convert a table's timestamps to seconds, with one interpretation for the whole table.

dateutil is not used: it interprets each value separately, swaps day and month silently, and completes
partial dates from the current date.
"""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from gridfd.errors import InputError
from gridfd.tabular.rows import AMBIGUOUS_NUMBER, build_cell_error
from gridfd.tabular.text import DECIMAL_MARKS, normalize_number

DateOrder = Literal["dmy", "mdy"]

_DAY_S = 86_400
# Epoch seconds stay below this until the year 5138; epoch milliseconds exceeded it in 1973.
_MAX_EPOCH_S = 1e11
# The serial numbers that spreadsheets give to the days of 2000 to 2049.
_FIRST_SERIAL_DAY, _END_SERIAL_DAY = 36_526, 54_789

_TIMESTAMP = re.compile(
    r"(?P<date>.{5,40}?)[\sT,_]"
    r"(?P<hour>[01]?\d|2[0-3])(?::|(?<=T\d\d))(?P<minute>[0-5]\d)(?::?(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"\s?(?:(?P<meridiem>[ap])\.?m\.?)?\s?"
    r"(?P<zone>(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<zone_hour>[01]?\d)(?::?(?P<zone_minute>[0-5]\d))?)?)",
    re.IGNORECASE,
)
# Consecutive timestamps, each terminated by "\r", that differ only in the fraction of a second.
_SAME_SECOND = re.compile(
    r"(?P<prefix>[^\r]*?:\d\d:\d\d)(?:[.,:][0-9]{1,18})?+(?P<suffix>[^\r]*+\r)"
    r"(?:(?P=prefix)(?:[.,:][0-9]{1,18})?+(?P=suffix))*+"
)
# A workbook prefixes a time of day with its epoch, and appends midnight to a date.
_WORKBOOK_EPOCH, _MIDNIGHT = "1899-12-31 ", " 00:00:00"
_TIME_OF_DAY_PREFIX = re.compile(r"\d\d?:\d\d")
_DATE_FILLERS = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\bat\b|(?<=sep)t\b")
_UNAMBIGUOUS_FORMATS = [
    *("%Y %m %d", "%Y %b %d", "%Y %B %d"),
    *("%d %b %Y", "%d %b %y", "%d %B %Y", "%d %B %y", "%b %d %Y", "%b %d %y", "%B %d %Y", "%B %d %y"),
]
_ORDERED_FORMATS = {"dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"], "ymd": ["%y %m %d"]}
_AMBIGUOUS_DATE = (
    "can be read as more than one date; set date_order (--date-order dmy|mdy), or write YYYY-MM-DD"
)
_INVALID_TIME = "is not a time; write all times as 2019-06-04 13:14:05.250, or all as seconds"


class ParsedTimes(NamedTuple):
    """The timestamps of a table.

    Attributes:
        seconds: For each text, the seconds from an arbitrary common origin.
        earliest: The earliest timestamp without its time zone; only the time of day if its date is
            ambiguous; or the smallest number if the table gives seconds.
    """

    seconds: dict[str, float]
    earliest: datetime | time | float


def validate_date_order(date_order: DateOrder | None) -> None:
    """Raise `InputError` unless `date_order` is "dmy", "mdy" or None."""
    if date_order not in (None, *get_args(DateOrder)):
        raise InputError(f"date_order is {date_order!r}; it must be dmy or mdy")


def is_timestamp(text: str) -> bool:
    """Return whether `text` has the form of a number, or of a date with a time of day."""
    return bool(_TIMESTAMP.fullmatch(text)) or _is_numeric(text)


def join_date_and_time(date: str, time_of_day: str) -> str:
    """Combine the cells of a date column and a time column into one timestamp.

    Args:
        date: The cell of the date column.
        time_of_day: The cell of the time column. It is returned unchanged if it has a date.
    """
    time_of_day = time_of_day.removeprefix(_WORKBOOK_EPOCH)
    if not _TIME_OF_DAY_PREFIX.match(time_of_day):
        return time_of_day
    return f"{date.removesuffix(_MIDNIGHT)} {time_of_day}"


def join_date_and_time_columns(dates: list[str], times_of_day: list[str]) -> list[str]:
    """Apply `join_date_and_time` to whole columns, twice as fast, by testing only the first row.

    Args:
        dates: The cells of the date column.
        times_of_day: The cells of the time column.
    """
    if not _TIME_OF_DAY_PREFIX.match(times_of_day[0].removeprefix(_WORKBOOK_EPOCH)):
        return times_of_day
    pairs = zip(dates, times_of_day, strict=True)
    return [f"{date.removesuffix(_MIDNIGHT)} {clock.removeprefix(_WORKBOOK_EPOCH)}" for date, clock in pairs]


def parse_date_ordinal(text: str, date_order: str) -> int | None:
    """Parse a date in any common format.

    Args:
        text: For example "03.02.2021", "20210203" or "Wed 3rd Feb 21".
        date_order: "dmy", "mdy" or "ymd"; it applies to numeric dates that do not start with the full year.

    Returns:
        The proleptic Gregorian ordinal, or None if `text` is not a valid date.
    """
    text = _DATE_FILLERS.sub("", text.lower())
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text)
    fields = " ".join(re.findall(r"\d+|[a-z]+", text))
    for date_format in _ORDERED_FORMATS[date_order] + _UNAMBIGUOUS_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(fields, date_format).toordinal()
    return None


def parse_timestamps(
    line_numbers: Mapping[str, int], date_order: DateOrder | None, in_seconds: bool
) -> ParsedTimes:
    """Parse the timestamps of a log, which are all numbers of seconds or all dates with times.

    Args:
        line_numbers: For each distinct text, the line on which it occurs.
        date_order: The order of numeric dates, or None to infer it.
        in_seconds: Accept numbers that would otherwise be rejected as a spreadsheet's day numbers.

    Raises:
        InputError: A timestamp is invalid or ambiguous.
    """
    first_text = next(iter(line_numbers))
    if not _is_numeric(first_text):
        return _parse_datetimes(line_numbers, date_order)
    invalid = "is not a number of seconds, written in full like the others"
    seconds, _ = _parse_consistently(line_numbers, _parse_seconds, DECIMAL_MARKS, invalid, AMBIGUOUS_NUMBER)
    largest = max(seconds, key=lambda text: abs(seconds[text]))
    if abs(seconds[largest]) >= _MAX_EPOCH_S:
        reason = "is too large for seconds; convert milliseconds to seconds or dates"
        raise build_cell_error(line_numbers[largest], largest, reason)
    if not in_seconds and all(_FIRST_SERIAL_DAY <= value < _END_SERIAL_DAY for value in seconds.values()):
        advice = "format the times as dates, or name the column start_s if they are seconds"
        reason = f"looks like a spreadsheet's day number; {advice}"
        raise build_cell_error(line_numbers[first_text], first_text, reason)
    return ParsedTimes(seconds, min(seconds.values()))


def _parse_datetimes(line_numbers: Mapping[str, int], date_order: DateOrder | None) -> ParsedTimes:
    parts: dict[str, tuple[str, float]] = {}  # The date and the UTC seconds of each text.
    date_lines: dict[str, int] = {}
    first_by_has_zone: dict[bool, str] = {}
    for text, line_number in line_numbers.items():
        match = _TIMESTAMP.fullmatch(text)
        if match is None or (match["meridiem"] and int(match["hour"]) > 12):
            raise build_cell_error(line_number, text, _INVALID_TIME)
        parts[text] = match["date"], _compute_utc_seconds(match)
        date_lines.setdefault(match["date"], line_number)
        first_by_has_zone.setdefault(bool(match["zone"]), text)
    if len(first_by_has_zone) > 1:
        naive, aware = first_by_has_zone[False], first_by_has_zone[True]
        reason = f"has no time zone, but line {line_numbers[aware]} has one"
        raise build_cell_error(line_numbers[naive], naive, reason)

    orders = [date_order] if date_order else list(_ORDERED_FORMATS)
    order_text = f"{date_order} order" if date_order else "the same order as the others"
    invalid = f"is not a valid date in {order_text}"
    days, is_unique = _parse_consistently(date_lines, parse_date_ordinal, orders, invalid, _AMBIGUOUS_DATE)
    first_day = min(days.values())
    seconds = {text: (days[date] - first_day) * _DAY_S + utc_s for text, (date, utc_s) in parts.items()}
    earliest_s = min(seconds.values())
    # One instant may be written in several time zones, and the result must not depend on the row order.
    matches = (_TIMESTAMP.fullmatch(text) for text, value in seconds.items() if value == earliest_s)
    try:
        earliest = min(_build_local_datetime(match, days) for match in matches if match)
    except OverflowError:
        last_date = max(days, key=days.__getitem__)
        raise build_cell_error(date_lines[last_date], last_date, "overflows the year 9999") from None
    return ParsedTimes(seconds, earliest if is_unique else earliest.time())


def _parse_consistently(
    line_numbers: Mapping[str, int],
    parse: Callable[[str, str], float | None],
    formats: Sequence[str],
    invalid_reason: str,
    ambiguous_reason: str,
) -> tuple[dict[str, float], bool]:
    """Parse all texts with the first of `formats` that fits all; also return whether the others agree.

    The formats that fit must at least agree on the intervals between the values.
    """
    values_by_format: dict[str, dict[str, float]] = {name: {} for name in formats}
    for text, line_number in line_numbers.items():
        for name in list(values_by_format):
            value = parse(text, name)
            if value is None:
                del values_by_format[name]
            else:
                values_by_format[name][text] = value
        if not values_by_format:
            raise build_cell_error(line_number, text, invalid_reason)
    values, *alternatives = values_by_format.values()
    conflicting = [alternative for alternative in alternatives if alternative != values]
    for alternative in conflicting:
        offsets = {alternative[text] - values[text] for text in values}
        if len(offsets) > 1:
            text = next(text for text in values if alternative[text] != values[text])
            raise build_cell_error(line_numbers[text], text, ambiguous_reason)
    return values, not conflicting


def parse_sample_timestamps(
    texts: list[str], line_numbers: NDArray[np.intp]
) -> tuple[NDArray[np.float64], datetime | None]:
    """Parse the timestamps of one recording, with or without dates.

    A recording lasts seconds, so each distinct second is parsed once and the fractions in bulk.

    Args:
        texts: One timestamp for each sample, without carriage returns.
        line_numbers: The line of each timestamp.

    Returns:
        Seconds from an arbitrary origin, shape (samples,), and the earliest timestamp, or None if its date
        is absent or ambiguous.

    Raises:
        InputError: A text is not a time of day with seconds.
    """
    text = "\r".join(texts) + "\r"
    # A date prefix lets one pattern parse times of day too.
    has_date = not re.match(r"\s*\d\d?:", text)
    date_prefix = "" if has_date else "1970-01-01 "
    matches, fractions_s = [], []
    offset = 0
    while offset < len(text):
        group = _SAME_SECOND.match(text, offset)
        match = group and _TIMESTAMP.fullmatch(date_prefix + (group["prefix"] + group["suffix"]).strip())
        if not group or not match:
            row = text.count("\r", 0, offset)
            raise build_cell_error(line_numbers[row], texts[row], _INVALID_TIME)
        offset = group.end()
        matches.append(match)
        fractions_s.append(_parse_fractions(group))
    group_sizes = list(map(len, fractions_s))
    fraction_s = np.concatenate(fractions_s)

    days, is_unambiguous = _parse_adjacent_dates({match["date"] for match in matches})
    first_day = min(days.values())
    group_s = [(days[match["date"]] - first_day) * _DAY_S + _compute_utc_seconds(match) for match in matches]
    if not (has_date and is_unambiguous):
        return np.repeat(np.unwrap(group_s, period=_DAY_S), group_sizes) + fraction_s, None
    seconds = np.repeat(group_s, group_sizes) + fraction_s
    earliest_row = seconds.argmin()
    earliest_match = matches[np.searchsorted(np.cumsum(group_sizes), earliest_row, "right")]
    return seconds, _build_local_datetime(earliest_match, days, fraction_s[earliest_row])


def _parse_fractions(group: re.Match[str]) -> NDArray[np.float64]:
    """Return the fraction of a second of each timestamp in a match of `_SAME_SECOND`."""
    text, prefix, suffix = group[0], group["prefix"], group["suffix"]
    row_length = text.index("\r") + 1
    digit_count = row_length - len(prefix) - len(suffix) - 1
    is_aligned = text[row_length - 1 :: row_length] == "\r" * text.count("\r") and not len(text) % row_length
    if is_aligned and text.isascii() and 0 < digit_count <= sys.float_info.dig:
        # Fast path: the digits form a matrix, and their value is exact in a float.
        rows = np.frombuffer(text.encode(), np.uint8).reshape(-1, row_length)
        digits = rows[:, len(prefix) + 1 : -len(suffix)] - ord("0")
        return digits @ 10.0 ** np.arange(digit_count)[::-1] / 10**digit_count
    # "<prefix>.25<suffix><prefix>,5<suffix>" becomes "0.25 0.5".
    fractions = "0" + text[len(prefix) : -len(suffix)].replace(suffix + prefix, " 0")
    return np.fromstring(fractions.replace(",", ".").replace(":", "."), sep=" ")


def _parse_adjacent_dates(dates: set[str]) -> tuple[dict[str, int], bool]:
    """Return ordinals in the date order with the shortest span, and whether no other order ties with it."""
    # Dates with dots never have the month first.
    orders = ["dmy"] if re.fullmatch(r"\d\d?\.\d\d?\.\d{4}", min(dates)) else list(_ORDERED_FORMATS)
    candidates_by_span: dict[int, list[dict[str, int]]] = {}
    for order in orders:
        days = {date: parse_date_ordinal(date, order) or 0 for date in dates}
        if all(days.values()):
            candidates_by_span.setdefault(max(days.values()) - min(days.values()), []).append(days)
    if not candidates_by_span:
        return dict.fromkeys(dates, 1), False
    best, *ties = candidates_by_span[min(candidates_by_span)]
    return best, all(days == best for days in ties)


def _is_numeric(text: str) -> bool:
    return any(normalize_number(text, mark) for mark in DECIMAL_MARKS)


def _parse_seconds(text: str, decimal_mark: str) -> float | None:
    if text.isdecimal():  # The common case, and several times faster.
        return float(text)
    number = normalize_number(text, decimal_mark)
    # A spreadsheet's 1.56E+09 has lost its last digits.
    if number is None or int(Decimal(number).as_tuple().exponent) > 0:
        return None
    return float(number)


def _compute_utc_seconds(match: re.Match[str]) -> float:
    """Return the seconds from midnight UTC of the timestamp's date."""
    hour = int(match["hour"])
    if match["meridiem"]:
        hour = hour % 12 + (12 if match["meridiem"] in "pP" else 0)
    minutes = hour * 60 + int(match["minute"])
    seconds = float((match["second"] or "0").replace(",", "."))
    return minutes * 60 - _get_utc_offset_s(match) + seconds


def _get_utc_offset_s(match: re.Match[str]) -> int:
    minutes = int(match["zone_hour"] or 0) * 60 + int(match["zone_minute"] or 0)
    return -60 * minutes if match["sign"] == "-" else 60 * minutes


def _build_local_datetime(match: re.Match[str], days: Mapping[str, float], fraction_s: float = 0) -> datetime:
    local_s = _compute_utc_seconds(match) + _get_utc_offset_s(match) + fraction_s
    return datetime.fromordinal(int(days[match["date"]])) + timedelta(seconds=local_s)
