"""`gridfd.diagnose` gives the same results as the command."""

import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import gridfd
from gridfd.diagnosis.pipeline.alarm_model import load_alarm_model
from gridfd.grid.hints import Hints
from gridfd.grid.lines import read_lines
from tests.cli.commands import command_runner, convert_to_json  # noqa: F401

pytestmark = pytest.mark.usefixtures("run_command")

NORTH_PATH, SOUTH_PATH = "demo/lightning-north.cfg", "demo/lightning-south.cfg"


def test_diagnose_directory_matches_command_json(run_command):
    expected = run_command("diagnose demo missing.cfg --lines demo/lines.csv --json").json_objects
    results = gridfd.diagnose(["demo", "missing.cfg"], lines="demo/lines.csv")
    assert convert_to_json(results) == expected
    assert isinstance(results[-1], gridfd.FailedInput)

    frame = results.to_dataframe()
    assert list(frame.columns) == [*expected[0], "error"]
    assert frame["file"].tolist() == [json_object["file"] for json_object in expected]


def test_diagnose_keywords_match_command_options(run_command):
    options = "--voltages none --currents Ia,Ib,Ic --frequency 50 --encoding utf-8"
    expected = run_command(f"diagnose demo/clash-north.cfg {options} --json --csv a.csv --html a.html")
    diagnosis = gridfd.diagnose(
        "demo/clash-north.cfg",
        voltages="none",
        currents="Ia,Ib,Ic",
        frequency=50,
        encoding="utf-8",
        csv="b.csv",
        html=Path("b.html"),
    )
    assert diagnosis.voltage_channels is None
    assert convert_to_json([diagnosis]) == expected.json_objects
    assert Path("b.csv").read_bytes() == Path("a.csv").read_bytes()
    assert Path("b.html").read_bytes() == Path("a.html").read_bytes()


def test_diagnose_single_record_or_file_returns_one_diagnosis():
    diagnosis = gridfd.diagnose(gridfd.read_record(NORTH_PATH))
    assert (diagnosis.fault_type, diagnosis.file) == ("AG", None)
    assert diagnosis.evidence is not None
    assert gridfd.diagnose(NORTH_PATH) == replace(diagnosis, file=NORTH_PATH)
    assert diagnosis.to_dataframe()["fault_type"].tolist() == ["AG"]


def test_diagnose_archive_or_directory_with_one_record_returns_list():
    Path("single").mkdir()
    with zipfile.ZipFile("single.zip", "w") as archive:
        for path in Path("demo").glob("lightning-north.*"):
            archive.write(path)
            shutil.copy(path, "single")
    for source in ("single", "single.zip"):
        assert [result.fault_type for result in gridfd.diagnose(source)] == ["AG"]


def test_diagnose_pairs_loaded_records_and_files_in_input_order():
    expected = gridfd.diagnose([NORTH_PATH, SOUTH_PATH], lines="demo/lines.csv")
    sources = iter([NORTH_PATH, gridfd.read_record(SOUTH_PATH)])
    results = gridfd.diagnose(sources, lines=read_lines("demo/lines.csv"))
    assert [result.paired_with for result in results] == ["records[1]", NORTH_PATH]
    assert [result.distance_km for result in results] == [result.distance_km for result in expected]


def test_diagnose_keyword_overrides_hints():
    hints = Hints(current_channels=((99,), (98,), (97,)), frequency_hz=50)
    assert gridfd.diagnose("demo/clash-north.cfg", hints=hints, currents="Ia,Ib,Ic").fault_type == "BC"


def test_diagnose_writes_output_from_worker_thread():
    with ThreadPoolExecutor(1) as executor:
        executor.submit(gridfd.diagnose, NORTH_PATH, csv="out.csv").result()
    assert Path("out.csv").is_file()


@pytest.mark.parametrize(
    ("records", "options", "expected_message"),
    [
        ("missing.cfg", {}, "^missing.cfg: no such file"),
        ([], {}, "found no records"),
        (NORTH_PATH, {"currents": "Ia,Ib"}, "^currents .*'Ia,Ib'"),
        (NORTH_PATH, {"csv": "demo/labels.csv"}, "not an earlier output"),
        (None, {}, "^records must be a path or a Record, got NoneType$"),
        (pd.DataFrame({"Ia": [0.0]}), {}, "^records must .* got DataFrame$"),
        ([NORTH_PATH, 7], {}, r"^records\[1\] must .* got int 7$"),
        (NORTH_PATH, {"model": 7}, "^model must .* got int 7$"),
        (NORTH_PATH, {"hints": "Ia"}, "^hints must .* got str 'Ia'$"),
        (NORTH_PATH, {"lines": ["lines.csv"]}, r"^lines\[0\] must .* got str 'lines.csv'$"),
        (NORTH_PATH, {"currents": ["Ia", "Ib", "Ic"]}, "^currents must be a string, got list"),
        (NORTH_PATH, {"frequency": "50"}, "^frequency must be a number, got str '50'$"),
        (NORTH_PATH, {"encoding": 7}, "^encoding must be a string, got int 7$"),
        (NORTH_PATH, {"html": True}, "^html must be a path, got bool True$"),
        (NORTH_PATH, {"on_result": []}, "^on_result must be callable, got list"),
    ],
)
def test_diagnose_invalid_argument_raises_input_error(records, options, expected_message):
    with pytest.raises(gridfd.InputError, match=expected_message):
        gridfd.diagnose(records, **options)


def test_diagnose_rejects_loaded_alarm_model():
    with pytest.raises(gridfd.InputError, match=r"model must be a path or a GridModel .* got AlarmModel"):
        gridfd.diagnose(NORTH_PATH, model=load_alarm_model())
