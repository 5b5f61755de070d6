"""The loop that acts, stores transitions and updates the agents.

The weights are constant between two updates, so those slots form a segment that is evaluated in one batch.
Consecutive segments form a block, which a GPU replays as one CUDA graph.
"""

from collections.abc import Iterator, Sequence
from itertools import batched, groupby, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gridfd import graphs
from gridfd.awareness.agents import Learning, Team
from gridfd.awareness.agents.replay_buffer import ReplayBuffer
from gridfd.awareness.envs.tasks import GameTask
from gridfd.graphs import Replayed, is_replayable
from gridfd.tensor.chunks import limit_threads

_MAX_BLOCK_SEGMENTS = 25
# A block's batches are gathered at once. On a CPU they should fit in the cache.
_MAX_CPU_ELEMENTS, _MAX_GPU_ELEMENTS = 2**18, 2**25
_MIN_PARALLEL_ELEMENTS = 2**15  # per layer output; below this, threading overhead exceeds the gain


class RolloutNoise(NamedTuple):
    """The uniform samples for a chunk of slots.

    Attributes:
        exploration: (slots, seeds, agents, decisions).
        sampling: for the replay buffer, (updates, seeds, 2, batch).
        update: (updates, seeds, agents, `Team.update_noise`, batch).
    """

    exploration: Tensor
    sampling: Tensor
    update: Tensor


class SegmentBlock(NamedTuple):
    """Consecutive segments of equal length. Either all of them end with an update, or none does."""

    start_slots: list[int]
    segment_length: int
    has_updates: bool


def iter_blocks(start: int, stop: int, update_interval: int, max_segments: int) -> Iterator[SegmentBlock]:
    """Partition the slots in `range(start, stop)` into blocks.

    Args:
        start: the first slot.
        stop: the slot after the last.
        update_interval: the number of slots per update.
        max_segments: the maximum number of segments per block.
    """

    def classify_segment(bounds: tuple[int, int]) -> tuple[int, bool]:
        # There is no update after slot 0, because a transition needs two slots.
        return bounds[1] - bounds[0], bounds[1] % update_interval == 0 and bounds[1] > 1

    first_boundary = (start // update_interval + 1) * update_interval
    segments = pairwise([start, *range(first_boundary, stop, update_interval), stop])
    for (length, has_updates), group in groupby(segments, classify_segment):
        for block in batched(group, max_segments, strict=False):
            yield SegmentBlock([slot for slot, _ in block], length, has_updates)


def arrange_by_agent(inputs: Tensor, agent_count: int) -> Tensor:
    """Broadcast shared views to all agents, and move the agents before the slots.

    Args:
        inputs: (segments, slots, seeds, views, decisions, ...).
        agent_count: the number of agents per seed.

    Returns:
        (segments, seeds x agents, slots x decisions, ...).
    """
    expanded = inputs.expand(-1, -1, -1, agent_count, *inputs.shape[4:])
    return expanded.movedim(1, 3).flatten(3, 4).flatten(1, 2)


class RolloutRunner:
    """Runs a team's behaviour policy and its updates.

    Args:
        team: the agents to train.
        agent: the hyperparameters.
        task: defines the rewards.
        buffer: receives the actions and rewards, and provides the batches.
    """

    def __init__(self, team: Team, agent: Learning, task: GameTask, buffer: ReplayBuffer) -> None:
        self.team, self.agent, self.task, self.buffer = team, agent, task, buffer
        example_count = buffer.actions.shape[:2].numel() * agent.batch_size * task.candidate_count
        self._is_serial = example_count * max(agent.hidden) < _MIN_PARALLEL_ELEMENTS and is_replayable(team)
        max_elements = _MAX_CPU_ELEMENTS if buffer.inputs.is_cpu else _MAX_GPU_ELEMENTS
        batch_elements = 2 * example_count * buffer.inputs.shape[-1]
        self._max_segments = min(max(max_elements // batch_elements, 1), _MAX_BLOCK_SEGMENTS)
        self._addresses: list[int] | None = None

    def run_slots(self, start: int, healthy: Tensor, inputs: Tensor, noise: RolloutNoise) -> None:
        """Act and learn in consecutive slots, whose inputs must already be in the replay buffer.

        Args:
            start: the first slot.
            healthy: the true states, (slots, seeds, channels).
            inputs: (slots, seeds, views, decisions, candidates, features).
            noise: the random numbers for these slots.
        """
        stop = start + len(healthy)
        interval = self.agent.slots_per_update
        self._refresh_graphs(inputs.device)
        slots = torch.arange(start, stop, device=inputs.device)
        slot_tensors = slots, self._compute_payoffs(healthy), inputs, noise.exploration
        segment_starts = range(start - start % interval, stop, interval)
        hyperparameters = [self.team.schedule(slot / self.agent.slots) for slot in segment_starts]
        # The fused Adam kernel takes a float64 learning rate on a CPU, and a float32 one on a GPU.
        dtype = torch.float64 if inputs.is_cpu else torch.float32
        schedule = torch.tensor(hyperparameters, dtype=dtype, device=inputs.device)
        with limit_threads(1 if self._is_serial else torch.get_num_threads()):
            for start_slots, length, has_updates in iter_blocks(start, stop, interval, self._max_segments):
                segment_count = len(start_slots)
                first_slot = start_slots[0]
                rows = slice(first_slot - start, first_slot - start + segment_count * length)
                first_segment = first_slot // interval - start // interval
                segments = slice(first_segment, first_segment + segment_count)
                tensors = [tensor[rows].unflatten(0, (segment_count, -1)) for tensor in slot_tensors]
                update_noise = (noise.sampling[segments], noise.update[segments]) if has_updates else ()
                self._replayed_block(*tensors, schedule[segments], *update_noise)

    def _refresh_graphs(self, device: torch.device) -> None:
        """Discard the captured graphs if the team's tensors have moved, since graphs store addresses."""
        addresses = [tensor.data_ptr() for tensor in (*self.team.parameters(), *self.team.buffers())]
        if addresses == self._addresses:
            return
        self._addresses = addresses
        run_block = self._run_block
        replayable = is_replayable(self.team)
        if replayable and not self.team.uses_autograd and not graphs.RECORDER.supports_device(device):
            run_block = torch.inference_mode()(run_block)
        self._replayed_block = Replayed(run_block, device, replayable=replayable)

    def recompute_rewards(self, start: int, healthy: Tensor) -> None:
        """Restore the rewards of consecutive slots whose actions are in the replay buffer.

        Args:
            start: the first slot.
            healthy: the true states, (slots, seeds, channels).
        """
        indices = self.buffer.get_indices(torch.arange(start, start + len(healthy), device=healthy.device))
        payoffs = self._compute_payoffs(healthy).movedim(0, 2).flatten(2)
        self._store_actions(indices, self.buffer.actions.index_select(2, indices), payoffs)

    def _compute_payoffs(self, healthy: Tensor) -> Tensor:
        return self.task.rewards.normalize_rewards(self.task.compute_payoffs(healthy))

    def _store_actions(self, indices: Tensor, actions: Tensor, payoffs: Tensor) -> None:
        self.buffer.store_outcomes(indices, actions, payoffs.gather(1, self.task.resolve_outcomes(actions)))

    def _run_block(self, *tensors: Tensor) -> None:
        """Run one block. The first four tensors are (segments, slots, ...), the others (segments, ...)."""
        slots, payoffs, inputs, noise, schedule, *update_noise = tensors
        seed_count, agent_count = self.buffer.actions.shape[:2]
        if update_noise:
            sampling_noise, team_noise = update_noise
            batches = self.buffer.sample_batches(slots[:, -1], sampling_noise)
            updates = zip(batches, team_noise.flatten(1, 2), strict=True)
        for indices, segment_payoffs, segment_inputs, segment_noise, hyperparameters in zip(
            self.buffer.get_indices(slots),
            payoffs.movedim(1, 3).flatten(3),
            arrange_by_agent(inputs, agent_count),
            arrange_by_agent(noise, agent_count),
            self._split_schedule(schedule),
            strict=True,
        ):
            actions = self.team.explore(segment_inputs, segment_noise, hyperparameters)
            self._store_actions(indices, actions.long().view(seed_count, agent_count, -1), segment_payoffs)
            if update_noise:
                self.team.update(*next(updates), hyperparameters)

    def _split_schedule(self, schedule: Tensor) -> Sequence[Any]:
        """Return each segment's hyperparameters, in the types that `Team.schedule` documents."""
        if schedule.ndim == 2:
            return list(zip(*schedule.T, strict=True))
        return schedule.unbind() if is_replayable(self.team) else schedule.tolist()
