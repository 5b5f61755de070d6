"""The long-line model seen from one terminal, and the result types of the fault locators."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridfd.errors import InputError
from gridfd.grid.analysis.measurements import FaultSegment, build_sequence_matrix
from gridfd.grid.lines import LineSpec

SEARCH_GRID_PU = np.linspace(-0.3, 1.7, 101)  # candidate fault positions, as fractions of the line length

_WAVE_SPEEDS_KM_PER_S = np.array([220e3, 295e3, 295e3])  # on an overhead line, by sequence
_MIN_FAULT_CYCLES = 1.0
# The two alternative fits: their maximum length, the earliest start of the late one, and the early one's.
_MAX_SPAN_CYCLES, _SPAN_OFFSET_CYCLES, _EARLY_SPAN_START_CYCLES = 1.5, 0.75, 0.5
_MIN_SOURCE_IMPEDANCE_PU = 0.01  # of the line impedance
_END_TOLERANCE_PU = 0.03  # an estimate this far outside the line can still be a fault at its end
_RANGE_MARGIN_PU, _MAX_RANGE_PU = 0.01, 0.5


class DistanceUnavailableError(InputError):
    """No reliable fault distance can be computed; the message gives the reason."""


class DistanceEstimate(NamedTuple):
    """A fault distance and its uncertainty range, as fractions of the line length."""

    distance_pu: float
    lower_pu: float
    upper_pu: float

    def swap_terminals(self) -> DistanceEstimate:
        """Return the same estimate, measured from the other terminal."""
        return DistanceEstimate(1 - self.distance_pu, 1 - self.upper_pu, 1 - self.lower_pu)


def build_estimate(distance_pu: float, alternatives_pu: list[float]) -> DistanceEstimate:
    """Return the estimate, clipped to the line, with a range that covers the alternatives.

    Args:
        distance_pu: Best estimate.
        alternatives_pu: Estimates from other cycles or line parameters.

    Raises:
        DistanceUnavailableError: The fault is outside the line, or the range is too wide.
    """
    if not -_END_TOLERANCE_PU <= distance_pu <= 1 + _END_TOLERANCE_PU:
        cause = f"the estimate reaches {distance_pu:.0%} of its length"
        raise DistanceUnavailableError(f"the fault is not on this line: {cause}")
    lower_pu = min(distance_pu, *alternatives_pu) - _RANGE_MARGIN_PU
    upper_pu = max(distance_pu, *alternatives_pu) + _RANGE_MARGIN_PU
    estimate = DistanceEstimate(*np.clip([distance_pu, lower_pu, upper_pu], 0, 1).tolist())
    range_pu = estimate.upper_pu - estimate.lower_pu
    if range_pu > _MAX_RANGE_PU:
        spread = f"the estimates span {range_pu:.0%} of the line (limit {_MAX_RANGE_PU:.0%})"
        raise DistanceUnavailableError(f"{spread}, as with a high fault resistance or a series capacitor")
    return estimate


@dataclass(frozen=True, eq=False)
class TerminalMeasurement:
    """A fault as measured at one terminal of a line.

    Attributes:
        line: The line's length and impedances.
        segment: The samples around the inception.
        faulted_phases: (3,) mask.
        frequency_hz: Measured line frequency.
        stayed_in_service: Whether the line carried load after the fault was cleared.
    """

    line: LineSpec
    segment: FaultSegment
    faulted_phases: NDArray
    frequency_hz: float
    stayed_in_service: bool

    @property
    def series_ohm(self) -> NDArray:
        """(sequences, 1) series impedance of the whole line."""
        return np.array([[self.line.z0_ohm], [self.line.z1_ohm], [self.line.z1_ohm]])

    @property
    def shunt_siemens(self) -> NDArray:
        """(sequences, 1) shunt admittance of the whole line, from its reactance and the wave speed."""
        length_rad = 2 * np.pi * self.frequency_hz * self.line.length_km / _WAVE_SPEEDS_KM_PER_S[:, None]
        return 1j * length_rad**2 / self.series_ohm.imag

    @property
    def loop_weights(self) -> NDArray:
        """(sequences,) weights that convert sequence components to the fault loop's quantity."""
        rows = np.linalg.inv(build_sequence_matrix(self.segment.rotation))[self.faulted_phases]
        return rows[0] if len(rows) == 1 else rows[0] - rows[1]

    @cached_property
    def prefault_midpoint(self) -> NDArray:
        """The pre-fault positive-sequence voltage and current at the middle of the line."""
        return self.propagate_phasors(self.segment.prefault_phasors, np.array([0.5]))[:, 1, 0]

    def propagate_phasors(self, phasors: NDArray, positions_pu: NDArray) -> NDArray:
        """Apply the long-line equations, with a first-order correction for off-nominal frequency content.

        Args:
            phasors: (12,), from `FaultSegment.fit_phasors`.
            positions_pu: (positions,) fractions of the line length from this terminal.

        Returns:
            (voltage and current, sequences, positions) phasors.
        """
        series_ohm, shunt_siemens = self.series_ohm, self.shunt_siemens
        propagation = np.sqrt(series_ohm * shunt_siemens) * positions_pu
        surge_ohm = np.sqrt(series_ohm / shunt_siemens)
        voltage, current, *derivatives = self.segment.compute_sequence_components(phasors)[..., None]
        cosh, sinh = np.cosh(propagation), np.sinh(propagation)
        line_voltage = voltage * cosh - current * surge_ohm * sinh
        off_nominal_v, off_nominal_i = derivatives[0] / 1j - voltage, derivatives[1] / 1j - current
        line_voltage += 1j * propagation.imag * (off_nominal_v * sinh - off_nominal_i * surge_ohm * cosh)
        return np.array([line_voltage, current * cosh - voltage / surge_ohm * sinh])

    def fit_fault_spans(self, cycles: float) -> list[NDArray]:
        """Return the best (12,) phasors of the fault's first `cycles`, then those of its start and its end.

        Raises:
            DistanceUnavailableError: The measurement is too short, incomplete or implausible.
        """
        segment = self.segment
        if cycles < _MIN_FAULT_CYCLES:
            raise DistanceUnavailableError(f"the fault was steady for only {cycles:.2f} cycles (minimum 1)")
        if np.isnan(segment.fault_phasors).any():
            name = ("Va", "Vb", "Vc", "Ia", "Ib", "Ic")[np.isnan(segment.fault_phasors).argmax() % 6]
            raise DistanceUnavailableError(f"fault location needs all six channels, but {name} is missing")
        change_v, change_a = abs(segment.fault_phasors - segment.prefault_phasors)[:6].reshape(2, 3).max(1)
        if change_v < _MIN_SOURCE_IMPEDANCE_PU * change_a * abs(self.line.z1_ohm):
            changes = f"the voltages changed by only {change_v:.0f} V for {change_a:.0f} A of fault current"
            raise DistanceUnavailableError(f"{changes}; they may be from another bus")
        length = min(_MAX_SPAN_CYCLES, max(cycles - _SPAN_OFFSET_CYCLES, _MIN_FAULT_CYCLES))
        starts = np.clip([_EARLY_SPAN_START_CYCLES, cycles - length], 0, cycles - length)
        spans = [segment.fit_settled_phasors(cycles)]
        spans += [segment.fit_phasors(start, start + length) for start in starts]
        return [phasors for phasors in spans if np.isfinite(phasors).all()]
