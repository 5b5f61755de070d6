"""Reading the records of real recorders and simulators."""

import csv

import numpy as np
import pytest

from gridfd import InputError, read_record
from gridfd.grid.labels import read_labels


def read_csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def quirks_directory(shared_data):
    return shared_data / "records" / "quirks"


def test_labelled_records_give_waveforms_at_stated_rate(shared_data, subtests):
    rows = read_csv_rows(shared_data / "records" / "labels.csv")
    records = read_labels(shared_data / "records")
    assert len(records) == len(rows) >= 40
    for row, record in zip(rows, records, strict=True):
        with subtests.test(row["file"]):
            time_s, waveforms, frequency_hz = record.waveforms()
            assert (record.label, frequency_hz) == (row["label"], float(row["f0_hz"]))
            assert 1 / np.diff(time_s[:100]).mean() == pytest.approx(float(row["fs_hz"]), rel=0.002)
            assert np.isfinite(waveforms[3:]).all()
            if row["v_channels"]:
                assert np.isfinite(waveforms[:3]).all()
            else:
                assert np.isnan(waveforms[:3]).all()


def test_nonstandard_records_give_expected_values(quirks_directory, subtests):
    rows = [
        row
        for row in read_csv_rows(quirks_directory / "expected.csv")
        if not row["expected"].startswith("refuse")
    ]
    assert len(rows) >= 16
    for row in rows:
        with subtests.test(row["file"]):
            record = read_record(quirks_directory / row["file"])
            assert record.analog.shape == (int(row["analog_count"]), int(row["samples"]))
            extremes = [float(part.partition("=")[2]) for part in row["expected"].split()]
            first_channel = record.analog[0]
            assert [np.nanmin(first_channel), np.nanmax(first_channel)] == pytest.approx(extremes, rel=1e-6)
            if row["duration_s"]:
                assert record.time_s[-1] == pytest.approx(float(row["duration_s"]), rel=1e-3)


def test_damaged_records_are_rejected_with_specific_message(quirks_directory):
    messages = {
        "extra-field.cfg": "this line has 14",
        "truncated.cfg": "819 complete samples of 6000",
        "en-dash.cfg": "not a number",
    }
    for row in read_csv_rows(quirks_directory / "expected.csv"):
        if row["expected"].startswith("refuse"):
            with pytest.raises(InputError, match=f"{row['file']}: .*{messages.pop(row['file'])}"):
                read_record(quirks_directory / row["file"])
    assert not messages


@pytest.mark.parametrize(
    ("name", "station"),
    [
        ("quirks/cp866-1991.cfg", "OSC Осциллограф. Версия 2.11"),
        ("quirks/binary-1991.cfg", "СИРИУС-2-Л"),
        ("nti-rtds/4.1.1.1.1-endA.cfg", "Релематика"),
        ("misc/fault-indicator.cfg", "5号汇集器"),
    ],
)
def test_read_record_detects_header_encoding(shared_data, name, station):
    assert read_record(shared_data / "records" / name).station == station


def test_read_record_keeps_pauses_between_segments(quirks_directory):
    # The file's last timestamp is 17,335,833 microseconds after its first.
    assert read_record(quirks_directory / "gbk-1991.cfg").time_s[-1] == pytest.approx(17.335833, abs=1e-5)
