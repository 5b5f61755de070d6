"""Process-wide state: environment variables, log levels, garbage collection and memory allocation."""

import atexit
import gc
import logging
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType

lazy import torch
lazy from tqdm import tqdm

_MALLOC_BLOCK_BYTES = 31 * 2**20  # glibc adapts its thresholds only to blocks of up to 32 MiB


@contextmanager
def override_environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """Set environment variables, or unset those whose value is None, and restore them after the block."""
    original_values = {name: os.environ.get(name) for name in values}
    try:
        _update_environment(values)
        yield
    finally:
        _update_environment(original_values)


def _update_environment(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def override_log_levels(levels: Mapping[str, int]) -> Iterator[None]:
    """Set the level of each named logger, and restore it after the block."""
    with ExitStack() as stack:
        for name, level in levels.items():
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield


@contextmanager
def freeze_objects() -> Iterator[None]:
    """Exclude the existing objects from garbage collection during the block, so that a collection is fast.

    Afterwards all objects are collectable again, unless the caller had frozen some before.
    """
    with ExitStack() as stack:
        if gc.get_freeze_count() == 0:
            gc.freeze()
            stack.callback(gc.unfreeze)
        yield


def import_without_gc(module_name: str) -> ModuleType:
    """Import a module and exclude all existing objects from garbage collection.

    Importing torch creates a million objects and no garbage, so scanning them only costs time.
    """
    if module_name not in sys.modules:
        gc.disable()
        try:
            import_module(module_name)
            gc.freeze()
            atexit.register(_unfreeze_for_triton)
        finally:
            gc.enable()
    return sys.modules[module_name]


def _unfreeze_for_triton() -> None:
    """Prevent Triton, which comes with torch's CUDA build, from reporting frozen objects as leaks."""
    if "triton" in sys.modules:
        gc.unfreeze()


def raise_malloc_thresholds() -> None:
    """Make glibc keep freed memory. Otherwise page faults can take a third of a training step's time.

    glibc keeps twice the size of the largest block that was freed; see mallopt(3).
    """
    torch.empty(_MALLOC_BLOCK_BYTES, dtype=torch.uint8)


@cache
def install_progress_lock() -> None:
    """Replace tqdm's named semaphore, which starts a tracker process and leaks on `os._exit` or a kill."""
    tqdm.set_lock(threading.RLock())
