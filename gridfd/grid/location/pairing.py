"""Matching of the records that show one fault from the two terminals of a line."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.location.terminal import DistanceUnavailableError, TerminalMeasurement
from gridfd.grid.location.two_ended import TwoEndedLocator

type TerminalPair = tuple[int, int, TwoEndedLocator]

_MAX_CLOCK_OFFSET_S = 26 * 3600  # any time zone difference, plus clock drift
_DIFFERENT_DAY_PENALTY = 5  # divides the tolerances of records further apart than that
_MAX_ANGLE_PENALTY = 2  # the point on wave depends on the detected inception, which is imprecise
_FREQUENCY_TOLERANCE_HZ, _ANGLE_TOLERANCE_RAD = 0.08, 1.2
_VOLTAGE_TOLERANCE_PU, _LOAD_TOLERANCE_PU, _FAULT_TOLERANCE_PU = 0.1, 0.3, 0.25
_DUPLICATE_TOLERANCE_PU = 0.05
_CHARGING_TOLERANCE_PU, _LOAD_FLOOR_PU = 1.2, 0.02  # of the charging current; of the current V / Z1
# Shortlist sizes: comparing two faults costs thousands of times more than comparing their pre-fault states.
_BEST_MATCH_COUNT, _NEAREST_TIME_COUNT = 16, 4


class PairingCandidate(NamedTuple):
    """A record's fault, to be matched with a record from the other terminal.

    Attributes:
        measurement: The fault at this terminal.
        terminal_indices: The terminals of the line (0, 1) at which the record may have been made.
        inception_time: By the recorder's clock, if known.
    """

    measurement: TerminalMeasurement
    terminal_indices: frozenset[int]
    inception_time: datetime | None


def pair_terminals(candidates: Sequence[PairingCandidate | None]) -> Iterator[TerminalPair]:
    """Match candidates greedily, best fit first. Yield each pair's indices in `candidates` and locator."""
    by_fault: dict[tuple, dict[int, PairingCandidate]] = defaultdict(dict)
    for index, candidate in enumerate(candidates):
        if candidate is not None:
            measurement = candidate.measurement
            by_fault[measurement.line, *measurement.faulted_phases.tolist()][index] = candidate
    matches = []
    with np.errstate(invalid="ignore", divide="ignore"):
        for group in by_fault.values():
            indices, members = list(group), list(group.values())
            for (local, remote), (mismatch, penalty) in _shortlist_pairs(members).items():
                locator = TwoEndedLocator(members[local].measurement, members[remote].measurement)
                may_share_station = bool(members[local].terminal_indices & members[remote].terminal_indices)
                mismatch = max(mismatch, penalty * _compute_fault_mismatch(locator, may_share_station))
                if mismatch < 1:
                    matches.append((mismatch, indices[local], indices[remote], locator))
    paired: set[int] = set()
    for _, local, remote, locator in sorted(matches, key=lambda match: match[:3]):
        if paired.isdisjoint((local, remote)):
            paired.update((local, remote))
            yield local, remote, locator


def _shortlist_pairs(candidates: list[PairingCandidate]) -> dict[tuple[int, int], tuple[float, float]]:
    """Return the mismatch (under 1) and penalty of the pairs whose pre-fault states agree.

    The frequency, point on wave, voltage and load must agree. The number of pairs per candidate is bounded.
    """
    frequencies_hz = np.array([candidate.measurement.frequency_hz for candidate in candidates])
    midpoints = np.array([candidate.measurement.prefault_midpoint for candidate in candidates]).T
    times = [candidate.inception_time for candidate in candidates]
    times_s = np.array([(time - datetime.min).total_seconds() if time else np.nan for time in times])
    terminal_sets = [candidate.terminal_indices for candidate in candidates]
    at_terminal = np.array([(0 in terminals, 1 in terminals) for terminals in terminal_sets])
    pairs: dict[tuple[int, int], tuple[float, float]] = {}
    for index, candidate in enumerate(candidates):
        offsets_s = np.nan_to_num(abs(times_s - times_s[index]))
        penalties = np.where(offsets_s > _MAX_CLOCK_OFFSET_S, _DIFFERENT_DAY_PENALTY, 1)
        frequency_errors = penalties * abs(frequencies_hz - frequencies_hz[index]) / _FREQUENCY_TOLERANCE_HZ
        others = np.flatnonzero((at_terminal | at_terminal[index]).all(1) & (frequency_errors < 1))
        penalties = penalties[others]
        ratios = midpoints[0, index] / midpoints[0, others]
        load_errors = _compute_load_mismatch(candidate.measurement, midpoints[:, others])
        errors = [
            frequency_errors[others],
            abs(np.angle(ratios)) / _ANGLE_TOLERANCE_RAD * penalties.clip(max=_MAX_ANGLE_PENALTY),
            penalties * abs(abs(ratios) - 1) / _VOLTAGE_TOLERANCE_PU,
            penalties * load_errors / _LOAD_TOLERANCE_PU,
        ]
        mismatches = np.max(errors, 0)
        rows = np.flatnonzero((mismatches < 1) & (others != index))
        best = np.lexsort((abs(others[rows] - index), mismatches[rows]))[:_BEST_MATCH_COUNT]
        nearest = np.lexsort((mismatches[rows], offsets_s[others[rows]]))[:_NEAREST_TIME_COUNT]
        for row in rows[np.append(best, nearest)]:
            key = min(index, others[row]), max(index, others[row])
            pairs.setdefault(key, (mismatches[row], penalties[row]))
    return pairs


def _compute_load_mismatch(local: TerminalMeasurement, remote_midpoints: NDArray) -> NDArray:
    """Return the pre-fault differential current per unit of load, for (2, candidates) remote midpoints.

    Shunt reactors compensate up to all of the line's charging current, so that much is tolerated.
    """
    (local_v, local_i), (remote_v, remote_i) = local.prefault_midpoint, remote_midpoints
    differential = (local_i / local_v + remote_i / remote_v) * abs(local_v)
    charging_a = abs(local_v) * local.shunt_siemens[1, 0].imag
    excess_reactive_a = (abs(differential.imag) - _CHARGING_TOLERANCE_PU * charging_a).clip(0)
    load_a = np.maximum(abs(local_i), abs(remote_i)) + _LOAD_FLOOR_PU * abs(local_v / local.line.z1_ohm)
    return np.hypot(differential.real, excess_reactive_a) / load_a


def _compute_fault_mismatch(locator: TwoEndedLocator, may_share_station: bool) -> float:
    """Return a value under 1 if both measurements are consistent with one fault.

    Duplicates are rejected: a station's second recorder resembles the remote terminal of a mid-line fault.
    """
    local, remote = locator.local.segment.fault_phasors, locator.remote.segment.fault_phasors
    is_equal = abs(local - locator.alignment * remote) < _DUPLICATE_TOLERANCE_PU * abs(local)
    if may_share_station and is_equal[:3].all() and is_equal[3:6][locator.local.faulted_phases].all():
        return np.inf
    try:
        return locator.compute_fault_residual() / _FAULT_TOLERANCE_PU
    except DistanceUnavailableError:
        return np.inf
