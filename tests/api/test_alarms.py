import json
import os
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest

import gridfd
from gridfd.cli import main
from gridfd.comms.alarms import Alarm
from gridfd.diagnosis.model import load_model
from gridfd.diagnosis.pipeline.alarm_model import load_alarm_model
from tests.cli.commands import command_runner, convert_to_json  # noqa: F401
from tests.comms.examples import example_logs  # noqa: F401

CUSTOM_LOG = "When,Box,What\n4/6/2024 1:00,Dam,Port down\n5/6/2024 1:00,Harbor,Port down\n"
CUSTOM_COLUMNS = {"time_column": "When", "site_column": "Box", "alarm_column": "What", "date_order": "dmy"}


@pytest.fixture(autouse=True)
def custom_log(example_logs):  # noqa: F811
    Path("custom.csv").write_text(CUSTOM_LOG)


def test_locate_dataframe_equals_json_output(capsys):
    table = gridfd.locate("alarms.csv", "topology.csv").to_dataframe()
    assert capsys.readouterr() == ("", "")
    main(["locate", "alarms.csv", "--topology", "topology.csv", "--json"])
    expected = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert list(table.columns) == list(expected[0])
    assert json.loads(table.to_json(orient="records")) == expected
    assert table["site"].dropna().tolist() == ["Mill", "Ridge", "Steel", "Harbour"]


@pytest.mark.parametrize(
    ("load_log", "load_topology"),
    [
        (gridfd.read_alarms, gridfd.read_topology),
        (pd.read_csv, lambda path: nx.from_pandas_edgelist(pd.read_csv(path), create_using=nx.DiGraph)),
        (lambda path: pd.read_csv(path, index_col="time", parse_dates=True), Path),
    ],
    ids=["gridfd readers", "DataFrame and graph", "DataFrame with time index"],
)
def test_locate_on_loaded_objects_equals_paths(load_log, load_topology):
    expected = [
        incident.as_dict() | {"file": None} for incident in gridfd.locate("alarms.csv", "topology.csv")
    ]
    incidents = gridfd.locate(load_log("alarms.csv"), load_topology("topology.csv"), model=load_alarm_model())
    assert [incident.as_dict() for incident in incidents] == expected


@pytest.mark.parametrize("alarm", ["eth los", Alarm.ETH_LOS])
def test_locate_applies_read_options_and_alias_mapping(alarm):
    (incident,) = gridfd.locate("custom.csv", "topology.csv", aliases={"Port down": alarm}, **CUSTOM_COLUMNS)
    assert (incident.start, incident.site) == ("2024-06-04T01:00:00", "Dam")
    assert (incident.fault_type, incident.alarms_left_out) == ("F2 Ethernet port", 1)


def test_locate_logs_warnings_unless_callback_is_given(caplog):
    warnings = []
    gridfd.locate("custom.csv", "topology.csv", on_warning=warnings.append, **CUSTOM_COLUMNS)
    assert (len(warnings), caplog.messages) == (2, [])
    gridfd.locate("custom.csv", "topology.csv", **CUSTOM_COLUMNS)
    assert caplog.messages == warnings


def test_locate_returns_failed_input_for_unreadable_log_in_iterable():
    streamed = []
    results = gridfd.locate(
        iter(["missing.csv", "incident-1.csv"]), "topology.csv", on_result=streamed.append
    )
    assert results[0] == gridfd.FailedInput("missing.csv", "no such file")
    assert "Mill" in [incident.site for incident in results[1:]]
    assert streamed == results


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"logs": "missing.csv"}, "missing.csv: no such file"),
        ({"logs": 7}, "^logs must be a path, a DataFrame .* got int 7$"),
        ({"logs": ["alarms.csv", None]}, r"^logs\[1\] must .* got NoneType$"),
        ({"logs": []}, "^logs is empty"),
        ({"aliases": pd.DataFrame({"alias": ["a"]})}, "^aliases must be a path or a mapping, got DataFrame$"),
        ({"site_column": 0}, "^site_column must be a string, got int 0$"),
        ({"html": True}, "^html must be a path, got bool True$"),
        ({"topology": [("A", "B")]}, "^topology must be a path, a NetworkX graph .* got list"),
        ({"aliases": {"Port down": "OOPS"}}, "aliases: alarm 'OOPS' is not one of"),
        ({"logs": ["alarms.csv"], "date_order": "ymd"}, "date_order .*ymd"),
        ({"encoding": "no-such-codec"}, "no-such-codec"),
        ({"html": "topology.csv"}, "topology.csv: .* input"),
    ],
)
def test_locate_rejects_invalid_argument(arguments, message):
    with pytest.raises(gridfd.InputError, match=message):
        gridfd.locate(**{"logs": "alarms.csv", "topology": "topology.csv"} | arguments)


def test_locate_writes_page_for_loaded_log():
    gridfd.locate(gridfd.read_alarms("alarms.csv"), "topology.csv", html="page.html")
    assert Path("page.html").read_text(encoding="utf-8").count('class="root"') == 4


def test_locate_matches_command_json(run_command):
    expected = run_command("locate demo/alarms.csv --topology demo/topology.csv --json").json_objects
    results = gridfd.locate("demo/alarms.csv", topology="demo/topology.csv")
    assert convert_to_json(results) == expected
    assert list(results.to_dataframe().columns) == list(expected[0])

    loaded_results = gridfd.locate(
        gridfd.read_alarms("demo/alarms.csv"), gridfd.read_topology("demo/topology.csv")
    )
    assert [result.site for result in loaded_results] == [json_object["site"] for json_object in expected]


def test_locate_rejects_loaded_grid_model():
    with pytest.raises(gridfd.InputError, match=r"^model must be a path or an AlarmModel .* got GridModel$"):
        gridfd.locate("alarms.csv", "topology.csv", model=load_model())


def test_locate_accepts_path_like_objects():
    entries = {entry.name: entry for entry in os.scandir()}
    incidents = gridfd.locate(entries["alarms.csv"], entries["topology.csv"])
    assert incidents == gridfd.locate("./alarms.csv", "topology.csv")


def test_incident_diagnosis_converts_to_one_row():
    incidents = gridfd.locate("alarms.csv", "topology.csv")
    assert incidents[0].to_dataframe().to_dict("records") == [incidents[0].as_dict()]
