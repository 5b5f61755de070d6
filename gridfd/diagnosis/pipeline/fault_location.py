"""Match records to lines, and add the fault distance to their diagnoses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from gridfd.diagnosis.pipeline.results import Diagnosis, FailedInput, RecordResult
from gridfd.errors import InputError
from gridfd.grid.analysis.preprocessing import RecordPreprocessor
from gridfd.grid.analysis.signals import compute_peak
from gridfd.grid.faults import FAULTED_PHASES, LABELS, NO_FAULT
from gridfd.grid.hints import Hints
from gridfd.grid.lines import LineSpec
from gridfd.grid.location.pairing import PairingCandidate, pair_terminals
from gridfd.grid.location.single_ended import locate_single_ended
from gridfd.grid.location.terminal import DistanceEstimate, DistanceUnavailableError, TerminalMeasurement
from gridfd.grid.window import CURRENTS, VOLTAGES

type LocatedResult = tuple[RecordResult, PairingCandidate | None]

# Lower peaks indicate secondary values, which do not match the lines' primary impedances.
_MIN_PRIMARY_VOLTAGE_V = 600
_MIN_PRIMARY_CURRENT_A = 20
# A line is the faulted one only if its current change is this fraction of the record's largest.
_MIN_CHANGE_RATIO = 0.8


class LineMatch(NamedTuple):
    """The line that a record belongs to."""

    line: LineSpec
    terminal_indices: frozenset[int]  # the terminals that match the record's station or file name
    hints: Hints  # including the channels from the lines table


def match_line(
    preprocessor: RecordPreprocessor, file: str, hints: Hints, lines: Sequence[LineSpec]
) -> LineMatch | str:
    """Select the line at the record's station whose currents changed most.

    Args:
        preprocessor: Wraps the record.
        file: The record's name, which is compared with the terminals' file patterns.
        hints: The user's hints, which take precedence over the channels in `lines`.
        lines: The lines to select from.

    Returns:
        The match or, if there is no unique one, the text for `Diagnosis.distance_note`.
    """
    station = preprocessor.record.station
    terminals = []
    for line in lines:
        for index, terminal in enumerate(line.ends):
            if terminal.matches_record(station, file):
                terminals.append((line, index, hints.with_defaults(terminal.hints)))
    if not terminals:
        return f"no line has the station {station!r}, or a pattern that matches the file name"

    selector = preprocessor.bay_selector
    _, disturbed_group = selector.select_groups(None, preprocessor.resolve_group(hints.current_channels, "A"))
    changes, errors = {}, []
    for line, index, line_hints in terminals:
        # A station may have one recorder per line, so another line's channels can be missing.
        try:
            preprocessor.resolve_group(line_hints.voltage_channels, "V")
            group = preprocessor.resolve_group(line_hints.current_channels, "A") or disturbed_group
        except InputError as error:
            errors.append(f"{line.name}: {error}")
        else:
            changes[line, index, line_hints] = selector.compute_change_magnitude(group) if group else 0.0
    if not changes:
        return errors[0]

    (best_line, _, best_hints), max_change = max(changes.items(), key=lambda item: item[1])
    best_terminals = [terminal for terminal, change in changes.items() if change == max_change]
    if any(line != best_line for line, _, _ in best_terminals):
        return "several lines fit this record; give each its i_channels, or a pattern for its files"
    record_change = selector.compute_change_magnitude(disturbed_group) if disturbed_group else 0.0
    if max_change < _MIN_CHANGE_RATIO * record_change:
        return "the fault is in another bay than the listed lines"
    return LineMatch(best_line, frozenset(index for _, index, _ in best_terminals), best_hints)


def add_single_ended_distance(result: RecordResult, match: LineMatch | str | None) -> LocatedResult:
    """Estimate the fault distance from one terminal.

    Args:
        result: A result without a distance.
        match: The output of `match_line`; None skips fault location.

    Returns:
        The updated result, and its input to two-ended location if it qualifies.
    """
    if match is None or isinstance(result, FailedInput):
        return result, None
    if isinstance(match, LineMatch):
        result = replace(result, line=match.line.name)
    if result.fault_type == "none":
        return result, None
    if isinstance(match, str):
        return replace(result, distance_note=match), None
    candidate = None
    try:
        measurement = _build_measurement(result, match.line)
        candidate = PairingCandidate(measurement, match.terminal_indices, result.inception_time)
        if result.direction == "reverse":
            return replace(result, distance_note="the fault is behind the recorder"), candidate
        return _set_distance(result, match.line, locate_single_ended(measurement)), candidate
    except DistanceUnavailableError as error:
        return _set_distance(result, match.line, error), candidate


def add_two_ended_distances(located: Sequence[LocatedResult]) -> list[RecordResult]:
    """Replace the single-ended distances wherever two records show one fault from both terminals."""
    results = [result for result, _ in located]
    for local_index, remote_index, locator in pair_terminals([candidate for _, candidate in located]):
        local, remote = cast(Diagnosis, results[local_index]), cast(Diagnosis, results[remote_index])
        line = locator.local.line
        try:
            estimate = locator.estimate_distance()
            local = _set_distance(local, line, estimate)
            remote = _set_distance(remote, line, estimate.swap_terminals())
        except DistanceUnavailableError as error:
            local, remote = _set_distance(local, line, error), _set_distance(remote, line, error)
        results[local_index] = replace(local, paired_with=remote.file)
        results[remote_index] = replace(remote, paired_with=local.file)
    return results


def _build_measurement(diagnosis: Diagnosis, line: LineSpec) -> TerminalMeasurement:
    """Collect the locators' input, or raise `DistanceUnavailableError`."""
    if line.series_compensated:
        raise DistanceUnavailableError(f"line {line.name!r} has a series capacitor, so its impedance varies")
    evidence, fault_type = diagnosis.evidence, diagnosis.fault_type
    if fault_type not in LABELS[:NO_FAULT] or not (evidence and evidence.segment and diagnosis.frequency_hz):
        raise DistanceUnavailableError(f"fault_type is {fault_type!r}, so the faulted phases are unknown")
    segment = evidence.segment
    peak_v, peak_a = compute_peak(segment.samples[VOLTAGES]), compute_peak(segment.samples[CURRENTS])
    if 0 < peak_v < _MIN_PRIMARY_VOLTAGE_V or 0 < peak_a < _MIN_PRIMARY_CURRENT_A:
        raise DistanceUnavailableError(
            f"peaks of {peak_v:.3g} V and {peak_a:.3g} A do not look like primary values (at least "
            f"{_MIN_PRIMARY_VOLTAGE_V} V and {_MIN_PRIMARY_CURRENT_A} A); check the file's units and ratios"
        )
    phases = FAULTED_PHASES[LABELS.index(fault_type)]
    return TerminalMeasurement(line, segment, phases, diagnosis.frequency_hz, evidence.stayed_in_service)


def _set_distance(
    diagnosis: Diagnosis, line: LineSpec, estimate: DistanceEstimate | DistanceUnavailableError
) -> Diagnosis:
    if isinstance(estimate, DistanceUnavailableError):
        return replace(diagnosis, distance_km=None, distance_range_km=None, distance_note=str(estimate))
    distance_km, lower_km, upper_km = (round(value_pu * line.length_km, 2) for value_pu in estimate)
    note = "the range reaches the far end, so the fault may lie beyond it" if estimate.upper_pu == 1 else None
    return replace(
        diagnosis, distance_km=distance_km, distance_range_km=(lower_km, upper_km), distance_note=note
    )
