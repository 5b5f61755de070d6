"""Episode sampling, and the metrics of predictions on episodes."""

from itertools import permutations

import numpy as np
import pytest
import torch
from scipy.stats import binomtest, chisquare, ttest_1samp

from gridfd import InputError
from gridfd.diagnosis.episodes import NO_EXAMPLE, Episodes, NWayProtocol, SiteProtocol, _sample_members
from gridfd.diagnosis.incidents import Incidents
from gridfd.diagnosis.scoring import Predictions, compute_accuracy_ci95, compute_macro_f1

BATCH_SETTINGS = {"tasks_per_step": 4, "steps_per_epoch": 1}
# Two installations of 30 events, with two records per event.
EVENT = np.arange(120) // 2
INSTALLATION, LABEL = EVENT // 30, EVENT % 6
INCIDENTS = Incidents(
    labels=dict.fromkeys(["grid_type", "comm_site"], torch.tensor(LABEL)),
    installation=torch.tensor(INSTALLATION),
    event=torch.tensor(EVENT),
)


@pytest.mark.parametrize("shots", [0, 5, 100])
def test_site_protocol_queries_every_incident_with_support_from_other_events(shots):
    protocol = SiteProtocol(shots=shots, queries=3, folds=4, repeats=2, **BATCH_SETTINGS)
    episodes = protocol.sample_scoring_episodes(INCIDENTS, "grid_type", np.random.default_rng(0))
    assert episodes.classes is None
    assert np.bincount(episodes.query[episodes.query != NO_EXAMPLE]).tolist() == [2] * 120
    for padded_support, padded_query in zip(episodes.support, episodes.query, strict=True):
        support = padded_support[padded_support != NO_EXAMPLE]
        query = padded_query[padded_query != NO_EXAMPLE]
        assert len(support) == min(shots, 60 - len(query))
        assert len(set(INSTALLATION[[*support, *query]])) == 1
        assert set(EVENT[support]).isdisjoint(EVENT[query])


@pytest.mark.parametrize("target", ["grid_type", "comm_site"])
def test_nway_protocol_samples_distinct_shuffled_classes(target):
    protocol = NWayProtocol(ways=5, shots=2, queries=3, scored_tasks=50, **BATCH_SETTINGS)
    support, query, classes = protocol.sample_scoring_episodes(INCIDENTS, target, np.random.default_rng(0))
    np.testing.assert_array_equal(LABEL[support], classes.repeat(2, 1))
    np.testing.assert_array_equal(LABEL[query], classes.repeat(3, 1))
    assert all(len(set(task_classes)) == 5 for task_classes in classes)
    assert set(classes[:, 0]) == set(range(6))
    for support_events, query_events in zip(EVENT[support], EVENT[query], strict=True):
        assert set(support_events).isdisjoint(query_events)
    spans_installations = np.ptp(INSTALLATION[np.hstack([support, query])], axis=1).any()
    assert spans_installations == (target == "grid_type")


@pytest.mark.parametrize(("ways", "shots"), [(7, 1), (5, 10)])
def test_nway_protocol_rejects_too_few_classes_or_events(ways, shots):
    protocol = NWayProtocol(ways=ways, shots=shots, queries=1, scored_tasks=5, **BATCH_SETTINGS)
    with pytest.raises(InputError, match=f"protocol.ways is {ways}, but only"):
        protocol.sample_scoring_episodes(INCIDENTS, "grid_type", np.random.default_rng(0))


@pytest.mark.parametrize("size", [2, 3])
def test_sample_members_is_uniform_over_ordered_samples(size):
    groups, rng = [np.array([7, 8]), np.array([1, 2, 3, 4])], np.random.default_rng(0)
    samples = _sample_members(groups, np.ones(24_000, int), size, rng)
    distinct_samples, counts = np.unique(samples, axis=0, return_counts=True)
    assert list(map(tuple, distinct_samples)) == list(permutations([1, 2, 3, 4], size))
    assert chisquare(counts).pvalue > 0.001
    for sample in _sample_members(groups, np.zeros(50, int), size, rng):
        assert set(sample[:2]) == set(sample) == {7, 8}


def test_predictions_map_shuffled_labels_to_classes():
    episodes = Episodes(np.zeros((1, 0), int), np.array([[8, 2, NO_EXAMPLE]]), np.array([[4, 1]]))
    labels = np.array([[[1, 1, 0]], [[0, 1, 0]]])
    predictions = Predictions.from_episodes("grid_type", INCIDENTS, episodes, labels)
    assert predictions.truth.tolist() == [4, 1]
    assert predictions.zero_shot.tolist() == [1, 1]
    assert predictions.adapted.tolist() == [4, 1]
    metrics = predictions.compute_metrics()
    assert (metrics["accuracy"], metrics["zero_shot_accuracy"]) == (1, 0.5)


def test_compute_macro_f1_matches_manual_calculation():
    macro_f1 = compute_macro_f1(np.array([0, 0, 0, 1, 1, 2]), np.array([0, 0, 1, 1, 3, 0]))
    assert macro_f1 == pytest.approx((4 / 6 + 2 / 4 + 0) / 3)


def test_accuracy_ci95_is_wider_of_student_and_wilson_intervals():
    cluster = np.arange(400) // 40
    is_correct = np.random.default_rng(0).random(400) < np.linspace(0.4, 1, 10)[cluster]
    low, high = ttest_1samp(is_correct.reshape(10, 40).mean(1), 0).confidence_interval()
    assert compute_accuracy_ci95(is_correct, cluster, 400) == pytest.approx((high - low) / 2)
    low, high = binomtest(400, 400).proportion_ci(method="wilson")
    assert compute_accuracy_ci95(np.ones(400, bool), cluster, 400) == pytest.approx((high - low) / 2)
