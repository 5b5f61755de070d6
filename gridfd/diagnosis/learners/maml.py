"""Model-agnostic meta-learning (Finn, Abbeel and Levine, 2017)."""

from typing import Literal, Self

from pydantic import model_validator
from torch import Tensor

from gridfd.diagnosis.adaptation import ENGINES, Adapted, compute_task_losses, import_learn2learn_maml
from gridfd.diagnosis.learners.base import MetaLearner, compute_supervised_loss, find_phase_networks
from gridfd.diagnosis.learners.relabelling import relabel_tasks
from gridfd.diagnosis.networks import Network
from gridfd.diagnosis.tasks import ALL_TASKS, Tasks
from gridfd.utils.settings import UnitInterval


class Maml(MetaLearner):
    """Learns an initialisation from which `inner_steps` of SGD minimise the query loss."""

    engine: Literal["batched", "learn2learn"]
    relabelled_share: UnitInterval = 0.0  # the fraction of tasks that `relabel_tasks` changes

    @model_validator(mode="after")
    def _validate_engine(self) -> Self:
        if self.engine == "learn2learn":
            import_learn2learn_maml()
        return self

    @property
    def replayable(self) -> bool:
        """Whether a training step can be captured as a CUDA graph."""
        return self.engine == "batched"

    def adapt(self, network: Network, tasks: Tasks, *, second_order: bool) -> Adapted:
        return ENGINES[self.engine](network, tasks, self.inner_loop, second_order)

    def training_loss(self, network: Network, tasks: Tasks, task_slice: slice = ALL_TASKS) -> Tensor:
        has_fault_outputs = any(module.is_equivariant for module in find_phase_networks(network))
        can_relabel = has_fault_outputs and tasks.classes is None and tasks.support.labels.numel()
        if not (self.relabelled_share and can_relabel):
            return super().training_loss(network, tasks, task_slice)
        tasks = self.noisy(network, tasks)
        relabelled = relabel_tasks(tasks, self.relabelled_share).select_tasks(task_slice)
        logits = self.adapt(network, relabelled, second_order=not self.first_order).query_logits
        zero_shot_loss = compute_supervised_loss(network, tasks.select_tasks(task_slice))
        query_loss = compute_task_losses(logits, relabelled.query.labels).mean()
        return query_loss + self.zero_shot_weight * zero_shot_loss
