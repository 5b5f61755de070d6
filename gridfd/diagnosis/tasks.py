"""The encoded examples of one target, and batches of few-shot tasks gathered from them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gridfd.diagnosis.encodings import ColumnSlices, InputLayout, Inputs
from gridfd.diagnosis.episodes import NO_EXAMPLE, Episodes

ALL_TASKS = slice(None)


class LabelledBatch(NamedTuple):
    """The support sets or the query sets of a batch of tasks.

    Attributes:
        inputs: with the leading axes (tasks, examples).
        labels: (tasks, examples); NO_EXAMPLE for padding.
    """

    inputs: Inputs
    labels: Tensor


class Tasks(NamedTuple):
    """A batch of few-shot tasks.

    Attributes:
        support: the examples to adapt to.
        query: the examples to predict.
        classes: (tasks, ways): the class index of each label, if labels are shuffled.
    """

    support: LabelledBatch
    query: LabelledBatch
    classes: Tensor | None

    def map_inputs(self, transform: Callable[[Inputs], Inputs]) -> Tasks:
        """Apply `transform` to the support inputs and then to the query inputs."""
        support = self.support._replace(inputs=transform(self.support.inputs))
        query = self.query._replace(inputs=transform(self.query.inputs))
        return Tasks(support, query, self.classes)

    def select_tasks(self, task_slice: slice) -> Tasks:
        """Return the tasks in `task_slice`."""
        if task_slice == ALL_TASKS:
            return self
        support = LabelledBatch(self.support.inputs.select(task_slice), self.support.labels[task_slice])
        query = LabelledBatch(self.query.inputs.select(task_slice), self.query.labels[task_slice])
        return Tasks(support, query, None if self.classes is None else self.classes[task_slice])


class Examples(NamedTuple):
    """One split, encoded as the input of one target's network.

    Attributes:
        target: a key of `TARGETS`.
        layout: the meaning of the axes of `inputs.rows`.
        inputs: with one leading axis of n incidents.
        parts: the columns of `inputs.rows` that each field of the evidence occupies.
        labels: (n,) class indices.
        classes: the class names, or None for a site target.
    """

    target: str
    layout: InputLayout
    inputs: Inputs
    parts: ColumnSlices
    labels: Tensor
    classes: tuple[str, ...] | None

    @property
    def has_site_classes(self) -> bool:
        """Whether the classes are the rows of the input, whose labels cannot be shuffled."""
        return self.layout == "sites" and self.classes is None

    @property
    def class_count(self) -> int:
        """The number of classes. A site target has one per site, and one for no fault."""
        return 1 + self.inputs.present.shape[-1] if self.classes is None else len(self.classes)

    def to(self, device: torch.device) -> Examples:
        """Return a copy with the inputs and labels on `device`."""
        inputs = Inputs._make(tensor.to(device) for tensor in self.inputs)
        return self._replace(inputs=inputs, labels=self.labels.to(device))

    def gather_tasks(self, episodes: Episodes) -> Tasks:
        """Gather the examples that `episodes` index, on the device of the examples."""
        device = self.labels.device
        classes = None if episodes.classes is None else torch.as_tensor(episodes.classes, device=device)
        support = self._gather_batch(torch.as_tensor(episodes.support, device=device), classes)
        query = self._gather_batch(torch.as_tensor(episodes.query, device=device), classes)
        return Tasks(support, query, classes)

    def _gather_batch(self, indices: Tensor, classes: Tensor | None) -> LabelledBatch:
        flat_indices = indices.flatten().clamp_min(0)
        gathered = [tensor.index_select(0, flat_indices) for tensor in (*self.inputs, self.labels)]
        *inputs, labels = (tensor.unflatten(0, indices.shape) for tensor in gathered)
        if classes is not None:
            labels = (labels[..., None] == classes[:, None]).byte().argmax(-1)
        return LabelledBatch(Inputs._make(inputs), labels.masked_fill(indices == NO_EXAMPLE, NO_EXAMPLE))
