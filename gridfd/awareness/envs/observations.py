"""The observations of the agents and the Bayes filter. Actions never affect them, so they are batched."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from gridfd.awareness.envs.bayes_filter import BayesFilter
from gridfd.awareness.fusion import WindowFusion
from gridfd.awareness.game import Game, GameSimulator, Split
from gridfd.awareness.stateful import Stateful
from gridfd.errors import InputError

_MAX_GPU_WINDOWS, _MAX_GPU_ELEMENTS = 2**14, 2**24  # per call of the fusion, to bound its memory


def _get_seeds_per_batch(windows: Tensor) -> int:
    """Return how many seeds of `windows`, (seeds, slots, ...), to fuse in one call."""
    if windows.is_cpu:
        return 1  # LAPACK's rounding depends on a matrix's index in its batch.
    return max(min(_MAX_GPU_WINDOWS // windows.shape[1], _MAX_GPU_ELEMENTS // windows[0].numel()), 1)


class SlidingWindow(Stateful):
    """Fuses the latest readings in each slot. Each call continues from the previous one.

    Args:
        length: the number of slots per window. Slots before the first count as lost.
        fusion: applied to each window.
    """

    state_attributes: ClassVar = {"past": "past_readings"}

    def __init__(self, length: int, fusion: WindowFusion) -> None:
        self.length, self.fusion = length, fusion
        self.past_readings: Tensor | None = None

    def __call__(self, readings: Tensor) -> Tensor:
        """Return the fused window that ends at each slot of `readings`, (slots, seeds, agents, channels).

        Returns:
            (slots, seeds, views, planes, channels, length), with the oldest reading first. There is
            one view per agent, or a single one if the fusion is shared.
        """
        if self.past_readings is None:
            self.past_readings = readings.new_full((self.length - 1, *readings.shape[1:]), torch.nan)
        history = torch.cat([self.past_readings, readings])
        self.past_readings = history[len(readings) :].clone()
        windows = history.unfold(0, self.length, 1).transpose(0, 1)
        batches = [self._fuse_windows(batch) for batch in windows.split(_get_seeds_per_batch(windows))]
        fused = _concatenate_tensors(batches, 0).transpose(0, 1)
        return fused.unsqueeze(2 if self.fusion.shared else 3)

    def _fuse_windows(self, windows: Tensor) -> Tensor:
        """Apply the fusion to (seeds, slots, agents, channels, length), and validate its output."""
        fused = self.fusion(windows.flatten(0, 1).contiguous()).to(windows)
        name = type(self.fusion).__name__
        shape = tuple(fused.shape)
        expected_shape = (windows.shape[:2].numel(), *windows.shape[2:])
        if self.fusion.shared and fused.ndim == 4:  # any number of planes is valid
            expected_shape = (expected_shape[0], shape[1], *expected_shape[2:])
        if shape != expected_shape:
            raise InputError(f"fusion: {name} returned shape {shape}, expected {expected_shape}")
        # Checking the extremes is several times faster than calling isfinite on every element.
        if not torch.stack(fused.aminmax()).isfinite().all():
            raise InputError(f"fusion: {name} returned NaN or infinity; it must impute lost readings")
        return fused.unflatten(0, windows.shape[:2])


class ObservationBatch(NamedTuple):
    """The observations of consecutive slots.

    Attributes:
        healthy: the true states, (slots, seeds, channels).
        optimum: the Bayes filter's mean reward per agent, (slots, seeds).
        inputs: the network inputs, (slots, seeds, views, decisions, candidates, features), if requested.
    """

    healthy: Tensor
    optimum: Tensor
    inputs: Tensor | None


class ObservationStream(Stateful):
    """Simulates a game, and computes the agents' inputs and the Bayes filter's reward.

    Args:
        game: the game to simulate.
        fusion: converts windows of readings to inputs.
        split: "train", "val" or "test".
        seeds: one seed per trajectory.
        device: the device of the returned tensors.
        with_inputs: False skips the fusion, when only the filter's reward is needed.
    """

    state_attributes: ClassVar = {"run": "simulator", "filter": "bayes_filter", "windows": "window"}

    def __init__(
        self,
        game: Game,
        fusion: WindowFusion,
        split: Split,
        seeds: Sequence[int],
        device: torch.device,
        *,
        with_inputs: bool = True,
    ) -> None:
        self.game = game
        self.fusion = fusion
        self.task = game.rules()
        self.simulator = GameSimulator(game, split, seeds, device)
        self.bayes_filter = BayesFilter(game.chain(), game.accuracy, device)
        self.static_features = game.traits().to(device)
        self.window = SlidingWindow(game.window, fusion) if with_inputs else None

    def observe_slots(self, slot_count: int) -> ObservationBatch:
        """Simulate the next `slot_count` slots and return their observations."""
        healthy, readings = self.simulator(slot_count)
        votes = readings.nansum(2, keepdim=True) if self.fusion.shared else readings.nan_to_num(0.0)
        optimal_actions = self.task.select_optimal_actions(self.bayes_filter(votes))
        optimum = self.task.compute_rewards(healthy, optimal_actions).mean((2, 3))
        if self.window is None:
            return ObservationBatch(healthy, optimum, None)
        fused = self.window(readings).movedim(3, 4).flatten(4)  # (slots, seeds, views, channels, features)
        features = [fused]
        if self.static_features.numel():
            features.append(self.static_features.expand(*fused.shape[:-1], -1))
        if self.game.paired:
            features.append(fused.roll(self.game.channels // 2, 3))
        return ObservationBatch(healthy, optimum, self.task.arrange_inputs(_concatenate_tensors(features, 4)))


def _concatenate_tensors(tensors: list[Tensor], axis: int) -> Tensor:
    """Like `torch.cat`, but a single tensor is not copied."""
    return torch.cat(tensors, axis) if len(tensors) > 1 else tensors[0]
