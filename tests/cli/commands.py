"""Fixtures that run the `gridfd` command on the example files."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from gridfd.cli import main
from gridfd.comms.simulation.example import build_example_files
from gridfd.grid.simulation.example import generate_example_records


class CommandOutput(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json_objects(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def json_by_file_name(self):
        return {Path(json_object["file"]).name: json_object for json_object in self.json_objects}


def convert_to_json(results):
    """Return the results of a top-level function as `CommandOutput.json_objects` does."""
    return json.loads(json.dumps([result.as_dict() for result in results]))


@cache
def get_example_files():
    """Return the content of the files that `gridfd example` writes, by name."""
    return generate_example_records() | build_example_files()


@pytest.fixture(name="run_command")
def command_runner(tmp_path, monkeypatch, capsys):
    """Runs a command line in a working directory that has the example files in demo/."""
    monkeypatch.chdir(tmp_path)
    Path("demo").mkdir()
    for name, content in get_example_files().items():
        Path("demo", name).write_bytes(content)
    return lambda command_line: CommandOutput(main(command_line.split()), *capsys.readouterr())
