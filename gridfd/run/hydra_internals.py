"""The only use of Hydra's internals. `tests/run/test_hydra_internals.py` fails if they change."""

from typing import Any

from hydra.core.global_hydra import GlobalHydra


def start_application(task_function: Any, overrides: list[str], *, is_sweep: bool) -> None:
    """Do what `hydra.main` does after it has parsed `sys.argv`. Hydra 1.3 has no public function for this.

    Args:
        task_function: called with the config of each job.
        overrides: applied to the primary config of the initialized Hydra.
        is_sweep: whether to run as with `--multirun`.
    """
    application: Any = GlobalHydra.instance().hydra  # a hydra._internal.hydra.Hydra
    if is_sweep:
        application.multirun("config", task_function, [*overrides, "hydra.mode=MULTIRUN"])
    else:
        application.run("config", task_function, overrides)
