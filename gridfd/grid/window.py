"""The five-cycle window around a fault inception, on the same time grid for every recorder."""

import numpy as np
from numpy.typing import NDArray

SAMPLES_PER_CYCLE = 20
SAMPLES = 100
ONSET = 50  # index of the inception
VOLTAGES, CURRENTS = slice(0, 3), slice(3, 6)  # the channel order is Va Vb Vc Ia Ib Ic

_MAX_CENTROID_OFFSET_STEPS = 0.1  # samples centred further from a grid point would distort the waveform


def cut_window(time_s: NDArray, signals: NDArray, onset_s: float, frequency_hz: float) -> NDArray:
    """Resample signals to the window grid, with the inception at index `ONSET`.

    The kernel is a triangle as wide as the coarser of the two grids, so it interpolates records with a low
    sample rate and low-pass filters those with a high one.

    Args:
        time_s: (samples,) sample times.
        signals: (..., samples), NaN at gaps.
        onset_s: Inception time.
        frequency_hz: Line frequency.

    Returns:
        (..., SAMPLES) float32; NaN outside the record and where too few samples surround a grid point.
    """
    positions = (time_s - onset_s) * frequency_hz * SAMPLES_PER_CYCLE + ONSET
    in_range = (positions > -3) & (positions < SAMPLES + 2)
    if in_range.sum() < 2:
        return np.full((*signals.shape[:-1], SAMPLES), np.nan, np.float32)
    positions = positions[in_range]
    kernel_width = np.clip(np.median(np.diff(positions)), 1.0, SAMPLES_PER_CYCLE / 6)
    offsets = positions[:, None] - np.arange(SAMPLES)
    weights = np.maximum(1 - abs(offsets) / kernel_width, 0)
    values = signals.compress(in_range, -1).reshape(-1, len(positions))
    observed = np.isfinite(values)
    if observed.all():
        observed = observed[:1]  # broadcast one row
    else:
        values = np.where(observed, values, 0)
    weight_sums, value_sums = observed @ weights, values @ weights
    is_centred = abs(observed @ (weights * offsets)) < _MAX_CENTROID_OFFSET_STEPS * weight_sums
    window = np.divide(value_sums, weight_sums, out=np.full_like(value_sums, np.nan), where=is_centred)
    return window.reshape(*signals.shape[:-1], SAMPLES).astype(np.float32)
