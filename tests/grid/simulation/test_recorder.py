import numpy as np
import pytest

from gridfd.grid.simulation.recorder import apply_ct_saturation
from gridfd.grid.simulation.transient import STEPS_PER_CYCLE

CURRENT_KA = np.sin(2 * np.pi * np.arange(4 * STEPS_PER_CYCLE + 1) / STEPS_PER_CYCLE)[None]


def test_ct_saturation_below_knee_preserves_current():
    np.testing.assert_array_equal(apply_ct_saturation(CURRENT_KA, 1.05), CURRENT_KA)


def test_ct_saturation_above_knee_limits_current():
    output_ka = apply_ct_saturation(CURRENT_KA, 0.4)
    assert (abs(output_ka) <= abs(CURRENT_KA) + 1e-12).all()
    # Each half cycle passes the flux between the two knees, and 10% of the remainder.
    mean_pu = abs(output_ka[0, -STEPS_PER_CYCLE:]).mean() / (2 / np.pi)
    assert mean_pu == pytest.approx(0.4 + 0.1 * 0.6, rel=0.02)
