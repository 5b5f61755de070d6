"""Alternating least squares (ALS) solvers for CP, on a chunk of validated and scaled items.

MTTKRP is the matricized tensor times Khatri-Rao product: the data contracted with all factors but one.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from gridfd.tensor.modes import compute_energy, diagonalize_gram, unfold_mode
from gridfd.tensor.solver import DecompositionSolver
from gridfd.tensor.validation import align_items

_EIGENVALUE_CUTOFF = 4  # in machine epsilons times the largest eigenvalue; smaller ones count as zero
_CHOLESKY_MARGIN = 16  # Cholesky is used while the condition number is this factor below 1 / epsilon


def compute_khatri_rao(factors: list[Tensor]) -> Tensor:
    """Return the Khatri-Rao product, (..., rank, product of sizes), of `factors`, each (..., rank, size)."""
    return reduce(lambda left, right: (left[..., :, None] * right[..., None, :]).flatten(-2), factors)


def compute_inverse_factor(gram: Tensor) -> Tensor:
    """Return H such that H'H is a pseudo-inverse of `gram`. Both are (items, rank, rank).

    Applying H and then H' confines the rounding error of an ill-conditioned direction to that direction.
    Forming H'H first would spread the error over the whole solution.
    """
    rank = gram.shape[-1]
    lower, error_codes = torch.linalg.cholesky_ex(gram)
    identity = torch.eye(rank, dtype=gram.dtype, device=gram.device)
    factor = torch.linalg.solve_triangular(lower, identity, upper=False)
    # With `gram` scaled to a unit diagonal, rank * the trace of its inverse bounds the condition number.
    trace = factor.square().mul_(gram.diagonal(0, 1, 2).unsqueeze(1)).sum((1, 2))
    max_trace = 1 / (_CHOLESKY_MARGIN * rank * torch.finfo(gram.dtype).eps)
    is_well_conditioned = trace.masked_fill_(error_codes.bool(), torch.inf) < max_trace
    if is_well_conditioned.all():
        return factor
    ill_conditioned = (~is_well_conditioned).nonzero()[:, 0]
    return factor.index_copy(0, ill_conditioned, _compute_pseudo_inverse_factor(gram[ill_conditioned]))


def _compute_pseudo_inverse_factor(gram: Tensor) -> Tensor:
    diagonal = gram.diagonal(0, 1, 2)
    # Scaling to a unit diagonal distinguishes a small component from a linearly dependent one.
    scale = diagonal.rsqrt().where(diagonal > 0, 0)[..., None]
    eigenvalues, eigenvectors = diagonalize_gram(gram * scale * scale.mT)
    cutoff = eigenvalues[..., -1:] * torch.finfo(gram.dtype).eps * _EIGENVALUE_CUTOFF
    inverse_roots = eigenvalues.rsqrt().where(eigenvalues > cutoff, 0)
    return (scale * eigenvectors * inverse_roots[..., None, :]).mT


def _exclude_mode(tensors: list[Tensor], mode: int) -> list[Tensor]:
    return tensors[:mode] + tensors[mode + 1 :]


class _AlsSolver(DecompositionSolver):
    """The sweep over the modes. Factors are stored as (items, rank, size), which multiplies faster."""

    def __init__(self, initial_factors: Sequence[Tensor], energy: Tensor) -> None:
        super().__init__(energy)
        # Factors are updated in place, because allocating a large one costs as much as computing it.
        self.factors = [factor.clone(memory_format=torch.contiguous_format) for factor in initial_factors]
        self.scratch = [torch.empty_like(factor) for factor in self.factors]
        self.grams = [factor @ factor.mT for factor in self.factors]

    @abstractmethod
    def compute_mttkrp(self, mode: int) -> Tensor:
        """Return the MTTKRP of `mode`, (items, rank, size). It is called for the modes in order."""

    def run_iteration(self) -> None:
        for mode, factor in enumerate(self.factors):
            self.mttkrp = self.compute_mttkrp(mode)
            inverse_factor = compute_inverse_factor(reduce(torch.mul, _exclude_mode(self.grams, mode)))
            torch.bmm(inverse_factor, self.mttkrp, out=self.scratch[mode])
            torch.bmm(inverse_factor.mT, self.scratch[mode], out=factor)
            if mode < len(self.factors) - 1:
                norms = torch.linalg.vector_norm(factor, dim=2, keepdim=True)
                factor /= norms.masked_fill_(norms == 0, 1)
            self.grams[mode] = factor.bmm(factor.mT)

    def compute_explained_energy(self) -> Tensor:
        # After a least-squares step, the model's inner product with the data equals its squared norm.
        return torch.mul(self.mttkrp, self.factors[-1], out=self.scratch[-1]).sum((1, 2))

    def get_estimate(self) -> list[Tensor]:
        return [factor.mT for factor in self.factors]

    def fit_factors(self, scale: Tensor, tol: float, max_iter: int) -> list[Tensor]:
        """Run the solver and return the factors, each (items, size, rank).

        Args:
            scale: the data's original scale, (items,), which multiplies the last factor.
            tol: the convergence threshold for the change in relative error.
            max_iter: the maximum number of sweeps.
        """
        factors = self.solve_items(tol, max_iter)
        factors[-1].mul_(align_items(scale, factors[-1]))
        return factors


class DenseAls(_AlsSolver):
    """ALS for a dense tensor, with a two-leaf dimension tree.

    The modes are split into two groups. While one is updated, the other's factors are constant, so a
    sweep needs two products with the data for any number of modes, and never copies it.

    Args:
        initial_factors: one per mode, (items, rank, size).
        x: (items, *sizes).
    """

    def __init__(self, initial_factors: Sequence[Tensor], x: Tensor) -> None:
        super().__init__(initial_factors, compute_energy(x))
        sizes = x.shape[1:]
        self.split = min(range(1, len(sizes)), key=lambda mode: sizes[:mode].numel() + sizes[mode:].numel())
        self.x = x.reshape(len(x), sizes[: self.split].numel(), sizes[self.split :].numel())

    def compute_mttkrp(self, mode: int) -> Tensor:
        left, right = self.factors[: self.split], self.factors[self.split :]
        if mode == 0:
            self.partial_mttkrp = compute_khatri_rao(right).bmm(self.x.mT)
        elif mode == self.split:
            self.partial_mttkrp = compute_khatri_rao(left).bmm(self.x)
        group, index = (left, mode) if mode < self.split else (right, mode - self.split)
        if len(group) == 1:
            return self.partial_mttkrp
        components = self.partial_mttkrp.flatten(0, 1).unflatten(1, [factor.shape[2] for factor in group])
        weights = compute_khatri_rao(_exclude_mode(group, index)).flatten(0, 1)
        return (unfold_mode(components, index) * weights[:, None]).sum(2).view(self.factors[mode].shape)


class JointAls(_AlsSolver):
    """ALS for D[i, j, k] = s[k, i] * c[k, j].

    Each slice of D has rank 1, so an MTTKRP costs K (I + J) operations per component instead of K I J.

    Args:
        initial_factors: A, B and the code, each (items, rank, size).
        s: (items, K, I).
        c: (items, K, J).
    """

    def __init__(self, initial_factors: Sequence[Tensor], s: Tensor, c: Tensor) -> None:
        self.s, self.c = s, c
        super().__init__(initial_factors, (self._compute_row_energies() * c.norm(dim=2).square()).sum(1))
        self.sa = torch.empty_like(self.factors[2])  # (S A)'
        self.cb = self.factors[1].bmm(c.mT)  # (C B)'

    def _compute_row_energies(self) -> Tensor:
        """Return the squared norm of each row of S, (items, K)."""
        return self.s.norm(dim=2).square()

    def _update_sa(self, a: Tensor) -> None:
        """Set `sa` to a @ S', for `a` of shape (items, rank, I)."""
        torch.bmm(a, self.s.mT, out=self.sa)

    def _combine_rows(self, weights: Tensor) -> Tensor:
        """Return weights @ S, for `weights` of shape (items, rank, K)."""
        return weights.bmm(self.s)

    def compute_mttkrp(self, mode: int) -> Tensor:
        # SA and CB are each computed once per sweep, directly after their factor has changed.
        a, b, code = self.factors
        if mode == 0:
            return self._combine_rows(self.cb.mul_(code))
        if mode == 1:
            self._update_sa(a)
            return torch.mul(self.sa, code, out=self.cb).bmm(self.c)
        return self.sa.mul_(torch.bmm(b, self.c.mT, out=self.cb))


class MixedJointAls(JointAls):
    """`JointAls` for S = block_diagonal(mixing) @ s, without forming S.

    Args:
        initial_factors: A, B and the code, each (items, rank, size).
        s: the sources, (items, groups * sources, I).
        c: (items, groups * rows, J).
        mixing: (items, groups, rows, sources).
    """

    def __init__(self, initial_factors: Sequence[Tensor], s: Tensor, c: Tensor, mixing: Tensor) -> None:
        self.mixing = mixing
        super().__init__(initial_factors, s, c)
        self.grouped_sa = self._split_groups(self.cb).clone(memory_format=torch.contiguous_format)

    def _split_groups(self, matrices: Tensor) -> Tensor:
        """Reshape (items, n, groups * size) to (items, groups, n, size)."""
        group_count = self.mixing.shape[1]
        return matrices.unflatten(2, (group_count, matrices.shape[2] // group_count)).transpose(1, 2)

    def _compute_row_energies(self) -> Tensor:
        sources = self._split_groups(self.s.mT)
        return (self.mixing @ (sources.mT @ sources)).mul_(self.mixing).sum(3).flatten(1)

    def _update_sa(self, a: Tensor) -> None:
        torch.matmul(self._split_groups(a.bmm(self.s.mT)).contiguous(), self.mixing.mT, out=self.grouped_sa)
        self._split_groups(self.sa).copy_(self.grouped_sa)

    def _combine_rows(self, weights: Tensor) -> Tensor:
        return super()._combine_rows((self._split_groups(weights) @ self.mixing).transpose(1, 2).flatten(2))
