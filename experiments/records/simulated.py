"""Evaluate fault type, timing and direction on complete simulated records of unseen lines, without hints.

python experiments/records/simulated.py
"""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gridfd import Diagnosis, Record, diagnose
from gridfd.diagnosis.model import GridModel, load_model
from gridfd.grid.faults import LABELS, NO_FAULT
from gridfd.grid.simulation.circuit import ARC, BUS_A, ON_LINE
from gridfd.grid.simulation.field_preset import FieldScenarioSet, draw_field_scenarios
from gridfd.grid.simulation.presets import ScenarioSet, draw_wide_scenarios
from gridfd.grid.simulation.records import simulate_records
from gridfd.run import compose_job

CASES_PER_LINE, PREFAULT_CYCLES = 12, 5
HIGH_CONFIDENCE = 0.9
# A breaker opens at the first current zero after its trip time: a quarter cycle later on average.
MEAN_ARCING_CYCLES, DURATION_TOLERANCE_CYCLES = 0.25, 0.75
EVENT_TYPE_TITLES = {
    "brief": "faults of a cycle or less",
    "gradual": "high-resistance faults that grow for up to 30 cycles",
    "high impedance": "weak ground current",
    "switch onto fault": "switch onto fault",
    "late start": "records that start in the fault, or within a cycle of it",
    "evolving": "evolving faults",
}


def add_telemetry_loss(records: list[Record], rng: Generator) -> Iterator[Record]:
    """Yield `records` with the sample losses of `dataset=grid`."""
    telemetry = compose_job("dataset=grid").dataset.telemetry
    for record in records:
        yield replace(record, analog=telemetry.drop_samples(record.analog, False, rng))


def simulate_field_records(scenarios: FieldScenarioSet, rng: Generator) -> Iterator[Record]:
    """Yield terminal A's record of each case, truncated at `scenarios.start_cycles`."""
    for case, (record, _) in enumerate(simulate_records(scenarios, PREFAULT_CYCLES, 42, rng)):
        time_cycles = record.time_s * scenarios.recorder.system_hz[case // CASES_PER_LINE]
        is_recorded = time_cycles >= PREFAULT_CYCLES + scenarios.start_cycles[case]
        time_s = record.time_s[is_recorded]
        analog, status = record.analog[:, is_recorded], record.status[:, is_recorded]
        yield replace(record, time_s=time_s - time_s[0], analog=analog, status=status)


def diagnose_each(records: Iterable[Record], model: GridModel) -> list[Diagnosis]:
    """Diagnose `records` with `model`, discarding the waveforms to save memory."""
    return [diagnose(record, model).strip_evidence() for record in records]


def format_accuracy_row(title: str, diagnoses: list[Diagnosis], labels: NDArray) -> str:
    """Format a Markdown row that compares `diagnoses` with the true `labels`."""
    expected = np.array(LABELS)[labels]
    predicted = np.array([diagnosis.fault_type for diagnosis in diagnoses])
    is_confident = np.array([diagnosis.confidence > HIGH_CONFIDENCE for diagnosis in diagnoses])
    is_correct, is_unsure = predicted == expected, predicted == "unsure"
    is_wrong = ~is_correct & ~is_unsure
    false_alarm_rate = f"{is_wrong[labels == NO_FAULT].mean():.2%}" if NO_FAULT in labels else ""
    return (
        f"| {title} | {len(labels)} | {is_correct.mean():.1%} | {is_unsure.mean():.1%} "
        f"| {(is_wrong & is_confident).mean():.2%} | {false_alarm_rate} |"
    )


def print_measurement_errors(scenarios: ScenarioSet, diagnoses: list[Diagnosis]) -> None:
    """Print the inception, duration and direction errors of the correctly classified faults."""
    inception_errors_ms, is_duration_correct, is_direction_correct, is_direction_missing = [], [], [], []
    for case, diagnosis in enumerate(diagnoses):
        if diagnosis.fault_type == "none" or diagnosis.fault_type != LABELS[scenarios.labels[case]]:
            continue
        event, frequency_hz = scenarios.event[case], scenarios.recorder.system_hz[case // CASES_PER_LINE]
        inception_errors_ms.append(1e3 * abs(diagnosis.inception_s - PREFAULT_CYCLES / frequency_hz))
        trip_cycles = event.trip_cycles[0 if event.node == ON_LINE else ARC].min()
        duration_s = np.inf if diagnosis.duration_s is None else diagnosis.duration_s
        error_cycles = duration_s * frequency_hz - trip_cycles - MEAN_ARCING_CYCLES
        is_duration_correct.append(abs(error_cycles) < DURATION_TOLERANCE_CYCLES)
        is_direction_correct.append(diagnosis.direction == ("reverse" if event.node == BUS_A else "forward"))
        is_direction_missing.append(diagnosis.direction is None)
    median_ms, percentile_99_ms = np.percentile(inception_errors_ms, [50, 99])
    print(f"\nInception: median {median_ms:.1f} ms, 99% within {percentile_99_ms:.1f} ms")
    print(f"Duration: {np.mean(is_duration_correct):.1%} within {DURATION_TOLERANCE_CYCLES} cycles")
    print(
        f"Direction: {np.mean(is_direction_correct):.1%} correct, {np.mean(is_direction_missing):.1%} missing"
    )


def evaluate_model(model: GridModel, line_count: int, rng: Generator) -> None:
    """Print the results of `model` on `line_count` lines of the `wide` and of the `field` preset."""
    print(f"| Records | Cases | Correct | Unsure | Wrong, confidence over {HIGH_CONFIDENCE} | False alarms |")
    print("| --- | --- | --- | --- | --- | --- |")
    wide = draw_wide_scenarios(line_count, CASES_PER_LINE, rng)
    records = [record for record, _ in simulate_records(wide, PREFAULT_CYCLES, 13, rng)]
    wide_diagnoses = diagnose_each(records, model)
    print(format_accuracy_row("`wide`", wide_diagnoses, wide.labels))
    diagnoses = diagnose_each(add_telemetry_loss(records, rng), model)
    print(
        format_accuracy_row("`wide`, with the losses of `dataset=grid`", diagnoses, wide.labels), flush=True
    )

    field = draw_field_scenarios(line_count, CASES_PER_LINE, rng, max_growth_cycles=30)
    diagnoses = diagnose_each(simulate_field_records(field, rng), model)
    print(format_accuracy_row("`field`", diagnoses, field.labels))
    for event_type, title in EVENT_TYPE_TITLES.items():
        is_selected = field.event_types == event_type
        if is_selected.any():
            selected = list(compress(diagnoses, is_selected))
            print(format_accuracy_row(f"of which {title}", selected, field.labels[is_selected]))
    print_measurement_errors(wide, wide_diagnoses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="model file; by default the shipped model")
    parser.add_argument("--lines", type=int, default=400, help="number of simulated lines per preset")
    parser.add_argument("--seed", type=int, default=1000)
    arguments = parser.parse_args()
    evaluate_model(load_model(arguments.model), arguments.lines, np.random.default_rng(arguments.seed))


if __name__ == "__main__":
    main()
