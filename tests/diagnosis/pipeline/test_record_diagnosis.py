"""`diagnose` on synthetic records whose phasors are known in closed form."""

import json
from dataclasses import replace
from datetime import datetime
from itertools import permutations

import numpy as np
import pytest

from gridfd import diagnose
from gridfd.grid.faults import LABELS, permute_labels
from gridfd.grid.simulation.field_preset import draw_field_scenarios
from gridfd.grid.simulation.presets import draw_wide_scenarios
from gridfd.grid.simulation.records import simulate_records
from tests.grid.closed_form import (
    SEQUENCE_TO_PHASE,
    build_fault_record,
    build_record,
    compute_fault_phasors,
    synthesize_waveforms,
)


def synthesize_fault(label, **timing):
    """Return the times and the (6, samples) waveforms at the near terminal."""
    return synthesize_waveforms(*compute_fault_phasors(label)[0], **timing)


@pytest.mark.parametrize("rate_hz", [600, 1000, 12800])
@pytest.mark.parametrize("label", ["AG", "BC", "ABC"])
def test_diagnose_measurements_match_symmetrical_components(label, rate_hz):
    prefault_phasors, fault_phasors = compute_fault_phasors(label)[0]
    diagnosis = diagnose(build_fault_record(label, rate_hz=rate_hz))

    assert (diagnosis.fault_type, diagnosis.direction, diagnosis.rotation) == (label, "forward", "ABC")
    assert diagnosis.inception_s == pytest.approx(0.1, abs=0.0021)
    assert abs(diagnosis.inception_time - datetime(2024, 1, 5, 12, 0, 0, 100_000)).total_seconds() < 0.0021
    assert diagnosis.duration_s == pytest.approx(0.1, abs=0.005)
    assert max(diagnosis.rms_current_a.values()) == pytest.approx(abs(fault_phasors[3:]).max(), rel=0.02)
    residual_voltage_pu = abs(fault_phasors / prefault_phasors)[:3].min()
    assert diagnosis.sag_depth == pytest.approx(1 - residual_voltage_pu, abs=0.015)

    expected = np.linalg.solve(SEQUENCE_TO_PHASE, fault_phasors.reshape(2, 3).T).T
    expected *= np.exp(-1j * np.angle(expected[0, 1]))  # angles are relative to V1
    components = diagnosis.sequence.values()
    measured = [
        component["rms"] * np.exp(1j * np.radians(component["angle_deg"])) for component in components
    ]
    assert (abs(np.reshape(measured, (2, 3)) - expected) < 0.005 * abs(expected).max(1, keepdims=True)).all()


@pytest.mark.parametrize("residual_voltage_pu", [0.1, 0.5, 0.8])
def test_diagnose_detects_single_phase_sag_without_currents(residual_voltage_pu):
    time_s, analog = synthesize_fault("none")
    analog[1] *= np.where((time_s >= 0.1) & (time_s < 0.2), residual_voltage_pu, 1)
    diagnosis = diagnose(build_record(time_s, analog[:3], ["Va", "Vb", "Vc"], "VVV"))
    assert diagnosis.fault_type == "BG"
    assert diagnosis.sag_depth == pytest.approx(1 - residual_voltage_pu, abs=0.01)


def test_diagnose_inverted_currents_give_reverse_direction():
    record = build_fault_record("AG")
    inverted = replace(record, analog=record.analog * np.c_[[1, 1, 1, -1, -1, -1]])
    assert diagnose(inverted).direction == "reverse"


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_diagnose_permuted_phases_change_only_the_label(order):
    record = build_fault_record("BC")
    original = diagnose(record)
    permuted = diagnose(replace(record, analog=record.analog[[*order, *np.add(order, 3)]]))
    assert permuted.fault_type == LABELS[permute_labels(order)[LABELS.index("BC")]]
    assert (permuted.confidence, permuted.duration_s) == (original.confidence, original.duration_s)
    assert permuted.sequence["I2"]["rms"] == pytest.approx(original.sequence["I2"]["rms"], rel=1e-3)


def test_diagnose_lists_status_changes_without_affecting_classification():
    record = build_fault_record("none")
    status = np.array([record.time_s >= 0.12, record.time_s < 0.16, record.time_s < 0])
    diagnosis = diagnose(replace(record, status=status, status_names=("A相跳闸", "CB closed", "Reclose")))
    changes = [(change.time_s, change.state, change.kind) for change in diagnosis.status_changes]
    assert changes == [(0.12, True, "trip"), (0.16, False, "breaker")]
    assert replace(diagnosis, status_changes=()) == diagnose(record)


@pytest.mark.parametrize(
    ("onset_s", "end_s", "expected_duration_s"), [(-1, 0.1, 0.1), (0.008, 0.1, 0.1), (-1, 1, None)]
)
def test_diagnose_record_starting_in_fault_has_zero_inception(onset_s, end_s, expected_duration_s):
    diagnosis = diagnose(build_fault_record("AG", onset_s=onset_s, end_s=end_s))
    assert (diagnosis.fault_type, diagnosis.inception_s) == ("AG", 0)
    assert diagnosis.duration_s == pytest.approx(expected_duration_s, abs=0.005)
    assert "began before the record" in diagnosis.notes[0]


def test_diagnose_detects_slowly_developing_fault_at_off_nominal_frequency():
    timing = {"hz": 49.9, "onset_s": 0.3, "growth_s": 1.0, "end_s": 1.6, "length_s": 2}
    phasors = compute_fault_phasors("AG", resistance_ohm=300)[0]
    diagnosis = diagnose(build_record(*synthesize_waveforms(*phasors, **timing)))
    assert diagnosis.fault_type == "AG"
    assert diagnosis.inception_s == pytest.approx(0.3, abs=0.1)
    assert diagnosis.inception_s + diagnosis.duration_s == pytest.approx(1.6, abs=0.01)


def test_diagnose_lists_fault_that_evolves_to_another_phase():
    time_s, phase_a_fault = synthesize_fault("AG")
    phase_b_phasors = compute_fault_phasors("AG")[0][:, [2, 0, 1, 5, 3, 4]] * np.exp(-2j * np.pi / 3)
    _, phase_b_fault = synthesize_waveforms(*phase_b_phasors, onset_s=0.2, end_s=0.3)
    diagnosis = diagnose(build_record(time_s, np.where(time_s < 0.2, phase_a_fault, phase_b_fault)))
    assert diagnosis.fault_type == "AG"
    assert [(fault.fault_type, fault.relation) for fault in diagnosis.later_faults] == [("BG", "evolved")]


def test_diagnose_preserves_inception_time_after_long_recording_gap():
    time_s, first_fault = synthesize_fault("AG")
    _, second_fault = synthesize_fault("BC")
    diagnosis = diagnose(
        build_record(np.append(time_s, time_s + 3600.007), np.hstack([first_fault, second_fault]))
    )
    (later_fault,) = diagnosis.later_faults
    assert (diagnosis.fault_type, later_fault.fault_type) == ("AG", "BC")
    assert later_fault.inception_s == pytest.approx(3600.107, abs=0.002)


def hide_fault_in_gap(time_s, analog):
    """Replace the fault with NaN, and open the breaker after it."""
    analog = np.where(time_s < 0.2, analog, analog * np.c_[[1, 1, 1, 0, 0, 0]])
    analog[:, (time_s >= 0.09) & (time_s < 0.2)] = np.nan
    return time_s, analog


@pytest.mark.parametrize(
    ("degrade", "expected_reason"),
    [
        (lambda time_s, analog: (time_s[:30], analog[:, :30]), "holds only 0.7 cycles"),
        (lambda time_s, analog: (time_s[::40], analog[:, ::40]), "fewer than four samples a cycle"),
        (lambda time_s, analog: (time_s[:1], analog[:, :1]), "holds only 0.0 cycles"),
        (lambda time_s, analog: (time_s[:212], analog[:, :212]), "ends at the disturbance"),
        (hide_fault_in_gap, "has a gap"),
        (lambda time_s, analog: (time_s, 0 * analog), "hold no waveform"),
        (lambda time_s, analog: (time_s, np.nan * analog), "hold no waveform"),
    ],
)
def test_diagnose_insufficient_data_is_unsure_with_reason(degrade, expected_reason):
    diagnosis = diagnose(build_record(*degrade(*synthesize_fault("AG"))))
    assert diagnosis.fault_type == "unsure"
    assert expected_reason in diagnosis.reason


def test_diagnose_ambiguous_currents_give_low_confidence():
    # Without voltages and load, only the missing phase distinguishes AB, BC, AC and their ground faults.
    time_s, analog = synthesize_waveforms(*compute_fault_phasors("BC", load_angle_rad=0)[0])
    analog[[0, 1, 2, 4]] = np.nan
    assert diagnose(build_record(time_s, analog)).confidence < 0.9


def test_diagnose_randomly_corrupted_records_give_valid_json():
    rng = np.random.default_rng(0)
    for _ in range(60):
        time_s, analog = synthesize_fault(rng.choice(["AG", "BC", "none"]), end_s=rng.uniform(0.1, 0.5))
        start, length = rng.integers(0, 700), rng.integers(1, 300)
        analog[rng.random(6) < 0.5, start : start + length] = rng.choice([np.nan, 0, 1e12])
        analog[rng.random(6) < 0.2] = rng.choice([np.nan, 0])
        selection = slice(rng.integers(0, 400), rng.integers(400, 800), rng.integers(1, 12))
        diagnosis = diagnose(build_record(time_s[selection] - time_s[selection][0], analog[:, selection]))
        assert json.loads(json.dumps(diagnosis.as_dict(), allow_nan=False))["fault_type"] in (
            *LABELS,
            "unsure",
        )


@pytest.mark.parametrize(
    ("draw_scenarios", "min_accuracy"), [(draw_wide_scenarios, 0.97), (draw_field_scenarios, 0.93)]
)
def test_diagnose_unseen_simulations_reach_minimum_accuracy(draw_scenarios, min_accuracy):
    rng = np.random.default_rng(4242)
    scenarios = draw_scenarios(12, 12, rng)
    predictions = [diagnose(record).fault_type for record, _ in simulate_records(scenarios, 4, 7, rng)]
    assert np.mean(np.array(LABELS)[scenarios.labels] == predictions) >= min_accuracy
