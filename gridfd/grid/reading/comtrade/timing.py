"""Compute a COMTRADE record's sample times from the header's rates and the body's timestamps."""

import numpy as np

from gridfd.errors import InputError
from gridfd.grid.reading.comtrade.header import ComtradeHeader
from gridfd.tabular.columns import FloatArray

# Timestamps are trusted if this fraction of their steps is within the tolerance of the declared period.
_MIN_CONSISTENT_FRACTION, _STEP_TOLERANCE_PU = 0.9, 0.1
_MAX_ROUNDING_PU = 0.25  # Of the declared period; a larger deviation is a pause or a rate change.


def compute_sample_times(timestamps: FloatArray, header: ComtradeHeader) -> FloatArray:
    """Compute the sample times. Rates take precedence: timestamps are rounded, and often absent or wrong.

    Args:
        timestamps: In ticks, shape (samples,), with NaN where missing.
        header: The record's header.

    Returns:
        Seconds from the first sample, shape (samples,).

    Raises:
        InputError: The times are undefined, or not strictly increasing.
    """
    has_rates = all(header.rates_hz)
    # An extreme rate or multiplier overflows here, and is rejected below.
    with np.errstate(all="ignore"):
        time_s = _integrate_rates(timestamps, header) if has_rates else _scale_timestamps(timestamps, header)
        is_increasing = (time_s[1:] > time_s[:-1]) & np.isfinite(time_s[1:])
    if not is_increasing.all():
        source = "sample rate" if has_rates else "timestamp"
        sample_number = is_increasing.argmin() + 2
        raise InputError(f"by its {source}, sample {sample_number} is not later than the previous sample")
    return time_s


def _scale_timestamps(timestamps: FloatArray, header: ComtradeHeader) -> FloatArray:
    if not header.tick_s > 0:
        raise InputError(f"the sample rate is 0, and the timestamp unit is {header.tick_s:g} s")
    is_valid = np.isfinite(timestamps)
    if not is_valid.all():
        raise InputError(f"the sample rate is 0, and sample {is_valid.argmin() + 1} has no timestamp")
    return (timestamps - timestamps[0]) * header.tick_s


def _integrate_rates(timestamps: FloatArray, header: ComtradeHeader) -> FloatArray:
    time_s = np.arange(header.sample_count, dtype=np.float64)
    start = 0
    for rate_hz, end in zip(header.rates_hz, header.segment_ends, strict=True):
        # A segment's last sample lasts a full period, so its rate also times the next segment's first.
        segment = time_s[start + 1 : end + 1]
        segment -= start
        segment /= rate_hz
        segment += time_s[start]
        start = end
    overrun_s = (timestamps[-1] - timestamps[0]) * header.tick_s - time_s[-1]
    if len(header.rates_hz) > 1 or overrun_s > 0.5 / header.rates_hz[0]:
        corrections_s = _compute_step_corrections(np.diff(time_s), np.diff(timestamps) * header.tick_s)
        time_s[1:] += np.cumsum(corrections_s)
    return time_s


def _compute_step_corrections(declared_steps_s: FloatArray, timestamp_steps_s: FloatArray) -> FloatArray:
    """Correct steps where the recorder paused or changed its rate early; only timestamps show them."""
    excess_s = timestamp_steps_s - declared_steps_s
    consistent_count = np.count_nonzero(abs(excess_s) < _STEP_TOLERANCE_PU * declared_steps_s)
    is_trusted = (timestamp_steps_s > 0).all() and consistent_count > _MIN_CONSISTENT_FRACTION * len(excess_s)
    exceeds_rounding = abs(excess_s) > _MAX_ROUNDING_PU * declared_steps_s
    return np.where(is_trusted & exceeds_rounding, excess_s, 0)
