"""Prototypical networks (Snell, Swersky and Zemel, 2017): classification by the nearest class mean."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from gridfd.diagnosis.adaptation import Adapted, compute_task_losses, task_logits
from gridfd.diagnosis.learners.base import Answers, MetaLearner
from gridfd.diagnosis.networks import Network
from gridfd.diagnosis.tasks import Tasks


class Protonet(MetaLearner):
    """Adapts without gradient steps.

    If labels are not shuffled, the support set may lack a class. An incident's embedding is then the
    square root of its class probabilities, and each class has a prior prototype at its one-hot vector.
    """

    replayable: ClassVar[bool] = True

    embedding: Annotated[int, Field(ge=2, le=4096)]
    sharpness: PositiveFloat  # logits per unit of squared distance
    prior_examples: PositiveFloat  # the weight of a prior prototype, in examples

    # Used only by `gridfd adapt`, which fine-tunes every model.
    inner_steps: int = 1
    inner_lr: float = 0.002

    def head(self, embedder: Network, embedding_size: int, label_count: int) -> Network:
        return embedder

    def adapt(self, network: Network, tasks: Tasks, *, second_order: bool) -> Adapted:
        support = task_logits(network, network, tasks.support.inputs, tasks)
        query = task_logits(network, network, tasks.query.inputs, tasks)
        labels = tasks.support.labels
        label_count = query.shape[-1] if tasks.classes is None else tasks.classes.shape[1]
        label_indices = torch.arange(label_count, device=labels.device)
        membership = (labels[:, None] == label_indices[:, None]).to(query)  # (tasks, labels, examples)
        example_counts = membership.sum(-1, keepdim=True)
        if not network.named:
            prototypes = membership @ normalize(support, dim=-1) / example_counts
            logits = self._compute_logits(normalize(query, dim=-1), prototypes)
            return Adapted(logits, support.new_zeros(len(labels)))
        priors = self.prior_examples * torch.eye(label_count, dtype=query.dtype, device=query.device)
        embedding_sums = membership @ _compute_sqrt_softmax(support) + priors
        prototypes = embedding_sums / (example_counts + self.prior_examples)
        logits = self._compute_logits(_compute_sqrt_softmax(query), prototypes)
        return Adapted(logits, compute_task_losses(support, labels))

    def answer(self, network: Network, tasks: Tasks) -> Answers:
        if network.named:
            return super().answer(network, tasks)
        logits = self.adapt(network, tasks, second_order=False).query_logits.detach()
        return Answers(torch.zeros_like(logits), logits)

    def _compute_logits(self, embeddings: Tensor, prototypes: Tensor) -> Tensor:
        """Return the scaled negative squared distances, without the term common to all prototypes."""
        return self.sharpness * (2 * embeddings @ prototypes.mT - prototypes.square().sum(-1)[:, None])


def _compute_sqrt_softmax(logits: Tensor) -> Tensor:
    return (logits.log_softmax(-1) / 2).exp()
