"""The action spaces and reward functions of the sensing game.

In each slot an agent takes one action per decision. A decision has candidates, which a network evaluates
with shared weights. Each of its outputs for each candidate is one action.
"""

from abc import ABC, abstractmethod
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn.functional import one_hot, pad

from gridfd.errors import InputError
from gridfd.utils.settings import Settings

Reward = Annotated[float, Field(ge=-1e6, le=1e6)]
_ABSTAIN = 2  # the third action of `ReportTask`


class Rewards(Settings):
    """The reward settings.

    Attributes:
        right: the reward for a correct action.
        wrong: the reward for an incorrect action.
        nothing: the reward for abstaining.
    """

    right: Reward
    wrong: Reward
    nothing: Reward

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.right <= self.wrong:
            raise InputError(f"right ({self.right:g}) must be greater than wrong ({self.wrong:g})")
        if not self.wrong <= self.nothing <= self.right:
            limits = f"wrong ({self.wrong:g}) and right ({self.right:g})"
            raise InputError(f"nothing ({self.nothing:g}) must be between {limits}")
        return self

    def should_act(self, probability: Tensor) -> Tensor:
        """Return whether an action that is correct with `probability` beats abstaining in expectation."""
        return self.wrong + (self.right - self.wrong) * probability > self.nothing

    def normalize_rewards(self, rewards: Tensor) -> Tensor:
        """Scale `rewards` to [-1, 0], so that the agents' hyperparameters suit any reward settings."""
        return (rewards - self.right) / (self.right - self.wrong)


class GameTask(ABC):
    """An action space with its reward function.

    Args:
        agent_count: the number of agents per seed.
        channel_count: the number of channels.
        rewards: the reward settings.

    Attributes:
        decision_count: the number of actions that an agent takes per slot.
        candidate_count: the number of candidates per decision.
        output_count: the number of network outputs per candidate.
    """

    decision_count: int
    candidate_count: int
    output_count: int

    def __init__(self, agent_count: int, channel_count: int, rewards: Rewards) -> None:
        self.agent_count, self.channel_count, self.rewards = agent_count, channel_count, rewards

    @property
    def action_count(self) -> int:
        """The size of one decision's action space."""
        return self.candidate_count * self.output_count

    @abstractmethod
    def arrange_inputs(self, features: Tensor) -> Tensor:
        """Convert (..., channels, features) to (..., decisions, candidates, features); may add features."""

    @abstractmethod
    def compute_payoffs(self, healthy: Tensor) -> Tensor:
        """Return the reward of each outcome, (..., outcomes, decisions), in true states (..., channels)."""

    def resolve_outcomes(self, actions: Tensor) -> Tensor:
        """Convert `actions`, (..., agents, decisions), to indices into the outcome axis of the payoffs."""
        return actions

    def compute_rewards(self, healthy: Tensor, actions: Tensor) -> Tensor:
        """Return the reward of each action, with the shape of `actions`.

        Args:
            healthy: the true states, (..., channels).
            actions: (..., agents, decisions).
        """
        return self.compute_payoffs(healthy).gather(-2, self.resolve_outcomes(actions))

    @abstractmethod
    def select_optimal_actions(self, beliefs: Tensor) -> Tensor:
        """Return the actions of highest expected reward, (..., agents, decisions).

        Args:
            beliefs: the probability that each channel is healthy, (..., agents, channels), or
                (..., 1, channels) if the agents share their beliefs.
        """


class ReportTask(GameTask):
    """Report each channel as faulty (0) or healthy (1), or abstain (2)."""

    candidate_count, output_count = 1, 3

    def __init__(self, agent_count: int, channel_count: int, rewards: Rewards) -> None:
        super().__init__(agent_count, channel_count, rewards)
        self.decision_count = channel_count

    def arrange_inputs(self, features: Tensor) -> Tensor:
        return features[..., None, :]

    def compute_payoffs(self, healthy: Tensor) -> Tensor:
        is_correct = torch.stack([~healthy, healthy], -2)
        payoffs = torch.where(is_correct, self.rewards.right, self.rewards.wrong)
        return pad(payoffs, (0, 0, 0, 1), value=self.rewards.nothing)

    def select_optimal_actions(self, beliefs: Tensor) -> Tensor:
        confidence = torch.maximum(beliefs, 1 - beliefs)
        actions = torch.where(self.rewards.should_act(confidence), beliefs > 0.5, _ABSTAIN)
        return actions.expand(*beliefs.shape[:-2], self.agent_count, -1)


class AccessTask(GameTask):
    """Select one channel, or abstain with the action `channel_count`.

    A selection is correct if the channel is healthy and no other agent selects it.

    Args:
        agent_count: the number of agents per seed.
        channel_count: the number of channels.
        rewards: the reward settings.
        group_count: the number of one-hot channel labels, which let the agents partition the channels.
        is_paired: whether channel k is correlated with channel k + channel_count / 2.
    """

    decision_count, output_count = 1, 1

    def __init__(
        self, agent_count: int, channel_count: int, rewards: Rewards, group_count: int, is_paired: bool
    ) -> None:
        super().__init__(agent_count, channel_count, rewards)
        self.candidate_count = channel_count + 1
        self.group_count = group_count
        self.is_paired = is_paired
        self._labels: dict[torch.device, Tensor] = {}

    def _partition_channels(self, group_count: int, device: torch.device) -> Tensor:
        """Return each channel's group. Partners get different groups, since their faults are correlated."""
        channels = torch.arange(self.channel_count, device=device)
        partner_offset = self.channel_count // 2
        if self.is_paired and partner_offset % group_count == 0:
            channels[partner_offset:] += 1
        return channels % group_count

    def arrange_inputs(self, features: Tensor) -> Tensor:
        # Abstaining is an additional candidate, with zero readings and a separate label.
        if features.device not in self._labels:
            groups = self._partition_channels(self.group_count, features.device)
            self._labels[features.device] = one_hot(pad(groups, (0, 1), value=self.group_count)).to(features)
        labels = self._labels[features.device].expand(*features.shape[:-2], -1, -1)
        return torch.cat([pad(features, (0, 0, 0, 1)), labels], -1)[..., None, :, :]

    def compute_payoffs(self, healthy: Tensor) -> Tensor:
        """Return the payoffs of the outcomes: each channel without a collision, abstaining, a collision."""
        payoffs = torch.where(pad(healthy, (0, 2)), self.rewards.right, self.rewards.wrong)
        payoffs[..., self.channel_count].fill_(self.rewards.nothing)
        return payoffs[..., None]

    def resolve_outcomes(self, actions: Tensor) -> Tensor:
        is_duplicate = (actions[..., None, :] == actions[..., None, :, :]).sum(-2) > 1
        return actions.masked_fill(is_duplicate & (actions != self.channel_count), self.channel_count + 1)

    def select_optimal_actions(self, beliefs: Tensor) -> Tensor:
        """Assign the best channels centrally if `beliefs` are shared, or else within a fixed partition."""
        if beliefs.shape[-2] == 1:
            padded = pad(beliefs, (0, max(self.agent_count - self.channel_count, 0)), value=-1.0)
            probability, channels = (tensor.mT for tensor in padded.topk(self.agent_count))
        else:
            agents = torch.arange(self.agent_count, device=beliefs.device)[:, None]
            is_excluded = self._partition_channels(self.agent_count, beliefs.device) != agents
            probability, channels = beliefs.masked_fill(is_excluded, -1).max(-1, keepdim=True)
        return channels.where(self.rewards.should_act(probability), self.channel_count)
