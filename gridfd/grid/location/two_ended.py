"""Two-ended fault location from unsynchronized records."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.analysis.signals import MIN_DIVISOR
from gridfd.grid.location import terminal
from gridfd.grid.location.terminal import SEARCH_GRID_PU, TerminalMeasurement

_DIFFERENTIAL_PICKUP_PU = 0.25  # of the local current; less indicates an external fault
_MIN_SEQUENCE_DROP_PU = 0.05  # of the largest; a sequence with a smaller voltage drop is only noise


class TwoEndedLocator:
    """Locates a fault from both terminals, aligned by the pre-fault voltage instead of their clocks.

    Args:
        local: The terminal from which distances are measured.
        remote: The other terminal.

    Attributes:
        alignment: Complex factor that refers the remote phasors to the local time base.
    """

    def __init__(self, local: TerminalMeasurement, remote: TerminalMeasurement) -> None:
        self.local, self.remote = local, remote
        self.alignment = local.prefault_midpoint[0] / remote.prefault_midpoint[0]
        has_v0 = local.segment.has_zero_sequence_voltage and remote.segment.has_zero_sequence_voltage
        self._sequences = [0, 1, 2] if has_v0 else [1, 2]

    @cached_property
    def _spans(self) -> list[tuple[NDArray, NDArray]]:
        cycles = min(self.local.segment.steady_cycles, self.remote.segment.steady_cycles)
        local, remote = self.local.fit_fault_spans(cycles), self.remote.fit_fault_spans(cycles)
        return list(zip(local, remote, strict=False))

    def _propagate_totals(self, local: NDArray, remote: NDArray, positions_pu: NDArray) -> tuple:
        remote_profile = self.alignment * self.remote.propagate_phasors(remote, 1 - positions_pu)
        return self.local.propagate_phasors(local, positions_pu), remote_profile

    def _propagate_increments(self, positions_pu: NDArray | float, span: int = 0) -> tuple:
        """Return each terminal's (voltage and current, sequences, positions) incremental phasors."""
        local = self._spans[span][0] - self.local.segment.prefault_phasors
        remote = self._spans[span][1] - self.remote.segment.prefault_phasors
        return self._propagate_totals(local, remote, np.atleast_1d(positions_pu))

    def _solve_distance(self, sequences: list[int], span: int = 0) -> float:
        """Find where both terminals give the same incremental voltage; independent of fault resistance."""
        local, remote = self._propagate_increments(SEARCH_GRID_PU, span)
        mismatch = (abs(local[0] - remote[0])[sequences] ** 2).sum(0)
        around_minimum = int(mismatch[1:-1].argmin()) + np.arange(3)
        quadratic, linear, _ = np.polyfit(SEARCH_GRID_PU[around_minimum], mismatch[around_minimum], 2)
        return float(np.clip(-linear / (2 * quadratic), SEARCH_GRID_PU[0], SEARCH_GRID_PU[-1]))

    def _compute_differential_pu(self) -> float:
        """Return the incremental current into the line from both terminals, relative to the local one."""
        local_i, remote_i = (profile[1, 1:, 0] for profile in self._propagate_increments(0.5))
        return float(np.linalg.norm(local_i + remote_i)) / max(float(np.linalg.norm(local_i)), MIN_DIVISOR)

    def compute_fault_residual(self) -> float:
        """Return how inconsistent the two measurements are with one fault, per unit of pre-fault voltage.

        This is the part of the fault voltage in quadrature with the fault current. For an external fault,
        or without zero-sequence voltages, it is the mismatch of the incremental voltages.

        Raises:
            DistanceUnavailableError: A measurement is too short, incomplete or implausible.
        """
        prefault_v = abs(self.local.prefault_midpoint[0])
        is_external = self._compute_differential_pu() < _DIFFERENTIAL_PICKUP_PU
        distance_pu = 0.5 if is_external else self._solve_distance(self._sequences)
        if is_external or 0 not in self._sequences:
            local, remote = self._propagate_increments(distance_pu)
            return float(np.linalg.norm((local - remote)[0, 1:]) / prefault_v)
        profiles = self._propagate_totals(*self._spans[0], np.array([distance_pu]))
        local, remote = (self.local.loop_weights @ profile[..., 0].T for profile in profiles)
        reference = np.exp(-1j * np.angle(local[1] + remote[1]))
        return float(max(abs((local[0] * reference).imag), abs((remote[0] * reference).imag)) / prefault_v)

    def estimate_distance(self) -> terminal.DistanceEstimate:
        """Return the distance from the local terminal.

        The range covers other cycles and each sequence separately. The sequences differ on a real line:
        incomplete transposition biases the positive and negative ones, and a parallel line the zero one.

        Raises:
            DistanceUnavailableError: The fault is external, or the measurements allow no reliable estimate.
        """
        differential_pu = self._compute_differential_pu()
        if differential_pu < _DIFFERENTIAL_PICKUP_PU:
            cause = f"the differential current is {differential_pu:.0%} of the local current"
            raise terminal.DistanceUnavailableError(f"the fault is not on this line: {cause}")
        distances_pu = [self._solve_distance(self._sequences, span) for span in range(len(self._spans))]
        local, remote = self._propagate_increments(distances_pu[0])
        drops_v = abs(self.local.series_ohm * (local[1] + remote[1]))[:, 0]
        for sequence in self._sequences:
            if drops_v[sequence] > _MIN_SEQUENCE_DROP_PU * drops_v.max():
                distances_pu.append(self._solve_distance([sequence]))
        return terminal.build_estimate(distances_pu[0], distances_pu[1:])
