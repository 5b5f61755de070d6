"""Sampling of few-shot episodes: the `site` and `nway` protocols."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from gridfd.diagnosis.incidents import Incidents
from gridfd.diagnosis.targets import TARGETS
from gridfd.errors import InputError
from gridfd.utils.settings import Settings

NO_EXAMPLE = -1  # the index and the label of padding

Indices = Any  # an array when sampled, a tensor after the transfer to the device
BoundedCount = Annotated[int, Field(ge=1, le=1024)]


class Episodes(NamedTuple):
    """Incident indices, one row per task, padded with `NO_EXAMPLE`.

    Attributes:
        support: (tasks, support examples).
        query: (tasks, queries).
        classes: (tasks, ways): the class index of each label, if labels are shuffled.
    """

    support: Indices
    query: Indices
    classes: Indices | None


class EpisodeProtocol(Settings):
    """Base class of the rules that sample support and query sets."""

    shots: Annotated[int, Field(ge=0, le=1024)]
    queries: BoundedCount
    tasks_per_step: BoundedCount
    steps_per_epoch: PositiveInt

    @property
    def shuffled_label_count(self) -> int | None:
        """The number of labels per task if they are shuffled between tasks, else None."""
        return None

    def check_target(self, target: str) -> None:
        """Raise `InputError` if no dataset could supply episodes for `target`."""

    def sample_training_episodes(
        self, incidents: Incidents, target: str, task_count: int, rng: Generator
    ) -> Episodes:
        """Sample random training tasks.

        Args:
            incidents: the training split.
            target: a key of `TARGETS`.
            task_count: the number of tasks.
            rng: the source of all random draws.

        Raises:
            InputError: the split has too few incidents for one task.
        """
        raise NotImplementedError

    def sample_scoring_episodes(self, incidents: Incidents, target: str, rng: Generator) -> Episodes:
        """Sample the tasks on which metrics are computed.

        Args:
            incidents: the validation or test split.
            target: a key of `TARGETS`.
            rng: the source of all random draws.
        """
        raise NotImplementedError


def _pad_rows(rows: list[NDArray], width: int) -> NDArray:
    """Stack `rows`, each truncated or padded to `width`."""
    padded = np.full((len(rows), width), NO_EXAMPLE)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = row[:width]
    return padded


def _group_indices(keys: NDArray) -> list[NDArray]:
    """Return the indices of each distinct key, sorted by key."""
    order = keys.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def _sample_distinct(upper_bounds: NDArray, size: int, rng: Generator) -> NDArray:
    """Sample `size` distinct integers below each of `upper_bounds`, in random order (Floyd's algorithm)."""
    samples = np.empty((len(upper_bounds), size), np.int64)
    for column in range(size):
        maximum = upper_bounds - size + column
        candidate = rng.integers(maximum + 1)
        is_duplicate = (samples[:, :column] == candidate[:, None]).any(1)
        samples[:, column] = np.where(is_duplicate, maximum, candidate)
    return rng.permuted(samples, axis=1)


def _sample_members(groups: list[NDArray], group_indices: NDArray, size: int, rng: Generator) -> NDArray:
    """Sample `size` distinct members of each indexed group. A smaller group repeats its members."""
    all_sizes = np.array(list(map(len, groups)))
    offsets = (all_sizes.cumsum() - all_sizes)[group_indices, None]
    group_sizes = all_sizes[group_indices]
    positions = _sample_distinct(np.maximum(group_sizes, size), size, rng)
    # Positions beyond the end of a small group are sorted last, and wrap around.
    order = (positions >= group_sizes[:, None]).argsort(1, kind="stable")
    positions = np.take_along_axis(positions, order, 1) % group_sizes[:, None]
    return np.concatenate(groups)[offsets + positions]


def _find_event_overlap(event: NDArray, support: NDArray, query: NDArray) -> NDArray:
    """Return a mask of the support examples whose event also occurs in their task's query set."""
    return (event[support][..., None] == event[query][:, None]).any(-1)


class SiteProtocol(EpisodeProtocol):
    """A task is one installation. Labels are class indices, and the `shots` examples have any classes."""

    folds: Annotated[int, Field(ge=2)]
    repeats: BoundedCount

    def sample_training_episodes(
        self, incidents: Incidents, target: str, task_count: int, rng: Generator
    ) -> Episodes:
        installations = _group_indices(incidents.installation.numpy())
        task_size = self.shots + self.queries
        min_incident_count = min(map(len, installations))
        if task_size > min_incident_count:
            raise InputError(
                f"protocol.shots + protocol.queries is {task_size}, "
                f"but a training installation has {min_incident_count} incidents"
            )
        installation_indices = rng.integers(len(installations), size=task_count)
        indices = _sample_members(installations, installation_indices, task_size, rng)
        support, query = np.split(indices, [self.shots], 1)
        # With a support example from the query's event, MAML would learn to detect duplicates.
        support[_find_event_overlap(incidents.event.numpy(), support, query)] = NO_EXAMPLE
        return Episodes(support, query, None)

    def sample_scoring_episodes(self, incidents: Incidents, target: str, rng: Generator) -> Episodes:
        """Query each incident `repeats` times, with support from other events of its installation."""
        supports, queries = [], []
        for indices in _group_indices(incidents.installation.numpy()) * self.repeats:
            events, event_indices = np.unique(incidents.event.numpy()[indices], return_inverse=True)
            fold = (rng.permutation(len(events)) % self.folds)[event_indices]
            for query_fold in np.unique(fold):
                queries.append(indices[fold == query_fold])
                supports.append(rng.permutation(indices[fold != query_fold]))
        return Episodes(_pad_rows(supports, self.shots), _pad_rows(queries, max(map(len, queries))), None)


class NWayProtocol(EpisodeProtocol):
    """The paper's protocol: `ways` classes with shuffled labels, and `shots` and `queries` of each class."""

    ways: Annotated[int, Field(ge=2)]
    shots: BoundedCount
    scored_tasks: Annotated[int, Field(ge=2, le=100_000)]

    @property
    def shuffled_label_count(self) -> int:
        return self.ways

    def check_target(self, target: str) -> None:
        classes = TARGETS[target].classes
        if classes is not None and self.ways > len(classes):
            raise InputError(f"protocol.ways is {self.ways}, but {target} has only {len(classes)} classes")

    def _build_class_pools(self, incidents: Incidents, target: str) -> list[list[NDArray]]:
        """Return the sets of classes that a task can be sampled from, each class as its incident indices."""
        labels, event = incidents.labels[target].numpy(), incidents.event.numpy()
        # A site index identifies a class only within one topology.
        scope = incidents.installation.numpy() if TARGETS[target].classes is None else np.zeros_like(labels)
        pools = []
        for indices in _group_indices(scope):
            classes = [indices[positions] for positions in _group_indices(labels[indices])]
            pools.append([members for members in classes if len(set(event[members])) > self.shots])
        max_class_count = max(map(len, pools))
        if max_class_count < self.ways:
            raise InputError(
                f"protocol.ways is {self.ways}, but only {max_class_count} classes of {target} have the "
                f"{self.shots + 1} events that protocol.shots={self.shots} needs"
            )
        return [pool for pool in pools if len(pool) >= self.ways]

    def sample_training_episodes(
        self, incidents: Incidents, target: str, task_count: int, rng: Generator
    ) -> Episodes:
        pools = self._build_class_pools(incidents, target)
        groups = [*pool for pool in pools]
        groups_by_pool = np.split(np.arange(len(groups)), np.cumsum(list(map(len, pools)))[:-1])
        pool_indices = rng.integers(len(pools), size=task_count)
        group_indices = _sample_members(groups_by_pool, pool_indices, self.ways, rng).flatten()
        indices = _sample_members(groups, group_indices, self.shots + self.queries, rng)
        support, query = np.split(indices, [self.shots], 1)
        event = incidents.event.numpy()
        # Resample the queries that share an event with their support set.
        for row in np.flatnonzero(_find_event_overlap(event, support, query).any(1)):
            members = groups[group_indices[row]]
            candidates = members[(event[members, None] != event[support[row]]).all(1)]
            query[row] = np.resize(rng.permutation(candidates), self.queries)
        classes = incidents.labels[target].numpy()[query[:, 0]]
        return Episodes._make(array.reshape(task_count, -1) for array in (support, query, classes))

    def sample_scoring_episodes(self, incidents: Incidents, target: str, rng: Generator) -> Episodes:
        return self.sample_training_episodes(incidents, target, self.scored_tasks, rng)
