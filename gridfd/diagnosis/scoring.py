"""Predictions on a split, and their metrics."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridfd.diagnosis.episodes import NO_EXAMPLE, Episodes
from gridfd.diagnosis.incidents import Incidents
from gridfd.utils.confidence_intervals import compute_ci_half_width

_Z_95 = 1.959964  # the 97.5% quantile of the standard normal distribution


class ConfusionMatrix(NamedTuple):
    """Prediction counts, shape (true labels, predicted labels)."""

    counts: NDArray
    true_labels: tuple[str, ...]
    predicted_labels: tuple[str, ...]


class Predictions(NamedTuple):
    """Predictions for one target. Each array has one element per query.

    Attributes:
        target: a key of `TARGETS`.
        classes: the class names, or None for a site target.
        incident: the index of the queried incident in its split.
        installation: its installation index.
        event: its event ID.
        truth: its true class.
        zero_shot: the predicted class before adaptation.
        adapted: the predicted class after adaptation.
    """

    target: str
    classes: tuple[str, ...] | None
    incident: NDArray
    installation: NDArray
    event: NDArray
    truth: NDArray
    zero_shot: NDArray
    adapted: NDArray

    @classmethod
    def from_episodes(
        cls, target: str, incidents: Incidents, episodes: Episodes, labels: NDArray
    ) -> Predictions:
        """Map the predicted labels of `episodes` to classes, and drop the padding.

        Args:
            target: a key of `TARGETS`.
            incidents: the split that `episodes` index.
            episodes: the scored tasks.
            labels: (2, tasks, queries): the predicted labels before and after adaptation.
        """
        if episodes.classes is not None:
            labels = np.take_along_axis(episodes.classes[None], labels, -1)
        query_mask = episodes.query != NO_EXAMPLE
        indices = episodes.query[query_mask]
        tensors = (incidents.installation, incidents.event, incidents.labels[target])
        columns = [tensor.numpy()[indices] for tensor in tensors]
        return cls(target, incidents.get_class_names(target), indices, *columns, *labels[:, query_mask])

    @property
    def cluster(self) -> NDArray:
        """Each row's group of correlated rows: its installation or, if there is only one, its event."""
        return self.installation if np.ptp(self.installation) else self.event

    def compute_metrics(self) -> dict[str, float]:
        """Return `accuracy`, `ci95` and `macro_f1` after adaptation, and `zero_shot_accuracy`."""
        is_correct = self.adapted == self.truth
        truth, predicted = self.truth, self.adapted
        if self.classes is None:
            # Make site classes unique across topologies. Class 0, no fault, is common to all.
            offset = self.installation * max(truth.max(), predicted.max())
            truth, predicted = (np.where(site > 0, site + offset, 0) for site in (truth, predicted))
        return {
            "accuracy": float(is_correct.mean()),
            "ci95": compute_accuracy_ci95(is_correct, self.cluster, len(np.unique(self.event))),
            "macro_f1": compute_macro_f1(truth, predicted),
            "zero_shot_accuracy": float((self.zero_shot == self.truth).mean()),
        }

    def compute_confusion_matrix(self) -> ConfusionMatrix:
        """Count the adapted predictions. A site target's classes are merged into correct and other sites."""
        if self.classes:
            true_labels, predicted_labels = self.classes, self.classes
            row, column = self.truth, self.adapted
        else:
            true_labels = ("no fault", "a site")
            predicted_labels = ("no fault", "the root", "another site")
            row = np.minimum(self.truth, 1)
            column = np.select([self.adapted == 0, self.adapted == self.truth], [0, 1], 2)
        counts = np.zeros((len(true_labels), len(predicted_labels)), int)
        np.add.at(counts, (row, column), 1)
        return ConfusionMatrix(counts, true_labels, predicted_labels)


def compute_macro_f1(truth: NDArray, predicted: NDArray) -> float:
    """Return the mean F1 score of the classes that occur in `truth`.

    Args:
        truth: (n,) true class indices.
        predicted: (n,) predicted class indices.
    """
    class_count = max(truth.max(), predicted.max()) + 1
    true_counts = np.bincount(truth, minlength=class_count)
    total_counts = true_counts + np.bincount(predicted, minlength=class_count)
    correct_counts = np.bincount(truth[truth == predicted], minlength=class_count)
    return float((2 * correct_counts[true_counts > 0] / total_counts[true_counts > 0]).mean())


def compute_accuracy_ci95(is_correct: NDArray, cluster: NDArray, event_count: int) -> float:
    """Return the half-width of a 95% confidence interval for the accuracy.

    This is the wider of the cluster-robust interval and Wilson's interval. The former alone would
    have zero width for a few predictions that are all correct.

    Args:
        is_correct: (n,) booleans.
        cluster: (n,) IDs of the groups of correlated predictions.
        event_count: the number of independent events, for Wilson's interval.
    """
    accuracy = is_correct.mean()
    variance_term = accuracy * (1 - accuracy) * event_count + _Z_95**2 / 4
    wilson = _Z_95 * np.sqrt(variance_term) / (event_count + _Z_95**2)
    clustered = compute_ci_half_width(is_correct, np.unique(cluster, return_inverse=True)[1])
    return float(wilson if np.isnan(clustered) else min(max(wilson, clustered), 1))
