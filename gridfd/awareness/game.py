"""The sensing game: channels that are healthy or faulty, and agents that take noisy readings of them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from gridfd.awareness.envs.bayes_filter import MarkovChain
from gridfd.awareness.envs.tasks import AccessTask, GameTask, ReportTask, Rewards
from gridfd.awareness.random_streams import RandomStreams
from gridfd.awareness.stateful import Stateful
from gridfd.errors import InputError
from gridfd.utils.settings import Settings, UnitInterval

Split = Literal["train", "val", "test"]
SlotCount = Annotated[int, Field(ge=2, le=10**7)]


class ReadingBatch(NamedTuple):
    """The true states and readings of consecutive slots.

    Attributes:
        healthy: (slots, seeds, channels), bool.
        readings: (slots, seeds, agents, channels): 1 for healthy, -1 for faulty, NaN for lost.
    """

    healthy: Tensor
    readings: Tensor


class Game(Settings):
    """The settings of the sensing game. A subclass defines the source of the true states.

    Attributes:
        agents: the number of agents.
        channels: the number of channels.
        accuracy: the probability that a reading is correct.
        loss: the probability that a reading is lost.
        window: the number of slots that an agent observes, including the current one.
        task: "report" to classify every channel, or "access" to select one healthy channel.
        rewards: the reward settings.
        channel_groups: the number of one-hot channel labels in the "access" task.
        val_slots: the minimum number of validation slots.
        test_slots: the minimum number of test slots.
    """

    agents: Annotated[int, Field(ge=1, le=64)]
    channels: Annotated[int, Field(ge=1, le=1024)]
    accuracy: UnitInterval
    loss: UnitInterval
    window: Annotated[int, Field(ge=1, le=64)]
    task: Literal["report", "access"]
    rewards: Rewards
    channel_groups: Annotated[PositiveInt, Field(le=1024)]
    val_slots: SlotCount
    test_slots: SlotCount

    @abstractmethod
    def states(self, simulator: GameSimulator, slot_count: int) -> Tensor:
        """Generate the true states of the next slots.

        Args:
            simulator: provides the split, the current slot, the last states and the random streams.
            slot_count: the number of slots to generate.

        Returns:
            (slots, seeds, channels), True for healthy.
        """

    @abstractmethod
    def chain(self) -> MarkovChain:
        """Return the Bayes filter's model of the true states."""

    def period(self, split: Split) -> int | None:
        """Return the number of slots after which the true states repeat, or None if they do not."""
        return None

    def traits(self) -> Tensor:
        """Return the constant features that are appended to each channel's readings, (channels, features)."""
        return torch.zeros(self.channels, 0)

    def content(self) -> Any:
        """Return the data on which the results depend in addition to the settings."""
        return None

    @property
    def paired(self) -> bool:
        """Whether channel k is correlated with its partner, channel k + channels / 2."""
        return False

    def rules(self) -> GameTask:
        """Create the task that defines the actions and rewards."""
        if self.task == "report":
            return ReportTask(self.agents, self.channels, self.rewards)
        return AccessTask(self.agents, self.channels, self.rewards, self.channel_groups, self.paired)


class GameSimulator(Stateful):
    """Generates one trajectory of true states and readings per seed. Each call continues the previous one.

    Args:
        game: the game to simulate.
        split: selects the random streams and, for a trace, the part of the log.
        seeds: one seed per trajectory.
        device: the device of the returned tensors.
    """

    state_attributes: ClassVar = {
        "chance": "state_streams",
        "_errors": "reading_streams",
        "played": "current_slot",
        "latest": "last_states",
    }

    def __init__(self, game: Game, split: Split, seeds: Sequence[int], device: torch.device) -> None:
        self.game, self.split, self.seeds, self.device = game, split, seeds, device
        self.state_streams = RandomStreams(seeds, f"{split} states", device)
        self.reading_streams = RandomStreams(seeds, f"{split} readings", device)
        self.current_slot = 0
        self.last_states: Tensor | None = None  # (1, seeds, channels)

    def __call__(self, slot_count: int) -> ReadingBatch:
        """Simulate the next `slot_count` slots."""
        game = self.game
        healthy = game.states(self, slot_count)
        self.current_slot += slot_count
        self.last_states = healthy[-1:].clone()
        noise = self.reading_streams.draw_uniform(slot_count, game.agents, game.channels)
        is_correct = noise < game.loss + (1 - game.loss) * game.accuracy
        readings = torch.where(is_correct == healthy[:, :, None], 1.0, -1.0)
        return ReadingBatch(healthy, readings.masked_fill_(noise < game.loss, torch.nan))


class Sensing(Game):
    """Markov channels. Each grid channel, in the first half, has a partner in the communication network.

    In each slot, a channel either keeps its state or resamples it uniformly. Partners sometimes share
    these random draws, which correlates them without changing their marginal chains.

    Attributes:
        stay: the probability that a channel has the same state in the next slot.
        coupling: the stationary correlation of partners.
    """

    stay: Annotated[float, Field(ge=0.5, lt=1)]
    coupling: UnitInterval

    @model_validator(mode="after")
    def _check_channel_count(self) -> Self:
        if self.paired and self.channels % 2:
            raise InputError(f"channels ({self.channels}) must be even if coupling ({self.coupling:g}) > 0")
        return self

    @property
    def paired(self) -> bool:
        return self.coupling > 0

    @property
    def _resample_probability(self) -> float:
        return 2 * (1 - self.stay)

    @property
    def _shared_draw_probability(self) -> float:
        """The probability of a shared draw that gives partners the stationary correlation `coupling`."""
        resample = self._resample_probability
        return self.coupling * (2 - resample) / (1 + self.coupling * (1 - resample))

    def _draw_states(
        self, streams: RandomStreams, slot_count: int, shared_probability: float
    ) -> tuple[Tensor, Tensor]:
        """Return which channels are resampled in each of `slot_count` slots, and their new states."""
        noise = streams.draw_uniform(slot_count, 3, self.channels)  # for: resample, new state, shared draw
        if self.paired:
            grid_noise, comms_noise = noise.chunk(2, -1)
            is_shared = grid_noise[:, :, 2:] < shared_probability
            noise = torch.cat([grid_noise, grid_noise.where(is_shared, comms_noise)], -1)
        return noise[:, :, 0] < self._resample_probability, noise[:, :, 1] < 0.5

    def states(self, simulator: GameSimulator, slot_count: int) -> Tensor:
        streams = simulator.state_streams
        last_states = simulator.last_states
        if last_states is None:
            _, last_states = self._draw_states(streams, 1, self.coupling)
        is_resampled, new_states = self._draw_states(streams, slot_count, self._shared_draw_probability)
        slots = torch.arange(1, slot_count + 1, device=simulator.device)[:, None, None]
        last_resampled_slots = (is_resampled * slots).cummax(0).values
        return torch.cat([last_states, new_states]).gather(0, last_resampled_slots)

    def chain(self) -> MarkovChain:
        resample = self._resample_probability
        transition = (1 - resample) * torch.eye(2) + resample / 2
        initial = torch.full((2,), 0.5)
        healthy = torch.tensor([False, True])[:, None]
        if self.paired:
            equal_states = torch.tensor([0.5, 0, 0, 0.5])
            shared_transition = (1 - resample) * torch.eye(4) + resample * equal_states
            transition = transition.kron(transition).lerp(shared_transition, self._shared_draw_probability)
            initial = initial.kron(initial).lerp(equal_states, self.coupling)
            healthy = torch.cartesian_prod(healthy[:, 0], healthy[:, 0])
        chain_count = self.channels // healthy.shape[1]
        return MarkovChain(transition.expand(chain_count, -1, -1), initial.expand(chain_count, -1), healthy)
