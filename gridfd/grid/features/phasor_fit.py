"""Weighted least-squares phasor estimation for windows with missing samples."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gridfd.grid.window import ONSET, SAMPLES, SAMPLES_PER_CYCLE

# The margins allow for an error of a few milliseconds in the inception time.
PREFAULT_SPAN = slice(0, ONSET - 5)
EARLY_FAULT_SPAN = slice(ONSET + 4, ONSET + 27)
LATE_FAULT_SPAN = slice(ONSET + 27, SAMPLES)

_MAX_FREQUENCY_ERROR_PU = 0.05
_RIDGE = [1e-3, 1e-3, 0.03, 0.1]  # with few samples, prefer the sinusoid to the offset and the ramp
_NOMINAL_PRIOR_WEIGHT = 200  # keeps the frequency nominal if all channels are noise


class PhasorFit(NamedTuple):
    """The result of `fit_phasors`; each field is (..., channels).

    Attributes:
        phasor: Peak value, with its angle referred to the inception.
        offset: DC offset at the middle of the span.
        residual: RMS of what neither the phasor nor the decaying offset explains.
    """

    phasor: Tensor
    offset: Tensor
    residual: Tensor

    def select_channels(self, channels: slice) -> PhasorFit:
        """Return the fit of a subset of the channels."""
        return PhasorFit._make(field[..., channels] for field in self)


def _compute_angles(frequency_pu: Tensor) -> Tensor:
    """Return the (..., SAMPLES) radians since the inception."""
    steps = torch.arange(SAMPLES, device=frequency_pu.device) - ONSET
    return frequency_pu[..., None] * steps * (2 * math.pi / SAMPLES_PER_CYCLE)


def fit_phasors(samples: Tensor, weights: Tensor, span: slice, frequency_pu: Tensor) -> PhasorFit:
    """Fit a sinusoid and a linear offset to each channel.

    Args:
        samples: (..., channels, SAMPLES), finite.
        weights: Same shape; 0 ignores a sample.
        span: The samples to fit.
        frequency_pu: (...,) frequency relative to the nominal one.
    """
    angles = _compute_angles(frequency_pu)[..., span]
    samples, weights = samples[..., span], weights[..., span]
    ramp = torch.linspace(-1, 1, angles.shape[-1], device=samples.device).expand_as(angles)
    basis = torch.stack([angles.cos(), -angles.sin(), torch.ones_like(angles), ramp], -1)
    gram = (weights @ (basis[..., None] * basis[..., None, :]).flatten(-2)).unflatten(-1, (4, 4))
    ridge = torch.diag(samples.new_tensor(_RIDGE))
    terms = torch.linalg.solve(gram + ridge, ((weights * samples) @ basis)[..., None])[..., 0]
    variance = (weights * (samples - terms @ basis.mT).square()).sum(-1) / weights.sum(-1).clamp_min(1e-6)
    return PhasorFit(torch.complex(terms[..., 0], terms[..., 1]), terms[..., 2], variance.sqrt())


def synthesize_sinusoids(phasors: Tensor, frequency_pu: Tensor) -> Tensor:
    """Return the (..., channels, SAMPLES) waveforms of phasors.

    Args:
        phasors: (..., channels) peak phasors.
        frequency_pu: (...,) frequency relative to the nominal one.
    """
    angles = _compute_angles(frequency_pu)[..., None, :]
    return phasors.real[..., None] * angles.cos() - phasors.imag[..., None] * angles.sin()


def estimate_frequency_pu(samples: Tensor, weights: Tensor) -> Tensor:
    """Return the (...,) pre-fault frequency relative to the nominal one, weighting channels by their SNR.

    Args:
        samples: (..., channels, SAMPLES), finite.
        weights: Same shape; 0 ignores a sample.
    """
    nominal = samples.new_ones(samples.shape[:-2])
    length = PREFAULT_SPAN.stop // 2
    first = fit_phasors(samples, weights, slice(0, length), nominal)
    second = fit_phasors(samples, weights, slice(length, 2 * length), nominal)
    power = first.phasor.abs() * second.phasor.abs()
    noise = first.residual.square() + second.residual.square() + 1e-4 * power + 1e-12
    coverage = weights[..., : 2 * length].unflatten(-1, (2, length)).mean(-1).amin(-1)
    correlation = (second.phasor * first.phasor.conj() * coverage**4 / noise).sum(-1) + _NOMINAL_PRIOR_WEIGHT
    error_pu = correlation.angle() / (2 * math.pi * length / SAMPLES_PER_CYCLE)
    return 1 + error_pu.clamp(-_MAX_FREQUENCY_ERROR_PU, _MAX_FREQUENCY_ERROR_PU)
