"""Stratified splits and cross-validation of a user's incidents, grouped by event."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from tqdm import tqdm

from gridfd.errors import InputError

_TRAIN, _VAL, _TEST = range(3)


def assign_splits(
    event: NDArray, labels: NDArray, held_out: float, seed: int, fold: int | None = None
) -> NDArray:
    """Assign each incident to a split, stratified by class.

    Args:
        event: (n,) event IDs. An event is never divided, and has the class of its first incident.
        labels: (n,) classes.
        held_out: the fraction of the events for validation, and also the fraction for testing.
        seed: of the random assignment.
        fold: if None, training gets at least one event of each class. Otherwise the events are divided
            into 1 / `held_out` folds; this one is the test split and the next the validation split.
            The folds of one seed therefore test every incident once.

    Returns:
        (n,): 0 for training, 1 for validation, 2 for testing.

    Raises:
        InputError: there are too few events, or `fold` is out of range.
    """
    _, first_indices, event_indices = np.unique(event, return_index=True, return_inverse=True)
    rng = np.random.default_rng(seed)
    if fold is None:
        return _split_by_fraction(labels[first_indices], held_out, rng)[event_indices]
    return _split_by_fold(labels[first_indices], held_out, fold, rng)[event_indices]


def cross_validate[Model](
    fold: NDArray, fit: Callable[[list[int]], Model], is_correct: Callable[[int, Model], bool]
) -> list[bool] | None:
    """Evaluate each example with a model that is fitted to the other folds.

    Args:
        fold: (n,) fold indices from 0.
        fit: returns a model for the indices of the training examples.
        is_correct: evaluates a model on the example with the given index.

    Returns:
        The result of `is_correct` for each example, or None if there is only one fold.
    """
    if not fold.any():
        return None
    results = [False] * len(fold)
    for test_fold in tqdm(np.unique(fold), "Cross-validating", leave=False, disable=None):
        model = fit(np.flatnonzero(fold != test_fold).tolist())
        for index in np.flatnonzero(fold == test_fold).tolist():
            results[index] = is_correct(index, model)
    return results


def _split_by_fraction(labels: NDArray, held_out: float, rng: Generator) -> NDArray:
    # Each class is spread evenly over [0, 1), and the highest quantiles are held out.
    quantile = np.empty(len(labels))
    for label in np.unique(labels):
        indices = rng.permutation(np.flatnonzero(labels == label))
        quantile[indices] = (np.arange(len(indices)) + rng.random()) / len(indices)
        quantile[indices[0]] = 0  # always used for training
    held_out_count = 2 * max(round(held_out * len(labels)), 1)
    if (quantile > 0).sum() < held_out_count:
        raise InputError(
            f"{len(labels)} events of {len(set(labels))} classes are too few to train on each class with "
            f"dataset.held_out={held_out:g}; label at least three events of each class"
        )
    split = np.full(len(labels), _TRAIN)
    indices = quantile.argsort(kind="stable")[-held_out_count:]
    split[indices[labels[indices].argsort(kind="stable")]] = np.resize([_VAL, _TEST], held_out_count)
    return split


def _split_by_fold(labels: NDArray, held_out: float, fold: int, rng: Generator) -> NDArray:
    fold_count = max(round(1 / held_out), 3)
    if not 0 <= fold < fold_count:
        raise InputError(
            f"dataset.fold is {fold}, but dataset.held_out={held_out:g} makes folds 0 to {fold_count - 1}"
        )
    if len(labels) < fold_count:
        raise InputError(f"{len(labels)} events are too few for {fold_count} folds; raise dataset.held_out")
    event_fold = np.lexsort([rng.random(len(labels)), labels]).argsort() % fold_count
    return np.select([event_fold == fold, event_fold == (fold + 1) % fold_count], [_TEST, _VAL], _TRAIN)
