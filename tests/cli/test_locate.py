import csv
import json
import random
from datetime import datetime, timedelta
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch

from gridfd.cli import main
from gridfd.diagnosis.model import SHIPPED_GRID_MODEL_PATH
from gridfd.diagnosis.pipeline.alarm_model import SHIPPED_ALARM_MODEL
from tests.cli.commands import CommandOutput
from tests.comms.examples import example_logs  # noqa: F401

TOPOLOGY = "--topology topology.csv"
EXAMPLE_FAULTS = [("Mill", "F3"), ("Ridge", "F5"), ("Steel", "F2"), ("Harbour", "F4")]


@pytest.fixture
def cli(capsys):
    """A function that runs a `gridfd` command."""
    return lambda command: CommandOutput(main(command.split()), *capsys.readouterr())


def run_locate(cli, arguments):
    return [json.loads(line) for line in cli(f"locate {arguments} --json").stdout.splitlines()]


def list_faults(incidents):
    """Return the site and the first two characters of the fault type of each incident that has a root."""
    return [(incident["site"], incident["fault_type"][:2]) for incident in incidents if incident["site"]]


def write_log(name, *rows):
    """Write (seconds, site, alarm) rows as a log."""
    lines = ["time,site,alarm\n"]
    for time_s, site, alarm in rows:
        lines.append(f"{datetime(2024, 1, 13) + timedelta(seconds=time_s)},{site},{alarm}\n")
    Path(name).write_text("".join(lines), encoding="utf-8")


def read_example_graph():
    return nx.parse_edgelist(Path("topology.csv").read_text().split()[1:], delimiter=",")


def write_custom_incident(name, label, rng):
    """Write a log of alarms that gridfd does not know, and return its (file, site, label) row."""
    graph = read_example_graph()
    root = rng.choice([site for site in graph if graph.degree[site] > 1])
    background_alarms = ["Door 1 open", "Fan 2 slow"]
    rows = [(rng.randrange(300), rng.choice(list(graph)), rng.choice(background_alarms)) for _ in range(3)]
    if label == "card":
        rows.append((100, root, f"Card {rng.randrange(9)} failed"))
        rows.append((101, rng.choice(list(graph[root])), "Link down"))
    if label == "outage":
        rows = [(time_s, site, alarm) for time_s, site, alarm in rows if site != root]
        rows += [(100, neighbor, "Peer lost") for neighbor in graph[root]]
    write_log(name, *rows)
    return name, root if label else "none", label


def test_locate_splits_example_log_into_its_faults(cli):
    incidents = run_locate(cli, f"alarms.csv {TOPOLOGY}")
    assert list_faults(incidents) == EXAMPLE_FAULTS
    assert incidents[0].keys() >= {"file", "start", "site", "fault_type", "confidence", "candidates"}
    first_fault = next(incident for incident in incidents if incident["site"])
    top_alarm = first_fault["supporting_alarms"][0]
    assert (top_alarm["site"], top_alarm["alarm"]) == ("Mill", "BD_STATUS")
    assert first_fault["start"].startswith("2024-06-14T01:0")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([], []),
        ([(0, "Dam", "FAN_FAIL")], []),
        ([(0, "Dam", "ETH_LOS")], [("Dam", "F2")]),
        ([(time_s, "Dam", "ETH_LOS") for time_s in range(0, 4000, 40)], []),
        ([(0, "Dam", "ETH_LOS"), (300, "Peak", "板类型失配")], [("Dam", "F2"), ("Peak", "F4")]),
        ([(0, "Dam", "ETH_LOS on 3-EFS4-1"), (240, "Dam", "ETH_LOS on 5-EFS4-2")], [("Dam", "F2")] * 2),
        # A fault whose alarms repeat is one incident.
        (
            [(time_s, "Mill", "BD_STATUS") for time_s in range(0, 1800, 60)]
            + [(time_s, "Dam", "R_LOS") for time_s in range(0, 1800, 60)],
            [("Mill", "F3")],
        ),
        # An unrelated alarm between two faults does not merge them.
        (
            [(0, "Mill", "BD_STATUS"), (100, "Peak", "TU_AIS"), (200, "Steel", "WRG_BD_TYPE")],
            [("Mill", "F3"), ("Steel", "F4")],
        ),
        # The root is unreachable, and both its neighbors report a loss of signal.
        ([(0, "North", "R_LOS"), (2, "Dam", "STM16cLOS"), (9, "Mill", "NE_COMMU_BREAK")], [("Mill", "F5")]),
    ],
)
def test_locate_finds_expected_faults_in_minimal_logs(cli, rows, expected):
    write_log("log.csv", *rows)
    incidents = run_locate(cli, f"log.csv {TOPOLOGY}")
    assert incidents
    assert list_faults(incidents) == expected


def test_locate_is_invariant_to_site_names_and_row_order(cli):
    expected_incidents = run_locate(cli, f"alarms.csv {TOPOLOGY}")
    rng, sites = random.Random(0), sorted(read_example_graph())
    new_names = dict(zip(sites, rng.sample([f"站{index}" for index in range(100)], len(sites)), strict=True))
    for file_name in ("alarms.csv", "topology.csv"):
        header, *rows = csv.reader(Path(file_name).read_text().splitlines())
        rng.shuffle(rows)
        lines = [";".join(header)]
        for row in rows:
            lines.append(";".join(new_names.get(cell, cell) for cell in row))
        Path(file_name).write_text("\n".join(lines), encoding="utf-16")

    for expected, actual in zip(expected_incidents, run_locate(cli, f"alarms.csv {TOPOLOGY}"), strict=True):
        assert actual["site"] == new_names.get(expected["site"])
        for key in ("start", "fault_type", "confidence"):
            assert actual[key] == expected[key]


def test_locate_finds_and_draws_root_in_large_topology(cli):
    nx.write_graphml(nx.cycle_graph([f"n{index}" for index in range(3000)]), "ring.graphml")
    write_log("log.csv", (0, "n7", "BD_STATUS"), (1, "n8", "R_LOS"), (3, "n9", "AU_AIS"))
    write_log("no-fault.csv", (0, "n7", "TEMP_OVER"))
    incidents = run_locate(cli, "log.csv no-fault.csv --topology ring.graphml --html")
    assert list_faults(incidents) == [("n7", "F3")]
    assert Path("incidents.html").read_text().count('class="root"') == 1


def test_locate_on_extracted_neighborhood_equals_whole_network(cli, monkeypatch):
    def run_shipped_and_adapted_models():
        cli(f"adapt alarm-labels.csv {TOPOLOGY} -o adapted.model")
        arguments = f"incident-1.csv incident-2.csv alarms.csv sparse.csv empty.csv {TOPOLOGY}"
        return run_locate(cli, arguments), run_locate(cli, f"{arguments} --model adapted.model")

    write_log("sparse.csv", (0, "Dam", "R_LOS"), (1, "Dam", "Door open"), (2, "Peak", "R_LOS"))
    write_log("empty.csv")
    expected = run_shipped_and_adapted_models()
    monkeypatch.setattr("gridfd.comms.topology._SMALL_NETWORK_SITES", 0)
    assert run_shipped_and_adapted_models() == expected


def test_locate_accepts_ranker_stored_as_lists_and_rejects_wrong_shapes(cli):
    cli(f"adapt alarm-labels.csv {TOPOLOGY} -o adapted.model")
    checkpoint = torch.load("adapted.model", weights_only=True)
    state = {key: np.asarray(value).tolist() for key, value in checkpoint["habits"].items()}
    torch.save(checkpoint | {"habits": state}, "adapted.model")
    assert list_faults(run_locate(cli, f"alarms.csv {TOPOLOGY} --model adapted.model")) == EXAMPLE_FAULTS
    torch.save(checkpoint | {"habits": state | {"weights": [0.0]}}, "adapted.model")
    assert "damaged" in cli(f"locate alarms.csv {TOPOLOGY} --model adapted.model").stderr


@pytest.mark.parametrize("file_encoding", ["cp1250", "utf-8", "utf-16"])
def test_encoding_option_applies_to_other_tables_unless_unicode(cli, file_encoding):
    Path("log.csv").write_text("time,site,alarm\n5,Łódź,Błąd\n", "cp1250")
    Path("topology.csv").write_text("source,target\nŁódź,Kraków\n", file_encoding)
    Path("aliases.csv").write_text("alias,alarm\nBłąd,ETH_LOS\n", file_encoding)
    Path("labels.csv").write_text("file,site\nlog.csv,Łódź\n", file_encoding)
    options = f"{TOPOLOGY} --aliases aliases.csv --encoding cp1250"
    assert list_faults(run_locate(cli, f"log.csv {options}")) == [("Łódź", "F2")]
    assert cli(f"adapt labels.csv {options} -o adapted.model").exit_code == 0


def test_locate_accepts_timestamp_beyond_datetime_max(cli):
    Path("log.csv").write_text(
        "time,site,alarm\n2024-01-01 00:00Z,Dam,FAN_FAIL\n9999-12-31 23:59-12:00,Dam,ETH_LOS"
    )
    assert list_faults(run_locate(cli, f"log.csv {TOPOLOGY}")) == [("Dam", "F2")]


def test_locate_escapes_markup_and_control_characters_in_names(cli):
    name = "<i>\x1b[2J\u202e"
    Path("topology.csv").write_text(f"source,target\n{name},B\n", encoding="utf-8")
    write_log("log.csv", (0, name, f"ETH_LOS ({name})"), (0, name, name), (0, name * 2, "PS"))
    Path("labels.csv").write_text(f"file,site,label\nlog.csv,{name},{name}\n", encoding="utf-8")
    _, *adapt_output = cli(f"adapt labels.csv {TOPOLOGY} -o adapted.model")
    _, *locate_output = cli(f"locate log.csv {TOPOLOGY} --model adapted.model --html")
    page = Path("incidents.html").read_text(encoding="utf-8")
    assert "".join([*adapt_output, *locate_output, page]).replace("\n", "").isprintable()
    assert "<i>" not in page
    assert "&lt;i&gt;" in page


def test_locate_reports_unmatched_names_and_continues_after_unreadable_log(cli):
    write_log("log.csv", (0, "Harbor", "ETH_LOS"), (1, "Dam", "<b>Port 3 down"), (2, "Dam", "<b>Port 4 down"))
    exit_code, stdout, stderr = cli(f"locate missing.csv log.csv {TOPOLOGY} --json")
    failure, incident = map(json.loads, stdout.splitlines())
    assert (exit_code, failure["error"]) == (1, "no such file")
    assert (incident["fault_type"], incident["unknown_alarms"]) == ("unsure", 2)
    assert "'Harbor' (did you mean 'Harbour'?)" in stderr
    assert "gridfd adapt" in stderr
    Path("aliases.csv").write_text("alias,alarm\n<b>Port 1 down,ETH_LOS\n")
    assert list_faults(run_locate(cli, f"log.csv {TOPOLOGY} --aliases aliases.csv --html")) == [("Dam", "F2")]
    assert "<b>" not in Path("incidents.html").read_text()


@pytest.mark.parametrize("no_fault_count", [0, 2])
def test_adapt_learns_custom_alarms_and_fault_types_from_few_logs(cli, no_fault_count):
    rng, options = random.Random(1), f"{TOPOLOGY} --model adapted.model"
    train_labels = ["card", "outage"] * 4 + [""] * no_fault_count
    train_rows = [write_custom_incident(f"train{i}.csv", label, rng) for i, label in enumerate(train_labels)]
    Path("labels.csv").write_text("\n".join(["file,site,label", *map(",".join, train_rows)]))
    assert cli(f"adapt labels.csv {TOPOLOGY} -o adapted.model").exit_code == 0

    test_labels = ["card", "outage", ""] * 5
    test_rows = [write_custom_incident(f"test{i}.csv", label, rng) for i, label in enumerate(test_labels)]
    test_files = " ".join(name for name, _, _ in test_rows)
    correct_count = 0
    for incident, (_, site, label) in zip(run_locate(cli, f"{test_files} {options}"), test_rows, strict=True):
        correct_count += (incident["site"] or "none", incident["fault_type"]) == (site, label or "F1 none")
    assert correct_count >= 14

    write_log(
        "log.csv", (0, "Dam", "Card 1 failed"), (400, "Peak", "Card 2 failed"), (5000, "Mill", "Backup done")
    )
    assert list_faults(run_locate(cli, f"log.csv {options}")) == [("Dam", "ca"), ("Peak", "ca")]
    # The adapted model still diagnoses the built-in alarms.
    assert list_faults(run_locate(cli, f"alarms.csv {options}")) == EXAMPLE_FAULTS


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (
            f"adapt typo.csv {TOPOLOGY} -o new.model",
            "line 2: the topology has no site 'Mil'; did you mean 'Mill'?",
        ),
        (f"adapt alarm-labels.csv {TOPOLOGY} -o alarms.csv", "not an earlier output"),
        (f"locate alarms.csv {TOPOLOGY} --html topology.csv", "not an earlier output"),
        (f"locate alarms.csv {TOPOLOGY} --model {SHIPPED_GRID_MODEL_PATH}", "a model for other data"),
        (f"diagnose alarms.csv --model {SHIPPED_ALARM_MODEL}", "a model for other data"),
        ("locate alarms.csv --topology other.csv", "none of the log's sites is in the topology"),
    ],
)
def test_command_with_invalid_input_prints_one_line_error(cli, command, message):
    Path("typo.csv").write_text("file,site\nalarms.csv,Mil\n")
    Path("other.csv").write_text("source,target\nx,y\n")
    exit_code, stdout, stderr = cli(command)
    assert (exit_code, stdout, stderr.count("\n")) == (1, "", 1)
    assert message in stderr
