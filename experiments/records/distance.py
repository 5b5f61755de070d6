"""Measure fault location errors, in percent of the line length, on simulated lines and real records.

python experiments/records/distance.py ../shared/data/records
"""

import argparse
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gridfd import Diagnosis, Record, read_record
from gridfd.diagnosis.model import load_model
from gridfd.diagnosis.pipeline.stages import diagnose_records
from gridfd.grid.faults import NO_FAULT
from gridfd.grid.hints import Hints
from gridfd.grid.lines import LineEnd, LineSpec
from gridfd.grid.simulation import presets
from gridfd.grid.simulation.circuit import ON_LINE, CircuitEvent, LineCircuit
from gridfd.grid.simulation.records import simulate_records
from gridfd.tabular.tables import read_entries

CASES_PER_LINE = 12
WAVE_SPEED_KM_PER_S = 295e3
TERMINALS = LineEnd("*A", Hints()), LineEnd("*B", Hints())


class LocationOutcome(NamedTuple):
    """The result at terminal A for one simulated fault. `error_pu` is NaN if no distance was reported."""

    is_on_line: bool
    is_paired: bool
    is_mispaired: bool
    error_pu: float
    is_in_range: bool


def locate_faults(line: LineSpec, records: dict[str, Record]) -> tuple[list[Diagnosis], list[Diagnosis]]:
    """Return the diagnoses of the named `records` on `line`: each one alone, and all as one batch."""
    model = load_model()
    single_ended = [next(diagnose_records([item], model, lines=[line])) for item in records.items()]
    return single_ended, list(diagnose_records(records.items(), model, lines=[line]))


def build_line_spec(circuit: LineCircuit, frequency_hz: float) -> LineSpec:
    """Describe one simulated `circuit`; its length follows from the wave's travel time at `frequency_hz`."""
    length_rad = np.sqrt(circuit.z1_ohm.imag * circuit.b1_siemens)
    length_km = length_rad * WAVE_SPEED_KM_PER_S / (2 * np.pi * frequency_hz)
    return LineSpec("", TERMINALS, float(length_km), complex(circuit.z1_ohm), complex(circuit.z0_ohm))


def score_location(diagnosis: Diagnosis, event: CircuitEvent, length_km: float) -> LocationOutcome:
    """Compare terminal A's `diagnosis` with the simulated `event` on a line of `length_km`."""
    error_pu, is_in_range = np.nan, False
    if diagnosis.distance_km is not None:
        true_km = event.position_pu * length_km
        error_pu = (diagnosis.distance_km - true_km) / length_km
        is_in_range = diagnosis.distance_range_km[0] < true_km < diagnosis.distance_range_km[1]
    is_paired = diagnosis.paired_with is not None
    is_mispaired = is_paired and diagnosis.paired_with != diagnosis.file.replace("A", "B")
    return LocationOutcome(event.node == ON_LINE, is_paired, is_mispaired, error_pu, is_in_range)


def format_simulated_row(title: str, outcomes: list[LocationOutcome], is_paired: bool) -> str:
    """Format a Markdown row from the `outcomes` on the line whose pairing state is `is_paired`."""
    internal = [outcome for outcome in outcomes if outcome.is_on_line]
    external = [outcome for outcome in outcomes if not outcome.is_on_line]
    located = [outcome for outcome in internal if np.isfinite(outcome.error_pu)]
    located = [outcome for outcome in located if outcome.is_paired == is_paired]
    median_pu, percentile_95_pu = np.percentile([abs(outcome.error_pu) for outcome in located], [50, 95])
    coverage = np.mean([outcome.is_in_range for outcome in located])
    false_location_rate = np.mean([np.isfinite(outcome.error_pu) for outcome in external])
    return (
        f"| {title} | {len(located) / len(internal):.0%} | {median_pu:.1%} | {percentile_95_pu:.1%} "
        f"| {coverage:.0%} | {false_location_rate:.0%} |"
    )


def evaluate_simulated_lines(line_count: int, rng: Generator) -> None:
    """Print the errors on `line_count` solidly grounded lines; each is one batch, without timestamps."""
    circuits = presets.draw_lines(3 * line_count + 10, rng)
    circuits = circuits[np.flatnonzero(circuits.is_solidly_grounded)[:line_count]]
    scenarios = presets.draw_cases(circuits, presets.draw_recorders(circuits, rng), CASES_PER_LINE, rng)
    record_pairs = simulate_records(scenarios, 3, 14, rng)
    single_ended, two_ended = [], []
    for index in range(line_count):
        line = build_line_spec(circuits[index], scenarios.recorder.system_hz[index])
        cases = range(index * CASES_PER_LINE, (index + 1) * CASES_PER_LINE)
        records = {}
        for case in cases:
            records[f"{case}A"], records[f"{case}B"] = next(record_pairs)
        for outcomes, diagnoses in zip((single_ended, two_ended), locate_faults(line, records), strict=True):
            for case, diagnosis in zip(cases, diagnoses[::2], strict=True):
                if scenarios.labels[case] != NO_FAULT:
                    outcomes.append(score_location(diagnosis, scenarios.event[case], line.length_km))
    print("| Method | Line faults located | Median error | 95th percentile | In range | Bus faults located |")
    print("| --- | --- | --- | --- | --- | --- |")
    print(format_simulated_row("Single-ended", single_ended, is_paired=False))
    print(format_simulated_row("Two-ended", two_ended, is_paired=True))
    mispaired_count = sum(outcome.is_mispaired for outcome in two_ended)
    paired_count = sum(outcome.is_paired for outcome in two_ended)
    print(f"\n{mispaired_count} of {paired_count} pairs combined two different faults.\n")


def parse_reference_km(entry: dict[str, str]) -> float:
    """Return a label row's confirmed distance or, from its note, a traveling-wave locator's."""
    return float(entry["distance_km"] or re.findall(r"gave (\S+) km", entry["note"])[0])


def format_error(diagnosis: Diagnosis, reference_km: float, length_km: float) -> str:
    """Format the error of `diagnosis` against `reference_km` as a percentage of `length_km`."""
    text = f"{(diagnosis.distance_km - reference_km) / length_km:+.1%}"
    lower_km, upper_km = diagnosis.distance_range_km
    return text if lower_km <= reference_km <= upper_km else f"{text} (outside the range)"


def evaluate_real_records(directory: Path) -> None:
    """Print the errors for the events whose notes in `directory`/labels.csv state Z1 and Z0."""
    entries_by_event = defaultdict(list)
    for _, entry in read_entries(directory / "labels.csv", ["file", "note"]):
        if re.search(r"Z1=\S+\+j", entry["note"]):
            entries_by_event[entry["event"]].append(entry)
    print("| Event | Line km | Reference | From A | From B | From both |")
    print("| --- | --- | --- | --- | --- | --- |")
    for event, (entry_a, entry_b) in entries_by_event.items():
        impedances = re.findall(r"Z[10]=(\S+)\+j(\S+)", entry_a["note"])
        z1_ohm, z0_ohm = (complex(float(real), float(imaginary)) for real, imaginary in impedances)
        line = LineSpec("", TERMINALS, float(entry_a["line_km"]), z1_ohm, z0_ohm)
        records = {
            "A": read_record(directory / entry_a["file"]),
            "B": read_record(directory / entry_b["file"]),
        }
        (from_a, from_b), (from_both, _) = locate_faults(line, records)
        errors = [
            format_error(diagnosis, parse_reference_km(entry), line.length_km)
            for diagnosis, entry in ((from_a, entry_a), (from_b, entry_b), (from_both, entry_a))
        ]
        reference = "confirmed" if entry_a["distance_km"] else "traveling waves"
        print(f"| {event} | {line.length_km:.0f} | {reference} | {' | '.join(errors)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", nargs="?", type=Path, help="directory of real records with labels.csv")
    parser.add_argument("--lines", type=int, default=100, help="number of simulated lines")
    parser.add_argument("--seed", type=int, default=3000)
    arguments = parser.parse_args()
    evaluate_simulated_lines(arguments.lines, np.random.default_rng(arguments.seed))
    if arguments.records:
        evaluate_real_records(arguments.records)


if __name__ == "__main__":
    main()
