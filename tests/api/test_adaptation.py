from pathlib import Path

import pytest

import gridfd
from gridfd.grid.labels import read_labels
from tests.cli.commands import command_runner, convert_to_json  # noqa: F401

pytestmark = pytest.mark.usefixtures("run_command")

NORTH_PATH = "demo/lightning-north.cfg"


def test_adapt_records_matches_command(run_command):
    stdout = run_command("adapt demo/labels.csv -o command.model").stdout
    result = gridfd.adapt(read_labels("demo/labels.csv"), "api.model")
    frame = result.to_dataframe()
    assert f"({frame['correct_after'].sum()} of {len(frame)}), {result.validation}" in stdout

    expected = gridfd.diagnose(NORTH_PATH, model="command.model")
    assert gridfd.diagnose(NORTH_PATH, model="api.model") == expected
    assert gridfd.diagnose(NORTH_PATH, model=result.model) == expected


def test_adapt_logs_matches_command(run_command):
    run_command("adapt demo/alarm-labels.csv --topology demo/topology.csv -o command.model")
    expected = run_command("locate demo/alarms.csv --topology demo/topology.csv --model command.model --json")
    topology = gridfd.read_topology("demo/topology.csv")
    result = gridfd.adapt("demo/alarm-labels.csv", topology=topology)
    assert (
        convert_to_json(gridfd.locate("demo/alarms.csv", topology, model=result.model))
        == expected.json_objects
    )


def test_adapt_skips_unreadable_record_with_warning(caplog):
    Path("demo/lightning-north.dat").write_bytes(b"")
    Path("demo/two.csv").write_text("file,label\nlightning-north.cfg,AG\nclash-north.cfg,BC\n")
    result = gridfd.adapt("demo/two.csv")
    (error,) = result.errors
    assert "lightning-north" in error
    assert error in caplog.text
    assert (result.correct_before, result.correct_after) == ([True], None)


def test_adapt_log_option_without_topology_raises_input_error():
    with pytest.raises(gridfd.InputError, match="date_order='dmy' applies only to alarm logs"):
        gridfd.adapt("demo/labels.csv", date_order="dmy")


def test_adapt_skips_unreadable_log_and_returns_usable_model():
    Path("demo/incident-2.csv").write_text("")
    adaptation = gridfd.adapt("demo/alarm-labels.csv", topology="demo/topology.csv")
    assert (adaptation.correct_before, len(adaptation.correct_after)) == ([True] * 4, 4)
    assert ["incident-2.csv" in error for error in adaptation.errors] == [True]
    incidents = gridfd.locate("demo/incident-1.csv", "demo/topology.csv", model=adaptation.model)
    assert "Mill" in [incident.site for incident in incidents]


def test_adapt_applies_log_options_to_labelled_logs():
    Path("log.csv").write_text("When,Box,What\n4/6/2024 1:00,Dam,ETH_LOS\n5/6/2024 1:00,Dam,ETH_LOS\n")
    Path("labels.csv").write_text("file,site\nlog.csv,Dam\n")
    options = {"time_column": "When", "site_column": "Box", "alarm_column": "What", "date_order": "dmy"}
    assert gridfd.adapt("labels.csv", topology="demo/topology.csv", **options).correct_before == [True]


@pytest.mark.parametrize(
    ("labels", "options", "expected_message"),
    [
        ([], {}, "^labels lists 0 files"),
        ([NORTH_PATH], {}, r"^labels\[0\] must be one path or the result of read_labels, got str"),
        ([], {"topology": "demo/topology.csv"}, "^labels must be a path for alarm logs, got list"),
        ("demo/labels.csv", {"output": 7}, "^output must be a path, got int 7$"),
    ],
)
def test_adapt_invalid_argument_raises_input_error(labels, options, expected_message):
    with pytest.raises(gridfd.InputError, match=expected_message):
        gridfd.adapt(labels, **options)
