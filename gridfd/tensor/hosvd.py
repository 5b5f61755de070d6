"""Tucker decomposition: the higher-order SVD (HOSVD), refined by higher-order orthogonal iteration (HOOI)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gridfd.errors import InputError
from gridfd.tensor import validation
from gridfd.tensor.chunks import solve_in_chunks
from gridfd.tensor.modes import compute_energy, diagonalize_gram, multiply_mode, unfold_mode
from gridfd.tensor.solver import DecompositionSolver, check_stopping
from gridfd.tensor.validation import TensorLike, flatten_batch, restore_batch


@torch.no_grad()
def tucker(
    x: TensorLike, ranks: Sequence[int | None], *, batch_dims: int = 0, tol: float = 1e-6, max_iter: int = 25
) -> tuple[Tensor, list[Tensor]]:
    """Compute the Tucker decomposition, with orthonormal factors.

    Args:
        x: (*batch, *sizes), with two or more modes and without NaN.
        ranks: one per mode, from 1 to its size. None leaves a mode uncompressed, with an identity factor.
        batch_dims: the number of leading axes that index independent problems.
        tol: an item stops when a sweep changes its relative error by less than this. 0 never stops early.
        max_iter: the maximum number of HOOI sweeps. 0 gives the HOSVD.

    Returns:
        The core, (*batch, *ranks), and one factor per mode, (*batch, size, rank).

    Raises:
        InputError: an argument is invalid.
    """
    x = validation.to_float(x, "x")
    items = flatten_batch(x, batch_dims, "x")
    sizes = items.shape[1:]
    if not hasattr(ranks, "__len__") or len(ranks) != len(sizes):
        raise InputError(f"ranks must have one entry for each of {len(sizes)} modes, got {ranks!r}")
    for mode, size in enumerate(sizes):
        if ranks[mode] is not None:
            validation.check_integer(ranks[mode], f"ranks[{mode}]", 1, size)
    check_stopping(tol, max_iter)

    def decompose_chunk(chunk: Tensor) -> list[Tensor]:
        chunk, scale = validation.normalize_scale(chunk, "x")
        core, *factors = _HooiSolver(chunk, ranks).solve_items(tol, max_iter)
        return [core * validation.align_items(scale, core), *factors]

    results = solve_in_chunks(decompose_chunk, items)
    core, *factors = (restore_batch(result, x.shape[:batch_dims]) for result in results)
    return core, factors


def tucker_to_tensor(core: TensorLike, factors: Sequence[TensorLike]) -> Tensor:
    """Reconstruct a tensor from its Tucker decomposition. The batch axes broadcast.

    Args:
        core: (*batch, *ranks).
        factors: one per mode, (*batch, size, rank).

    Returns:
        (*batch, *sizes).
    """
    x, *matrices = validation.to_common_float([core, *factors], "core and factors")
    batch_dims = x.ndim - len(matrices)
    ranks = [matrix.shape[-1] for matrix in matrices if matrix.ndim >= 2]
    if batch_dims < 0 or ranks != list(x.shape[batch_dims:]):
        shapes = [tuple(matrix.shape) for matrix in matrices]
        raise InputError(f"factors of shapes {shapes} do not match core of shape {tuple(x.shape)}")
    batch_shapes = [x.shape[:batch_dims], *(matrix.shape[:-2] for matrix in matrices)]
    batch_shape = validation.check_broadcast(batch_shapes, "core and factors")
    x = flatten_batch(x.expand(*batch_shape, *ranks), len(batch_shape), "core")
    for mode, matrix in enumerate(matrices):
        matrix = flatten_batch(matrix.expand(*batch_shape, -1, -1), len(batch_shape), f"factors[{mode}]")
        x = multiply_mode(matrix, x, mode)
    return restore_batch(x, batch_shape)


def _compute_basis(x: Tensor, mode: int, rank: int | None) -> Tensor:
    """Return the leading left singular vectors of an unfolding, or the identity if `rank` is None."""
    if rank is None:
        return torch.eye(x.shape[mode + 1], dtype=x.dtype, device=x.device).expand(len(x), -1, -1)
    matrices = unfold_mode(x, mode)
    if rank <= matrices.shape[2] < matrices.shape[1]:
        vectors = torch.linalg.svd(matrices, full_matrices=False).U[..., :rank]
    else:
        _, eigenvectors = diagonalize_gram(matrices @ matrices.mT)
        vectors = eigenvectors[..., -rank:].flip(-1)
    # Signs are arbitrary and differ between devices, so make each vector's largest entry positive.
    return vectors * vectors.gather(1, vectors.abs().argmax(1, keepdim=True)).sign()


class _HooiSolver(DecompositionSolver):
    """HOOI, initialized with the HOSVD."""

    def __init__(self, x: Tensor, ranks: Sequence[int | None]) -> None:
        super().__init__(compute_energy(x))
        self.x = x
        sizes = x.shape[1:]
        self.factors = [_compute_basis(x, mode, rank) for mode, rank in enumerate(ranks)]
        self.projected_modes = tuple(mode for mode, rank in enumerate(ranks) if rank is not None)
        # A full-rank mode is only rotated, which changes neither the fit nor the other factors.
        self.truncated_modes = tuple(mode for mode in self.projected_modes if ranks[mode] != sizes[mode])

    def _project_modes(self, modes: Sequence[int]) -> Tensor:
        x = self.x
        for mode in modes:
            x = multiply_mode(self.factors[mode].mT, x, mode)
        return x

    def run_iteration(self) -> None:
        if len(self.truncated_modes) < 2:
            return  # the HOSVD is already optimal
        for mode in self.truncated_modes:
            projection = self._project_modes([other for other in self.truncated_modes if other != mode])
            self.factors[mode] = _compute_basis(projection, mode, self.factors[mode].shape[2])

    def compute_explained_energy(self) -> Tensor:
        return compute_energy(self._project_modes(self.truncated_modes))

    def get_estimate(self) -> list[Tensor]:
        return [self._project_modes(self.projected_modes), *self.factors]
