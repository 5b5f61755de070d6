"""Selection of the voltage and current groups of the disturbed bay."""

import re
from difflib import SequenceMatcher

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.analysis.channel_groups import ChannelGroup, find_balanced_groups, group_channels_by_name
from gridfd.grid.analysis.resampling import interpolate_sinusoid
from gridfd.grid.analysis.signals import MIN_DIVISOR, compute_cycle_phasors, compute_peak, split_cycles
from gridfd.grid.record import Record, parse_unit
from gridfd.grid.window import SAMPLES_PER_CYCLE

type OptionalGroup = ChannelGroup | None

_WINDING_NAMES = ("hv|bн|高压", "mv|cн|中压", "lv|нн|低压")
_WINDING_PATTERNS = [re.compile(rf"(?<![a-zа-я])(?:{names})(?![a-zа-я])") for names in _WINDING_NAMES]
_MIN_PURITY, _MIN_GROUND_SOURCE_PURITY = 0.3, 0.9  # the fundamental's fraction of the power
_MAX_VOLTAGE_RISE_PU = 1.3  # a larger rise of the line-to-line magnitude indicates a current
_PEAK_WEIGHT = 0.1  # ranks groups without any change by their magnitude
_WEAK_GROUND_PU, _STRONG_GROUND_PU = 0.03, 0.3  # residual current change, relative to the group's change
_NEGLIGIBLE_PU, _SIGNIFICANT_PU, _TIE_PU = 0.01, 0.3, 0.9  # of the largest value among the candidates


def get_unit_scales(record: Record, group: ChannelGroup) -> dict[int, float]:
    """Return the scale factor to volts or amperes of each channel, by index.

    Args:
        record: Provides the units.
        group: The channels. One with an unknown unit gets the scale of the first known unit in the group.
    """
    units = {index: parse_unit(record.units[index]) for index in group.channel_indices}
    default_scale = next((scale for base_unit, scale in units.values() if base_unit), 1.0)
    return {index: scale if base_unit else default_scale for index, (base_unit, scale) in units.items()}


def extract_phase_values(record: Record, group: ChannelGroup, values: NDArray) -> NDArray:
    """Return a group's (3, ...) phase values in volts or amperes; NaN for a missing phase.

    Args:
        record: Provides the units.
        group: The channels. Line-to-line values are converted to phase values without zero sequence.
        values: (channels, ...) samples or phasors of all the record's channels.
    """
    scales = get_unit_scales(record, group)
    phases = np.full((3, *values.shape[1:]), np.nan, values.dtype)
    for phase, indices in enumerate(group.channels):
        if indices:
            phases[phase] = sum(values[index] * scales[index] for index in indices)
    if not group.is_line_to_line:
        return phases
    if () in group.channels:
        missing_phase = group.channels.index(())
        phases[missing_phase] = -np.delete(phases, missing_phase, 0).sum(0)
    return (phases - np.roll(phases, 1, 0)) / 3


class BaySelector:
    """Ranks a record's channel groups from one phasor per channel and cycle.

    Args:
        record: Provides the channel names and units.
        time_s: (samples,) sample times.
        analog: (channels, samples), NaN at gaps.
        frequency_hz: Line frequency.
    """

    def __init__(self, record: Record, time_s: NDArray, analog: NDArray, frequency_hz: float) -> None:
        self.record = record
        self.grouping = group_channels_by_name(record.names, record.units, record.phases)
        grid_s = np.arange(time_s[0], time_s[-1], 1 / (frequency_hz * SAMPLES_PER_CYCLE))
        samples = interpolate_sinusoid(time_s, analog, grid_s, frequency_hz)
        self._phasors = compute_cycle_phasors(samples)
        self._power = np.einsum("...k,...k", split_cycles(samples), split_cycles(samples)) / SAMPLES_PER_CYCLE

    def get_group_phasors(self, group: ChannelGroup) -> NDArray:
        """Return the group's (3, cycles) peak phasors in volts or amperes."""
        return extract_phase_values(self.record, group, self._phasors)

    def compute_change_magnitude(self, group: ChannelGroup) -> float:
        """Return the largest phasor change over two cycles, plus `_PEAK_WEIGHT` times the peak."""
        phasors = self.get_group_phasors(group)
        changes = compute_peak(phasors[:, 2:] - phasors[:, :-2], 1)
        return float(np.linalg.norm(changes) + _PEAK_WEIGHT * compute_peak(phasors))

    def select_groups(self, voltage: OptionalGroup, current: OptionalGroup) -> tuple[OptionalGroup, ...]:
        """Return the voltage group and the current group to analyse; None where the record has none.

        Args:
            voltage: The voltage group, or None to select it.
            current: The current group, or None to select it.
        """
        reserved = (voltage.channel_indices if voltage else []) + (current.channel_indices if current else [])
        groups = [*self.grouping.groups, *find_balanced_groups(dict(self.grouping.ungrouped), self._phasors)]
        groups = [group for group in groups if set(reserved).isdisjoint(group.channel_indices)]
        groups = [group for group in groups if self._compute_purity(group) > _MIN_PURITY]
        groups = self._infer_quantities(sorted(groups, key=lambda group: group.channel_indices[0]))
        voltages = [group for group in groups if group.quantity == "V"]
        currents = [group for group in groups if group.quantity == "A"]
        current = current or self._select_current(currents)
        same_position = None
        if len(voltages) == len(currents) and current in currents:  # both are then listed in bay order
            same_position = voltages[currents.index(current)]
        return voltage or self._select_voltage(voltages, current, same_position), current

    def _compute_purity(self, group: ChannelGroup) -> float:
        """Return the fundamental's fraction of the power in the best cycle; 0 if a summed input is unused."""
        purities = []
        for indices in map(list, zip(*filter(None, group.channels), strict=False)):
            fundamental_power = np.nansum(abs(self._phasors[indices]) ** 2, 0) / 2
            total_power = np.maximum(np.nansum(self._power[indices], 0), MIN_DIVISOR)
            purities.append(float(compute_peak(fundamental_power / total_power)))
        return min(purities, default=0.0)

    def _compute_rise(self, group: ChannelGroup) -> float:
        """Return the largest line-to-line magnitude relative to that of the first three cycles."""
        phasors = self.get_group_phasors(group)
        magnitudes = compute_peak(phasors - np.roll(phasors, 1, 0), 0)
        return float(magnitudes.max() / max(magnitudes[:3].max(), MIN_DIVISOR))

    def _infer_quantities(self, groups: list[ChannelGroup]) -> list[ChannelGroup]:
        """Mark unidentified groups as currents, except the steadiest if the record lacks a voltage."""
        unidentified = [group for group in groups if group.quantity is None]
        if unidentified and all(group.quantity != "V" for group in groups):
            steadiest = min(unidentified, key=self._compute_rise)
            if self._compute_rise(steadiest) < _MAX_VOLTAGE_RISE_PU:
                groups[groups.index(steadiest)] = steadiest._replace(quantity="V")
        return [group._replace(quantity=group.quantity or "A") for group in groups]

    def _select_current(self, groups: list[ChannelGroup]) -> OptionalGroup:
        """Select the current with the largest change: the faulted bay carries the sum of all infeeds.

        Currents on the two sides of a transformer are not comparable, but only the faulted side has ground
        current. Ties go to the first group, because files list their main inputs first.
        """
        groups = [group for group in groups if group.is_local] or groups
        for summed in [group for group in groups if len(group.channels[0]) > 1]:
            inputs = set(summed.channel_indices)  # a sum replaces its inputs
            groups = [group for group in groups if group is summed or not inputs & {*group.channel_indices}]
        if not groups:
            return None
        changes = {group: self.compute_change_magnitude(group) for group in groups}
        strongest = max(groups, key=changes.__getitem__)
        if not self._has_ground_current(strongest, _WEAK_GROUND_PU, default=True):
            disturbed = [group for group in groups if changes[group] > _NEGLIGIBLE_PU * changes[strongest]]
            grounded = [group for group in disturbed if self._has_ground_current(group, _STRONG_GROUND_PU)]
            groups = grounded or groups
        min_change = _TIE_PU * max(changes[group] for group in groups)
        tied = [group for group in groups if changes[group] >= min_change]
        return min(tied, key=lambda group: len(group.channels[0]), default=None)

    def _has_ground_current(self, group: ChannelGroup, threshold_pu: float, default: bool = False) -> bool:
        """Return whether the residual current changes by `threshold_pu`; `default` if a phase is missing."""
        phasors = self.get_group_phasors(group)
        if not (compute_peak(phasors, 1) > 0).all():
            return default
        residual_change = compute_peak((phasors[:, 2:] - phasors[:, :-2]).sum(0))
        exceeds_threshold = residual_change > threshold_pu * self.compute_change_magnitude(group)
        return bool(exceeds_threshold and self._compute_purity(group) > _MIN_GROUND_SOURCE_PURITY)

    def _select_voltage(
        self, groups: list[ChannelGroup], current: OptionalGroup, same_position: OptionalGroup
    ) -> OptionalGroup:
        """Select the voltage group that belongs to the bay of `current`."""
        if current:
            groups = [group for group in groups if group.is_local or not current.is_local]
            groups = [group for group in groups if not _is_across_transformer(group, current)]
        peaks = {group: compute_peak(self.get_group_phasors(group), 1) for group in groups}
        max_peak = max((peak.max() for peak in peaks.values()), default=0)
        groups = [group for group in groups if peaks[group].max() > _NEGLIGIBLE_PU * max_peak]
        changes = {group: self.compute_change_magnitude(group) / peaks[group].max() for group in groups}

        def rank_group(group: ChannelGroup) -> tuple:
            live_phase_count = (peaks[group] > _SIGNIFICANT_PU * peaks[group].max()).sum()
            is_disturbed = changes[group] > _SIGNIFICANT_PU * max(changes.values())
            name_overlap = _measure_name_overlap(group, current) if current else 0
            quality_rank = group.is_local, live_phase_count, not group.is_line_to_line
            return *quality_rank, is_disturbed, name_overlap, group == same_position

        return max(groups, key=rank_group, default=None)


def _is_across_transformer(first: ChannelGroup, second: ChannelGroup) -> bool:
    first_windings = {pattern for pattern in _WINDING_PATTERNS if pattern.search(first.name_stem)}
    second_windings = {pattern for pattern in _WINDING_PATTERNS if pattern.search(second.name_stem)}
    return bool(first_windings and second_windings and first_windings != second_windings)


def _measure_name_overlap(first: ChannelGroup, second: ChannelGroup) -> int:
    """Return the length of the longest common substring of the name stems, without the quantity letter."""
    stems = [re.sub(r"[iuv] ", " ", group.name_stem, count=1).strip() for group in (first, second)]
    return SequenceMatcher(None, stems[0], stems[1]).find_longest_match().size
