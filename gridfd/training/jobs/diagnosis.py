"""The job that trains a learner."""

from pathlib import Path
from typing import Any

import torch

from gridfd.diagnosis.checkpoint import get_checkpoint_targets, open_checkpoint, restore_encoding
from gridfd.diagnosis.datasets import Dataset
from gridfd.diagnosis.encodings import Encoding
from gridfd.diagnosis.episodes import EpisodeProtocol
from gridfd.diagnosis.incidents import Incidents
from gridfd.diagnosis.learners import Learner
from gridfd.errors import InputError
from gridfd.fusion import Fusion, FusionState
from gridfd.report.plots.job_figures import plot_confusion_matrices, plot_learning_curves
from gridfd.report.predictions import write_predictions
from gridfd.training.datamodule import IncidentDataModule
from gridfd.training.diagnosis_module import TRAINER_OPTIONS, DiagnosisModule
from gridfd.training.jobs.base import PreparedJob, TrainingJob
from gridfd.training.jobs.directory import get_cache_directory
from gridfd.training.trainers import TrainerFactory
from gridfd.utils.atomic_write import write_atomically
from gridfd.utils.cache import Cache
from gridfd.utils.fingerprint import compute_fingerprint
from gridfd.utils.results import CONFUSION_FIGURE, CURVES_FIGURE, PREDICTIONS_FILE
from gridfd.utils.tensor_files import CORRUPTION_ERRORS


def _fingerprint_incidents(incidents: Incidents) -> list[str]:
    """Return a fingerprint of the name and content of each record or log, or one for a whole table."""
    if incidents.features is not None:
        return [compute_fingerprint(incidents.names, incidents.labels, incidents.features)[:16]]
    contents: Any = incidents.waveforms
    if contents is None:
        contents = (log for log, _ in incidents.iter_logs())
    named_contents = zip(incidents.names or (), contents, strict=False)
    return [compute_fingerprint(Path(name).name, content)[:16] for name, content in named_contents]


class DiagnosisJob(TrainingJob):
    """Trains a learner on few-shot tasks, and evaluates it."""

    trainer_options = TRAINER_OPTIONS

    dataset: Dataset
    fusion: Fusion
    learner: Learner
    protocol: EpisodeProtocol

    def get_components(self) -> tuple[Any, ...]:
        return self.dataset, self.fusion, self.learner, self.protocol

    def prepare_module(self, trainers: TrainerFactory) -> PreparedJob:
        trainer, protocol = trainers.reference_trainer, self.protocol
        if trainer.check_val_every_n_epoch and (trainer.val_check_interval or 0) > protocol.steps_per_epoch:
            raise InputError(
                f"trainer.val_check_interval ({trainer.val_check_interval}) must not exceed "
                f"protocol.steps_per_epoch ({protocol.steps_per_epoch})"
            )
        if protocol.tasks_per_step % trainers.process_count:
            raise InputError(
                f"protocol.tasks_per_step ({protocol.tasks_per_step}) must be a multiple of "
                f"the number of devices ({trainers.process_count})"
            )
        create_module = self._load_module if self.checkpoint else self._create_module
        module = create_module(trainers.device)
        return PreparedJob(module, module.data, not self.checkpoint and self.learner.trains_in_steps)

    def _create_module(
        self, device: torch.device, fusion_state: FusionState | None = None, encoding: Encoding | None = None
    ) -> DiagnosisModule:
        cache_directory = get_cache_directory(self.config)
        components = self.dataset, self.fusion, self.protocol
        data = IncidentDataModule(*components, self.seed, cache_directory, fusion_state, device, encoding)
        data.setup()
        torch.manual_seed(self.seed)
        return DiagnosisModule(self.learner, data)

    def _load_module(self, device: torch.device) -> DiagnosisModule:
        """Build the module from `checkpoint`, after checking that the model is valid for this dataset."""
        path = self.checkpoint
        model = self.stored_model
        encoding_name = self.dataset.encoding
        assert path is not None
        if "habits" in model:
            raise InputError(f"{path}: a model that was adapted to alarm logs works only with gridfd locate")
        targets, needed_targets = sorted(get_checkpoint_targets(model)), list(self.dataset.targets)
        if not set(targets).issuperset(needed_targets):
            raise InputError(f"{path}: the model predicts {targets}, but the dataset needs {needed_targets}")
        encoding = open_checkpoint(path, lambda content: restore_encoding(content, encoding_name))
        if encoding.name != encoding_name:
            raise InputError(f"{path}: the model needs dataset.encoding={encoding.name}, not {encoding_name}")
        try:
            module = self._create_module(device, model["fusion"] or {}, encoding)
        except InputError:
            raise
        except CORRUPTION_ERRORS as error:
            raise InputError(f"{path}: the stored fusion state does not match the dataset") from error
        test_incidents = module.data.incidents["test"]
        classes, required_classes = model.get("classes"), test_incidents.custom_classes
        if classes != required_classes:
            raise InputError(
                f"{path}: the model's labels ({classes or 'built-in'}) differ from "
                f"the dataset's ({required_classes or 'built-in'})"
            )
        self._check_no_leakage(set(model.get("trained_on", ())), test_incidents)
        self.load_weights(module)
        return module

    def _fingerprint_training_split(self) -> list[str]:
        if not self.dataset.trains_on_content:
            return []
        return _fingerprint_incidents(self.dataset.incidents("train", Cache(None)))

    def _check_no_leakage(self, trained_on: set[str], test_incidents: Incidents) -> None:
        if not trained_on:
            return
        if test_incidents.features is None:
            has_leakage = not trained_on.isdisjoint(_fingerprint_incidents(test_incidents))
        else:
            # A table is scaled by its training rows, so these must be identical.
            has_leakage = trained_on != set(self._fingerprint_training_split())
        if has_leakage:
            raise InputError(
                f"{self.checkpoint}: the model's training data may overlap this test split; "
                "omit dataset= and seed= to use its own test split, or use other files"
            )

    def write_outputs(self, module: DiagnosisModule, directory: Path) -> dict[str, float]:
        predictions = module.predictions["test"]
        incidents = module.data.incidents["test"]
        self.write_model(
            directory,
            module,
            module.data.fusion_state,
            encoding=module.data.encoding.model_dump(),
            targets=list(predictions),
            classes=incidents.custom_classes,
            trained_on=self._fingerprint_training_split(),
        )
        with write_atomically(directory / PREDICTIONS_FILE) as path:
            write_predictions(path, predictions.values(), incidents.names)
        if len(module.rows) > 1:
            with write_atomically(directory / CURVES_FIGURE) as path:
                plot_learning_curves(module.rows, list(predictions)).savefig(path)
        matrices = {target: predictions[target].compute_confusion_matrix() for target in predictions}
        with write_atomically(directory / CONFUSION_FIGURE) as path:
            plot_confusion_matrices(matrices).savefig(path)
        return module.compute_metrics()
