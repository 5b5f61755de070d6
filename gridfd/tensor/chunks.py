"""Processing of a batch of independent items in chunks whose size suits the device."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import torch
from torch import Tensor

_CPU_CHUNK_ELEMENTS = 2**18  # a chunk and its workspace fit in the cache
_GPU_CHUNK_ELEMENTS = 2**26
_GPU_CHUNK_ITEMS = 2**13  # cuSOLVER's workspace grows with the number of matrices, regardless of their size
_MIN_ELEMENTS_PER_THREAD = 2**15
_MAX_THREADS = 8  # more threads would only contend for the GIL

type _ChunkSolver = Callable[..., Sequence[Tensor]]


def compute_batch_size(item_elements: int, device: torch.device) -> int:
    """Return the number of items per solver call that saturates a device.

    Args:
        item_elements: the number of elements in one item.
        device: the device on which the solver runs.
    """
    chunk_count = 2 * _MAX_THREADS if device.type == "cpu" else 1
    return max(int(chunk_count * _compute_chunk_size(item_elements, device)), 1)


def _compute_chunk_size(item_elements: int, device: torch.device) -> float:
    if device.type == "cpu":
        return _CPU_CHUNK_ELEMENTS / max(item_elements, 1)
    return min(_GPU_CHUNK_ELEMENTS / max(item_elements, 1), _GPU_CHUNK_ITEMS)


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Set torch's number of intra-op threads to `thread_count` within the context."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def solve_in_chunks(solve: _ChunkSolver, *tensors: Tensor) -> list[Tensor]:
    """Compute `solve(*tensors)` chunk by chunk.

    On a CPU, torch factorizes the matrices of a batch sequentially, so the chunks run on several threads.
    The chunk boundaries, and hence the rounding, do not depend on the number of threads.

    Args:
        solve: maps tensors of shape (items, ...) to tensors of shape (items, ...).
        tensors: the arguments of `solve`.

    Returns:
        The concatenated outputs, in newly allocated tensors.
    """
    item_count = len(tensors[0])
    device = tensors[0].device
    item_elements = sum(tensor.shape[1:].numel() for tensor in tensors)
    chunk_count = math.ceil(item_count / _compute_chunk_size(item_elements, device))
    if device.type == "cpu" and item_count * item_elements >= 2 * _MIN_ELEMENTS_PER_THREAD:
        chunk_count += chunk_count % 2
    chunk_count = max(min(chunk_count, item_count), 1)
    chunks = list(zip(*(tensor.tensor_split(chunk_count) for tensor in tensors), strict=True))
    thread_count = min(chunk_count, torch.get_num_threads(), _MAX_THREADS) if device.type == "cpu" else 1

    results: list[Tensor] = []
    start = 0
    # Inference mode makes small operations cheaper. The copies in `results` are ordinary tensors.
    with closing(_map_chunks(torch.inference_mode()(solve), chunks, thread_count)) as chunk_outputs:
        for outputs in chunk_outputs:
            results = results or [output.new_empty(item_count, *output.shape[1:]) for output in outputs]
            for result, output in zip(results, outputs, strict=True):
                result[start : start + len(output)] = output
            start += len(outputs[0])
    return results


def _map_chunks(solve: _ChunkSolver, chunks: list[tuple], thread_count: int) -> Generator[Sequence[Tensor]]:
    """Yield the outputs in order. The threads, including the caller, divide torch's cores among them."""
    if thread_count == 1:
        yield from (solve(*chunk) for chunk in chunks)
        return
    core_count = torch.get_num_threads() // thread_count
    pool = ThreadPoolExecutor(thread_count - 1, initializer=torch.set_num_threads, initargs=(core_count,))
    with limit_threads(core_count):
        try:
            worker_indices = [index for index in range(len(chunks)) if index % thread_count]
            futures = {index: pool.submit(solve, *chunks[index]) for index in worker_indices}
            for index, chunk in enumerate(chunks):
                yield futures.pop(index).result() if index in futures else solve(*chunk)
        finally:
            pool.shutdown(cancel_futures=True)
