"""Hankel embedding, which maps a sum of a few damped sinusoids to a low-rank matrix."""

import torch
from torch import Tensor

from gridfd.errors import InputError
from gridfd.tensor.validation import TensorLike, check_integer, to_float, to_tensor


def hankel_embed(x: TensorLike, window: int) -> Tensor:
    """Embed time series as Hankel matrices.

    Args:
        x: (..., T), of any dtype.
        window: the number of rows, from 1 to T.

    Returns:
        A new tensor h of shape (..., window, T - window + 1), with h[..., i, j] = x[..., i + j].
    """
    x = to_tensor(x, "x")
    if x.ndim == 0:
        raise InputError(f"x must have a time axis, got the scalar {x.item()}")
    check_integer(window, "window", 1, x.shape[-1])
    return x.unfold(-1, window, 1).mT.clone(memory_format=torch.contiguous_format)


def hankel_average(h: TensorLike) -> Tensor:
    """Invert `hankel_embed` by averaging each anti-diagonal, ignoring NaN.

    Args:
        h: (..., window, columns).

    Returns:
        (..., window + columns - 1).
    """
    h = to_float(h, "h")
    if h.ndim < 2 or 0 in h.shape[-2:]:
        raise InputError(f"h must have a non-empty shape (..., window, columns), got {tuple(h.shape)}")
    if h.shape[-2] > h.shape[-1]:
        h = h.mT  # the transpose has the same anti-diagonals and fewer rows to loop over
    sums = _sum_anti_diagonals(h)
    if sums.isnan().any():
        is_missing = h.isnan()
        return _sum_anti_diagonals(h.masked_fill(is_missing, 0)) / _sum_anti_diagonals((~is_missing).to(h))
    counts = torch.arange(1, sums.shape[-1] + 1, device=h.device).clamp_max_(h.shape[-2])
    return sums / counts.minimum(counts.flip(0))


def _sum_anti_diagonals(h: Tensor) -> Tensor:
    row_count, column_count = h.shape[-2:]
    sums = h.new_zeros(*h.shape[:-2], row_count + column_count - 1)
    for offset, row in enumerate(h.unbind(-2)):
        sums.narrow(-1, offset, column_count).add_(row)
    return sums
