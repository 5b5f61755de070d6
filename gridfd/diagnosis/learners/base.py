"""The base classes of learners: `Learner`, the supervised `Cnn`, and `MetaLearner`."""

from functools import partial
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from gridfd.diagnosis.adaptation import Adapted, InnerLoop, adapt_batched, compute_task_losses, task_logits
from gridfd.diagnosis.encodings import Inputs
from gridfd.diagnosis.networks import classifiers
from gridfd.diagnosis.networks.image_pooling import ImagePooling
from gridfd.diagnosis.networks.layers import InputTransform, Network, PreprocessedNetwork
from gridfd.diagnosis.targets import TARGETS
from gridfd.diagnosis.tasks import ALL_TASKS, Examples, Tasks
from gridfd.utils.settings import Settings, UnitInterval


class Answers(NamedTuple):
    """Query logits of shape (tasks, queries, labels).

    Attributes:
        zero_shot: before adaptation.
        adapted: after adaptation.
    """

    zero_shot: Tensor
    adapted: Tensor


class Widths(Settings):
    """The number of hidden units or channels, by the network that is diagnosed."""

    grid: Annotated[int, Field(ge=1, le=4096)]
    comms: Annotated[int, Field(ge=1, le=4096)]


class Learner(Settings):
    """A subclass defines `loss`. By default, adaptation is `inner_steps` of SGD on the support set."""

    trains_in_steps: ClassVar[bool] = True  # if false, `fit` is the only training

    width: Widths
    lr: PositiveFloat
    weight_decay: NonNegativeFloat
    phasor_noise: NonNegativeFloat  # standard deviation of the training noise on phasor features
    inner_steps: Annotated[int, Field(ge=1, le=1000)]
    inner_lr: PositiveFloat
    # Older model files lack the settings below, so the defaults must keep their behaviour.
    depth: Annotated[int, Field(ge=2, le=16)] = 2
    final_loop: InnerLoop | None = None  # for inference, where more and smaller steps overshoot less
    noisy_share: UnitInterval = 1.0  # the fraction of training examples that get noise
    image_network: Literal["profiles", "plain"] = "plain"
    fused_weight: UnitInterval = 1.0  # scales the features that a fusion adds; they overfit small datasets
    embedding: Annotated[int, Field(ge=2, le=4096)] | None = None  # its size, for shuffled labels

    @property
    def inner_loop(self) -> InnerLoop:
        """The step count and learning rate of adaptation."""
        return InnerLoop(steps=self.inner_steps, lr=self.inner_lr)

    def trained(self) -> Self:
        """Return a copy whose inner loop is `final_loop`, if that is set."""
        loop = self.final_loop or self.inner_loop
        return self.model_copy(update={"inner_steps": loop.steps, "inner_lr": loop.lr})

    def network(self, examples: Examples, shuffled_labels: int | None) -> Network:
        """Build the network of one target: the input transforms, followed by `body`.

        Args:
            examples: determine the layout, the input sizes and the classes.
            shuffled_labels: the number of labels per task if they are shuffled, else None.
        """
        side = TARGETS[examples.target].side
        transforms: list[InputTransform] = []
        if examples.layout == "image" and self.image_network == "profiles":
            pooling = ImagePooling(examples.parts, side)
            transforms.append(pooling)
            examples = pooling.transform_sample(examples)
        if self.fused_weight < 1 and side in examples.parts:
            transforms.append(partial(self._scale_fused_features, native_columns=examples.parts[side]))
        body = self.body(examples, shuffled_labels)
        return PreprocessedNetwork(transforms, body) if transforms else body

    def _scale_fused_features(self, inputs: Inputs, native_columns: slice) -> Inputs:
        scale = inputs.rows.new_full(inputs.rows.shape[-1:], self.fused_weight)
        scale[native_columns] = 1
        return Inputs(inputs.rows * scale, inputs.present, inputs.context * self.fused_weight)

    def body(self, examples: Examples, shuffled_labels: int | None) -> Network:
        """Build the layers that have parameters.

        Args:
            examples: a sample of the input, after the input transforms.
            shuffled_labels: the number of labels per task if they are shuffled, else None.
        """
        width = getattr(self.width, TARGETS[examples.target].side)
        if not (shuffled_labels and self.embedding) or examples.has_site_classes:
            return classifiers.build_classifier(examples, width, shuffled_labels, self.depth)
        if examples.layout == "sites":
            embedder: Network = classifiers.SiteEmbedder(examples.inputs, width, self.embedding)
        else:
            embedder = classifiers.build_classifier(examples, width, self.embedding, self.depth)
        return self.head(embedder, self.embedding, shuffled_labels)

    def head(self, embedder: Network, embedding_size: int, label_count: int) -> Network:
        """Build the network for shuffled labels on top of an embedder.

        Args:
            embedder: maps inputs to embeddings.
            embedding_size: the number of outputs of `embedder`.
            label_count: the number of labels per task.
        """
        return classifiers.MatchingNetwork(embedder, embedding_size, label_count)

    def fit(self, network: Network, training: Examples) -> None:
        """Fit to the whole training split, before any gradient step. The default does nothing.

        Args:
            network: updated in place.
            training: the training split.
        """

    def loss(self, network: Network, tasks: Tasks) -> Tensor:
        """Return the scalar loss to minimise.

        Args:
            network: the result of `network`.
            tasks: one batch of training tasks.
        """
        raise NotImplementedError

    def training_loss(self, network: Network, tasks: Tasks, task_slice: slice = ALL_TASKS) -> Tensor:
        """Return `loss` with training noise.

        Args:
            network: the result of `network`.
            tasks: those of all processes, so that the noise does not depend on the process count.
            task_slice: the tasks of this process.
        """
        return self.loss(network, self.noisy(network, tasks).select_tasks(task_slice))

    def noisy(self, network: Network, tasks: Tasks) -> Tasks:
        """Add noise, which keeps a network from overfitting to details of the simulation.

        Args:
            network: noise is added only if it reads phasor features.
            tasks: one batch of training tasks.
        """
        if self.phasor_noise and find_phase_networks(network):
            return tasks.map_inputs(self.with_noise)
        return tasks

    def with_noise(self, inputs: Inputs) -> Inputs:
        """Add Gaussian noise to the rows of a fraction `noisy_share` of the examples."""
        noise = torch.randn_like(inputs.rows)
        if self.noisy_share < 1:
            noise *= torch.rand_like(noise[..., :1, :1, :1]) < self.noisy_share
        return inputs._replace(rows=inputs.rows.add(noise, alpha=self.phasor_noise))

    def adapt(self, network: Network, tasks: Tasks, *, second_order: bool) -> Adapted:
        """Adapt to each task's support set, and return the query logits and the initial support loss.

        Args:
            network: its parameters are not modified.
            tasks: one batch of tasks.
            second_order: whether gradients propagate through the adaptation's gradients.
        """
        return adapt_batched(network, tasks, self.inner_loop, second_order)

    def answer(self, network: Network, tasks: Tasks) -> Answers:
        """Return the query logits before and after adaptation, without gradients.

        Args:
            network: the trained network.
            tasks: one batch of validation or test tasks.
        """
        with torch.no_grad():
            zero_shot = task_logits(network, network, tasks.query.inputs, tasks)
        if not tasks.support.labels.numel():
            return Answers(zero_shot, zero_shot)
        with torch.enable_grad():
            result = self.trained().adapt(network, tasks, second_order=False)
        return Answers(zero_shot, result.query_logits.detach())


def find_phase_networks(network: Network) -> list[classifiers.PhaseNetwork]:
    """Return the submodules of `network` that read phasor features."""
    return [module for module in network.modules() if isinstance(module, classifiers.PhaseNetwork)]


def compute_supervised_loss(network: Network, tasks: Tasks) -> Tensor:
    """Return the mean cross-entropy of the support and query examples with their true classes.

    Args:
        network: has one output per class.
        tasks: one batch of tasks.
    """
    tensor_pairs = zip(tasks.support.inputs, tasks.query.inputs, strict=True)
    inputs = Inputs._make(torch.cat(pair, 1) for pair in tensor_pairs)
    labels = torch.cat([tasks.support.labels, tasks.query.labels], 1)
    if tasks.classes is not None:
        labels = tasks.classes.gather(1, labels)
    return compute_task_losses(network(inputs), labels).mean()


class Cnn(Learner):
    """Supervised training on the same examples as MAML, followed by fine-tuning."""

    replayable: ClassVar[bool] = True

    def network(self, examples: Examples, shuffled_labels: int | None) -> Network:
        return super().network(examples, None)

    def loss(self, network: Network, tasks: Tasks) -> Tensor:
        return compute_supervised_loss(network, tasks)


class MetaLearner(Learner):
    """Minimises the query loss after `adapt`."""

    first_order: bool = False
    zero_shot_weight: NonNegativeFloat  # of the loss before adaptation, if the outputs are the classes

    def loss(self, network: Network, tasks: Tasks) -> Tensor:
        if not tasks.support.labels.numel():
            return compute_supervised_loss(network, tasks)
        query_logits, support_losses = self.adapt(network, tasks, second_order=not self.first_order)
        losses = compute_task_losses(query_logits, tasks.query.labels)
        if network.named:
            losses = losses.add(support_losses, alpha=self.zero_shot_weight)
        return losses.mean()
