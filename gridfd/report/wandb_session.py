"""Starting and stopping wandb without side effects on the process, for the logger and the dashboard."""

import atexit
import importlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

lazy import wandb

from gridfd.utils.atomic_write import create_temporary_directory
from gridfd.utils.process import override_environment

CONFUSION_CHART = "wandb/confusion_matrix/v1"
CONFUSION_FIELDS = {name: name for name in ("Actual", "Predicted", "nPredictions")}
OFFLINE_MODES = ("offline", "dryrun", "disabled")  # set by WANDB_MODE, `wandb offline` or `wandb disabled`


def _import_wandb() -> None:
    """Import wandb. It creates temporary directories that last until exit, which a kill would leak."""
    if "wandb" in sys.modules:
        return
    stack = ExitStack()
    atexit.register(stack.close)
    directory = stack.enter_context(create_temporary_directory())
    original_directory = tempfile.tempdir
    tempfile.tempdir = str(directory)
    try:
        importlib.import_module("wandb")
    finally:
        tempfile.tempdir = original_directory


@contextmanager
def open_wandb_session(directory: Path) -> Iterator[wandb.Settings]:
    """Start wandb silently and without error reports, yield the user's settings, and stop it again.

    Args:
        directory: wandb's cache directory, which receives its log in `wandb/logs`.
    """
    # wandb's service process reads these before any settings that can be passed.
    variables = {
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_SILENT": "true",
        "WANDB_CACHE_DIR": str(directory.absolute()),
        # If this is unset, wandb queries Kubernetes, even offline.
        "WANDB_DOCKER": os.environ.get("WANDB_DOCKER", ""),
    }
    caller_owns_service = "WANDB_SERVICE" in os.environ
    exit_hooks = sys.exit, sys.excepthook
    _import_wandb()
    with override_environment(variables):
        try:
            yield wandb.setup().settings
        finally:
            if not caller_owns_service:
                # `teardown` raises or exits if the service process has died.
                with suppress(Exception, SystemExit):
                    wandb.teardown(exit_code=1)
                sys.exit, sys.excepthook = exit_hooks  # each start wraps them again
