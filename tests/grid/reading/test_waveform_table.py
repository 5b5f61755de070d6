import re
from datetime import datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gridfd import InputError, read_record
from tests.tabular.workbook_writer import write_workbook

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ("Va", "Vb", "Vc", "Ia", "Ib", "Ic")
TIME_S = np.arange(200) / 2000
ANALOG = (1500 * np.sin(2 * np.pi * 50 * TIME_S + np.arange(1, 7)[:, None])).round(2)
TRIP = TIME_S > 0.05
START = datetime(2021, 2, 13, 23, 59, 59, 950000)


def format_table(times=None, time_name="time", names=NAMES, number_format="{:.2f}", separator=","):
    if times is None:
        times = [f"{t:.4f}" for t in TIME_S]
    rows = [[time_name, *names, "Trip"]]
    for time, sample, is_tripped in zip(times, ANALOG.T, TRIP, strict=True):
        rows.append([time, *map(number_format.format, sample), str(int(is_tripped))])
    return "".join(separator.join(row) + "\n" for row in rows)


CLEAN = format_table()
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read_text(tmp_path):
    """A function that saves a CSV file and reads it as a record."""

    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "r.csv").write_bytes(text.encode(encoding))
        return read_record(tmp_path / "r.csv")

    return write_and_read


def assert_matches_reference(record):
    assert_allclose(record.time_s, TIME_S, atol=1e-9)
    assert_array_equal(record.analog, ANALOG, strict=True)
    assert_array_equal(record.status, [TRIP], strict=True)


def prepend_column(get_cell, name):
    rows = [f"{get_cell(index)},{row}\n" for index, row in enumerate(BODY.splitlines())]
    return f"{name},{HEADER}\n" + "".join(rows)


FILE_VARIANTS = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "padded": CLEAN + "\0" * 50,
    "windows": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": "# " + CLEAN.replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quoted decimal commas": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).replace(".", ","),
    "thousands": format_table(number_format="{:,.2f}", separator="\t"),
    "german thousands": format_table(number_format="{:,.2f}", separator=";").translate(
        str.maketrans(".,", ",.")
    ),
    "exponents": format_table(number_format="{:+.5E}"),
    "minus signs": CLEAN.replace("-", "−"),
    "title": "Bay 3, export\nTime,10:20:30\nDate,Time,Bay\n2021-02-13,10:20:30,3\n\n" + CLEAN,
    "full-width digits": CLEAN.replace("0.0100", "０．０１００"),
    "names of two lines": CLEAN.replace("time,Va", '"time\n(s)","Va\n"'),
    "footer": CLEAN + "\nTotal,200\n",
    "empty rows": CLEAN.replace("\n0.01", "\n\n,,,,,,,\n0.01"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators under the header": HEADER + "\n" + BODY.replace("\n", ",,\n"),
    "repeated header": CLEAN.replace("\n0.0500", f"\n{HEADER}\n0.0500"),
    "true and false": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",False\n"),
    "newest first": "\n".join([HEADER, *BODY.splitlines()[::-1]]),
    "unnamed index": prepend_column(str, ""),
    "named index": prepend_column(lambda index: 2 * index + 1, "Sample No."),
    "notes": prepend_column(lambda index: "breaker opens" if index == 120 else "", "Note"),
    "blank time": CLEAN.replace("\n0.0100,", "\n,"),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_read_record_gives_same_record_for_each_file_variant(read_text, variant, monkeypatch):
    monkeypatch.setattr("gridfd.tabular.columns._BLOCK_CELL_COUNT", 500)
    record = read_text(FILE_VARIANTS[variant])
    assert_matches_reference(record)
    assert (record.names, record.status_names) == (NAMES, ("Trip",))
    assert record.units == record.phases == ("",) * 6
    assert (record.station, record.start_time, record.frequency_hz) == ("", None, None)


@pytest.mark.parametrize(
    ("encoding", "time_name", "name"),
    [
        ("utf-16", "Zeit [s]", "Spannung"),
        ("cp1251", "Время, с", "Напряжение"),
        ("cp866", "Время", "Напряжение"),
        ("gb18030", "时间(秒)", "母线电压"),
    ],
)
def test_read_record_detects_table_encoding(read_text, encoding, time_name, name):
    record = read_text(
        format_table(None, time_name, [f"{name} {index}" for index in range(6)], separator=";"), encoding
    )
    assert_matches_reference(record)
    assert record.names[0] == f"{name} 0"


@pytest.mark.parametrize(
    ("header", "names", "units"),
    [
        ("Va (kV);Vb[V];Vc_kV;Ia [A];Ib_A;Ic / kA", ";".join(NAMES), "kV;V;kV;A;A;kA"),
        ("3I0;3U0;1;2;3;4", None, ";;;;;"),
        ("V_A;V_B;V_C;I_A;I_B;I_C", None, ";;;;;"),
        ("T;S;R;Current (A);Current (B);Current (C)", None, ";;;;;"),
        ("V_A;Va (Line 1);Ua, кВ;L1 (V);L1 (A);I_A_A", "V_A;Va (Line 1);Ua;L1;L1;I_A", ";;кВ;V;A;A"),
        ("Ток А;Ток В;Ток С;f (Hz);Va (p.u.);Bus_VA", "Ток А;Ток В;Ток С;f;Va;Bus_VA", ";;;Hz;p.u.;"),
    ],
)
def test_header_units_are_split_from_names(read_text, header, names, units):
    record = read_text(format_table(names=header.split(";"), separator=";"))
    assert (";".join(record.names), ";".join(record.units)) == (names or header, units)


def test_units_row_sets_units(read_text):
    record = read_text(
        format_table([f"{1e3 * t}" for t in TIME_S]).replace("\n", "\n[ms],kV,kV,kV,(A),A,,-\n", 1)
    )
    assert_matches_reference(record)
    assert record.units == ("kV", "kV", "kV", "A", "A", "")


@pytest.mark.parametrize(
    ("name", "units_per_second", "origin"),
    [
        ("t", 1, -0.02),
        ("Seconds", 1, 1_600_000_000),
        ("Time (ms)", 1e3, -40),
        ("t_us", 1e6, 0),
        ("Zeit in µs", 1e6, 7),
        ("Zeit (µs)".encode("cp1252").decode("gb18030"), 1e6, 0),
        ("TimeMs", 1e3, 0),
        ("time", 1e3, 0),
        ("Timestamp", 1e6, 123_456),
    ],
)
def test_time_column_accepts_any_unit_and_origin(read_text, name, units_per_second, origin):
    assert_matches_reference(
        read_text(format_table([f"{origin + units_per_second * t:.4f}" for t in TIME_S], name))
    )


@pytest.mark.parametrize("rate_hz", [960, 3840, 4096, 15360])
@pytest.mark.parametrize("time_format", [".6f", ".4f", ".3f", ".3g"])
def test_rounded_times_give_uniform_grid(read_text, rate_hz, time_format):
    time_s = np.arange(1500) / rate_hz
    record = read_text("t,Va\n" + "".join(f"{t - 0.05:{time_format}},5\n" for t in time_s))
    assert_allclose(record.time_s, time_s, rtol=1e-9)


@pytest.mark.parametrize(
    "steps_ms", [[1] * 99 + [2] + [1] * 99, [0.5] * 99 + [1] + [0.5] * 99, [1] * 100 + [5] * 99]
)
def test_sample_times_keep_gap_and_rate_change(read_text, steps_ms):
    time_s = np.cumsum([0, *steps_ms]) / 1e3
    assert_allclose(read_text(format_table([f"{t:.4f}" for t in time_s])).time_s, time_s)


@pytest.mark.parametrize(
    ("name", "time_format", "start_time"),
    [
        ("timestamp", "{}", START),
        ("Time (UTC)", "{:%Y-%m-%dT%H:%M:%S.%f+02:00}", START),
        ("time", "{:%m/%d/%Y %I:%M:%S.%f %p}", START),
        ("Date;Time", "{:%d.%m.%Y;%H:%M:%S,%f}", START),
        ("time", "{:%H:%M:%S.%f}", None),
    ],
)
def test_timestamps_across_midnight_give_times_and_start_time(read_text, name, time_format, start_time):
    record = read_text(
        format_table([time_format.format(START + timedelta(seconds=t)) for t in TIME_S], name, separator=";")
    )
    assert_matches_reference(record)
    assert record.start_time == start_time


def test_date_column_replaces_workbook_epoch_in_timestamps(read_text):
    rows = [f"2021-02-13 00:00:00,1899-12-31 10:20:{t:07.4f}" for t in TIME_S]
    record = read_text(format_table(rows, "Date,Time"))
    assert_matches_reference(record)
    assert record.start_time == datetime(2021, 2, 13, 10, 20)


def test_ambiguous_date_gives_no_start_time(read_text):
    record = read_text(format_table([f"03/02/2021 10:20:{t:07.4f}" for t in TIME_S]))
    assert_matches_reference(record)
    assert record.start_time is None


@pytest.mark.parametrize("blank", ["", " ", "N/A", "NaN"])
def test_blank_and_zero_columns_are_classified_as_analog_or_status(read_text, blank):
    text = "time,Va,Vb,Ia,Ia trip,52a\n0,_,_,0,0,1\n0.001,2.5,_,0,0,_\n0.002,_,_,0,0,0\n"
    record = read_text(text.replace("_", blank))
    assert (record.names, record.status_names) == (("Va", "Vb", "Ia"), ("Ia trip", "52a"))
    assert_array_equal(record.analog, [[np.nan, 2.5, np.nan], [np.nan] * 3, [0] * 3])
    assert_array_equal(record.status, [[0, 0, 0], [1, 0, 0]])


@pytest.mark.parametrize("missing_character_count", [3, 20, 45])
def test_truncated_last_row_is_skipped_with_warning(read_text, missing_character_count, caplog):
    assert_array_equal(read_text(CLEAN[:-missing_character_count]).analog, ANALOG[:, :-1])
    assert "line 201" in caplog.text


INVALID_TABLES = {
    "no header row with a time column": CLEAN.replace("time", "x"),
    "the file is empty": "",
    "it is a web page": "<html><table><tr><td>time</td></tr></table>",
    "no row with a time": HEADER,
    "line 22: 'OVR' is not a number": re.sub(r"(?<=\n0.0100,)[^,]+", "OVR", CLEAN),
    "line 2: 'OVR' is not a number": re.sub(r"(?<=\n0.0000,)[^,]+", "OVR", CLEAN),
    "line 2: 15 cells, but the header has 8 columns": CLEAN.replace(".", ","),
    "line 23: the time is not later": CLEAN.replace("\n0.0100,", "\n0.0900,"),
    "line 3: the time is not later": format_table(["2021-02-13 10:20:30"] * 200),
    "line 3: '10:20' is not a time": "time,Va\n10:19:59,2\n10:20,3\n",
    "line 3: '1,250' may have thousands": "t (us)\tVa\n0\t999\n250\t1,250\n",
    "the time is in 'cycles'": CLEAN.replace("time", "time (cycles)"),
    "the time has no unit": format_table([str(index) for index in range(200)]),
    "the columns 'time, site' include no numeric channel": "time,site\n0,North\n1,South\n",
}


@pytest.mark.parametrize("message", INVALID_TABLES)
def test_read_record_rejects_invalid_table(read_text, message):
    with pytest.raises(InputError, match=rf"r\.csv: .*{message}"):
        read_text(INVALID_TABLES[message])


@pytest.mark.parametrize("has_timestamps", [False, True])
def test_read_record_reads_first_waveform_sheet_of_workbook(tmp_path, has_timestamps):
    times = [START + timedelta(seconds=t) for t in TIME_S] if has_timestamps else TIME_S
    rows = [["Bay 3"], [], [None, "Time", *NAMES, "In", "Trip"], [None, "s", *"VVVAAAA"]]
    for time, sample, is_tripped in zip(times, ANALOG.T, TRIP, strict=True):
        rows.append([None, time, *sample, None, bool(is_tripped)])
    record = read_record(write_workbook(tmp_path / "r.XLSX", [["Time", "Event"], [0, "Start"]], rows))
    assert_allclose(record.time_s, TIME_S, atol=1e-9)
    assert_array_equal(record.analog, [*ANALOG, np.full(200, np.nan)])
    assert_array_equal(record.status, [TRIP])
    assert (record.units, record.start_time) == (tuple("VVVAAAA"), START if has_timestamps else None)
