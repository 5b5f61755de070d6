"""Argument validation, and conversion to the solvers' input: floating point, one batch axis, safe scale."""

import math
from collections.abc import Iterable
from functools import reduce
from numbers import Integral, Real

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gridfd.errors import InputError

type TensorLike = Tensor | ArrayLike

_MAX_UNSCALED_PEAK = 1e3  # within this factor of 1, products of squares stay in the range of float32


def to_tensor(x: TensorLike, name: str) -> Tensor:
    """Convert an array to a tensor.

    Args:
        x: a tensor, which is returned unchanged, or anything that NumPy converts to a numeric array.
        name: the parameter name for error messages.
    """
    if isinstance(x, Tensor):
        return x
    try:
        array = np.asarray(x)
        # Copy, because torch rejects read-only, negatively strided and byte-swapped arrays.
        return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers, got {type(x).__name__}") from error


def to_float(x: TensorLike, name: str) -> Tensor:
    """Convert a real array to a float32 or float64 tensor.

    Args:
        x: types of up to 16 bits become float32, and wider integers become float64.
        name: the parameter name for error messages.
    """
    x = to_tensor(x, name)
    if x.is_complex():
        raise InputError(f"{name} must be real, got {x.dtype}")
    if x.element_size() <= 2:
        return x.float()
    return x if x.is_floating_point() else x.double()


def to_common_float(arrays: Iterable[TensorLike], name: str) -> list[Tensor]:
    """Convert real arrays to tensors of their widest floating-point dtype.

    Args:
        arrays: all on one device.
        name: the parameter names for error messages.
    """
    tensors = [to_float(array, name) for array in arrays]
    devices = [str(tensor.device) for tensor in tensors]
    if len(set(devices)) > 1:
        raise InputError(f"{name} must be on one device, got {devices}")
    dtype = reduce(torch.promote_types, (tensor.dtype for tensor in tensors), torch.float32)
    return [tensor.to(dtype) for tensor in tensors]


def check_integer(value: object, name: str, minimum: int, maximum: float = math.inf) -> None:
    """Raise `InputError` unless `value` is an integer within the limits.

    Args:
        value: the argument to check.
        name: the parameter name for error messages.
        minimum: the smallest valid value.
        maximum: the largest valid value.
    """
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        limits = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise InputError(f"{name} must be an integer {limits}, got {value!r}")


def check_number(value: object, name: str, minimum: float, upper_bound: float = math.inf) -> None:
    """Raise `InputError` unless `value` is a real number within the limits.

    Args:
        value: the argument to check.
        name: the parameter name for error messages.
        minimum: the smallest valid value.
        upper_bound: the exclusive upper limit.
    """
    if not isinstance(value, Real) or not minimum <= float(value) < upper_bound:
        raise InputError(f"{name} must be a number in [{minimum:g}, {upper_bound:g}), got {value!r}")


def check_broadcast(shapes: Iterable[torch.Size], name: str) -> torch.Size:
    """Return the broadcast shape, or raise `InputError` if there is none.

    Args:
        shapes: the shapes of the leading axes of several arguments.
        name: the parameter names for error messages.
    """
    leading_shapes = [tuple(shape) for shape in shapes]
    try:
        return torch.Size(np.broadcast_shapes(*leading_shapes))
    except ValueError as error:
        raise InputError(f"the leading axes of {name} must broadcast, got {leading_shapes}") from error


def flatten_batch(x: Tensor, batch_dims: int, name: str) -> Tensor:
    """Reshape (*batch, *sizes) to (items, *sizes).

    Args:
        x: must have two or more non-empty modes after the batch axes.
        batch_dims: the number of batch axes.
        name: the parameter name for error messages.
    """
    check_integer(batch_dims, "batch_dims", 0)
    sizes = x.shape[batch_dims:]
    if len(sizes) < 2 or 0 in sizes:
        raise InputError(
            f"{name} must have two or more modes, none empty, after batch_dims={batch_dims} axes, "
            f"got shape {tuple(x.shape)}"
        )
    return x.reshape(x.shape[:batch_dims].numel(), *sizes)


def restore_batch(items: Tensor, batch_shape: torch.Size) -> Tensor:
    """Invert `flatten_batch`.

    Args:
        items: (items, *sizes).
        batch_shape: the original batch axes.

    Returns:
        (*batch_shape, *sizes).
    """
    return items.reshape(*batch_shape, *items.shape[1:])


def align_items(values: Tensor, reference: Tensor) -> Tensor:
    """Reshape one value per item to (items, 1, ..., 1).

    Args:
        values: (items,).
        reference: the tensor against which the result must broadcast, (items, *sizes).
    """
    return values.reshape(-1, *[1] * (reference.ndim - 1))


def normalize_scale(items: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """Divide each item by its largest magnitude if that is far from 1, to prevent overflow and underflow.

    Args:
        items: (items, *sizes).
        name: the parameter name for error messages.

    Returns:
        The scaled items, which may be `items` itself, and the divisors, (items,).

    Raises:
        InputError: `items` contains NaN or infinity.
    """
    modes = tuple(range(1, items.ndim))
    peaks = torch.maximum(items.amax(modes), -items.amin(modes))
    is_safe = (peaks.clamp(1 / _MAX_UNSCALED_PEAK, _MAX_UNSCALED_PEAK) == peaks) | (peaks == 0)
    divisors = peaks.masked_fill(is_safe, 1)
    if is_safe.all():
        return items, divisors
    if peaks.isnan().any():
        raise InputError(f"{name} contains NaN; impute missing values first, for example with halrtc")
    if peaks.isinf().any():
        raise InputError(f"{name} contains infinite values")
    return items / align_items(divisors, items), divisors
