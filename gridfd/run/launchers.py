"""The differences among Hydra's basic, joblib and submitit launchers."""

import io
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from contextlib import nullcontext, redirect_stderr
from pathlib import Path
from typing import Any

lazy import joblib
lazy import torch
lazy from submitit.slurm.slurm import SlurmInfoWatcher, SlurmJob

from gridfd.errors import InputError
from gridfd.run.job_runner import JobOutcome

# From "Job state codes" in sacct(1). A job that is PREEMPTED is requeued.
_SLURM_FAILURE_STATES = ("BOOT_FAIL", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT")
_FINAL_SLURM_STATES = ("COMPLETED", "CANCELLED", "REVOKED", *_SLURM_FAILURE_STATES)
_MAX_POLL_INTERVAL_S = 600  # that of submitit's watcher; sacct puts load on the cluster's database


class LauncherAdapter:
    """Configures a Hydra launcher, launches jobs with it, and interprets its errors."""

    def __init__(self, launcher: Any) -> None:
        self._launcher = launcher
        self._joblib_options: dict[str, Any] = getattr(launcher, "joblib", {})
        self._has_automatic_workers = self._joblib_options.get("n_jobs") == -1
        if self._joblib_options:
            if not self._joblib_options["n_jobs"]:
                raise InputError("hydra.launcher.n_jobs must be positive, or -1 for automatic, not 0")
            # With larger batches, one worker could get several jobs while another is idle.
            self._joblib_options["batch_size"] = 1
        self._submitit_options: dict[str, Any] = getattr(launcher, "params", {})
        self._uses_slurm = type(launcher).__name__ == "SlurmLauncher"
        if self._uses_slurm:
            _install_slurm_watcher()

    def check_trainers(self, trainers: Sequence[dict[str, Any]]) -> None:
        """Reject `trainer` configs that need different allocations, because a sweep is one Slurm array."""
        if not self._uses_slurm:
            return
        for key in ("accelerator", "devices", "num_nodes"):
            values = sorted({str(trainer.get(key, 1)) for trainer in trainers})
            if len(values) > 1:
                raise InputError(f"trainer.{key}: on Slurm, start a separate sweep for each of {values}")

    def set_worker_count(self, trainer: dict[str, Any], job_count: int) -> None:
        """If `n_jobs` is -1, use one joblib worker for each GPU or, without GPUs, for each core.

        Args:
            trainer: the `trainer` config of a job.
            job_count: includes finished jobs, so that a rerun has the same threads and rounding errors.
        """
        if not self._has_automatic_workers:
            return
        gpu_count = 0 if trainer.get("accelerator") == "cpu" else torch.cuda.device_count()
        devices_per_job = trainer["devices"] if isinstance(trainer.get("devices"), int) else 1
        capacity = (gpu_count or joblib.cpu_count()) // max(devices_per_job, 1)
        self._joblib_options["n_jobs"] = max(min(capacity, job_count), 1)

    def launch_jobs(self, job_overrides: Sequence[Sequence[str]], first_index: int) -> list[JobOutcome]:
        """Run jobs and return their outcomes.

        Args:
            job_overrides: the overrides of each job.
            first_index: the index of the first of them in the sweep.
        """
        self._previous_submissions = self._list_submissions()
        # submitit prints sbatch's error message in addition to raising it.
        with redirect_stderr(io.StringIO()) if self._uses_slurm else nullcontext():
            return [job.return_value for job in self._launcher.launch(job_overrides, first_index)]

    def wait_after_error(self, error: Exception) -> bool:
        """Wait for the jobs that outlive an `error` from `launch_jobs`, and return whether all have run.

        Raises:
            InputError: no job was submitted. An error that no dead process caused is raised again.
        """
        if isinstance(error, BrokenExecutor):
            return False
        if not self._submitit_options:
            raise error
        submissions = self._list_submissions() - self._previous_submissions
        if not submissions:
            cause = getattr(error, "stderr", None) or getattr(error.__cause__, "stderr", None) or error
            raise InputError(f"hydra/launcher: no job was submitted: {' '.join(str(cause).split())}")
        if self._uses_slurm:
            for directory in submissions:
                SlurmJob(self._submitit_options["submitit_folder"], directory.name).wait()
        return self._uses_slurm

    def _list_submissions(self) -> set[Path]:
        """Return submitit's job directories. The launcher does not report the IDs, which name these."""
        if not self._submitit_options:
            return set()
        root = Path(self._submitit_options["submitit_folder"]).parent
        return {path.parent for path in root.glob("[0-9]*/[0-9]*_submitted.pkl")}


def _install_slurm_watcher() -> None:
    """Replace submitit's watcher, which treats unknown states, such as SUSPENDED or RESIZING, as final."""

    class FinalStateWatcher(SlurmInfoWatcher):
        def is_done(self, job_id: str, mode: str = "standard") -> bool:
            return self.get_state(job_id, mode).upper().startswith(_FINAL_SLURM_STATES)

    SlurmJob.watcher = FinalStateWatcher(delay_s=_MAX_POLL_INTERVAL_S)
