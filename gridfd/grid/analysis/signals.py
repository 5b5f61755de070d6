"""NaN-aware array operations on sampled waveforms."""

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.window import SAMPLES_PER_CYCLE as CYCLE

MIN_DIVISOR = 1e-300  # avoids division by zero at any physical scale
_DFT_KERNEL = np.exp(-2j * np.pi * np.arange(CYCLE) / CYCLE) * 2 / CYCLE


def compute_peak(values: NDArray, axis: int | None = None) -> NDArray:
    """Return the maximum absolute value, ignoring NaN; 0 if all values are NaN.

    Args:
        values: Real or complex array.
        axis: Axis to reduce; None reduces all.
    """
    return np.fmax.reduce(abs(values), axis, initial=0)


def compute_peak_to_peak(values: NDArray, axis: int) -> NDArray:
    """Return the maximum minus the minimum, ignoring NaN.

    Args:
        values: Real array.
        axis: Axis to reduce.
    """
    return np.fmax.reduce(values, axis) - np.fmin.reduce(values, axis)


def split_cycles(samples: NDArray) -> NDArray:
    """Reshape (..., steps) to (..., cycles, SAMPLES_PER_CYCLE), dropping an incomplete last cycle."""
    cycle_count = samples.shape[-1] // CYCLE
    return samples[..., : cycle_count * CYCLE].reshape(*samples.shape[:-1], cycle_count, CYCLE)


def compute_cycle_phasors(samples: NDArray) -> NDArray:
    """Return the (..., cycles) peak phasors of (..., steps) samples; NaN for a cycle with a gap."""
    components = split_cycles(samples) @ _DFT_KERNEL.view(float).reshape(-1, 2)
    return components.view(complex)[..., 0]


def compute_running_mean(values: NDArray, start: int, stop: int, min_count: int = 1) -> NDArray:
    """Average the finite values in `[step + start, step + stop)` at every step.

    Args:
        values: (..., steps), non-negative or NaN.
        start: Offset of the first step of the averaging window.
        stop: Offset of the step after its last.
        min_count: Number of finite values below which the result is NaN.
    """
    padding = max(abs(start), abs(stop))
    step_count = values.shape[-1]
    observed = np.isfinite(values)
    sums = np.zeros((2, *values.shape[:-1], step_count + 2 * padding + 1))
    sums[..., padding + 1 : -padding] = np.where(observed, values, 0), observed
    np.cumsum(sums, -1, out=sums)
    stop_sums = sums[..., padding + stop :][..., :step_count]
    total, count = stop_sums - sums[..., padding + start :][..., :step_count]
    return total.clip(0) / np.where(count >= min_count, count, np.nan)


def forward_fill(values: NDArray) -> NDArray:
    """Replace each NaN with the previous value along the last axis."""
    indices = np.where(np.isnan(values), 0, np.arange(values.shape[-1]))
    return np.take_along_axis(values, np.maximum.accumulate(indices, -1), -1)
