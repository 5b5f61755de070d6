"""The steps of every job: skip, resume or train; then evaluate and write the outputs."""

import traceback
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import pytorch_lightning as pl
import torch

from gridfd.diagnosis.checkpoint import open_checkpoint
from gridfd.errors import InputError, format_error
from gridfd.fusion import FusionState
from gridfd.training.jobs.directory import JobDirectory
from gridfd.training.log_filters import suppress_lightning_logs
from gridfd.training.loggers.base import JobLogger, RowsCallback
from gridfd.training.signals import raise_on_signals
from gridfd.training.trainers import TrainerFactory
from gridfd.utils.fingerprint import compute_fingerprint
from gridfd.utils.results import MODEL_FILE, JobOrigin, JobOutput, JobResult
from gridfd.utils.settings import Seed, Settings
from gridfd.utils.tensor_files import CHECKPOINT_FORMAT, CORRUPTION_ERRORS, save_tensors


class PreparedJob(NamedTuple):
    """What a trainer needs to run a job."""

    module: Any  # a Lightning module whose curves are its `rows`
    data: pl.LightningDataModule | None
    needs_training: bool


class TrainingJob(Settings):
    """The validated settings of one job. `run` executes it."""

    trainer_options: ClassVar[dict[str, Any]]  # those that the job's Lightning module requires

    seed: Seed
    trainer: Callable[..., pl.Trainer]
    logger: JobLogger
    output_dir: Path
    checkpoint: Path | None = None  # a model to evaluate instead of training one
    config: dict[str, Any]  # all the settings in plain values, to store with the results
    origin: JobOrigin = JobOrigin()

    @abstractmethod
    def get_components(self) -> tuple[Any, ...]:
        """Return the dataset, followed by the other objects that the results depend on."""

    @abstractmethod
    def prepare_module(self, trainers: TrainerFactory) -> PreparedJob:
        """Build the Lightning module and its data. Raise `InputError` if the job cannot run."""

    @abstractmethod
    def write_outputs(self, module: Any, directory: Path) -> dict[str, float]:
        """Write the model, predictions and figures of the job, and return its metrics.

        Args:
            module: the Lightning module, after its evaluation on the test split.
            directory: the job's directory.
        """

    def get_directory(self, content_digests: dict[str, str] | None = None) -> JobDirectory:
        """Return the job's directory, without creating it.

        Args:
            content_digests: a cache that the jobs of a sweep share, so that each dataset is read once.
        """
        content_digests = {} if content_digests is None else content_digests
        dataset = self.get_components()[0]
        dataset_key = compute_fingerprint(dataset)
        if dataset_key not in content_digests:
            content = dataset.content()
            content_digests[dataset_key] = "" if content is None else compute_fingerprint(content)
        inputs: list[Any] = [content_digests[dataset_key]]
        if self.checkpoint:
            inputs.append(self.stored_model)
        inputs_digest = compute_fingerprint(*inputs)[:12] if any(inputs) else ""
        origin = self.origin.model_copy(update={"inputs": inputs_digest})
        return JobDirectory(self.config, origin, self.logger, self.get_components())

    def run(self, directory: JobDirectory | None = None) -> JobOutput:
        """Run or resume the job, or skip it if it has finished.

        Args:
            directory: the result of `get_directory`, if the caller has it already.

        Returns:
            The job's directory and its metrics.
        """
        directory = directory or self.get_directory()
        settings = self.config["trainer"]
        # Training seeds torch's global generator, which the calling program may be using.
        with suppress_lightning_logs(), raise_on_signals(), torch.random.fork_rng(devices=[]):
            trainers = TrainerFactory(self.trainer, settings, self.trainer_options, directory.path)
            if not trainers.is_main_process:
                if not directory.read_finished_result():
                    module, data, needs_training = self.prepare_module(trainers)
                    if needs_training:
                        trainers.fit(module, data, directory.title, None)
                return JobOutput(directory.path, {})
            with directory.create_lock():
                result = directory.reuse_result()
                if result is None:
                    with trainers.use_free_gpus():
                        result = self._run_attempt(directory, trainers)
                elif not self.logger.is_job_logged(directory.path):
                    directory.log_from_files()
        return JobOutput(directory.path, result.metrics)

    def _run_attempt(self, directory: JobDirectory, trainers: TrainerFactory) -> JobResult:
        directory.begin_attempt()
        try:
            module, data, needs_training = self.prepare_module(trainers)
        except InputError:
            directory.discard_attempt()
            raise
        except BaseException as error:
            directory.record_failure(format_error(error), traceback.format_exc())
            raise

        def train_and_evaluate(log_rows: RowsCallback) -> dict[str, float]:
            evaluator = trainers.create_evaluator()
            if needs_training:
                trainers.fit(module, data, directory.title, log_rows)
            else:
                evaluator.validate(module, datamodule=data, verbose=False)
            evaluator.test(module, datamodule=data, verbose=False)
            return self.write_outputs(module, directory.path)

        return directory.complete_attempt(train_and_evaluate)

    @cached_property
    def stored_model(self) -> dict[str, Any]:
        """The content of the `checkpoint` file. One without a `state_dict` is rejected as damaged."""
        assert self.checkpoint is not None
        return open_checkpoint(self.checkpoint, lambda model: model | {"state_dict": model["state_dict"]})

    def load_weights(self, module: pl.LightningModule) -> None:
        """Load the weights of `checkpoint` into `module`. Raise `InputError` if they are unusable."""
        try:
            module.load_state_dict(self.stored_model["state_dict"])
        except CORRUPTION_ERRORS:
            raise InputError(f"{self.checkpoint}: state_dict does not match the settings and data") from None
        for name, parameter in module.named_parameters():
            if not parameter.isfinite().all():
                raise InputError(f"{self.checkpoint}: parameter {name} contains NaN or infinity")

    def write_model(
        self, directory: Path, module: pl.LightningModule, fusion_state: FusionState | None, **metadata: Any
    ) -> None:
        """Write `model.ckpt`, unless the job evaluates a stored model.

        Args:
            directory: the job's directory.
            module: the trained module.
            fusion_state: the fitted tensors of the fusion.
            **metadata: further keys of the file. Empty values are omitted.
        """
        if self.checkpoint is not None:
            return
        content = {
            "format_version": CHECKPOINT_FORMAT,
            "config": self.config,
            "fusion": fusion_state,
            "state_dict": {name: tensor.cpu() for name, tensor in module.state_dict().items()},
            **{key: value for key, value in metadata.items() if value},
        }
        save_tensors(directory / MODEL_FILE, content)
