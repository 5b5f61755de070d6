"""Low-rank tensor completion: HaLRTC and its truncated variant, LRTC-TNN."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import torch
from torch import Tensor

from gridfd.errors import InputError
from gridfd.tensor import validation
from gridfd.tensor.chunks import solve_in_chunks
from gridfd.tensor.modes import compute_energy, diagonalize_gram, fold_mode
from gridfd.tensor.solver import IterativeSolver, check_stopping

_SIMD_WIDTH = 8  # floats per vector register
_MIN_FLOPS_FOR_RANK_CHECK = 2**21  # for smaller products, computing the rank costs more than it saves
_LOW_RANK_RATIO = 3  # two thin products beat one square product if the rank is this factor below the size


@torch.no_grad()
def halrtc(
    x: validation.TensorLike,
    *,
    batch_dims: int = 0,
    alpha: Sequence[float] | None = None,
    rho: float | None = None,
    rho_growth: float = 1.05,
    truncation: float = 0.0,
    tol: float = 1e-4,
    max_iter: int = 200,
) -> Tensor:
    """Impute missing values by minimizing the weighted sum of the nuclear norms of the unfoldings.

    Args:
        x: (*batch, *sizes), with two or more modes. Missing values are NaN.
        batch_dims: the number of leading axes that index independent problems.
        alpha: one weight per mode. A mode with weight 0 is skipped. By default, the modes of size
            greater than 1 have equal weights that sum to 1.
        rho: the initial ADMM penalty, in 1 / (units of `x`). By default, sum(alpha) divided by the norm
            of each item's observed values.
        rho_growth: multiplies the penalty before each iteration.
        truncation: the fraction of each unfolding's singular values, rounded up, that is not penalized.
        tol: an item stops when the norm of its update is below this fraction of the norm of its observed
            values. 0 never stops early.
        max_iter: the maximum number of iterations.

    Returns:
        (*batch, *sizes), with the observed values unchanged. An item without any becomes zeros.

    Raises:
        InputError: an argument is invalid, or `x` contains infinity.
    """
    x = validation.to_float(x, "x")
    items = validation.flatten_batch(x, batch_dims, "x")
    weights = _get_mode_weights(alpha, items.shape[1:])
    if rho is not None and not (isinstance(rho, Real) and 0 < rho < math.inf):
        raise InputError(f"rho must be a positive, finite number or None, got {rho!r}")
    validation.check_number(rho_growth, "rho_growth", 1)
    validation.check_number(truncation, "truncation", 0, upper_bound=1)
    check_stopping(tol, max_iter)

    # With the largest and the skipped modes last, unfolding copies long contiguous runs, or nothing.
    modes = sorted(range(items.ndim - 1), key=lambda mode: (mode not in weights, items.shape[mode + 1]))
    axes = [mode + 1 for mode in modes]
    sorted_weights = [weights[mode] for mode in modes if mode in weights]

    def complete_chunk(chunk: Tensor) -> list[Tensor]:
        observed = chunk.permute(0, *axes).contiguous()
        is_missing = observed.isnan()
        unscaled = observed.nan_to_num(0.0, math.inf, -math.inf)
        filled, scale = validation.normalize_scale(unscaled, "x")
        gains = is_missing.to(x.dtype).div_(-len(weights))
        energy = compute_energy(filled)
        # Skip complete items, and those whose observed values are all zero: their solution is zero.
        active = ((gains.flatten(1).amin(1) < 0) & (energy > 0)).nonzero()[:, 0]
        if len(active):
            rows = slice(None) if len(active) == len(chunk) else active
            inverse_rho = energy.sqrt() / sum(sorted_weights) if rho is None else 1 / (rho * scale.double())
            thresholds = torch.stack([weight * inverse_rho[rows] for weight in sorted_weights], 1)
            solver = _AdmmSolver(filled[rows], gains[rows], energy[rows], thresholds, rho_growth, truncation)
            (filled[rows],) = solver.solve_items(tol, max_iter)
        if filled is not unscaled:
            filled = torch.where(is_missing, filled * validation.align_items(scale, filled), observed)
        return [filled.movedim(list(range(1, filled.ndim)), axes)]

    return solve_in_chunks(complete_chunk, items)[0].view(x.shape)


def _get_mode_weights(alpha: Sequence[float] | None, sizes: torch.Size) -> dict[int, float]:
    """Return the positive weights by mode."""
    if alpha is None:
        # The nuclear norm of a single row would only shrink the missing values towards zero.
        modes = [mode for mode, size in enumerate(sizes) if size > 1] or [0]
        return dict.fromkeys(modes, 1 / len(modes))
    weights = validation.to_float(alpha, "alpha")
    if weights.shape != (len(sizes),):
        raise InputError(f"alpha must have one weight for each of {len(sizes)} modes, got {weights.tolist()}")
    if not (weights.isfinite().all() and weights.min() >= 0 and weights.max() > 0):
        raise InputError(f"alpha must be finite, non-negative and not all zero, got {weights.tolist()}")
    return {mode: weight for mode, weight in enumerate(weights.tolist()) if weight > 0}


class _Unfolding:
    """Buffers for a tensor `z` and its `shrinkage`, laid out so that their unfoldings are views.

    `z_matrix` and `shrinkage_matrix` are those unfoldings, transposed if necessary to be wide.
    """

    def __init__(self, x: Tensor, mode: int, truncation: float) -> None:
        mode_size = x.shape[mode + 1]
        other_size = x.shape[1:].numel() // mode_size
        self.row_count, column_count = sorted((mode_size, other_size))
        is_wide = mode_size <= other_size
        # The last mode's unfolding is the transpose of the tensor's memory layout.
        self.is_column_major = is_wide == (mode == x.ndim - 2)

        def allocate_matrix(row_count: int) -> Tensor:
            if self.is_column_major:
                return x.new_zeros(len(x), column_count, row_count).mT
            return x.new_zeros(len(x), row_count, column_count)

        # A Gram matrix with 32 columns takes a third less time than one with 30, so pad with zero rows.
        padding = -self.row_count % _SIMD_WIDTH
        padded = allocate_matrix(self.row_count + (padding if padding * _SIMD_WIDTH <= self.row_count else 0))
        self.z_matrix = padded[:, : self.row_count]
        self.padded_transpose = padded.mT
        self.shrinkage_matrix = allocate_matrix(self.row_count)
        self.z = fold_mode(self.z_matrix if is_wide else self.z_matrix.mT, mode, x)
        self.shrinkage = fold_mode(self.shrinkage_matrix if is_wide else self.shrinkage_matrix.mT, mode, x)
        # Rounding first prevents 0.07 * 100 from being rounded up to 8.
        self.unpenalized_count = math.ceil(round(truncation * self.row_count, 9))
        # On a GPU, synchronizing to read the rank would cost more than it saves.
        self.checks_rank = x.is_cpu and x.numel() * self.row_count >= _MIN_FLOPS_FOR_RANK_CHECK

    def update_shrinkage(self, squared_threshold: Tensor) -> None:
        """Set `shrinkage` to z - SVT(z), where SVT soft-thresholds the singular values."""
        row_count = self.row_count
        gram = self.z_matrix.bmm(self.padded_transpose).narrow(2, 0, row_count)
        eigenvalues, vectors = diagonalize_gram(gram)
        removed_fractions = eigenvalues.div_(squared_threshold).clamp_min_(1).rsqrt_()
        if self.unpenalized_count:
            # An unpenalized value below the threshold is still removed, so that the rank grows gradually.
            removed_fractions[:, -self.unpenalized_count :].floor_()
        rank = int((removed_fractions.amin(0) < 1).sum()) if self.checks_rank else row_count
        if _LOW_RANK_RATIO * rank < row_count:
            basis = vectors[..., row_count - rank :]
            left = basis * (removed_fractions[:, None, row_count - rank :] - 1)
            right, beta = basis.mT.bmm(self.z_matrix), 1
            self.shrinkage_matrix.copy_(self.z_matrix)
        else:
            left = (vectors * removed_fractions.unsqueeze(1)).bmm(vectors.mT)
            right, beta = self.z_matrix, 0
        if self.is_column_major:  # write the product in memory order
            self.shrinkage_matrix.mT.baddbmm_(right.mT, left.mT, beta=beta)
        else:
            self.shrinkage_matrix.baddbmm_(left, right, beta=beta)


@dataclass(eq=False)
class _AdmmSolver(IterativeSolver):
    """HaLRTC in scaled form: each multiplier Y is represented as Y / rho, which cannot overflow.

    With Z = X + Y / rho and R the shrinkage of Z, the low-rank auxiliary variable is M = Z - R. An
    iteration adds -mean(R) to the missing entries of X, and sets Y / rho to R plus that update.

    Args:
        x: (items, *sizes), with zeros at the missing entries.
        gains: maps the total shrinkage to the update: -1 / modes at the missing entries, 0 elsewhere.
        energy: the squared norm of the observed values, (items,).
        thresholds: alpha / rho for the leading modes, (items, modes).
        rho_growth: as for `halrtc`.
        truncation: as for `halrtc`.
    """

    x: Tensor
    gains: Tensor
    energy: Tensor
    thresholds: Tensor
    rho_growth: float
    truncation: float

    def __post_init__(self) -> None:
        self.update = torch.zeros_like(self.x)
        self.thresholds = self.thresholds[..., None]
        self.decay = 1 / self.rho_growth
        self.unfoldings = self._allocate_unfoldings()

    def _allocate_unfoldings(self) -> tuple[_Unfolding, ...]:
        return tuple(_Unfolding(self.x, mode, self.truncation) for mode in range(self.thresholds.shape[1]))

    def run_iteration(self) -> None:
        squared_thresholds = self.thresholds.mul_(self.decay).square().to(self.x.dtype)
        squared_thresholds.clamp_min_(torch.finfo(self.x.dtype).tiny)
        extrapolated = torch.add(self.x, self.update, alpha=self.decay, out=self.update)
        for unfolding, squared_threshold in zip(self.unfoldings, squared_thresholds.unbind(1), strict=True):
            torch.add(extrapolated, unfolding.shrinkage, alpha=self.decay, out=unfolding.z)
            unfolding.update_shrinkage(squared_threshold)
        total_shrinkage = self.unfoldings[0].shrinkage
        for unfolding in self.unfoldings[1:]:
            total_shrinkage = torch.add(total_shrinkage, unfolding.shrinkage, out=self.update)
        self.x += torch.mul(total_shrinkage, self.gains, out=self.update)

    def check_convergence(self, tol: float) -> Tensor:
        is_converged = compute_energy(self.update) < tol**2 * self.energy
        if is_converged.any():
            # X is also stationary while the thresholds exceed all singular values, so the relative
            # primal residual X - M must be below sqrt(tol) too.
            for unfolding in self.unfoldings:
                residual = (self.x - unfolding.z).add_(unfolding.shrinkage)
                is_converged &= compute_energy(residual) < tol * self.energy
        return is_converged

    def select_items(self, indices: Tensor) -> None:
        super().select_items(indices)
        previous_unfoldings = self.unfoldings
        self.unfoldings = self._allocate_unfoldings()
        for previous, unfolding in zip(previous_unfoldings, self.unfoldings, strict=True):
            unfolding.shrinkage_matrix.copy_(previous.shrinkage_matrix[indices])

    def get_estimate(self) -> list[Tensor]:
        return [self.x]
