"""Estimation of the system frequency from the waveforms; a header often holds only a factory default."""

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.analysis.signals import MIN_DIVISOR

_NOMINAL_HZ = np.array([16.7, 25, 50, 60, 400])
_CANDIDATE_HZ = np.append(np.arange(14.0, 100), 400)
_NOMINAL_TOLERANCE_PU = 0.045
_MIN_SAMPLE_RATE_HZ = 180  # slower sections of a record hold trends, not waveforms
_SHORT_SPAN_S, _LONG_SPAN_S = 0.07, 0.2  # the short span is conclusive only within 1 Hz of 50 or 60 Hz
_MIN_SPAN_SAMPLES, _MAX_SPAN_SAMPLES = 8, 400
_MIN_PURITY, _MIN_MAINS_PURITY = 0.8, 0.35  # fraction of the power; 50 and 60 Hz need less evidence
_MIN_ACTIVITY_PU = 0.3  # of the steepest slope; marks where an initially de-energized line becomes live
_MIN_SPAN_CYCLES, _MIN_SAMPLES_PER_CYCLE = 1.2, 3  # with fewer, a drift or an alias fits equally well
_MAX_STEADY_RESIDUAL, _MAX_STEADY_CYCLES = 0.01, 10


def estimate_coarse_frequency(time_s: NDArray, signals: NDArray) -> float | None:
    """Estimate the dominant frequency to 1 Hz, rounded to a nominal frequency if one is close.

    The start of the record has priority, because a de-energized line oscillates at its natural frequency.

    Args:
        time_s: (samples,) sample times.
        signals: (channels, samples), NaN at gaps.

    Returns:
        The frequency in Hz, or None if no channel is sinusoidal.
    """
    indices = np.flatnonzero(np.diff(time_s) < 1 / _MIN_SAMPLE_RATE_HZ)
    if len(indices) < _MIN_SPAN_SAMPLES or not len(signals):
        return None
    frequency_hz, purity = _find_spectral_peak(time_s, signals, indices, _SHORT_SPAN_S)
    if purity < _MIN_PURITY or frequency_hz not in (49, 50, 51, 59, 60, 61):
        frequency_hz, purity = _find_spectral_peak(time_s, signals, indices, _LONG_SPAN_S)
    if purity < _MIN_PURITY:
        activity = np.nan_to_num(abs(np.diff(signals[:, indices]))).max(0)
        active_indices = indices[(activity >= _MIN_ACTIVITY_PU * activity.max()).argmax() :]
        active_hz, active_purity = _find_spectral_peak(time_s, signals, active_indices, _LONG_SPAN_S)
        if active_purity > purity:
            frequency_hz, purity = active_hz, active_purity
    nominal_hz = float(_NOMINAL_HZ[abs(_NOMINAL_HZ - frequency_hz).argmin()])
    if abs(frequency_hz / nominal_hz - 1) < _NOMINAL_TOLERANCE_PU:
        frequency_hz = nominal_hz
    min_purity = _MIN_MAINS_PURITY if frequency_hz in (50, 60) else _MIN_PURITY
    return None if purity < min_purity else frequency_hz


def _find_spectral_peak(time_s: NDArray, signals: NDArray, indices: NDArray, span_s: float) -> tuple:
    """Return the dominant frequency in Hz and its fraction of the power in the purest channel."""
    indices = indices[: np.searchsorted(time_s[indices], time_s[indices[0]] + span_s)]
    indices = indices[:: max(len(indices) // _MAX_SPAN_SAMPLES, 1)]
    observed = np.isfinite(signals[:, indices])
    counts = np.maximum(observed.sum(1, keepdims=True), 1)
    values = np.where(observed, signals[:, indices], 0)
    values /= np.maximum(abs(values).max(1, keepdims=True), MIN_DIVISOR)
    values = (values - values.sum(1, keepdims=True) / counts) * observed
    elapsed_s = time_s[indices] - time_s[indices[0]]
    angles_rad = (2 * np.pi * elapsed_s[:, None] * _CANDIDATE_HZ).astype(np.float32)
    power = (values @ np.cos(angles_rad)) ** 2 + (values @ np.sin(angles_rad)) ** 2
    purity = 2 * power / np.maximum(counts * (values**2).sum(1, keepdims=True), MIN_DIVISOR)
    purity *= _CANDIDATE_HZ * elapsed_s[-1] > _MIN_SPAN_CYCLES
    purity *= _MIN_SAMPLES_PER_CYCLE * _CANDIDATE_HZ * elapsed_s[-1] < len(indices)
    peak_index = (purity**4).sum(0).argmax()
    return float(_CANDIDATE_HZ[peak_index]), float(purity[:, peak_index].max())


def refine_frequency(phasors: NDArray, coarse_hz: float) -> float:
    """Refine a frequency estimate from the phase advance per cycle in the first steady-state cycles.

    Args:
        phasors: (groups, 3, cycles), computed at `coarse_hz`.
        coarse_hz: Initial estimate; returned unchanged if no cycle is steady.
    """
    pairs = np.where(np.isnan(np.diff(phasors)), 0, np.stack([phasors[..., :-1], phasors[..., 1:]]))
    correlation = (pairs[1] * pairs[0].conj()).sum(1)
    energy = (abs(pairs) ** 2).sum((0, 2)) / 2
    residual = 1 - abs(correlation) / np.maximum(energy, MIN_DIVISOR)
    is_steady = residual < _MAX_STEADY_RESIDUAL
    is_selected = is_steady & (is_steady.cumsum(-1) <= _MAX_STEADY_CYCLES)
    weights = is_selected / (residual + 1e-6) ** 2
    if not weights.any():
        return coarse_hz
    advance_rad = float(np.average(np.angle(correlation), weights=weights))
    return coarse_hz * (1 + advance_rad / (2 * np.pi))
