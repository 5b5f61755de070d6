"""SHA-256 digests of tensors, settings, classes and plain values."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from gridfd.utils.user_code import digest_user_code, has_source_file


def compute_fingerprint(*values: Any) -> str:
    """Return a hexadecimal digest of the content of `values`. Model files store it, so it must be stable."""
    digest = hashlib.sha256()
    for chunk in _serialize_value(values):
        digest.update(chunk)
    return digest.hexdigest()


def compute_code_digest(*values: Any) -> str:
    """Return a hexadecimal digest of gridfd's source code and the content of `values`."""
    return compute_fingerprint(_digest_package_source(), *values)


@cache
def _digest_package_source() -> bytes:
    source_paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in source_paths)).digest()


def _serialize_value(value: Any) -> Iterator[bytes]:
    if isinstance(value, torch.Tensor):
        yield from _serialize_value(value.numpy(force=True))
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield value.tobytes()
    elif isinstance(value, BaseModel):
        yield from _serialize_value([type(value), dict(value)])
    elif isinstance(value, partial):
        yield from _serialize_value([value.func, value.args, value.keywords])
    # The qualified name of a lambda or a closure contains "<", and does not identify it.
    elif isinstance(value, type) or (isinstance(value, FunctionType) and "<" not in value.__qualname__):
        yield value.__qualname__.encode() + _digest_defining_code(value)
    elif isinstance(value, Mapping):
        yield from _serialize_value(sorted(value.items(), key=lambda item: str(item[0])))
    elif isinstance(value, list | tuple):
        yield b"[%d" % len(value)
        for item in value:
            yield from _serialize_value(item)
    elif isinstance(value, bytes):
        yield value
    else:
        yield f"{value!r},".encode() + _digest_defining_code(value)


def _digest_defining_code(value: Any) -> bytes:
    """Digest the user code of a class, a function or an instance. It is empty for built-in values."""
    module_name = getattr(value, "__module__", None)
    if module_name is None:
        return b""
    # A notebook has no source file to digest, so a random value disables reuse.
    return digest_user_code([module_name]) if has_source_file(module_name) else os.urandom(16)
