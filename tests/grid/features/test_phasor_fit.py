import numpy as np
import pytest
import torch

from gridfd.grid.features.phasor_fit import EARLY_FAULT_SPAN, estimate_frequency_pu, fit_phasors

WINDOW_TIME_CYCLES = (np.arange(100) - 50) / 20


def test_fit_phasors_recovers_phasor_with_gaps_and_offset():
    signal = 3 * np.cos(2 * np.pi * WINDOW_TIME_CYCLES + 0.7) + 2 - 0.3 * WINDOW_TIME_CYCLES
    samples = torch.tensor(signal[None], dtype=torch.float32)
    weights = (torch.arange(100) % 3 > 0).float()[None]
    fit = fit_phasors(samples * weights, weights, EARLY_FAULT_SPAN, torch.tensor(1.0))
    assert complex(fit.phasor) == pytest.approx(3 * np.exp(0.7j), abs=0.02)


@pytest.mark.parametrize("frequency_pu", [0.98, 1.0, 1.02])
def test_estimate_frequency_pu_recovers_off_nominal_frequency(frequency_pu):
    angles_rad = 2 * np.pi * (frequency_pu * WINDOW_TIME_CYCLES - np.arange(3)[:, None] / 3)
    samples = torch.tensor(np.cos(angles_rad), dtype=torch.float32)
    estimate_pu = estimate_frequency_pu(samples, torch.ones_like(samples))
    assert float(estimate_pu) == pytest.approx(frequency_pu, abs=1e-3)
