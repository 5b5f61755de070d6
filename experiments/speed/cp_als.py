"""Time `joint_cp_als` and `cp_als` against tensorly's `parafac`, using its faster backend.

Both get the same float32 data, initial factors and number of sweeps. Building the dense tensor that
tensorly needs instead of the two tables is not timed.
"""

import sys
from collections.abc import Callable
from functools import partial

import tensorly
import torch
from harness import benchmark_runners, make_timer, parse_options, print_result_row
from tensorly.decomposition import parafac
from torch import Tensor

from gridfd.tensor import cp_als, cp_to_tensor, joint_cp_als

BACKEND_CONVERTERS = {"numpy": Tensor.numpy, "pytorch": Tensor.detach}
RANK = 8
MAX_RELATIVE_DIFFERENCE = 5e-3  # between the two fitted tensors


def generate_clustered_tables(row_count: int, *column_counts: int) -> list[Tensor]:
    """Return one (row_count, column_count) table per column count. All share `RANK` noisy row clusters."""
    clusters = torch.randint(RANK, (row_count,))
    return [
        torch.randn(RANK, count)[clusters] + 0.3 * torch.randn(row_count, count) for count in column_counts
    ]


def generate_readings(window_count: int) -> Tensor:
    """Return (window_count, 4 agents, 32 channels, 8 slots) readings of +1 or -1, with 10% errors."""
    states = torch.randn(window_count, 1, 32, 8).sign()
    return states.where(torch.rand(window_count, 4, 32, 8) > 0.1, -states)


def fit_with_tensorly(
    backend: str, tensors: Tensor, initial_factors: list[Tensor], sweep_count: int
) -> list[Tensor]:
    """Fit each of the batched `tensors` separately, and return the stacked factors of each mode."""
    convert, fits = BACKEND_CONVERTERS[backend], []
    with tensorly.backend_context(backend):
        for tensor in tensors:
            weights = convert(tensor.new_ones(RANK))
            factors = [convert(factor.to(tensor, copy=True)) for factor in initial_factors]
            fit = parafac(convert(tensor), RANK, tol=0, n_iter_max=sweep_count, init=(weights, factors))
            fits.append([torch.as_tensor(factor) for factor in fit.factors])
    return [torch.stack(mode_factors) for mode_factors in zip(*fits, strict=True)]


def compute_relative_difference(factors: list[Tensor], reference_factors: list[Tensor]) -> float:
    """Return the norm of the difference between two CP tensors, divided by the reference's norm."""
    tensor = cp_to_tensor([factor.cpu() for factor in factors])
    reference = cp_to_tensor([factor.cpu() for factor in reference_factors])
    return ((tensor - reference).square_().sum() / reference.square_().sum()).sqrt().item()


def compare_with_tensorly(
    workload: str,
    fit_with_gridfd: Callable[..., list[Tensor]],
    tensors: Tensor,
    sweep_count: int,
    goals: tuple[int, int],
    round_count: int,
) -> None:
    """Time both implementations, check that they agree, and print one result row.

    Args:
        workload: Description for the row.
        fit_with_gridfd: gridfd's solver, with its data already bound.
        tensors: The same data as a batch of dense tensors, for tensorly.
        sweep_count: Number of ALS sweeps.
        goals: Target speed-up on a CPU and on a GPU.
        round_count: Number of measurements.
    """
    initial_factors = [torch.randn(size, RANK) for size in tensors.shape[1:]]
    solvers = {
        "numpy": partial(fit_with_tensorly, "numpy", tensors.cpu(), initial_factors, sweep_count),
        "pytorch": partial(fit_with_tensorly, "pytorch", tensors, initial_factors, sweep_count),
        "gridfd": partial(
            fit_with_gridfd, RANK, batch_dims=1, tol=0, max_iter=sweep_count, init=initial_factors
        ),
    }
    factors = {}

    def run_solver(name: str) -> None:
        factors[name] = solvers[name]()

    run_solver("gridfd")  # warm-up
    seconds = benchmark_runners(
        {name: make_timer(partial(run_solver, name)) for name in solvers}, round_count
    )
    faster_backend = min(BACKEND_CONVERTERS, key=seconds.get)
    difference = compute_relative_difference(factors["gridfd"], factors[faster_backend])
    if not difference < MAX_RELATIVE_DIFFERENCE:
        sys.exit(f"{workload}: relative difference {difference:.2g} exceeds {MAX_RELATIVE_DIFFERENCE}")
    workload = f"{workload}, rank {RANK}, {sweep_count} sweeps"
    print_result_row(workload, "tensorly `parafac`", seconds[faster_backend], seconds["gridfd"], goals)


def main() -> None:
    options = parse_options(__doc__)
    torch.manual_seed(0)
    round_counts = {(300, 12, 10): 1} if options.quick else {(27_000, 25, 17): 5, (60_000, 40, 48): 1}
    for shape, round_count in round_counts.items():
        grid_table, comms_table = (
            table[None].to(options.device) for table in generate_clustered_tables(*shape)
        )
        dense_tensor = torch.einsum("nki,nkj->nijk", grid_table, comms_table).contiguous()
        workload = "Shared CP-ALS fit, " + " x ".join(f"{size:,}" for size in shape)
        fit = partial(joint_cp_als, grid_table, comms_table)
        compare_with_tensorly(workload, fit, dense_tensor, 20, (20, 20), round_count)

    window_count, round_count = (2, 1) if options.quick else (100, 7)
    windows = generate_readings(window_count).to(options.device)
    workload = f"Dense CP-ALS, {window_count} agents' windows of 4 x 32 x 8"
    compare_with_tensorly(workload, partial(cp_als, windows), windows, 10, (4, 300), round_count)


if __name__ == "__main__":
    main()
