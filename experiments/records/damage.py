"""Compare gridfd with the rule-based phase selector on labelled real records, intact and degraded.

python experiments/records/damage.py ../shared/data/records
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy.signal import resample_poly

from gridfd import Record, diagnose, read_record
from gridfd.diagnosis.model import GridModel, load_model
from gridfd.grid.analysis.channel_groups import group_channels_by_name
from gridfd.grid.faults import LABELS, permute_labels
from gridfd.grid.labels import LabelledRecord, read_labels
from gridfd.run import compose_job

SAMPLE_RATES_HZ = (1000, 2000, 4000, 10_000, 20_000)
MAX_SAMPLE_PERIOD_S = 0.002  # slower sections of a record hold no waveform
MIN_VOLTAGE_CHANGE_PU = 0.01  # anything less is the noise of an ideal source
LOSS_PROBABILITY = 0.3


def build_rule_model() -> GridModel:
    """Return the phase selector as a model, so that it gets the same channels and inception time."""
    config = compose_job("learner=rule", "dataset=grid", "fusion=none").config
    return GridModel({"config": config, "fusion": {}, "state_dict": {}})


def find_phase_triples(record: Record, entry: LabelledRecord, quantities: tuple) -> NDArray:
    """Return the (groups, 3) channel indices of all groups, so that no intact copy of a phase remains."""
    groups = group_channels_by_name(record.names, record.units, record.phases).groups
    selections = [group.channels for group in groups if group.quantity in quantities]
    for quantity, channels in (("V", entry.hints.voltage_channels), ("A", entry.hints.current_channels)):
        if quantity in quantities and all(channels):
            selections.append(channels)
    triples = set()
    for channels in selections:
        triples.update(zip(*channels, strict=False))
    return np.array(list(triples))


def overwrite_channels(record: Record, indices: ArrayLike, values: ArrayLike) -> Record:
    """Return a copy of `record` with `values` in the analog channels at `indices`."""
    analog = record.analog.copy()
    analog[indices] = values
    return replace(record, analog=analog)


def resample_record(record: Record, rate_hz: int) -> Record:
    """Resample to `rate_hz` with polyphase filters, up to the first section with a low sample rate."""
    periods_s = np.diff(record.time_s)
    is_fast = periods_s < MAX_SAMPLE_PERIOD_S
    end_s = record.time_s[np.append(~is_fast, True).argmax()]
    native_s = np.arange(0, end_s, np.median(periods_s[is_fast]))
    native = np.array([np.interp(native_s, record.time_s, row) for row in np.nan_to_num(record.analog)])
    factor = int(np.ceil(20 * rate_hz * native_s[1]))
    upsampled = resample_poly(native, factor, 1, axis=1, padtype="line")
    upsampled_s = np.arange(upsampled.shape[1]) * native_s[1] / factor
    tenfold_s = np.arange(0, native_s[-1], 1 / (10 * rate_hz))
    tenfold = np.array([np.interp(tenfold_s, upsampled_s, row) for row in upsampled])
    analog = resample_poly(tenfold, 1, 10, axis=1, padtype="line")
    status = np.zeros((0, analog.shape[1]), bool)
    return replace(record, time_s=tenfold_s[::10], analog=analog, status=status, status_names=())


def has_voltage_change(voltages: NDArray, time_cycles: NDArray) -> bool:
    """Return whether the RMS of any of (3, samples) `voltages` changes across `time_cycles` = 0."""
    prefault = voltages[:, (time_cycles > -1.5) & (time_cycles < -0.5)]
    fault = voltages[:, (time_cycles > 0.5) & (time_cycles < 1.5)]
    ratios = np.sqrt((fault**2).mean(1) / (prefault**2).mean(1))
    return bool((abs(ratios - 1) > MIN_VOLTAGE_CHANGE_PU).any())


def generate_variants(entry: LabelledRecord, rng: Generator) -> Iterator[tuple[str, Record, str]]:
    """Yield the name of each degradation of `entry`, the degraded record and its expected label."""
    record, label = read_record(entry.path), entry.label
    yield "Intact, including non-fault events", record, label
    if label == "none":
        return

    triples = find_phase_triples(record, entry, ("V", "A", None))
    for order in list(permutations(range(3)))[1:]:
        permuted = overwrite_channels(record, triples, record.analog[triples[:, order]])
        yield "Phases rotated or swapped", permuted, LABELS[permute_labels(order)[LABELS.index(label)]]
    currents = find_phase_triples(record, entry, ("A",))
    for factor in (1e-3, 1e3):
        yield "Rescaled", overwrite_channels(record, currents, record.analog[currents] * factor), label
    for rate_hz in SAMPLE_RATES_HZ:
        yield "Resampled at 1 to 20 kHz", resample_record(record, rate_hz), label
    for mask_shape in (record.analog.shape, record.time_s.shape) * 2:
        analog = np.where(rng.random(mask_shape) < LOSS_PROBABILITY, np.nan, record.analog)
        yield f"{LOSS_PROBABILITY:.0%} of samples lost", replace(record, analog=analog), label

    _, waveforms, frequency_hz = entry.waveforms()
    time_cycles = (record.time_s - entry.onset_s) * frequency_hz
    voltage_changes = has_voltage_change(waveforms[:3], time_cycles)
    title = f"One current missing or dead, {'with' if voltage_changes else 'without'} a voltage change"
    for phase in range(3):
        for value in (np.nan, 0.0):
            yield title, overwrite_channels(record, currents[:, phase], value), label
    if voltage_changes:
        is_not_voltage = [set(unit.lower()).isdisjoint("vв") for unit in record.units]
        yield (
            "Voltages only, with a voltage change",
            overwrite_channels(record, is_not_voltage, np.nan),
            label,
        )
    in_fault = time_cycles > 0.5
    time_s = record.time_s[in_fault] - record.time_s[in_fault][0]
    truncated = replace(
        record, time_s=time_s, analog=record.analog[:, in_fault], status=record.status[:, in_fault]
    )
    yield "Truncated to start in the fault", truncated, label


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", help="label table; its onset_s and channels are used only to degrade")
    parser.add_argument("--model", help="model file; by default the shipped model")
    parser.add_argument("--misses", action="store_true", help="list the cases that gridfd misclassifies")
    arguments = parser.parse_args()
    model, rule_model, rng = load_model(arguments.model), build_rule_model(), np.random.default_rng(0)
    outcomes = defaultdict(list)
    for entry in read_labels(arguments.labels):
        for title, record, label in generate_variants(entry, rng):
            diagnosis = diagnose(record, model)
            is_correct = diagnosis.fault_type == label
            is_rule_correct = diagnose(record, rule_model).fault_type == label
            outcomes[title].append((is_correct, diagnosis.fault_type == "unsure", is_rule_correct))
            if arguments.misses and not is_correct:
                details = diagnosis.fault_type, diagnosis.candidates, diagnosis.inception_s, diagnosis.notes
                print(entry.path.name, title, label, *details)
    print("| Records | Cases | Correct | Unsure | Wrong | Selector correct |")
    print("| --- | --- | --- | --- | --- | --- |")
    for title, rows in outcomes.items():
        correct_count, unsure_count, rule_correct_count = np.sum(rows, 0)
        wrong_count = len(rows) - correct_count - unsure_count
        print(
            f"| {title} | {len(rows)} | **{correct_count / len(rows):.1%}** | {unsure_count} "
            f"| {wrong_count} | {rule_correct_count / len(rows):.1%} |"
        )


if __name__ == "__main__":
    main()
