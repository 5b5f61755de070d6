from itertools import permutations

import numpy as np
import pytest
import torch

from gridfd.grid.features.phase_features import compute_phase_features, encode_grayscale
from gridfd.grid.simulation.presets import draw_wide_scenarios


@pytest.fixture(scope="module")
def windows():
    """Simulated windows with 10% of the samples missing."""
    rng = np.random.default_rng(0)
    scenarios = draw_wide_scenarios(3, 12, rng)
    complete = torch.from_numpy(np.concatenate(list(scenarios.simulate_windows(rng))))
    return complete.masked_fill(torch.from_numpy(rng.random(complete.shape) < 0.1), torch.nan)


def compute_features(windows):
    return compute_phase_features(windows, windows.isfinite())


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_phase_features_permute_rows_with_phases(windows, order):
    channel_order = [*order, *(3 + phase for phase in order)]
    expected = compute_features(windows)[..., order, :]
    torch.testing.assert_close(compute_features(windows[..., channel_order, :]), expected, atol=2e-3, rtol=0)


def test_phase_features_are_invariant_to_units_and_polarity(windows):
    scaled = windows * torch.tensor([1e3] * 3 + [-1e-4] * 3)[:, None]
    torch.testing.assert_close(compute_features(scaled), compute_features(windows), atol=2e-3, rtol=0)


def test_phase_features_of_missing_window_are_zero():
    assert not compute_features(torch.full((6, 100), torch.nan)).any()


def test_phase_features_of_zero_window_are_finite():
    assert compute_features(torch.zeros(6, 100)).isfinite().all()


def test_encode_grayscale_scales_each_channel_and_preserves_nan():
    window = torch.arange(100.0) * torch.arange(1, 7)[:, None] - 7
    window[2, 10] = torch.nan
    expected = (torch.arange(100.0) / 99).repeat(6, 1)
    expected[2, 10] = torch.nan
    torch.testing.assert_close(encode_grayscale(window), expected.view(30, 20), equal_nan=True)
