"""A network's sites and links, and the matching of site names against them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
lazy import rapidfuzz

from gridfd.errors import InputError
from gridfd.tabular.text import normalize_name

MAX_DENSE_SITES = 5000

_SMALL_NETWORK_SITES = 1000  # up to this size, processing the whole network is faster than extracting a part
_MIN_SIMILARITY = 65  # in percent, of a suggested name
_MAX_SUGGESTIONS = 3
_MAX_COMPARED_CHARACTERS = 80  # bounds the run time of suggestions
_INTEGER = re.compile(r"0*(\d{1,30})(?:[.,]0+)?")


class LinkMatrices(NamedTuple):
    """Sparse adjacency matrices of a topology, each of shape (sites, sites)."""

    directed: csr_array
    undirected: csr_array

    def extract_neighborhood(self, sites: NDArray, hops: int) -> tuple[NDArray, LinkMatrices]:
        """Extract a subnetwork, so that the cost of an incident does not grow with the network's size.

        Args:
            sites: site indices.
            hops: all sites within this distance of `sites` are included. Others may be.

        Returns:
            The sorted indices of the included sites, and the links among them.
        """
        site_count = self.undirected.shape[0]
        if site_count <= _SMALL_NETWORK_SITES:
            return np.arange(site_count), self
        region = np.union1d(sites, [0])  # site 0 keeps it non-empty
        for _ in range(hops):
            region = np.union1d(region, self.undirected[region].indices)
        return region, LinkMatrices._make(matrix[region][:, region] for matrix in self)

    def to_dense(self) -> NDArray:
        """Return `undirected` as an array. Isolated sites get a self-loop, since empty rows mean padding."""
        site_count = self.undirected.shape[0]
        if site_count > MAX_DENSE_SITES:
            raise InputError(f"the topology has {site_count:,} sites; the limit here is {MAX_DENSE_SITES:,}")
        adjacency = self.undirected.toarray()
        return adjacency + np.diag(~adjacency.any(1))


@dataclass(frozen=True, eq=False)
class Topology:
    """A network's sites and directed links.

    Attributes:
        sites: the site names, sorted.
        links: (links, 2) source and target indices into `sites`; sorted, without duplicates or self-loops.
        aliases: the site index of each alternative name that belongs to exactly one site.
    """

    sites: tuple[str, ...]
    links: NDArray[np.int64]
    aliases: dict[str, int]

    @classmethod
    def from_links(cls, labels: Mapping[str, Sequence[str]], links: Sequence[tuple[str, str]]) -> Topology:
        """Build a topology from names.

        Args:
            labels: the alternative names of each site. These sites need not have a link.
            links: pairs of source and target names.
        """
        sites = sorted({*labels, *chain.from_iterable(links)})
        indices = {site: index for index, site in enumerate(sites)}
        pairs = sorted({(indices[source], indices[target]) for source, target in links if source != target})
        label_pairs = []
        for site, names in labels.items():
            label_pairs += [(name, indices[site]) for name in names if name and name not in indices]
        aliases = {name: index for name, index in sorted(_index_names(label_pairs).items()) if index >= 0}
        return cls(tuple(sites), np.array(pairs, dtype=np.int64).reshape(-1, 2), aliases)

    @cached_property
    def link_matrices(self) -> LinkMatrices:
        """`links` as sparse adjacency matrices."""
        sources, targets = self.links.reshape(-1, 2).T
        directed = csr_array((np.ones(len(sources)), (sources, targets)), (len(self.sites), len(self.sites)))
        return LinkMatrices(directed, directed.maximum(directed.T).tocsr())

    def find_ambiguous_names(self) -> list[list[str]]:
        """Return the groups of sites whose names are equal after normalization, such as Hub and HUB."""
        groups = defaultdict(list)
        for site in self.sites:
            groups[_normalize_site_name(site)].append(site)
        return [group for group in groups.values() if len(group) > 1]

    def find_site(self, name: str) -> int:
        """Return the index of the site that `name` matches, or -1 if it matches none or several."""
        for normalize, indices in self._name_indices:
            if (key := normalize(name)) in indices:
                return indices[key]
        return -1

    def find_sites(self, names: Iterable[str]) -> NDArray[np.int64]:
        """Return `find_site` of each of `names`."""
        return np.array([self.find_site(name) for name in names], dtype=np.int64)

    def suggest_names(self, names: Sequence[str]) -> dict[str, list[str]]:
        """Return up to three similar site names or aliases for each of `names`, most similar first."""
        candidates, keys = self._search_keys
        queries = list(map(_get_search_key, names))
        similarities = rapidfuzz.process.cdist(queries, keys, scorer=rapidfuzz.fuzz.ratio, dtype=np.uint8)
        suggestions = {}
        for name, scores in zip(names, similarities, strict=True):
            best = np.argsort(100 - scores, kind="stable")[:_MAX_SUGGESTIONS]
            suggestions[name] = [candidates[index] for index in best if scores[index] >= _MIN_SIMILARITY]
        return suggestions

    @cached_property
    def _name_indices(self) -> list[tuple[Callable[[str], str], dict[str, int]]]:
        """Lookup tables of names and of aliases, from the strictest normalization to the loosest."""
        site_indices = {site: index for index, site in enumerate(self.sites)}
        normalizers: list[Callable[[str], str]] = [str, normalize_name, _normalize_site_name]
        return [
            (normalize, _index_names(zip(map(normalize, indices), indices.values(), strict=True)))
            for normalize, indices in product(normalizers, [site_indices, self.aliases])
        ]

    @cached_property
    def _search_keys(self) -> tuple[list[str], list[str]]:
        """All names and aliases, and the normalized form of each."""
        names = sorted([*self.sites, *self.aliases])
        return names, list(map(_get_search_key, names))


def _index_names(pairs: Iterable[tuple[str, int]]) -> dict[str, int]:
    """Map each name to its site index, or to -1 if it is paired with several."""
    indices: dict[str, int] = {}
    for name, index in pairs:
        indices[name] = index if indices.get(name, index) == index else -1
    return indices


def _normalize_site_name(name: str) -> str:
    """Apply `normalize_name`, and map 007, 7 and 7.0 to the same string."""
    normalized = normalize_name(name)
    match = _INTEGER.fullmatch(normalized)
    return match[1] if match else normalized


def _get_search_key(name: str) -> str:
    return _normalize_site_name(name)[:_MAX_COMPARED_CHARACTERS]
