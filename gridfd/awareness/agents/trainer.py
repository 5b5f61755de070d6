"""Training and evaluation of the agents of several seeds, in plain torch."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from gridfd.awareness.agents import Agent, Learning
from gridfd.awareness.agents.replay_buffer import ReplayBuffer
from gridfd.awareness.agents.rollout import RolloutNoise, RolloutRunner, arrange_by_agent
from gridfd.awareness.envs.observations import ObservationBatch, ObservationStream
from gridfd.awareness.fusion import WindowFusion
from gridfd.awareness.game import Game, Split
from gridfd.awareness.random_streams import RandomStreams
from gridfd.awareness.stateful import State, Stateful
from gridfd.errors import InputError
from gridfd.utils.process import raise_malloc_thresholds

_MAX_MEMORY_GIB = 8
_FLOATS_PER_GIB = 2**28
_MAX_CHUNK_SLOTS, _MAX_CHUNK_ELEMENTS = 250, 2**21  # simulated and fused in one batch, per seed
_SNAPSHOT_COUNT = 8  # per replay buffer capacity; a resume simulates again from the oldest snapshot
_CPU_EXAMPLES, _GPU_EXAMPLES = 2**16, 2**23  # per evaluation batch; on a CPU it should fit in the cache
_SLOT_ALIGNMENT = 16  # splitting an evaluation batch at multiples of this does not change the rounding


class RewardBatch(NamedTuple):
    """The mean rewards per agent in consecutive slots.

    Attributes:
        reward: the team's, (slots, seeds).
        optimum: the Bayes filter's, (slots, seeds).
    """

    reward: Tensor
    optimum: Tensor


class _Snapshot(NamedTuple):
    slot: int
    stream_state: State  # before that slot
    chunk_sizes: list[int]  # simulated between this snapshot and the next


class AgentTrainer(Stateful):
    """The agents of several seeds and their training state. Move `team` to the device before training.

    Args:
        game: the environment.
        fusion: converts readings to observations.
        agent: the method and its hyperparameters.
        seeds: one seed per independent training.

    Raises:
        InputError: the estimated memory exceeds the limit.
    """

    state_attributes: ClassVar = {
        "feed": "_stream",
        "exploring": "_exploration_streams",
        "drawing": "_sampling_streams",
        "updating": "_update_streams",
    }

    def __init__(self, game: Game, fusion: WindowFusion, agent: Agent, seeds: Sequence[int]) -> None:
        self.game, self.fusion, self.agent, self.seeds = game, fusion, agent, seeds
        self.task = game.rules()
        raise_malloc_thresholds()
        # The chunk size is independent of the number of seeds, because it affects the rounding.
        elements_per_slot = game.agents**2 * game.channels * game.window
        self.chunk_size = min(max(_MAX_CHUNK_ELEMENTS // elements_per_slot, 1), _MAX_CHUNK_SLOTS)
        cpu = torch.device("cpu")
        sample = ObservationStream(game, fusion, "train", seeds[:1], cpu).observe_slots(1).inputs
        assert sample is not None
        if isinstance(agent, Learning):
            self._check_memory(agent, sample)
        self.team = agent.team(self.task, sample.shape[-1], RandomStreams(seeds, "weights", cpu))
        self._slot_shape = (len(seeds), *sample.shape[2:])
        self._stream: ObservationStream | None = None
        self._runner: RolloutRunner | None = None

    @property
    def current_slot(self) -> int:
        """The number of completed training slots."""
        return self._stream.simulator.current_slot if self._stream else 0

    def _check_memory(self, agent: Learning, sample: Tensor) -> None:
        task = self.task
        stored_slots = min(agent.replay_slots, agent.slots) + self.game.val_slots
        # An int64 action and its reward take the memory of 3 floats.
        stored_floats = stored_slots * (sample.numel() + 3 * task.agent_count * task.decision_count)
        batch_size = max(agent.batch_size, self.chunk_size * task.decision_count)
        example_count = task.agent_count * batch_size * task.candidate_count
        activation_floats = 4 * example_count * (sample.shape[-1] + sum(agent.hidden))
        memory_gib = len(self.seeds) * (stored_floats + activation_floats) / _FLOATS_PER_GIB
        if memory_gib > _MAX_MEMORY_GIB:
            raise InputError(
                f"this job needs about {memory_gib:.0f} GiB, above the limit of {_MAX_MEMORY_GIB} GiB; "
                f"reduce seeds ({len(self.seeds)}), agent.replay_slots, agent.batch_size or dataset.channels"
            )

    def _initialize_state(self, device: torch.device) -> ObservationStream:
        self._stream = self._create_stream("train", device)
        self._exploration_streams = RandomStreams(self.seeds, "explore", device)
        self._sampling_streams = RandomStreams(self.seeds, "replay", device)
        self._update_streams = RandomStreams(self.seeds, "update", device)
        self._snapshots: deque[_Snapshot] = deque()
        if isinstance(self.agent, Learning) and self.team is not None:
            capacity = min(self.agent.replay_slots, self.agent.slots)
            template = torch.empty(self._slot_shape, device=device)
            buffer = ReplayBuffer(template, self.task.agent_count, capacity, capacity + self.chunk_size)
            self._runner = RolloutRunner(self.team, self.agent, self.task, buffer)
        return self._stream

    def get_state(self) -> State:
        """Return the training state, except for the team's `state_dict`.

        Of the replay buffer it contains only the actions, about 5% of its size. `load_state` simulates
        the inputs and rewards again.
        """
        state = super().get_state()
        if self._runner is not None:
            fits_uint8 = self.task.action_count - 1 <= torch.iinfo(torch.uint8).max
            state["feed"] = self._snapshots[0].stream_state
            state["stretches"] = [size for snapshot in self._snapshots for size in snapshot.chunk_sizes]
            state["actions"] = self._runner.buffer.actions.to(torch.uint8 if fits_uint8 else torch.int16)
        return state

    def load_state(self, state: State, device: torch.device) -> None:
        """Restore the training state and rebuild the replay buffer. The team is restored separately.

        Args:
            state: a result of `get_state`.
            device: the device of the team.
        """
        stream = self._initialize_state(device)
        super().load_state(state, device)
        if self._runner is not None:
            self._runner.buffer.actions.copy_(state["actions"])
            # Use the original chunk sizes, because a fusion's rounding depends on its batch.
            for size in state["stretches"]:
                start = self.current_slot
                healthy, _, _ = self._observe_chunk(stream, self._runner.buffer, size)
                self._runner.recompute_rewards(start, healthy)

    @torch.no_grad()
    def train(self, slot_count: int, device: torch.device) -> RewardBatch:
        """Continue the training, and return the rewards of the behaviour policy.

        Args:
            slot_count: the number of additional slots.
            device: the device of the team.
        """
        return _concatenate_rewards(self._train_chunk(size, device) for size in self._split_slots(slot_count))

    def _train_chunk(self, slot_count: int, device: torch.device) -> RewardBatch:
        stream = self._stream or self._initialize_state(device)
        if self._runner is None:
            return self._evaluate_chunk(stream.observe_slots(slot_count))
        start = self.current_slot
        buffer = self._runner.buffer
        noise = self._draw_noise(self._runner, slot_count)  # first, to overlap with a GPU's previous chunk
        healthy, optimum, inputs = self._observe_chunk(stream, buffer, slot_count)
        assert inputs is not None
        self._runner.run_slots(start, healthy, inputs, noise)
        indices = buffer.get_indices(torch.arange(start, self.current_slot, device=device))
        return RewardBatch(self._compute_rewards(healthy, buffer.actions.index_select(2, indices)), optimum)

    def _draw_noise(self, runner: RolloutRunner, slot_count: int) -> RolloutNoise:
        task = self.task
        batch_size = runner.agent.batch_size
        interval = runner.agent.slots_per_update
        noise_shape = task.agent_count, runner.team.update_noise, batch_size
        update_count = (self.current_slot + slot_count) // interval - self.current_slot // interval
        return RolloutNoise(
            self._exploration_streams.draw_uniform(slot_count, task.agent_count, task.decision_count),
            self._sampling_streams.draw_uniform(update_count, 2, batch_size),
            self._update_streams.draw_uniform(update_count, *noise_shape),
        )

    def _observe_chunk(self, stream: ObservationStream, buffer: ReplayBuffer, size: int) -> ObservationBatch:
        """Simulate `size` slots, store their inputs in `buffer`, and keep the snapshots that cover it."""
        start = self.current_slot
        snapshots = self._snapshots
        if not snapshots or start - snapshots[-1].slot >= buffer.capacity / _SNAPSHOT_COUNT:
            snapshots.append(_Snapshot(start, stream.get_state(), []))
        snapshots[-1].chunk_sizes.append(size)
        while len(snapshots) > 1 and snapshots[1].slot <= start + size - buffer.capacity:
            snapshots.popleft()
        batch = stream.observe_slots(size)
        assert batch.inputs is not None
        buffer.store_inputs(torch.arange(start, start + size, device=batch.inputs.device), batch.inputs)
        return batch

    def _compute_rewards(self, healthy: Tensor, actions: Tensor) -> Tensor:
        """Return the mean rewards, (slots, seeds), of `actions`, (seeds x agents, slots x decisions)."""
        actions = actions.view(len(self.seeds), self.task.agent_count, -1, self.task.decision_count)
        return self.task.compute_rewards(healthy, actions.movedim(2, 0)).mean((2, 3))

    def iter_evaluation_batches(self, split: Split, device: torch.device) -> Iterator[ObservationBatch]:
        """Generate the evaluation slots: the same on every call, and whole periods if the states repeat.

        Args:
            split: "val" or "test".
            device: the device of the team.
        """
        min_slots = self.game.val_slots if split == "val" else self.game.test_slots
        period = self.game.period(split) or 1
        chunk_sizes = self._split_slots(math.ceil(min_slots / period) * period)
        return map(self._create_stream(split, device).observe_slots, chunk_sizes)

    @torch.no_grad()
    def evaluate(self, batches: Iterable[ObservationBatch]) -> RewardBatch:
        """Return the rewards of the greedy policy on `batches`, without exploration or updates."""
        return _concatenate_rewards(map(self._evaluate_chunk, batches))

    def _evaluate_chunk(self, batch: ObservationBatch) -> RewardBatch:
        healthy, optimum, inputs = batch
        if self.team is None or inputs is None:
            return RewardBatch(optimum, optimum)
        task = self.task
        examples_per_slot = len(self.seeds) * task.agent_count * task.decision_count * task.candidate_count
        max_examples = _CPU_EXAMPLES if inputs.is_cpu else _GPU_EXAMPLES
        size = max(max_examples // examples_per_slot // _SLOT_ALIGNMENT, 1) * _SLOT_ALIGNMENT
        # The last part takes the remainder, so that no part is shorter than the alignment.
        parts = inputs.tensor_split(list(range(size, len(inputs) - _SLOT_ALIGNMENT + 1, size)))
        actions = [self.team.best(arrange_by_agent(part[None], task.agent_count)[0]) for part in parts]
        return RewardBatch(self._compute_rewards(healthy, torch.cat(actions, 1).long()), optimum)

    def _create_stream(self, split: Split, device: torch.device) -> ObservationStream:
        with_inputs = self.team is not None
        return ObservationStream(self.game, self.fusion, split, self.seeds, device, with_inputs=with_inputs)

    def _split_slots(self, slot_count: int) -> list[int]:
        return [min(self.chunk_size, slot_count - start) for start in range(0, slot_count, self.chunk_size)]


def _concatenate_rewards(batches: Iterable[RewardBatch]) -> RewardBatch:
    """Copy `batches` into one growing buffer. A list of small tensors would fragment the heap."""
    buffer = torch.empty(0)
    row_count = 0
    for batch in batches:
        rows = torch.stack(batch, 1)
        if row_count + len(rows) > len(buffer):
            buffer = torch.cat([buffer, buffer, rows]) if row_count else rows
        buffer[row_count : row_count + len(rows)] = rows
        row_count += len(rows)
    return RewardBatch(*buffer[:row_count].unbind(1))
