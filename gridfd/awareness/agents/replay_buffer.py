"""The replay buffer, stored on the training device. A transition is one decision in one slot."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor


class TransitionBatch(NamedTuple):
    """Transitions for the agents of all seeds. The agents of one seed get the same slots and decisions.

    Attributes:
        inputs: (agents, batch, candidates, features).
        actions: (agents, 1, batch).
        rewards: (agents, 1, batch), scaled to [-1, 0].
        next_inputs: the inputs of the same decision in the next slot.
    """

    inputs: Tensor
    actions: Tensor
    rewards: Tensor
    next_inputs: Tensor


class ReplayBuffer:
    """A ring buffer. Slots are passed as tensors and all writes are in place, so CUDA graphs can use it.

    Args:
        template: has the shape, dtype and device of one slot's inputs,
            (seeds, views, decisions, candidates, features).
        agent_count: the number of agents per seed.
        capacity: the number of most recent slots that can be sampled.
        size: the number of stored slots. It exceeds `capacity`, because inputs are written in advance.
    """

    def __init__(self, template: Tensor, agent_count: int, capacity: int, size: int) -> None:
        self.capacity, self.size = capacity, size
        seed_count, view_count, self.decision_count = template.shape[:3]
        self.inputs = template.new_zeros(size, *template.shape)
        self.rewards = template.new_zeros(seed_count, agent_count, size * self.decision_count)
        self.actions = torch.zeros_like(self.rewards, dtype=torch.long)
        self._decisions = torch.arange(self.decision_count, device=template.device)
        views = torch.arange(seed_count * view_count, device=template.device).view(seed_count, view_count, 1)
        self._agent_offsets = views.expand(-1, agent_count, 1) * self.decision_count  # within one slot

    def store_inputs(self, slots: Tensor, inputs: Tensor) -> None:
        """Write the inputs of `slots`.

        Args:
            slots: (slots,).
            inputs: (slots, seeds, views, decisions, candidates, features).
        """
        self.inputs.index_copy_(0, slots % self.size, inputs)

    def get_indices(self, slots: Tensor) -> Tensor:
        """Convert (..., slots) to indices, (..., slots x decisions), into the last axis of `actions`."""
        return (slots[..., None] % self.size * self.decision_count + self._decisions).flatten(-2)

    def store_outcomes(self, indices: Tensor, actions: Tensor, rewards: Tensor) -> None:
        """Write actions and their rewards.

        Args:
            indices: (transitions,), from `get_indices`.
            actions: (seeds, agents, transitions).
            rewards: (seeds, agents, transitions).
        """
        self.actions.index_copy_(2, indices, actions)
        self.rewards.index_copy_(2, indices, rewards)

    def sample_batches(self, slots: Tensor, noise: Tensor) -> Iterator[TransitionBatch]:
        """Yield one batch per entry of `slots`, sampled uniformly from the slots before it.

        All inputs are gathered at once. Actions and rewards are read lazily, when their batch is yielded.

        Args:
            slots: the current slot at each update, (updates,).
            noise: uniform samples that select the slots and the decisions, (updates, seeds, 2, batch).
        """
        current_slots = slots[:, None, None, None]
        ages = (noise[:, :, :1] * current_slots.clamp_max(self.capacity)).long()
        ring_slots = (current_slots - 1 - ages) % self.size
        decisions = (noise[:, :, 1:] * self.decision_count).long()
        indices = (ring_slots * self.decision_count + decisions).expand(-1, -1, self.actions.shape[1], -1)
        indices = indices.flatten(1, 2)[:, :, None]
        inputs = self._gather_inputs(ring_slots, decisions)
        next_inputs = self._gather_inputs((ring_slots + 1) % self.size, decisions)
        actions, rewards = self.actions.flatten(0, 1)[:, None], self.rewards.flatten(0, 1)[:, None]
        for current, index, successor in zip(inputs, indices, next_inputs, strict=True):
            yield TransitionBatch(current, actions.gather(2, index), rewards.gather(2, index), successor)

    def _gather_inputs(self, ring_slots: Tensor, decisions: Tensor) -> Tensor:
        """Return (updates, seeds x agents, batch, candidates, features)."""
        rows = ring_slots * self.inputs.shape[1:4].numel() + decisions + self._agent_offsets
        inputs = self.inputs.flatten(0, 3).index_select(0, rows.flatten())
        return inputs.view(len(rows), -1, rows.shape[-1], *inputs.shape[1:])
