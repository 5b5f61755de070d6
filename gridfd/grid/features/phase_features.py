"""The per-phase phasor features and the grayscale image of a (6, SAMPLES) window."""

from typing import NamedTuple

import torch
from torch import Tensor

from gridfd.grid.features import phasor_fit
from gridfd.grid.features.phasor_fit import EARLY_FAULT_SPAN, LATE_FAULT_SPAN, PREFAULT_SPAN, PhasorFit

IMAGE_SHAPE = (30, 20)
EPSILON = 1e-6
RESOLUTION_PU = 0.003  # of the pre-fault value: the best instrument accuracy, so anything smaller is noise
VOLTAGE_CHANNELS, CURRENT_CHANNELS = slice(0, 4), slice(4, 8)  # each is A, B, C and the zero sequence

_FAULT_SPANS = (EARLY_FAULT_SPAN, LATE_FAULT_SPAN)
_IMPUTED_WEIGHT = 0.003  # imputed samples matter only where few observed ones remain
# Column indices in the output of `_compute_quantity_features`, and its width.
_LINE_TO_LINE_COLUMN, _ZERO_SEQUENCE_COLUMN, _MAGNITUDE_COLUMN, _COVERAGE_COLUMN, _WIDTH = 3, 9, 11, 16, 19


class WindowFit(NamedTuple):
    """The phasor fits of windows with 8 channels: `VOLTAGE_CHANNELS` and `CURRENT_CHANNELS`.

    Attributes:
        samples: (..., 8, SAMPLES), each quantity normalized to its peak.
        weights: Same shape; the least-squares weights.
        increments: Same shape; `samples` minus the pre-fault sinusoid.
        prefault: The fit of `samples` in `PREFAULT_SPAN`.
        changes: The fits of `increments` in `EARLY_FAULT_SPAN` and `LATE_FAULT_SPAN`.
    """

    samples: Tensor
    weights: Tensor
    increments: Tensor
    prefault: PhasorFit
    changes: list[PhasorFit]


def compute_phase_features(windows: Tensor, observed: Tensor) -> Tensor:
    """Compute per-phase features of the phasor changes across the inception.

    The features are invariant to units, phase rotation and CT polarity. Permuting the phases only permutes
    the rows.

    Args:
        windows: (..., 6, SAMPLES), NaN at gaps.
        observed: Same shape; False where a sample is missing or imputed.

    Returns:
        (..., 3 phases, features); zeros if no sample was observed.
    """
    return compute_fit_features(fit_windows(windows, observed))


def fit_windows(windows: Tensor, observed: Tensor) -> WindowFit:
    """Normalize windows and fit their phasors.

    The zero sequence is fitted as a separate channel, so that a gap in one phase does not create one.

    Args:
        windows: (..., 6, SAMPLES), NaN at gaps.
        observed: Same shape; False where a sample is missing or imputed.
    """
    weights = torch.where(observed, 1.0, _IMPUTED_WEIGHT * windows.isfinite()).unflatten(-2, (2, 3))
    weights = torch.cat([weights, weights.amin(-2, keepdim=True)], -2).flatten(-3, -2)
    samples = windows.nan_to_num(0.0).unflatten(-2, (2, 3))
    samples = samples / samples.abs().amax((-2, -1), keepdim=True).clamp_min(1e-30)
    samples = torch.cat([samples, samples.mean(-2, keepdim=True)], -2).flatten(-3, -2)
    frequency_pu = phasor_fit.estimate_frequency_pu(samples, weights)
    prefault = phasor_fit.fit_phasors(samples, weights, PREFAULT_SPAN, frequency_pu)
    increments = samples - phasor_fit.synthesize_sinusoids(prefault.phasor, frequency_pu)
    changes = [phasor_fit.fit_phasors(increments, weights, span, frequency_pu) for span in _FAULT_SPANS]
    return WindowFit(samples, weights, increments, prefault, changes)


def compute_fit_features(fit: WindowFit) -> Tensor:
    """Return the (..., 3 phases, features) of `compute_phase_features` from fitted windows."""
    prefault_voltage = fit.prefault.phasor[..., :3]
    features = []
    for span, change in zip(_FAULT_SPANS, fit.changes, strict=True):
        coverage = fit.weights[..., span].mean(-1)
        for channels in (VOLTAGE_CHANNELS, CURRENT_CHANNELS):
            fits = fit.prefault.select_channels(channels), change.select_channels(channels)
            features.append(_compute_quantity_features(*fits, coverage[..., channels]))
        features.append(_compute_power_factor(prefault_voltage, change.phasor[..., 4:7]))
    features.append(_compute_power_factor(prefault_voltage, fit.prefault.phasor[..., 4:7]))
    return torch.cat(features, -1)


def compute_phase_peak(values: Tensor) -> Tensor:
    """Return the (..., 1) largest magnitude of phases A, B and C, the first three of the last axis."""
    return values[..., :3].abs().amax(-1, keepdim=True)


def compress_ratio(ratio: Tensor) -> Tensor:
    """Map ratios from 0.001 to 100 logarithmically to the range from -1 to 1.5."""
    return ratio.clamp(1e-3, 1e2).log10() / 2 + 0.5


def _compute_power_factor(voltage: Tensor, current: Tensor) -> Tensor:
    """Return (..., 3, 1) values from -1 for a reactive current to 1 for an in-phase one."""
    power = voltage * current.conj()
    return (power.square().real / (compute_phase_peak(power).square() + EPSILON))[..., None]


def _expand_symmetric(values: Tensor) -> list[Tensor]:
    """Return each phase's value, and the mean and absolute difference of the other two."""
    lagging, leading = values.roll(-1, -1), values.roll(1, -1)
    return [values, (lagging + leading) / 2, (lagging - leading).abs()]


def _compute_quantity_features(prefault: PhasorFit, change: PhasorFit, coverage: Tensor) -> Tensor:
    """Return the (..., 3, _WIDTH) features of one quantity in one span, from (..., 4) inputs.

    The noise floor keeps noise in an undisturbed record from being amplified. A span with low coverage is
    attenuated, regardless of the imputed values.
    """
    increment = change.phasor[..., :3]
    prefault_peak = compute_phase_peak(prefault.phasor)
    noise_floor = RESOLUTION_PU * prefault_peak + EPSILON
    scale = compute_phase_peak(increment) + 3 * noise_floor
    magnitude = (prefault.phasor[..., :3] + increment).abs()
    zero_sequence = change.phasor[..., 3:].abs()
    columns = [
        *_expand_symmetric(increment.abs() / scale),
        *_expand_symmetric((increment.roll(-1, -1) - increment.roll(1, -1)).abs() / scale / 2),
        *_expand_symmetric(magnitude / torch.maximum(compute_phase_peak(magnitude), prefault_peak + EPSILON)),
        zero_sequence / scale,
        compress_ratio((zero_sequence + noise_floor) / scale),
        compress_ratio(scale / (prefault_peak + EPSILON)),
        (change.offset[..., :3].abs() / scale).tanh(),
        (2 * change.residual[..., :3] / scale).tanh(),
        compress_ratio((compute_phase_peak(change.residual) + noise_floor) / scale),
        compress_ratio((compute_phase_peak(prefault.residual) + noise_floor) / scale),
        *_expand_symmetric(coverage[..., :3]),
    ]
    attenuation = (2 * compute_phase_peak(coverage)).tanh()
    return torch.stack(torch.broadcast_tensors(*columns), -1) * attenuation[..., None]


class PhasorChanges(NamedTuple):
    """The change of one quantity in `EARLY_FAULT_SPAN`.

    Attributes:
        line_to_line: (..., 3) change between the other two phases, relative to the largest phase change.
        zero_sequence: (...,), relative to the largest phase change.
        magnitude: (...,) largest phase change, relative to the pre-fault value.
        coverage: (...,) fraction of observed samples in the best phase.
    """

    line_to_line: Tensor
    zero_sequence: Tensor
    magnitude: Tensor
    coverage: Tensor


def decode_phasor_changes(features: Tensor) -> tuple[PhasorChanges, PhasorChanges]:
    """Recover the voltage and current changes from the output of `compute_phase_features`."""
    return _decode_quantity(features[..., :_WIDTH]), _decode_quantity(features[..., _WIDTH : 2 * _WIDTH])


def _decode_quantity(columns: Tensor) -> PhasorChanges:
    """Undo the attenuation by tanh(2 * coverage), which also scaled the coverage column, by iteration."""
    attenuated = columns[..., _COVERAGE_COLUMN].amax(-1)
    coverage = attenuated
    for _ in range(8):
        coverage = (attenuated * coverage / (2 * coverage).tanh().clamp_min(EPSILON)).sqrt()
    columns = columns / (2 * coverage).tanh().clamp_min(EPSILON)[..., None, None]
    magnitude = 10 ** (2 * columns[..., 0, _MAGNITUDE_COLUMN] - 1) * (coverage > 0)
    line_to_line = 2 * columns[..., _LINE_TO_LINE_COLUMN]
    return PhasorChanges(line_to_line, columns[..., 0, _ZERO_SEQUENCE_COLUMN], magnitude, coverage)


def encode_grayscale(windows: Tensor) -> Tensor:
    """Return the paper's (..., 30, 20) image: each channel min-max scaled to [0, 1]. Gaps stay NaN."""
    minimum = windows.nan_to_num(torch.inf).amin(-1, keepdim=True)
    maximum = windows.nan_to_num(-torch.inf).amax(-1, keepdim=True)
    scaled = (windows - minimum) / (maximum - minimum).clamp_min(1e-30)
    return scaled.reshape(*windows.shape[:-2], *IMAGE_SHAPE)
