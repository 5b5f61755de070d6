"""The DataModule: it completes, encodes and fuses incidents once, and serves batches of tasks."""

from collections import UserList
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch

from gridfd.diagnosis.datasets import SPLITS, Dataset
from gridfd.diagnosis.encodings import ENCODINGS, Encoding
from gridfd.diagnosis.episodes import EpisodeProtocol, Episodes
from gridfd.diagnosis.incidents import Incidents
from gridfd.diagnosis.targets import TARGETS
from gridfd.diagnosis.tasks import Examples, Tasks
from gridfd.errors import InputError
from gridfd.fusion import CpFusion, Evidence, Fusion, FusionState, PaperFusion
from gridfd.utils.batching import map_fields, split_rows
from gridfd.utils.cache import Cache

_EVALUATION_BATCH_SIZE = 64  # tasks
_CPU = torch.device("cpu")


class EpisodeBatch(NamedTuple):
    """The indices of the examples of some tasks, by target."""

    split: str
    episodes: dict[str, Episodes]


class EpisodeLoader(UserList[EpisodeBatch]):
    """A loader of precomputed batches. Lightning would treat a plain list as a list of loaders."""


def _check_compatibility(dataset: Dataset, fusion: Fusion, protocol: EpisodeProtocol) -> None:
    content = dataset.content()
    # The number of custom classes is checked when episodes are sampled.
    if not isinstance(content, Incidents) or content.custom_classes is None:
        for target in dataset.targets:
            protocol.check_target(target)
    is_table = isinstance(content, Incidents) and content.features is not None
    if is_table and type(fusion) in (CpFusion, PaperFusion):
        name = type(fusion).__name__
        raise InputError(f"fusion: a table has no two networks for {name}; use tensor, concat or none")


class IncidentDataModule(pl.LightningDataModule):
    """Its loaders yield indices. The examples stay on the device, and tasks are gathered there.

    Args:
        dataset: the source of the incidents. Its seed determines the evaluation tasks, so that these are
            the same for every learner and fusion.
        fusion: completes and joins the data.
        protocol: samples the episodes.
        seed: determines the training tasks.
        cache_dir: where simulated and fused data are cached, or None for no cache.
        fusion_state: the fitted fusion of a stored model. With it, the training split is not loaded.
        fusion_device: the device that a built-in fusion runs on.
        encoding: that of a stored model; by default, the current version of `dataset.encoding`.
    """

    def __init__(
        self,
        dataset: Dataset,
        fusion: Fusion,
        protocol: EpisodeProtocol,
        seed: int,
        cache_dir: Path | None = None,
        fusion_state: FusionState | None = None,
        fusion_device: torch.device = _CPU,
        encoding: Encoding | None = None,
    ) -> None:
        super().__init__()
        _check_compatibility(dataset, fusion, protocol)
        self.dataset = dataset
        self.fusion = fusion
        self.protocol = protocol
        self.seed = seed
        self.cache = Cache(cache_dir)
        self.fusion_state = fusion_state
        self.encoding = encoding or ENCODINGS[dataset.encoding]
        # A user's fusion may assume that its inputs are on the CPU.
        self._fusion_device = fusion_device if type(fusion).__module__.startswith("gridfd.") else _CPU
        self.incidents: dict[str, Incidents] = {}  # by split
        self.examples: dict[str, dict[str, Examples]] = {}  # by split and target
        self.evaluation_episodes: dict[str, dict[str, Episodes]] = {}  # by split and target

    def setup(self, stage: str | None = None) -> None:
        if self.examples:
            return
        # Episodes are sampled before the expensive fusion, so that an impossible protocol fails early.
        for split_index, split in enumerate(SPLITS):
            if split == "train" and self.fusion_state is not None:
                continue
            incidents = self.dataset.incidents(split, self.cache)
            self.incidents[split] = incidents
            if split == "train":
                self._sample_training_episodes(epoch=0, task_count=1)
                continue
            rng = np.random.default_rng([self.dataset.seed, split_index])
            self.evaluation_episodes[split] = {
                target: self.protocol.sample_scoring_episodes(incidents, target, rng)
                for target in self.dataset.targets
            }
        # The training split comes first, and is the only one that the fusion is fitted to.
        self.examples = {split: self._build_examples(self.incidents[split]) for split in self.incidents}

    def _build_examples(self, incidents: Incidents) -> dict[str, Examples]:
        cache_key = (incidents, self.encoding, self.fusion, self.fusion_state, self._fusion_device.type)
        entry = self.cache.get_or_compute("fused", cache_key, partial(self._fuse_incidents, incidents))
        self.fusion_state = entry["fitted"]
        evidence = Evidence(**entry["evidence"])
        sides = {TARGETS[target].side for target in self.dataset.targets}
        views = {side: self.fusion.view(evidence, side) for side in sides}
        inputs = {side: self.encoding.arrange_inputs(view, side) for side, view in views.items()}
        examples = {}
        for target in self.dataset.targets:
            labels, class_names = incidents.labels[target], incidents.get_class_names(target)
            examples[target] = Examples(target, *inputs[TARGETS[target].side], labels, class_names)
        return examples

    def _fuse_incidents(self, incidents: Incidents) -> dict[str, Any]:
        device = self._fusion_device
        waveforms = incidents.waveforms
        # A cache entry must depend only on its key, even if the fusion draws random numbers.
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            completed = None if waveforms is None else self.fusion.complete(waveforms.to(device)).cpu()
            evidence = self.encoding.encode(incidents, completed).to(device)
            state = self.fusion.fit(evidence) if self.fusion_state is None else self.fusion_state
            joined = self.fusion.join(evidence, state).to(_CPU)
        if device != _CPU:
            state = {name: tensor.cpu() for name, tensor in state.items()}
        return {"fitted": state, "evidence": joined._asdict()}

    def _sample_training_episodes(self, epoch: int, task_count: int) -> dict[str, Episodes]:
        rng = np.random.default_rng([self.seed, 0, epoch])
        return {
            target: self.protocol.sample_training_episodes(self.incidents["train"], target, task_count, rng)
            for target in self.dataset.targets
        }

    def _make_batches(self, split: str, target: str, episodes: Episodes, batch_size: int) -> list[Episodes]:
        """Move the episodes and their examples to the trainer's device, and split them into batches."""
        device = _CPU if self.trainer is None else self.trainer.strategy.root_device
        self.examples[split][target] = self.examples[split][target].to(device)
        return split_rows(map_fields(partial(torch.as_tensor, device=device), episodes), batch_size)

    def train_dataloader(self) -> EpisodeLoader:
        """Return the tasks of the current epoch. The trainer must reload them for each epoch."""
        batch_size, step_count = self.protocol.tasks_per_step, self.protocol.steps_per_epoch
        epoch = 0 if self.trainer is None else self.trainer.current_epoch
        batches = [EpisodeBatch("train", {}) for _ in range(step_count)]
        for target, episodes in self._sample_training_episodes(epoch, batch_size * step_count).items():
            chunks = self._make_batches("train", target, episodes, batch_size)
            for batch, chunk in zip(batches, chunks, strict=True):
                batch.episodes[target] = chunk
        return EpisodeLoader(batches)

    def _create_evaluation_loader(self, split: str) -> EpisodeLoader:
        batches = []
        for target, episodes in self.evaluation_episodes[split].items():
            chunks = self._make_batches(split, target, episodes, _EVALUATION_BATCH_SIZE)
            batches += [EpisodeBatch(split, {target: chunk}) for chunk in chunks]
        return EpisodeLoader(batches)

    def val_dataloader(self) -> EpisodeLoader:
        return self._create_evaluation_loader("val")

    def test_dataloader(self) -> EpisodeLoader:
        return self._create_evaluation_loader("test")

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def gather_tasks(self, batch: EpisodeBatch) -> dict[str, Tasks]:
        """Return the inputs and labels of the tasks in `batch`, by target."""
        examples = self.examples[batch.split]
        return {target: examples[target].gather_tasks(batch.episodes[target]) for target in batch.episodes}
