"""The Lightning module of a learner, with one network for each target."""

import itertools
from collections import defaultdict
from typing import Any, cast

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from gridfd.diagnosis.episodes import Episodes
from gridfd.diagnosis.learners import Learner
from gridfd.diagnosis.learners.replayed_gradient import ReplayedGradientStep
from gridfd.diagnosis.networks import Network
from gridfd.diagnosis.scoring import Predictions
from gridfd.diagnosis.tasks import ALL_TASKS
from gridfd.errors import InputError
from gridfd.graphs import is_replayable
from gridfd.training.datamodule import EpisodeBatch, IncidentDataModule
from gridfd.utils.process import raise_malloc_thresholds
from gridfd.utils.results import MetricsRow

# Adaptation needs gradients during evaluation, and each epoch has new tasks.
TRAINER_OPTIONS: dict[str, Any] = {"inference_mode": False, "reload_dataloaders_every_n_epochs": 1}

_WARMUP_FRACTION = 0.05  # of the steps, during which the learning rate rises linearly


class DiagnosisModule(pl.LightningModule):
    """The networks share only the learning rate schedule, so each trains as it would alone.

    Args:
        learner: builds, trains and adapts the networks.
        data: the examples and the episodes.
    """

    def __init__(self, learner: Learner, data: IncidentDataModule) -> None:
        super().__init__()
        data.setup()
        self.learner = learner
        self.data = data
        self.networks = nn.ModuleDict()
        for target, examples in data.examples["val"].items():
            self.networks[target] = learner.network(examples, data.protocol.shuffled_label_count)
        for target, examples in data.examples.get("train", {}).items():
            learner.fit(cast(Network, self.networks[target]), examples)
        self.rows: list[MetricsRow] = []  # of the learning curves
        self.predictions: dict[str, dict[str, Predictions]] = {}  # by split and target
        self._replayed_step: ReplayedGradientStep | None = None
        self._step_losses: list[Tensor] = []
        self._predicted_labels: dict[str, list[Tensor]] = defaultdict(list)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(
            self.parameters(), self.learner.lr, weight_decay=self.learner.weight_decay, fused=True
        )
        step_count = int(self.trainer.estimated_stepping_batches)

        def compute_lr_factor(step: int) -> float:
            return min((step + 1) / (_WARMUP_FRACTION * step_count), 1 - step / step_count)

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_lr_factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_train_start(self) -> None:
        raise_malloc_thresholds()
        step_count = int(self.trainer.estimated_stepping_batches) * self.trainer.accumulate_grad_batches
        # Each process has the same number of tasks, so the mean of their gradients is that of all tasks.
        world_size = self.trainer.world_size
        task_slice = slice(self.global_rank, None, world_size) if world_size > 1 else ALL_TASKS
        self.prepare_steps(step_count, task_slice)

    def prepare_steps(self, step_count: int, task_slice: slice = ALL_TASKS) -> None:
        """Prepare for calls of `training_step` on the current device.

        Args:
            step_count: the approximate number of calls.
            task_slice: the tasks of each batch that this process trains on.
        """
        self._task_slice = task_slice
        if is_replayable(self.learner):
            self._replayed_step = ReplayedGradientStep(self._compute_losses, self.networks, step_count)

    def on_train_end(self) -> None:
        self._replayed_step = None

    def on_train_batch_start(self, batch: EpisodeBatch, batch_idx: int) -> None:
        # Seed each epoch, so that its noise is the same after a resume, and in every process.
        if batch_idx == 0:
            seed_sequence = np.random.SeedSequence([self.data.seed, self.current_epoch])
            torch.manual_seed(seed_sequence.generate_state(1)[0])

    def _compute_losses(self, networks: nn.ModuleDict, *indices: Tensor | None) -> Tensor:
        """Return the loss of each target. `indices` are the fields of their `Episodes`, concatenated."""
        episodes = map(Episodes._make, itertools.batched(indices, len(Episodes._fields), strict=True))
        batch = EpisodeBatch("train", dict(zip(networks, episodes, strict=True)))
        losses = [
            self.learner.training_loss(cast(Network, networks[target]), tasks, self._task_slice)
            for target, tasks in self.data.gather_tasks(batch).items()
        ]
        return torch.stack(losses)

    def training_step(self, batch: EpisodeBatch, batch_idx: int) -> Tensor:
        indices = itertools.chain(*batch.episodes.values())
        if self._replayed_step is None:
            losses = self._compute_losses(self.networks, *indices)
            total_loss = losses.sum()
        else:
            losses, total_loss = self._replayed_step(*indices)
        self._step_losses.append(losses.detach())
        return total_loss

    def on_train_epoch_end(self) -> None:
        mean_losses = self.trainer.strategy.reduce(torch.stack(self._step_losses).mean(0))
        self._step_losses.clear()
        _check_finite(mean_losses, "the loss")
        names = [f"{target}/train_loss" for target in self.networks]
        self._log_row(dict(zip(names, mean_losses.tolist(), strict=True)))

    def validation_step(self, batch: EpisodeBatch, batch_idx: int) -> None:
        for target, tasks in self.data.gather_tasks(batch).items():
            logits = torch.stack(self.learner.answer(cast(Network, self.networks[target]), tasks))
            _check_finite(logits, f"the output for {target}")
            self._predicted_labels[target].append(logits.argmax(-1).cpu())

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        row: MetricsRow = {}
        for target, predictions in self._collect_predictions("val").items():
            metrics = predictions.compute_metrics()
            row |= {f"{target}/val_{name}": metrics[name] for name in ("accuracy", "zero_shot_accuracy")}
        self._log_row(row)

    def on_test_epoch_end(self) -> None:
        self._collect_predictions("test")
        self.log_dict(self.compute_metrics())

    def compute_metrics(self) -> dict[str, float]:
        """Return the test metrics and, for choosing settings, the last validation accuracies."""
        metrics: dict[str, float] = {}
        for target, predictions in self.predictions["test"].items():
            metrics |= {f"{target}/{name}": value for name, value in predictions.compute_metrics().items()}
        for row in self.rows:
            metrics |= {name: value for name, value in row.items() if name.endswith("/val_accuracy")}
        return metrics

    def _collect_predictions(self, split: str) -> dict[str, Predictions]:
        incidents, episodes = self.data.incidents[split], self.data.evaluation_episodes[split]
        predictions = {}
        for target, batches in self._predicted_labels.items():
            labels = torch.cat(batches, 1).numpy()
            predictions[target] = Predictions.from_episodes(target, incidents, episodes[target], labels)
        self._predicted_labels.clear()
        self.predictions[split] = predictions
        return predictions

    def _log_row(self, values: dict[str, float]) -> None:
        self.log_dict(values)
        self.rows.append(values | {"epoch": self.current_epoch, "step": self.global_step})


def _check_finite(values: Tensor, name: str) -> None:
    if not values.isfinite().all():
        raise InputError(f"training diverged; {name} is not finite, so lower learner.lr or learner.inner_lr")
