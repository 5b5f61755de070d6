"""Resampling to a uniform grid by sinusoidal interpolation at the line frequency."""

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.window import SAMPLES_PER_CYCLE

# Two samples determine a sinusoid only if well under half a cycle apart. Relays store as few as 4 per cycle.
MAX_GAP_CYCLES = 0.27
_MAX_OVERSAMPLING = 6
_MAX_EXTRAPOLATION_RAD = 1e-4  # allows for rounding at the first and the last sample
_BATCH_VALUE_COUNT = 2**20


def interpolate_sinusoid(time_s: NDArray, signals: NDArray, query_s: NDArray, frequency_hz: float) -> NDArray:
    """Evaluate the sinusoid through the two samples around each query time; exact for the fundamental.

    Args:
        time_s: (samples,) sample times.
        signals: (..., samples), NaN at gaps.
        query_s: (queries,) times to evaluate.
        frequency_hz: Line frequency.

    Returns:
        (..., queries); NaN where the two samples are more than `MAX_GAP_CYCLES` apart.
    """

    def compute_weights(left: NDArray, right: NDArray) -> tuple[NDArray, NDArray]:
        left_rad = (2 * np.pi * frequency_hz * (query_s - time_s[left])).astype(np.float32)
        right_rad = (2 * np.pi * frequency_hz * (time_s[right] - query_s)).astype(np.float32)
        gap_rad = left_rad + right_rad
        is_bracketed = (np.minimum(left_rad, right_rad) > -_MAX_EXTRAPOLATION_RAD) & (gap_rad > 0)
        divisor = np.where(is_bracketed & (gap_rad < 2 * np.pi * MAX_GAP_CYCLES), np.sin(gap_rad), np.nan)
        return np.sin(right_rad) / divisor, np.sin(left_rad) / divisor

    last = len(time_s) - 1
    rows = signals.reshape(-1, len(time_s))
    indices = np.arange(len(time_s), dtype=np.int32)
    right = np.searchsorted(time_s, query_s).clip(1, last)
    gapless_weights = compute_weights(right - 1, right)
    values = np.empty((len(rows), len(query_s)), signals.dtype)
    batch_size = max(_BATCH_VALUE_COUNT // len(time_s), 1)
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        missing = np.isnan(batch)
        if missing.any():
            before = np.maximum.accumulate(np.where(missing, 0, indices), -1).take(right - 1, -1)
            after = np.minimum.accumulate(np.where(missing, last, indices)[:, ::-1], -1)
            after = after.take(last - right, -1)
            weights = compute_weights(before, after)
            left_values, right_values = (np.take_along_axis(batch, side, -1) for side in (before, after))
        else:
            weights = gapless_weights
            left_values, right_values = batch.take(right - 1, -1), batch.take(right, -1)
        left_values *= weights[0]
        right_values *= weights[1]
        np.add(left_values, right_values, out=values[start : start + batch_size])
    return values.reshape(*signals.shape[:-1], len(query_s))


def resample_uniformly(time_s: NDArray, signals: NDArray, frequency_hz: float) -> tuple[NDArray, NDArray]:
    """Resample at the multiple of `SAMPLES_PER_CYCLE` that is closest to the recorder's sample rate.

    Args:
        time_s: (samples,) sample times.
        signals: (..., samples), NaN at gaps.
        frequency_hz: Line frequency.

    Returns:
        The (points,) grid times in seconds and the (..., points) values.
    """
    step_s = 1 / (frequency_hz * SAMPLES_PER_CYCLE)
    step_s /= np.clip(round(step_s / np.median(np.diff(time_s))), 1, _MAX_OVERSAMPLING)
    grid_s = time_s[0] + step_s * np.arange(int((time_s[-1] - time_s[0]) / step_s) + 1)
    return grid_s, interpolate_sinusoid(time_s, signals, grid_s, frequency_hz)
