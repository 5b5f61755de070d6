"""Every use of torch's undocumented operators. tests/utils/test_torch_internals.py checks each of them."""

from typing import Any

import torch
from torch import Tensor

# The kernels of ReLU and layer normalization, for hand-written gradients.
threshold_backward = torch.ops.aten.threshold_backward.default
threshold_backward_out = torch.ops.aten.threshold_backward.grad_input
layer_norm_backward = torch.ops.aten.native_layer_norm_backward.default
layer_norm_with_statistics = torch.native_layer_norm  # also returns the mean and the inverse deviation

_ADAM_DEFAULTS = {"beta1": 0.9, "beta2": 0.999, "weight_decay": 0, "eps": 1e-8}


def apply_fused_adam(
    weights: Tensor, gradient: Tensor, moments: tuple[Tensor, ...], step_count: Tensor, lr: float | Tensor
) -> None:
    """Take one Adam step in place, with torch's default hyperparameters.

    The public `torch.optim.adam.adam(fused=True)` calls the same kernel, but its Python overhead makes
    the agents' training on a CPU about 10% slower.

    Args:
        weights: the parameters to update.
        gradient: with the shape of `weights`.
        moments: the first and the second moment estimate, each with the shape of `weights`.
        step_count: a 0-d tensor, which is incremented.
        lr: the learning rate.
    """
    options: dict[str, Any] = {"lr": lr, "amsgrad": False, "maximize": False, **_ADAM_DEFAULTS}
    torch._fused_adam_([weights], [gradient], [moments[0]], [moments[1]], [], [step_count.add_(1)], **options)
