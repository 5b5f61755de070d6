"""Measure the benefit of five labelled records at simulated sites that differ from the training data.

python experiments/records/adaptation.py
"""

import argparse
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import stats

from gridfd.diagnosis.model import GridModel, load_model
from gridfd.diagnosis.pipeline.record_examples import RecordExample, adapt_to_records
from gridfd.grid.analysis.preprocessing import InsufficientDataError, RecordPreprocessor
from gridfd.grid.faults import LABELS, NO_FAULT
from gridfd.grid.hints import Hints
from gridfd.grid.simulation import presets
from gridfd.grid.simulation.circuit import BUS_B, CircuitEvent
from gridfd.grid.simulation.records import simulate_records

CASES_PER_SITE, SHOT_COUNT, TRIAL_COUNT = 36, 5, 3
MOTOR_SITE, CONTROL_SITE = "Large motor starts", "Same distribution as training"


def rotate_phases(samples: NDArray) -> NDArray:
    """Connect phase A to input B, B to C and C to A."""
    return np.roll(samples, 1, 1)


def apply_delta_star(samples: NDArray) -> NDArray:
    """Return the values on the other side of a delta-star transformer."""
    return (samples - np.roll(samples, -1, 1)) / np.sqrt(3)


def derive_third_current(samples: NDArray) -> NDArray:
    """Remove the zero sequence: line-to-line VTs, and current B computed from the other two."""
    voltages, (current_a, _, current_c) = samples
    return np.array([voltages - voltages.mean(0), [current_a, -current_a - current_c, current_c]])


def apply_ct_ratio_error(samples: NDArray) -> NDArray:
    """Remove the voltages, and halve the current of phase B."""
    return samples * np.array([[np.nan] * 3, [1, 0.5, 1]])[..., None]


# Each function maps the true (voltage and current, phases, samples) values to the recorded ones.
SITE_TRANSFORMS: dict[str, Callable[[NDArray], NDArray]] = {
    "Phase connections rotated": rotate_phases,
    "Behind a delta-star transformer": apply_delta_star,
    "Two CTs, third current derived": derive_third_current,
    "No VTs, one CT with a wrong ratio": apply_ct_ratio_error,
    MOTOR_SITE: np.asarray,
    CONTROL_SITE: np.asarray,
}


def add_motor_starts(scenarios: presets.ScenarioSet, rng: Generator) -> None:
    """Replace half the events with a motor start that sags the remote bus by 20% to 33%."""
    rows = np.flatnonzero((rng.random(len(scenarios.labels)) < 0.4) | (scenarios.labels == NO_FAULT))
    line = scenarios.line[rows]
    thevenin_ohm = 1 / abs(1 / (line.z1_ohm + line.source_z1_ohm[:, 0]) + 1 / line.source_z1_ohm[:, 1])
    event = CircuitEvent.create_steady_state(len(rows))
    event.node[:] = BUS_B
    event.knee_flux_pu[:] = 0
    event.angle_rad[:] = rng.uniform(0, 2 * np.pi, len(rows))
    event.saturated_ohm[:] = thevenin_ohm * rng.uniform(3, 5, len(rows))
    scenarios.event[rows] = event
    scenarios.labels[rows] = NO_FAULT


def simulate_sites(
    site_type: str, site_count: int, model: GridModel, rng: Generator
) -> list[list[RecordExample]]:
    """Return the labelled examples of each of `site_count` sites of one of the `SITE_TRANSFORMS`."""
    # In a network that is not solidly grounded, a transformer blocks every sign of a ground fault.
    lines = presets.draw_lines(10 * site_count + 20, rng)
    lines = lines[np.flatnonzero(lines.is_solidly_grounded)[:site_count]]
    scenarios = presets.draw_cases(lines, presets.draw_recorders(lines, rng), CASES_PER_SITE, rng)
    if site_type == MOTOR_SITE:
        add_motor_starts(scenarios, rng)
    sites: list[list[RecordExample]] = [[] for _ in range(site_count)]
    for case, (record, _) in enumerate(simulate_records(scenarios, 3, 5, rng)):
        analog = SITE_TRANSFORMS[site_type](record.analog.reshape(2, 3, -1)).reshape(6, -1)
        try:
            waveforms = RecordPreprocessor(replace(record, analog=analog)).extract_waveforms(Hints())
            example = RecordExample.from_waveforms(waveforms, LABELS[scenarios.labels[case]], "", model)
        except InsufficientDataError:
            continue  # without voltages and load, a record can be pure noise, which nobody would label
        sites[case // CASES_PER_SITE].append(example)
    return sites


def compute_error_percent(model: GridModel, examples: list[RecordExample]) -> float:
    """Return the percentage of `examples` that `model` misclassifies."""
    return 100 * float(np.mean([not example.is_classified_correctly(model) for example in examples]))


def compare_adaptation(model: GridModel, support: list, query: list) -> tuple[float, float]:
    """Return the error percentage on `query` before and after adapting `model` to `support`."""
    return compute_error_percent(model, query), compute_error_percent(adapt_to_records(model, support), query)


def evaluate_site(model: GridModel, examples: list[RecordExample], rng: Generator) -> NDArray:
    """Return four mean error percentages.

    The first two are before and after adapting to five records. The last two are those of the other
    classes, before and after adapting to records of a single class.
    """
    trials = []
    for _ in range(TRIAL_COUNT):
        shuffled = [examples[index] for index in rng.permutation(len(examples))]
        mixed_errors = compare_adaptation(model, shuffled[:SHOT_COUNT], shuffled[SHOT_COUNT:])
        label = shuffled[0].label
        same_class = [example for example in shuffled if example.label == label]
        other_classes = [example for example in examples if example.label != label]
        single_class_errors = compare_adaptation(model, same_class[:SHOT_COUNT], other_classes)
        trials.append([*mixed_errors, *single_class_errors])
    return np.mean(trials, 0)


def format_row(title: str, errors: NDArray) -> str:
    """Format the (sites, 4) results of `evaluate_site` as a Markdown row with 95% confidence intervals."""
    before, after, other_classes_before, other_classes_after = errors.T
    change = other_classes_after - other_classes_before
    t_value = stats.t.ppf(0.975, len(errors) - 1)
    return (
        f"| {title} | {before.mean():.1f} | {after.mean():.1f} ± {t_value * stats.sem(after):.1f} "
        f"| {change.mean():+.1f} ± {t_value * stats.sem(change):.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="model file; by default the shipped model")
    parser.add_argument("--sites", type=int, default=12, help="number of sites of each type")
    parser.add_argument("--seed", type=int, default=2000)
    arguments = parser.parse_args()
    model, rng = load_model(arguments.model), np.random.default_rng(arguments.seed)
    print("| Site | Errors before, % | After five records | Errors on the other classes after one, points |")
    print("| --- | --- | --- | --- |")
    shifted_errors = []
    for site_type in SITE_TRANSFORMS:
        sites = simulate_sites(site_type, arguments.sites, model, rng)
        errors = np.array([evaluate_site(model, examples, rng) for examples in sites])
        print(format_row(site_type, errors), flush=True)
        if site_type != CONTROL_SITE:
            shifted_errors.append(errors)
    print(format_row("**All out-of-distribution sites**", np.concatenate(shifted_errors)))


if __name__ == "__main__":
    main()
