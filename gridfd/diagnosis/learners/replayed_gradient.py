"""The forward and backward pass of a training step as one function, which a GPU can replay as a graph."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gridfd.graphs import Replayed


class _PrecomputedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradient: Tensor, *weights: Tensor) -> Tensor:
        ctx.gradient, ctx.weights = gradient, weights
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        gradients = (ctx.gradient * grad_output).split([weight.numel() for weight in ctx.weights])
        return None, None, *map(Tensor.view_as, gradients, ctx.weights, strict=True)


class ReplayedGradientStep:
    """Computes losses and their gradient in one `Replayed` call.

    The backward pass of the returned total only copies that gradient, so gradient accumulation, clipping
    and DDP work as with any loss.

    Args:
        compute_losses: maps `(networks, *tensors)` to a vector of losses. It must meet the requirements of
            `Replayed`, and use every parameter.
        networks: the module to train.
        calls: the expected number of calls.
    """

    def __init__(self, compute_losses: Callable[..., Tensor], networks: nn.Module, calls: int) -> None:
        self._compute_losses = compute_losses
        self._weights = [weight for weight in networks.parameters() if weight.requires_grad]
        # The replica shares the storage but has new parameter objects: autograd binds a parameter to the
        # CUDA stream that first used it, and a graph must be captured on another stream.
        memo: dict[int, Any] = {id(buffer): buffer for buffer in networks.buffers()}
        for weight in networks.parameters():
            memo[id(weight)] = nn.Parameter(weight.detach(), weight.requires_grad)
        self._replica = copy.deepcopy(networks, memo)
        self._replica_weights = [memo[id(weight)] for weight in self._weights]
        self._step = Replayed(self._compute_gradient, self._weights[0].device, calls=calls)

    def _compute_gradient(self, *tensors: Tensor | None) -> tuple[Tensor, Tensor]:
        losses = self._compute_losses(self._replica, *tensors)
        gradients = torch.autograd.grad(losses.sum(), self._replica_weights)
        return losses.detach(), torch.cat([gradient.flatten() for gradient in gradients])

    def __call__(self, *tensors: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the detached losses, and their differentiable sum."""
        losses, gradient = self._step(*tensors)
        return losses.clone(), _PrecomputedGradient.apply(losses.sum(), gradient, *self._weights)
