"""Options, timing and output shared by the scripts that `make bench` runs."""

import argparse
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable

import torch

CORE_COUNT = torch.get_num_threads()


def parse_options(description: str) -> argparse.Namespace:
    """Parse `--quick` and `--device`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="smoke test with tiny sizes")
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    return parser.parse_args()


def read_clock() -> float:
    """Wait for pending GPU work, and return `time.perf_counter()`."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def make_timer(function: Callable[[], object]) -> Callable[[], float]:
    """Return a function that calls `function` and returns the elapsed seconds."""

    def measure_seconds() -> float:
        start_s = read_clock()
        function()
        return read_clock() - start_s

    return measure_seconds


def benchmark_runners(runners: dict[str, Callable[[], float]], round_count: int) -> dict[str, float]:
    """Time the runners in alternation, so that background load affects them equally.

    Args:
        runners: Functions that return their elapsed seconds, by name.
        round_count: Number of measurements per runner and thread count.

    Returns:
        Each runner's median seconds at its fastest thread count.
    """
    from threadpoolctl import threadpool_limits

    thread_counts = sorted({1, min(4, CORE_COUNT), CORE_COUNT})
    durations_s = {name: defaultdict(list) for name in runners}
    for _ in range(round_count):
        for name, runner in runners.items():
            for thread_count in thread_counts:
                with threadpool_limits(thread_count):
                    torch.set_num_threads(thread_count)
                    durations_s[name][thread_count].append(runner())
    torch.set_num_threads(CORE_COUNT)
    return {name: min(map(statistics.median, durations_s[name].values())) for name in runners}


def print_result_row(
    workload: str, peer: str, peer_s: float, gridfd_s: float, goals: tuple[float | None, float | None]
) -> None:
    """Print one JSON line for bench.py. Call it only after checking that both results agree.

    Args:
        workload: Description of what was timed.
        peer: Name of the reference implementation.
        peer_s: Its duration in seconds.
        gridfd_s: gridfd's duration in seconds.
        goals: Target speed-up on a CPU and on a GPU.
    """
    row = {"work": workload, "peer": peer, "peer_s": peer_s, "gridfd_s": gridfd_s, "goals": goals}
    print(json.dumps(row), flush=True)
