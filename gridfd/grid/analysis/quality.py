"""Detection of recorder artifacts and wiring errors, which would otherwise be classified as faults."""

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.analysis import signals
from gridfd.grid.analysis.signals import MIN_DIVISOR, compute_peak, compute_peak_to_peak
from gridfd.grid.window import SAMPLES_PER_CYCLE

_MAX_VALID_MAGNITUDE = 1e15  # some programs mark a gap with their largest number
_MAX_DROPOUT_CYCLES = 3  # shorter than any reclosing dead time
_NOISE_FLOOR_PU = 0.05  # of the peak; anything smaller may be noise on a de-energized line
_CONSTANT_PU = 1e-6  # of the largest phase; anything smaller is rounding error
_MAGNITUDE_SAMPLE_COUNT, _QUANTUM_SAMPLE_COUNT = 500, 100_000  # suffice for these estimates
_STEADY_SEARCH_STEPS = 8 * SAMPLES_PER_CYCLE
_MAX_SPIKE_PERIOD_CYCLES = 0.1  # at a longer sample period, a spike is indistinguishable from a fault
_MAX_NOISE_QUANTA = 6.5  # peak-to-peak, in quantization steps
_MIN_SPIKE_PU, _MIN_SPIKE_RATIO = 0.3, 3  # of the typical magnitude; times the neighbours' residuals
_STEADY_TOLERANCE_PU = 0.1  # phasor change between consecutive cycles
_MIN_SYMMETRY_PU, _MAX_RESIDUAL_PU = 0.7, 0.3  # smallest phase and phase sum of a balanced set
_MIN_ROTATION_SINE = 0.6  # of the angles between the phases; a balanced set has 0.87
_MIN_MEDIAN_PHASE_PU = 0.5  # of the largest phase; one live phase has no rotation


def mask_out_of_range(analog: NDArray) -> tuple[NDArray, NDArray]:
    """Return (channels, samples) values with NaN for out-of-range ones, and their count per channel."""
    peak = max(np.fmax.reduce(analog, None, initial=0), -np.fmin.reduce(analog, None, initial=0))
    if peak <= _MAX_VALID_MAGNITUDE:
        return analog, np.zeros(len(analog), int)
    out_of_range = abs(analog) > _MAX_VALID_MAGNITUDE
    return np.where(out_of_range, np.nan, analog), out_of_range.sum(1)


def mask_outliers(samples: NDArray, period_cycles: float) -> int:
    """Overwrite out-of-range values, dropouts and single-sample spikes with NaN.

    Args:
        samples: (6, samples) voltages and currents; modified in place.
        period_cycles: Sample period.

    Returns:
        The number of overwritten values.
    """
    magnitudes = np.nan_to_num(abs(samples[:, :: samples.shape[-1] // _MAGNITUDE_SAMPLE_COUNT + 1]))
    noise_floors = np.repeat(_NOISE_FLOOR_PU * np.percentile(magnitudes.reshape(2, -1), 99, axis=1), 3)
    is_dropout = _find_dropouts(samples, noise_floors, period_cycles) & np.isfinite(samples)
    is_invalid = (abs(samples) > _MAX_VALID_MAGNITUDE) | is_dropout
    samples[is_invalid] = np.nan
    outlier_count = int(is_invalid.sum())
    if period_cycles < _MAX_SPIKE_PERIOD_CYCLES:
        thresholds = np.maximum(noise_floors, _MIN_SPIKE_PU * np.percentile(magnitudes, 75, axis=1))
        for channel, threshold in zip(samples, thresholds, strict=True):
            spike_indices = _find_spikes(channel, threshold, 2 * np.pi * period_cycles)
            channel[spike_indices] = np.nan
            outlier_count += len(spike_indices)
    return outlier_count


def _find_dropouts(samples: NDArray, noise_floors: NDArray, period_cycles: float) -> NDArray:
    """Return a (samples,) mask of the short interior intervals in which every channel is exactly 0."""
    is_zero = ~((samples > 0) | (samples < 0)).any(0)
    edges = (np.flatnonzero(np.diff(is_zero)) + 1)[int(is_zero[0]) :]
    starts, ends = edges[:-1:2], edges[1::2]
    is_dropout = (ends - starts) * period_cycles < _MAX_DROPOUT_CYCLES
    is_dropout &= (abs(samples[:, ends]) > noise_floors[:, None]).any(0)
    transitions = np.zeros(len(is_zero), int)
    transitions[starts[is_dropout]] = 1
    transitions[ends[is_dropout]] = -1
    return transitions.cumsum() > 0


def _find_spikes(channel: NDArray, threshold: float, period_rad: float) -> NDArray:
    """Return the indices of samples that deviate from the sinusoid through their four neighbours."""
    residuals = channel[1:-1] - (channel[:-2] + channel[2:]) / (2 * np.cos(period_rad))
    indices = np.flatnonzero(abs(residuals[2:-2]) > threshold) + 2
    leakage = residuals[indices] / (2 * np.cos(period_rad))
    background = abs(residuals[indices - 2]) + abs(residuals[indices - 1] + leakage)
    background = background + abs(residuals[indices + 1] + leakage) + abs(residuals[indices + 2])
    return indices[abs(residuals[indices]) > _MIN_SPIKE_RATIO * background] + 1


def is_quantization_noise(samples: NDArray) -> bool:
    """Return whether (3, samples) values span only a few quantization steps of the converter."""
    increments = abs(np.diff(samples[:, :_QUANTUM_SAMPLE_COUNT]))
    quantum = np.fmin.reduce(increments, None, where=increments > 0, initial=np.inf)
    peak_to_peak = compute_peak(compute_peak_to_peak(samples, 1))
    return bool(np.isfinite(quantum) and peak_to_peak <= _MAX_NOISE_QUANTA * quantum)


def find_dead_phases(samples: NDArray, quantity: str) -> NDArray:
    """Return a (3,) mask of the phases without a signal, although the others start energized.

    One phase can carry all the current of an unloaded line, so currents are compared with the median
    phase. No fault leaves voltage on only one phase, so voltages are compared with the largest.

    Args:
        samples: (3, steps).
        quantity: "V" or "A".
    """
    amplitudes = compute_peak_to_peak(signals.split_cycles(samples), -1)
    maxima = compute_peak(amplitudes, 1)
    initial = np.nan_to_num(np.fmin.reduce(amplitudes[:, :2], 1))
    reference = initial.max() if quantity == "V" else np.median(initial)
    is_negligible = (maxima <= _NOISE_FLOOR_PU * reference) & (reference > 0)
    is_constant = (maxima <= _CONSTANT_PU * initial.max()) & (initial.max() > 0)
    return is_negligible | is_constant | np.isnan(samples).all(1) | (not maxima.any())


def find_steady_phasors(samples: NDArray) -> NDArray:
    """Return the first steady (3,) phasors in the first 8 cycles of (3, steps) samples, or zeros."""
    phasors = signals.compute_cycle_phasors(samples[:, :_STEADY_SEARCH_STEPS])
    changes = abs(np.diff(phasors))
    is_complete = np.isfinite(changes).sum(0) == np.isfinite(samples).any(1).sum()
    is_steady = compute_peak(changes, 0) < _STEADY_TOLERANCE_PU * compute_peak(phasors[:, 1:], 0)
    cycles = np.flatnonzero(is_complete & is_steady)
    return np.nan_to_num(phasors[:, cycles[0]]) if len(cycles) else np.zeros(3, complex)


def find_reversed_phase(phasors: NDArray) -> int | None:
    """Return the index of the phase whose negation balances (3,) phasors, or None."""
    magnitudes = abs(phasors)
    residuals = abs(phasors.sum() - 2 * phasors)
    has_equal_magnitudes = magnitudes.min() > _MIN_SYMMETRY_PU * magnitudes.max()
    becomes_balanced = residuals.min() < _MAX_RESIDUAL_PU * magnitudes.mean()
    return int(residuals.argmin()) if has_equal_magnitudes and becomes_balanced else None


def detect_rotation(phasors: NDArray) -> int:
    """Return the phase rotation of (3,) phasors: 1 for A-B-C, -1 for A-C-B, 0 if too unbalanced."""
    products = phasors * np.roll(phasors, -1).conj()
    mean_sine = products.imag.sum() / max(abs(products).sum(), MIN_DIVISOR)
    _, median, maximum = np.sort(abs(phasors))
    is_balanced = abs(mean_sine) > _MIN_ROTATION_SINE and median > _MIN_MEDIAN_PHASE_PU * maximum
    return int(np.sign(mean_sine)) if is_balanced else 0
