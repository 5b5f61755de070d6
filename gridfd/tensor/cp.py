"""CP decomposition by alternating least squares, of a dense tensor or of the joint tensor of two matrices."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from gridfd.errors import InputError
from gridfd.tensor import validation
from gridfd.tensor.als import DenseAls, JointAls, MixedJointAls, compute_inverse_factor, compute_khatri_rao
from gridfd.tensor.chunks import solve_in_chunks
from gridfd.tensor.solver import check_stopping
from gridfd.tensor.validation import TensorLike, flatten_batch, normalize_scale, restore_batch


@torch.no_grad()
def cp_als(
    x: TensorLike,
    rank: int,
    *,
    batch_dims: int = 0,
    tol: float = 1e-6,
    max_iter: int = 100,
    init: Sequence[TensorLike] | None = None,
    seed: int = 0,
) -> list[Tensor]:
    """Approximate a tensor by a sum of `rank` outer products.

    Args:
        x: (*batch, *sizes), with two or more modes and without NaN.
        rank: the number of components. It may exceed the size of a mode.
        batch_dims: the number of leading axes that index independent problems.
        tol: an item stops when a sweep changes its relative error by less than this. 0 never stops early.
        max_iter: the maximum number of sweeps over the modes, at least 1.
        init: one initial factor per mode, (size, rank) or (*batch, size, rank). The first factor is
            overwritten before it is used.
        seed: generates the initial factors if `init` is None, identically for every item and device.

    Returns:
        One factor per mode, (*batch, size, rank). The last one contains the scale. The columns of the
        others have norm 1, or 0 for an unused component.

    Raises:
        InputError: an argument is invalid.
    """
    x = validation.to_float(x, "x")
    items = flatten_batch(x, batch_dims, "x")
    batch_shape = x.shape[:batch_dims]
    initial_factors = _initialize_factors(x, batch_shape, items.shape[1:], rank, init, seed)
    check_stopping(tol, max_iter, 1)

    def factorize_chunk(chunk: Tensor, *factors: Tensor) -> list[Tensor]:
        chunk, scale = normalize_scale(chunk, "x")
        return DenseAls(factors, chunk).fit_factors(scale, tol, max_iter)

    factors = solve_in_chunks(factorize_chunk, items, *initial_factors)
    return [restore_batch(factor, batch_shape) for factor in factors]


@torch.no_grad()
def joint_cp_als(
    s: TensorLike,
    c: TensorLike,
    rank: int,
    *,
    mixing: TensorLike | None = None,
    batch_dims: int = 0,
    tol: float = 1e-6,
    max_iter: int = 100,
    init: Sequence[TensorLike] | None = None,
    seed: int = 0,
) -> list[Tensor]:
    """Compute the iterates of `cp_als` for D[i, j, k] = s[k, i] * c[k, j] without forming D.

    Args:
        s: (*batch, K, I), without NaN.
        c: (*batch, K, J), without NaN.
        rank: the number of components.
        mixing: (*batch, groups, rows, sources), with K = groups * rows. If given, the first matrix is not
            formed either: each group of its rows is a linear combination of that group's sources, and `s`
            contains the sources, (*batch, groups * sources, I).
        batch_dims: as for `cp_als`.
        tol: as for `cp_als`.
        max_iter: as for `cp_als`.
        init: as for `cp_als`.
        seed: as for `cp_als`.

    Returns:
        A, (*batch, I, rank); B, (*batch, J, rank); and the code, (*batch, K, rank).

    Raises:
        InputError: an argument is invalid.
    """
    arrays = {"s": s, "c": c} if mixing is None else {"s": s, "c": c, "mixing": mixing}
    tensors = validation.to_common_float(arrays.values(), " and ".join(arrays))
    _check_joint_shapes(batch_dims, *(tuple(tensor.shape) for tensor in tensors))
    items = [flatten_batch(tensor, batch_dims, name) for name, tensor in zip(arrays, tensors, strict=True)]
    s, c = tensors[:2]
    batch_shape = s.shape[:batch_dims]
    sizes = (s.shape[-1], c.shape[-1], c.shape[-2])
    initial_factors = _initialize_factors(s, batch_shape, sizes, rank, init, seed)
    check_stopping(tol, max_iter, 1)
    solver_class = JointAls if mixing is None else MixedJointAls

    def factorize_chunk(a: Tensor, b: Tensor, code: Tensor, *chunks: Tensor) -> list[Tensor]:
        scaled, scales = zip(*map(normalize_scale, chunks, arrays, strict=True), strict=True)
        return solver_class([a, b, code], *scaled).fit_factors(reduce(torch.mul, scales), tol, max_iter)

    factors = solve_in_chunks(factorize_chunk, *initial_factors, *items)
    return [restore_batch(factor, batch_shape) for factor in factors]


def joint_cp_code(s: TensorLike, c: TensorLike, a: TensorLike, b: TensorLike) -> Tensor:
    """Compute the least-squares code (SA * CB)(A'A * B'B)^-1 of new rows, where * is elementwise.

    Args:
        s: (..., I). The code of a row that contains NaN is NaN.
        c: (..., J).
        a: (I, rank), or (*batch, I, rank) if `s` is (*batch, K, I).
        b: (J, rank), or (*batch, J, rank).

    Returns:
        (..., rank).

    Raises:
        InputError: the shapes do not match, or `a` or `b` is not finite.
    """
    s, c, a, b = validation.to_common_float([s, c, a, b], "s, c, a and b")
    _check_factors([a, b], "a and b")
    if (s.shape[-1:], c.shape[-1:]) != (a.shape[-2:-1], b.shape[-2:-1]):
        raise InputError(
            f"the last axes of s and c must have sizes {a.shape[-2]} and {b.shape[-2]} to match a and b, "
            f"got shapes {tuple(s.shape)} and {tuple(c.shape)}"
        )
    validation.check_broadcast([s.shape[:-1], c.shape[:-1]], "s and c")
    validation.check_broadcast([tensor.shape[:-2] for tensor in (s, c, a, b)], "s, c, a and b")
    gram = (a.mT @ a) * (b.mT @ b)
    if not gram.isfinite().all():
        raise InputError("a and b must be finite, got NaN or infinity")
    inverse_factor = compute_inverse_factor(gram.reshape(-1, *gram.shape[-2:])).reshape(gram.shape)
    return ((s @ a) * (c @ b)) @ inverse_factor.mT @ inverse_factor


def cp_to_tensor(factors: Sequence[TensorLike]) -> Tensor:
    """Reconstruct a tensor from its CP decomposition. The batch axes broadcast.

    Args:
        factors: one per mode, (*batch, size, rank).

    Returns:
        (*batch, *sizes).
    """
    matrices = validation.to_common_float(factors, "factors")
    _check_factors(matrices, "factors")
    unfolding = compute_khatri_rao([matrix.mT for matrix in matrices[:-1]]).mT @ matrices[-1].mT
    return unfolding.unflatten(-2, [matrix.shape[-2] for matrix in matrices[:-1]])


def _check_factors(factors: list[Tensor], name: str) -> None:
    shapes = [tuple(factor.shape) for factor in factors]
    if len(shapes) < 2 or any(len(shape) < 2 or shape[-1] != shapes[0][-1] for shape in shapes):
        raise InputError(f"{name} must be two or more of (*batch, size, rank) with one rank, got {shapes}")
    validation.check_broadcast([factor.shape[:-2] for factor in factors], name)


def _check_joint_shapes(batch_dims: int, s: tuple, c: tuple, mixing: tuple | None = None) -> None:
    """Validate the shapes of the arguments of `joint_cp_als`."""
    validation.check_integer(batch_dims, "batch_dims", 0)
    are_matrices = len(s) == len(c) == batch_dims + 2 and s[:-2] == c[:-2]
    if not are_matrices or (mixing is None and s[-2] != c[-2]):
        raise InputError(
            f"s and c must be (*batch, K, I) and (*batch, K, J) with batch_dims={batch_dims}, got {s} and {c}"
        )
    if mixing is None:
        return
    has_batch_shape = len(mixing) == batch_dims + 3 and mixing[:-3] == s[:-2]
    if not has_batch_shape or (mixing[-3] * mixing[-2], mixing[-3] * mixing[-1]) != (c[-2], s[-2]):
        raise InputError(
            f"mixing must be (*batch, groups, rows, sources), with groups * rows = {c[-2]} as in c "
            f"and groups * sources = {s[-2]} as in s, got {mixing}"
        )


def draw_initial_factors(sizes: Sequence[int], rank: int, seed: int = 0) -> list[Tensor]:
    """Draw the default initial factors of `cp_als` from the standard normal distribution.

    Args:
        sizes: the size of each mode.
        rank: the number of components.
        seed: the seed of the generator.

    Returns:
        One float32 factor per mode, (size, rank), on the CPU.
    """
    generator = torch.Generator().manual_seed(int(seed))
    return [torch.randn(size, rank, generator=generator, dtype=torch.float32) for size in sizes]


def _initialize_factors(
    x: Tensor, batch_shape: torch.Size, sizes: Sequence[int], rank: int, init: Sequence | None, seed: int
) -> list[Tensor]:
    """Return validated initial factors, (items, rank, size), with the dtype and device of `x`."""
    validation.check_integer(rank, "rank", 1)
    validation.check_integer(seed, "seed", 0, 2**64 - 1)
    if init is None:
        init = draw_initial_factors(sizes, rank, seed)
    if len(init) != len(sizes):
        raise InputError(f"init must have one factor for each of {len(sizes)} modes, got {len(init)}")
    factors = []
    for mode, size in enumerate(sizes):
        factor = validation.to_float(init[mode], "init").to(x.dtype)
        shape = (*batch_shape, size, rank)
        if factor.shape not in (shape, shape[-2:]):
            raise InputError(f"init[{mode}] must have shape {shape}, got {tuple(factor.shape)}")
        if not factor.isfinite().all():
            raise InputError(f"init[{mode}] must be finite, got NaN or infinity")
        factor, _ = normalize_scale(factor.reshape(-1, size, rank), "init")
        factors.append(factor.to(x.device).mT.expand(batch_shape.numel(), rank, size))
    return factors
