"""Run-time type checks for the arguments of the top-level functions."""

import os
import reprlib
from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import cast

from gridfd.errors import InputError

type PathArgument = str | os.PathLike[str]


def check_type(name: str, value: object, expected: type | UnionType, description: str) -> None:
    """Raise `InputError` unless `value` is an instance of `expected`.

    Args:
        name: The parameter's name.
        value: The argument.
        expected: The accepted types.
        description: The accepted types in the message, such as "a path or a DataFrame".
    """
    if not isinstance(value, expected):
        excerpt = f" {reprlib.repr(value)}" if isinstance(value, str | bytes | int | float | list) else ""
        message = f"{name} must be {description}, got {type(value).__name__}{excerpt}"
        raise InputError(" ".join(message.split()))


def check_optional_strings(**arguments: object) -> None:
    """Raise `InputError` unless each argument is a string or None."""
    for name, value in arguments.items():
        check_type(name, value, str | None, "a string")


def check_optional_paths(**arguments: object) -> None:
    """Raise `InputError` unless each argument is a path or None."""
    for name, value in arguments.items():
        check_type(name, value, str | os.PathLike | None, "a path")


def check_optional_callbacks(**arguments: object) -> None:
    """Raise `InputError` unless each argument is callable or None."""
    for name, value in arguments.items():
        if not callable(value):
            check_type(name, value, NoneType, "callable")


def is_batch(value: object) -> bool:
    """Return whether `value` is an iterable of several inputs. A string, mapping or DataFrame is one."""
    # Duck typing avoids importing pandas.
    is_single_input = isinstance(value, str | bytes | Mapping) or hasattr(value, "columns")
    return isinstance(value, Iterable) and not is_single_input


def list_inputs[Item](
    name: str, value: Item | Iterable[Item], expected: type | UnionType, description: str
) -> list[Item]:
    """Return one input, or an iterable of inputs, as a list. The arguments are as for `check_type`."""
    if not is_batch(value):
        check_type(name, value, expected, description)
        return [cast(Item, value)]
    items = list(cast(Iterable[Item], value))
    for index, item in enumerate(items):
        check_type(f"{name}[{index}]", item, expected, description)
    return items
