"""Parameter-free operations with cheap second derivatives, for second-order MAML."""

from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from gridfd.utils.torch_internals import layer_norm_backward, layer_norm_with_statistics, threshold_backward


def apply_relu(features: Tensor) -> Tensor:
    """Compute ReLU. Unlike `torch.relu`, its second derivative does not backpropagate a tensor of zeros."""
    return threshold_backward(features, features.detach(), 0)


def _unfold_windows(padded: Tensor) -> Tensor:
    """View (..., rows, columns, channels) as (..., rows / 2, columns / 2, 3, 3, channels)."""
    return padded.unfold(-3, 3, 2).unfold(-3, 3, 2).movedim(-3, -1)


class _UnfoldPatches(torch.autograd.Function):
    """This function and `_FoldPatches` are linear, and each is the other's adjoint."""

    @staticmethod
    def forward(ctx: Any, image: Tensor) -> Tensor:
        ctx.shape = image.shape
        return _unfold_windows(pad(image, (0, 0, 1, 1, 1, 1))).flatten(-3)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        return _FoldPatches.apply(grad_output, ctx.shape)


class _FoldPatches(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, patches: Tensor, shape: torch.Size) -> Tensor:
        *batch_shape, row_count, column_count, channel_count = shape
        padded = patches.new_zeros(*batch_shape, row_count + 2, column_count + 2, channel_count)
        windows = _unfold_windows(padded)
        patches = patches.unflatten(-1, (3, 3, channel_count))
        # Within each of these four blocks the windows do not overlap, so adding in place is safe.
        for rows, columns in product((slice(2), slice(2, 3)), repeat=2):
            windows[..., rows, columns, :].add_(patches[..., rows, columns, :])
        return padded[..., 1:-1, 1:-1, :].contiguous()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        return _UnfoldPatches.apply(grad_output), None


def extract_patches(image: Tensor) -> Tensor:
    """Return the zero-padded 3 x 3 patches at stride 2 of `image`, (..., rows, columns, channels).

    The result has the shape (..., rows / 2, columns / 2, 9 x channels).
    """
    return _UnfoldPatches.apply(image)


def _multiply_by_jacobian(vector: Tensor, features: Tensor, *statistics: Tensor) -> Tensor:
    """Multiply `vector` by the Jacobian of layer normalisation at `features`, a symmetric matrix.

    `statistics` are the mean and the inverse standard deviation of `features`.
    """
    output_mask = [True, False, False]  # only the gradient of the input
    return layer_norm_backward(vector, features, features.shape[-1:], *statistics, None, None, output_mask)[0]


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        output, *statistics = layer_norm_with_statistics(features, features.shape[-1:], None, None, 1e-5)
        ctx.save_for_backward(features, output, *statistics)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        features, output, *statistics = ctx.saved_tensors
        return _LayerNormBackward.apply(grad_output, features, output.detach(), *statistics)


class _LayerNormBackward(torch.autograd.Function):
    """The backward pass of `_LayerNorm`. torch's derivative of it takes about 30 passes over the data."""

    @staticmethod
    def forward(
        ctx: Any, grad_output: Tensor, features: Tensor, output: Tensor, *statistics: Tensor
    ) -> Tensor:
        grad_input = _multiply_by_jacobian(grad_output, features, *statistics)
        ctx.save_for_backward(grad_output, grad_input, features, output, *statistics)
        return grad_input

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer_grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_output, grad_input, features, output, mean, inverse_std = ctx.saved_tensors
        projected_grad = _multiply_by_jacobian(outer_grad, features, mean, inverse_std)

        def compute_scaled_dot(left: Tensor, right: Tensor) -> Tensor:
            return (left * right).sum(-1, keepdim=True) * (inverse_std / -features.shape[-1])

        grad_features = output * compute_scaled_dot(outer_grad, grad_input)
        grad_features.addcmul_(projected_grad, compute_scaled_dot(grad_output, output))
        grad_features.addcmul_(grad_input, compute_scaled_dot(outer_grad, output))
        return projected_grad, grad_features, None, None, None


def apply_layer_norm(features: Tensor) -> Tensor:
    """Normalise the last axis to zero mean and unit variance."""
    return _LayerNorm.apply(features)
