"""Incidents before encoding: waveforms with gaps, alarm logs and labels."""

from collections.abc import Iterator, Sequence
from itertools import chain, compress, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gridfd.comms.alarms import AlarmLog
from gridfd.diagnosis.targets import TARGETS


class Installation(NamedTuple):
    """The n incidents of one line and one communication network.

    Attributes:
        labels: (n,) class indices, by target.
        waveforms: (n, ends, 6, SAMPLES), with NaN for gaps.
        logs: one alarm log per incident.
        adjacency: (sites, sites).
        nearness: (sites, ends): 1 at a recorder's site, halved with each hop.
    """

    labels: dict[str, NDArray]
    waveforms: NDArray | None = None
    logs: list[AlarmLog] | None = None
    adjacency: NDArray | None = None
    nearness: NDArray | None = None


class Incidents(NamedTuple):
    """The n incidents of one split as tensors, with the site axes padded to the largest topology.

    Attributes:
        labels: (n,) class indices, by target.
        installation: (n,) installation indices.
        event: (n,) event IDs. The records of one event are never support examples for one another.
        waveforms: (n, ends, 6, SAMPLES).
        alarms: (rows, 4) with columns incident, time_s, site, alarm; sorted by incident.
        adjacency: (installations, sites, sites).
        nearness: (installations, sites, ends).
        names: the name of each incident's source file or table line.
        custom_classes: the user's class names, if they replace the target's.
        features: (n, features), if each incident is a row of a table.
    """

    labels: dict[str, Tensor]
    installation: Tensor
    event: Tensor
    waveforms: Tensor | None = None
    alarms: Tensor | None = None
    adjacency: Tensor | None = None
    nearness: Tensor | None = None
    names: list[str] | None = None
    custom_classes: list[str] | None = None
    features: Tensor | None = None

    def get_class_names(self, target: str) -> tuple[str, ...] | None:
        """Return the class names of `target`, or None if its classes are sites."""
        return TARGETS[target].classes if self.custom_classes is None else tuple(self.custom_classes)

    @classmethod
    def gather(cls, installations: Sequence[Installation]) -> Incidents:
        """Concatenate `installations`. Each incident is a separate event."""
        label_dicts, waveforms, log_lists, adjacencies, nearnesses = zip(*installations, strict=True)
        labels = {}
        for target in label_dicts[0]:
            arrays = [label_dict[target] for label_dict in label_dicts]
            labels[target] = torch.from_numpy(np.concatenate(arrays)).long()
        incident_counts = torch.tensor(list(map(len, arrays)))
        logs = list(chain.from_iterable(filter(None, log_lists)))
        windows = [array for array in waveforms if array is not None]
        return cls(
            labels=labels,
            installation=torch.repeat_interleave(incident_counts),
            event=torch.arange(int(incident_counts.sum())),
            waveforms=torch.from_numpy(np.concatenate(windows, dtype=np.float32)) if windows else None,
            alarms=_build_alarm_rows(logs) if logs else None,
            adjacency=_stack_padded(adjacencies),
            nearness=_stack_padded(nearnesses),
        )

    def select_subset(self, mask: Tensor) -> Incidents:
        """Return the incidents where `mask`, (n,), is true. Alarm logs are not supported."""
        return self._replace(
            labels={target: labels[mask] for target, labels in self.labels.items()},
            installation=self.installation[mask],
            event=self.event[mask],
            waveforms=None if self.waveforms is None else self.waveforms[mask],
            features=None if self.features is None else self.features[mask],
            names=self.names and list(compress(self.names, mask)),
        )

    def iter_logs(self) -> Iterator[tuple[AlarmLog, NDArray]]:
        """Yield each incident's alarm log and the unpadded adjacency matrix of its topology."""
        if self.alarms is None or self.adjacency is None:
            return
        adjacencies = []
        for padded in self.adjacency.numpy() > 0:
            site_count = padded.any(0).sum()
            adjacencies.append(padded[:site_count, :site_count])
        rows = self.alarms.numpy()
        offsets = np.searchsorted(rows[:, 0], np.arange(len(self.event) + 1)).tolist()
        time_s = rows[:, 1]
        site, alarm = rows[:, 2:].T.astype(int)
        for (start, stop), installation in zip(pairwise(offsets), self.installation.tolist(), strict=True):
            yield AlarmLog(time_s[start:stop], site[start:stop], alarm[start:stop]), adjacencies[installation]


def _build_alarm_rows(logs: Sequence[AlarmLog]) -> Tensor:
    incident_indices = np.repeat(np.arange(len(logs)), [len(log.site) for log in logs])
    return torch.from_numpy(np.column_stack([incident_indices, *AlarmLog.concatenate_columns(logs)]))


def _stack_padded(optional_arrays: Sequence[NDArray | None]) -> Tensor | None:
    """Stack the arrays along a new first axis, zero-padded to a common shape."""
    arrays = [array for array in optional_arrays if array is not None]
    if not arrays:
        return None
    max_shape = np.max([array.shape for array in arrays], axis=0)
    stacked = np.zeros((len(arrays), *max_shape), np.float32)
    for row, array in zip(stacked, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return torch.from_numpy(stacked)
