"""An SDH network on a topology: boards, services, clock skews and background alarm rates."""

from dataclasses import dataclass
from functools import cached_property
from itertools import batched, pairwise

import networkx as nx
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

_ETHERNET_PROBABILITY = 0.4  # per service, as are the next two
_PROTECTION_PROBABILITY = 0.4
_PASS_THROUGH_PROBABILITY = 0.3
_OLD_FIRMWARE_PROBABILITY = 0.15  # per network
_BACKGROUND_RATE_SIGMA = 1.5  # log-normal, so that a few sites raise most background alarms


@dataclass(frozen=True)
class Service:
    """A bidirectional circuit along `path`, with a client port at each end."""

    path: tuple[int, ...]
    is_ethernet: bool
    channel_count: int
    is_protected: bool
    has_pass_through: bool  # a failed client port also shuts down the port at the far end

    def get_far_end(self, site: int) -> int:
        """Return the end of `path` opposite to `site`."""
        return self.path[-1] if site == self.path[0] else self.path[0]


@dataclass(frozen=True)
class SdhNetwork:
    """A simulated network whose sites are numbered from 0.

    Attributes:
        graph: the topology.
        gateway: the site through which the management system reaches all others.
        line_boards: by site and board, the neighbors that the board's ports connect to.
        services: the circuits.
        far_port_reports_los: older firmware reports ETH_LOS at the far port; newer firmware, LPT_RFI.
        clock_skew: (sites,), in standard deviations.
        background_rate: (sites,) relative rate of background alarms, with mean 1.
    """

    graph: nx.Graph
    gateway: int
    line_boards: list[list[tuple[int, ...]]]
    services: list[Service]
    far_port_reports_los: bool
    clock_skew: NDArray
    background_rate: NDArray

    @cached_property
    def adjacency(self) -> NDArray:
        """Boolean adjacency matrix, shape (sites, sites)."""
        return nx.to_numpy_array(self.graph, nodelist=range(len(self.graph)), dtype=bool)

    @cached_property
    def _cut_vertices(self) -> set[int]:
        return set(nx.articulation_points(self.graph))

    def get_terminating_services(self, site: int) -> list[Service]:
        """Return the services that have a client port at `site`."""
        return [service for service in self.services if site in (service.path[0], service.path[-1])]

    def find_unreachable_sites(self, failed_site: int) -> set[int]:
        """Return `failed_site` and the sites that its failure disconnects from the gateway."""
        if failed_site == self.gateway:
            return set(self.graph)
        if failed_site not in self._cut_vertices:
            return {failed_site}
        remaining_graph = nx.restricted_view(self.graph, [failed_site], [])
        return set(self.graph) - nx.node_connected_component(remaining_graph, self.gateway)


def sample_network(graph: nx.Graph, rng: Generator) -> SdhNetwork:
    """Sample services, boards and site properties. The most central site is the gateway.

    Args:
        graph: a connected topology with sites numbered from 0.
        rng: random number generator.
    """
    site_count = len(graph)
    closeness = nx.closeness_centrality(graph)
    gateway = max(closeness, key=closeness.__getitem__)
    services = _sample_services(graph, gateway, rng)
    line_boards = []
    for site in range(site_count):
        neighbors = rng.permutation(list(graph[site])).tolist()
        ports_per_board = 2 ** int(rng.integers(3))
        line_boards.append(list(batched(neighbors, ports_per_board, strict=False)))
    has_old_firmware = rng.random() < _OLD_FIRMWARE_PROBABILITY
    clock_skew = rng.standard_t(3, site_count) / np.sqrt(3)  # heavy-tailed, with unit variance
    background_rate = rng.lognormal(-(_BACKGROUND_RATE_SIGMA**2) / 2, _BACKGROUND_RATE_SIGMA, site_count)
    return SdhNetwork(graph, gateway, line_boards, services, has_old_firmware, clock_skew, background_rate)


def _sample_services(graph: nx.Graph, gateway: int, rng: Generator) -> list[Service]:
    """Route a service from each site to `gateway`, and half as many between random sites."""
    weighted_graph = nx.Graph()
    weighted_graph.add_weighted_edges_from((*link, rng.uniform(1, 2)) for link in graph.edges)
    gateway_paths = nx.single_source_dijkstra_path(weighted_graph, gateway)
    paths = [path for site, path in gateway_paths.items() if site != gateway]
    for _ in range(len(graph) // 2):
        source, target = rng.choice(len(graph), 2, replace=False).tolist()
        paths.append(nx.bidirectional_dijkstra(weighted_graph, source, target)[1])
    # A bridge is a biconnected component of two sites; `nx.bridges` is several times slower.
    bridges = {frozenset(block) for block in nx.biconnected_components(graph) if len(block) == 2}
    services = []
    for path in paths:
        is_ethernet = rng.random() < _ETHERNET_PROBABILITY
        channel_count = int(rng.integers(1, 4))
        path_links = map(frozenset, pairwise(path))
        is_protected = rng.random() < _PROTECTION_PROBABILITY and bridges.isdisjoint(path_links)
        has_pass_through = rng.random() < _PASS_THROUGH_PROBABILITY
        services.append(Service(tuple(path), is_ethernet, channel_count, is_protected, has_pass_through))
    return services
