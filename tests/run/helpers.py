"""Constants and assertions for the tests of `python -m gridfd.run`."""

import json
from typing import NamedTuple

SMOKE = "experiment=smoke"


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str
    results: dict  # the content of each result.json, by job directory

    @property
    def statuses(self):
        return sorted(result["status"] for result in self.results.values())


def read_results(output_directory):
    return {path.parent: json.loads(path.read_text()) for path in output_directory.glob("*/result.json")}


def assert_jobs_succeeded(command, job_count):
    assert command.exit_code == 0, command.stderr
    assert command.statuses == ["ok"] * job_count
    assert "Warning" not in command.stderr


def assert_rejected_before_training(command, expected_message):
    assert (command.exit_code, command.stdout, command.results) == (1, "", {})
    assert command.stderr.startswith(f"gridfd: {expected_message}"), command.stderr
    assert command.stderr.count("\n") == 1
