"""The `detailed` encoding: the phase features, plus phasor angles and waveform shape."""

import cmath
import math

import torch
from torch import Tensor

from gridfd.grid.features import phase_features
from gridfd.grid.features.phase_features import EPSILON, RESOLUTION_PU, compress_ratio, compute_phase_peak
from gridfd.grid.features.phasor_fit import LATE_FAULT_SPAN, PREFAULT_SPAN
from gridfd.grid.window import ONSET, SAMPLES, SAMPLES_PER_CYCLE

_INCEPTION_SPAN = slice(PREFAULT_SPAN.stop, ONSET + 10)  # short, so that a half-cycle fault fills it
_SHAPE_SPANS = (_INCEPTION_SPAN, slice(_INCEPTION_SPAN.stop, LATE_FAULT_SPAN.start), LATE_FAULT_SPAN)
_ROTATE_120_DEG = cmath.exp(2j * math.pi / 3)


def compute_detailed_features(windows: Tensor, observed: Tensor) -> Tensor:
    """Compute the phase features, followed by shape and angle features with the same invariances.

    Args:
        windows: (..., 6, SAMPLES), NaN at gaps.
        observed: Same shape; False where a sample is missing or imputed.

    Returns:
        (..., 3 phases, features).
    """
    fit = phase_features.fit_windows(windows, observed)
    is_reversed = _detect_reverse_rotation(fit)

    def normalize_rotation(values: Tensor, axis: int) -> Tensor:
        """Swap phases B and C of each quantity where the rotation is A-C-B."""
        order = torch.tensor([0, 2, 1, 3, 4, 6, 5, 7], device=values.device)[: values.shape[axis]]
        return torch.where(is_reversed[(..., *[None] * -axis)], values.index_select(axis, order), values)

    waveforms = [normalize_rotation(values, -2) for values in (fit.samples, fit.weights, fit.increments)]
    prefault = normalize_rotation(fit.prefault.phasor, -1)
    changes = torch.stack([normalize_rotation(change.phasor, -1) for change in fit.changes], -2)
    details = torch.cat([_compute_shape_features(*waveforms), _compute_angle_features(prefault, changes)], -1)
    return torch.cat([phase_features.compute_fit_features(fit), normalize_rotation(details, -2)], -1)


def _detect_reverse_rotation(fit: phase_features.WindowFit) -> Tensor:
    """Return a (...,) mask from the pre-fault phasors or, on a de-energized line, the fault phasors."""
    scores = []
    for phasors in (fit.prefault.phasor, fit.prefault.phasor + fit.changes[0].phasor):
        phases = phasors.unflatten(-1, (2, 4))[..., :3]
        scores.append((phases * phases.roll(-1, -1).conj()).imag.sum((-2, -1)))
    return scores[0] + 1e-4 * scores[1] < 0


def _expand_cyclic(values: Tensor) -> list[Tensor]:
    """Return the value of each phase, of its lagging phase and of its leading phase."""
    return [values, values.roll(-1, -1), values.roll(1, -1)]


def _subtract_prefault_cycle(increments: Tensor, weights: Tensor) -> Tensor:
    """Remove the harmonics and offsets that were present in the last two pre-fault cycles."""
    span = slice(PREFAULT_SPAN.stop - 2 * SAMPLES_PER_CYCLE, PREFAULT_SPAN.stop)
    totals = (increments * weights)[..., span].unflatten(-1, (2, -1)).sum(-2)
    counts = weights[..., span].unflatten(-1, (2, -1)).sum(-2)
    cycle_indices = (torch.arange(SAMPLES, device=weights.device) - span.start) % SAMPLES_PER_CYCLE
    return increments - (totals / counts.clamp_min(0.5))[..., cycle_indices]


def _compute_shape_features(samples: Tensor, weights: Tensor, increments: Tensor) -> Tensor:
    """Return (..., 3, features) time-domain ratios, which are valid even where no phasor fits."""
    samples, weights, increments = (values.unflatten(-2, (2, 4)) for values in (samples, weights, increments))
    increments = _subtract_prefault_cycle(increments, weights)
    span_masks = samples.new_zeros(SAMPLES, 1 + len(_SHAPE_SPANS))
    for column, span in enumerate((PREFAULT_SPAN, *_SHAPE_SPANS)):
        span_masks[span, column] = 1

    def average_spans(values: Tensor, weights: Tensor) -> Tensor:
        """Return (..., quantities, spans, channels) weighted means; span 0 is the pre-fault one."""
        return ((values * weights) @ span_masks / (weights @ span_masks).clamp_min(EPSILON)).mT

    rms = average_spans(samples.square(), weights).sqrt()[..., :3]
    prefault_rms, fault_rms = rms[..., :1, :], rms[..., 1:, :]
    change_rms = average_spans(increments.square(), weights).sqrt()[..., 1:, :]
    phase_rms = change_rms[..., :3]
    prefault_peak = compute_phase_peak(prefault_rms)
    noise_floor = RESOLUTION_PU * prefault_peak + EPSILON
    scale = compute_phase_peak(change_rms) + 3 * noise_floor
    floored_rms = phase_rms + noise_floor

    increments, weights = increments[..., :3, :], weights[..., :3, :]
    lagging, leading = increments.roll(-1, -2), increments.roll(1, -2)
    pair_weights = torch.minimum(weights.roll(-1, -2), weights.roll(1, -2))
    line_to_line_rms = average_spans((lagging - leading).square(), pair_weights).sqrt()[..., 1:, :]
    covariance = average_spans(lagging * leading, pair_weights)[..., 1:, :]
    correlation = covariance / (floored_rms.roll(-1, -1) * floored_rms.roll(1, -1))
    fault_columns = [
        *_expand_cyclic(phase_rms / scale),
        *_expand_cyclic(line_to_line_rms / scale / 2),
        *_expand_cyclic(correlation.clamp(-1, 1)),
        *_expand_cyclic(fault_rms / torch.maximum(compute_phase_peak(fault_rms), prefault_peak + EPSILON)),
        compress_ratio(floored_rms / scale),
        compress_ratio((change_rms[..., 3:] + noise_floor) / scale),
        compress_ratio((fault_rms + noise_floor) / (prefault_rms + noise_floor)),
        scale / scale.amax(-2, keepdim=True),
        # Inrush current is unipolar, and near zero between its peaks.
        average_spans(increments, weights)[..., 1:, :].abs() / scale,
        (average_spans(increments.abs(), weights)[..., 1:, :] + noise_floor) / floored_rms,
    ]
    coverage = (weights @ span_masks / span_masks.sum(0)).mT
    prefault_columns = _expand_cyclic(prefault_rms / (prefault_peak + EPSILON))
    prefault_columns += _expand_cyclic(coverage[..., :1, :]) + _expand_cyclic(coverage[..., 1:2, :])
    blocks = torch.stack(torch.broadcast_tensors(*fault_columns), -1), torch.stack(prefault_columns, -1)
    return torch.cat([block.movedim(-2, -4).flatten(-3) for block in blocks], -1)


def _compute_sequences(phasors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (..., 3) positive and negative sequence, referred to each phase in turn."""
    phase, lagging, leading = _expand_cyclic(phasors[..., :3])
    positive = (phase + _ROTATE_120_DEG * lagging + leading / _ROTATE_120_DEG) / 3
    return positive, (phase + lagging / _ROTATE_120_DEG + _ROTATE_120_DEG * leading) / 3


def _compare_phasors(phasor: Tensor, reference: Tensor, noise_floor: Tensor) -> Tensor:
    """Return their relative angle, with magnitude 1 if they are equal in size and 0 if either is small."""
    power = phasor.abs().square() + reference.abs().square() + noise_floor.square()
    return 2 * phasor * reference.conj() / power


def _compute_angle_features(prefault: Tensor, changes: Tensor) -> Tensor:
    """Return (..., 3, features) from (..., 8) pre-fault phasors and their (..., spans, 8) changes."""
    columns, references, scales = [], [], []
    for channels in (phase_features.VOLTAGE_CHANNELS, phase_features.CURRENT_CHANNELS):
        initial, change = prefault[..., None, channels], changes[..., channels]
        total = initial + change
        polarizing = _compute_sequences(initial)[0] + RESOLUTION_PU * _compute_sequences(change)[0]
        reference = (polarizing / (polarizing.abs() + 1e-4)).conj()
        noise_floor = 3 * RESOLUTION_PU * compute_phase_peak(initial) + EPSILON
        scale = compute_phase_peak(change) + noise_floor
        columns += _expand_cyclic(change[..., :3] * reference / scale)
        columns.append(total[..., :3] * reference / (compute_phase_peak(total) + noise_floor))
        columns.append(change[..., 3:] * reference / scale)
        for phasors in (change, total):
            positive, negative = _compute_sequences(phasors)
            columns.append(_compare_phasors(negative, positive, noise_floor))
            columns.append(_compare_phasors(phasors[..., 3:], negative, noise_floor))
        references.append(reference)
        scales.append(scale)
    # Angles of the current against the voltage are doubled, which makes them invariant to CT polarity.
    current_change = changes[..., 4:7] * references[0] / scales[1]
    load_angle = references[0] * references[1].conj()
    columns += [*_expand_cyclic(current_change * current_change.sgn()), load_angle * load_angle.sgn()]
    features = torch.view_as_real(torch.stack(torch.broadcast_tensors(*columns), -1))
    return features.movedim(-3, -4).flatten(-3)
