"""`gridfd diagnose`, `adapt` and `example`, and the behavior that all subcommands share."""

import csv
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch

from gridfd.cli import main
from gridfd.cli.arguments import parse_arguments
from gridfd.diagnosis.checkpoint import CHECKPOINT_FORMAT
from gridfd.diagnosis.model import SHIPPED_GRID_MODEL_PATH
from gridfd.report.cells import escape_spreadsheet_text
from tests.cli.commands import command_runner, get_example_files  # noqa: F401
from tests.grid.closed_form import compute_fault_phasors, synthesize_waveforms
from tests.grid.reading.comtrade_writer import write_comtrade

REQUIRED_KEYS = {"file", "fault_type", "confidence", "inception_s", "duration_s", "direction", "distance_km"}


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines()))


def read_all_files():
    """Return the content of every file under the working directory, skipping dangling links."""
    return {path: path.read_bytes() for path in Path().rglob("*.*") if path.exists()}


def parse_html_tags(path):
    """Return the name and the attributes of each start tag."""
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: tags.append((name, dict(attributes)))
    parser.feed(Path(path).read_text(encoding="utf-8"))
    return tags


def test_diagnose_example_records_match_simulated_faults(run_command):
    assert run_command("example new/demo").exit_code == 0
    output = run_command("diagnose new --lines new/demo/lines.csv --json")
    diagnoses, label_rows = output.json_by_file_name, read_csv_rows("new/demo/labels.csv")
    assert (output.exit_code, len(diagnoses)) == (0, len(label_rows))
    for row in label_rows:
        diagnosis = diagnoses[row["file"]]
        assert diagnosis.keys() >= REQUIRED_KEYS
        assert diagnosis["fault_type"] == row["label"]
        expected_km = float(row["true_distance_km"]) if row["true_distance_km"] else None
        assert diagnosis["distance_km"] == pytest.approx(expected_km, abs=1)

    later_faults = []
    for name, diagnosis in diagnoses.items():
        for fault in diagnosis["later_faults"]:
            later_faults.append(
                (name, fault["relation"], fault["fault_type"], round(fault["inception_s"], 2))
            )
    assert later_faults == [
        ("evolving-north.cfg", "evolved", "BCG", 0.18),
        ("reclose-north.cfg", "closed onto", "CG", 0.5),
    ]


def test_diagnose_continues_after_unreadable_file(run_command):
    with zipfile.ZipFile("night.zip", "w") as archive:
        for suffix in ("cfg", "dat"):
            archive.write(f"demo/clash-north.{suffix}", f"in/x.{suffix}")
    os.truncate("demo/busbar-north.dat", 5000)

    output = run_command("diagnose demo/busbar-north.cfg missing.cfg night.zip --json")
    results = output.json_by_file_name
    assert (output.exit_code, results["x.cfg"]["fault_type"]) == (1, "BC")
    assert results["missing.cfg"] == {"file": "missing.cfg", "error": "no such file"}
    assert "truncated" in results["busbar-north.cfg"]["error"]

    output = run_command("diagnose demo")
    assert (output.exit_code, output.stdout.count("unreadable"), output.stderr.count("\n")) == (1, 1, 1)


def test_diagnose_escapes_names_in_terminal_csv_and_html(run_command):
    markup = "<script>\x1b[2J"
    names = [f"={markup}{channel}" for channel in ("Va", "Vb", "Vc", "Ia", "Ib", "Ic")]
    time_s, analog = synthesize_waveforms(*compute_fault_phasors("AG")[0])
    analog[3, 210:225] = np.nan
    write_comtrade(Path("=a.cfg"), time_s, analog, names=names, units=[*"VVVAAA"], station=f"@{markup}")

    assert "\x1b" not in run_command("diagnose =a.cfg --csv out.csv --html").stdout
    (row,) = read_csv_rows("out.csv")
    assert [row[column][0] for column in ("file", "station", "current_channels")] == ["'"] * 3
    assert float(row["I1_angle_deg"]) < 0

    tags = parse_html_tags("diagnosis.html")
    for name, attributes in tags:
        assert name != "script"
        assert "src" not in attributes
        assert attributes.get("href", "#").startswith("#")
    assert [name for name, _ in tags].count("svg") == 6
    imputed_markers = [attributes for name, attributes in tags if name == "circle" and attributes["r"] == "2"]
    assert {marker["class"] for marker in imputed_markers} == {"A"}


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("diagnose demo --csv demo/export-north.csv", "not an earlier output"),
        ("diagnose demo --html demo/labels.csv", "not an earlier output"),
        ("diagnose demo --html missing/a.html", "directory missing does not exist"),
        ("diagnose demo --csv out --html out", "must be different files, got out"),
        ("adapt demo/labels.csv -o demo/clash-north.dat", "not an earlier output"),
        ("diagnose demo --json --csv", "would both print"),
        ("diagnose demo --currents Ia,Ib", "--currents is 'Ia,Ib'"),
        ("diagnose demo --frequency nan", "line frequency is nan"),
        ("diagnose demo --model demo/labels.csv", "not a gridfd model"),
        ("diagnose demo --lines demo/labels.csv", "no header row"),
        ("diagnose empty", "found no records in empty"),
        ("example demo", "lines.csv exists with different content"),
    ],
)
def test_command_invalid_input_prints_one_line_and_modifies_no_file(
    run_command, command_line, expected_message
):
    Path("empty").mkdir()
    Path("demo/lines.csv").write_text("user data")
    original_files = read_all_files()
    output = run_command(command_line)
    assert (output.exit_code, output.stdout, output.stderr.count("\n")) == (1, "", 1)
    assert expected_message in output.stderr
    assert read_all_files() == original_files


def test_escape_spreadsheet_text_escapes_formulas_after_semicolons():
    assert escape_spreadsheet_text('a;=1;"+2; b\t') == "a;'=1;'\"+2; b\\t"


def test_command_never_overwrites_inputs_or_user_files(run_command):
    run_command("diagnose demo/clash-north.cfg --csv out.csv")
    Path("notes.csv").write_bytes(Path("out.csv").read_bytes().replace(b"error\n", b"error,my notes\n"))
    Path("symlink.csv").symlink_to("out.csv")
    run_command("adapt demo/alarm-labels.csv --topology demo/topology.csv -o logs.model")
    os.link("logs.model", "hardlink.model")
    os.truncate("demo/clash-north.dat", 0)
    Path("occupied").mkdir()
    Path("occupied/labels.csv").symlink_to("missing")
    original_files = read_all_files()
    for command_line in (
        "diagnose symlink.csv --csv demo/../out.csv",
        "diagnose demo/busbar-north.cfg --csv notes.csv",
        "diagnose demo/clash-north.cfg --csv demo/clash-north.dat",
        "diagnose demo --html demo/clash-north.dat",
        "adapt demo/labels.csv -o logs.model",
        "adapt demo/alarm-labels.csv --topology demo/topology.csv --model logs.model -o hardlink.model",
        "example occupied",
    ):
        output = run_command(command_line)
        assert output.exit_code == 1, command_line
        assert "; choose an" in output.stderr, command_line
    assert read_all_files() == original_files


def test_example_defers_sigint_until_all_files_are_written(run_command, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run_command("example new") == (130, "", "")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert {path.name: path.read_bytes() for path in Path("new").iterdir()} == get_example_files()


@pytest.mark.parametrize("command", ["", "diagnose", "locate", "adapt", "report", "dashboard", "example"])
def test_help_examples_are_valid_command_lines(capsys, command):
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    epilog = capsys.readouterr().out.partition("examples:\n")[2]
    examples = epilog.partition("\n\n")[0].splitlines()
    assert examples
    for example in examples:
        assert parse_arguments(example.split()[1:]).command.startswith(command)


def test_help_on_closed_pipe_prints_no_error_and_imports_no_numpy():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-X", "importtime", "-m", "gridfd", "locate", "--help"]
    stderr = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE, text=True).stderr
    os.close(write_descriptor)
    assert all(line.startswith("import time:") and "numpy" not in line for line in stderr.splitlines())


def test_diagnose_rejects_model_exceeding_uncompressed_size_limit(run_command, monkeypatch):
    with zipfile.ZipFile("a.model", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data/0", bytes(2**21))
    monkeypatch.setattr("gridfd.utils.tensor_files.MAX_MODEL_BYTES", 2**20)
    assert "the limit is 1 MiB" in run_command("diagnose demo --model a.model").stderr


def test_adapt_learns_rotated_phase_connections(run_command):
    rotate_phases = str.maketrans("ABC", "BCA")
    lines = ["file,label,event\n"]
    for row in read_csv_rows("demo/labels.csv"):
        lines.append(f"{row['file']},{row['label'].translate(rotate_phases)},{row['event']}\n")
    Path("demo/rotated.csv").write_text("".join(lines))

    output = run_command("adapt demo/rotated.csv -o site.model")
    correct_before, correct_after = map(int, re.findall(r"\((\d+) of \d+\)", output.stdout))
    assert (output.exit_code, correct_before) == (0, 2)
    assert correct_after >= 6
    (diagnosis,) = run_command("diagnose demo/lightning-north.cfg --model site.model --json").json_objects
    assert diagnosis["fault_type"] == "BG"
    # An adapted model may be overwritten.
    assert run_command("adapt demo/labels.csv -o site.model").exit_code == 0


class FileCreatingPayload:
    """Creates the file "executed" when it is unpickled."""

    def __reduce__(self):
        return Path("executed").touch, ()


def test_diagnose_untrusted_model_executes_no_code(run_command):
    checkpoint = torch.load(SHIPPED_GRID_MODEL_PATH, weights_only=True)
    Path("pickle.model").write_bytes(pickle.dumps(FileCreatingPayload()))
    config = checkpoint["config"] | {"fusion": {"_target_": "os.mkdir", "path": "executed"}}
    torch.save(checkpoint | {"config": config}, "target.model")
    torch.save(checkpoint | {"format_version": CHECKPOINT_FORMAT + 1}, "newer.model")

    assert "not a gridfd model" in run_command("diagnose demo --model pickle.model").stderr
    assert "not part of gridfd" in run_command("diagnose demo --model target.model").stderr
    assert "newer gridfd" in run_command("diagnose demo --model newer.model").stderr
    assert not Path("executed").exists()


@pytest.mark.usefixtures("run_command")
def test_diagnose_script_imports_no_unneeded_library():
    script = shutil.which("gridfd", path=Path(sys.executable).parent)
    command = [sys.executable, "-X", "importtime", script, "diagnose", "demo/clash-north.cfg"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "torch" in imported
    assert not imported & {"pytorch_lightning", "wandb", "scipy", "matplotlib", "hydra", "networkx", "pandas"}
    assert " BC " in process.stdout
