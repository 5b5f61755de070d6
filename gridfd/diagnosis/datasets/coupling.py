"""The interaction between a power line and its communication network.

Telemetry crosses the communication network, so a fault there causes sample loss. The grid powers that
network, so a deep voltage sag raises power supply alarms at nearby sites and can cause a site outage.
"""

from typing import NamedTuple, Self

import networkx as nx
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gridfd.comms.alarms import Alarm, CommFault
from gridfd.comms.simulation.network import SdhNetwork
from gridfd.comms.simulation.propagation import RaisedAlarm
from gridfd.grid.features.phasor_fit import EARLY_FAULT_SPAN, PREFAULT_SPAN

_DEEP_SAG_PU = 0.5  # of the pre-fault line-to-line voltage
_MIN_EXPOSURE = 0.5  # a sag affects sites within one hop of the recorder
_ALARM_PROBABILITY = 0.8  # that a deep sag raises a supply alarm at the recorder's site
_OUTAGE_PROBABILITY = 0.1  # that a deep sag causes an outage at an exposed site


def detect_deep_sags(waveforms: NDArray) -> NDArray:
    """Return whether a line-to-line voltage of `waveforms`, (..., 6, SAMPLES), has a deep sag."""
    voltages = waveforms[..., :3, :] - np.roll(waveforms[..., :3, :], 1, axis=-2)
    threshold = _DEEP_SAG_PU * voltages[..., PREFAULT_SPAN].std(-1)
    return (voltages[..., EARLY_FAULT_SPAN].std(-1) < threshold).any(-1)


class Coupling(NamedTuple):
    """A line whose two recorders are at adjacent sites of a communication network."""

    recorder_sites: list[int]
    routes: list[list[int]]  # from each recorder to the gateway
    nearness: NDArray  # (sites, ends): 1 at a recorder's site, halved with each hop

    @classmethod
    def sample_placement(cls, network: SdhNetwork, rng: Generator) -> Self:
        """Place the recorders at the two ends of a random link.

        Args:
            network: the communication network.
            rng: the source of random draws.
        """
        graph = network.graph
        recorder_sites = rng.permutation(list(graph.edges)[rng.integers(graph.number_of_edges())]).tolist()
        first_hops, second_hops = (nx.shortest_path_length(graph, site) for site in recorder_sites)
        hop_counts = np.array([(first_hops[site], second_hops[site]) for site in range(len(graph))])
        routes = [nx.shortest_path(graph, site, network.gateway) for site in recorder_sites]
        return cls(recorder_sites, routes, 0.5**hop_counts)

    def sample_supply_effects(
        self, sag_mask: NDArray, candidate_sites: NDArray, rng: Generator
    ) -> tuple[list[RaisedAlarm], int | None]:
        """Return the supply alarms that voltage sags raise, and the site that loses power, if any.

        Args:
            sag_mask: (ends,): whether each line end has a deep sag.
            candidate_sites: the sites that can fail.
            rng: the source of random draws.
        """
        exposure = (self.nearness * sag_mask).max(1)
        exposure[exposure < _MIN_EXPOSURE] = 0
        alarm_sites = np.flatnonzero(rng.random(len(exposure)) < _ALARM_PROBABILITY * exposure)
        alarms = [(int(site), Alarm.POWER_ABNORMAL) for site in alarm_sites]
        exposed_sites = candidate_sites[exposure[candidate_sites] > 0]
        has_outage = len(exposed_sites) and rng.random() < _OUTAGE_PROBABILITY
        return alarms, int(rng.choice(exposed_sites)) if has_outage else None

    def find_disconnected_ends(self, fault: CommFault, root_site: int) -> list[bool]:
        """Return for each end whether the fault is at its recorder's site, so that all samples are lost.

        Args:
            fault: the fault type.
            root_site: the site of the fault.
        """
        return [fault != CommFault.NONE and root_site == site for site in self.recorder_sites]

    def find_interrupted_ends(self, fault: CommFault, root_site: int) -> list[bool]:
        """Return for each end whether the fault is on its route, so that samples are lost until rerouting.

        Args:
            fault: the fault type.
            root_site: the site of the fault.
        """
        return [fault > CommFault.ETHERNET_PORT and root_site in route for route in self.routes]
