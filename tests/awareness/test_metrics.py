import numpy as np
import pytest

from gridfd.awareness.metrics import compute_reward_ci


def test_reward_ci_has_nominal_coverage_and_ignores_repeated_periods():
    noise = np.random.default_rng(0).normal(size=(400, 2000))
    # Each reward is repeated for ten slots, so neighbouring slots are correlated.
    series = [np.repeat(row[:200], 10)[:, None] for row in noise]
    coverage = np.mean([abs(rewards.mean()) < compute_reward_ci(rewards, None) for rewards in series])
    assert coverage == pytest.approx(0.95, abs=0.03)
    repeated = np.tile(series[0], (5, 1))
    assert compute_reward_ci(repeated, 2000) == pytest.approx(compute_reward_ci(series[0], None))
