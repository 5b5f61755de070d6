"""The progress bar for training."""

import multiprocessing
import sys
from typing import Any

import pytorch_lightning as pl
from tqdm import tqdm

_LOG_FILE_INTERVAL_S = 10  # between updates if stderr is not a terminal


def is_joblib_worker() -> bool:
    """Return whether this process is a joblib worker. Their progress bars would overwrite one another."""
    return multiprocessing.current_process().name.startswith("LokyProcess")


class TrainingProgressBar(pl.Callback):
    """One progress bar for all epochs, with the latest validation scores."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.bar: tqdm | None = None  # None outside training; a fixed rule is validated without training

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Open the bar in the process of rank 0."""
        if not trainer.is_global_zero:
            return
        initial = trainer.current_epoch * trainer.num_training_batches
        total = (trainer.max_epochs or 1) * trainer.num_training_batches
        self.bar = tqdm(desc=self.title, initial=initial, total=total, unit="step", dynamic_ncols=True)
        if not sys.stderr.isatty():
            self.bar.mininterval = self.bar.maxinterval = _LOG_FILE_INTERVAL_S

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        """Advance the bar by one step."""
        if self.bar is not None:
            self.bar.update()

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Display the validation accuracies or the validation reward."""
        if self.bar is None:
            return
        metrics = trainer.callback_metrics
        scores = [f"{float(metrics[name]):.1%}" for name in metrics if name.endswith("/val_accuracy")]
        if "reward/val_mean" in metrics:
            scores.append(f"{float(metrics['reward/val_mean']):.2f}")
        self.bar.set_postfix_str(f"val {' '.join(scores)}", refresh=False)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        """Close the bar."""
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    on_exception = on_train_end
