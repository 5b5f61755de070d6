"""Reward metrics, their confidence interval, and reward curves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridfd.utils.confidence_intervals import compute_ci_half_width

_BLOCK_COUNT = 20  # few enough that each block is much longer than the rewards' autocorrelation


class RewardCurve(NamedTuple):
    """Mean rewards over the course of a training.

    Attributes:
        slots: the number of training slots at each point.
        reward: the agents' mean reward at each point, (seeds,).
        optimum: the Bayes filter's mean reward at each point, (seeds,).
    """

    slots: list[int]
    reward: list[NDArray]
    optimum: list[NDArray]


def compute_reward_ci(rewards: NDArray, period: int | None) -> float:
    """Compute the half-width of a 95% confidence interval for the mean reward.

    Neighbouring slots are correlated, as are slots that replay the same true states. The interval is
    therefore taken over the means of long blocks of slots, or over the seeds if that is wider.

    Args:
        rewards: (slots, seeds).
        period: the number of slots after which the true states repeat, or None.
    """
    period = period or len(rewards)
    slot_means = rewards.mean(1).reshape(-1, period).mean(0)
    blocks = np.array_split(slot_means, min(_BLOCK_COUNT, period))
    block_means = np.array([block.mean() for block in blocks])
    return max(compute_ci_half_width(means) for means in (block_means, rewards.mean(0)) if len(means) > 1)


def summarize_rewards(rewards: dict[str, NDArray], seeds: Sequence[int]) -> dict[str, float]:
    """Convert per-seed rewards to metrics.

    Args:
        rewards: values of shape (seeds,), by name.
        seeds: the seed of each value.

    Returns:
        The mean over the seeds as `reward/NAME` and, with several seeds, each value as `seedN/reward/NAME`.
    """
    metrics = {f"reward/{name}": float(values.mean()) for name, values in rewards.items()}
    if len(seeds) > 1:
        for index, seed in enumerate(seeds):
            metrics |= {f"seed{seed}/reward/{name}": float(values[index]) for name, values in rewards.items()}
    return metrics


def extract_reward_curve(rows: Sequence[dict[str, float]], split: str, seeds: Sequence[int]) -> RewardCurve:
    """Collect the reward curve of one split from logged metrics.

    Args:
        rows: results of `summarize_rewards`, each with an additional `step`.
        split: "train" or "val".
        seeds: the seeds that were passed to `summarize_rewards`.
    """
    prefixes = [f"seed{seed}/" for seed in seeds] if len(seeds) > 1 else [""]
    curve = RewardCurve([], [], [])
    for row in rows:
        if f"reward/{split}_mean" in row:
            curve.slots.append(int(row["step"]))
            curve.reward.append(np.array([row[f"{prefix}reward/{split}_mean"] for prefix in prefixes]))
            curve.optimum.append(np.array([row[f"{prefix}reward/{split}_optimum"] for prefix in prefixes]))
    return curve
