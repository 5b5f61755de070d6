"""Immediate termination on SIGTERM and SIGINT. A job loses at most its current epoch."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl

from gridfd.errors import SIGNAL_EXIT_OFFSET


def _set_handler(signal_number: int, handler: Any) -> None:
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal_number, handler)


def _raise_system_exit(signal_number: int, frame: Any) -> None:
    raise SystemExit(SIGNAL_EXIT_OFFSET + signal_number)


@contextmanager
def raise_on_signals() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on SIGINT, and `SystemExit` on SIGTERM unless a launcher handles it."""
    original_handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    if original_handlers[signal.SIGTERM] == signal.SIG_DFL:
        _set_handler(signal.SIGTERM, _raise_system_exit)
    try:
        yield
    except SystemExit as error:
        # Lightning converts KeyboardInterrupt to SystemExit, and ignores SIGINT from then on.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    finally:
        for number, handler in original_handlers.items():
            _set_handler(number, handler)


class RestoreSigtermCallback(pl.Callback):
    """Removes Lightning's SIGTERM handler, which exits with code 0, and before submitit can requeue."""

    def setup(self, *_: Any, **__: Any) -> None:
        self.handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL

    def on_train_start(self, *_: Any, **__: Any) -> None:
        _set_handler(signal.SIGTERM, self.handler)

    on_validation_start = on_test_start = on_train_start
