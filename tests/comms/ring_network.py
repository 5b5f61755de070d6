import networkx as nx
import numpy as np

from gridfd.comms.simulation.network import SdhNetwork, Service


def build_ring_network():
    """Build a ring of six sites with gateway 0, a spur from site 2 to site 6, and a service along 0-4."""
    graph = nx.cycle_graph(6)
    graph.add_edge(2, 6)
    service = Service(
        (0, 1, 2, 3, 4), is_ethernet=True, channel_count=1, is_protected=False, has_pass_through=True
    )
    line_boards = [list(zip(graph[site])) for site in graph]  # one port per board
    return SdhNetwork(graph, 0, line_boards, [service], False, np.zeros(7), np.ones(7))
