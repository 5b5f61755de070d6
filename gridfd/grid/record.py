"""The format-independent representation of a disturbance record."""

import re
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from gridfd.errors import InputError

MAX_CHANNELS = 20_000
MAX_RECORD_BYTES = 2 * 2**30
MIN_FREQUENCY_HZ, MAX_FREQUENCY_HZ = 10, 1000  # includes railway (16.7 Hz) and aircraft (400 Hz) systems

_UNIT_PATTERN = re.compile(r"(kilo|milli|[kKкКmмMМ])?\s*(?i:(v|volts?|в)|a|amps?|amperes?|а)")
_SCALE_PREFIXES = {1.0: (None,), 1e3: ("kilo", *"kKкК"), 1e-3: ("milli", *"mм"), 1e6: (*"MМ",)}


@dataclass(frozen=True, eq=False)
class Record:
    """One disturbance recording.

    Attributes:
        station: Name of the recording station; may be empty.
        start_time: Recorder clock time of the first sample, without a time zone; None if unknown.
        time_s: (samples,), increasing from 0, not necessarily uniform.
        names: Name of each analog channel, as written in the file.
        units: Unit of each analog channel, as written in the file.
        phases: Phase field of each analog channel, as written in the file.
        analog: (channels, samples), primary values in `units`; NaN where a sample is missing.
        status: (status channels, samples).
        status_names: Name of each status channel.
        frequency_hz: Nominal line frequency, if the file states it.
    """

    station: str
    start_time: datetime | None
    time_s: NDArray[np.float64]
    names: tuple[str, ...]
    units: tuple[str, ...]
    phases: tuple[str, ...]
    analog: NDArray[np.float64]
    status: NDArray[np.bool_]
    status_names: tuple[str, ...]
    frequency_hz: float | None


def check_memory(sample_count: int, analog_count: int, status_count: int = 0) -> None:
    """Check a record's size before its arrays are allocated.

    Args:
        sample_count: Samples per channel.
        analog_count: Number of analog channels.
        status_count: Number of status channels.

    Raises:
        InputError: The arrays would exceed `MAX_RECORD_BYTES`.
    """
    if sample_count * (8 + 8 * analog_count + status_count) > MAX_RECORD_BYTES:
        size = f"{sample_count} samples of {analog_count + status_count} channels"
        raise InputError(f"{size} exceed the memory limit of {MAX_RECORD_BYTES // 2**30} GiB")


def parse_unit(unit: str) -> tuple[str | None, float]:
    """Return the base unit ("V" or "A") and the scale factor to it, or (None, 1.0) for any other unit.

    Some relays write the secondary and the primary unit as "V/kV". The last one applies, because a
    `Record` holds primary values.
    """
    match = _UNIT_PATTERN.fullmatch(unit.rpartition("/")[2].strip())
    if match is None:
        return None, 1.0
    scale = next(scale for scale, prefixes in _SCALE_PREFIXES.items() if match[1] in prefixes)
    return "V" if match[2] else "A", scale
