"""Cross-validate `gridfd adapt --topology` on the Suning windows, in five folds by window.

python experiments/alarms/suning.py ../shared/data/alarms/suning
"""

import argparse
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gridfd.comms.root_cause.indicators import AlarmIncident
from gridfd.comms.topology_file import read_topology
from gridfd.diagnosis.pipeline.log_adaptation import cross_validate_logs
from gridfd.diagnosis.pipeline.log_pipeline import LogPipeline
from gridfd.tabular.tables import read_entries


def read_window(path: Path) -> pd.DataFrame:
    """Read a window as `time,site,alarm`, without its root flag. The site is the first node in the text."""
    rows = []
    for _, cells in read_entries(path, ["time", "triggername"]):
        site = re.findall(r"node_\d+", cells["triggername"])[0]
        alarm = re.sub(r"^主机node_\d+", "", cells["triggername"])
        rows.append((cells["time"], site, alarm))
    return pd.DataFrame(rows, columns=["time", "site", "alarm"])


def load_incidents(directory: Path, pipeline: LogPipeline) -> list[AlarmIncident]:
    """Load each window in `directory` as one labelled incident."""
    incidents = []
    for _, cells in read_entries(directory / "labels.csv", ["window", "root_node"]):
        log = read_window(directory / "windows" / f"{cells['window']}.csv")
        root = None if cells["root_node"] == "none" else pipeline.topology.sites.index(cells["root_node"])
        incidents.append(pipeline.read_labelled_incident(log, root, label=None))
    return incidents


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--shuffles", type=int, default=10)
    arguments = parser.parse_args()
    directed = read_topology(arguments.directory / "topology" / "topology_edges_node.json")
    symmetric_links = np.unique(np.concatenate([directed.links, directed.links[:, ::-1]]), axis=0)
    topologies = {"Directed links": directed, "Undirected links": replace(directed, links=symmetric_links)}
    for title, topology in topologies.items():
        pipeline = LogPipeline(topology)
        incidents = load_incidents(arguments.directory, pipeline)
        correct_counts = []
        for seed in range(arguments.shuffles):
            order = np.random.default_rng(seed).permutation(len(incidents))
            shuffled = [incidents[index] for index in order]
            correct_counts.append(sum(cross_validate_logs(pipeline.model, shuffled, fold_count=5)))
        summary = f"{np.mean(correct_counts):.1f} of {len(incidents)} correct"
        print(f"{title}: {summary}; by shuffle {correct_counts}", flush=True)


if __name__ == "__main__":
    main()
