"""The reader of topologies: link tables, GraphML, JSON and NetworkX graphs."""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain, compress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
lazy import networkx as nx

from gridfd.comms.table_input import decode_bounded_texts, find_bounded_table, select_encoding
from gridfd.comms.topology import Topology
from gridfd.errors import InputError, prefix_errors, quote_excerpt
from gridfd.tabular.tables import MAX_TABLE_BYTES, expand_column_names, has_footer_prefix, iter_data_rows
from gridfd.tabular.text import normalize_whitespace
from gridfd.tabular.workbooks import is_workbook
from gridfd.utils.paths import read_bytes
from gridfd.utils.type_checks import PathArgument, check_optional_strings, check_type

type TopologySource = PathArgument | Topology | nx.Graph
type _ParsedGraph = tuple[dict[str, list[str]], list[tuple[str, str]]]  # arguments of `Topology.from_links`

MAX_SITES = 100_000
MAX_LINKS = 300_000
MAX_ITEMS = 3_000_000  # XML tags or JSON values; each takes a few hundred bytes once parsed
_MAX_SEARCHED_NAMES = 100  # bounds the run time of suggestions

# Source column names and their target column names. Of several matching pairs, the first is used.
_LINK_COLUMNS = {
    "source_site from_site": "target_site sink_site destination_site to_site",
    "source_ne source_ne_name src_ne from_ne": "sink_ne sink_ne_name target_ne destination_ne dst_ne to_ne",
    "source_node from_node": "target_node sink_node destination_node to_node",
    "源网元 源网元名称 源端网元 本端网元 起点": "宿网元 宿网元名称 宿端网元 对端网元 终点",
    "source src from": "target sink destination dest dst to",
    "a_end a_end_ne a_ne a_site site_a node_a ne_a": (
        "z_end b_end z_end_ne z_ne z_site site_z site_b node_z node_b ne_z ne_b"
    ),
    "site_1 node_1 ne_1": "site_2 node_2 ne_2",
    "site node ne": "neighbour neighbor peer",
}
_MISSING_TARGETS = ("", "-", "n/a", "#n/a", "null")  # "NA" and "None" can be site names
_LABEL_KEYS = ("label", "name")
# Also matches after a comment or a code fence, so that those are reported as invalid JSON.
_JSON_START = re.compile(r'((//|```).*+\s*+)*+(\{|\[\s*[\[{"\]])')
_XML_ENCODING = re.compile(rb"<\?xml[^>]*encoding=[\"'](?!utf)([\w-]{1,40})", re.IGNORECASE)


def read_topology(path: TopologySource, encoding: str | None = None) -> Topology:
    """Read a network's sites and links. The format is detected from the content.

    Args:
        path: a table of links, a GraphML file, node-link JSON, a JSON object of each site's targets, or a
            NetworkX graph. A `Topology` is returned unchanged.
        encoding: text encoding, used unless the file is Unicode or declares one; detected by default.

    Raises:
        InputError: the file is missing, malformed or too large, or has no sites.
    """
    check_optional_strings(encoding=encoding)
    if isinstance(path, Topology):
        return path
    if isinstance(path, str | os.PathLike):
        source_name = os.fspath(path)
    else:
        check_type("topology", path, nx.Graph, "a path, a NetworkX graph or the result of read_topology")
        source_name = "topology"
    with prefix_errors(source_name):
        if isinstance(path, str | os.PathLike):
            labels, links = _parse_file(Path(path), encoding)
        else:
            content = nx.node_link_data(nx.relabel_nodes(path, str), edges="edges")
            labels, links = _parse_node_link(content["nodes"], content["edges"])
        _check_counts(len(labels), len(links))
        topology = Topology.from_links(labels, links)
        _check_counts(site_count=len(topology.sites))
        if not topology.sites:
            raise InputError("the topology has no sites")
    if groups := topology.find_ambiguous_names():
        first, second = map(quote_excerpt, groups[0][:2])
        suffix = f", and likewise {len(groups) - 1} more names" if len(groups) > 1 else ""
        message = f"{source_name}: {first} and {second} are read as two sites{suffix}"
        logging.getLogger(__name__).warning(message)
    return topology


def match_sites(topology: Topology, names: Sequence[str]) -> tuple[NDArray[np.int64], dict[str, list[str]]]:
    """Match names exactly, then ignoring case, whitespace and character width, then as integers.

    Args:
        topology: the network.
        names: site names, as a log spells them.

    Returns:
        The site index of each name, -1 if unmatched; and up to three similar names per unmatched name.
    """
    indices = topology.find_sites(names)
    suggestions: dict[str, list[str]] = {name: [] for name in compress(names, indices < 0)}
    if suggestions:
        suggestions |= topology.suggest_names(list(suggestions)[:_MAX_SEARCHED_NAMES])
    return indices, suggestions


def _parse_file(path: Path, encoding: str | None) -> _ParsedGraph:
    data = read_bytes(path, MAX_TABLE_BYTES)
    declaration = _XML_ENCODING.match(data)
    encoding = declaration[1].decode() if declaration else select_encoding(path, encoding)
    texts = decode_bounded_texts(data, MAX_TABLE_BYTES, encoding)
    text = "" if is_workbook(data) else texts[0].lstrip()
    if text.startswith("<"):
        return _parse_graphml(text)
    return _parse_json(text) if _JSON_START.match(text) else _parse_table(texts)


def _check_counts(site_count: int = 0, link_count: int = 0, item_count: int = 0) -> None:
    limits = {"sites": MAX_SITES, "links": MAX_LINKS, "tags or values": MAX_ITEMS}
    for count, (unit, limit) in zip((site_count, link_count, item_count), limits.items(), strict=True):
        if count > limit:
            raise InputError(f"the topology has more than {limit:,} {unit} (the limit); counted {count:,}")


def _parse_table(texts: list[str]) -> _ParsedGraph:
    all_sources = expand_column_names(" ".join(_LINK_COLUMNS))
    all_targets = expand_column_names(" ".join(_LINK_COLUMNS.values()))
    table = find_bounded_table(texts, [("source", *all_sources), ("target", *all_targets)])
    column_pairs = [tuple(map(expand_column_names, pair)) for pair in _LINK_COLUMNS.items()]
    for names in [*column_pairs, (all_sources, all_targets)]:
        source_index, target_index = map(table.find_column, names)
        if source_index is not None and target_index is not None:
            break
    assert source_index is not None and target_index is not None
    labels: dict[str, list[str]] = {}
    links = []

    def is_possible_footer(cells: list[str]) -> bool:
        # A site named "Total" is linked to a name, or also appears in an earlier row.
        source, target = cells[source_index], cells[target_index]
        is_site = source and (source in labels or target[:1].isalpha())
        return not is_site and has_footer_prefix(cells)

    normalize = cache(normalize_whitespace)
    for line_number, cells in iter_data_rows(table, source_index, is_possible_footer):
        source, target = normalize(cells[source_index]), normalize(cells[target_index])
        if not source:
            raise InputError(f"line {line_number}: {table.columns[source_index]} is blank")
        labels[source] = []
        if target.lower() not in _MISSING_TARGETS:
            labels[target] = []
            links.append((source, target))
        if len(labels) > MAX_SITES or len(links) > MAX_LINKS:
            break
    return labels, links


def _parse_graphml(text: str) -> _ParsedGraph:
    """Parse with ElementTree, because NetworkX's reader loses the direction of undirected edges."""
    if "<!ENTITY" in text:
        raise InputError("the XML declares entities (<!ENTITY), which are not supported; save plain GraphML")
    _check_counts(text.count("<node "), text.count("<edge "), text.count("<"))
    try:
        root = ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"not valid XML ({error})") from None
    if root.tag.rpartition("}")[2] != "graphml":
        raise InputError(f"not GraphML: the root element is {quote_excerpt(root.tag)}")
    if root.find(".//{*}hyperedge") is not None:
        raise InputError("<hyperedge> is not supported; write each link as an <edge>")
    key_names = {key.get("id"): key.get("attr.name", "").lower() for key in root.iterfind("{*}key")}
    label_keys = {*_LABEL_KEYS, *(key for key, name in key_names.items() if name in _LABEL_KEYS)}
    labels = {}
    for node in root.iterfind(".//{*}node"):
        elements = [data for data in node.iterfind("{*}data") if data.get("key") in label_keys]
        elements += node.iterfind("{*}data/*/{*}NodeLabel")  # written by yEd
        labels[_parse_name(node.get("id"), "node id")] = [(label.text or "").strip() for label in elements]
    return labels, [_parse_link(edge.attrib) for edge in root.iterfind(".//{*}edge")]


def _parse_json(text: str) -> _ParsedGraph:
    _check_counts(link_count=text.count('"source"'), item_count=sum(map(text.count, ",[{")))
    try:
        content = json.loads(text, object_pairs_hook=_build_unique_dict)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON ({error})") from None
    if isinstance(content, dict):
        nodes = content.get("nodes", [])
        edges: Any = content.get("links", content.get("edges", []))
        has_edge_objects = isinstance(edges, list) and all(isinstance(edge, dict) for edge in edges)
        is_node_link = ("nodes" in content or edges) and has_edge_objects and isinstance(nodes, list)
        if is_node_link and "adjacency" not in content:
            return _parse_node_link(nodes, edges)
        if not is_node_link and all(isinstance(targets, list) for targets in content.values()):
            return _parse_adjacency_lists(content)
    raise InputError('the JSON must contain "nodes" and "links" or "edges", or a list of targets per site')


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Reject duplicate keys: `json` would keep a site's last list of targets and drop the other links."""
    content = dict(pairs)
    if len(content) < len(pairs):
        duplicate, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise InputError(f"duplicate key {quote_excerpt(duplicate)} in one object")
    return content


def _parse_adjacency_lists(content: dict[str, list[Any]]) -> _ParsedGraph:
    _check_counts(len(content), sum(map(len, content.values())))
    entries = [(_parse_name(site, "site"), targets) for site, targets in content.items()]
    targets_by_site = _build_unique_dict(entries)
    links = []
    for site, targets in targets_by_site.items():
        links += [(site, _parse_name(target, f"target of {quote_excerpt(site)}")) for target in targets]
    return {site: [] for site in targets_by_site}, links


def _parse_node_link(nodes: list[Any], edges: list[dict[str, Any]]) -> _ParsedGraph:
    _check_counts(len(nodes), len(edges))
    labels, site_by_index = {}, {}
    for index, item in enumerate(nodes):
        node = item if isinstance(item, dict) else {"id": item}
        site = _parse_name(node.get("id", node.get("name", node.get("label"))), "node id")
        labels[site] = [str(node[key]).strip() for key in _LABEL_KEYS if isinstance(node.get(key), str | int)]
        site_by_index[str(index)] = site
    links = [_parse_link(edge) for edge in edges]
    if labels.keys().isdisjoint(chain.from_iterable(links)):
        # D3 and old NetworkX versions refer to nodes by their index.
        links = [(site_by_index.get(src, src), site_by_index.get(dst, dst)) for src, dst in links]
    return labels, links


def _parse_link(link: Mapping[str, Any]) -> tuple[str, str]:
    source, target = link.get("source", link.get("from")), link.get("target", link.get("to"))
    return _parse_name(source, "link source"), _parse_name(target, "link target")


def _parse_name(value: object, field_name: str) -> str:
    name = normalize_whitespace(str(value)) if type(value) in (str, int, float) else ""
    # JSON can encode a lone surrogate, which cannot be printed.
    if not name or re.search("[\ud800-\udfff]", name):
        raise InputError(f"{field_name} must be a non-empty string or a number, got {value!r:.40}")
    return name
