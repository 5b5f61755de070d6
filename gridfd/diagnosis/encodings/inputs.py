"""The input type of all networks, and the functions that assemble it from evidence."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from gridfd.fusion.base import Evidence

InputLayout = Literal["phases", "sites", "image", "rows"]
ColumnSlices = dict[str, slice]  # by field of `Evidence`: its range on the last axis of `Inputs.rows`


class Inputs(NamedTuple):
    """The input of a network. The leading axes are (incidents,) or (tasks, examples).

    Attributes:
        rows: by layout, (..., ends, 3 phases, features), (..., sites, features) or (..., 30, columns).
        present: (..., ends) or (..., sites); False for an absent end or a padding site.
        context: (..., features) of the whole incident; there may be zero features.
    """

    rows: Tensor
    present: Tensor
    context: Tensor

    def select(self, index: Any) -> Inputs:
        """Apply `index` to the leading axes of every tensor. None adds a task axis."""
        return Inputs(self.rows[index], self.present[index], self.context[index])


Arrangement = tuple[InputLayout, Inputs, ColumnSlices]


def select_fields(evidence: Evidence, *names: str) -> dict[str, Tensor]:
    """Return the named fields that are not None. The heavy tails of CP factors are compressed with asinh.

    Args:
        evidence: fused evidence.
        names: field names, in the order of the result.
    """
    fields = {}
    for name in names:
        tensor = getattr(evidence, name)
        if tensor is not None:
            fields[name] = tensor.asinh() if name in ("code", "grid_factor", "comms_factor") else tensor
    return fields


def concatenate_fields(fields: dict[str, Tensor]) -> tuple[Tensor, ColumnSlices]:
    """Concatenate `fields` along the last axis. Return the result and the column range of each field."""
    column_slices = {}
    start = 0
    for name, tensor in fields.items():
        column_slices[name] = slice(start, start + tensor.shape[-1])
        start += tensor.shape[-1]
    return torch.cat(list(fields.values()), -1), column_slices
