"""True states from an alarm log: each channel is a device, which is faulty while it has an active alarm."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from gridfd.awareness.envs.bayes_filter import MarkovChain
from gridfd.awareness.game import Game, GameSimulator, Split
from gridfd.comms.export import read_alarm_spans
from gridfd.errors import InputError, prefix_errors
from gridfd.tabular.timestamps import DateOrder

_MAX_STATES = 10**8  # slots x channels, to bound the memory
_MIN_SPLIT_SLOTS = 20
_MIN_RELATIVE_ALARM_RATE = 0.02  # of val and test, relative to train; a lower one suggests a wrong date
_PRIOR_SLOTS = 10  # pseudo-count with which each device's hazard rate is shrunk towards that of all devices
_LOGIT_EPSILON, _LOGIT_SCALE = 1e-3, 4  # keep the static feature within about [-2, 2]


class Trace(Game):
    """An alarm log, split by time into train, val and test. Each split is replayed with new readings.

    Attributes:
        path: the alarm log, or its directory.
        slot_s: the duration of a slot, in seconds.
        hold_s: the minimum duration of an alarm, in seconds.
        val_share: the fraction of the slots in the val split.
        test_share: the fraction of the slots in the test split.
        filter_memory: the number of slots up to which the Bayes filter counts a state's age.
        encoding: the log's text encoding. None detects it, as it does for the following options.
        device_column: the name of the device column.
        start_column: the name of the start time column.
        end_column: the name of the end time column.
        date_order: "dmy" or "mdy".
    """

    path: Path
    slot_s: PositiveFloat
    hold_s: NonNegativeFloat
    val_share: Annotated[float, Field(gt=0, lt=1)]
    test_share: Annotated[float, Field(gt=0, lt=1)]
    filter_memory: Annotated[int, Field(ge=1, le=32)]
    encoding: str | None
    device_column: str | None
    start_column: str | None
    end_column: str | None
    date_order: DateOrder | None

    @model_validator(mode="after")
    def _check_split_fractions(self) -> Self:
        if self.val_share + self.test_share >= 1:
            raise InputError(f"test_share ({self.test_share}) + val_share ({self.val_share}) must be below 1")
        return self

    @cached_property
    def _states_by_split(self) -> dict[Split, Tensor]:
        """The true states, (slots, channels), of the devices with the most alarms in the train split."""
        options = {"encoding", "device_column", "start_column", "end_column", "date_order"}
        log = read_alarm_spans(self.path, **self.model_dump(include=options))
        with prefix_errors(self.path):
            splits = self._split_slots(log.start_s.max() / self.slot_s + 1)
            start_slots = (log.start_s // self.slot_s).astype(int)
            train_devices = log.device[start_slots < splits["train"].stop]
            alarm_counts = np.bincount(train_devices, minlength=len(log.devices))
            self._check_alarms(alarm_counts, start_slots, splits)
        slot_count = splits["test"].stop
        end_s = np.maximum(log.end_s, log.start_s + self.hold_s)
        stop_slots = np.clip(np.ceil(end_s / self.slot_s), start_slots + 1, slot_count).astype(int)
        channels = np.argsort(np.argsort(-alarm_counts, kind="stable"))[log.device]
        is_used = channels < self.channels
        # The cumulative sum of these increments is the number of active alarms.
        increments = np.zeros((slot_count + 1, self.channels), np.int32)
        np.add.at(increments, (start_slots[is_used], channels[is_used]), 1)
        np.add.at(increments, (stop_slots[is_used], channels[is_used]), -1)
        healthy = torch.from_numpy(increments.cumsum(0, dtype=np.int32) == 0)
        return {split: healthy[slots.start : slots.stop] for split, slots in splits.items()}

    def _split_slots(self, duration_slots: float) -> dict[Split, range]:
        if duration_slots * self.channels > _MAX_STATES:
            raise InputError(
                f"{duration_slots:,.0f} slots x {self.channels} channels exceed the limit of "
                f"{_MAX_STATES:,}; check for a wrong date, or increase dataset.slot_s ({self.slot_s:g})"
            )
        slot_count = int(duration_slots)
        test = range(slot_count - round(self.test_share * slot_count), slot_count)
        val = range(test.start - round(self.val_share * slot_count), test.start)
        if min(val.start, len(val), len(test)) < _MIN_SPLIT_SLOTS:
            raise InputError(
                f"the log spans {slot_count} slots, but each split needs at least {_MIN_SPLIT_SLOTS}; "
                f"decrease dataset.slot_s ({self.slot_s:g})"
            )
        return {"train": range(val.start), "val": val, "test": test}

    def _check_alarms(self, alarm_counts: NDArray, start_slots: NDArray, splits: dict[Split, range]) -> None:
        active_count = np.count_nonzero(alarm_counts)
        if active_count < self.channels:
            raise InputError(
                f"dataset.channels ({self.channels}) exceeds the {active_count} devices with training alarms"
            )
        min_rate = _MIN_RELATIVE_ALARM_RATE * alarm_counts.sum() / len(splits["train"])
        for split, slots in splits.items():
            alarm_count = np.count_nonzero((slots.start <= start_slots) & (start_slots < slots.stop))
            if alarm_count / len(slots) < min_rate:
                raise InputError(f"the {split} split has only {alarm_count} alarms; check for a wrong date")

    def content(self) -> dict[Split, Tensor]:
        return self._states_by_split

    def traits(self) -> Tensor:
        """Return the logit of each device's healthy fraction in training, which the filter also knows."""
        healthy_fraction = self._states_by_split["train"].float().mean(0)
        return healthy_fraction.logit(_LOGIT_EPSILON)[:, None] / _LOGIT_SCALE

    def period(self, split: Split) -> int:
        return len(self._states_by_split[split])

    def states(self, simulator: GameSimulator, slot_count: int) -> Tensor:
        healthy = self._states_by_split[simulator.split]
        slots = (simulator.current_slot + torch.arange(slot_count)) % len(healthy)
        return healthy[slots, None].to(simulator.device).expand(-1, len(simulator.seeds), -1)

    def chain(self) -> MarkovChain:
        return self._fitted_chain

    @cached_property
    def _fitted_chain(self) -> MarkovChain:
        return fit_chain(self._states_by_split["train"], self.filter_memory)


def fit_chain(healthy: Tensor, max_age: int) -> MarkovChain:
    """Fit one Markov chain per channel.

    Real faults are not memoryless, so a state consists of the channel's health and of its age: the
    number of slots since the health last changed. Its index is `healthy * max_age + age`.

    Args:
        healthy: the true states, (slots, channels).
        max_age: the number of distinct ages; older states count as the oldest.
    """
    state_count = 2 * max_age
    changes, visits = torch.zeros(2, healthy.shape[1], state_count)
    slots = torch.arange(len(healthy) - 1)
    for channel, series in enumerate(healthy.T):
        is_change = series[1:] != series[:-1]
        ages = slots - (slots * is_change.roll(1)).cummax(0).values
        states = series[:-1] * max_age + ages.clamp_max(max_age - 1)
        changes[channel] = states[is_change].bincount(minlength=state_count)
        visits[channel] = states.bincount(minlength=state_count)
    pooled_hazard = (changes.sum(0) + 0.5) / (visits.sum(0) + 1)
    hazard = (changes + _PRIOR_SLOTS * pooled_hazard) / (visits + _PRIOR_SLOTS)
    states = torch.arange(state_count)
    is_healthy = states >= max_age
    aged_states = states + (states % max_age < max_age - 1)
    transition = torch.zeros(*hazard.shape, state_count)
    transition[:, states, ~is_healthy * max_age] = hazard
    transition[:, states, aged_states] = 1 - hazard
    return MarkovChain(transition, (visits + 1) / (visits + 1).sum(1, keepdim=True), is_healthy[:, None])
