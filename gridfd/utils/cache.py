"""A disk cache of tensors that parallel jobs can share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from gridfd.utils.fingerprint import compute_code_digest
from gridfd.utils.tensor_files import load_with_digest, save_with_digest


class Cache:
    """Tensors and plain values in `directory`, keyed by their inputs and the code. None disables it."""

    def __init__(self, directory: Path | None) -> None:
        self.directory = directory

    def get_or_compute(self, name: str, inputs: Any, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return a cached entry, or compute and store it. Of several concurrent callers, one computes it.

        Args:
            name: the prefix of the entry's file name.
            inputs: all the values that the entry depends on.
            compute: returns the entry.
        """
        if self.directory is None:
            return compute()
        self.directory.mkdir(parents=True, exist_ok=True)
        path = self.directory / f"{name}-{compute_code_digest(inputs)[:24]}.pt"
        with FileLock(path.with_suffix(".lock")):
            entry = load_with_digest(path)
            if entry is None:
                entry = compute()
                save_with_digest(path, entry)
            return entry
