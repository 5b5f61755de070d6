"""The fusion interface, its data type, and the two fusions that transform no data.

S is the matrix of grid features and C that of alarm features. Both have one row per site.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from gridfd.tensor.chunks import compute_batch_size
from gridfd.utils.batching import map_fields, split_rows
from gridfd.utils.settings import Settings

Side = Literal["grid", "comms"]
FusionState = dict[str, Tensor]


class Evidence(NamedTuple):
    """Encoded incidents, one per row of every tensor. A field that the dataset lacks is None.

    Attributes:
        present: (n, sites); False for the padding of a smaller topology.
        grid: (n, ends, ...) if `nearness` is set, else S itself.
        nearness: (n, sites, ends): the weight of each line end at each site.
        comms: C, (n, sites, features).
        code: (n, sites, rank): the CP factor of the site mode.
        grid_factor: (n, columns of S, rank), if each incident is factorised separately.
        comms_factor: (n, columns of C, rank), if each incident is factorised separately.
    """

    present: Tensor
    grid: Tensor | None = None
    nearness: Tensor | None = None
    comms: Tensor | None = None
    code: Tensor | None = None
    grid_factor: Tensor | None = None
    comms_factor: Tensor | None = None

    def to_matrices(self) -> tuple[Tensor, Tensor]:
        """Return S and C, each (n, sites, features). An absent network has zero features."""
        empty = torch.zeros(*self.present.shape, 0, device=self.present.device)
        grid_matrix = empty if self.grid is None else self.grid
        if self.nearness is not None:
            grid_matrix = self.nearness @ grid_matrix.flatten(2)
        return grid_matrix, empty if self.comms is None else self.comms

    def split_batches(self, entries_per_incident: int) -> list[Evidence]:
        """Split into batches sized for the device, for a step that allocates `entries_per_incident`."""
        return split_rows(self, compute_batch_size(entries_per_incident, self.present.device))

    def to(self, device: torch.device | str) -> Evidence:
        """Return a copy with every tensor on `device`."""
        return map_fields(lambda tensor: tensor.to(device), self)


class Fusion(Settings):
    """Base class with four steps, called in the order of their definition. Each defaults to the identity.

    Each step runs on the device of its input and returns its result on that device.
    """

    def complete(self, waveforms: Tensor) -> Tensor:
        """Fill the NaN gaps of `waveforms`, (..., Va Vb Vc Ia Ib Ic, samples), before they are encoded."""
        return waveforms

    def fit(self, training: Evidence) -> FusionState:
        """Fit the state that `join` needs. All other steps must treat each incident independently."""
        return {}

    def join(self, evidence: Evidence, fitted: FusionState) -> Evidence:
        """Combine the data of the two networks.

        Args:
            evidence: encoded incidents of any split.
            fitted: the result of `fit`.
        """
        return evidence

    def view(self, joined: Evidence, side: Side) -> Evidence:
        """Select the fields that a classifier receives.

        Args:
            joined: the result of `join`.
            side: the network that the classifier diagnoses.
        """
        return joined


class Concat(Fusion):
    """Each classifier receives the data of both networks, without completion."""


class NoFusion(Fusion):
    """Each classifier receives only the data of the network that it diagnoses, without completion."""

    def view(self, joined: Evidence, side: Side) -> Evidence:
        if side == "grid":
            return joined._replace(comms=None)
        return joined._replace(grid=None, nearness=None)
