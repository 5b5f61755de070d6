"""Test records computed from symmetrical components, independently of gridfd's simulator."""

from datetime import datetime

import numpy as np

from gridfd import Record

ROTATE_120_DEG = np.exp(2j * np.pi / 3)
SEQUENCE_TO_PHASE = ROTATE_120_DEG ** np.array([[0, 0, 0], [0, 2, 1], [0, 1, 2]])
# Zero, positive and negative sequence. The line is 100 km long.
LINE_OHM = np.array([24 + 120j, 4 + 40j, 4 + 40j])
LOCAL_SOURCE_OHM = np.array([2 + 25j, 1 + 15j, 1 + 15j])
REMOTE_SOURCE_OHM = np.array([5 + 50j, 2 + 30j, 2 + 30j])
SOURCE_V = 127e3
NAMES = ("Va", "Vb", "Vc", "Ia", "Ib", "Ic")
UNITS = ("V", "V", "V", "A", "A", "A")


def compute_fault_phasors(label, distance_pu=0.4, resistance_ohm=3.0, load_angle_rad=0.15):
    """Return the (local and remote terminal, pre-fault and fault, 6) RMS phasors.

    Args:
        label: "AG", "BC", "ABC" or "none".
        distance_pu: Fault position from the local terminal, as a fraction of the line length.
        resistance_ohm: Fault resistance.
        load_angle_rad: Angle by which the remote source lags the local one.
    """
    local_ohm = LOCAL_SOURCE_OHM + distance_pu * LINE_OHM
    remote_ohm = REMOTE_SOURCE_OHM + (1 - distance_pu) * LINE_OHM
    total_ohm = local_ohm + remote_ohm
    load_a = SOURCE_V * (1 - np.exp(-1j * load_angle_rad)) / total_ohm[1]
    thevenin_v = SOURCE_V - load_a * local_ohm[1]
    thevenin_ohm = local_ohm * remote_ohm / total_ohm
    fault_a = {
        "AG": np.ones(3) * thevenin_v / (thevenin_ohm.sum() + 3 * resistance_ohm),
        "BC": np.array([0, 1, -1]) * thevenin_v / (2 * thevenin_ohm[1] + resistance_ohm),
        "ABC": np.array([0, 1, 0]) * thevenin_v / (thevenin_ohm[1] + resistance_ohm),
        "none": np.zeros(3),
    }[label]
    remote_source_v = SOURCE_V * np.exp(-1j * load_angle_rad)
    local = _compute_terminal_phasors(SOURCE_V, LOCAL_SOURCE_OHM, load_a, fault_a * remote_ohm / total_ohm)
    remote = _compute_terminal_phasors(
        remote_source_v, REMOTE_SOURCE_OHM, -load_a, fault_a * local_ohm / total_ohm
    )
    return np.array([local, remote])


def _compute_terminal_phasors(source_v, source_ohm, load_a, infeed_a):
    currents = np.array([0, load_a, 0]) + np.outer([0, 1], infeed_a)
    voltages = np.array([0, source_v, 0]) - source_ohm * currents
    return np.concatenate([voltages @ SEQUENCE_TO_PHASE.T, currents @ SEQUENCE_TO_PHASE.T], 1)


def synthesize_waveforms(
    prefault, fault, onset_s=0.1, end_s=0.2, hz=50.0, rate_hz=2000, length_s=0.4, growth_s=1e-9, trips=False
):
    """Return the sample times in seconds and the (channels, samples) waveforms.

    Args:
        prefault: (channels,) RMS phasors before and after the fault.
        fault: (channels,) RMS phasors during the fault.
        onset_s: Inception time.
        end_s: Clearing time.
        hz: Line frequency.
        rate_hz: Sample rate.
        length_s: Duration of the record.
        growth_s: Time for the fault to develop.
        trips: Whether the breaker opens at `end_s`, so that channels 3 to 5 become zero.
    """
    time_s = np.arange(int(length_s * rate_hz)) / rate_hz
    fault_fraction = np.clip((time_s - onset_s) / growth_s, 0, 1) * (time_s < end_s)
    phasors = prefault[:, None] + fault_fraction * (fault - prefault)[:, None]
    if trips:
        phasors[3:6] *= time_s < end_s
    return time_s, np.sqrt(2) * (phasors * np.exp(2j * np.pi * hz * time_s + 0.5j)).real


def build_record(time_s, analog, names=NAMES, units=UNITS, phases=None, frequency_hz=50.0):
    """Return a record of station "Near" without status channels. The arguments are `Record`'s fields."""
    return Record(
        station="Near",
        start_time=datetime(2024, 1, 5, 12),
        time_s=time_s,
        names=tuple(names),
        units=tuple(units),
        phases=tuple(phases or [""] * len(names)),
        analog=analog,
        status=np.zeros((0, len(time_s)), bool),
        status_names=(),
        frequency_hz=frequency_hz,
    )


def build_fault_record(label, **timing):
    """Return the local terminal's record of a fault; `timing` is passed to `synthesize_waveforms`."""
    prefault, fault = compute_fault_phasors(label)[0]
    return build_record(*synthesize_waveforms(prefault, fault, **timing))
