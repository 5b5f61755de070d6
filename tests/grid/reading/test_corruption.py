"""For a randomly corrupted file, each reader returns a consistent result or raises a one-line InputError."""

import random
import re
import zipfile

import numpy as np
import pytest

from gridfd import InputError, read_record
from gridfd.grid.labels import read_labels
from gridfd.grid.reading import find_records
from tests.grid.reading.comtrade_writer import write_comtrade
from tests.tabular.workbook_writer import write_workbook

pytestmark = pytest.mark.filterwarnings("error")

TRIAL_COUNT = 100
TIME_S = np.arange(12) / 1000
ANALOG = np.random.default_rng(0).normal(size=(6, 12))
EDGE_CASE_FIELDS = [
    b"",
    b"0",
    b"-1",
    b"1",
    b"nan",
    b"inf",
    b"1e308",
    b"1e-320",
    b"9" * 5000,
    b'"',
    b"\0",
    b"..",
    b"\xc2\xb2",
]


def corrupt_content(content, rng):
    offset = rng.randrange(len(content))
    field = rng.choice(list(re.finditer(rb"[^,\r\n]+", content)))
    lines = content.splitlines(keepends=True)
    lines[rng.randrange(len(lines))] = rng.choice([b"", rng.choice(lines)])
    return rng.choice(
        [
            content[:offset],
            content[:offset] + content[offset + rng.randrange(1, 9) :],
            content[:offset] + rng.randbytes(4) + content[offset + 4 :],
            content[:offset] + rng.choice([b",", b"\n", b"\xff"]) + content[offset:],
            b"".join(lines),
            *[content[: field.start()] + rng.choice(EDGE_CASE_FIELDS) + content[field.end() :]] * 3,
        ]
    )


def read_corrupted_copies(path, read):
    """Return the result of `read` for each corruption of `path` that it accepts, and check the errors."""
    content, rng = path.read_bytes(), random.Random(0)
    results, messages = [], []
    for _ in range(TRIAL_COUNT):
        path.write_bytes(corrupt_content(content, rng))
        try:
            results.append(read(path))
        except InputError as error:
            messages.append(str(error))
    assert messages
    assert all(len(message.splitlines()) == 1 and str(path.parent) in message for message in messages)
    return results


@pytest.mark.parametrize("suffix", [".cfg", ".dat", ".cff"])
@pytest.mark.parametrize(
    ("body_format", "rates"),
    [("ASCII", []), ("ASCII", None), ("BINARY", []), ("FLOAT32", [(1e3, 5), (1e3, 12)])],
)
def test_corrupted_comtrade_gives_consistent_record_or_input_error(tmp_path, suffix, body_format, rates):
    path = tmp_path / ("r.cff" if suffix == ".cff" else "r.cfg")
    write_comtrade(
        path, TIME_S, ANALOG, status=ANALOG[:2] > 0, body_format=body_format, rates=rates, ratio=(5, 1)
    )
    assert_records_consistent(read_corrupted_copies(path.with_suffix(suffix), read_record))


@pytest.mark.parametrize("timestamp_prefix", ["", "2021-02-03 10:20:3"])
def test_corrupted_csv_gives_consistent_record_or_input_error(tmp_path, timestamp_prefix):
    path = tmp_path / "r.csv"
    samples = zip(TIME_S, *ANALOG[:2], strict=True)
    rows = [f"{timestamp_prefix}{time_s:.3f},{va:.2f},{ia:.2f},1\n" for time_s, va, ia in samples]
    path.write_text("time,Va (kV),Ia,trip\n" + "".join(rows))
    assert_records_consistent(read_corrupted_copies(path, read_record))


def test_corrupted_workbook_gives_consistent_record_or_input_error(tmp_path):
    path = write_workbook(tmp_path / "r.xlsx", [["time", "Va"], *zip(TIME_S, ANALOG[0], strict=True)])
    assert_records_consistent(read_corrupted_copies(path, read_record))


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_corrupted_zip_gives_consistent_record_or_input_error(tmp_path, compression):
    with zipfile.ZipFile(tmp_path / "r.zip", "w", compression) as archive:
        content = write_comtrade(tmp_path / "r.cff", TIME_S, ANALOG).read_bytes()
        archive.writestr(zipfile.ZipInfo("r.cff"), content, compression)
    assert_records_consistent(
        read_corrupted_copies(tmp_path / "r.zip", lambda path: read_record(find_records([path])[0]))
    )


def assert_records_consistent(records):
    for record in records:
        assert record.analog.shape == (len(record.names), len(record.time_s))
        assert record.status.shape == (len(record.status_names), len(record.time_s))
        assert not np.isinf(record.analog).any()
        assert record.time_s[0] == 0
        assert (np.diff(record.time_s) > 0).all()


def test_corrupted_labels_give_consistent_waveforms_or_input_error(tmp_path):
    write_comtrade(tmp_path / "r.cfg", TIME_S, ANALOG)
    path = tmp_path / "labels.csv"
    path.write_text("file,label,onset_s,f0_hz,v_channels,i_channels\nr.cfg,AG,0.005,50,0;1;2,3;4;5\n")
    for _, waveforms, frequency_hz in read_corrupted_copies(
        path, lambda path: read_labels(path)[0].waveforms()
    ):
        assert waveforms.shape == (6, 12)
        assert 0 < frequency_hz < np.inf
