"""The simulated topology, alarm logs and labels that `gridfd example` writes."""

from datetime import datetime, timedelta

import networkx as nx
import numpy as np

from gridfd.comms.alarms import FAULT_NAMES, Alarm, AlarmLog, CommFault
from gridfd.comms.simulation.network import sample_network
from gridfd.comms.simulation.simulator import AlarmSimulator

# Two rings with two common sites, and two spurs.
_PATHS = (
    "Centre North Mill Dam South Centre",
    "Centre Harbour Airport Steel Quarry South",
    "Dam Ridge Peak",
    "Harbour Island",
)
_FAULTS = (
    (CommFault.BOARD_MISSING, "Mill"),
    (CommFault.NONE, "none"),
    (CommFault.POWER_LOSS, "Ridge"),
    (CommFault.ETHERNET_PORT, "Steel"),
    (CommFault.WRONG_BOARD, "Harbour"),
)


def format_alarm_table(logs: list[tuple[datetime, AlarmLog]], site_names: list[str]) -> str:
    """Format logs as one CSV table with the columns `time,site,alarm`, omitting standing alarms.

    Args:
        logs: pairs of start time and log.
        site_names: the name of each site index.
    """
    lines = ["time,site,alarm\n"]
    for start_time, log in logs:
        for time_s, site, alarm in zip(log.time_s, log.site, log.alarm, strict=True):
            if time_s >= 0:
                timestamp = start_time + timedelta(seconds=round(time_s))
                lines.append(f"{timestamp},{site_names[site]},{Alarm(alarm).name}\n")
    return "".join(lines)


def build_example_files() -> dict[str, bytes]:
    """Return by file name: the topology, one log of five incidents, a log per incident, and their labels."""
    files = {"topology.csv": "source,target\n", "alarms.csv": "", "alarm-labels.csv": "file,site,label\n"}
    graph = nx.Graph()
    for path in _PATHS:
        for source, target in nx.utils.pairwise(path.split()):
            graph.add_edge(source, target)
            files["topology.csv"] += f"{source},{target}\n"
    site_names = list(graph)
    rng = np.random.default_rng(1)
    network = sample_network(nx.convert_node_labels_to_integers(graph), rng)
    simulator = AlarmSimulator(loss=0, chatter=0.38, clock_skew_s=5, background=1, masking=True)
    logs = []
    for hour, (fault, site_name) in enumerate(_FAULTS, 1):
        root = 0 if fault == CommFault.NONE else site_names.index(site_name)
        logs.append((datetime(2024, 6, 14, hour), simulator.simulate_log(network, fault, root, [], rng)))
        files[f"incident-{hour}.csv"] = format_alarm_table(logs[-1:], site_names)
        files["alarm-labels.csv"] += f"incident-{hour}.csv,{site_name},{FAULT_NAMES[fault]}\n"
    files["alarms.csv"] = format_alarm_table(logs, site_names)
    return {name: text.encode() for name, text in files.items()}
