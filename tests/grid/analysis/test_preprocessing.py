"""Frequency estimation, outliers and wiring errors, tested through `diagnose`."""

from dataclasses import replace

import numpy as np
import pytest

from gridfd import InputError, diagnose
from gridfd.diagnosis.pipeline.fault_detection import FaultDetector
from gridfd.diagnosis.pipeline.fault_measurement import MIN_CONFIDENCE
from gridfd.grid.analysis.preprocessing import RecordPreprocessor
from gridfd.grid.faults import LABELS
from gridfd.grid.hints import Hints, parse_channels
from tests.grid.closed_form import build_fault_record


@pytest.mark.parametrize(
    ("frequency_hz", "header_hz"), [(60, 50), (50, 60), (49.3, 50), (61, None), (50, 0.5), (16.7, 50)]
)
def test_measured_frequency_overrides_header(frequency_hz, header_hz):
    period_s = 1 / frequency_hz
    record = build_fault_record(
        "AG", hz=frequency_hz, onset_s=6 * period_s, end_s=11 * period_s, length_s=20 * period_s
    )
    diagnosis = diagnose(replace(record, frequency_hz=header_hz))
    assert diagnosis.fault_type == "AG"
    assert diagnosis.frequency_hz == pytest.approx(frequency_hz, abs=0.02)


@pytest.mark.parametrize("label", ["none", "AG"])
@pytest.mark.parametrize(
    ("channels", "samples", "value"),
    [(5, 120, 3e3), (1, 90, 1e30), (3, 9, -1e308), (slice(6), slice(100, 110), 0)],
)
def test_outlier_does_not_change_fault_type(label, channels, samples, value):
    record = build_fault_record(label)
    record.analog[channels, samples] = value
    diagnosis = diagnose(record)
    assert (diagnosis.fault_type, diagnosis.later_faults) == (label, ())
    assert "spikes or dropped samples" in diagnosis.notes[0]


@pytest.mark.filterwarnings("error")
def test_nearly_equal_timestamps_raise_no_warning():
    record = build_fault_record("AG")
    record.time_s[1] = 1e-99
    assert diagnose(record).fault_type == "AG"


def test_classifier_overflow_gives_low_confidence():
    def classify_as_nan(windows):
        return windows, np.full((len(windows), len(LABELS)), np.nan)

    waveforms = RecordPreprocessor(build_fault_record("AG")).extract_waveforms(Hints())
    (candidate,) = FaultDetector(waveforms).detect_faults(classify_as_nan)
    assert candidate.probabilities.max() < MIN_CONFIDENCE


@pytest.mark.parametrize("label", ["none", "AG"])
@pytest.mark.parametrize("channel", [1, 3, 5])
@pytest.mark.parametrize("value", [0.0, 2.5, np.nan])
def test_constant_channel_is_treated_as_missing(label, channel, value):
    record = build_fault_record(label)
    record.analog[channel] = value
    diagnosis = diagnose(record)
    has_fault_current = label == "AG" and channel != 3
    assert diagnosis.fault_type == label
    assert diagnosis.direction == ("forward" if has_fault_current else None)
    assert f"phase {'ABC'[channel % 3]} is missing or dead" in diagnosis.notes[0]


def test_reversed_ct_polarity_is_corrected():
    record = build_fault_record("AG")
    expected = diagnose(record).sequence
    record.analog[4] *= -1
    diagnosis = diagnose(record)
    assert diagnosis.sequence == expected
    assert "current of phase B has reversed polarity" in diagnosis.notes[0]


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        (Hints(current_channels=parse_channels("Ia,Ib,Icc", "")), "no channel 'Icc'; did you mean 'Ic'"),
        (Hints(current_channels=parse_channels("0 1 2", "")), "names voltages"),
        (Hints(frequency_hz=60), "specified frequency is 60 Hz, but the measured frequency is 50 Hz"),
    ],
)
def test_hints_that_contradict_record_are_rejected(hints, message):
    with pytest.raises(InputError, match=message):
        diagnose(build_fault_record("AG"), hints=hints)


def test_channel_selected_as_voltage_and_current_is_rejected():
    record = replace(build_fault_record("AG"), units=("",) * 6)
    hints = Hints(parse_channels("0 1 2", ""), parse_channels("2 4 5", ""))
    with pytest.raises(InputError, match="channel 'Vc' is selected as both a voltage and a current"):
        diagnose(record, hints=hints)
