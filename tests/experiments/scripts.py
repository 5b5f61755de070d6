"""A quick run of the scripts in experiments/. `make test-experiments` runs this beside learn2learn."""

import subprocess
import sys
from pathlib import Path

import pytest

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


def run_script(command_line, directory):
    name, *arguments = command_line.split()
    return subprocess.check_output([sys.executable, EXPERIMENTS / name, *arguments], cwd=directory, text=True)


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("completion.py --quick", "default"),
        ("speed/cp_als.py --quick", '"peer_s": '),
        ("speed/halrtc.py --quick", '"peer_s": '),
        ("speed/agents.py --quick", '"peer_s": '),
        ("speed/jobs.py --quick", "slots a second"),
        ("speed/wide.py --quick", "`gridfd locate`"),
        ("awareness.py fusion --quick", "| default, DQN | "),
        ("records/simulated.py --lines 1", "Direction: "),
        ("alarms/simulated.py --incidents 2", "| 40% | "),
    ],
)
def test_script_prints_its_table(tmp_path, command_line, expected):
    assert expected in run_script(command_line, tmp_path)


def test_maml_benchmark_prints_four_rows(tmp_path):
    assert len(run_script("speed/maml.py --quick", tmp_path).splitlines()) == 4
