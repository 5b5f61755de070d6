"""Allocation of GPUs among the jobs on one machine."""

import getpass
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout


def get_gpu_uuids() -> list[str]:
    """Return the UUIDs of the visible GPUs. Unlike their indices, these are the same in every process."""
    return [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]


@contextmanager
def reserve_gpus(gpu_uuids: Sequence[str], gpu_count: int) -> Iterator[list[int]]:
    """Lock GPUs for the duration of the block, least loaded first, and yield their indices.

    Args:
        gpu_uuids: the visible GPUs.
        gpu_count: how many to reserve.
    """
    lock_directory = Path(tempfile.gettempdir()) / f"gridfd-gpus-{getpass.getuser()}"
    reserved: list[int] = []
    with ExitStack() as locks:
        # Each job on a GPU holds one of its lock files, which are numbered by slot.
        for attempt in itertools.count():
            if len(reserved) == min(gpu_count, len(gpu_uuids)):
                break
            slot, index = divmod(attempt, len(gpu_uuids))
            if index not in reserved:
                with suppress(Timeout):
                    lock_path = lock_directory / f"{gpu_uuids[index]}-{slot}.lock"
                    locks.enter_context(FileLock(lock_path, blocking=False))
                    reserved.append(index)
        yield sorted(reserved)
