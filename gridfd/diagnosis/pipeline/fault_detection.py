"""Classify a record's disturbances and select the faults among them, in chronological order.

Positions are steps of `BayWaveforms.coarse_samples`, with `CYCLE` steps per cycle.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from enum import Enum, auto
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.analysis.breaker import find_clearing_step
from gridfd.grid.analysis.preprocessing import BayWaveforms
from gridfd.grid.analysis.segmentation import Disturbance, cut_disturbance_window, find_disturbances
from gridfd.grid.analysis.signals import compute_cycle_phasors, compute_peak
from gridfd.grid.faults import FAULTED_PHASES, LABELS, NO_FAULT
from gridfd.grid.features.phasor_fit import PREFAULT_SPAN
from gridfd.grid.window import CURRENTS, ONSET, VOLTAGES
from gridfd.grid.window import SAMPLES_PER_CYCLE as CYCLE

# The (n, 6, SAMPLES) completed windows and their (n, len(LABELS)) probabilities.
type Classification = tuple[NDArray, NDArray]
type Classifier = Callable[[NDArray], Classification]


class _Trend(Enum):
    WORSENING = auto()
    STEADY = auto()
    RECOVERING = auto()


MIN_FAULT_PROBABILITY = 0.5
_CERTAIN_PROBABILITY = 0.9
_WINDOW_BATCH_SIZE = 16
_SETTLING_STEPS = 2 * CYCLE  # a disturbance this soon after clearing belongs to the same fault
_INCEPTION_MARGIN_STEPS = 2  # skipped before an inception, whose position is approximate
_GAP_SPAN = slice(ONSET - CYCLE - 5, ONSET - _INCEPTION_MARGIN_STEPS)  # about one cycle before the inception
# For a window that cannot be classified: just below `MIN_FAULT_PROBABILITY`, with no preferred type.
_UNINFORMATIVE_PROBABILITIES = np.append(np.full(NO_FAULT, 0.49 / NO_FAULT), 0.51)
# Half of the training windows without pre-fault data show a fault, but few real records start in one.
_NO_PREFAULT_ODDS = {_Trend.RECOVERING: 1.0, _Trend.STEADY: 0.03, _Trend.WORSENING: 0.002}
# Voltage-only training windows are often line-side and show poles opening; real ones are bus-side.
_BUS_SAG_ODDS = 500.0

# Fractions of a channel's peak or pre-disturbance voltage.
_MIN_OBSCURED_MAGNITUDE = 0.2  # a smaller unobserved change is ignored
_MIN_ENERGIZED_VOLTAGE = 0.03  # below this, the line is de-energized
_MIN_HEALTHY_VOLTAGE = 0.7
_VOLTAGE_TOLERANCE = 0.1  # the normal operating band
_MIN_MULTI_PHASE_SAG = 0.3  # more than a load step causes
_EVOLVED_SAG_RATIO = 0.85
# Ratios of two currents.
_RISING_CURRENT_RATIO = 1.3
_SUSTAINED_CURRENT_RATIO = 0.7
_LOAD_CURRENT_RATIO = 0.4  # load current relative to fault current
_SWITCHED_OFF_CURRENT_RATIO = 0.2
_NEGLIGIBLE_CURRENT_RATIO = 0.01
_MIN_REPEATED_CURRENT_RATIO = 0.1  # relative to the previous fault; less is line ringing
_EVOLVED_CURRENT_RATIO = 0.25  # rise in one phase relative to the peak phase current


class FaultCandidate(NamedTuple):
    """A classified disturbance."""

    disturbance: Disturbance
    window: NDArray  # (6, SAMPLES), NaN for gaps
    completed_window: NDArray
    probabilities: NDArray  # (len(LABELS),)
    clearing_step: int | None = None
    steady_end_step: int = 0  # the clearing or any earlier change
    relation: str = "new"

    @property
    def has_prefault_data(self) -> bool:
        """Whether at least half a cycle was recorded before the inception."""
        return _has_half_cycle(self.window[:, PREFAULT_SPAN])

    @property
    def is_obscured(self) -> bool:
        """Whether a large change is too close to the record's end, or follows a gap of a cycle."""
        follows_gap = not np.isfinite(self.window[:, _GAP_SPAN]).any()
        is_unobserved = follows_gap or not _has_half_cycle(self.window[:, ONSET:])
        return bool(is_unobserved and self.disturbance.magnitude > _MIN_OBSCURED_MAGNITUDE)

    @property
    def fault_probability(self) -> float:
        """Total probability of all fault types."""
        return float(1 - self.probabilities[NO_FAULT])

    @property
    def fault_label(self) -> int:
        """Index in `LABELS` of the most likely type, excluding "none"."""
        return int(self.probabilities[:NO_FAULT].argmax())


class FaultDetector:
    """Segments one bay's waveforms into disturbances, and selects the faults with a classifier.

    Attributes:
        initial_windows: (n, 6, SAMPLES), the windows of the first disturbances. A caller may
            classify them in one batch with those of other records.
    """

    def __init__(self, waveforms: BayWaveforms) -> None:
        self.waveforms = waveforms
        self._disturbances = find_disturbances(waveforms)
        record_start, *others = self._disturbances
        # The steps of sudden changes, in ascending order.
        self._changes = [item.inception_step for item in others if item.developed_step == item.inception_step]
        # Truncate the first window, or a later fault would be attributed to the record's start.
        end_step = None
        if self._changes and self._get_trend(record_start) is _Trend.WORSENING:
            end_step = self._changes[0]
        first_window = cut_disturbance_window(waveforms, record_start, end_step)
        self.initial_windows = np.array([first_window, *self._cut_windows(others[: _WINDOW_BATCH_SIZE - 1])])

    def detect_faults(
        self, classify: Classifier, initial_output: Classification | None = None
    ) -> list[FaultCandidate]:
        """Return the faults or, if there is none, the single most fault-like disturbance.

        Args:
            classify: Usually `GridModel.classify_windows`.
            initial_output: `classify(self.initial_windows)`, if already computed.
        """
        faults: list[FaultCandidate] = []
        best_rejected = None
        for candidate in self._iter_candidates(classify, initial_output or classify(self.initial_windows)):
            if faults and self._is_superseded(faults[0], candidate):
                faults.clear()
            if faults and _is_in_progress(faults[-1], candidate.disturbance.inception_step):
                continue
            is_fault = candidate.fault_probability >= MIN_FAULT_PROBABILITY
            if is_fault and (not faults or _is_new_fault(candidate, faults[-1])):
                fault = candidate._replace(relation=_get_relation(candidate))
                faults += self._track_evolution(fault, classify)
            else:
                best_rejected = max(best_rejected or candidate, candidate, key=_get_rank_key)
        if not faults and best_rejected:
            return [best_rejected]
        return faults

    def _cut_windows(self, disturbances: list[Disturbance]) -> list[NDArray]:
        return [cut_disturbance_window(self.waveforms, disturbance) for disturbance in disturbances]

    def _iter_candidates(
        self, classify: Classifier, initial_output: Classification
    ) -> Iterator[FaultCandidate]:
        """Classify the disturbances in batches, and correct the probabilities for the prior."""
        for start in range(0, len(self._disturbances), _WINDOW_BATCH_SIZE):
            disturbances = self._disturbances[start : start + _WINDOW_BATCH_SIZE]
            if start == 0:
                windows, classification = self.initial_windows, initial_output
            else:
                windows = np.array(self._cut_windows(disturbances))
                classification = classify(windows)
            for candidate in map(FaultCandidate, disturbances, windows, *classification, strict=True):
                is_observed = _has_half_cycle(candidate.window[:, ONSET:])
                is_doubtful = not is_observed or candidate.fault_probability < _CERTAIN_PROBABILITY
                # The model runs in float32, which overflows on values of very different magnitudes.
                if np.isnan(candidate.fault_probability) or (candidate.is_obscured and is_doubtful):
                    yield candidate._replace(probabilities=_UNINFORMATIVE_PROBABILITIES)
                elif is_observed or candidate.disturbance is self._disturbances[0]:
                    weights = candidate.probabilities.copy()
                    weights[:NO_FAULT] *= self._get_prior_odds(candidate)
                    yield candidate._replace(probabilities=weights / weights.sum())

    def _get_prior_odds(self, candidate: FaultCandidate) -> float:
        """Return the odds of a fault in similar real records, relative to the training data."""
        if not candidate.has_prefault_data:
            return _NO_PREFAULT_ODDS[self._get_trend(candidate.disturbance)]
        if self.waveforms.current_group is None and _has_fault_sag(candidate.window):
            return _BUS_SAG_ODDS
        return 1.0

    def _get_trend(self, disturbance: Disturbance) -> _Trend:
        next_change = next(self._iter_changes_after(disturbance.inception_step), None)
        return _compute_trend(self.waveforms, disturbance.inception_step, next_change)

    def _iter_changes_after(self, step: int) -> Iterator[int]:
        for index in range(bisect_right(self._changes, step), len(self._changes)):
            yield self._changes[index]

    def _is_superseded(self, first_fault: FaultCandidate, candidate: FaultCandidate) -> bool:
        """Check whether `first_fault` is uncertain, and would mask a certain and more severe fault."""
        if not first_fault.fault_probability < _CERTAIN_PROBABILITY <= candidate.fault_probability:
            return False
        step = candidate.disturbance.inception_step
        previous_cycle_step = max(step - CYCLE - _INCEPTION_MARGIN_STEPS, 0)
        return _compute_trend(self.waveforms, previous_cycle_step, step) is _Trend.WORSENING

    def _track_evolution(self, fault: FaultCandidate, classify: Classifier) -> list[FaultCandidate]:
        """Return `fault`, followed by each type it evolved into by involving another phase or ground."""
        stages = [self._add_clearing(fault)]
        for step in self._iter_changes_after(fault.disturbance.developed_step + CYCLE):
            if not _is_in_progress(stages[-1], step):
                break
            new_conductors = _find_worsened_conductors(self.waveforms, step) - _get_conductors(stages[-1])
            if not new_conductors:
                continue
            disturbance = Disturbance(fault.disturbance.inception_step, step)
            window = cut_disturbance_window(self.waveforms, disturbance)
            (completed_window,), (probabilities,) = classify(window[None])
            stage = FaultCandidate(disturbance, window, completed_window, probabilities, relation="evolved")
            is_certain = probabilities[stage.fault_label] >= _CERTAIN_PROBABILITY
            if is_certain and new_conductors & _get_conductors(stage):
                stages.append(self._add_clearing(stage))
        return stages

    def _add_clearing(self, fault: FaultCandidate) -> FaultCandidate:
        """Return `fault` with `clearing_step` and `steady_end_step` set."""
        phases = FAULTED_PHASES[fault.fault_label]
        clearing_step = find_clearing_step(self.waveforms, fault.disturbance, phases, self._changes)
        end_step = self.waveforms.coarse_samples.shape[-1] if clearing_step is None else clearing_step
        next_change = next(self._iter_changes_after(fault.disturbance.developed_step + CYCLE), end_step)
        if next_change < end_step - CYCLE // 2:
            end_step = next_change
        return fault._replace(clearing_step=clearing_step, steady_end_step=end_step)


def _has_half_cycle(samples: NDArray) -> bool:
    """Check whether (channels, steps) has data in at least half a cycle's steps."""
    return bool(np.isfinite(samples).any(0).sum() >= CYCLE // 2)


def _is_in_progress(fault: FaultCandidate, step: int) -> bool:
    return fault.clearing_step is None or step < fault.clearing_step + _SETTLING_STEPS


def _get_rank_key(candidate: FaultCandidate) -> tuple[float, float]:
    return round(candidate.fault_probability, 2), candidate.disturbance.magnitude


def _has_fault_sag(window: NDArray) -> bool:
    """Check whether healthy voltages change by more than a load step causes, or in one phase only."""
    # Three cycles, of which the middle one is centered on the inception.
    cycle_phasors = compute_cycle_phasors(window[VOLTAGES, ONSET - 3 * CYCLE // 2 :])
    before, after = cycle_phasors[:, 0], cycle_phasors[:, 2]
    _, median_change, max_change = np.sort(np.nan_to_num(abs(after - before)))
    was_healthy = np.fmin.reduce(abs(before)) > _MIN_HEALTHY_VOLTAGE * compute_peak(before)
    is_single_phase = median_change < _VOLTAGE_TOLERANCE * max_change
    min_sag = _VOLTAGE_TOLERANCE if is_single_phase else _MIN_MULTI_PHASE_SAG
    return bool(was_healthy and max_change > compute_peak(before) * min_sag)


def _compute_trend(waveforms: BayWaveforms, start_step: int, change_step: int | None) -> _Trend:
    """Compare the cycle at `start_step` with the last complete cycle shortly after `change_step`."""
    before = waveforms.compute_phasors(start_step)
    if change_step is None or change_step <= start_step:
        # A fault that clears in the record's first cycles is too early to be detected as a change.
        after = waveforms.compute_phasors(start_step + 2 * CYCLE)
    else:
        after = waveforms.compute_phasors(change_step + 3 * CYCLE // 2)
        if not after.size:
            after = waveforms.compute_phasors(change_step + CYCLE // 2)
    if not after.size:
        return _Trend.STEADY

    old_voltage, new_voltage = _get_min_voltage(before), _get_min_voltage(after)
    old_current, new_current = compute_peak(before[CURRENTS]), compute_peak(after[CURRENTS])
    voltage_fell = new_voltage < (1 - _VOLTAGE_TOLERANCE) * old_voltage
    current_rose = new_current > _RISING_CURRENT_RATIO * old_current
    if current_rose or (voltage_fell and new_current > _SUSTAINED_CURRENT_RATIO * old_current):
        return _Trend.WORSENING
    was_energized = compute_peak(before[VOLTAGES]) > _MIN_ENERGIZED_VOLTAGE * compute_peak(after[VOLTAGES])
    voltage_recovered = was_energized and new_voltage > (1 + _VOLTAGE_TOLERANCE) * old_voltage
    fell_to_load = _NEGLIGIBLE_CURRENT_RATIO * old_current < new_current < _LOAD_CURRENT_RATIO * old_current
    return _Trend.RECOVERING if voltage_recovered or fell_to_load else _Trend.STEADY


def _get_min_voltage(phasors: NDArray) -> float:
    """Return the lowest phase-to-ground or normalized line-to-line voltage of (6, 1) phasors."""
    voltages = phasors[VOLTAGES, 0]
    line_voltages = (voltages - np.roll(voltages, 1)) / np.sqrt(3)
    return np.fmin.reduce(abs(np.append(voltages, line_voltages)))


def _compute_rms(samples: NDArray) -> NDArray:
    """Return the RMS of each row of (channels, steps), ignoring NaN."""
    return np.sqrt(np.nansum(samples**2, 1) / np.maximum(np.isfinite(samples).sum(1), 1))


def _compute_fault_current(fault: FaultCandidate, span: slice) -> float:
    """Return the highest RMS current of the faulted phases within `span` of the window."""
    return _compute_rms(fault.window[CURRENTS, span])[FAULTED_PHASES[fault.fault_label]].max()


def _is_new_fault(candidate: FaultCandidate, previous: FaultCandidate) -> bool:
    """Require a rising current or a new sag, as opening poles and line ringing also follow a fault."""
    if candidate.fault_probability < _CERTAIN_PROBABILITY or not candidate.has_prefault_data:
        return False
    first_cycle = slice(ONSET, ONSET + CYCLE)
    prefault_current = _compute_fault_current(candidate, PREFAULT_SPAN)
    fault_current = _compute_fault_current(candidate, first_cycle)
    previous_current = _compute_rms(previous.window[CURRENTS, first_cycle]).max()
    current_rose = fault_current > _RISING_CURRENT_RATIO * prefault_current
    if current_rose and fault_current > _MIN_REPEATED_CURRENT_RATIO * previous_current:
        return True
    nominal_voltage = _compute_rms(previous.window[VOLTAGES, PREFAULT_SPAN]).max()
    nominal_voltage = nominal_voltage or _compute_rms(previous.window[VOLTAGES, first_cycle]).max()
    if not nominal_voltage or fault_current < _SWITCHED_OFF_CURRENT_RATIO * prefault_current:
        return False
    prefault_voltages_pu = _compute_rms(candidate.window[VOLTAGES, PREFAULT_SPAN]) / nominal_voltage
    return bool((abs(prefault_voltages_pu - 1) < _VOLTAGE_TOLERANCE).all())


def _get_relation(fault: FaultCandidate) -> str:
    """Return "closed onto" if the faulted phases carried no current before the inception, else "new"."""
    prefault_current = _compute_fault_current(fault, PREFAULT_SPAN)
    fault_current = _compute_fault_current(fault, slice(ONSET, None))
    return "closed onto" if prefault_current < _NEGLIGIBLE_CURRENT_RATIO * fault_current else "new"


def _find_worsened_conductors(waveforms: BayWaveforms, step: int) -> set[str]:
    """Return the phases, and G for ground, that deteriorate at `step`. Opening poles yield none."""
    before, after = waveforms.compute_phasors(step - CYCLE), waveforms.compute_phasors(step + CYCLE // 4)
    if not after.size:
        return set()
    # The fourth element is the residual current.
    old_currents = abs(np.append(before[CURRENTS], before[CURRENTS].sum()))
    new_currents = abs(np.append(after[CURRENTS], after[CURRENTS].sum()))
    if np.isfinite(old_currents[:3]).sum() > 1:
        new_peak = compute_peak(new_currents[:3])
        is_worse = new_currents - old_currents > _EVOLVED_CURRENT_RATIO * new_peak
        is_worse &= new_peak > _SUSTAINED_CURRENT_RATIO * compute_peak(old_currents[:3])
    else:
        is_worse = abs(after[VOLTAGES, 0]) < _EVOLVED_SAG_RATIO * abs(before[VOLTAGES, 0])
    return set(compress("ABCG", is_worse))


def _get_conductors(fault: FaultCandidate) -> set[str]:
    """Return the faulted phases and G. A three-phase fault counts as grounded."""
    return set(LABELS[fault.fault_label].replace("ABC", "ABCG"))
