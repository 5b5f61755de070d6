"""The checkpoint that is saved after every epoch, so that an interrupted job can resume."""

import logging
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import CheckpointIO

from gridfd.training.loggers.base import RowsCallback
from gridfd.utils.fingerprint import compute_code_digest
from gridfd.utils.results import write_curves
from gridfd.utils.tensor_files import CORRUPTION_ERRORS, load_with_digest, save_with_digest

RESUME_FILE = "resume.ckpt"

_logger = logging.getLogger(__name__)


class DigestCheckpointIO(CheckpointIO):
    """Writes Lightning's checkpoints atomically, and verifies their digest when they are loaded."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        save_with_digest(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return load_with_digest(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class ResumeCheckpoint(Checkpoint):
    """Saves `resume.ckpt` and `metrics.csv` after each epoch, for a module whose curves are its `rows`.

    Lightning calls the hooks of a `Checkpoint` after those of the module, so the rows are complete.
    """

    def __init__(self, directory: Path) -> None:
        self.path = directory / RESUME_FILE
        self.log_rows: RowsCallback | None = None

    def find_resume_path(self, *, verbose: bool) -> Path | None:
        """Return the checkpoint's path if it is valid, else None. With `verbose`, log the reason."""
        log_level = logging.WARNING if verbose else logging.DEBUG
        checkpoint = load_with_digest(self.path)
        if checkpoint is not None:
            _logger.log(log_level, "%s: resuming after epoch %d", self.path.parent, checkpoint["epoch"] + 1)
            return self.path
        if self.path.exists():
            _logger.log(log_level, "%s %s, so the job starts over", self.path, self._describe_defect())
        return None

    def _describe_defect(self) -> str:
        with suppress(*CORRUPTION_ERRORS), warnings.catch_warnings(action="ignore"):
            checkpoint = torch.load(self.path, "cpu", weights_only=True)["result"]
            if checkpoint["gridfd_code"] != compute_code_digest():
                return "was written by another version of gridfd"
        return "is damaged"

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)
        if trainer.is_global_zero:
            write_curves(self.path.parent, pl_module.rows)
            if self.log_rows:
                self.log_rows(pl_module.rows)

    def on_save_checkpoint(self, trainer: pl.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["rows"] = pl_module.rows
        # Any change to the code could make a resumed job differ from an uninterrupted one.
        checkpoint["gridfd_code"] = compute_code_digest()

    def on_load_checkpoint(self, trainer: pl.Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        pl_module.rows = checkpoint["rows"]
