"""Classify the column names of a waveform table, and extract their units."""

import re
import unicodedata
from itertools import islice

from gridfd.grid.record import parse_unit
from gridfd.tabular.tables import normalize_column_name
from gridfd.tabular.text import MISSING_VALUES

SECONDS_PER_UNIT = dict.fromkeys(["s", "sec", "secs", "second", "seconds", "sek", "sekunden"], 1.0)
SECONDS_PER_UNIT |= dict.fromkeys(["seg", "segundos", "с", "сек", "秒"], 1.0)
SECONDS_PER_UNIT |= dict.fromkeys(["ms", "msec", "msecs", "millis", "millisecond", "milliseconds"], 1e-3)
SECONDS_PER_UNIT |= dict.fromkeys(["us", "μs", "usec", "μsec", "micros", "microsecond", "microseconds"], 1e-6)
SECONDS_PER_UNIT |= dict.fromkeys(["ns", "nsec", "nanos", "nanosecond", "nanoseconds"], 1e-9)
SECONDS_PER_UNIT |= {"мс": 1e-3, "毫秒": 1e-3, "мкс": 1e-6, "微秒": 1e-6, "нс": 1e-9}
# These match normalized column names.
DATE_NAME = re.compile(r"date|datum|fecha|дата|日期|日付")
INDEX_NAME = re.compile(r"|n|no|nr|num|id|idx|index|row|(sample|point)s?_?(no|nr|num|number|index|id)?|序号")
_TIME_NAME = re.compile(
    r"times?|timestamps?|datetime|zeit|uhrzeit|zeitstempel|temps|tiempo|tempo|tijd|tid|aika|czas|čas|zaman"
    r"|hora|heure|время|час|(相对|采样)?(时间|時間|时刻|時刻)戳?|시간"
)
_TIME_QUALIFIER = re.compile(
    r"|in|rel|relative|abs|absolute|elapsed|sample|date|stamp|offset|utc|local|unix|epoch"
)
_QUANTITY_WITHOUT_PHASE = re.compile(r"(.*_)?([iuv]|current|voltage|phase|ph)")

_BRACKETED_UNIT = re.compile(r"(?P<stem>.*?)\s*[(\[（]\s*(?P<unit>[^()\[\]（）]*?)\s*[)\]）]")
_APPENDED_UNIT = re.compile(r"(?P<stem>.*?\S)(?:\s+in\s+|\s*[,/]\s*|_|\s+)(?P<unit>[^\W_]+|p\.u\.)")
_OTHER_PHASES = frozenset("BbCcСс")  # The last pair is Cyrillic.
_PER_UNIT = re.compile(r"p\.?u\.?", re.IGNORECASE)
_OTHER_UNIT = re.compile(r"(?i)[km]?(hz|w|var|ohms?|ω)|[km]va|deg|rad|°c?|%|[km]?[va] ?(rms|peak|pk)|-|")
_ELECTRICAL_NAME = re.compile(
    r"(?<![^\W\d_])([iuv](l?[123][ne]?|[abcnrstyeg0авс]|[abc][ng]|ab|bc|ca|res)?[wxyst]?|[kmк]?[vв]|[km]a|amps?)"
    r"(?![^\W\d_])|curr|volt|strom|spannung|courant|corr[ie]+nte|tensi[oó]n|tensão|ток|напр|[电電][流压壓圧]"
)
_RELAY_SIGNAL = re.compile(
    r"[<>]|trip|pick|pkp|start|alarm|fail|block|open|clos|over|under|пуск|откл|动作|启动|跳"
)
# Longer cells are not matched, which bounds the backtracking of the patterns.
_MAX_TIME_NAME_LENGTH, _MAX_NAME_LENGTH = 80, 199
_LEADING_COLUMN_COUNT = 3  # Columns that may precede the channels, as in "timestamp,t,Va".


def find_time_columns(cells: list[str]) -> dict[int, str]:
    """Return the unit, or "", of each time column of a header row, by column index.

    A name that a channel may have too, such as T among the phases R, S and T, counts only in the leading
    columns or if there is no other time column.
    """
    candidates, time_columns = {}, {}
    for column, cell in enumerate(cells):
        if len(cell) > _MAX_TIME_NAME_LENGTH or not re.match(r"\W*[^\W\d]", cell):
            continue
        name = unicodedata.normalize("NFKC", cell)
        bracketed = _BRACKETED_UNIT.fullmatch(name)
        stem = bracketed["stem"] if bracketed else name
        words = _split_words(re.sub(r"(?<=[a-z]{3})(?=[A-Z])", " ", stem))  # Splits camel case.
        unit = "_".join(_split_words(bracketed["unit"])) if bracketed else ""
        if not unit and words and words[-1] in SECONDS_PER_UNIT:
            unit = words.pop()
        # "Seconds" and "x (ms)" may be times, but a single "S" is a phase.
        is_named_by_unit = unit in SECONDS_PER_UNIT and (bool(bracketed) if words else len(name) > 1)
        if len(words) == 1 and _TIME_NAME.fullmatch(words[0]):
            time_columns[column] = unit
        elif words == ["t"] or is_named_by_unit:
            candidates[column] = unit
            if column < _LEADING_COLUMN_COUNT and (unit or cell == "t"):
                time_columns[column] = unit
    return time_columns or dict(islice(candidates.items(), 1))


def _split_words(name: str) -> list[str]:
    return [word for word in normalize_column_name(name).split("_") if not _TIME_QUALIFIER.fullmatch(word)]


def is_electrical(name: str, unit: str = "") -> bool:
    """Return whether a column is a current or a voltage, and not a relay signal about one.

    Args:
        name: The column name without its unit.
        unit: The column's unit, or "".
    """
    if parse_unit(unit)[0] is not None:
        return True
    return bool(_ELECTRICAL_NAME.search(name.lower())) and not _RELAY_SIGNAL.search(name.lower())


def strip_unit(cell: str) -> str:
    """Return the unit in `cell` without brackets, or "" if it is missing."""
    unit = cell.strip("()[]（） ")
    return "" if unit.lower() in MISSING_VALUES else unit


def split_units(cells: list[str]) -> tuple[list[str], list[str]]:
    """Split the cells of a header row into names and units; a missing unit is ""."""
    matches = {}
    for column, cell in enumerate(cells):
        if len(cell) <= _MAX_NAME_LENGTH:
            match = _BRACKETED_UNIT.fullmatch(cell) or _APPENDED_UNIT.fullmatch(cell)
            if match and match["stem"]:
                matches[column] = match
    # If a stem also occurs with B or C, its A is a phase, and so is its Cyrillic letter for volts.
    phase_stems = {match["stem"].lower() for match in matches.values() if match["unit"] in _OTHER_PHASES}
    names, units = list(cells), [""] * len(cells)
    for column, match in matches.items():
        if _is_unit_suffix(match, phase_stems):
            names[column], units[column] = match["stem"], strip_unit(match["unit"])
    return names, units


def _is_unit_suffix(match: re.Match[str], phase_stems: set[str]) -> bool:
    stem, unit = match["stem"].lower(), match["unit"]
    is_bracketed = match.re is _BRACKETED_UNIT
    if unit.upper() in ("A", "А", "В"):
        needs_phase = not is_bracketed and _QUANTITY_WITHOUT_PHASE.fullmatch(normalize_column_name(stem))
        return stem not in phase_stems and not needs_phase
    is_other_unit = is_bracketed and _OTHER_UNIT.fullmatch(unit)
    return bool(parse_unit(unit)[0] or _PER_UNIT.fullmatch(unit) or is_other_unit)
