"""Conversion of a record to the waveforms Va Vb Vc Ia Ib Ic of one bay, on a uniform time grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gridfd.errors import InputError
from gridfd.grid.analysis import quality
from gridfd.grid.analysis.channel_groups import EMPTY_GROUP, ChannelGroup
from gridfd.grid.analysis.channel_selection import BaySelector, extract_phase_values
from gridfd.grid.analysis.frequency import estimate_coarse_frequency, refine_frequency
from gridfd.grid.analysis.resampling import MAX_GAP_CYCLES, resample_uniformly
from gridfd.grid.analysis.signals import compute_cycle_phasors
from gridfd.grid.hints import ChannelSelection, Hints, resolve_channels
from gridfd.grid.record import MAX_FREQUENCY_HZ, MIN_FREQUENCY_HZ, Record
from gridfd.grid.window import CURRENTS, SAMPLES_PER_CYCLE, VOLTAGES

_MIN_CYCLES = 1.25
_MAX_PAUSE_CYCLES = 2  # longer pauses in the recording are shortened by whole cycles
_FREQUENCY_TOLERANCE_PU = 0.09  # half the relative difference between 50 and 60 Hz
_PERIOD_SAMPLE_COUNT = 2000  # the leading samples that determine the sample period


class InsufficientDataError(InputError):
    """The record is readable, but lacks the waveforms that a diagnosis requires."""


@dataclass(frozen=True, eq=False)
class BayWaveforms:
    """The voltages and currents of one bay.

    A step is 1 / `SAMPLES_PER_CYCLE` of a cycle. Long pauses in the recording are shortened, so convert
    between steps and time with `get_time_s` and `find_step`.

    Attributes:
        fine_samples: (6, steps x `oversampling`), in volts and amperes; NaN at gaps.
        fine_time_s: Record time of each fine sample.
        oversampling: Fine samples per step.
        frequency_hz: Measured line frequency.
        rotation: 1 for A-B-C, -1 for A-C-B, 0 if undetermined.
        voltage_group: Source channels of the voltages; None if there are no usable ones.
        current_group: Source channels of the currents; None if there are no usable ones.
        notes: Data quality messages for the user.
        interpolated_mask: Shape of `fine_samples`; True where the nearest recorded sample is missing.
            None if no sample is missing.
    """

    fine_samples: NDArray
    fine_time_s: NDArray
    oversampling: int
    frequency_hz: float
    rotation: int
    voltage_group: ChannelGroup | None
    current_group: ChannelGroup | None
    notes: tuple[str, ...]
    interpolated_mask: NDArray | None

    @cached_property
    def coarse_samples(self) -> NDArray:
        """(6, steps): the mean of the fine samples of each step."""
        return _downsample_mean(self.fine_samples, self.oversampling)

    def get_time_s(self, step: float) -> float:
        """Return the record time of a step."""
        return float(self.fine_time_s[min(round(step * self.oversampling), len(self.fine_time_s) - 1)])

    def find_step(self, time_s: float) -> int:
        """Return the step at a record time."""
        return round(np.searchsorted(self.fine_time_s, time_s) / self.oversampling)

    def compute_phasors(self, step: int) -> NDArray:
        """Return the (6, 1) peak phasors of the cycle starting at `step`; (6, 0) if it is incomplete."""
        return compute_cycle_phasors(self.coarse_samples[:, step : step + SAMPLES_PER_CYCLE])

    def slice_samples(self, start: int, stop: int) -> NDArray:
        """Return a (6, samples) view of `fine_samples`.

        Args:
            start: First step; clipped at 0.
            stop: Step after the last; clipped at 0.
        """
        return self.fine_samples[:, max(start, 0) * self.oversampling : max(stop, 0) * self.oversampling]


def _downsample_mean(samples: NDArray, factor: int) -> NDArray:
    length = samples.shape[-1] // factor * factor
    return samples[:, :length].reshape(len(samples), -1, factor) @ np.full(factor, 1 / factor)


class RecordPreprocessor:
    """Estimates a record's frequency and channel groups once, then extracts the waveforms of any bay.

    Args:
        record: The record to analyse.
        frequency_hz: Line frequency given by the user, if any.

    Raises:
        InputError: `frequency_hz` contradicts the waveforms.
        InsufficientDataError: The record is too short or its sample rate too low.
    """

    def __init__(self, record: Record, frequency_hz: float | None = None) -> None:
        self.record = record
        self._notes: list[str] = []
        analog, self._out_of_range_counts = quality.mask_out_of_range(record.analog)
        self._coarse_hz = self._select_frequency(analog, frequency_hz)
        is_usable = _find_usable_samples(record.time_s, self._coarse_hz)
        usable = slice(None) if is_usable.all() else is_usable  # a slice avoids a copy
        self._record_time_s = record.time_s[usable]
        self._analog = analog[:, usable]
        skipped_cycles = np.floor(np.diff(self._record_time_s) * self._coarse_hz - _MAX_PAUSE_CYCLES).clip(0)
        self._time_s = self._record_time_s - np.append(0, skipped_cycles.cumsum()) / self._coarse_hz
        self.bay_selector = BaySelector(record, self._time_s, self._analog, self._coarse_hz)

    def _select_frequency(self, analog: NDArray, hint_hz: float | None) -> float:
        """Return the measured frequency; fall back on the hint, then the header, then 50 Hz."""
        measured_hz = estimate_coarse_frequency(self.record.time_s, analog)
        header_hz = self.record.frequency_hz or 0
        is_header_plausible = MIN_FREQUENCY_HZ <= header_hz <= MAX_FREQUENCY_HZ
        stated_hz = hint_hz or (header_hz if is_header_plausible else None)
        if measured_hz and stated_hz and abs(measured_hz / stated_hz - 1) > _FREQUENCY_TOLERANCE_PU:
            mismatch = f"frequency is {stated_hz:g} Hz, but the measured frequency is {measured_hz:g} Hz"
            if hint_hz:
                raise InputError(f"the specified {mismatch}")
            self._notes.append(f"the header {mismatch}")
        return measured_hz or stated_hz or 50.0

    def resolve_group(self, selection: ChannelSelection | None, quantity: str) -> ChannelGroup | None:
        """Return the group of the channels that the user selected, or None without a selection.

        If the channels also form a group by name, its name stem and line-to-line flag are kept.

        Args:
            selection: Channel names or indices by phase.
            quantity: "V" or "A".

        Raises:
            InputError: The selection does not match the record's channels.
        """
        if selection is None:
            return None
        channels = resolve_channels(selection, self.record, quantity)
        matches = (group for group in self.bay_selector.grouping.groups if group.channels == channels)
        return next(matches, EMPTY_GROUP)._replace(quantity=quantity, channels=channels, is_local=True)

    def _select_groups(self, hints: Hints) -> list[ChannelGroup | None]:
        """Return the voltage group and the current group, at least one of which is not None."""
        voltage = self.resolve_group(hints.voltage_channels, "V")
        current = self.resolve_group(hints.current_channels, "A")
        if voltage and current:
            duplicates = set(voltage.channel_indices) & set(current.channel_indices)
            if duplicates:
                name = self.record.names[min(duplicates)]
                raise InputError(f"channel {name!r} is selected as both a voltage and a current")
        else:
            voltage, current = self.bay_selector.select_groups(voltage, current)
        groups = [group if group and group.channel_indices else None for group in (voltage, current)]
        if any(groups):
            return groups
        cause = "include no three-phase voltage or current; specify the channels by name"
        if self.bay_selector.grouping.groups:
            cause = "hold no waveform at a line frequency in any three-phase group"
        raise InsufficientDataError(f"the record's {len(self.record.names)} analog channels {cause}")

    def extract_waveforms(self, hints: Hints) -> BayWaveforms:
        """Select a bay's channels, mask outliers, resample, and correct wiring errors.

        Raises:
            InputError: `hints` does not match the record's channels.
            InsufficientDataError: The record has no usable three-phase voltage or current.
        """
        groups = self._select_groups(hints)
        notes = list(self._notes)
        selected = [group for group in groups if group]
        phasors = np.array([self.bay_selector.get_group_phasors(group) for group in selected])
        frequency_hz = refine_frequency(phasors, self._coarse_hz)

        blocks = [extract_phase_values(self.record, group or EMPTY_GROUP, self._analog) for group in groups]
        for block in filter(quality.is_quantization_noise, blocks):  # undetectable after interpolation
            block[:] = np.nan
        recorded = np.concatenate(blocks)
        period_cycles = float(np.median(np.diff(self._time_s[:_PERIOD_SAMPLE_COUNT]))) * frequency_hz
        outlier_count = quality.mask_outliers(recorded, period_cycles)
        outlier_count += sum(self._out_of_range_counts[group.channel_indices].sum() for group in selected)
        if outlier_count:
            notes.append(f"spikes or dropped samples were treated as missing: {outlier_count}")

        grid_s, samples = resample_uniformly(self._time_s, recorded, frequency_hz)
        oversampling = round(1 / ((grid_s[1] - grid_s[0]) * frequency_hz * SAMPLES_PER_CYCLE))
        rotation, voltage, current = _correct_wiring(samples, oversampling, groups, notes)

        is_live = np.isfinite(samples).any(1)
        is_missing = np.isnan(recorded) & is_live[:, None]
        gap_mask = None
        if is_missing.any():
            positions = np.interp(grid_s, self._time_s, np.arange(len(self._time_s)))
            gap_mask = is_missing[:, positions.round().astype(int)]
        if is_missing.sum() > outlier_count:
            fraction = is_missing[is_live].mean()
            percentage = "under 0.1%" if fraction < 0.001 else f"{fraction:.1%}"
            notes.append(f"{percentage} of the samples are missing")
        time_s = np.interp(grid_s, self._time_s, self._record_time_s)
        return BayWaveforms(
            samples, time_s, oversampling, frequency_hz, rotation, voltage, current, tuple(notes), gap_mask
        )


def _find_usable_samples(time_s: NDArray, frequency_hz: float) -> NDArray:
    """Return a mask of the samples with a neighbour close enough for interpolation."""
    periods_s = np.diff(time_s)
    is_short = periods_s * frequency_hz < MAX_GAP_CYCLES
    if len(periods_s) and not is_short.any():
        rates = f"sample rate {1 / periods_s.min():.4g} Hz, line frequency {frequency_hz:g} Hz"
        raise InsufficientDataError(f"the record has fewer than four samples a cycle ({rates})")
    cycles = periods_s[is_short].sum() * frequency_hz
    if cycles < _MIN_CYCLES:
        raise InsufficientDataError(f"the record holds only {cycles:.1f} cycles (minimum {_MIN_CYCLES})")
    return np.append(is_short, False) | np.append(False, is_short)


def _correct_wiring(samples: NDArray, oversampling: int, groups: list, notes: list[str]) -> tuple:
    """Correct (6, samples) in place, append to `notes`, and return the rotation and both usable groups."""
    voltage, current = groups
    voltage_rotation = _correct_phases(samples[VOLTAGES], oversampling, "V", notes) if voltage else None
    current_rotation = _correct_phases(samples[CURRENTS], oversampling, "A", notes) if current else None
    if voltage_rotation is None and current_rotation is None:
        indices = [group.channel_indices for group in groups if group]
        raise InsufficientDataError(f"the selected channels (indices {indices}) are missing or constant")
    if voltage_rotation and current_rotation and voltage_rotation != current_rotation:
        cause = "their phase rotation is opposite to the currents'; two phases may be swapped"
        notes.append(f"the voltages were not used, because {cause}")
        voltage_rotation = None
        samples[VOLTAGES] = np.nan
    if voltage_rotation is None:
        voltage = None
    elif voltage.is_line_to_line:
        notes.append("the voltages are line-to-line, so they have no zero sequence and understate a sag")
    if current_rotation is None:
        current = None
    return voltage_rotation or current_rotation or 0, voltage, current


def _correct_phases(phases: NDArray, oversampling: int, quantity: str, notes: list[str]) -> int | None:
    """Mask dead phases and negate a reversed one, in place. Return the rotation, or None if unusable."""
    name = "voltage" if quantity == "V" else "current"
    coarse_samples = _downsample_mean(phases, oversampling)
    is_dead = quality.find_dead_phases(coarse_samples, quantity)
    if is_dead.sum() > 1:
        phases[:] = np.nan
        notes.append(f"the {name}s are missing or dead")
        return None
    if is_dead.any():
        phases[is_dead] = np.nan
        coarse_samples[is_dead] = np.nan
        notes.append(f"the {name} of phase {'ABC'[is_dead.argmax()]} is missing or dead")
    phasors = quality.find_steady_phasors(coarse_samples)
    reversed_phase = quality.find_reversed_phase(phasors)
    if reversed_phase is not None:
        phases[reversed_phase] *= -1
        phasors[reversed_phase] *= -1
        notes.append(f"the {name} of phase {'ABC'[reversed_phase]} has reversed polarity, and was inverted")
    return quality.detect_rotation(phasors)
