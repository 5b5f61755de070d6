import numpy as np
import pytest
import torch

from gridfd.report.studies.compression import compute_relative_error, count_tucker_parameters
from gridfd.report.studies.measures import compute_largest_fall, compute_time_to_95
from gridfd.tensor import tucker

TIMES, VALUES = np.array([10, 20, 30, 40, 50, 60]), np.array([8, 2, 9, 10, 9.2, 10])


def test_time_to_95_interpolates_between_points():
    assert compute_time_to_95(TIMES, VALUES) == pytest.approx(35)


def test_time_to_95_of_constant_curve_is_first_time():
    assert compute_time_to_95(TIMES, np.full(6, -3.0)) == 10


def test_largest_fall_ignores_drop_before_convergence():
    assert compute_largest_fall(TIMES, VALUES) == pytest.approx(0.8)


def test_tucker_parameter_count_matches_decomposition():
    core, factors = tucker(torch.randn(4, 32, 8), (1, 4, None))
    expected = core.numel() + factors[0].numel() + factors[1].numel()
    assert count_tucker_parameters((4, 32, 8), (1, 4, None)) == expected
    assert count_tucker_parameters((4, 32, 8), (9, None, 8)) == 4 * 32 * 8


def test_relative_error_ignores_nan_entries():
    actual, expected = torch.tensor([0.0, 9, 4]), torch.tensor([3, torch.nan, 4])
    assert compute_relative_error(actual, expected) == pytest.approx(0.6)
