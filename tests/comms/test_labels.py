from pathlib import Path

from gridfd.comms.labels import read_log_labels
from gridfd.comms.topology_file import read_topology
from tests.comms.examples import example_logs  # noqa: F401


def test_read_log_labels_normalizes_spelling():
    Path("labels.csv").write_text(
        "File;Site;Fault type\nincident-1.csv;mill;F3: Board-missing\nincident-2.csv;;F1\nTotal: 2"
    )
    entries = read_log_labels("labels.csv", read_topology("topology.csv"))
    assert [entry.site is None for entry in entries] == [False, True]
    assert [entry.label for entry in entries] == ["F3 board missing", "F1 none"]
