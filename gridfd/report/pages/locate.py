"""The output of `gridfd locate`: a table for the terminal, and an HTML page."""

from collections.abc import Sequence
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np
lazy import networkx as nx

from gridfd.comms.topology import Topology
from gridfd.diagnosis.pipeline.log_diagnosis import IncidentDiagnosis
from gridfd.diagnosis.pipeline.results import UNSURE
from gridfd.errors import escape_unprintable
from gridfd.report.cells import align_columns
from gridfd.report.pages.templates import get_page_header, render_page

PAGE_HEADER = get_page_header("locate")

_COLUMNS = ("file", "start", "site", "fault", "confidence", "alarms")
_MAX_LISTED_ALARMS = 4
_MIN_SITE_PROBABILITY = 0.01  # less probable alternatives are not mentioned
_MIN_TYPE_PROBABILITY = 0.1
_MAX_DRAWN_INCIDENTS = 200
_MAX_DRAWN_SITES = 120  # of a larger network, only a region is drawn
_REGION_SITES = 60
_PLOT_SIZE = (880, 440)  # in SVG units
_PLOT_MARGIN = (60, 30)


class _GraphLayout(NamedTuple):
    positions: dict[str, list[float]]  # x and y in SVG units
    links: list[tuple[str, str]]


def format_incident_table(diagnoses: Sequence[IncidentDiagnosis]) -> str:
    """Format `diagnoses` as a text table, with supporting alarms and remarks below each row."""
    listed, footnote = _select_listed(diagnoses)
    rows = [list(map(escape_unprintable, _format_cells(diagnosis))) for diagnosis in listed]
    header, *row_lines = align_columns([_COLUMNS, *rows], "<<<<>>")
    lines = [header]
    for row_line, diagnosis in zip(row_lines, listed, strict=True):
        alarms = diagnosis.supporting_alarms[:_MAX_LISTED_ALARMS]
        support = "; ".join(f"{alarm.alarm} at {alarm.site}" for alarm in alarms)
        details = [support, *_format_remarks(diagnosis)]
        lines += [row_line, *(f"    {escape_unprintable(detail)}" for detail in details if detail)]
    return "\n".join([*lines, footnote] if footnote else lines)


def render_incident_page(diagnoses: Sequence[IncidentDiagnosis], topology: Topology) -> str:
    """Render a self-contained HTML page.

    Args:
        diagnoses: the incidents. Those with the highest confidence are drawn.
        topology: the network to draw them on.
    """
    sites = topology.sites
    graph = nx.empty_graph(sites)
    graph.add_edges_from((sites[source], sites[target]) for source, target in topology.links)
    listed, footnote = _select_listed(diagnoses)
    get_layout = cache(_compute_layout)
    layouts = {}
    for diagnosis in sorted(listed, key=attrgetter("confidence"), reverse=True)[:_MAX_DRAWN_INCIDENTS]:
        counts = diagnosis.alarms_by_site
        center = diagnosis.site or max(counts, key=counts.__getitem__, default=sites[0])
        layouts[id(diagnosis)] = get_layout(graph, center if len(graph) > _MAX_DRAWN_SITES else None)
    rows = []
    for diagnosis in listed:
        layout = layouts.get(id(diagnosis))
        rows.append((diagnosis, _format_cells(diagnosis), _format_remarks(diagnosis), layout))
    return render_page("locate", columns=_COLUMNS, incidents=rows, footnote=footnote, site_count=len(sites))


def _select_listed(diagnoses: Sequence[IncidentDiagnosis]) -> tuple[list[IncidentDiagnosis], str]:
    """Select all faults, and per file the first "unsure" and, if it has no fault, the first "none".

    Returns:
        The selected diagnoses, and a footnote that counts the others.
    """
    files_with_faults = {diagnosis.file for diagnosis in diagnoses if diagnosis.site is not None}
    listed = []
    seen_keys = set()
    for diagnosis in diagnoses:
        key = (diagnosis.file, diagnosis.fault_type)
        is_informative = diagnosis.fault_type == UNSURE or diagnosis.file not in files_with_faults
        if diagnosis.site is not None or (is_informative and key not in seen_keys):
            listed.append(diagnosis)
        seen_keys.add(key)
    omitted_count = len(diagnoses) - len(listed)
    footnote = f"No root was found in {omitted_count} other incident(s); --json lists them."
    return listed, footnote if omitted_count else ""


def _format_cells(diagnosis: IncidentDiagnosis) -> list[str]:
    start = "-" if diagnosis.start is None else str(diagnosis.start).replace("T", " ")
    file, site = diagnosis.file or "-", diagnosis.site or "-"
    return [file, start, site, diagnosis.fault_type, f"{diagnosis.confidence:.2f}", str(diagnosis.alarms)]


def _format_remarks(diagnosis: IncidentDiagnosis) -> list[str]:
    """Describe the alternative sites, the alternative fault types and the flapping alarms."""
    sites, types, remarks = [], [], []
    for candidate in diagnosis.candidates:
        if candidate.probability >= _MIN_SITE_PROBABILITY:
            sites.append(f"{candidate.site or 'no fault'} ({candidate.probability:.0%})")
    for name, probability in islice(diagnosis.types.items(), 1, None):
        if probability >= _MIN_TYPE_PROBABILITY:
            types.append(f"{name} ({probability:.0%})")
    if sites:
        remarks.append(f"the site could also be {', '.join(sites)}")
    if types:
        remarks.append(f"the type could also be {' or '.join(types)}")
    if diagnosis.flapping:
        remarks.append(f"ignored as flapping: {', '.join(diagnosis.flapping[:_MAX_LISTED_ALARMS])}")
    return remarks


def _compute_layout(graph: nx.Graph, center: str | None) -> _GraphLayout:
    """Lay out the sites nearest to `center`, or all sites if it is None."""
    if center is not None:
        tree_edges = islice(nx.bfs_edges(graph, center), _REGION_SITES - 1)
        # A new graph is much faster to lay out than a subgraph view, and its node order is deterministic.
        region = nx.empty_graph([center, *(site for _, site in tree_edges)])
        region.add_edges_from(link for link in graph.edges(list(region)) if link[1] in region)
        graph = region
    layout = nx.kamada_kawai_layout(graph) if nx.is_connected(graph) else nx.spring_layout(graph, seed=0)
    points = np.array(list(layout.values()))
    unit_points = (points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-9)
    positions = (unit_points * _PLOT_SIZE + _PLOT_MARGIN).round(1).tolist()
    return _GraphLayout(dict(zip(layout, positions, strict=True)), list(graph.edges))
