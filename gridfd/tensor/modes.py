"""Multilinear algebra on batches of tensors, (items, *sizes). Mode 0 is the first axis after the items."""

import torch
from torch import Tensor


def unfold_mode(x: Tensor, mode: int) -> Tensor:
    """Return the unfolding of each item, which is a view for the first and the last mode.

    Args:
        x: (items, *sizes).
        mode: the mode that becomes the rows.

    Returns:
        (items, sizes[mode], product of the other sizes).
    """
    return x.movedim(mode + 1, 1).flatten(2)


def fold_mode(matrices: Tensor, mode: int, reference: Tensor) -> Tensor:
    """Invert `unfold_mode`.

    Args:
        matrices: (items, rows, product of the other sizes). `rows` becomes the size of `mode`.
        mode: the mode along which the tensor was unfolded.
        reference: provides the sizes of the other modes, (items, *sizes).
    """
    other_sizes = reference.shape[1 : mode + 1] + reference.shape[mode + 2 :]
    return matrices.unflatten(2, other_sizes).movedim(1, mode + 1)


def multiply_mode(matrices: Tensor, x: Tensor, mode: int) -> Tensor:
    """Return the mode-n product of each item with its matrix.

    Args:
        matrices: (items, new size, sizes[mode]).
        x: (items, *sizes).
        mode: the mode to contract.
    """
    if mode == x.ndim - 2:
        # Multiplying from the right preserves the memory layout of x.
        rows = x.reshape(len(x), x.shape[1:-1].numel(), x.shape[-1])
        return (rows @ matrices.mT).unflatten(1, x.shape[1:-1])
    return fold_mode(matrices @ unfold_mode(x, mode), mode, x)


def diagonalize_gram(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Return the ascending eigenvalues and the eigenvectors of `gram`, (..., n, n), which is overwritten."""
    # On a sparse low-rank matrix, LAPACK underflows at the zero eigenvalues and fails to converge.
    # Shifting the spectrum by one rounding error prevents that and preserves the eigenvectors.
    diagonal = gram.diagonal(0, -2, -1)
    eps = torch.finfo(gram.dtype).eps
    largest = diagonal.amax(-1, keepdim=True)
    diagonal.add_(largest, alpha=eps)
    eigenvalues, eigenvectors = torch.linalg.eigh(gram)
    return eigenvalues.sub_(largest, alpha=eps), eigenvectors


def compute_energy(x: Tensor) -> Tensor:
    """Return the energy (the squared Frobenius norm) of each item of `x`, shape (items,)."""
    return x.square().sum(dim=tuple(range(1, x.ndim)))
