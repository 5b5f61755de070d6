"""A softmax over an incident's indicators and "no fault", fitted to a few labelled logs of one network.

An alarm scores high if its count exceeds the counts observed at non-root sites, so its kind need not have
been observed at a root.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import minimize

from gridfd.comms.alarms import FAULT_NAMES
from gridfd.comms.root_cause.indicators import (
    BIN_COUNT,
    BINS_PER_LOG_UNIT,
    FEATURE_PRIORS,
    AlarmIncident,
    Indicators,
    compute_count_bins,
    count_categories,
    extract_indicators,
)
from gridfd.errors import InputError

UNKNOWN_TYPE = "unknown"
MAX_KINDS = 50_000
MAX_TYPES = 100

_ARRAY_KEYS = ("innocent", "weights", "meanings")  # of the array attributes, in model files
_MIN_OBSERVED_WEIGHT = 0.1  # in labelled incidents; below it, a category counts as never observed
_UNOBSERVED_FULL_COUNT = 15  # alarms in one incident at which a never-observed category gets its full odds
_TYPE_PRIOR_WEIGHT = 0.05  # in labelled incidents
# (bins, bins): a soft "row count >= column count", whose transition spans about 20% of the count.
_BIN_DIFFERENCES = np.arange(BIN_COUNT) - np.arange(BIN_COUNT)[:, None]
_SOFT_AT_LEAST = 1 / (1 + np.exp(_BIN_DIFFERENCES * 5 / BINS_PER_LOG_UNIT))


@dataclass(frozen=True, eq=False)
class RootCauseRanker:
    """Ranks root sites and fault types by the alarm statistics of one network.

    Attributes:
        kinds: the alarm kinds in the labelled logs.
        types: the fault type names.
        non_root_counts: (2, kinds + 1, bins): how often a non-root site raised a kind at least as many
            times as the bin's count, in [0] all logs and [1] logs without a fault. The last kind is "unseen".
        weights: the feature weights, followed by the category weights.
        type_counts: (categories, types): how often each category indicated a root of each type.
    """

    kinds: list[str]
    types: list[str]
    non_root_counts: NDArray
    weights: NDArray
    type_counts: NDArray

    @cached_property
    def kind_indices(self) -> dict[str, int]:
        """The index of each of `kinds`."""
        return {kind: index for index, kind in enumerate(self.kinds)}

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the array attributes under their keys in model files."""
        return dict(zip(_ARRAY_KEYS, (self.non_root_counts, self.weights, self.type_counts), strict=True))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> RootCauseRanker:
        """Restore a ranker from `kinds`, `types` and the entries of `to_arrays`, as tensors or lists."""
        kinds, types = list(state["kinds"]), list(state["types"])
        arrays = [np.asarray(state[key], float) for key in _ARRAY_KEYS]
        shapes = [array.shape for array in arrays]
        category_count = count_categories(len(kinds))
        weight_count = len(FEATURE_PRIORS) + category_count
        expected = [(2, len(kinds) + 1, BIN_COUNT), (weight_count,), (category_count, len(types))]
        if shapes != expected:
            raise ValueError(f"the ranker's arrays have the shapes {shapes}, expected {expected}")
        return cls(kinds, types, *arrays)

    @classmethod
    def fit(cls, incidents: Sequence[AlarmIncident]) -> RootCauseRanker:
        """Fit a ranker to labelled `incidents`, or raise `InputError` above `MAX_KINDS` or `MAX_TYPES`."""
        observed_kinds: set[str] = set()
        for incident in incidents:
            observed_kinds.update(incident.log.kinds[kind] for kind in np.unique(incident.storm.kind))
        kinds = sorted(observed_kinds)
        types = [*FAULT_NAMES[1:], UNKNOWN_TYPE]
        labels = {incident.label for incident in incidents if incident.label and incident.root is not None}
        types += sorted(labels - set(types))
        if len(kinds) > MAX_KINDS or len(types) > MAX_TYPES:
            raise InputError(
                f"the labelled logs have {len(kinds):,} alarm kinds and {len(types)} fault types; "
                f"the limits are {MAX_KINDS:,} and {MAX_TYPES}"
            )
        non_root_counts, all_indicators = _extract_training_indicators(incidents, kinds)
        category_count = count_categories(len(kinds))
        weights = _fit_weights(all_indicators, [incident.root for incident in incidents], category_count)
        type_counts = np.zeros((category_count, len(types)))
        for incident, indicators in zip(incidents, all_indicators, strict=True):
            is_at_root = indicators.site == incident.root
            if is_at_root.any():
                odds = indicators.compute_odds(weights)[is_at_root]
                type_index = types.index(incident.label or UNKNOWN_TYPE)
                np.add.at(type_counts, (indicators.category[is_at_root], type_index), odds / odds.sum())
        return cls(kinds, types, non_root_counts, weights, type_counts)

    def get_root_only_kinds(self) -> set[str]:
        """Return the alarm kinds that were observed at root sites and at no other site."""
        is_at_root = self.type_counts[: len(self.kinds)].sum(1) >= _MIN_OBSERVED_WEIGHT
        is_elsewhere = self.non_root_counts[0, :-1, 0] >= _MIN_OBSERVED_WEIGHT
        return set(compress(self.kinds, is_at_root & ~is_elsewhere))

    def score_sites(self, incident: AlarmIncident) -> tuple[NDArray, NDArray]:
        """Return the (sites,) odds against no fault, and the (sites, types) probabilities given the root."""
        indicators = extract_indicators(incident, self.kind_indices, self.non_root_counts)
        site, category = indicators.site, indicators.category
        odds = indicators.compute_odds(self.weights)
        is_prediction = (category >= 2 * len(self.kinds)) & (category < len(self.type_counts) - 1)
        # A new kind alone is no fault: a category never observed at a root also needs a high count.
        is_unobserved = ~is_prediction & (self.type_counts[category].sum(1) < _MIN_OBSERVED_WEIGHT)
        counts = np.exp(indicators.features[is_unobserved, list(FEATURE_PRIORS).index("log_count")])
        odds[is_unobserved] *= np.minimum(counts / _UNOBSERVED_FULL_COUNT, 1) ** 3

        predicted_odds, predicted_types = incident.prediction
        type_prior = np.zeros((len(odds), len(self.types)))
        type_prior[is_prediction, : len(predicted_types)] = predicted_types
        type_prior[~is_prediction, self.types.index(UNKNOWN_TYPE)] = 1
        is_named_type = np.array(self.types) != UNKNOWN_TYPE  # a label without a type is no evidence of one
        type_weights = self.type_counts[category] * is_named_type + _TYPE_PRIOR_WEIGHT * type_prior
        site_odds = np.bincount(site, odds, len(predicted_odds))
        fractions = odds / np.maximum(site_odds[site], 1e-300)
        site_types = np.zeros((len(site_odds), len(self.types)))
        np.add.at(site_types, site, fractions[:, None] * type_weights / type_weights.sum(1, keepdims=True))
        return site_odds, site_types


def _count_non_root_alarms(incident: AlarmIncident, kind_indices: dict[str, int]) -> tuple[NDArray, NDArray]:
    """Return the kind indices raised at non-root sites, and the incident's terms of `non_root_counts`."""
    site, kind, count = incident.count_alarms()
    is_non_root = site != incident.root
    indices = np.array([kind_indices[incident.log.kinds[index]] for index in kind[is_non_root]], int)
    unique_indices, rows = np.unique(indices, return_inverse=True)
    histogram = np.zeros((len(unique_indices), BIN_COUNT))
    np.add.at(histogram, (rows, compute_count_bins(count[is_non_root])), 1)
    return unique_indices, np.multiply.outer([1, incident.root is None], histogram @ _SOFT_AT_LEAST)


def _extract_training_indicators(
    incidents: Sequence[AlarmIncident], kinds: list[str]
) -> tuple[NDArray, list[Indicators]]:
    """Return `non_root_counts` and the indicators of each incident."""
    kind_indices = {kind: index for index, kind in enumerate(kinds)}
    contributions = [_count_non_root_alarms(incident, kind_indices) for incident in incidents]
    non_root_counts = np.zeros((2, len(kinds) + 1, BIN_COUNT))
    for rows, counts in contributions:
        non_root_counts[:, rows] += counts
    all_indicators = []
    for incident, (rows, counts) in zip(incidents, contributions, strict=True):
        # Leave-one-out: subtract this incident from `non_root_counts` before computing its features.
        totals = non_root_counts[:, rows]
        non_root_counts[:, rows] = (totals - counts).clip(0)
        all_indicators.append(extract_indicators(incident, kind_indices, non_root_counts))
        non_root_counts[:, rows] = totals
    return non_root_counts, all_indicators


def _fit_weights(all_indicators: list[Indicators], roots: list[int | None], category_count: int) -> NDArray:
    """Return the weights that maximize the posterior probability of `roots`."""
    labelled = list(zip(all_indicators, roots, strict=True))
    # A root without any indicator has zero likelihood for all weights.
    examples = [(group, root) for group, root in labelled if root is None or root in group.site]
    if None not in roots:
        # Without a no-fault example, each incident minus its root's indicators serves as one.
        for group, root in labelled:
            examples.append((Indicators._make(field[group.site != root] for field in group), None))
    groups = [group for group, _ in examples]
    merged = Indicators._make(map(np.concatenate, zip(*groups, strict=True)))
    example_index = np.repeat(np.arange(len(groups)), [len(group.site) for group in groups])
    is_at_root = np.concatenate([group.site == root for group, root in examples])
    is_no_fault = [root is None for _, root in examples]
    prior_mean, prior_precision = np.transpose([*FEATURE_PRIORS.values(), *[(0.0, 1.0)] * category_count])

    def compute_objective(weights: NDArray) -> tuple[float, NDArray]:
        odds = merged.compute_odds(weights)
        deviation = weights - prior_mean
        total_odds = np.bincount(example_index, odds, len(examples)) + 1
        correct_odds = np.bincount(example_index, odds * is_at_root, len(examples)) + is_no_fault
        loss = np.log(total_odds / correct_odds).sum() + (prior_precision * deviation**2).sum() / 2
        residual = odds / total_odds[example_index] - odds * is_at_root / correct_odds[example_index]
        category_gradient = np.bincount(merged.category, residual, category_count)
        gradient = np.append(residual @ merged.features, category_gradient)
        return loss, gradient + prior_precision * deviation

    return minimize(compute_objective, prior_mean, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x
