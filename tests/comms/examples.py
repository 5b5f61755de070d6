"""A fixture that provides the example alarm logs."""

from pathlib import Path

import pytest

from gridfd.comms.simulation.example import build_example_files


@pytest.fixture(autouse=True)
def example_logs(tmp_path, monkeypatch):
    """Changes to a directory that contains the example topology, logs and labels."""
    monkeypatch.chdir(tmp_path)
    for name, content in build_example_files().items():
        Path(name).write_bytes(content)
