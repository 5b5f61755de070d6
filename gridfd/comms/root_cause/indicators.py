"""Indicators: the observations in an incident that point to a site as its root, and their features.

An indicator is an alarm kind at the site, an alarm kind at the neighbors of a silent site, or the neural
networks' prediction for the site. For K alarm kinds, `Indicators.category` numbers them in that order:
K categories, K categories, one per fault type, and a last one for kinds that no labelled log contains.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gridfd.comms.alarms import FAULT_NAMES, Alarm
from gridfd.comms.storms import AlarmStorm, SitedLog
from gridfd.comms.topology import LinkMatrices

# Mean and precision of the Gaussian prior on each feature's weight, in column order.
FEATURE_PRIORS = {
    "is_local_alarm": (0.0, 0.001),
    "log_count": (0.0, 0.1),
    "relative_count": (0.0, 0.1),
    "non_root_frequency": (-1.0, 0.1),
    "no_fault_frequency": (-1.0, 0.1),
    "max_count_elsewhere": (0.0, 0.1),
    "max_target_activity": (0.0, 0.1),
    "mean_target_activity": (0.0, 0.1),
    "max_source_activity": (0.0, 0.1),
    "mean_source_activity": (0.0, 0.1),
    "is_silent_site": (-4.0, 0.01),
    "neighbor_fraction": (2.0, 0.1),
    "log_neighbor_count": (0.0, 0.1),
}
BIN_COUNT = 96  # of the histogram of the natural logarithm of alarm counts
BINS_PER_LOG_UNIT = 12

_MIN_NEIGHBOR_FRACTION = 0.5  # of a silent site's neighbors that must raise the same kind
_MIN_PREDICTED_ODDS = 1e-4  # lower odds are negligible
_MAX_SCORE = 200  # keeps sums of odds finite and nonzero


class NetworkPrediction(NamedTuple):
    """Output of the neural networks, which read the known SDH alarms."""

    site_odds: NDArray  # (sites,) odds of being the root, against no fault
    type_probabilities: NDArray  # (fault types,), given that there is a fault


class AlarmIncident(NamedTuple):
    """One incident of a log with the neural networks' prediction and, if labelled, its ground truth."""

    log: SitedLog
    storm: AlarmStorm
    prediction: NetworkPrediction
    root: int | None = None
    label: str | None = None

    def count_alarms(self) -> tuple[NDArray, NDArray, NDArray]:
        """Return the site, the kind and the alarm count of each distinct (site, kind) pair."""
        first_rows, counts = self.storm.group_alarms()
        return self.storm.site[first_rows], self.storm.kind[first_rows], counts


class Indicators(NamedTuple):
    """The indicators of an incident. The first axis of each field is the indicator."""

    site: NDArray
    category: NDArray
    features: NDArray  # (indicators, len(FEATURE_PRIORS))
    log_odds_offset: NDArray  # the networks' log odds, or 0

    def compute_odds(self, weights: NDArray) -> NDArray:
        """Return each indicator's odds against no fault, for `RootCauseRanker.weights`."""
        feature_weights, category_weights = weights[: len(FEATURE_PRIORS)], weights[len(FEATURE_PRIORS) :]
        scores = self.features @ feature_weights + category_weights[self.category] + self.log_odds_offset
        return np.exp(scores.clip(-_MAX_SCORE, _MAX_SCORE))


def count_categories(kind_count: int) -> int:
    """Return the number of indicator categories for `kind_count` alarm kinds."""
    return 2 * kind_count + len(FAULT_NAMES)


def compute_count_bins(counts: NDArray) -> NDArray:
    """Return the histogram bin of each alarm count."""
    return np.minimum(np.log(counts) * BINS_PER_LOG_UNIT + 0.5, BIN_COUNT - 1).astype(int)


def extract_indicators(
    incident: AlarmIncident, kind_indices: dict[str, int], non_root_counts: NDArray
) -> Indicators:
    """Extract the indicators of an incident.

    Args:
        incident: the incident.
        kind_indices: the index of each alarm kind in the labelled logs.
        non_root_counts: see `RootCauseRanker`.
    """
    names = incident.log.kinds
    kind_count = len(kind_indices)
    site, kind, count = incident.count_alarms()
    # A known alarm that is in no labelled log is left to the neural networks.
    kind_names = [names[index] for index in kind]
    is_used = np.array([name in kind_indices or name not in Alarm.__members__ for name in kind_names], bool)
    region, links = incident.log.topology.link_matrices.extract_neighborhood(site[is_used], hops=2)
    site, count = region.searchsorted(site[is_used]), count[is_used]
    present_kinds, kind = np.unique(kind[is_used], return_inverse=True)
    trained_kind = np.array([kind_indices.get(names[index], kind_count) for index in present_kinds], int)
    frequencies = non_root_counts[:, trained_kind[kind], compute_count_bins(count)]
    local_features = _compute_local_features(site, kind, count, frequencies, links)

    presence = csr_array((np.ones(len(site)), (site, kind)), (len(region), len(present_kinds)))
    neighbor_counts = (links.undirected @ presence).tocoo()
    fraction = neighbor_counts.data / links.undirected.sum(1)[neighbor_counts.row]
    is_silent = ~np.isin(neighbor_counts.row, site) & (fraction >= _MIN_NEIGHBOR_FRACTION)
    silent_features = [np.ones(is_silent.sum()), fraction[is_silent], np.log(neighbor_counts.data[is_silent])]
    silent_kind = trained_kind[neighbor_counts.col[is_silent]]

    site_odds, type_probabilities = incident.prediction
    predicted_sites = np.flatnonzero(site_odds > _MIN_PREDICTED_ODDS)
    sites = np.concatenate([region[site], region[neighbor_counts.row[is_silent]], predicted_sites])
    unseen_category = count_categories(kind_count) - 1
    categories = [
        np.where(trained_kind < kind_count, trained_kind, unseen_category)[kind],
        np.where(silent_kind < kind_count, silent_kind + kind_count, unseen_category),
        np.full(len(predicted_sites), 2 * kind_count + type_probabilities.argmax()),
    ]
    silent_stop = len(site) + len(silent_kind)
    features = np.zeros((len(sites), len(FEATURE_PRIORS)))
    features[: len(site), : len(local_features)] = np.transpose(local_features)
    features[len(site) : silent_stop, len(local_features) :] = np.transpose(silent_features)
    offsets = np.append(np.zeros(silent_stop), np.log(site_odds[predicted_sites]))
    return Indicators(sites, np.concatenate(categories), features, offsets)


def _compute_local_features(
    site: NDArray, kind: NDArray, count: NDArray, non_root_frequencies: NDArray, links: LinkMatrices
) -> list[NDArray]:
    """Return the feature columns before `is_silent_site`, with one value per (site, kind) pair."""
    relative_count = count / count.max(initial=1)
    activity = np.zeros(links.directed.shape[0])
    np.maximum.at(activity, site, relative_count**2)
    columns = [np.ones(len(site)), np.log(count), relative_count, *np.log1p(2 * non_root_frequencies)]
    columns.append(np.log1p(_compute_max_count_elsewhere(kind, count)))
    for adjacency in (links.directed, links.directed.T.tocsr()):
        neighbor_activity = adjacency.multiply(activity).tocsr()
        mean_activity = neighbor_activity.sum(1) / np.maximum(adjacency.sum(1), 1)
        columns += [neighbor_activity.max(1).toarray()[site], mean_activity[site]]
    return columns


def _compute_max_count_elsewhere(kind: NDArray, count: NDArray) -> NDArray:
    """For each (site, kind) pair, return the kind's highest count at another site, or 0."""
    highest, second_highest = np.zeros((2, len(kind)), int)
    np.maximum.at(highest, kind, count)
    is_highest = count == highest[kind]
    is_unique_highest = is_highest & (np.bincount(kind, is_highest)[kind] == 1)
    np.maximum.at(second_highest, kind, count * ~is_unique_highest)
    return np.where(is_unique_highest, second_highest[kind], highest[kind])
