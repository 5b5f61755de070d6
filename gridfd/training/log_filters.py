"""Suppression of Lightning's informational messages and of its warnings that do not apply to gridfd."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from gridfd.utils.process import override_log_levels

_LOG_LEVELS = {
    "pytorch_lightning": logging.WARNING,
    "lightning_fabric": logging.WARNING,
    "torch.multiprocessing.spawn": logging.ERROR,  # it logs each process that it terminates after a failure
}
_spawned_process_stack = ExitStack()  # never closed, so its contexts last until the process exits


@contextmanager
def suppress_lightning_logs() -> Iterator[None]:
    """Suppress the messages in this process for the duration of the block."""
    with warnings.catch_warnings(), override_log_levels(_LOG_LEVELS):
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*configure_optimizers` returned `None`")
        warnings.filterwarnings("ignore", ".*LeafSpec", module="pytorch_lightning")
        yield


class LogFilterCallback(pl.Callback):
    """Suppresses the messages in a spawned process as it unpickles its trainer, before Lightning logs."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_log_filter, ()


def _unpickle_log_filter() -> LogFilterCallback:
    _spawned_process_stack.enter_context(suppress_lightning_logs())
    return LogFilterCallback()
