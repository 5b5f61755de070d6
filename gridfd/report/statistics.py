"""Estimates over seeds: means, paired differences and curves, with 95% confidence intervals."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridfd.report.jobs import Curve
from gridfd.utils.confidence_intervals import compute_ci_half_width

type BandBounds = Literal["range", "ci95"]


class Estimate(NamedTuple):
    """A mean with its confidence interval."""

    mean: float
    ci95: float  # the half width; NaN if there is no interval
    seed_count: int
    basis: Literal["", "seeds", "job", "clusters", "incidents"]  # the sampling unit; "job": its `ci95`


class CurveBand(NamedTuple):
    """A mean curve with its lower and upper bound. Each array has shape (points,)."""

    x: NDArray
    mean: NDArray
    low: NDArray
    high: NDArray


def estimate_mean(values_by_seed: Mapping[int, float]) -> Estimate:
    """Return the mean of at least one seed's value, with Student's t interval."""
    values = list(values_by_seed.values())
    basis: Literal["", "seeds"] = "seeds" if len(values) > 1 else ""
    return Estimate(fmean(values), compute_ci_half_width(values), len(values), basis)


def subtract_by_seed(values: Mapping[int, float], baseline: Mapping[int, float]) -> dict[int, float]:
    """Return the paired differences for the common seeds.

    Args:
        values: a variant's value for each seed.
        baseline: the baseline's value for each seed.
    """
    return {seed: values[seed] - baseline[seed] for seed in sorted(values.keys() & baseline.keys())}


def stack_estimates(estimates: Iterable[Estimate | None]) -> NDArray:
    """Return the means and half widths, shape (2, estimates), with NaN for a missing estimate."""
    return np.array([estimate[:2] if estimate else (np.nan, np.nan) for estimate in estimates]).T


def compute_band(curves: Iterable[Curve], bounds: BandBounds, scale: float) -> CurveBand | None:
    """Average the seeds' curves at each x, or return None if all are empty.

    Args:
        curves: one curve per seed.
        bounds: whether the band spans the seeds' range or the 95% interval of their mean.
        scale: a factor for the values, such as 100 for percent.
    """
    values_by_x = defaultdict(list)
    for x, value in chain.from_iterable(curves):
        values_by_x[x].append(scale * value)
    points = []
    for x, values in sorted(values_by_x.items()):
        mean = fmean(values)
        if bounds == "range":
            points.append((x, mean, min(values), max(values)))
        else:
            half_width = compute_ci_half_width(values)
            points.append((x, mean, mean - half_width, mean + half_width))
    return CurveBand(*np.array(points).T) if points else None
