"""Fault clearing: the clearing time, and whether the line stayed in service."""

from bisect import bisect_right
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gridfd.grid.analysis.preprocessing import BayWaveforms
from gridfd.grid.analysis.segmentation import Disturbance
from gridfd.grid.analysis.signals import compute_peak, compute_peak_to_peak
from gridfd.grid.window import CURRENTS, VOLTAGES
from gridfd.grid.window import SAMPLES_PER_CYCLE as CYCLE

_POWER_SWING_CYCLES = 10  # a current that rises again smoothly within this time was not interrupted
_INITIAL_SEARCH_CYCLES, _SEARCH_GROWTH_FACTOR = 64, 4
_MIN_CYCLE_COVERAGE = 0.6  # fraction of observed samples that determines an amplitude
_OVERCURRENT_RATIO, _RESIDUAL_OVERCURRENT_RATIO = 1.5, 2  # times the pre-fault value
_MIN_RESIDUAL_RISE_PU = 0.1  # of the phase current; a smaller rise may be CT error
_RESET_PU = 0.15  # of the current rise
_RECOVERY_PU = 0.6  # of the voltage sag
_MIN_LOAD_PU, _DEFAULT_LOAD_PU = 0.005, 0.2  # of the fault current; the default replaces missing data
_OPEN_POLE_CURRENT_PU, _DEAD_LINE_VOLTAGE_PU = 0.15, 0.25  # of the value during the fault
_SAG_VOLTAGE_PU, _IN_SERVICE_CURRENT_PU = 0.93, 0.4  # of the pre-fault value
_MIN_FAULT_CURRENT_PU, _MIN_FAULT_VOLTAGE_PU = 0.3, 0.1  # of the pre-fault value; less shows no further drop


def find_clearing_step(
    waveforms: BayWaveforms, fault: Disturbance, faulted_phases: NDArray, change_steps: list[int]
) -> int | None:
    """Return the step at which a fault was cleared, or None if the record ends first.

    The criterion is the phase current if it rose enough, else the residual current, else the voltage,
    else the next abrupt change. The search interval grows geometrically, so the cost depends on the fault's
    duration and not on the record's.

    Args:
        waveforms: The bay's waveforms.
        fault: The fault's disturbance.
        faulted_phases: (3,) mask.
        change_steps: Steps of the record's abrupt changes, in ascending order.
    """
    offset = max(fault.inception_step - 2 * CYCLE, 0)
    detector = _ClearingDetector(waveforms.coarse_samples[:, offset:], fault, faulted_phases, offset)
    step_count = detector.samples.shape[-1]
    if step_count < detector.developed_step + CYCLE:
        return None
    first_change = bisect_right(change_steps, fault.developed_step)
    stop = detector.developed_step + _INITIAL_SEARCH_CYCLES * CYCLE
    while True:
        last_change = bisect_right(change_steps, offset + stop + 2 * CYCLE)
        later_changes = [step - offset for step in change_steps[first_change : last_change + 1]]
        clearing = detector.find_clearing(stop, later_changes)
        is_confirmed = clearing is not None and clearing + (_POWER_SWING_CYCLES + 2) * CYCLE < stop
        if is_confirmed or stop >= step_count:
            return None if clearing is None else clearing + offset
        stop *= _SEARCH_GROWTH_FACTOR


def is_line_in_service(waveforms: BayWaveforms, inception_step: int, clearing_step: int | None) -> bool:
    """Return whether all three phases carry load after the fault, so that another breaker cleared it.

    Args:
        waveforms: The bay's waveforms.
        inception_step: Start of the fault.
        clearing_step: End of the fault, or None if it is not in the record.
    """
    if clearing_step is None or inception_step < 2 * CYCLE:
        return False
    steps = (inception_step - 2 * CYCLE, inception_step, clearing_step + 2 * CYCLE)
    prefault, fault, postfault = (abs(waveforms.compute_phasors(step)[CURRENTS]) for step in steps)
    if not postfault.size:
        return False
    was_loaded = prefault.min() > _MIN_LOAD_PU * fault.max()
    return bool(was_loaded and (postfault > _IN_SERVICE_CURRENT_PU * prefault).all())


def _compute_envelope(samples: NDArray) -> NDArray:
    """Return the largest amplitude of (channels, steps) samples in the cycle starting at each step."""
    cycles = sliding_window_view(samples, CYCLE, -1).mT
    is_covered = np.isfinite(cycles).sum(-2) > _MIN_CYCLE_COVERAGE * CYCLE
    return np.fmax.reduce(np.where(is_covered, compute_peak_to_peak(cycles, -2) / 2, np.nan), 0)


def _find_first_true(mask: NDArray, start: int) -> int | None:
    return start + int(mask[start:].argmax()) if mask[start:].any() else None


def _get_earliest_step(*steps: int | None) -> int | None:
    return min((step for step in steps if step is not None), default=None)


class _ClearingDetector:
    """Applies the clearing criteria to (6, steps) samples. Steps are relative to `offset`."""

    def __init__(self, samples: NDArray, fault: Disturbance, faulted_phases: NDArray, offset: int) -> None:
        self.samples = samples
        self.faulted_phases = faulted_phases
        self.inception_step = fault.inception_step - offset
        self.developed_step = fault.developed_step - offset

    def find_clearing(self, stop: int, change_steps: list[int]) -> int | None:
        """Search the steps before `stop`."""
        currents = self.samples[CURRENTS, :stop]
        phase_envelope = _compute_envelope(currents[self.faulted_phases])
        load_current, fault_current = self._measure_levels(phase_envelope)
        if fault_current > _OVERCURRENT_RATIO * load_current or (np.isnan(load_current) and fault_current):
            return self._find_current_drop(phase_envelope, change_steps)
        residual_envelope = _compute_envelope(currents.sum(0, keepdims=True))
        prefault_residual, fault_residual = self._measure_levels(residual_envelope)
        min_rise = _MIN_RESIDUAL_RISE_PU * fault_current
        if fault_residual > _RESIDUAL_OVERCURRENT_RATIO * prefault_residual + min_rise:
            clearing = self._find_current_drop(residual_envelope, change_steps)
        else:
            clearing = self._find_voltage_recovery(stop, min(change_steps, default=None))
        was_conducting = fault_current > _MIN_FAULT_CURRENT_PU * load_current
        is_open = was_conducting & (phase_envelope < _OPEN_POLE_CURRENT_PU * fault_current)
        return _get_earliest_step(clearing, _find_first_true(is_open, self.developed_step + 1))

    def _measure_levels(self, envelope: NDArray) -> tuple[float, float]:
        """Return the pre-fault level (NaN without pre-fault data) and the fault level."""
        prefault = envelope[max(self.inception_step - 2 * CYCLE, 0) : max(self.inception_step - CYCLE, 0)]
        fault = envelope[self.developed_step : self.developed_step + CYCLE]
        return float(np.fmin.reduce(prefault, initial=np.nan)), float(compute_peak(fault))

    def _find_current_drop(self, envelope: NDArray, changes: list[int]) -> int | None:
        prefault_level, fault_level = self._measure_levels(envelope)
        if np.isnan(prefault_level):
            prefault_level = _DEFAULT_LOAD_PU * fault_level
        rise = fault_level - prefault_level
        reset_level = prefault_level + max(_RESET_PU * rise, min(rise, prefault_level) / 2)
        drop = _find_first_true(envelope < reset_level, self.developed_step + 1)
        while drop is not None:
            is_overcurrent = envelope[: drop + _POWER_SWING_CYCLES * CYCLE] > _OVERCURRENT_RATIO * reset_level
            rebound = _find_first_true(is_overcurrent, drop)
            if rebound is None or any(drop + CYCLE // 2 < step < rebound + 2 * CYCLE for step in changes):
                return drop + 1  # the current still has to reach its zero crossing
            drop = _find_first_true(envelope < reset_level, rebound)
        return None

    def _compute_loop_voltages(self, stop: int | None) -> NDArray:
        voltages = self.samples[VOLTAGES, :stop][self.faulted_phases]
        return voltages - np.roll(voltages, 1, 0) if len(voltages) > 1 else voltages

    @cached_property
    def _max_loop_voltage(self) -> float:
        return float(compute_peak(_compute_envelope(self._compute_loop_voltages(None))))

    def _find_voltage_recovery(self, stop: int, next_change: int | None) -> int | None:
        voltages = self._compute_loop_voltages(stop)
        envelope = _compute_envelope(voltages)
        prefault_level = self._measure_levels(envelope)[0]
        normal_level = prefault_level if prefault_level > 0 else self._max_loop_voltage
        start = self.developed_step + CYCLE // 3
        sag_level = float(compute_peak(voltages[:, start : start + CYCLE // 2]))
        if not sag_level < _SAG_VOLTAGE_PU * normal_level:
            return next_change
        recovery_level = sag_level + _RECOVERY_PU * (normal_level - sag_level)
        recovery = _find_first_true(compute_peak(voltages, 0) > recovery_level, start)
        if recovery is not None:
            recovery -= 2  # the rise time to `recovery_level`
        was_energized = sag_level > _MIN_FAULT_VOLTAGE_PU * normal_level
        is_dead = was_energized & (envelope < _DEAD_LINE_VOLTAGE_PU * sag_level)
        return _get_earliest_step(recovery, _find_first_true(is_dead, start))
