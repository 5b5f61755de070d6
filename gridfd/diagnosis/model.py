"""A trained classifier of grid faults, for inference and adaptation."""

import copy
import os
from functools import cache
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from gridfd.diagnosis.adaptation import run_inner_loop
from gridfd.diagnosis.checkpoint import TrainedModel, get_weight_prefix, open_checkpoint
from gridfd.diagnosis.incidents import Incidents
from gridfd.diagnosis.learners import RuleLearner
from gridfd.diagnosis.tasks import Examples, LabelledBatch, Tasks
from gridfd.errors import InputError
from gridfd.grid.window import SAMPLES

SHIPPED_GRID_MODEL_PATH = Path(__file__).with_name("grid.model")
_TARGET = "grid_type"


class GridModel(TrainedModel):
    """Classifies the fault type of waveform windows. `load_model` creates it."""

    def __init__(self, checkpoint: dict[str, Any]) -> None:
        super().__init__(checkpoint, (_TARGET,), "grid or records")
        self._encoding_cache: dict[tuple[bool, bytes], tuple[Tensor, Examples]] | None = None
        _, self._sample = self._encode_windows(torch.zeros(1, 6, SAMPLES))
        self.network = self.load_network(self._sample)

    def copy_with_cache(self) -> GridModel:
        """Return a copy that caches encoded windows, and shares that cache with models adapted from it."""
        model = copy.copy(self)
        model._encoding_cache = {}
        return model

    def _encode_with_cache(self, windows: NDArray) -> tuple[Tensor, Examples]:
        encoding_cache = {} if self._encoding_cache is None else self._encoding_cache
        # Autograd rejects tensors that were created in inference mode.
        key = (torch.is_inference_mode_enabled(), windows.tobytes())
        if key not in encoding_cache:
            encoding_cache[key] = self._encode_windows(torch.from_numpy(windows).float())
        return encoding_cache[key]

    def _encode_windows(self, windows: Tensor) -> tuple[Tensor, Examples]:
        event = torch.arange(len(windows))
        incidents = Incidents({}, torch.zeros_like(event), event, windows[:, None])
        completed = self.fusion.complete(windows[:, None])
        return completed[:, 0], self.build_examples(self.encoding.encode(incidents, completed), _TARGET)

    def classify_windows(self, windows: NDArray) -> tuple[NDArray, NDArray]:
        """Return the completed `windows`, (n, 6, SAMPLES), and their (n, classes) probabilities."""
        with torch.inference_mode():
            completed, examples = self._encode_with_cache(windows)
            return completed.numpy(), self.network(examples.inputs)[0].double().softmax(-1).numpy()

    def build_support_set(self, windows: NDArray, labels: NDArray) -> LabelledBatch:
        """Encode labelled windows as the support set of one task.

        Args:
            windows: (n, 6, SAMPLES).
            labels: (n,) indices into `LABELS`.
        """
        _, examples = self._encode_with_cache(windows)
        return LabelledBatch(examples.inputs, torch.from_numpy(labels)[None])

    def adapt_weights(self, support: LabelledBatch) -> GridModel:
        """Return a new model with the weights after the learner's inner loop on `support`."""
        if isinstance(self.learner, RuleLearner):
            raise InputError("a model with learner=rule has no weights to adapt; use a trained model")
        inner_loop = self.learner.trained().inner_loop
        task = Tasks(support, support, None)
        weights, _ = run_inner_loop(self.network, task, inner_loop, second_order=False)
        state_dict = dict(self.checkpoint["state_dict"])
        for name, task_weights in weights.items():
            state_dict[get_weight_prefix(_TARGET) + name] = task_weights[0].detach().clone()
        model = copy.copy(self)
        model.checkpoint = self.checkpoint | {"state_dict": state_dict, "adapted_on": support.labels.numel()}
        model.network = model.load_network(self._sample)
        return model


def load_model(path: str | os.PathLike[str] | None = None) -> GridModel:
    """Load a model of grid faults.

    Args:
        path: a file that `gridfd adapt` wrote, or a job's model.ckpt. None selects the shipped model.

    Raises:
        InputError: the file is missing, damaged, of a newer format or not a model of grid faults.
    """
    return _load_shipped_model() if path is None else open_checkpoint(path, GridModel)


@cache
def _load_shipped_model() -> GridModel:
    return open_checkpoint(SHIPPED_GRID_MODEL_PATH, GridModel)
