"""Time `halrtc` against the textbook iteration in NumPy, which computes an SVD of each unfolding.

Both get the same float32 data and settings, and run all iterations.
"""

import math
import sys
from typing import NamedTuple

import numpy as np
import torch
from harness import benchmark_runners, make_timer, parse_options, print_result_row
from numpy.typing import NDArray
from torch import Tensor

from gridfd.tensor import cp_to_tensor, halrtc, hankel_embed

MISSING_FRACTION = 0.3
MAX_RELATIVE_DIFFERENCE = 2e-3  # between the two completed tensors


class HalrtcSettings(NamedTuple):
    """Keyword arguments of `halrtc`."""

    max_iter: int
    alpha: tuple[float, ...] = (1 / 3, 1 / 3, 1 / 3)
    rho_growth: float = 1.05
    truncation: float = 0.0


# The settings of `fusion=tensor`.
WAVEFORM_SETTINGS = HalrtcSettings(20, (0, 1, 0), 1.3, 0.2)
READING_SETTINGS = HalrtcSettings(10, (0.5, 0, 0.5), 1.3)


def add_gaps(tensor: Tensor) -> Tensor:
    """Replace `MISSING_FRACTION` of the entries with NaN."""
    return tensor.masked_fill(torch.rand_like(tensor) < MISSING_FRACTION, torch.nan)


def generate_waveforms(count: int) -> Tensor:
    """Return `count` Hankel tensors of six noisy sinusoids whose amplitudes step at the midpoint."""
    waveforms = torch.cos(2 * torch.pi * (torch.arange(100) / 20 + torch.rand(count, 6, 1)))
    waveforms[..., 50:] *= 2 * torch.rand(count, 6, 1)
    return hankel_embed(add_gaps(waveforms + 0.01 * torch.randn_like(waveforms)), 30)


def generate_readings(count: int) -> Tensor:
    """Return (count, 4 agents, 32 channels, 8 slots) readings of +1 or -1, with 10% errors and gaps."""
    states = torch.randn(count, 1, 32, 8).sign()
    return add_gaps(states.where(torch.rand(count, 4, 32, 8) > 0.1, -states))


def generate_low_rank(shape: tuple[int, ...]) -> Tensor:
    """Return a batch of one noisy rank-10 tensor with gaps."""
    tensor = cp_to_tensor([torch.randn(1, size, 10) for size in shape])
    return add_gaps(tensor + 0.1 * tensor.std() * torch.randn_like(tensor))


def shrink_unfolding(tensor: NDArray, mode: int, threshold: float, truncation: float) -> NDArray:
    """Soft-threshold the singular values of a `mode` unfolding, except the leading `truncation` fraction."""
    mode_first = np.moveaxis(tensor, mode, 0)
    # NumPy's SVD is faster on a tall matrix.
    u, sigma, vh = np.linalg.svd(mode_first.reshape(len(mode_first), -1).T, full_matrices=False)
    rank = np.count_nonzero(sigma > threshold)
    sigma[math.ceil(truncation * len(sigma)) :] -= threshold
    unfolding = (vh[:rank].T * sigma[:rank]) @ u[:, :rank].T
    return np.moveaxis(unfolding.reshape(mode_first.shape), 0, mode)


def complete_with_numpy(tensor: NDArray, settings: HalrtcSettings) -> NDArray:
    """Fill the NaN entries of one `tensor` by HaLRTC with the given `settings`."""
    is_missing, estimate = np.isnan(tensor), np.nan_to_num(tensor)
    rho = sum(settings.alpha) / float(np.linalg.norm(estimate))
    multipliers = {mode: np.zeros_like(estimate) for mode, weight in enumerate(settings.alpha) if weight}
    for _ in range(settings.max_iter):
        rho *= settings.rho_growth
        low_rank_estimates, total = {}, np.zeros_like(estimate)
        for mode, multiplier in multipliers.items():
            scaled_multiplier = multiplier / rho
            threshold = settings.alpha[mode] / rho
            low_rank_estimates[mode] = shrink_unfolding(
                estimate + scaled_multiplier, mode, threshold, settings.truncation
            )
            total += low_rank_estimates[mode] - scaled_multiplier
        estimate = np.where(is_missing, total / len(multipliers), estimate)
        for mode, multiplier in multipliers.items():
            multiplier += rho * (estimate - low_rank_estimates[mode])
    return estimate


def compare_with_numpy(
    workload: str, tensors: Tensor, settings: HalrtcSettings, goals: tuple[int, int | None], round_count: int
) -> None:
    """Time both implementations, check that they agree, and print one result row.

    Args:
        workload: Description for the row.
        tensors: A batch of tensors with NaN for gaps.
        settings: Settings for both implementations.
        goals: Target speed-up on a CPU and on a GPU.
        round_count: Number of measurements.
    """
    arrays, completed = tensors.cpu().numpy(), {}

    def run_numpy() -> None:
        completed["numpy"] = [complete_with_numpy(array, settings) for array in arrays]

    def run_gridfd() -> None:
        completed["gridfd"] = halrtc(tensors, batch_dims=1, tol=0, **settings._asdict())

    run_gridfd()  # warm-up
    seconds = benchmark_runners(
        {"numpy": make_timer(run_numpy), "gridfd": make_timer(run_gridfd)}, round_count
    )
    reference = np.stack(completed["numpy"])
    difference = np.linalg.norm(completed["gridfd"].cpu().numpy() - reference) / np.linalg.norm(reference)
    if not difference < MAX_RELATIVE_DIFFERENCE:
        sys.exit(f"{workload}: relative difference {difference:.2g} exceeds {MAX_RELATIVE_DIFFERENCE}")
    shape = " x ".join(map(str, tensors.shape[1:]))
    workload = f"HaLRTC, {workload} of {shape}, {settings.max_iter} iterations"
    print_result_row(workload, "NumPy with SVD", seconds["numpy"], seconds["gridfd"], goals)


def main() -> None:
    options = parse_options(__doc__)
    torch.manual_seed(0)
    count, medium_shape, large_shape = 100, (30, 77, 18), (200, 60, 150)
    if options.quick:
        count, medium_shape, large_shape = 2, (6, 9, 4), (12, 5, 8)
    for workload, tensors, settings, goals, round_count in [
        (f"{count} waveform tensors", generate_waveforms(count), WAVEFORM_SETTINGS, (10, 100), 5),
        (f"{count} agents' windows", generate_readings(count), READING_SETTINGS, (10, 100), 15),
        ("one tensor", generate_low_rank(medium_shape), HalrtcSettings(100), (5, None), 7),
        # A larger rho_growth covers the same range of ranks in fewer iterations.
        ("one tensor", generate_low_rank(large_shape), HalrtcSettings(20, rho_growth=1.3), (5, 100), 3),
    ]:
        compare_with_numpy(
            workload, tensors.to(options.device), settings, goals, 1 if options.quick else round_count
        )


if __name__ == "__main__":
    main()
