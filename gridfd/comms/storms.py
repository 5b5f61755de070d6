"""An alarm log matched against its topology, and its segmentation into incidents."""

from collections.abc import Collection
from datetime import datetime, time, timedelta
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridfd.comms.alarms import Alarm, AlarmLog
from gridfd.comms.export import AlarmExport
from gridfd.comms.topology import Topology
from gridfd.comms.vocabulary import Vocabulary, get_alarm_kind

UNKNOWN_ALARM = -1

_MAX_INCIDENT_S = 900.0  # span of the new alarms in one incident
_MAX_REPEAT_GAP_S = 600.0  # an alarm that recurs within this interval is a repeat
_MAX_TRANSIENT_S = 90.0  # a fault's alarm and its repeats end within this interval
_BURST_S = 30.0  # most alarms of one fault arrive within this interval
_LATE_REPEAT_S = 2 * _BURST_S  # a repeat this long after the first occurrence is stale
_MAX_ALARM_AGE_S = 2 * _MAX_INCIDENT_S  # in a single-incident log, alarms this long before its end are stale
_MAX_BURST_GAP_S = 120.0  # no gap between the alarms of one fault is longer, even with clock skew
_FLAPPING_ALARMS = (Alarm.ETH_LOS, Alarm.BD_STATUS, Alarm.TU_AIS)  # a loose cable or ejector repeats these


class AlarmStorm(NamedTuple):
    """The alarms of one incident, sorted by time. Each field has the shape (alarms,).

    A run is a sequence of repeats of one alarm at one site.
    """

    time_s: NDArray
    site: NDArray  # index in the topology
    text: NDArray  # index into `AlarmExport.texts`
    kind: NDArray  # index into `SitedLog.kinds`
    alarm: NDArray  # an `Alarm` value or `UNKNOWN_ALARM`
    is_new: NDArray  # the first alarm of a run
    is_flapping: NDArray  # in a long run that started with no other fault alarm
    is_stale: NDArray  # flapping, or a late repeat

    def group_alarms(self) -> tuple[NDArray, NDArray]:
        """Return the first row and the row count of each distinct (site, kind) pair."""
        pair_keys = self.site * 2**32 + self.kind
        _, first_rows, counts = np.unique(pair_keys, return_index=True, return_counts=True)
        return first_rows, counts

    def to_alarm_log(self) -> AlarmLog:
        """Convert the known alarms to the simulator's format, where stale alarms have negative times."""
        is_known = self.alarm != UNKNOWN_ALARM
        start_s = self.time_s.min(initial=np.inf)
        elapsed_s = np.where(self.is_stale, -1, self.time_s - start_s)
        return AlarmLog(elapsed_s[is_known], self.site[is_known], self.alarm[is_known])


class SitedLog:
    """An alarm log whose sites are matched against a topology, and whose texts against a vocabulary.

    Attributes:
        export: the log, as `read_alarms` returns it.
        topology: the network.
        unmatched_sites: the log's sites that are not in `topology`.
        kinds: the distinct alarm kinds, sorted. All aliases of a known alarm are one kind.
        matched_alarms: all alarms at sites that are in `topology`.
    """

    def __init__(self, export: AlarmExport, topology: Topology, vocabulary: Vocabulary) -> None:
        self.export = export
        self.topology = topology
        site_indices = topology.find_sites(export.sites)
        self.unmatched_sites = list(compress(export.sites, site_indices < 0))
        self.kinds, kind_by_text, alarm_by_text = _classify_texts(export.texts, vocabulary)
        site = site_indices[export.site]
        is_matched = site >= 0
        time_s, site, text = export.time_s[is_matched], site[is_matched], export.text[is_matched]
        kind, alarm = kind_by_text[text], alarm_by_text[text]
        # An alarm that can flap is identified by its full text, so that another port or slot is no repeat.
        repeat_key = np.where(np.isin(alarm, _FLAPPING_ALARMS), -1 - text, kind)
        repeat_flags = _classify_repeats(time_s, site, repeat_key, alarm)
        self.matched_alarms = AlarmStorm(time_s, site, text, kind, alarm, *repeat_flags)

    @property
    def single_incident(self) -> AlarmStorm:
        """The whole log as one incident. Alarms from long before its end are stale."""
        alarms = self.matched_alarms
        is_old = alarms.time_s < alarms.time_s.max(initial=0) - _MAX_ALARM_AGE_S
        return alarms._replace(is_stale=alarms.is_stale | is_old)

    def format_time(self, time_s: float) -> str | float:
        """Convert `time_s` to the log's own format: an ISO timestamp, a time of day, or seconds."""
        origin = self.export.origin
        if isinstance(origin, datetime):
            # With several time zones, the sum can exceed `datetime.max`.
            return (origin + min(timedelta(seconds=time_s), datetime.max - origin)).isoformat()
        if isinstance(origin, time):
            timestamp = datetime.combine(datetime.min, origin) + timedelta(seconds=time_s % 86400)
            return timestamp.time().isoformat()
        return round(origin + time_s, 6)

    def split_incidents(self, root_only_kinds: Collection[str] = ()) -> list[AlarmStorm]:
        """Split the log at each burst of fault alarms, and otherwise at its longest gaps.

        Args:
            root_only_kinds: kinds that only a root site raises, in addition to the known root alarms.

        Returns:
            The incidents in time order; one empty incident for an empty log.
        """
        alarms = self.matched_alarms
        if not len(alarms.time_s):
            return [alarms]
        is_onset = alarms.is_new & ~alarms.is_flapping
        is_fault = is_fault_alarm(alarms.alarm)
        is_root_kind = np.array([kind in root_only_kinds for kind in self.kinds])
        is_root = is_root_kind[alarms.kind] | (is_fault & (alarms.alarm <= Alarm.ETH_LOS))
        fault_times_s = alarms.time_s[is_onset & (is_root | is_fault)]
        burst_starts_s = _find_burst_starts(fault_times_s, alarms.time_s[is_onset & is_root])
        new_times_s = np.unique(alarms.time_s[alarms.is_new])
        starts_s = _find_incident_starts(new_times_s, burst_starts_s, fault_times_s)
        bounds = np.append(np.searchsorted(alarms.time_s, starts_s), len(alarms.time_s))
        return [AlarmStorm._make(field[start:stop] for field in alarms) for start, stop in pairwise(bounds)]


def is_fault_alarm(alarm: NDArray) -> NDArray:
    """Return a mask of the known alarms that faults raise, as opposed to background alarms."""
    return (alarm != UNKNOWN_ALARM) & (alarm < Alarm.MS_RDI)


def _classify_texts(texts: Collection[str], vocabulary: Vocabulary) -> tuple[list[str], NDArray, NDArray]:
    """Return the sorted kind names, and the kind index and the alarm of each text."""
    names, alarms = [], []
    for text in texts:
        alarm = vocabulary.known(text)
        names.append(get_alarm_kind(text) if alarm is None else alarm.name)
        alarms.append(UNKNOWN_ALARM if alarm is None else alarm)
    kinds, kind_by_text = np.unique(np.array(names, object), return_inverse=True)
    return kinds.tolist(), kind_by_text, np.array(alarms, int)


def _classify_repeats(time_s: NDArray, site: NDArray, repeat_key: NDArray, alarm: NDArray) -> list[NDArray]:
    """Compute the `is_new`, `is_flapping` and `is_stale` fields of `AlarmStorm`."""
    order = np.lexsort([time_s, repeat_key, site])
    starts_run = np.diff(time_s[order], prepend=-np.inf) > _MAX_REPEAT_GAP_S
    starts_run[1:] |= (np.diff(site[order]) != 0) | (np.diff(repeat_key[order]) != 0)
    run_index, is_new = np.empty(len(order), int), np.empty(len(order), bool)
    run_index[order], is_new[order] = starts_run.cumsum() - 1, starts_run
    first_rows, last_rows = order[starts_run], order[np.roll(starts_run, -1)]
    start_s, run_alarm = time_s[first_rows], alarm[first_rows]

    is_long_run = np.isin(run_alarm, _FLAPPING_ALARMS) & (time_s[last_rows] - start_s > _MAX_TRANSIENT_S)
    fault_starts_s = np.sort(start_s[is_fault_alarm(run_alarm) & ~is_long_run])
    faults_before, faults_until = np.searchsorted(fault_starts_s, [start_s - _BURST_S, start_s + _BURST_S])
    is_flapping = (is_long_run & (faults_before == faults_until))[run_index]
    is_late_repeat = time_s - start_s[run_index] > _LATE_REPEAT_S
    return [is_new, is_flapping, is_flapping | is_late_repeat]


def _find_burst_starts(fault_times_s: NDArray, root_times_s: NDArray) -> NDArray:
    """Return the start times of all bursts of fault alarms except the first."""
    burst_starts_s = fault_times_s[1:][np.diff(fault_times_s) > _MAX_BURST_GAP_S]
    # Unrelated alarms can fill the gap between two faults, but their root alarms are still far apart.
    root_bursts = np.searchsorted(burst_starts_s, root_times_s, "right")
    is_merged_root = (np.diff(root_times_s) > _MAX_BURST_GAP_S) & (np.diff(root_bursts) == 0)
    return np.union1d(burst_starts_s, root_times_s[1:][is_merged_root] - _BURST_S)


def _find_incident_starts(new_times_s: NDArray, burst_starts_s: NDArray, fault_times_s: NDArray) -> NDArray:
    """Split `new_times_s` at each burst start, and at the longest gaps to stay within `_MAX_INCIDENT_S`."""
    fault_gaps_s = np.diff(fault_times_s, prepend=-np.inf, append=np.inf)
    is_inside_burst = fault_gaps_s[np.searchsorted(fault_times_s, new_times_s)] <= _MAX_BURST_GAP_S
    gaps_s = np.where(is_inside_burst, 0, np.diff(new_times_s, prepend=new_times_s[0]))
    burst_indices = np.append(np.searchsorted(new_times_s, burst_starts_s), len(new_times_s))
    starts = []
    start = 0
    while start < len(new_times_s):
        starts.append(start)
        limit = np.searchsorted(new_times_s, new_times_s[start] + _MAX_INCIDENT_S, "right")
        next_burst = burst_indices[np.searchsorted(burst_indices, start, "right")]
        # The reversed slice selects the last of equal gaps, so a steady stream splits at the maximum length.
        start = next_burst if next_burst <= limit else limit - gaps_s[limit:start:-1].argmax()
    return new_times_s[starts]
