"""95% confidence intervals for a mean."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval


def compute_ci_half_width(values: ArrayLike, cluster: NDArray | None = None) -> float:
    """Compute half the width of the 95% Student's t interval for the mean of `values`.

    Args:
        values: (n,) observations.
        cluster: (n,) consecutive cluster indices from 0. If given, the interval is cluster-robust.

    Returns:
        The half width in the unit of `values`; NaN for fewer than two observations or clusters.
    """
    observations = np.asarray(values, float)
    residuals = observations - observations.mean()
    if cluster is not None:
        residuals = np.bincount(cluster, residuals)
    unit_count = len(residuals)
    if unit_count < 2:
        return math.nan
    sum_variance = (residuals**2).sum() * unit_count / (unit_count - 1)
    return float(stdtrit(unit_count - 1, _UPPER_QUANTILE) * np.sqrt(sum_variance) / len(observations))
