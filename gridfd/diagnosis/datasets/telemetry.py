"""Simulated sample loss between a recorder and the control centre."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gridfd.utils.settings import Settings, UnitInterval

_BURST_LENGTH_RANGE = (10, 30)  # samples: 0.5 to 1.5 cycles
_FRAME_LOSS_PROBABILITY = 0.5  # that a lossy end drops whole frames instead of single values


class TelemetryLoss(Settings):
    """Sample loss that no fault causes. Each `*_share` is a probability per line end and incident."""

    lossy_share: UnitInterval
    sample_loss: UnitInterval  # the fraction of samples that a lossy end drops
    burst_share: UnitInterval
    no_voltage_share: UnitInterval
    no_current_share: UnitInterval
    lost_channel_share: UnitInterval

    def drop_samples(self, waveforms: NDArray, interrupted: NDArray | bool, rng: Generator) -> NDArray:
        """Return a copy of `waveforms` with NaN for the lost samples.

        Args:
            waveforms: (..., 6, samples).
            interrupted: (...,): the line ends that lose a burst of samples in any case.
            rng: the source of random draws.
        """
        end_shape = (*waveforms.shape[:-2], 1, 1)
        sample_draw = rng.random(waveforms.shape)
        drops_frames = rng.random(end_shape) < _FRAME_LOSS_PROBABILITY
        sample_draw = np.where(drops_frames, sample_draw[..., :1, :], sample_draw)
        is_lost = (rng.random(end_shape) < self.lossy_share) & (sample_draw < self.sample_loss)

        index = np.arange(waveforms.shape[-1])
        burst_length = rng.integers(*_BURST_LENGTH_RANGE, end_shape, endpoint=True)
        burst_start = rng.integers(0, len(index) - burst_length, endpoint=True)
        has_burst = (rng.random(end_shape) < self.burst_share) | np.asarray(interrupted)[..., None, None]
        is_lost |= has_burst & (index >= burst_start) & (index < burst_start + burst_length)

        # One draw decides both cases, so that no end loses its voltages and its currents.
        end_draw = rng.random(end_shape)
        channel = np.arange(6)[:, None]
        is_lost |= (channel < 3) & (end_draw < self.no_voltage_share)
        is_lost |= (channel >= 3) & (1 - end_draw < self.no_current_share)
        loses_one_channel = rng.random(end_shape) < self.lost_channel_share
        is_lost |= loses_one_channel & (rng.integers(6, size=end_shape) == channel)
        return np.where(is_lost, np.nan, waveforms)
