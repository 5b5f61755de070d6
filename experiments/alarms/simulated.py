"""Compare `gridfd locate` with two rules on simulated logs of five real topologies from the test split.

python experiments/alarms/simulated.py
"""

import argparse
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path

import networkx as nx
import numpy as np

import gridfd
from gridfd.comms.alarms import FAULT_NAMES, ROOT_ALARMS, AlarmLog, CommFault
from gridfd.comms.simulation.example import format_alarm_table
from gridfd.comms.simulation.network import sample_network
from gridfd.comms.simulation.simulator import AlarmSimulator
from gridfd.comms.simulation.topologies import load_topologies
from gridfd.comms.topology import Topology
from gridfd.diagnosis.pipeline.alarm_model import AlarmModel, load_alarm_model

LOSS_RATES = (0.0, 0.1, 0.2, 0.3, 0.4)
SEEDS = (2000, 2001, 2002)
SIZE_QUANTILES = (0, 0.3, 0.6, 0.85, 1)
Prediction = tuple[int | None, int]  # root site and fault type


def predict_by_lookup(log: AlarmLog) -> Prediction:
    """Select the root alarm of highest priority, and the site that raised it first."""
    for alarm, fault in ROOT_ALARMS.items():
        if alarm in log.alarm:
            return int(log.site[log.alarm == alarm][0]), fault
    return None, CommFault.NONE


def predict_by_alarm_count(log: AlarmLog) -> Prediction:
    """Select the site with the most alarms, and the fault type of `predict_by_lookup`."""
    _, fault = predict_by_lookup(log)
    if fault == CommFault.NONE:
        return None, fault
    site, _ = Counter(log.site.tolist()).most_common(1)[0]
    return site, fault


def predict_with_model(log: AlarmLog, topology: Topology, model: AlarmModel, log_path: Path) -> Prediction:
    """Write `log` to `log_path`, and return the first fault that `gridfd.locate` finds in the file."""
    log_path.write_text(format_alarm_table([(datetime(2024, 1, 13), log)], list(topology.sites)))
    for incident in gridfd.locate(log_path, topology, model=model):
        if incident.site:
            return topology.sites.index(incident.site), FAULT_NAMES.index(incident.fault_type)
    return None, CommFault.NONE


def select_topologies() -> dict[str, nx.Graph]:
    """Select the test topologies at `SIZE_QUANTILES` of the site count."""
    topologies = load_topologies("test")
    keys = sorted(topologies, key=lambda key: (len(topologies[key]), key))
    selected_keys = [keys[round(quantile * (len(keys) - 1))] for quantile in SIZE_QUANTILES]
    return {key: topologies[key] for key in selected_keys}


def score_methods(
    loss: float, incident_count: int, seed: int, log_path: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Score the model, the lookup rule and the count rule on `incident_count` incidents per topology.

    Returns:
        (incidents,) whether the root alarm is in the log, and (incidents, methods, 2) whether the site and
        the fault type are correct.
    """
    rng, model = np.random.default_rng(seed), load_alarm_model()
    simulator = AlarmSimulator(loss=loss, chatter=0.38, clock_skew_s=5, background=1, masking=True)
    has_root_alarm, is_correct = [], []
    for graph in map(nx.convert_node_labels_to_integers, select_topologies().values()):
        network = sample_network(graph, rng)
        topology = Topology(tuple(f"NE{site:03}" for site in graph), np.array(graph.edges), {})
        for fault in map(CommFault, np.arange(incident_count) % len(CommFault)):
            root = int(rng.integers(len(graph)))
            log = simulator.simulate_log(network, fault, root, [], rng)
            is_new = log.time_s >= 0
            log = AlarmLog(log.time_s[is_new], log.site[is_new], log.alarm[is_new])
            has_root_alarm.append(fault in map(ROOT_ALARMS.get, log.alarm[log.site == root]))
            expected_site = None if fault == CommFault.NONE else root
            model_prediction = predict_with_model(log, topology, model, log_path)
            predictions = [model_prediction, predict_by_lookup(log), predict_by_alarm_count(log)]
            is_correct.append(
                [(site == expected_site, fault_type == fault) for site, fault_type in predictions]
            )
    return np.array(has_root_alarm), np.array(is_correct)


def format_row(loss: float, has_root_alarm: np.ndarray, is_correct: np.ndarray) -> str:
    """Format the results of `score_methods` as a Markdown row of percentages with 95% intervals."""
    (site, fault_type), (lookup_site, lookup_type), (count_site, _) = 100 * is_correct.mean(0)
    site_margin, type_margin = 196 * np.sqrt(is_correct[:, 0].var(0) / len(is_correct))
    error_rates = 100 * (1 - is_correct[has_root_alarm].all(-1).mean(0))
    return (
        f"| {loss:.0%} | **{site:.1f}** ± {site_margin:.1f} | **{fault_type:.1f}** ± {type_margin:.1f} "
        f"| {lookup_site:.1f}, {lookup_type:.1f} | {count_site:.1f} "
        f"| {', '.join(f'{rate:.1f}' for rate in error_rates)} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--incidents", type=int, default=100, help="number of incidents per topology and seed"
    )
    arguments = parser.parse_args()
    print(", ".join(f"{key} ({len(graph)} sites)" for key, graph in select_topologies().items()))
    print("\n| Alarms lost | Site | Type | Look-up table: site, type | Most alarms: site |", end="")
    print(" Errors where the root's alarm survived: gridfd, table, most alarms |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory() as directory:
        for loss in LOSS_RATES:
            scores = [
                score_methods(loss, arguments.incidents, seed, Path(directory, "log.csv")) for seed in SEEDS
            ]
            has_root_alarm, is_correct = map(np.concatenate, zip(*scores, strict=True))
            print(format_row(loss, has_root_alarm, is_correct), flush=True)


if __name__ == "__main__":
    main()
