"""The dataset of a user's labelled alarm logs."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from gridfd.comms.alarms import FAULT_NAMES
from gridfd.comms.export import read_alarms
from gridfd.comms.features.site_features import reject_image_encoding
from gridfd.comms.labels import read_log_labels
from gridfd.comms.storms import SitedLog
from gridfd.comms.topology_file import read_topology
from gridfd.comms.vocabulary import Vocabulary, read_aliases
from gridfd.diagnosis.datasets import SPLITS, CommsDataset
from gridfd.diagnosis.incidents import Incidents, Installation
from gridfd.diagnosis.splitting import assign_splits
from gridfd.errors import InputError, prefix_errors, quote_excerpt
from gridfd.utils.cache import Cache


class AlarmLogDataset(CommsDataset):
    """The logs that a labels file lists, as one installation. Each log is one incident."""

    path: Path
    topology: Path
    aliases: Path | None
    train_on: Literal["simulation", "logs"]
    held_out: Annotated[float, Field(gt=0, lt=0.5)]

    @property
    def targets(self) -> tuple[str, ...]:  # type: ignore[override]
        """`comm_site` and, if every log is labelled with one of F1 to F5, `comm_type`."""
        installation, _ = self._labelled_logs
        return tuple(installation.labels)

    @cached_property
    def _labelled_logs(self) -> tuple[Installation, list[str]]:
        """All logs as one installation, and their file names."""
        reject_image_encoding(self.encoding)
        topology = read_topology(self.topology)
        with prefix_errors(self.topology):
            adjacency = topology.link_matrices.to_dense()
        vocabulary = Vocabulary(read_aliases(self.aliases or {}))
        entries = read_log_labels(self.path, topology)
        logs = []
        for entry in entries:
            log = SitedLog(read_alarms(entry.path), topology, vocabulary)
            if log.unmatched_sites:
                site_name = quote_excerpt(min(log.unmatched_sites))
                raise InputError(f"{entry.path}: the topology has no site {site_name}")
            logs.append(log.single_incident.to_alarm_log())
        if not any(len(log.site) for log in logs):
            raise InputError(
                f"dataset.path={self.path}: the logs contain no known alarm; map their alarms with "
                "dataset.aliases, or use gridfd adapt --topology"
            )
        labels = {}
        if all(entry.label in FAULT_NAMES for entry in entries):
            labels["comm_type"] = np.array([FAULT_NAMES.index(str(entry.label)) for entry in entries])
        labels["comm_site"] = np.array([0 if entry.site is None else entry.site + 1 for entry in entries])
        return Installation(labels, logs=logs, adjacency=adjacency), [entry.path.name for entry in entries]

    def content(self) -> Incidents:
        """Return all labelled logs."""
        _, file_names = self._labelled_logs
        return self._select_incidents(np.arange(len(file_names)))

    def _select_incidents(self, indices: np.ndarray) -> Incidents:
        installation, file_names = self._labelled_logs
        assert installation.logs is not None
        labels = {target: values[indices] for target, values in installation.labels.items()}
        subset = installation._replace(labels=labels, logs=[installation.logs[index] for index in indices])
        return Incidents.gather([subset])._replace(names=[file_names[index] for index in indices])

    @property
    def trains_on_content(self) -> bool:
        """Whether the labelled logs are trained on, instead of only tested."""
        return self.train_on == "logs"

    def incidents(self, split: str, cache: Cache) -> Incidents:
        """Return the incidents of one split.

        Args:
            split: "train", "val" or "test". With `train_on=simulation`, only "test" has the user's logs.
            cache: stores the simulated incidents.
        """
        if self.trains_on_content:
            installation, _ = self._labelled_logs
            classes = installation.labels.get("comm_type", installation.labels["comm_site"] > 0)
            split_indices = assign_splits(np.arange(len(classes)), classes, self.held_out, self.seed)
            return self._select_incidents(np.flatnonzero(split_indices == SPLITS.index(split)))
        if split == "test":
            return self.content()
        return CommsDataset(**self.model_dump(include=set(CommsDataset.model_fields))).incidents(split, cache)
