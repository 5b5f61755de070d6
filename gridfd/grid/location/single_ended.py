"""Single-ended fault location by Takagi's method on a long line."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.location import terminal
from gridfd.grid.location.terminal import SEARCH_GRID_PU, DistanceUnavailableError, TerminalMeasurement

# (Z1 factor, Z0 factor, tilt in degrees). Parallel lines and soil resistivity cause errors of this size.
_PARAMETER_ERRORS = [(1.12, 1.25, -3), (1.12, 1.25, 3), (0.88, 0.75, -3), (0.88, 0.75, 3)]
_REMOTE_SOURCE_PU, _REMOTE_SOURCE_DEG = 0.5, 85  # assumed impedance, relative to the line's


def locate_single_ended(measurement: TerminalMeasurement) -> terminal.DistanceEstimate:
    """Find the position at which the fault voltage is in phase with the fault current.

    The range covers other cycles, and errors of 12% in Z1, 25% in Z0 and 3 degrees in the current's angle.

    Raises:
        DistanceUnavailableError: The fault is external, or the measurement allows no reliable estimate.
    """
    segment = measurement.segment
    line = measurement.line
    if measurement.faulted_phases.sum() == 1 and not segment.has_zero_sequence_voltage:
        phase = "ABC"[measurement.faulted_phases.argmax()]
        cause = f"single-ended location of the {phase}G fault needs phase-to-ground voltages"
        raise DistanceUnavailableError(f"{cause}, but the voltage channels are line-to-line")
    phasors, *other_spans = measurement.fit_fault_spans(segment.steady_cycles)
    distance_pu = _solve_takagi(measurement, phasors)
    alternatives_pu = [_solve_takagi(measurement, span) for span in other_spans]
    for z1_factor, z0_factor, tilt_deg in _PARAMETER_ERRORS:
        perturbed_line = replace(line, z1_ohm=line.z1_ohm * z1_factor, z0_ohm=line.z0_ohm * z0_factor)
        alternatives_pu.append(_solve_takagi(replace(measurement, line=perturbed_line), phasors, tilt_deg))
    max_distance_pu = max(distance_pu, *alternatives_pu)
    if measurement.stayed_in_service and max_distance_pu >= 1:
        cause = f"it stayed in service, and the estimates reach {max_distance_pu:.0%} of its length"
        raise DistanceUnavailableError(f"the fault is not on this line: {cause}")
    return terminal.build_estimate(distance_pu, alternatives_pu)


def _solve_takagi(measurement: TerminalMeasurement, phasors: NDArray, tilt_deg: float = 0) -> float:
    """Return the first position at which the apparent reactance crosses zero.

    Ground faults are polarized by the incremental negative sequence, which depends neither on the load nor
    on the poorly known zero-sequence network. The fault current divides by the impedances on its two sides.
    """
    prefault = measurement.segment.prefault_phasors
    weights = measurement.loop_weights
    loop_voltage = weights @ measurement.propagate_phasors(phasors, SEARCH_GRID_PU)[0]
    increments = measurement.propagate_phasors(phasors - np.nan_to_num(prefault), SEARCH_GRID_PU)
    polarizing_sequences = [0, 0, 1] if measurement.faulted_phases.sum() == 1 else [0, 1, 1]
    change_v, change_i = (weights * polarizing_sequences) @ increments
    if not change_i.all():
        raise DistanceUnavailableError("the incremental fault current is 0 A")
    z1_ohm = measurement.line.z1_ohm
    source_ohm = _REMOTE_SOURCE_PU * abs(z1_ohm) * np.exp(1j * np.radians(_REMOTE_SOURCE_DEG))
    local_ohm = -change_v / change_i
    remote_ohm = (1 - SEARCH_GRID_PU).clip(0) * z1_ohm + source_ohm
    is_local_valid = np.isfinite(prefault).all() & (local_ohm.imag > 0)
    fault_current = change_i * np.where(is_local_valid, 1 + local_ohm / remote_ohm, 1)
    impedance = loop_voltage / fault_current * np.exp(1j * np.radians(tilt_deg))
    reactance = impedance.imag * abs(fault_current) / abs(change_i)
    crossings = np.flatnonzero((reactance[:-1] > 0) & (reactance[1:] <= 0))
    if not len(crossings):
        return float(SEARCH_GRID_PU[-1] if reactance[-1] > 0 else SEARCH_GRID_PU[0])
    bracket = [crossings[0] + 1, crossings[0]]
    return float(np.interp(0, reactance[bracket], SEARCH_GRID_PU[bracket]))
