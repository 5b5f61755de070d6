"""Imputation of waveform gaps: low-rank completion, and linear interpolation as its baseline."""

from typing import Annotated, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator
from torch import Tensor
from tqdm import tqdm

from gridfd.errors import InputError
from gridfd.fusion.base import Concat
from gridfd.tensor import halrtc, hankel_average, hankel_embed
from gridfd.tensor.chunks import compute_batch_size
from gridfd.utils.settings import Settings


class CompletionSettings(Settings):
    """Arguments of `halrtc` for a tensor with three modes."""

    alpha: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]
    truncation: Annotated[float, Field(ge=0, lt=1)]
    rho_growth: Annotated[float, Field(ge=1)]
    max_iter: PositiveInt

    @model_validator(mode="after")
    def _validate_alpha(self) -> Self:
        if not any(self.alpha):
            raise InputError(f"alpha: at least one weight must be above 0, got {list(self.alpha)}")
        return self


class HankelCompletion(CompletionSettings):
    """HaLRTC on the tensor of shape (channels, `window`, shifts), which is low-rank for a few sinusoids."""

    window: Annotated[int, Field(ge=2, le=50)]
    extrapolate: bool = True  # whether to fill gaps before the first observed sample and after the last

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Complete `waveforms`, (..., Va Vb Vc Ia Ib Ic, samples). An all-NaN channel stays NaN."""
        windows = waveforms.reshape(-1, *waveforms.shape[-2:]).clone()
        gap_mask = windows.isnan()
        gap_mask &= ~gap_mask.all(-1, keepdim=True)
        if not self.extrapolate:
            is_observed = windows.isfinite().any(-2, keepdim=True)
            gap_mask &= is_observed.cumsum(-1) > 0
            gap_mask &= is_observed.flip(-1).cumsum(-1).flip(-1) > 0
        incomplete_indices = gap_mask.any((-2, -1)).nonzero()[:, 0]
        channel_count, sample_count = windows.shape[1:]
        entry_count = channel_count * self.window * (sample_count - self.window + 1)
        batch_size = compute_batch_size(entry_count, windows.device)
        batches = incomplete_indices.split(batch_size) if len(incomplete_indices) else ()
        for batch in tqdm(batches, "Completing waveforms", leave=False, disable=len(batches) <= 1 or None):
            windows[batch] = torch.where(gap_mask[batch], self._run_halrtc(windows[batch]), windows[batch])
        return windows.view_as(waveforms)

    def _run_halrtc(self, waveforms: Tensor) -> Tensor:
        # Scale voltages and currents to equal peaks, and zero absent channels so that they have no weight.
        peak = waveforms.nan_to_num(0.0).abs().unflatten(1, (2, 3)).amax((2, 3))
        scale = peak.clamp_min(1e-30).repeat_interleave(3, 1)[..., None]
        scaled = (waveforms / scale).masked_fill(waveforms.isnan().all(-1, keepdim=True), 0.0)
        options = self.model_dump(exclude={"window", "extrapolate"})
        return hankel_average(halrtc(hankel_embed(scaled, self.window), batch_dims=1, **options)) * scale


class Interpolation(Concat):
    """The data of both networks, with waveform gaps filled by linear interpolation."""

    def complete(self, waveforms: Tensor) -> Tensor:
        """Interpolate gaps, and repeat the first and last observed samples. An all-NaN channel stays NaN."""
        sample_count = waveforms.shape[-1]
        index = torch.arange(sample_count, device=waveforms.device)
        gap_mask = waveforms.isnan()
        previous_index = index.masked_fill(gap_mask, -1).cummax(-1).values
        next_index = index.masked_fill(gap_mask, sample_count).flip(-1).cummin(-1).values.flip(-1)
        left_index = previous_index.where(previous_index >= 0, next_index)
        right_index = next_index.where(next_index < sample_count, previous_index)
        left = waveforms.gather(-1, left_index.clamp(0, sample_count - 1))
        right = waveforms.gather(-1, right_index.clamp(0, sample_count - 1))
        fraction = (index - left_index) / (right_index - left_index).clamp_min(1)
        return left.lerp(right, fraction.to(left))
