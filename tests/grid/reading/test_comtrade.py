import os
import re
import subprocess
import sys
import tracemalloc
from datetime import datetime
from itertools import product

import comtrade
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gridfd import InputError, read_record
from tests.grid.reading.comtrade_writer import write_comtrade

TIME_S = np.arange(50) / 1000
ANALOG = np.random.default_rng(0).uniform(-100, 100, (6, 50))
STATUS = np.random.default_rng(1).random((19, 50)) > 0.5
FORMATS = ["ASCII", "BINARY", "BINARY32", "FLOAT32"]
REVISIONS_AND_FORMATS = [*product((1991, 1999), FORMATS[:2]), *product([2013], FORMATS)]


@pytest.fixture
def write_record(tmp_path):
    """A function that writes the reference record, with overrides, and returns its path."""

    def write_file(name="r.cfg", time_s=TIME_S, analog=ANALOG, status=STATUS, **options):
        return write_comtrade(tmp_path / name, time_s, analog, status=status, **options)

    return write_file


def replace_bytes(path, old, new):
    content = path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))
    return path


def set_ascii_field(path, row, column, value):
    body = path.with_suffix(".dat")
    rows = [line.split(",") for line in body.read_text().splitlines()]
    rows[row][column] = value
    body.write_text("\n".join(map(",".join, rows)), encoding="utf-8")
    return path


def assert_matches_reference(record):
    assert_allclose(record.time_s, TIME_S, atol=1e-12)
    assert_allclose(record.analog, ANALOG, atol=0.002)
    assert_array_equal(record.status, STATUS, strict=True)


@pytest.mark.parametrize("name", ["r.cfg", "r.cff"])
@pytest.mark.parametrize(("revision", "body_format"), REVISIONS_AND_FORMATS)
def test_read_record_round_trips_each_revision_and_format(write_record, name, revision, body_format):
    record = read_record(write_record(name, revision=revision, body_format=body_format))
    assert_matches_reference(record)
    assert record.analog.dtype == np.float64
    assert (record.station, record.frequency_hz) == ("Test station", 50)
    assert (record.names[3], record.units[3], record.phases[3]) == ("Ia", "A", "A")
    assert record.status_names[-1] == "bit18"


@pytest.mark.parametrize(("revision", "body_format"), REVISIONS_AND_FORMATS)
def test_read_record_matches_comtrade_package(write_record, revision, body_format):
    path = replace_bytes(write_record(revision=revision, body_format=body_format), b",0,0,-", b",2.5,0,-")
    record = read_record(path)
    expected = comtrade.load(str(path), use_double_precision=True)
    assert_allclose(record.analog, expected.analog, rtol=1e-12)
    assert_allclose(record.time_s, expected.time, atol=1e-12)
    assert_array_equal(record.status, expected.status)
    assert record.start_time == expected.start_timestamp


@pytest.mark.parametrize("body_format", FORMATS)
def test_read_record_returns_nan_for_missing_samples_across_blocks(write_record, body_format):
    analog = np.random.default_rng(2).uniform(-1, 1, (6, 25_000))
    analog[[0, 5], [7, -1]] = np.nan
    path = write_record(time_s=np.arange(25_000) / 1000, analog=analog, status=None, body_format=body_format)
    assert_allclose(read_record(path).analog, analog, atol=1e-4)


@pytest.mark.parametrize("field", ["", "  ", " 99999", "99999.0", "NaN", "inf"])
def test_ascii_body_missing_value_spellings_give_nan(write_record, field):
    record = read_record(set_ascii_field(write_record(body_format="ASCII"), 3, 7, field))
    assert np.argwhere(np.isnan(record.analog)).tolist() == [[5, 3]]


def test_ascii_body_keeps_99999_within_declared_range(write_record):
    path = replace_bytes(write_record(body_format="ASCII"), b"-32767,32767", b"-500000,500000")
    assert read_record(set_ascii_field(path, 0, 2, "99999")).analog[0, 0] > 250


def test_binary_1991_body_keeps_minus_one(write_record):
    analog = np.array([[32767.0, -1, 0]])
    path = write_record(time_s=TIME_S[:3], analog=analog, status=None, revision=1991)
    assert_array_equal(read_record(path).analog, analog)


def test_read_record_scales_secondary_values_and_offset_to_primary(write_record):
    path = replace_bytes(write_record(ratio=(2000, 5)), b",0,0,-", b",0.5,0,-")
    assert_allclose(read_record(path).analog, ANALOG + 200, atol=0.002)


def test_read_record_without_ratio_keeps_secondary_values_and_warns(write_record, caplog):
    record = read_record(replace_bytes(write_record(ratio=(10, 1)), b"10,1,S", b"0,0,S"))
    assert_allclose(record.analog, ANALOG / 10, atol=0.002)
    assert "'Va' has no transformer ratio" in caplog.text


def test_read_record_accepts_status_channels_only(write_record):
    record = read_record(write_record(analog=np.empty((0, 50))))
    assert record.analog.shape == (0, 50)
    assert_array_equal(record.status, STATUS)


def test_sample_times_use_rate_of_preceding_sample(write_record):
    path = write_record(time_s=np.zeros(50), rates=[(1000, 20), (50, 30), (2000, 50)])
    assert_allclose(np.diff(read_record(path).time_s), [0.001] * 20 + [0.02] * 10 + [0.0005] * 19)


def test_sample_times_follow_timestamps_at_rate_change(write_record):
    time_s = np.cumsum([0] + [0.001] * 19 + [0.02] * 10 + [0.001] * 20)
    path = write_record(time_s=time_s, rates=[(1000, 20), (50, 30), (1000, 50)])
    assert_allclose(read_record(path).time_s, time_s)


@pytest.mark.parametrize("body_format", ["ASCII", "BINARY"])
def test_sample_times_keep_pause_in_timestamps(write_record, body_format):
    time_s = TIME_S + 3 * (np.arange(50) >= 20)
    path = write_record(time_s=time_s, rates=[(1000, 20), (1000, 50)], body_format=body_format)
    assert_allclose(read_record(path).time_s, time_s)


def test_sample_times_ignore_timestamps_that_contradict_rate(write_record):
    assert_matches_reference(read_record(write_record(time_s=TIME_S * 1000, rates=[(1000, 50)])))


@pytest.mark.parametrize("body_format", ["ASCII", "BINARY"])
@pytest.mark.parametrize(
    "options",
    [{"timemult": 0.25}, {"revision": 1991}, {"revision": 2013, "start": "03/02/2021,10:20:30.123456789"}],
)
def test_sample_times_without_rate_use_timestamps(write_record, body_format, options):
    # In nanoseconds, these times overflow the 32-bit counter.
    time_s = np.cumsum(np.random.default_rng(3).integers(100, 200, 50)) / 1000 - 0.5
    record = read_record(write_record(time_s=time_s, body_format=body_format, **options))
    assert_allclose(record.time_s, time_s - time_s[0])


@pytest.mark.parametrize(
    ("timestamp", "message"), [("", "sample 5 has no timestamp"), ("0", "sample 5 is not later")]
)
def test_invalid_timestamps_are_rejected_only_without_rate(write_record, timestamp, message):
    assert_matches_reference(read_record(set_ascii_field(write_record(body_format="ASCII"), 4, 1, timestamp)))
    with pytest.raises(InputError, match=message):
        read_record(set_ascii_field(write_record(body_format="ASCII", rates=[]), 4, 1, timestamp))


@pytest.mark.parametrize(
    ("revision", "start", "expected"),
    [
        (1999, "03/02/2021,10:20:30.25", datetime(2021, 2, 3, 10, 20, 30, 250000)),
        (1991, "03/02/97,10:20:30", datetime(1997, 3, 2, 10, 20, 30)),
        (1991, "25/02/07,10:20:30", datetime(2007, 2, 25, 10, 20, 30)),
        (1999, "02/25/2021,10:20:30", datetime(2021, 2, 25, 10, 20, 30)),
        (1999, "2021-02-03,10:20:30", datetime(2021, 2, 3, 10, 20, 30)),
        (2013, "31/12/2016,23:59:60.000001000", datetime(2017, 1, 1, 0, 0, 0, 1)),
        (1999, "3-Feb-21,1:20:30 PM", datetime(2021, 2, 3, 13, 20, 30)),
        (1999, " 3/ 2/2021, 10:20:30", datetime(2021, 2, 3, 10, 20, 30)),
        (1999, "09/44/2025,10:20:30", None),
        (1999, "03/02/2021,25:20:30", None),
        (1999, ",", None),
    ],
)
def test_start_time_is_parsed_in_each_date_format(write_record, revision, start, expected):
    assert read_record(write_record(revision=revision, start=start)).start_time == expected


def test_header_accepts_blank_station_and_frequency(write_record):
    record = read_record(replace_bytes(write_record(frequency_hz=None), b"Test station,rig,1999", b","))
    assert (record.station, record.frequency_hz) == ("", None)
    assert_matches_reference(record)


def test_read_record_finds_companion_file_in_any_letter_case(write_record):
    path = write_record("Fault.1.cfg")
    body = path.with_suffix(".dat").rename(path.with_name("FAULT.1.Dat"))
    assert_matches_reference(read_record(str(path)))
    assert_matches_reference(read_record(body))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1251"])
def test_header_encoding_is_detected(write_record, encoding):
    station = "Подстанция Северная линия номер два"
    assert read_record(write_record(station=station, encoding=encoding)).station == station


def test_header_uses_explicit_encoding_and_rejects_invalid_one(write_record):
    path = write_record(station="Estação", encoding="latin-1")
    assert read_record(path, encoding="latin-1").station == "Estação"
    for invalid_encoding in ("utf-8", "no-such-encoding"):
        with pytest.raises(InputError, match=f"cannot be read as '{invalid_encoding}'"):
            read_record(path, encoding=invalid_encoding)


@pytest.mark.parametrize("suffix", [".cfg", ".dat"])
@pytest.mark.parametrize(
    ("old", "new"), [(b"\r\n", b"\r"), (b"\r\n", b"\r\r\n"), (b"\r\n", b",,\n"), (b",", b" , ")]
)
def test_read_record_ignores_line_endings_spaces_and_trailing_commas(write_record, suffix, old, new):
    assert_matches_reference(
        read_record(replace_bytes(write_record(body_format="ASCII").with_suffix(suffix), old, new))
    )


@pytest.mark.parametrize("body_format", ["ASCII", "BINARY"])
@pytest.mark.parametrize("padding", [b"\0", b"\x1a"])
def test_body_padding_is_ignored_and_not_counted_as_samples(write_record, body_format, padding):
    path = write_record(body_format=body_format)
    path.write_bytes(path.read_bytes() + padding * 100)
    body = path.with_suffix(".dat")
    content = body.read_bytes()
    body.write_bytes(content + padding * 100)
    assert_matches_reference(read_record(path))
    body.write_bytes(content[: len(content) // 2].ljust(len(content), padding))
    with pytest.raises(InputError, match=r"truncated: the body has 2\d complete samples of 50"):
        read_record(path)


@pytest.mark.parametrize("body_format", FORMATS)
def test_read_record_rejects_body_truncated_in_last_sample(write_record, body_format):
    body = write_record(body_format=body_format).with_suffix(".dat")
    body.write_bytes(body.read_bytes()[:-6])
    with pytest.raises(InputError, match="49 complete samples of 50"):
        read_record(body)


@pytest.mark.parametrize("body_format", ["ASCII", "BINARY"])
def test_read_record_ignores_samples_beyond_declared_count(write_record, body_format):
    record = read_record(write_record(body_format=body_format, rates=[(1000, 40)]))
    assert_allclose(record.analog, ANALOG[:, :40], atol=0.002)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"25,6A,19D", b"25 channels", "line 2: expected channel counts"),
        (b"25,6A,19D", b"25,7A,18D", "line 9: an analog channel has 10 or 13 fields"),
        (b"Vb,B,,", b"Vb,B,,,", "line 4: .* this line has 14"),
        (b"Vb,B,,V,", b"Vb,B,,V,x", "line 4: the multiplier is 'x"),
        (b",0,0,-", b",1e300,0,-", r"line 3: the multiplier .* or offset \(1e\+300\) exceeds"),
        (b",P\r", b",Q\r", "line 3: the primary/secondary flag is 'Q', not P or S"),
        (b"1000,50", b"-1000,50", "-1000 Hz; it must not be negative"),
        (b"1000,50", b"1000,0", "the last sample is 0"),
        (b"1000,50", b"1e-320,50", "by its sample rate"),
        (b"BINARY32", b"BINARY64", "expected one of ASCII"),
        (b"BINARY32\r\n1\r\n", b"", "the header ends before the body format"),
        (b"BINARY32", b"BINARY", "not BINARY with the declared channels"),
        (b"BINARY32", b"ASCII", "the body is binary"),
    ],
)
def test_read_record_rejects_malformed_header(write_record, old, new, message):
    with pytest.raises(InputError, match=rf"r\.cfg: .*{message}"):
        read_record(replace_bytes(write_record(body_format="BINARY32"), old, new))


@pytest.mark.parametrize(
    ("field", "message"), [("–5", "line 3: '–5' is not a number"), ("1,5", "line 3: 28 cells")]
)
def test_ascii_body_invalid_value_error_names_line(write_record, field, message):
    with pytest.raises(InputError, match=message):
        read_record(set_ascii_field(write_record(body_format="ASCII"), 2, 4, field))


@pytest.mark.parametrize("body_format", ["ASCII", "BINARY"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"6A,19D", b"999999999A,19D", "the limit"),
        (b"\n1\r\n1000", b"\n999999999\r\n1000", "the limit"),
        (b"1000,50", b"1000,9999999999", "the memory limit"),
        (b"1000,50", b"1000,20000000", "truncated"),
    ],
)
def test_read_record_rejects_excessive_size_without_allocating(write_record, body_format, old, new, message):
    path = write_record(body_format=body_format)
    read_record(path)  # Warm-up, so that imports are not traced.
    replace_bytes(path, old, new)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read_record(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def quote_fields(text):
    return re.sub(r"[^,\r\n]+", r'"\g<0>"', text)


FILE_VARIANTS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "tabs": lambda text: text.replace(",", "\t").encode(),
    "tabs as padding": lambda text: text.replace(",", ",\t").encode(),
    "quotes": lambda text: quote_fields(text).encode(),
    "sep line": lambda text: ("sep=;\r\n" + text.replace(",", ";")).encode(),
    "title": lambda text: ("Bay 3,,\r\n\r\nn,time,Va,Vb\r\n" + text).encode(),
    "utf-16": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("suffix", [".cfg", ".dat"])
@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_read_record_accepts_files_saved_by_spreadsheet_or_editor(write_record, suffix, variant):
    path = write_record(body_format="ASCII").with_suffix(suffix)
    path.write_bytes(FILE_VARIANTS[variant](path.read_bytes().decode()))
    record = read_record(path)
    assert_matches_reference(record)
    assert (record.station, record.start_time) == ("Test station", datetime(2021, 2, 3, 10, 20, 30, 250000))


@pytest.mark.parametrize(
    ("new", "message"),
    [(b"\n3;2.000;", "line 3: '2.000' may have thousands"), (b"\n3;", "line 3 has 26 fields")],
)
def test_semicolon_body_rejects_ambiguous_number_and_short_row(write_record, new, message):
    body = replace_bytes(write_record(body_format="ASCII").with_suffix(".dat"), b",", b";")
    with pytest.raises(InputError, match=message):
        read_record(replace_bytes(body, b"\n3;2000;", new))


@pytest.mark.parametrize("separator", [",", ";"])
def test_ascii_body_accepts_blank_field_with_ragged_separators_and_trailing_text(write_record, separator):
    body = set_ascii_field(write_record(body_format="ASCII"), 3, 7, "  ").with_suffix(".dat")
    lines = body.read_text().splitlines()
    lines[5] += ",,"
    body.write_text("\n".join([*lines, "51,garbage"]).replace(",", separator))
    expected = ANALOG.copy()
    expected[5, 3] = np.nan
    assert_allclose(read_record(body).analog, expected, atol=0.002)


def splice_ascii_rows(path, start, stop, new_rows, separator):
    """Replace rows `start` to `stop` of a comma-separated body, and save it with `separator`."""
    body = path.with_suffix(".dat")
    rows = body.read_text().splitlines()
    rows[start:stop] = new_rows
    body.write_text("\n".join(rows).replace(",", separator))
    return path


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("index", [0, 9, 50])
@pytest.mark.parametrize("row", ["# note", '"# note"' + "," * 26, "# 1" + ",2" * 26, '""' + ", " * 26])
def test_ascii_body_skips_comments_and_blank_rows(write_record, separator, index, row):
    path = splice_ascii_rows(write_record(body_format="ASCII"), index, index, [row], separator)
    assert_matches_reference(read_record(path))


def test_semicolon_body_skips_inserted_row_of_nan(write_record):
    path = splice_ascii_rows(write_record(body_format="ASCII"), 9, 9, ["NaN" + ",NaN" * 26], ";")
    assert_matches_reference(read_record(path))


@pytest.mark.parametrize(("separator", "field"), [(",", "nan"), (";", "-")])
def test_ascii_body_keeps_sample_with_all_fields_missing(write_record, separator, field):
    path = splice_ascii_rows(write_record(body_format="ASCII"), 9, 10, [",".join([field] * 27)], separator)
    expected = ANALOG.copy()
    expected[:, 9] = np.nan
    assert_allclose(read_record(path).analog, expected, atol=0.002)


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize("index", [0, 9])
def test_ascii_body_accepts_blank_sample_number_that_fills_gap(write_record, separator, index):
    path = set_ascii_field(write_record(body_format="ASCII"), index, 0, "")
    assert_matches_reference(read_record(splice_ascii_rows(path, 0, 0, [], separator)))


@pytest.mark.parametrize("separator", [",", ";"])
@pytest.mark.parametrize(
    ("start", "stop", "row"),
    [
        pytest.param(0, 0, "," + ",7" * 25, id="heading"),
        pytest.param(9, 9, "," + ",7" * 25, id="subtotal"),
        pytest.param(49, 50, "," + ",7" * 25, id="total below truncated body"),
        pytest.param(9, 10, ",10,9000" + ",1" * 24, id="shifted sample"),
    ],
)
def test_ascii_body_rejects_unnumbered_row_that_is_not_sample(write_record, separator, start, stop, row):
    path = splice_ascii_rows(write_record(body_format="ASCII"), start, stop, [row], separator)
    with pytest.raises(InputError, match=f"line {start + 1} has no sample number"):
        read_record(path)


def test_ascii_body_rejects_damaged_first_sample(write_record):
    with pytest.raises(InputError, match="line 1: 'x' is not a number"):
        read_record(set_ascii_field(write_record(body_format="ASCII", rates=[(1000, 40)]), 0, 0, "x"))


@pytest.mark.parametrize("station", ['ПС "Южная"', '"Юг" 110', '3" bus'])
def test_header_keeps_quotes_in_station_name(write_record, station):
    assert read_record(write_record(station=station)).station == station


def test_read_record_does_not_load_data_after_declared_samples(write_record):
    path = write_record()
    read_record(path)  # Warm-up, so that imports are not traced.
    os.truncate(path.with_suffix(".dat"), 2**30)
    tracemalloc.start()
    try:
        assert_matches_reference(read_record(path))
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_read_record_rejects_invalid_paths(write_record, tmp_path):
    write_record().with_suffix(".dat").unlink()
    (tmp_path / "directory.cfg").mkdir()
    (tmp_path / "empty.cff").touch()
    (tmp_path / "r.pdf").touch()
    for name, message in [
        ("absent.cfg", "no such file"),
        ("nul\0.cfg", "no such file"),
        ("x" * 5000 + ".cfg", "x.cfg: "),
        ("r.cfg", "no r.dat in the same directory"),
        ("directory.cfg", "a directory, not a record"),
        ("empty.cff", "file type: CFG"),
        ("r.pdf", "not a record; expected a name ending in"),
    ]:
        with pytest.raises(InputError, match=message):
            read_record(tmp_path / name)


@pytest.mark.parametrize(
    ("arguments", "message"), [((None,), "^path .*None"), (("r.cfg", 7), "^encoding .*7")]
)
def test_read_record_rejects_argument_of_wrong_type(arguments, message):
    with pytest.raises(InputError, match=message):
        read_record(*arguments)


def test_importing_readers_does_not_load_torch():
    script = "import sys, gridfd.grid.labels; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
