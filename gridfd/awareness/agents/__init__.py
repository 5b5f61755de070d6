"""Reinforcement learning agents for the sensing game, and their base classes."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor, nn

from gridfd.awareness.agents.replay_buffer import TransitionBatch
from gridfd.awareness.envs.tasks import GameTask
from gridfd.awareness.game import SlotCount
from gridfd.awareness.random_streams import RandomStreams
from gridfd.errors import InputError
from gridfd.utils.settings import Settings


class Team(nn.Module, ABC):
    """The policies of all agents of all seeds, stacked along one axis in seed-major order.

    Its methods are called with autograd disabled, and their `noise` argument must be their only source
    of randomness. A class that sets `replayable = True` runs as a CUDA graph on a GPU, and must follow
    the rules of `gridfd.graphs.Replayed`.

    Attributes:
        update_noise: the number of uniform samples per transition that `update` needs.
        uses_autograd: False lets a replayable team run in inference mode, about 10% faster on a CPU.
    """

    update_noise = 0
    uses_autograd = True

    @abstractmethod
    def best(self, inputs: Tensor) -> Tensor:
        """Return the greedy actions, which are used for evaluation.

        Args:
            inputs: (agents, decisions, candidates, features).

        Returns:
            (agents, decisions).
        """

    def schedule(self, progress: float) -> float | tuple[float, ...]:
        """Return the hyperparameters at `progress`, which runs from 0 to 1 over the training.

        `explore` and `update` receive a tuple as a tuple of 0-d tensors. They receive a single number
        as a 0-d tensor if the team is replayable, and as a float otherwise.
        """
        return progress

    def explore(self, inputs: Tensor, noise: Tensor, hyperparameters: Any) -> Tensor:
        """Return the actions of the behaviour policy, (agents, decisions).

        Args:
            inputs: (agents, decisions, candidates, features).
            noise: uniform samples, (agents, decisions).
            hyperparameters: the current result of `schedule`.
        """
        return self.best(inputs)

    def update(self, batch: TransitionBatch, noise: Tensor, hyperparameters: Any) -> None:
        """Take one optimization step. A fixed policy need not implement this.

        Args:
            batch: transitions from the replay buffer.
            noise: uniform samples, (agents, update_noise, batch).
            hyperparameters: the current result of `schedule`.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement update() for a Learning agent")


class Agent(Settings):
    """The settings of a method, including the number of training `slots`."""

    slots: SlotCount

    @abstractmethod
    def team(self, task: GameTask, feature_count: int, streams: RandomStreams) -> Team | None:
        """Create `task.agent_count` untrained agents per seed.

        Args:
            task: defines the action space.
            feature_count: the number of input features per candidate.
            streams: one random stream per seed, for the initial weights.

        Returns:
            The agents, or None to act on the beliefs of the Bayes filter.
        """


class Bayes(Agent):
    """Acts on the beliefs of the Bayes filter. It has no trainable parameters."""

    def team(self, task: GameTask, feature_count: int, streams: RandomStreams) -> None:
        return None


class Learning(Agent):
    """The settings of an off-policy method with a replay buffer and target networks.

    Attributes:
        slots_per_update: the number of slots between two updates.
        batch_size: the number of transitions per update and agent.
        replay_slots: the capacity of the replay buffer, in slots.
        gamma: the discount factor.
        tau: the soft update rate of the target networks.
        lr: Adam's initial learning rate, which decays linearly to 0.
        hidden: the widths of the hidden layers.
        exploring_share: the fraction of the training over which the exploration decays.
    """

    slots_per_update: Annotated[int, Field(ge=1, le=1000)]
    batch_size: Annotated[int, Field(ge=1, le=2**16)]
    replay_slots: SlotCount
    gamma: Annotated[float, Field(ge=0, lt=1)]
    tau: Annotated[float, Field(gt=0, le=1)]
    lr: PositiveFloat
    hidden: Annotated[tuple[Annotated[int, Field(ge=1, le=1024)], ...], Field(min_length=1, max_length=8)]
    exploring_share: Annotated[float, Field(gt=0, le=1)]

    def exploration(self, limits: tuple[float, float], progress: float) -> float:
        """Interpolate an exploration parameter linearly over the first `exploring_share` of the training.

        Args:
            limits: the initial and the final value.
            progress: the completed fraction of the training.
        """
        initial, final = limits
        return final + (initial - final) * max(1 - progress / self.exploring_share, 0)

    @staticmethod
    def annealed(lr: float, progress: float) -> float:
        """Return the current learning rate, which decays linearly to 0.

        Args:
            lr: the initial learning rate.
            progress: the completed fraction of the training.
        """
        return lr * (1 - progress)

    @model_validator(mode="after")
    def _check_update_interval(self) -> Self:
        if self.slots_per_update > self.slots:
            limit = f"agent.slots ({self.slots})"
            raise InputError(f"slots_per_update ({self.slots_per_update}) must not exceed {limit}")
        return self
