"""A fixed first layer for the paper's images: one-pixel filters, pooled along each row or column.

The position of a gray level within a row or column depends only on the inception angle or the site
numbering. A few hundred images are too few to learn that invariance, so this layer builds it in.
"""

import torch
from torch import Tensor

from gridfd.comms.alarms import Alarm
from gridfd.diagnosis.encodings import ColumnSlices, InputLayout, Inputs
from gridfd.diagnosis.tasks import Examples
from gridfd.fusion.base import Side

_GRID_LEVEL_COUNT = 8
_LEVEL_TOLERANCE = 1e-4  # a single alarm lies exactly on the lower boundary of its gray level


def _pool_cycles(image: Tensor) -> Tensor:
    """Return (..., rows, levels): the fraction of each row that reaches each level, scaled to [-2, 2]."""
    levels = torch.arange(_GRID_LEVEL_COUNT, device=image.device)[:, None]
    return (_GRID_LEVEL_COUNT * image[..., None, :] - levels).clamp_(0, 1).mean(-1) * 4 - 2


def decode_top_alarms(image: Tensor) -> Tensor:
    """Decode each site's highest-priority alarm from the gray level of its column in F = A T.

    Returns:
        One-hot values of shape (..., sites, len(Alarm)).
    """
    site_levels = (image.amax(-2) * len(Alarm) + _LEVEL_TOLERANCE).floor()
    alarm_levels = torch.arange(len(Alarm) - 1, -1, -1, device=image.device).clamp_min(1)
    return (site_levels[..., None] == alarm_levels).to(image.dtype)


class ImagePooling:
    """Pools the target's side per row or site, and the other side into the context, as `physical` does.

    Args:
        parts: The columns of each component of the fused image.
        side: The side that the target belongs to.
    """

    def __init__(self, parts: ColumnSlices, side: Side) -> None:
        self.parts = parts
        self.side = side

    def transform_sample(self, examples: Examples) -> Examples:
        """Return the first example after pooling, from which the next layer infers its input size."""
        # With `fusion=paper`, the rows are those of factor matrices and do not correspond to sites.
        layout: InputLayout = "sites" if self.side == "comms" and "grid_factor" not in self.parts else "rows"
        parts: ColumnSlices = {self.side: slice(None)} if self.side in self.parts else self.parts
        first_inputs = Inputs._make(tensor[:1] for tensor in examples.inputs)
        return examples._replace(layout=layout, inputs=self(first_inputs), parts=parts)

    def __call__(self, inputs: Inputs) -> Inputs:
        images = {name: inputs.rows[..., columns] for name, columns in self.parts.items()}
        if self.side not in images:
            return inputs
        context = [inputs.context]
        if "code" in images:
            context.append(images["code"].mean(-2))
        if self.side == "grid":
            rows = _pool_cycles(images["grid"])
            if "comms" in images:
                context.append(decode_top_alarms(images["comms"]).amax(-2))
        else:
            site_alarms = decode_top_alarms(images["comms"])
            neighbor_alarms = (images["comms"].sign() @ site_alarms).clamp_max(1)
            rows = torch.cat([site_alarms, neighbor_alarms], -1)
            if "grid" in images:
                # Average over the phases, keeping quantity, cycle and level.
                context.append(_pool_cycles(images["grid"]).unflatten(-2, (2, 3, -1)).mean(-3).flatten(-3))
        return Inputs(rows, inputs.present, torch.cat(context, -1))
