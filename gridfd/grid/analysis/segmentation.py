"""Detection of disturbances in a bay's waveforms, and extraction of their windows."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.analysis.preprocessing import BayWaveforms
from gridfd.grid.analysis.signals import (
    MIN_DIVISOR,
    compute_cycle_phasors,
    compute_peak,
    compute_running_mean,
    forward_fill,
    split_cycles,
)
from gridfd.grid.window import ONSET, SAMPLES, cut_window
from gridfd.grid.window import SAMPLES_PER_CYCLE as CYCLE

_PICKUP_RATIO = 4  # times the channel's recent cycle-to-cycle change
_MIN_PICKUP_PU, _MIN_PICKUP_OF_PEAK_PU = 0.01, 2e-4  # of the last cycle's RMS; of the record's peak
_SUPERSEDE_RATIO = 5  # a change this much larger replaces one up to two cycles before it
_MIN_UNBALANCE_PU = 0.06  # growth that counts as a gradual fault
_MIN_GRADUAL_CYCLES = 5  # between two abrupt changes; fewer cannot show persistent growth
_DEVELOPED_PU, _BALANCED_PU = 0.9, 0.04  # of the final unbalance
_BALANCED_FLOOR_PU = 0.005
_NOISE_WEIGHT = 30  # times the median noise, added to the per-unit base
_UNCHANGED_TOLERANCE_PU = 0.03
_KERNEL_MARGIN_STEPS = 4  # samples that the resampling kernel needs beyond a window


class Disturbance(NamedTuple):
    """A change in the waveforms that may be a fault.

    Attributes:
        inception_step: Step at which it began.
        developed_step: Step from which it is analysed; later than the inception if it grew gradually.
        magnitude: Size of an abrupt change, as a fraction of the record's peak.
    """

    inception_step: int
    developed_step: int
    magnitude: float = 0.0


def find_disturbances(waveforms: BayWaveforms) -> list[Disturbance]:
    """Return the disturbances in time order. The first is the record's start, which may be in a fault."""
    samples = waveforms.coarse_samples
    abrupt = _find_abrupt_changes(samples)
    boundaries = [-CYCLE, *(change.inception_step for change in abrupt), samples.shape[-1]]
    gradual = [_find_gradual_change(samples, start, stop) for start, stop in pairwise(boundaries)]
    first_step = int(np.isfinite(samples).any(0).argmax())
    return [Disturbance(first_step, first_step), *sorted([*abrupt, *filter(None, gradual)])]


def _subtract_previous_cycle(samples: NDArray) -> NDArray:
    """Return (quantities, 3, steps) samples minus the last observed sample at the same point on wave."""
    delayed = np.concatenate([np.full((*samples.shape[:2], CYCLE), np.nan), samples], -1)
    previous = forward_fill(split_cycles(delayed).mT).mT.reshape(*samples.shape[:2], -1)
    return samples - previous[..., : samples.shape[-1]]


def _find_abrupt_changes(samples: NDArray) -> list[Disturbance]:
    """Find the steps at which a channel's cycle-to-cycle change far exceeds its recent level."""
    peaks = np.maximum(compute_peak(samples.reshape(2, -1), 1), MIN_DIVISOR)
    samples = samples.reshape(2, 3, -1) / peaks[:, None, None]
    samples = samples[np.isfinite(samples).any((1, 2))]
    changes = _subtract_previous_cycle(samples)
    power = changes**2
    recent_power = forward_fill(compute_running_mean(power, start=-CYCLE - 4, stop=-2, min_count=3))
    pickup = _PICKUP_RATIO * np.sqrt(recent_power)
    mean_square = forward_fill(compute_running_mean(compute_peak(samples, 1)[:, None] ** 2, -CYCLE, 0))
    min_pickup = _MIN_PICKUP_PU * np.sqrt(mean_square) + _MIN_PICKUP_OF_PEAK_PU
    upcoming_rms = np.sqrt(compute_running_mean(power, 0, CYCLE // 3, min_count=2))
    is_triggered = (upcoming_rms > pickup + min_pickup).any((0, 1))

    disturbances: list[Disturbance] = []
    for step in np.flatnonzero(is_triggered & ~np.append(False, is_triggered[:-1])).tolist():
        deviations = np.nan_to_num(abs(changes[..., step : step + CYCLE]))
        is_significant = deviations > pickup[..., step, None] + min_pickup[..., step, None] / 2
        is_significant &= deviations > _UNCHANGED_TOLERANCE_PU * deviations.max((1, 2), keepdims=True)
        inception = step + int(is_significant.any((0, 1)).argmax())
        magnitude = float((deviations * is_significant).max())
        # Discard precursors, such as initial arcing or a breaker's first pole.
        while disturbances and inception - disturbances[-1].inception_step < 2 * CYCLE:
            if magnitude <= _SUPERSEDE_RATIO * disturbances[-1].magnitude:
                break
            disturbances.pop()
        if not disturbances or inception - disturbances[-1].inception_step > CYCLE:
            disturbances.append(Disturbance(inception, inception, magnitude))
    return disturbances


def _compute_unbalance_growth(samples: NDArray) -> NDArray:
    """Return the (cycles - 1,) per-unit growth of the unbalance of (6, steps) samples.

    It uses magnitudes, which do not depend on a frequency error: those of the phases and of their sum. The
    scale includes the noise level, because a current that is mostly noise drifts constantly. Growth must
    persist for two cycles.
    """
    phasors = compute_cycle_phasors(samples).reshape(2, 3, -1)
    noise = np.sort(np.nan_to_num(abs(np.diff(split_cycles(samples), 2, 1))).reshape(2, -1))
    median_noise = noise[:, noise.shape[-1] // 2]
    scales = compute_peak(phasors.reshape(2, -1), 1) + _NOISE_WEIGHT * median_noise + MIN_DIVISOR
    magnitudes = forward_fill(abs(np.concatenate([phasors, phasors.sum(1, keepdims=True)], 1)))
    initial = np.take_along_axis(magnitudes, np.isfinite(magnitudes).argmax(-1)[..., None], -1)
    drift = (magnitudes - initial) / scales[:, None, None]
    current_spread = np.fmax.reduce(drift[1, :3]) - np.sort(drift[1, :3], 0)[0].clip(0)
    growth = np.fmax.reduce([current_spread, *drift[:, 3], np.zeros(drift.shape[-1])])
    return np.minimum(growth[:-1], growth[1:])


def _find_gradual_change(samples: NDArray, start: int, stop: int) -> Disturbance | None:
    """Find a growing unbalance, as in a high-impedance fault, between two abrupt changes."""
    if stop - start < _MIN_GRADUAL_CYCLES * CYCLE:
        return None
    growth = _compute_unbalance_growth(samples[:, start + CYCLE : stop])
    if not growth.max() > _MIN_UNBALANCE_PU:
        return None
    developed_cycle = int((growth >= _DEVELOPED_PU * growth.max()).argmax())
    is_balanced = growth[:developed_cycle] <= _BALANCED_PU * growth.max() + _BALANCED_FLOOR_PU
    last_balanced_cycle = int(np.flatnonzero(is_balanced).max(initial=0))
    inception = start + (last_balanced_cycle + 1) * CYCLE + CYCLE // 2
    if last_balanced_cycle == 0 and start > 0:
        inception = start
    developed = min(start + (developed_cycle + 1) * CYCLE, stop - 3 * CYCLE)
    return Disturbance(inception, developed) if developed > inception else None


def cut_disturbance_window(
    waveforms: BayWaveforms, disturbance: Disturbance, end_step: int | None = None
) -> NDArray:
    """Return a (6, SAMPLES) window: the pre-fault cycles, joined to those of the developed disturbance.

    The frequency drifts between the two parts, so they are aligned on the channels of unchanged magnitude.

    Args:
        waveforms: The bay's waveforms.
        disturbance: The disturbance to show.
        end_step: If given, samples from this step on are NaN.
    """
    fault_step = disturbance.inception_step
    window = _cut_window_at(waveforms, fault_step)
    if disturbance.developed_step > fault_step:
        fault_step += math.ceil((disturbance.developed_step - fault_step) / CYCLE) * CYCLE
        prefault = compute_cycle_phasors(window[:, ONSET - 2 * CYCLE : ONSET - CYCLE])[:, 0]
        unaligned = _cut_window_at(waveforms, fault_step)
        developed = compute_cycle_phasors(unaligned[:, ONSET : ONSET + CYCLE])[:, 0]
        is_unchanged = abs(abs(developed) - abs(prefault)) < _UNCHANGED_TOLERANCE_PU * abs(prefault)
        shifts_rad = np.angle(developed * prefault.conj())[is_unchanged]
        shift_rad = np.median(shifts_rad) if len(shifts_rad) else 0.0
        window[:, ONSET:] = _cut_window_at(waveforms, fault_step - shift_rad / (2 * np.pi) * CYCLE)[:, ONSET:]
    if end_step is not None:
        window[:, max(end_step - fault_step + ONSET, 0) :] = np.nan
    return window


def _cut_window_at(waveforms: BayWaveforms, step: float) -> NDArray:
    start = max(int(step) - ONSET - _KERNEL_MARGIN_STEPS, 0)
    samples = waveforms.slice_samples(start, int(step) + SAMPLES - ONSET + _KERNEL_MARGIN_STEPS)
    time_cycles = (start + np.arange(samples.shape[-1]) / waveforms.oversampling) / CYCLE
    return cut_window(time_cycles, samples, step / CYCLE, 1.0)
