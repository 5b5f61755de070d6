"""Real network topologies from topohub, split so that no operator's network is in two splits."""

import zlib
from collections import defaultdict
from functools import cache
from importlib.resources import files
from itertools import islice

import networkx as nx
import numpy as np
import topohub

MIN_SITES, MAX_SITES = 12, 100
_SPLIT_BY_HASH = ("train", "train", "train", "val", "test")


def get_topology_family(key: str) -> str:
    """Return the name common to all editions of a network: `gea` for `topozoo/Geant2012`, `sndlib/geant`."""
    network_name = key.split("/")[1].lower()
    return "".join(filter(str.isalpha, network_name))[:3]


@cache
def load_topologies(split: str) -> dict[str, nx.Graph]:
    """Load the topologies of `split` that have `MIN_SITES` to `MAX_SITES` sites, by topohub key."""
    keys = []
    for collection in ("sndlib", "topozoo"):
        directory = files("topohub") / "data" / collection
        keys += [f"{collection}/{file.name.removesuffix('.json')}" for file in directory.iterdir()]
    graphs = {}
    for key in sorted(keys):
        family_hash = zlib.crc32(get_topology_family(key).encode())
        if _SPLIT_BY_HASH[family_hash % len(_SPLIT_BY_HASH)] == split:
            graphs[key] = nx.Graph((link["source"], link["target"]) for link in topohub.get(key)["edges"])
    return {key: graph for key, graph in graphs.items() if MIN_SITES <= len(graph) <= MAX_SITES}


def sample_topology(split: str, min_sites: int, max_sites: int, rng: np.random.Generator) -> nx.Graph:
    """Sample a family uniformly, then one of its topologies, with sites numbered randomly from 0.

    Args:
        split: "train", "val" or "test".
        min_sites: smaller topologies are excluded.
        max_sites: a larger topology is reduced to a connected region of this size.
        rng: random number generator.
    """
    families = defaultdict(list)
    for key, graph in load_topologies(split).items():
        if len(graph) >= min_sites:
            families[get_topology_family(key)].append(graph)
    editions = list(families.values())[rng.integers(len(families))]
    graph = editions[rng.integers(len(editions))]

    start_node = list(graph)[rng.integers(len(graph))]
    region = list(islice(nx.bfs_tree(graph, start_node), max_sites))
    indices = dict(zip(region, rng.permutation(len(region)).tolist(), strict=True))
    topology = nx.empty_graph(len(region))
    for source, target in graph.edges:
        if source in indices and target in indices:
            topology.add_edge(indices[source], indices[target])
    return topology
