"""The launcher plugin through which a Hydra sweeper passes its jobs to `gridfd.run.sweep.SweepRunner`.

Hydra accepts plugins only from this namespace package, and imports it in every application, so this module
must not import gridfd.
"""

from typing import Any

from hydra.plugins.launcher import Launcher


class SweepLauncher(Launcher):
    """Delegates to the task function, which is a `SweepRunner`. `SweepCallback` selects this launcher."""

    def __init__(self, **launcher_settings: Any) -> None:
        """Ignore the settings, which belong to the launcher that the user chose."""

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self._runner = task_function
        self._runner.setup(hydra_context, config)

    def launch(self, job_overrides: Any, initial_job_idx: int) -> Any:
        return self._runner.launch(job_overrides, initial_job_idx)
