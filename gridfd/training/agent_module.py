"""The Lightning module that trains and evaluates the agents of the sensing game."""

import math
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray

from gridfd.awareness.agents.trainer import AgentTrainer, RewardBatch
from gridfd.awareness.envs.observations import ObservationBatch
from gridfd.awareness.metrics import RewardCurve, compute_reward_ci, extract_reward_curve, summarize_rewards
from gridfd.awareness.stateful import State
from gridfd.errors import InputError
from gridfd.utils.results import MetricsRow

# The agents run their optimizers themselves, and their schedules span all of `agent.slots`.
TRAINER_OPTIONS: dict[str, Any] = {
    "accumulate_grad_batches": 1,
    "gradient_clip_val": None,
    "max_steps": -1,
    "max_time": None,
    "val_check_interval": None,
}

_SLOTS_PER_STEP = 250  # amortizes the overhead of a Lightning step, which costs about as much as a slot
_STEPS_PER_SYNC = 8  # reading rewards synchronizes with the GPU, so several steps are read together


def _to_seed_major(batch: RewardBatch) -> NDArray:
    """Return (2, seeds, slots). Sums over contiguous rows do not depend on the number of seeds."""
    return np.ascontiguousarray(torch.stack(batch).mT.cpu().numpy(), np.float64)


class AgentModule(pl.LightningModule):
    """Divides the training slots among the epochs, and validates after each epoch.

    Args:
        agent_trainer: holds the agents and their training state.
        epoch_count: the value of `trainer.max_epochs`.

    Attributes:
        rows: the points of the reward curves.
        metrics: the test metrics, once the test step has run.

    Raises:
        InputError: there are fewer training slots than epochs.
    """

    def __init__(self, agent_trainer: AgentTrainer, epoch_count: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.agent_trainer = agent_trainer
        self.team = agent_trainer.team
        self.seeds = agent_trainer.seeds
        self.slot_count = agent_trainer.agent.slots
        self.epoch_count = epoch_count
        if self.slot_count < epoch_count:
            limit = f"trainer.max_epochs ({epoch_count})"
            raise InputError(f"agent.slots ({self.slot_count}) must be at least {limit}")
        self.steps_per_epoch = math.ceil(self.slot_count / epoch_count / _SLOTS_PER_STEP)
        self.rows: list[MetricsRow] = []
        self.metrics: dict[str, float] = {}
        self._reward_sums = np.zeros((2, len(self.seeds)))  # of the team and of the Bayes filter
        self._pending_rewards: list[RewardBatch] = []
        self._validation_batches: list[ObservationBatch] = []
        self._loaded_state: State | None = None

    def get_reward_curve(self, split: str) -> RewardCurve:
        """Return the reward curve of `split`, which is "train" or "val"."""
        return extract_reward_curve(self.rows, split, self.seeds)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(play=self.agent_trainer.get_state(), totals=torch.from_numpy(self._reward_sums))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._loaded_state = checkpoint["play"]
        self._reward_sums = checkpoint["totals"].numpy()

    def on_train_start(self) -> None:
        # The device is not yet known in on_load_checkpoint.
        if self._loaded_state is not None:
            self.agent_trainer.load_state(self._loaded_state, self.device)
            self._loaded_state = None

    def configure_optimizers(self) -> None:
        return None

    def train_dataloader(self) -> range:
        return range(self.steps_per_epoch)

    def val_dataloader(self) -> range:
        return range(1)

    test_dataloader = val_dataloader

    def training_step(self, step: int) -> None:
        completed_steps = self.current_epoch * self.steps_per_epoch + step + 1
        stop_slot = self.slot_count * completed_steps // (self.epoch_count * self.steps_per_epoch)
        rewards = self.agent_trainer.train(stop_slot - self.agent_trainer.current_slot, self.device)
        self._pending_rewards.append(rewards)
        if len(self._pending_rewards) == _STEPS_PER_SYNC:
            self._flush_rewards()

    def _flush_rewards(self) -> None:
        """Add the pending rewards to their sums, and check for divergence."""
        for rewards in self._pending_rewards:
            self._reward_sums += _to_seed_major(rewards).sum(2)
        self._pending_rewards.clear()
        if not all(weights.isfinite().all() for weights in self.parameters()):
            slot = self.agent_trainer.current_slot
            raise InputError(f"training diverged: weights are not finite at slot {slot}; decrease agent.lr")

    def on_train_epoch_end(self) -> None:
        self._flush_rewards()
        self._record_rewards("train", *self._reward_sums / self.agent_trainer.current_slot)

    def validation_step(self, step: int) -> None:
        if not self._validation_batches:
            self._validation_batches = list(self.agent_trainer.iter_evaluation_batches("val", self.device))
        rewards = self.agent_trainer.evaluate(self._validation_batches)
        self._record_rewards("val", *_to_seed_major(rewards).mean(2))

    def test_step(self, step: int) -> None:
        batches = self.agent_trainer.iter_evaluation_batches("test", self.device)
        reward, optimum = _to_seed_major(self.agent_trainer.evaluate(batches))
        means = {"mean": reward.mean(1), "optimum": optimum.mean(1)}
        for split in ("train", "val"):
            curve = self.get_reward_curve(split)
            if curve.slots:
                means[f"{split}_mean"] = curve.reward[-1]
        half_width = compute_reward_ci(reward.T, self.agent_trainer.game.period("test"))
        self.metrics = {"reward/ci95": half_width} | summarize_rewards(means, self.seeds)
        self._log_means(self.metrics)

    def _record_rewards(self, split: str, reward: NDArray, optimum: NDArray) -> None:
        metrics = summarize_rewards({f"{split}_mean": reward, f"{split}_optimum": optimum}, self.seeds)
        self._log_means(metrics)
        self.rows.append(metrics | {"step": self.agent_trainer.current_slot})

    def _log_means(self, metrics: dict[str, float]) -> None:
        """Log the means over the seeds only, because Lightning takes milliseconds per metric."""
        means = {name: value for name, value in metrics.items() if name.startswith("reward/")}
        self.log_dict(means, batch_size=1)
