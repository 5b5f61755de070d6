"""The functions that a quantity's `take` can name. Each maps a seed and a metric to a number, or NaN."""

from collections.abc import Callable
from functools import partial
from math import nan

import numpy as np
from numpy.typing import NDArray

from gridfd.report.jobs import SeedResult
from gridfd.report.studies.compression import measure_compression

_CONVERGED_FRACTION = 0.95  # of a curve's last value


def compute_time_to_95(times: NDArray, values: NDArray) -> float:
    """Return the linearly interpolated time at which a curve first reaches 95% of its last value.

    Args:
        times: (points,) epochs or slots. The first is returned, as an upper bound, if the curve starts there.
        values: (points,) the curve.
    """
    threshold = values[-1] - (1 - _CONVERGED_FRACTION) * abs(values[-1])
    first_index = int(np.argmax(values >= threshold))
    segment = slice(max(first_index - 1, 0), first_index + 1)
    return float(np.interp(threshold, values[segment], times[segment]))


def compute_largest_fall(times: NDArray, values: NDArray) -> float:
    """Return a curve's largest drop below its running maximum after it reached 95% of its last value.

    Args:
        times: (points,) epochs or slots.
        values: (points,) the curve.
    """
    converged = values[times >= compute_time_to_95(times, values)]
    return float((np.maximum.accumulate(converged) - converged).max())


def _reduce_curve(reduce: Callable[[NDArray, NDArray], float], run: SeedResult, metric: str) -> float:
    curve = run.get_curve(metric)
    # A method that is not trained logs a single point.
    return float(reduce(*np.array(curve).T)) if len(curve) > 1 else nan


def _compute_fraction_of_optimum(run: SeedResult, metric: str) -> float:
    return run.metrics.get(metric, nan) / (run.metrics.get("reward/optimum") or nan)


MEASURES: dict[str, Callable[[SeedResult, str], float]] = {
    "result": lambda run, metric: run.metrics.get(metric, nan),
    "share_of_optimum": _compute_fraction_of_optimum,
    "average": partial(_reduce_curve, lambda _, values: values.mean()),
    "peak_time": partial(_reduce_curve, lambda times, values: times[values.argmax()]),
    "time_to_95": partial(_reduce_curve, compute_time_to_95),
    "largest_fall": partial(_reduce_curve, compute_largest_fall),
    "compression": lambda run, metric: measure_compression(run.job, run.seed).get(metric, nan),
}
