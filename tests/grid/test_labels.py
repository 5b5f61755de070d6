import zipfile
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gridfd import InputError
from gridfd.grid.hints import ABSENT_CHANNELS, Hints
from gridfd.grid.labels import LabelledRecord, read_labels
from tests.grid.closed_form import compute_fault_phasors, synthesize_waveforms
from tests.grid.reading.comtrade_writer import write_comtrade

TIME_S = np.arange(100) / 1000
ANALOG = np.random.default_rng(0).uniform(-1, 1, (9, 100))
UNITS = ["kV", "V", "В/кВ", "A", "amps", "", "KA", "mA", "кА"]
HEADER = "file,label,event,f0_hz,onset_s,v_channels,i_channels,note\n"
CLEAN = HEADER + "bay/a.cfg,cag,Süd,60,0.025,0;1;2,3+6;4+7;5+8,Störung\nb.cfg,None,,,,,3;4;5,\n"
SEMICOLONS = (
    HEADER.replace(",", ";") + 'bay/a.cfg;cag;Süd;60;0,025;"0;1;2";"3+6;4+7;5+8";\nb.cfg;None;;;;;"3;4;5";\n'
)


@pytest.fixture
def expected(tmp_path):
    (tmp_path / "bay").mkdir()
    path_a = write_comtrade(tmp_path / "bay" / "a.cfg", TIME_S, ANALOG, units=UNITS, body_format="FLOAT32")
    path_b = write_comtrade(tmp_path / "b.cfg", TIME_S, ANALOG[:6])
    return [
        LabelledRecord(path_a, "ACG", "Süd", 0.025, Hints(((0,), (1,), (2,)), ((3, 6), (4, 7), (5, 8)), 60)),
        LabelledRecord(path_b, "none", "b", None, Hints(ABSENT_CHANNELS, ((3,), (4,), (5,)))),
    ]


@pytest.fixture
def read_text(tmp_path, expected):
    """A function that saves a labels file next to the `expected` records, and reads it."""

    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "Labels.CSV").write_bytes(text.encode(encoding))
        return read_labels(tmp_path)

    return write_and_read


FILE_VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "quoted decimal comma": CLEAN.replace("0.025", '"0,025"'),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "empty rows": CLEAN.replace("\n", "\r\n\r\n,,,\r\n"),
    "title": 'Faults of 2024, "north" area\n\n' + CLEAN,
    "capitalized header": CLEAN.replace("file,label", "File , LABEL").replace("onset_s", "Onset (s)"),
    "spaces": CLEAN.replace(",", " , ").replace(";", "; ").replace("+", " + "),
    "trailing commas": CLEAN.replace("Störung", "Störung,,"),
    "Windows path": CLEAN.replace("bay/a.cfg", ".\\BAY\\A.CFG"),
    "missing-value markers": CLEAN.replace("None,,,,", "None,-,N/A,NaN,#N/A"),
    "note of two lines": CLEAN.replace("Störung", '"one,\ntwo"'),
    "name of two lines": CLEAN.replace("onset_s", '"Onset\n(s)"'),
    "units in cells": CLEAN.replace(",60,0.025", ",60 Hz,0.025s"),
    "row of units": CLEAN.replace("\n", "\n,,,Hz,(s),,,\n", 1),
    "totals": CLEAN + "Total,,,,0.025,,,\n",
    "repeated row": CLEAN + CLEAN.splitlines()[-1],
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_read_labels_gives_same_records_for_each_file_variant(read_text, expected, variant):
    assert read_text(FILE_VARIANTS[variant]) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_read_labels_detects_encoding(read_text, expected, encoding):
    assert read_text(CLEAN, encoding) == expected


def test_read_labels_matches_file_name_in_any_unicode_normalization(read_text, expected):
    path = write_comtrade(expected[1].path.with_name("S\u00fcd.cfg"), TIME_S, ANALOG)
    assert read_text(CLEAN.replace("b.cfg", "Su\u0308d.cfg"))[1].path.samefile(path)


def test_read_labels_resolves_paths_relative_to_table(read_text, expected, tmp_path, monkeypatch):
    read_text(CLEAN)
    monkeypatch.chdir(tmp_path / "bay")
    assert read_labels("../Labels.CSV") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row.*the file is empty"),
        (CLEAN.replace("label", "type"), "no header row with the columns file and label; line 1 lacks label"),
        (HEADER, "lists no records"),
        (CLEAN.replace("note", "Label"), "two columns are called 'label'"),
        (CLEAN.replace("b.cfg", "c.cfg"), "line 3: there is no file 'c.cfg'"),
        (CLEAN.replace("b.cfg", ""), "line 3: the file name is blank"),
        (CLEAN.replace("cag", "XY"), "line 2: 'XY' is not a fault type"),
        (CLEAN.replace("0.025", "-1"), "onset_s is '-1'"),
        (CLEAN.replace("0.025", "25 ms"), "onset_s is '25 ms'"),
        (CLEAN.replace(",60,", ",0,"), "line frequency is 0 Hz"),
        (CLEAN.replace("3;4;5", "3;4"), "i_channels is '3;4'"),
        (CLEAN.replace("3;4;5", "3;4;-5"), "i_channels is '3;4;-5'"),
        (CLEAN.replace("3;4;5", "3;4;4"), "names a channel twice"),
        (CLEAN + "b.dat,AG,,,0.01,,3;4;5,", "line 4: b.dat is labelled AG here, but none on line 3"),
        (CLEAN.replace("Störung", '"open'), "line 2: a quote"),
        (SEMICOLONS.replace('"', ""), "line 2: .* put quotes around any value that contains ';'"),
        ("file,label,i_channels,onset_s,note\nb.cfg,AG,3;4;5,0,025,", "put quotes around"),
    ],
    ids=lambda value: value[-20:],
)
def test_read_labels_rejects_malformed_table(read_text, text, message):
    with pytest.raises(InputError, match=rf"Labels\.CSV: .*{message}"):
        read_text(text)


def test_read_labels_merges_events_that_differ_in_letter_case(read_text):
    records = read_text(CLEAN.replace("None,", "None,SÜD"))
    assert [record.event for record in records] == ["Süd", "Süd"]


def test_read_labels_skips_repeated_header_and_page_footer(read_text, expected):
    assert read_text(CLEAN.replace("b.cfg", f"Page 1 of 2\n{HEADER}b.cfg") + "Total: 2\n") == expected


def test_read_labels_rejects_too_many_rows(read_text, monkeypatch):
    monkeypatch.setattr("gridfd.tabular.tables.MAX_ENTRIES", 1)
    with pytest.raises(InputError, match="over the limit of 1 rows"):
        read_text(CLEAN)


def test_read_labels_rejects_directory_without_table(tmp_path):
    with pytest.raises(InputError, match=r"contains no labels\.csv"):
        read_labels(tmp_path)


def test_waveforms_sums_channels_in_unit_of_first_channel(expected):
    time_s, waveforms, frequency_hz = expected[0].waveforms()
    assert_allclose(time_s, TIME_S)
    assert_allclose(waveforms[:3], ANALOG[:3] * [[1], [1e-3], [1]], atol=1e-6)
    assert_allclose(waveforms[3:], ANALOG[3:6] + ANALOG[6:] * [[1e3], [1e-3], [1e3]], atol=1e-4)
    assert frequency_hz == 60


def test_waveforms_gives_nan_for_absent_group_and_frequency_from_header(expected):
    _, waveforms, frequency_hz = expected[1].waveforms()
    assert np.isnan(waveforms[:3]).all()
    assert_allclose(waveforms[3:], ANALOG[3:6], atol=1e-4)
    assert frequency_hz == 50


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"onset_s": 25}, "runs from 0 to 0.099 s"),
        ({"hints": Hints(ABSENT_CHANNELS, ((4,), (5,), (6,)))}, "i_channels names channel 6"),
        ({"hints": Hints(((1,), (2,), (3,)), ABSENT_CHANNELS)}, "v_channels mixes voltages and currents"),
    ],
)
def test_waveforms_rejects_row_inconsistent_with_record(expected, overrides, message):
    with pytest.raises(InputError, match=rf"b\.cfg: .*{message}"):
        replace(expected[1], **overrides).waveforms()


def test_waveforms_detects_channels_and_frequency_without_hints(tmp_path):
    time_s, analog = synthesize_waveforms(*compute_fault_phasors("AG")[0], hz=60)
    write_comtrade(tmp_path / "a.cfg", time_s, analog, frequency_hz=None)
    with zipfile.ZipFile(tmp_path / "night.zip", "w") as archive:
        for name in ("a.cfg", "a.dat"):
            archive.write(tmp_path / name, name)
    (tmp_path / "labels.csv").write_text("file,label\na.cfg,AG\nnight.zip/a.cfg,AG\n")
    for labelled in read_labels(tmp_path):
        _, waveforms, frequency_hz = labelled.waveforms()
        assert_allclose(waveforms, analog, atol=1e-4 * abs(analog).max())
        assert frequency_hz == pytest.approx(60, abs=0.01)
