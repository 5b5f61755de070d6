"""A model of a fault recorder and its instrument transformers."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import butter, sosfilt

from gridfd.grid.simulation.circuit import ArrayBatch
from gridfd.grid.simulation.transient import STEP_RAD, STEPS_PER_CYCLE
from gridfd.grid.window import CURRENTS, VOLTAGES

_ANTI_ALIAS_CUTOFF_PU = 0.35  # of the sample rate


@dataclass(frozen=True)
class RecorderModel(ArrayBatch):
    """Recorder parameters, one row per installation; both terminals have the same equipment.

    Attributes:
        nominal_hz: Nominal line frequency.
        system_hz: Actual line frequency.
        sample_rate_hz: Sample rate.
        noise: (n, 6) standard deviations in kV and kA.
        gain: (n, 2, 6) channel gains.
        voltage_response: (n, 2) fraction of a voltage change that the VT measures; under 1 on another bus.
        ct_knee_ka: Peak of the largest symmetrical current that does not saturate the CT; inf for ideal.
        onset_error_s: Error of the stated inception time.
    """

    nominal_hz: NDArray
    system_hz: NDArray
    sample_rate_hz: NDArray
    noise: NDArray
    gain: NDArray
    voltage_response: NDArray
    ct_knee_ka: NDArray
    onset_error_s: NDArray

    @classmethod
    def create_ideal(cls, nominal_hz: float, system_hz: NDArray, sample_rate_hz: float) -> RecorderModel:
        """Return recorders without noise, gain errors or saturation.

        Args:
            nominal_hz: Nominal line frequency.
            system_hz: (n,) actual line frequencies.
            sample_rate_hz: Sample rate.
        """
        count = len(system_hz)
        return cls(
            nominal_hz=np.full(count, nominal_hz, float),
            system_hz=system_hz,
            sample_rate_hz=np.full(count, sample_rate_hz, float),
            noise=np.zeros((count, 6)),
            gain=np.ones((count, 2, 6)),
            voltage_response=np.ones((count, 2)),
            ct_knee_ka=np.full(count, np.inf),
            onset_error_s=np.zeros(count),
        )


def extend_steady_state(signals: NDArray) -> NDArray:
    """Repeat the first cycle of (..., steps) simulated waveforms over their whole length."""
    return signals[..., :STEPS_PER_CYCLE].take(np.arange(signals.shape[-1]) % STEPS_PER_CYCLE, -1)


def apply_ct_saturation(current_ka: NDArray, knee_ka: float) -> NDArray:
    """Return the output of a CT whose core flux is limited; a saturated core still passes 10%.

    Args:
        current_ka: (..., steps) primary current, starting in the steady state, where the mean flux is zero.
        knee_ka: As `RecorderModel.ct_knee_ka`.
    """
    if np.isinf(knee_ka):
        return current_ka
    initial_flux = -(current_ka[..., :STEPS_PER_CYCLE].cumsum(-1) * STEP_RAD).mean(-1)
    saturates = abs(initial_flux[..., None] + current_ka.cumsum(-1) * STEP_RAD).max(-1) > knee_ka
    output_ka = current_ka.copy()
    if saturates.any():
        fluxes = [initial_flux[saturates].clip(-knee_ka, knee_ka)]
        for increment in current_ka[saturates].T * STEP_RAD:
            fluxes.append(np.minimum(np.maximum(fluxes[-1] + increment, -knee_ka), knee_ka))
        limited_ka = np.diff(fluxes, axis=0).T / STEP_RAD
        output_ka[saturates] = 0.9 * limited_ka + 0.1 * current_ka[saturates]
    return output_ka


def sample_signals(signals: NDArray, recorder: RecorderModel, rng: Generator) -> tuple[NDArray, NDArray]:
    """Apply the instrument transformers, the anti-aliasing filter, sampling, gain errors and noise.

    Args:
        signals: (cases, 2, 6, steps) simulated waveforms of one installation.
        recorder: That installation's row.
        rng: Source of the noise.

    Returns:
        The (samples,) times in seconds and the (cases, 2, 6, samples) values.
    """
    step_rate_hz = float(recorder.system_hz) * STEPS_PER_CYCLE
    rate_hz = float(recorder.sample_rate_hz)
    currents = apply_ct_saturation(signals[:, :, CURRENTS], float(recorder.ct_knee_ka))
    measured = np.concatenate([signals[:, :, VOLTAGES], currents], 2)
    for terminal in np.flatnonzero(recorder.voltage_response != 1):
        voltages = measured[:, terminal, VOLTAGES]
        steady = extend_steady_state(voltages)
        voltages[:] = steady + (voltages - steady) * recorder.voltage_response[terminal]
    cutoff_hz = _ANTI_ALIAS_CUTOFF_PU * min(rate_hz, step_rate_hz)
    filtered = sosfilt(butter(2, cutoff_hz, fs=step_rate_hz, output="sos"), measured)

    time_s = np.arange(int((signals.shape[-1] - 1) / step_rate_hz * rate_hz)) / rate_hz
    fractions, steps = np.modf(time_s * step_rate_hz)
    samples = filtered.take(steps.astype(int), -1) * (1 - fractions)
    samples += filtered.take(steps.astype(int) + 1, -1) * fractions
    samples *= recorder.gain[..., None]
    samples += recorder.noise[:, None] * rng.standard_normal(samples.shape, np.float32)
    return time_s, samples
