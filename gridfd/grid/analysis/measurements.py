"""Fault measurements: phasors, sequence components, direction, peak currents and sag depth."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.analysis.preprocessing import BayWaveforms
from gridfd.grid.analysis.segmentation import Disturbance
from gridfd.grid.analysis.signals import compute_peak, compute_running_mean
from gridfd.grid.window import CURRENTS, VOLTAGES
from gridfd.grid.window import SAMPLES_PER_CYCLE as CYCLE

FaultDirection = Literal["forward", "reverse"]

_MAX_FAULT_CYCLES = 4
_SETTLING_CYCLES = 1.25  # of line oscillations and voltage transformer transients
_OFFSET_TERM_CYCLES = [0.6, 0.95, 1.7]  # spans that separate a constant, a ramp, a parabola from a sinusoid
_ENERGIZED_PU, _MIN_POLARIZING_PU, _STIFF_SOURCE_PU = 0.3, 0.03, 0.02  # of the nominal voltage
_MIN_CURRENT_CHANGE_PU, _STRONG_CURRENT_CHANGE_PU = 0.05, 0.3  # of the fault current
_MIN_ENERGY_PU, _DECISIVE_ENERGY_PU = 0.1, 0.6  # incremental energy, normalized by the RMS increments
_MIN_V0_PU, _MIN_V0_TO_V2_RATIO = 0.1, 10  # identify a ground fault without solid grounding
_MAX_FORWARD_LAG_DEG, _MIN_REVERSE_LAG_DEG = 70, 115  # of I0 behind -V0 in such a fault
# Expected lag of the current behind the fault voltage, the pre-fault voltage and the voltage sag.
_FAULT_LAG_DEG, _PREFAULT_LAG_DEG, _SOURCE_LAG_DEG = 60, 45, 75
_MIN_COSINE, _MIN_SOURCE_COSINE = 0.4, 0.9  # of the deviation from that lag
_MIN_LIVE_PHASE_PU = 0.5  # of the highest pre-fault phase voltage
_GUARD_STEPS = 5  # allows for errors in the time of a change
_GUARD_CYCLES = _GUARD_STEPS / CYCLE
_MIN_FIT_CYCLES, _PREFERRED_FIT_CYCLES = 0.5, 1.25  # the transient is skipped only beyond the preferred span
_MIN_FIT_SAMPLES = 4
_MIN_FIT_COVERAGE, _MIN_RMS_COVERAGE = 0.4, 0.9  # fraction of observed samples


def build_sequence_matrix(rotation: int) -> NDArray:
    """Return the (3, 3) matrix from phases A, B, C to phase A's zero, positive and negative sequence."""
    return np.exp(2j * np.pi / 3) ** ((rotation or 1) * np.outer([0, 1, 2], [0, 1, 2])) / 3


@dataclass(frozen=True, eq=False)
class FaultSegment:
    """The cycles around a fault inception. Phasors are RMS, with angles referred to the inception.

    Attributes:
        time_cycles: (samples,), relative to the inception.
        samples: (6, samples), in volts and amperes.
        steady_cycles: Duration within the segment for which the fault did not change.
        rotation: As in `BayWaveforms`.
        has_zero_sequence_voltage: False for line-to-line voltages.
    """

    time_cycles: NDArray
    samples: NDArray
    steady_cycles: float
    rotation: int
    has_zero_sequence_voltage: bool

    @classmethod
    def from_waveforms(cls, waveforms: BayWaveforms, fault: Disturbance, end_step: int) -> FaultSegment:
        """Join the pre-fault cycles to the first cycles of the developed fault.

        Args:
            waveforms: The bay's waveforms.
            fault: The fault's disturbance.
            end_step: Step of the next change in the waveforms.
        """
        inception = fault.inception_step
        start = inception + (fault.developed_step - inception) // CYCLE * CYCLE
        before = waveforms.slice_samples(inception - 2 * CYCLE - _GUARD_STEPS, inception)
        after = waveforms.slice_samples(start, min(end_step, start + _MAX_FAULT_CYCLES * CYCLE))
        time_cycles = np.arange(-before.shape[-1], after.shape[-1]) / (waveforms.oversampling * CYCLE)
        steady_cycles = after.shape[-1] / (waveforms.oversampling * CYCLE) - _GUARD_CYCLES
        is_line_to_line = waveforms.voltage_group and waveforms.voltage_group.is_line_to_line
        samples = np.concatenate([before, after], 1)
        return cls(time_cycles, samples, steady_cycles, waveforms.rotation, not is_line_to_line)

    @cached_property
    def _samples_and_derivatives(self) -> NDArray:
        period_rad = 2 * np.pi * (self.time_cycles[1] - self.time_cycles[0])
        derivatives = np.full_like(self.samples, np.nan)
        derivatives[:, 1:-1] = (self.samples[:, 2:] - self.samples[:, :-2]) / (2 * np.sin(period_rad))
        return np.concatenate([self.samples, derivatives])

    def fit_phasors(self, start: float, stop: float) -> NDArray:
        """Fit a sinusoid and a polynomial offset by least squares, tapered to reject line oscillations.

        A derivative's phasor is j times the channel's only for a pure sinusoid. DC offsets and the
        subsynchronous oscillation of a series capacitor leak into both, exactly as they leak into the
        voltage across an inductance.

        Args:
            start: Start of the fitted interval, in cycles from the inception.
            stop: End of the interval.

        Returns:
            (12,) phasors of the channels, then of their derivatives per radian; NaN with too few samples.
        """
        in_span = (self.time_cycles >= start) & (self.time_cycles < stop)
        cycles = self.time_cycles[in_span]
        values = self._samples_and_derivatives[:, in_span]
        span = stop - start
        term_count = int(np.searchsorted(_OFFSET_TERM_CYCLES, span))
        offset_basis = np.vander(cycles - (start + stop) / 2, term_count, increasing=True)
        basis = np.column_stack([np.cos(2 * np.pi * cycles), -np.sin(2 * np.pi * cycles), offset_basis])
        observed = np.isfinite(values)
        taper = np.sin(np.pi * (cycles - start) / span) ** np.clip(span - 1, 0, 1)
        weighted_basis = (observed * taper)[:, None] * basis.T
        gram = weighted_basis @ basis + 1e-9 * np.eye(basis.shape[1])
        terms = np.linalg.solve(gram, weighted_basis @ np.where(observed, values, 0)[..., None])[..., 0]
        period_cycles = self.time_cycles[1] - self.time_cycles[0]
        min_count = max(_MIN_FIT_COVERAGE * span / period_cycles, _MIN_FIT_SAMPLES)
        return np.where(observed.sum(1) >= min_count, (terms[:, 0] + 1j * terms[:, 1]) / np.sqrt(2), np.nan)

    def fit_settled_phasors(self, stop: float) -> NDArray:
        """Fit the fault's phasors up to `stop` cycles, skipping the initial transient where possible."""
        start = float(np.clip(stop - _PREFERRED_FIT_CYCLES, 0, _SETTLING_CYCLES))
        return self.fit_phasors(start, max(stop, _MIN_FIT_CYCLES))

    @cached_property
    def prefault_phasors(self) -> NDArray:
        """(12,), as returned by `fit_phasors`."""
        return self.fit_phasors(-2 - _GUARD_CYCLES, -_GUARD_CYCLES)

    @cached_property
    def fault_phasors(self) -> NDArray:
        """(12,), as returned by `fit_phasors`."""
        return self.fit_settled_phasors(self.steady_cycles)

    def compute_sequence_components(self, phasors: NDArray) -> NDArray:
        """Convert (12,) phasors to (V, I, dV, dI; zero, positive, negative sequence)."""
        return phasors.reshape(4, 3) @ build_sequence_matrix(self.rotation).T

    def find_direction(self, faulted_phases: NDArray) -> FaultDirection | None:
        """Return the direction relative to the CT polarity for a (3,) phase mask; None if undetermined."""
        voltage, current = self.fault_phasors[:6].reshape(2, 3)
        prefault_v = abs(self.prefault_phasors[VOLTAGES])
        nominal_v = max(compute_peak(prefault_v), compute_peak(voltage))
        if not nominal_v or not compute_peak(current) or np.isnan((voltage * current)[faulted_phases]).any():
            return None
        min_live_v = max(_ENERGIZED_PU * nominal_v, _MIN_LIVE_PHASE_PU * compute_peak(prefault_v))
        if np.fmin.reduce(prefault_v) > min_live_v:
            return self._find_incremental_direction(float(nominal_v))
        if compute_peak(voltage) > _MIN_POLARIZING_PU * nominal_v:  # no pre-fault data: use the fault power
            return _compare_phase(voltage, current, _FAULT_LAG_DEG)
        return None

    def _find_incremental_direction(self, nominal_v: float) -> FaultDirection | None:
        """Determine the direction from the incremental (fault minus pre-fault) quantities.

        They originate at the fault, so the network on the other side can only absorb their energy. A series
        capacitor reverses the phasor criterion but not the energy criterion.
        """
        prefault = self.prefault_phasors
        change = self.fault_phasors - prefault
        (zero_v, _, negative_v), (zero_i, _, _) = self.compute_sequence_components(change)[:2]
        if abs(zero_v) > max(_MIN_V0_PU * nominal_v, _MIN_V0_TO_V2_RATIO * abs(negative_v)):
            # Not solidly grounded: a Petersen coil behind the recorder resembles a healthy line ahead of it.
            lag_deg = np.angle(-zero_v * zero_i.conj(), deg=True)
            if abs(lag_deg) > _MIN_REVERSE_LAG_DEG:
                return "reverse"
            return "forward" if -_MIN_REVERSE_LAG_DEG < lag_deg < _MAX_FORWARD_LAG_DEG else None
        in_first_cycle = (self.time_cycles >= 0) & (self.time_cycles < 1)
        carrier = np.sqrt(2) * np.exp(2j * np.pi * self.time_cycles[in_first_cycle])
        increments = np.nan_to_num(self.samples[:, in_first_cycle] - (prefault[:6, None] * carrier).real)
        rms_v, rms_a = np.sqrt((increments**2).reshape(2, -1).sum(1) / len(carrier))
        fault_current_a = compute_peak(self.fault_phasors[CURRENTS])
        if not rms_a > _MIN_CURRENT_CHANGE_PU * fault_current_a:
            return None
        change_v, change_i = change[VOLTAGES], change[CURRENTS]
        if rms_v < _STIFF_SOURCE_PU * nominal_v:  # no sag: polarize with the pre-fault voltage
            if rms_a > _STRONG_CURRENT_CHANGE_PU * fault_current_a:
                return _compare_phase(prefault[VOLTAGES], change_i, _PREFAULT_LAG_DEG)
            return None
        power_pu = (increments[VOLTAGES] * increments[CURRENTS]).sum(0) / (rms_v * rms_a)
        energy_pu = power_pu.cumsum().mean() * 2 * np.pi / len(carrier)
        phasor_direction = _compare_phase(-change_v, change_i, _SOURCE_LAG_DEG, _MIN_SOURCE_COSINE)
        if phasor_direction and abs(energy_pu) < _DECISIVE_ENERGY_PU:
            return phasor_direction
        if abs(energy_pu) < _MIN_ENERGY_PU:
            return None
        return "forward" if energy_pu < 0 else "reverse"


def _compare_phase(
    voltage: NDArray, current: NDArray, lag_deg: float, min_cosine: float = _MIN_COSINE
) -> FaultDirection | None:
    """Return "forward" if the current lags the voltage by about `lag_deg`, "reverse" if by 180° more."""
    power = np.nansum(voltage * np.conj(current) * np.exp(-1j * np.radians(lag_deg)))
    if not abs(power.real) > min_cosine * abs(power):
        return None
    return "forward" if power.real > 0 else "reverse"


def measure_extremes(waveforms: BayWaveforms, start: int, stop: int) -> tuple[NDArray, NDArray, float]:
    """Measure the highest currents and the deepest voltage sag of a fault.

    Args:
        waveforms: The bay's waveforms.
        start: Inception step.
        stop: Step at which the measurement ends; at least one cycle is used.

    Returns:
        The (3,) peak currents and (3,) maximum one-cycle RMS currents in amperes, and the sag depth from 0
        to 1. The depth is NaN if the line was de-energized or the record has no pre-fault data.
    """
    samples = waveforms.slice_samples(start, max(stop, start + CYCLE))
    cycle_length = CYCLE * waveforms.oversampling
    rms = np.sqrt(compute_running_mean(samples**2, 0, cycle_length, int(_MIN_RMS_COVERAGE * cycle_length)))
    rms = rms[:, : max(samples.shape[-1] - cycle_length, 0) + 1]
    prefault = waveforms.slice_samples(start - 2 * CYCLE - _GUARD_STEPS, start - _GUARD_STEPS)[VOLTAGES]
    prefault_v = np.sqrt(np.nansum(prefault**2, 1) / np.maximum(np.isfinite(prefault).sum(1), 1))
    max_prefault_v = prefault_v.max()
    sag_depth = np.nan
    if max_prefault_v > _ENERGIZED_PU * compute_peak(rms[VOLTAGES]):
        reference_v = np.where(prefault_v > _MIN_LIVE_PHASE_PU * max_prefault_v, prefault_v, max_prefault_v)
        retained_pu = np.fmin.reduce(np.fmin.reduce(rms[VOLTAGES], 1) / reference_v)
        sag_depth = float(np.clip(1 - retained_pu, 0, 1))
    return np.fmax.reduce(abs(samples[CURRENTS]), 1), np.fmax.reduce(rms[CURRENTS], 1), sag_depth
