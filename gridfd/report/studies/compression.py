"""Sample windows of a job's sensing game, and their compression by its Tucker fusion."""

from functools import lru_cache
from math import prod

import torch
from torch import Tensor

from gridfd.awareness.fusion import TuckerWindow
from gridfd.awareness.game import GameSimulator, Sensing
from gridfd.diagnosis.checkpoint import build_from_settings
from gridfd.report.jobs import StoredJob

_WINDOW_COUNT = 250  # per seed, for the reconstruction errors


def sample_windows(
    job: StoredJob, seed: int, count: int, **overrides: float
) -> tuple[Tensor, Tensor, TuckerWindow] | None:
    """Simulate a job's first test slots, and cut them into non-overlapping windows.

    Args:
        job: the job whose game is simulated.
        seed: the seed of the simulation.
        count: the number of windows.
        **overrides: settings of the game to replace.

    Returns:
        The readings (NaN where lost), the true states, and the job's fusion; or None if the job has
        another game or fusion. Both tensors are (windows, agents, channels, slots), with 1 for healthy
        and -1 for faulty.
    """
    dataset = job.result.config["dataset"] | overrides
    fusion = job.result.config["fusion"]
    if (dataset["_target_"], fusion["_target_"]) != ("gridfd:dataset/sensing", "gridfd:fusion/tucker_window"):
        return None
    game = build_from_settings(Sensing, "dataset", dataset)
    healthy, readings = GameSimulator(game, "test", [seed], torch.device("cpu"))(count * game.window)
    states = torch.where(healthy[:, :, None], 1.0, -1.0).expand_as(readings)
    readings = readings[:, 0].unfold(0, game.window, game.window).contiguous()
    states = states[:, 0].unfold(0, game.window, game.window).contiguous()
    return readings, states, build_from_settings(TuckerWindow, "fusion", fusion)


def count_tucker_parameters(sizes: tuple[int, ...], ranks: tuple[int | None, ...]) -> int:
    """Count the elements of the core, and of the factor of each truncated mode.

    Args:
        sizes: the shape of the tensor.
        ranks: the rank of each mode, or None for its full size.
    """
    core_shape = [min(rank or size, size) for rank, size in zip(ranks, sizes, strict=True)]
    factor_sizes = [size * rank for size, rank in zip(sizes, core_shape, strict=True) if rank < size]
    return prod(core_shape) + sum(factor_sizes)


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    """Return the Frobenius norm of the error, relative to that of `expected`.

    Args:
        actual: the approximation.
        expected: the reference, of the same shape. Its NaN entries are ignored.
    """
    return float(((actual - expected).square().nansum() / expected.square().nansum()).sqrt())


@lru_cache(256)
def measure_compression(job: StoredJob, seed: int) -> dict[str, float]:
    """Return the compression ratio and the reconstruction errors of a job's Tucker fusion.

    Args:
        job: the job. With another game or fusion, the result is empty.
        seed: the seed of the sampled windows.
    """
    sample = sample_windows(job, seed, _WINDOW_COUNT)
    if sample is None:
        return {}
    readings, states, fusion = sample
    sizes = tuple(readings.shape[1:])
    reconstruction = fusion(readings)
    return {
        "ratio": prod(sizes) / count_tucker_parameters(sizes, fusion.ranks),
        "error_to_readings": compute_relative_error(reconstruction, readings),
        "error_to_states": compute_relative_error(reconstruction, states),
    }
