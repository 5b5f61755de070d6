"""The diagnosis of one incident in an alarm log: root site, fault type and supporting alarms."""

from collections import Counter
from dataclasses import dataclass, field, replace
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridfd.comms.alarms import FAULT_NAMES
from gridfd.comms.root_cause.indicators import AlarmIncident
from gridfd.comms.storms import UNKNOWN_ALARM, AlarmStorm, is_fault_alarm
from gridfd.comms.topology import LinkMatrices
from gridfd.diagnosis.pipeline.alarm_model import AlarmModel
from gridfd.diagnosis.pipeline.results import UNSURE, SerializableResult

_MAX_CANDIDATES = 3  # sites or types in the output
_MAX_SUPPORTING_ALARMS = 10
_MIN_TYPE_PROBABILITY = 0.01  # to be listed in `types`
_NO_FAULT_PROBABILITY = 0.5  # from here on, "no fault" outweighs all sites together
_UNSURE_UNKNOWN_FRACTION = 0.5  # with this many unknown alarms, finding no root is no evidence of no fault
_MAX_SUPPORT_OFFSET_S = 60  # a known alarm that is further from the top-ranked one has another cause


@dataclass(frozen=True)
class SiteCandidate:
    """An alternative root site, or None for no fault."""

    site: str | None
    probability: float


@dataclass(frozen=True)
class SupportingAlarm:
    """An alarm that supports a diagnosis, with the `time` of its first occurrence."""

    site: str
    alarm: str
    time: str | float
    count: int


@dataclass(frozen=True, kw_only=True)
class IncidentDiagnosis(SerializableResult):
    """The root cause of one incident. Times are in the log's own format.

    Attributes:
        file: the log's path; None for a loaded log.
        start: time of the first supporting alarm or, if there is none, of the first alarm.
        site: the root site; None if no fault was found.
        fault_type: F1 to F5, a user-defined type, "unknown" or "unsure".
        confidence: probability that `site` and `fault_type` are both correct.
        candidates: the next most probable sites.
        types: the probabilities of the most probable fault types at `site`.
        supporting_alarms: the root's alarms, then its neighbors', then others.
        alarms: number of alarms in the incident.
        unknown_alarms: number of those that the model does not know.
        alarms_left_out: number of alarms in the whole log at sites that are not in the topology.
        flapping: the alarms that were ignored as flapping.
        alarms_by_site: number of alarms per site.
    """

    file: str | None = None
    start: str | float | None
    site: str | None
    fault_type: str
    confidence: float
    candidates: tuple[SiteCandidate, ...] = ()
    types: dict[str, float] = field(default_factory=dict)
    supporting_alarms: tuple[SupportingAlarm, ...] = ()
    alarms: int = 0
    unknown_alarms: int = 0
    alarms_left_out: int = 0
    flapping: tuple[str, ...] = ()
    alarms_by_site: dict[str, int] = field(default_factory=dict, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `gridfd locate --json` prints."""
        candidates = [dict(vars(candidate)) for candidate in self.candidates]
        alarms = [dict(vars(alarm)) for alarm in self.supporting_alarms]
        return vars(self) | {"candidates": candidates, "supporting_alarms": alarms}


def build_incident_diagnosis(
    incident: AlarmIncident, model: AlarmModel, file: str | None = None
) -> IncidentDiagnosis:
    """Select the root site and the fault type of an incident.

    Args:
        incident: an item of `model.predict_incidents`.
        model: the alarm model.
        file: the log's path, for the result.
    """
    log, storm = incident.log, incident.storm
    site_names = log.topology.sites
    posterior = model.compute_posterior(incident)
    ranked_sites = _rank_sites(storm, posterior.sites, log.topology.link_matrices)
    ranking = zip(ranked_sites, posterior.sites[ranked_sites].tolist(), strict=True)
    candidates = [SiteCandidate(site_names[site], round(probability, 3)) for site, probability in ranking]
    unknown_count = int(model.find_unknown_alarms(log, storm).sum())
    unknown_fraction = unknown_count / max(len(storm.site), 1)
    flapping = set(zip(storm.site[storm.is_flapping], storm.kind[storm.is_flapping], strict=True))
    site_counts = Counter(storm.site.tolist())
    no_fault = IncidentDiagnosis(
        file=file,
        start=log.format_time(float(storm.time_s[0])) if len(storm.site) else None,
        site=None,
        fault_type=FAULT_NAMES[0],
        confidence=round(posterior.no_fault * (1 - unknown_fraction), 3),
        candidates=_select_candidates(candidates),
        alarms=len(storm.site),
        unknown_alarms=unknown_count,
        alarms_left_out=len(log.export.site) - len(log.matched_alarms.site),
        flapping=tuple(sorted({f"{log.kinds[kind]} at {site_names[site]}" for site, kind in flapping})),
        alarms_by_site={site_names[site]: count for site, count in sorted(site_counts.items())},
    )
    if posterior.no_fault >= _NO_FAULT_PROBABILITY:
        is_unsure = unknown_fraction >= _UNSURE_UNKNOWN_FRACTION
        return replace(no_fault, fault_type=UNSURE, confidence=0.0) if is_unsure else no_fault

    root = ranked_sites[0]
    types = zip(posterior.type_names, posterior.types[root].round(3).tolist(), strict=True)
    top_types = sorted(types, key=itemgetter(1), reverse=True)[:_MAX_CANDIDATES]
    rows, counts = _select_supporting_rows(storm, root, log.topology.link_matrices)
    supporting_alarms = []
    for row, count in zip(rows, counts, strict=True):
        text = log.export.texts[storm.text[row]]
        time = log.format_time(float(storm.time_s[row]))
        supporting_alarms.append(SupportingAlarm(site_names[storm.site[row]], text, time, count))
    return replace(
        no_fault,
        start=log.format_time(float(storm.time_s[min(rows, default=0)])),
        site=site_names[root],
        fault_type=top_types[0][0],
        confidence=round(float(posterior.sites[root] * posterior.types[root].max()), 3),
        candidates=_select_candidates([*candidates[1:], SiteCandidate(None, round(posterior.no_fault, 3))]),
        types={name: probability for name, probability in top_types if probability >= _MIN_TYPE_PROBABILITY},
        supporting_alarms=tuple(supporting_alarms),
    )


def _rank_sites(storm: AlarmStorm, probabilities: NDArray, links: LinkMatrices) -> list[int]:
    """Return the most probable sites. Only sites within one hop of an alarm have a nonzero probability."""
    region, region_links = links.extract_neighborhood(storm.site, hops=1)
    site = region.searchsorted(storm.site)
    counts = np.bincount(site, minlength=len(region))
    first_s = np.full(len(region), np.inf)
    np.minimum.at(first_s, site, storm.time_s)
    neighbor_counts = region_links.undirected @ counts
    degree = links.undirected.indptr[region + 1] - links.undirected.indptr[region]
    # Lowest priority first. With these tie-breakers, only symmetric sites are ordered by name.
    tie_breakers = [-degree, -(region_links.undirected @ neighbor_counts), -neighbor_counts, -counts, first_s]
    order = np.lexsort([*tie_breakers, -probabilities[region].round(5)])
    return region[order[: _MAX_CANDIDATES + 1]].tolist()


def _select_candidates(candidates: list[SiteCandidate]) -> tuple[SiteCandidate, ...]:
    top_candidates = sorted(candidates, key=attrgetter("probability"), reverse=True)[:_MAX_CANDIDATES]
    return tuple(candidate for candidate in top_candidates if candidate.probability > 0)


def _select_supporting_rows(storm: AlarmStorm, root: int, links: LinkMatrices) -> tuple[list[int], list[int]]:
    """Return the first row and the count of each supporting alarm, nearest to `root` first."""
    rows, counts = storm.group_alarms()
    alarm, time_s = storm.alarm[rows], storm.time_s[rows]
    adjacency = links.undirected
    hops_by_site = np.full(adjacency.shape[0], 2)  # 2 means 2 or more
    hops_by_site[adjacency.indices[adjacency.indptr[root] : adjacency.indptr[root + 1]]] = 1
    hops_by_site[root] = 0
    hops = hops_by_site[storm.site[rows]]
    is_unknown = alarm == UNKNOWN_ALARM
    is_relevant = (is_fault_alarm(alarm) & ~storm.is_stale[rows]) | (is_unknown & (hops < 2))
    order = np.lexsort([time_s, -counts * is_unknown, alarm, hops])
    order = order[is_relevant[order]]
    is_concurrent = abs(time_s[order] - time_s[order[:1]]) < _MAX_SUPPORT_OFFSET_S
    order = order[is_unknown[order] | is_concurrent][:_MAX_SUPPORTING_ALARMS]
    return rows[order].tolist(), counts[order].tolist()
