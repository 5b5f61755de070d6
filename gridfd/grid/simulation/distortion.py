"""Distortions that distinguish field recordings from the waveforms of a symmetrical circuit."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import fftconvolve, iirpeak, lfilter

from gridfd.grid.simulation.presets import draw_log_uniform
from gridfd.grid.simulation.recorder import extend_steady_state
from gridfd.grid.simulation.transient import STEPS_PER_CYCLE
from gridfd.grid.window import CURRENTS, VOLTAGES

_HARMONICS = np.array([1, 3, 5, 7])[:, None, None]  # order 1 models unbalance
_PHASE_ANGLES_RAD = 2 * np.pi * (np.arange(STEPS_PER_CYCLE) / STEPS_PER_CYCLE - np.arange(3)[:, None] / 3)
_CVT_PROBABILITY, _LINE_TO_LINE_VT_PROBABILITY = 0.3, 0.06


def add_distortion(signals: NDArray, rng: Generator) -> NDArray:
    """Return waveforms with one installation's VT response, phase coupling, unbalance and harmonics.

    A capacitive VT is tuned to the line frequency and lags a step. Coupling comes from untransposed and
    parallel lines. Line-to-line VTs measure no zero sequence.

    Args:
        signals: (cases, 2, 6, steps) simulated waveforms.
        rng: Source of the distortion parameters.
    """
    steady = extend_steady_state(signals)
    change = signals - steady
    if rng.random() < _CVT_PROBABILITY:
        cvt_filter = iirpeak(1, draw_log_uniform(rng, 0.1, 1), fs=STEPS_PER_CYCLE)
        change[:, :, VOLTAGES] = lfilter(*cvt_filter, change[:, :, VOLTAGES])
    coupling = np.kron(np.diag([0.5, 1]), rng.normal(0, draw_log_uniform(rng, 0.002, 0.03), (3, 3)))
    distorted = steady + change + coupling @ change

    for rows, max_unbalance_pu, max_harmonic_pu in ((VOLTAGES, 0.02, 0.04), (CURRENTS, 0.7, 0.3)):
        unbalance_pu = draw_log_uniform(rng, 0.002, max_unbalance_pu)
        levels_pu = np.array([unbalance_pu] + 3 * [draw_log_uniform(rng, 0.001, max_harmonic_pu)])
        amplitudes = levels_pu[:, None, None] * rng.normal(0, 1, (len(_HARMONICS), 3, 1))
        angles_rad = _HARMONICS * _PHASE_ANGLES_RAD + rng.uniform(0, 2 * np.pi, amplitudes.shape)
        cycle = (amplitudes * np.cos(angles_rad)).sum(0)
        peaks = steady[:, :, rows, :STEPS_PER_CYCLE].max(-1, keepdims=True)
        distorted[:, :, rows] += peaks * cycle[:, np.arange(signals.shape[-1]) % STEPS_PER_CYCLE]
    distorted[:, :, CURRENTS] *= signals[:, :, CURRENTS] != 0  # an open pole carries no current
    if rng.random() < _LINE_TO_LINE_VT_PROBABILITY:
        distorted[:, :, VOLTAGES] -= distorted[:, :, VOLTAGES].mean(2, keepdims=True)
    return distorted


def apply_cosine_filter(signals: NDArray) -> NDArray:
    """Filter (cases, 2, 6, steps) waveforms like a relay's report: no DC, one cycle of rise time."""
    steady = extend_steady_state(signals)
    taps = np.cos(_PHASE_ANGLES_RAD[0]) * 2 / STEPS_PER_CYCLE
    return steady + fftconvolve(signals - steady, taps[None, None, None], axes=-1)[..., : signals.shape[-1]]


def remove_transients(signals: NDArray, start: int) -> NDArray:
    """Return the waveforms that a phasor-domain program would give: a step to the second fault cycle.

    Args:
        signals: (..., steps) simulated waveforms.
        start: Step of the event.
    """
    steady, steps = extend_steady_state(signals), np.arange(signals.shape[-1])
    carrier = np.exp(2j * np.pi * steps / STEPS_PER_CYCLE)
    second_cycle = slice(start + STEPS_PER_CYCLE, start + 2 * STEPS_PER_CYCLE)
    phasors = 2 * ((signals - steady)[..., second_cycle] / carrier[second_cycle]).mean(-1, keepdims=True)
    return steady + (phasors * carrier).real * (steps > start)


def apply_ring_down(voltages: NDArray, start: int, rng: Generator) -> None:
    """Overwrite voltages with the decaying oscillation of a de-energized line with shunt reactors.

    Args:
        voltages: (3, steps); modified in place.
        start: Step at which the line is de-energized.
        rng: Source of the natural frequency and the damping.
    """
    angles_rad = 2 * np.pi * np.arange(voltages.shape[-1] - start) / STEPS_PER_CYCLE
    last_cycle = voltages[:, start - STEPS_PER_CYCLE : start]
    phasors = 2 * (last_cycle * np.exp(-1j * _PHASE_ANGLES_RAD[0])).mean(-1, keepdims=True)
    poles = 1j * rng.uniform(0.6, 1, 1) * rng.normal(1, 0.03, (3, 1)) - 1 / draw_log_uniform(rng, 10, 300)
    voltages[:, start:] = (phasors * np.exp(poles * angles_rad)).real


def add_anomaly(signals: NDArray, start: int, rng: Generator) -> None:
    """Add a disturbance that is not a short circuit: a blown VT fuse, a surge or a single-phase load step.

    Args:
        signals: (2, 6, steps) waveforms of one case; modified in place.
        start: Step of the event.
        rng: Source of the type and size.
    """
    phase, affected = rng.integers(3), signals[..., start:]
    anomaly = rng.choice(["blown fuse", "surge", "load step"], p=[0.1, 0.5, 0.4])
    if anomaly == "blown fuse":
        affected[:, phase] *= rng.uniform(0, 0.15)
    elif anomaly == "surge":
        angles_rad = 2 * np.pi * np.arange(affected.shape[-1]) / STEPS_PER_CYCLE
        surge = np.sin(angles_rad * rng.uniform(5, 30)) * np.exp(-angles_rad / rng.uniform(0.05, 0.5))
        peaks = abs(signals).max(-1, keepdims=True)
        affected += peaks * rng.normal(0, rng.uniform(0.05, 0.6), (6, 1)) * surge
    else:
        affected[:, CURRENTS.start + phase] *= 1 + rng.uniform(-0.06, 0.06)
