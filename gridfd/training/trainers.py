"""The Lightning trainers of a job: one that trains, on one or more processes, and one that evaluates."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.accelerators import CUDAAccelerator
from pytorch_lightning.plugins import environments
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch.multiprocessing import ProcessRaisedException

from gridfd.errors import InputError
from gridfd.training.devices import get_gpu_uuids, reserve_gpus
from gridfd.training.log_filters import LogFilterCallback
from gridfd.training.loggers.base import RowsCallback
from gridfd.training.loggers.progress import TrainingProgressBar, is_joblib_worker
from gridfd.training.resume import DigestCheckpointIO, ResumeCheckpoint
from gridfd.training.signals import RestoreSigtermCallback
from gridfd.utils.atomic_write import create_temporary_directory
from gridfd.utils.fingerprint import compute_code_digest
from gridfd.utils.process import override_environment
from gridfd.utils.results import write_curves
from gridfd.utils.tensor_files import load_with_digest

_FIXED_OPTIONS: dict[str, Any] = {
    # Every slot and task is trained on or evaluated exactly once.
    "num_sanity_val_steps": 0,
    "fast_dev_run": False,
    "limit_train_batches": None,
    "limit_val_batches": None,
    "limit_test_batches": None,
    "overfit_batches": 0,
    "use_distributed_sampler": False,
    "precision": "32-true",
    "logger": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
}


class TrainerFactory:
    """Validates the `trainer` settings of a job, and creates its trainers.

    Args:
        construct_trainer: the `trainer` config group, instantiated as a partial function.
        settings: the same group in plain values.
        module_options: the trainer options that the job's Lightning module requires.
        directory: the job's directory.

    Raises:
        InputError: a setting is invalid, or does not match the processes that were started.
    """

    def __init__(
        self,
        construct_trainer: Callable[..., pl.Trainer],
        settings: dict[str, Any],
        module_options: dict[str, Any],
        directory: Path,
    ) -> None:
        self._construct_trainer = construct_trainer
        self._settings = settings
        # Under Slurm, Lightning resumes any hpc_ckpt_*.ckpt in its root, by default the working directory.
        self._fixed_options = _FIXED_OPTIONS | module_options | {"default_root_dir": directory}
        reserved_keys = {*self._fixed_options, "callbacks", "plugins", "enable_checkpointing"}
        if key := min(reserved_keys & settings.keys(), default=None):
            raise InputError(f"trainer.{key}: gridfd sets this option; remove the value {settings[key]!r}")
        if settings.get("strategy", "auto") not in ("auto", "ddp", "ddp_spawn"):
            raise InputError(f"trainer.strategy must be auto, ddp or ddp_spawn, not {settings['strategy']!r}")
        self.resume_checkpoint = ResumeCheckpoint(directory)
        # Lightning sets this only after CUDA has numbered the GPUs, so child processes would differ.
        os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        # This trainer is never run. It resolves the settings, such as "auto", for this machine.
        self.reference_trainer = reference = self._create_trainer()
        if not isinstance(reference.max_epochs, int) or reference.max_epochs < 1:
            raise InputError(f"trainer.max_epochs must be a positive integer, not {reference.max_epochs!r}")
        self.process_count = reference.num_devices * reference.num_nodes
        self._cluster = _detect_cluster(self.process_count) if self.process_count > 1 else None
        if reference.num_nodes > 1 and self._cluster is None:
            raise InputError(
                f"trainer.num_nodes is {reference.num_nodes}: start the {self.process_count} processes with "
                "srun, torchrun or hydra/launcher=submitit_slurm"
            )
        # Of the processes that srun or torchrun starts, only the main one evaluates and writes.
        self.is_main_process = self._cluster is None or self._cluster.global_rank() == 0
        self._uses_gpu = isinstance(reference.accelerator, CUDAAccelerator)
        self._devices: Any = reference.device_ids if self._uses_gpu else reference.num_devices

    @property
    def device(self) -> torch.device:
        """The device of this process."""
        if not self._uses_gpu:
            return torch.device("cpu")
        local_rank = self._cluster.local_rank() if self._cluster else 0
        return torch.device("cuda", self._devices[local_rank])

    @contextmanager
    def use_free_gpus(self) -> Iterator[None]:
        """Reserve the least loaded GPUs, unless the settings or a cluster have chosen the devices."""
        with ExitStack() as stack:
            if self._uses_gpu and self._cluster is None and isinstance(self._settings.get("devices"), int):
                self._devices = stack.enter_context(reserve_gpus(get_gpu_uuids(), len(self._devices)))
            yield

    def fit(
        self, module: Any, data: pl.LightningDataModule | None, title: str, log_rows: RowsCallback | None
    ) -> None:
        """Train a module, from the checkpoint of an earlier attempt if there is one.

        Args:
            module: a Lightning module whose curves are its `rows`.
            data: its DataModule, or None if it has its own loaders.
            title: the label of the progress bar.
            log_rows: receives all the rows whenever they grow. None in all but the main process.
        """
        # Lightning's `ddp` would start each process with the whole command line, and so repeat a sweep.
        uses_spawn = self.process_count > 1 and self._cluster is None
        options = {"devices": self._devices, "strategy": "ddp" if self._cluster else "auto"}
        callbacks: list[pl.Callback] = [] if is_joblib_worker() else [TrainingProgressBar(title)]
        if uses_spawn:
            options["strategy"] = "ddp_spawn"
            callbacks.insert(0, _CodeCheckCallback(type(module.learner)))
        checkpoint = self.resume_checkpoint
        checkpoint.log_rows = None if uses_spawn else log_rows
        trainer = self._create_trainer(*callbacks, checkpoint, cluster=self._cluster, **options)
        resume_path = checkpoint.find_resume_path(verbose=self.is_main_process)
        with _manage_spawned_processes(trainer) if uses_spawn else nullcontext():
            trainer.fit(module, datamodule=data, ckpt_path=resume_path, weights_only=True)
        if uses_spawn:
            module.rows = load_with_digest(checkpoint.path)["rows"]
        if log_rows:
            write_curves(checkpoint.path.parent, module.rows)
            log_rows(module.rows)

    def create_evaluator(self) -> pl.Trainer:
        """Return a single-device trainer for `validate` and `test`."""
        return self._create_trainer(num_nodes=1, devices=self._devices[:1] if self._uses_gpu else 1)

    def _create_trainer(self, *callbacks: pl.Callback, cluster: Any = None, **options: Any) -> pl.Trainer:
        try:
            return self._construct_trainer(
                callbacks=[LogFilterCallback(), RestoreSigtermCallback(), *callbacks],
                # By default, Lightning assumes that any Slurm allocation was made for this job.
                plugins=[cluster or environments.LightningEnvironment(), DigestCheckpointIO()],
                enable_checkpointing=self.resume_checkpoint in callbacks,
                **{"strategy": "auto", **self._fixed_options, **options},
            )
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"trainer: {' '.join(str(error).split())}") from None


class _CodeCheckCallback(pl.Callback):
    """Fails if a spawned process has imported code that was edited after the job's digest was computed."""

    def __init__(self, learner_class: type) -> None:
        self.learner_class = learner_class
        self.expected_digest = compute_code_digest(learner_class)

    def setup(self, *_: Any, **__: Any) -> None:
        if compute_code_digest(self.learner_class) != self.expected_digest:
            name = self.learner_class.__name__
            raise InputError(f"the code of gridfd or {name} changed after the command started; run it again")


def _detect_cluster(process_count: int) -> environments.ClusterEnvironment | None:
    """Return the environment of torchrun or srun, if one of them has started this process among others."""
    cluster: environments.ClusterEnvironment
    if environments.TorchElasticEnvironment.detect():
        cluster = environments.TorchElasticEnvironment()
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        cluster = environments.SLURMEnvironment(auto_requeue=False)
    else:
        return None
    if cluster.world_size() != process_count:
        raise InputError(
            f"trainer.devices times trainer.num_nodes is {process_count}, "
            f"but {cluster.world_size()} processes were started"
        )
    return cluster


@contextmanager
def _manage_spawned_processes(trainer: pl.Trainer) -> Iterator[None]:
    """Convert the errors of the `ddp_spawn` processes, and clean up after them."""
    with ExitStack() as stack:
        # The children return their weights through a temporary directory, and never delete it.
        directory = stack.enter_context(create_temporary_directory())
        # Lightning leaves MASTER_PORT set, although another job may be using that port by the next call.
        environment = {"TMPDIR": str(directory), "MASTER_PORT": os.environ.get("MASTER_PORT")}
        stack.enter_context(override_environment(environment))
        # A child inherits its parent's start method, and does not know that of a joblib worker.
        start_method = multiprocessing.get_start_method(allow_none=True)
        stack.callback(multiprocessing.set_start_method, start_method, force=True)
        multiprocessing.set_start_method("spawn", force=True)
        assert trainer.strategy.launcher is not None
        stack.callback(trainer.strategy.launcher.kill, signal.SIGTERM)
        try:
            yield
        except ProcessRaisedException as error:
            last_line = str(error).strip().rpartition("\n")[2]
            error_type, _, message = last_line.partition(": ")
            if error_type.endswith(InputError.__name__):
                raise InputError(message) from error
            raise ChildProcessError(last_line) from error
