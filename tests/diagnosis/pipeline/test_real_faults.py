"""The pipeline on the real development records, without hints."""

import csv

import pytest

from gridfd.diagnosis.batch import diagnose_files
from gridfd.diagnosis.model import load_model
from gridfd.grid.hints import Hints
from gridfd.grid.lines import LineEnd, LineSpec


@pytest.fixture(scope="module")
def label_rows(shared_data):
    """The rows of labels.csv, by record path."""
    with (shared_data / "records" / "labels.csv").open(encoding="utf-8") as file:
        return {shared_data / "records" / row["file"]: row for row in csv.DictReader(file)}


def parse_impedance(note, name):
    """Extract a value such as "Z1=7.2+j48" from a row's note."""
    text = note.split(f"{name}=")[1].split()[0]
    return complex(text.replace("j", "") + "j")


def test_diagnose_files_real_records_match_labels(label_rows):
    for diagnosis, row in zip(diagnose_files(label_rows, load_model()), label_rows.values(), strict=True):
        assert diagnosis.fault_type == row["label"], row["file"]
        assert diagnosis.frequency_hz == pytest.approx(float(row["f0_hz"]), abs=0.1)
        if row["onset_s"]:
            assert diagnosis.inception_s == pytest.approx(float(row["onset_s"]), abs=0.009)
        if row["distance_km"]:
            assert diagnosis.direction == "forward"
        later_faults = [(fault.relation, round(fault.inception_s, 1)) for fault in diagnosis.later_faults]
        assert later_faults == ([("closed onto", 1.3)] if "recloses onto the fault" in row["note"] else [])


@pytest.mark.parametrize("event", ["2016-09-28", "2019-03-28"])
def test_diagnose_files_two_ended_distance_matches_label(label_rows, event):
    event_rows = {path: row for path, row in label_rows.items() if event in row["event"]}
    first_row = next(iter(event_rows.values()))
    ends = (LineEnd("*endA*", Hints()), LineEnd("*endB*", Hints()))
    z1_ohm, z0_ohm = parse_impedance(first_row["note"], "Z1"), parse_impedance(first_row["note"], "Z0")
    line = LineSpec(event, ends, float(first_row["line_km"]), z1_ohm, z0_ohm)

    diagnoses = diagnose_files(event_rows, load_model(), lines=[line])
    for diagnosis, row in zip(diagnoses, event_rows.values(), strict=True):
        expected_km = float(row["distance_km"])
        assert diagnosis.distance_km == pytest.approx(expected_km, abs=0.015 * line.length_km)
        assert diagnosis.distance_range_km[0] < expected_km < diagnosis.distance_range_km[1]
