"""Encodings of an alarm log per site: a feature vector, or a column of the paper's fault state image."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gridfd.comms.alarms import Alarm, AlarmLog
from gridfd.errors import InputError

IMAGE_SITE_COUNT = 30
ALARM_WINDOW_S = 90.0  # a fault's alarm and its repeats end within about a minute; a flapping one continues
_ONSET_DECAY_S = 20  # time constant of the feature for an alarm's distance from the storm's onset
_MIN_STORM_TRANSIENCE = 0.5  # less transient alarms are flapping, and do not mark the onset
_MAX_BATCH_SITES = 2**14  # logs times sites in one batch; keeps the intermediate arrays small

# The feature column of each alarm group. Alarms in no group go to `_OTHER`, which is not a feature.
_PORT, _BOARD, _MISMATCH, _UNREACHABLE, _GATEWAY, _SIGNAL, _FRAME, _TRANSIT = range(8)
_SERVICE, _FAR_PORT, _SUPPLY, _OTHER = range(8, 12)
_GROUP_BY_ALARM = np.full(len(Alarm), _OTHER)
_GROUP_BY_ALARM[Alarm.ETH_LOS] = _PORT
_GROUP_BY_ALARM[Alarm.BD_STATUS] = _BOARD
_GROUP_BY_ALARM[Alarm.WRG_BD_TYPE] = _MISMATCH
_GROUP_BY_ALARM[[Alarm.NE_COMMU_BREAK, Alarm.NE_NOT_LOGIN]] = _UNREACHABLE
_GROUP_BY_ALARM[Alarm.GNE_CONNECT_FAIL] = _GATEWAY
_GROUP_BY_ALARM[Alarm.R_LOS] = _SIGNAL
_GROUP_BY_ALARM[Alarm.R_LOF] = _FRAME
_GROUP_BY_ALARM[[Alarm.MS_AIS, Alarm.AU_AIS]] = _TRANSIT
_GROUP_BY_ALARM[[Alarm.TU_AIS, Alarm.LP_UNEQ, Alarm.PS, Alarm.HP_RDI, Alarm.LP_RDI]] = _SERVICE
_GROUP_BY_ALARM[Alarm.LPT_RFI] = _FAR_PORT
_GROUP_BY_ALARM[Alarm.POWER_ABNORMAL] = _SUPPLY

_ROOT_GROUPS = [_PORT, _BOARD]
_NEIGHBOR_GROUPS = [_UNREACHABLE, _SIGNAL, _FRAME, _TRANSIT, _SERVICE]
_LINK_GROUPS = [_SIGNAL, _FRAME]
_GLOBAL_GROUPS = [_MISMATCH, _UNREACHABLE, _SIGNAL, _SERVICE, _FAR_PORT]
_STORM_GROUPS = [_MISMATCH, _UNREACHABLE, _GATEWAY, _SIGNAL, _FRAME, _TRANSIT, _SERVICE, _FAR_PORT]
_LOCAL_FEATURE_COUNT = _OTHER + 2 * len(_ROOT_GROUPS) + len(_NEIGHBOR_GROUPS) + len(_LINK_GROUPS)
SITE_FEATURE_COUNT = _LOCAL_FEATURE_COUNT + 1 + len(_GLOBAL_GROUPS)


def get_feature_column(alarm: Alarm) -> int:
    """Return the column of `compute_site_features` that flags a transient alarm of the group of `alarm`."""
    return int(_GROUP_BY_ALARM[alarm])


def get_log_batch_size(site_count: int) -> int:
    """Return the number of logs to encode per call for a network of `site_count` sites."""
    return max(_MAX_BATCH_SITES // site_count, 1)


def compute_site_features(
    logs: Sequence[AlarmLog], adjacency: NDArray, window_s: float = ALARM_WINDOW_S
) -> NDArray:
    """Encode each site's alarms, its neighbors' alarms and the network's alarms.

    The result is permutation-equivariant: renumbering the sites only reorders the rows.

    Args:
        logs: logs of one network. Standing alarms (negative times) are ignored.
        adjacency: (sites, sites), dense or sparse.
        window_s: an alarm that recurs for longer is flapping; otherwise it is transient.

    Returns:
        (logs, sites, `SITE_FEATURE_COUNT`) float32, from 0 to about 1.
    """
    is_raised, transience, onset_proximity = _aggregate_alarms(logs, adjacency.shape[0], window_s)
    weights = adjacency.astype(float)
    degree = np.maximum(weights.sum(1), 1)[:, None, None]

    def sum_over_neighbors(values: NDArray) -> NDArray:
        return np.reshape(weights @ values.reshape(len(values), -1), values.shape)

    grid_shape = transience.shape[:2]
    features = [
        transience[..., :_OTHER],
        is_raised[..., _ROOT_GROUPS] - transience[..., _ROOT_GROUPS],
        onset_proximity[..., _ROOT_GROUPS],
        sum_over_neighbors(transience[..., _NEIGHBOR_GROUPS]) / degree,
        # A link alarm does not name its link, so it is divided equally among the site's neighbors.
        np.tanh(sum_over_neighbors(transience[..., _LINK_GROUPS] / degree)),
        np.broadcast_to(1 / degree, (*grid_shape, 1)),
        np.broadcast_to(transience[..., _GLOBAL_GROUPS].max(0), (*grid_shape, len(_GLOBAL_GROUPS))),
    ]
    return np.concatenate(features, -1, dtype=np.float32).swapaxes(0, 1)


def _aggregate_alarms(logs: Sequence[AlarmLog], site_count: int, window_s: float) -> list[NDArray]:
    """Return presence, transience and proximity to the storm's onset: (sites, logs, groups), in [0, 1]."""
    time_s, site, alarm = AlarmLog.concatenate_columns(logs)
    log_index = np.repeat(np.arange(len(logs)), [len(log.site) for log in logs])
    is_new = time_s >= 0
    time_s, site, log_index, alarm = time_s[is_new], site[is_new], log_index[is_new], alarm[is_new]
    coordinates = (site, log_index, _GROUP_BY_ALARM[alarm])
    shape = (site_count, len(logs), _OTHER + 1)
    # Only non-empty cells are computed. A cell is one alarm group at one site in one log.
    cells, cell_index = np.unique(np.ravel_multi_index(coordinates, shape), return_inverse=True)
    first_s, last_s = _compute_time_ranges(time_s, cell_index, len(cells))
    is_raised, transience, onset_proximity = np.zeros((3, *shape))
    is_raised.flat[cells] = 1
    transience.flat[cells] = np.exp(-(((last_s - first_s) / window_s) ** 4))

    _, cell_log, cell_group = np.unravel_index(cells, shape)
    is_in_storm = np.isin(cell_group, _STORM_GROUPS) & (transience.flat[cells] > _MIN_STORM_TRANSIENCE)
    onset_s = _compute_group_medians(first_s[is_in_storm], cell_log[is_in_storm], len(logs))
    np.maximum.at(onset_proximity, coordinates, np.exp(-abs(time_s - onset_s[log_index]) / _ONSET_DECAY_S))
    return [is_raised, transience, onset_proximity]


def _compute_time_ranges(
    time_s: NDArray, cell_index: NDArray | tuple[NDArray, ...], *shape: int
) -> tuple[NDArray, NDArray]:
    """Return the first and the last time in each cell; inf and -inf for an empty cell."""
    first_s, last_s = np.full(shape, np.inf), np.full(shape, -np.inf)
    np.minimum.at(first_s, cell_index, time_s)
    np.maximum.at(last_s, cell_index, time_s)
    return first_s, last_s


def _compute_group_medians(values: NDArray, group_index: NDArray, group_count: int) -> NDArray:
    """Return the median of each group, shape (group_count,); inf for an empty group."""
    counts = np.bincount(group_index, minlength=group_count)
    starts = counts.cumsum() - counts
    sorted_values = np.append(values[np.lexsort([values, group_index])], np.inf)
    medians = (sorted_values[starts + (counts - 1) // 2] + sorted_values[starts + counts // 2]) / 2
    return np.where(counts, medians, np.inf)


def has_alarm_evidence(features: NDArray) -> NDArray:
    """Return whether each site or a neighbor has a relevant alarm: (..., sites, features) -> (..., sites)."""
    return np.asarray(features[..., :_LOCAL_FEATURE_COUNT].any(-1))


def compute_fault_state_image(
    log: AlarmLog, adjacency: NDArray, window_s: float | None = ALARM_WINDOW_S
) -> NDArray:
    """Compute the paper's F = A T: each column holds one site's alarm code in the rows of its neighbors.

    The code has one bit per alarm, highest priority first. Its scale is logarithmic, because on a linear
    scale all but the first few alarms would be indistinguishable from 0.

    Args:
        log: standing alarms (negative times) are ignored.
        adjacency: (sites, sites), with at most `IMAGE_SITE_COUNT` sites.
        window_s: the paper's time window. An alarm that recurs for longer is omitted; None keeps all.

    Returns:
        (`IMAGE_SITE_COUNT`, `IMAGE_SITE_COUNT`) float32 in [0, 1].
    """
    is_new = log.time_s >= 0
    cell_index = (log.site[is_new], log.alarm[is_new])
    first_s, last_s = _compute_time_ranges(log.time_s[is_new], cell_index, len(adjacency), len(Alarm))
    is_raised = np.isfinite(first_s) if window_s is None else abs(last_s - first_s) <= window_s
    codes = is_raised @ 2.0 ** np.arange(len(Alarm))[::-1]
    intensities = np.log2(1 + codes) / len(Alarm)
    return np.pad(adjacency * intensities, (0, IMAGE_SITE_COUNT - len(adjacency))).astype(np.float32)


def reject_image_encoding(encoding: str) -> None:
    """Raise `InputError` if `encoding` is "image", whose fixed size does not fit arbitrary topologies."""
    if encoding == "image":
        raise InputError(f"dataset.encoding=image is limited to {IMAGE_SITE_COUNT} sites; use physical")
