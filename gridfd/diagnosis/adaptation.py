"""MAML's inner loop, with two engines that give the same results."""

import contextlib
import io
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from gridfd.diagnosis.encodings import Inputs
from gridfd.diagnosis.episodes import NO_EXAMPLE
from gridfd.diagnosis.networks import Network
from gridfd.diagnosis.tasks import Tasks
from gridfd.errors import InputError
from gridfd.utils.settings import Settings

type Forward = Callable[[Inputs], Tensor]


class InnerLoop(Settings):
    """The number of gradient steps on the support set, and their learning rate."""

    steps: Annotated[int, Field(ge=1, le=1000)]
    lr: PositiveFloat


class Adapted(NamedTuple):
    """The output of an inner loop."""

    query_logits: Tensor  # (tasks, queries, labels), after adaptation
    first_support_loss: Tensor  # (tasks,), before adaptation


def task_logits(network: Network, forward: Forward, inputs: Inputs, tasks: Tasks) -> Tensor:
    """Run a forward pass and select the logits of each task's classes.

    Args:
        network: The network, which determines whether the outputs are fixed classes.
        forward: `network` itself, or a call of it with other weights.
        inputs: The support or query inputs of `tasks`.
        tasks: The batch of tasks.

    Returns:
        Logits of shape (tasks, examples, labels).
    """
    logits = forward(inputs)
    if network.named and tasks.classes is not None:
        return logits.take_along_dim(tasks.classes[:, None], -1)
    return logits


def compute_task_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute each task's mean cross-entropy.

    Args:
        logits: (tasks, examples, labels).
        labels: (tasks, examples), with `NO_EXAMPLE` for padding.

    Returns:
        (tasks,), with 0 for a task without examples.
    """
    losses = cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=NO_EXAMPLE, reduction="none")
    return losses.view_as(labels).sum(1) / (labels != NO_EXAMPLE).sum(1).clamp_min(1)


def _compute_support_losses(network: Network, forward: Forward, tasks: Tasks) -> Tensor:
    logits = task_logits(network, forward, tasks.support.inputs, tasks)
    return compute_task_losses(logits, tasks.support.labels)


def _bind_weights(network: Network, weights: dict[str, Tensor]) -> Forward:
    return lambda inputs: functional_call(network, weights, (inputs,), tie_weights=False)


def run_inner_loop(
    network: Network, tasks: Tasks, loop: InnerLoop, second_order: bool
) -> tuple[dict[str, Tensor], Tensor]:
    """Adapt one copy of the weights per task by gradient descent on its support set.

    Args:
        network: Provides the initial weights, and is not modified.
        tasks: The batch of tasks.
        loop: Step count and learning rate.
        second_order: Whether the inner gradients are differentiable.

    Returns:
        The adapted weights by name, each with a leading task axis, and the (tasks,) support loss
        before the first step.
    """
    task_count = len(tasks.support.labels)
    weights = {name: weight.expand(task_count, *weight.shape) for name, weight in network.named_parameters()}
    for step in range(loop.steps):
        losses = _compute_support_losses(network, _bind_weights(network, weights), tasks)
        if step == 0:
            initial_losses = losses
        # The tasks are independent, so the gradient of the summed loss contains each task's gradient.
        updates = torch.autograd.grad(
            losses.sum() * -loop.lr, list(weights.values()), create_graph=second_order, retain_graph=True
        )
        weights = {name: weights[name] + update for name, update in zip(weights, updates, strict=True)}
    return weights, initial_losses


def adapt_batched(network: Network, tasks: Tasks, loop: InnerLoop, second_order: bool) -> Adapted:
    """Adapt to all tasks in parallel and evaluate their queries. Arguments are as for `run_inner_loop`."""
    weights, initial_losses = run_inner_loop(network, tasks, loop, second_order)
    query_logits = task_logits(network, _bind_weights(network, weights), tasks.query.inputs, tasks)
    return Adapted(query_logits, initial_losses)


@cache
def import_learn2learn_maml() -> Any:
    """Return learn2learn's MAML class, or raise `InputError` if that optional package is missing."""
    try:
        # Its dependencies print deprecation notices that are irrelevant to MAML.
        with contextlib.redirect_stderr(io.StringIO()):
            from learn2learn.algorithms import MAML
    except ImportError:
        raise InputError(
            "engine: learn2learn is not installed here; "
            "run `make learn2learn`, then use .venv-learn2learn/bin/python"
        ) from None
    return MAML


def adapt_learn2learn(network: Network, tasks: Tasks, loop: InnerLoop, second_order: bool) -> Adapted:
    """Adapt to the tasks sequentially with learn2learn. Arguments are as for `run_inner_loop`."""
    maml = import_learn2learn_maml()(network, lr=loop.lr, first_order=not second_order)
    query_logits, initial_losses = [], []
    for index in range(len(tasks.query.labels)):
        task = tasks.select_tasks(slice(index, index + 1))
        clone = maml.clone()
        for step in range(loop.steps):
            loss = _compute_support_losses(network, clone, task)
            if step == 0:
                # A first-order step frees its graph, so the outer loss needs a separate forward pass.
                initial_loss = loss if second_order else _compute_support_losses(network, network, task)
                initial_losses.append(initial_loss)
            clone.adapt(loss[0])
        query_logits.append(task_logits(network, clone, task.query.inputs, task))
    return Adapted(torch.cat(query_logits), torch.cat(initial_losses))


ENGINES = {"batched": adapt_batched, "learn2learn": adapt_learn2learn}
