"""A three-phase line between two sources, as a linear state-space model.

    source - bus A - recorder A - section - fault node - section - recorder B - bus B - source

Both sections are pi models with coupled phases. Time is in radians of the system frequency, so inductances
are reactances and capacitances are susceptances. Voltages are in kV and currents in kA. The first axis of
every array, of length n, indexes the cases.

The state vector holds the node voltages, the branch currents, the series capacitor voltages, the cosine and
sine that drive the sources, and an injected current.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

BUS_A, ON_LINE, BUS_B = range(3)  # nodes
BREAKERS, ARC = slice(0, 2), 2  # switches

NODE_VOLTAGES, BRANCH_CURRENTS, CAPACITOR_VOLTAGES = slice(0, 9), slice(9, 21), slice(21, 27)
OSCILLATOR, INJECTION, STATE_COUNT = slice(27, 29), slice(29, 32), 32

# Voltage drop of each branch (source A, section A, section B, source B) in terms of the node voltages.
_INCIDENCE = np.kron([[-1, 0, 0], [1, -1, 0], [0, -1, 1], [0, 0, -1]], np.eye(3))
_SOURCE_ROWS, _BUS_ROWS = [0, 1, 2, 9, 10, 11], [0, 1, 2, 6, 7, 8]  # of the branches; of the nodes
_PHASE_SHIFTS = np.exp(-2j * np.pi / 3 * np.arange(3))
# Each branch has a parallel resistance of this multiple of its impedance. Like the skin effect, it damps
# the kilohertz oscillations that a lumped model would sustain for many cycles.
_DAMPING_RATIO = 100.0


class ArrayBatch:
    """Base of the dataclasses whose fields are arrays with a common first axis; indexing selects rows."""

    def __getitem__(self, rows: NDArray | slice | int) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    def __setitem__(self, rows: NDArray, batch: Self) -> None:
        for name, values in vars(self).items():
            values[rows] = getattr(batch, name)


@dataclass(frozen=True)
class LineCircuit(ArrayBatch):
    """A line and the networks at its terminals. Fields are (n,), or (n, 2) for terminals A and B.

    Attributes:
        z1_ohm: Positive-sequence series impedance of the line.
        z0_ohm: Zero-sequence series impedance of the line.
        b1_siemens: Positive-sequence shunt susceptance of the line.
        b0_siemens: Zero-sequence shunt susceptance of the line.
        series_capacitor_ohm: (n, 2) reactance between the source and the bus; 0 for none.
        source_kv: (n, 2) complex line-to-line RMS voltage.
        source_z1_ohm: (n, 2) positive-sequence source impedance.
        source_z0_ohm: (n, 2) zero-sequence source impedance, including 3 times the grounding impedance.
        bus_b_siemens: (n, 2) susceptance to ground of the other lines at the bus.
        load_siemens: (n, 2) ungrounded load.
        line_side_vt: (n, 2) whether an open breaker separates the voltage transformer from the bus.
    """

    z1_ohm: NDArray
    z0_ohm: NDArray
    b1_siemens: NDArray
    b0_siemens: NDArray
    series_capacitor_ohm: NDArray
    source_kv: NDArray
    source_z1_ohm: NDArray
    source_z0_ohm: NDArray
    bus_b_siemens: NDArray
    load_siemens: NDArray
    line_side_vt: NDArray

    @property
    def is_solidly_grounded(self) -> NDArray:
        """(n,): whether both sources have a Z0/Z1 ratio under 5."""
        return (abs(self.source_z0_ohm / self.source_z1_ohm) < 5).all(1)


@dataclass(frozen=True)
class CircuitEvent(ArrayBatch):
    """The event at time zero. Switch fields are (n, 3, 3): breaker A, breaker B and the arc, by phase.

    Attributes:
        angle_rad: Point on wave at time zero, added to the source angles.
        node: Location of the arc, load, capacitor or transformer.
        position_pu: Distance of the fault node from A, as a fraction of the line length.
        closed_before: Switch states before time zero.
        closed_after: Switch states just after time zero.
        trip_cycles: Each switch opens at its first current zero after this time.
        close_cycles: Time at which a switch closes. It trips again after the same delay if the arc persists.
        arc_ohm: Resistance from each faulted phase to their common point.
        ground_ohm: Resistance from that point to ground; inf for none.
        growth_cycles: Time for the conductance to ground to reach its final value.
        flow_step_rad: Angle step of source B, as when a distant line is switched.
        load_step_siemens: Added load.
        capacitor_siemens: Added shunt capacitor.
        saturated_ohm: Saturated reactance of a transformer being energized; inf for none.
        residual_flux_pu: (n, 3) residual flux of that transformer.
        knee_flux_pu: Its saturation flux; 0 models a reactor or a motor at standstill.
    """

    angle_rad: NDArray
    node: NDArray
    position_pu: NDArray
    closed_before: NDArray
    closed_after: NDArray
    trip_cycles: NDArray
    close_cycles: NDArray
    arc_ohm: NDArray
    ground_ohm: NDArray
    growth_cycles: NDArray
    flow_step_rad: NDArray
    load_step_siemens: NDArray
    capacitor_siemens: NDArray
    saturated_ohm: NDArray
    residual_flux_pu: NDArray
    knee_flux_pu: NDArray

    @classmethod
    def create_steady_state(cls, count: int) -> Self:
        """Return `count` cases without a disturbance, for the caller to modify."""
        closed = np.tile(np.array([True, True, False])[:, None], (count, 1, 3))
        return cls(
            angle_rad=np.zeros(count),
            node=np.full(count, ON_LINE),
            position_pu=np.full(count, 0.5),
            closed_before=closed,
            closed_after=closed.copy(),
            trip_cycles=np.full((count, 3, 3), np.inf),
            close_cycles=np.full((count, 3, 3), np.inf),
            arc_ohm=np.ones(count),
            ground_ohm=np.full(count, np.inf),
            growth_cycles=np.zeros(count),
            flow_step_rad=np.zeros(count),
            load_step_siemens=np.zeros(count),
            capacitor_siemens=np.zeros(count),
            saturated_ohm=np.full(count, np.inf),
            residual_flux_pu=np.zeros((count, 3)),
            knee_flux_pu=np.full(count, 1.2),
        )

    def set_breaker(self, row: int, terminal: int, closed: NDArray | bool) -> None:
        """Set a breaker's state both before and just after time zero.

        Args:
            row: Index of the case.
            terminal: 0 for A, 1 for B.
            closed: The state of all poles, or a (3,) mask.
        """
        self.closed_before[row, terminal] = closed
        self.closed_after[row, terminal] = closed


def _build_phase_matrix(positive: NDArray, zero: NDArray | float) -> NDArray:
    """Return the (..., 3, 3) phase matrices of transposed conductors from their sequence values."""
    return positive[..., None, None] * np.eye(3) + ((zero - positive) / 3)[..., None, None]


def _build_block_diagonal(blocks: NDArray) -> NDArray:
    count, size = blocks.shape[:2]
    return np.einsum("nbij,bc->nbicj", blocks, np.eye(size)).reshape(count, 3 * size, 3 * size)


def _split_branches(source_ohm: NDArray, line_ohm: NDArray, position_pu: NDArray) -> tuple[NDArray, NDArray]:
    """Return (n, 4) series impedances and damping conductances that in parallel equal each branch."""
    section_ohm = line_ohm * position_pu
    impedance = np.stack([source_ohm[:, 0], section_ohm, line_ohm - section_ohm, source_ohm[:, 1]], 1)
    damping = np.minimum(1 / (_DAMPING_RATIO * abs(impedance)), (1 / impedance).real / 2)
    return 1 / (1 / impedance - damping), damping


def _build_branch_matrices(line: LineCircuit, event: CircuitEvent, closed: NDArray) -> list[NDArray]:
    """Return the (n, 12, 12) resistance, inverse reactance and damping conductance."""
    z1, g1 = _split_branches(line.source_z1_ohm, line.z1_ohm, event.position_pu)
    z0, g0 = _split_branches(line.source_z0_ohm, line.z0_ohm, event.position_pu)
    connected = np.ones((len(closed), 4, 3))
    connected[:, 1:3] = closed[:, BREAKERS]
    mask = connected[..., None] * connected[..., None, :]
    reactance = _build_phase_matrix(z1.imag, z0.imag) * mask + np.eye(3) * (1 - connected[..., None])
    resistance = _build_phase_matrix(z1.real, z0.real)
    damping = _build_phase_matrix(g1, g0) * mask
    return list(map(_build_block_diagonal, (resistance, np.linalg.inv(reactance) * mask, damping)))


def _build_line_susceptance(line: LineCircuit, event: CircuitEvent) -> NDArray:
    """Return the (n, 3 nodes, 3, 3) shunt susceptance of the pi sections."""
    fractions = np.stack([event.position_pu, np.ones_like(event.position_pu), 1 - event.position_pu], 1) / 2
    return fractions[..., None, None] * _build_phase_matrix(line.b1_siemens, line.b0_siemens)[:, None]


def build_node_susceptance(line: LineCircuit, event: CircuitEvent, *, after_event: bool) -> NDArray:
    """Return the (n, 9, 9) shunt susceptance matrix of the nodes.

    Args:
        line: The circuits.
        event: Their events.
        after_event: Whether the event's capacitor is connected.
    """
    buses = np.insert(line.bus_b_siemens, ON_LINE, 0.0, axis=1)
    capacitor = np.eye(3)[event.node] * (event.capacitor_siemens * after_event)[:, None]
    blocks = _build_line_susceptance(line, event) + _build_phase_matrix(buses + capacitor, buses)
    return _build_block_diagonal(blocks)


def _build_arc_conductance(event: CircuitEvent, is_arcing: NDArray) -> NDArray:
    phase_siemens = is_arcing / event.arc_ohm[:, None]
    total_siemens = np.maximum(phase_siemens.sum(1) + 1 / event.ground_ohm, 1e-300)
    return phase_siemens[..., None] * (np.eye(3) - (phase_siemens / total_siemens[:, None])[:, None])


def build_state_space(line: LineCircuit, event: CircuitEvent, closed: NDArray, *, after_event: bool) -> tuple:
    """Build the state-space matrices for one set of switch states.

    Args:
        line: The circuits.
        event: Their events.
        closed: (n, 3, 3) switch states.
        after_event: Whether the event's load, capacitor and angle step apply.

    Returns:
        The (n, STATE_COUNT, STATE_COUNT) state matrix and the (n, 15, STATE_COUNT) output matrix. The
        outputs are three phases each of: voltage A, voltage B, the currents into the line at A and at B,
        and the arc current.
    """
    count, identity = len(closed), np.eye(STATE_COUNT)
    resistance, inverse_reactance, damping = _build_branch_matrices(line, event, closed)
    voltages, currents = identity[NODE_VOLTAGES], identity[BRANCH_CURRENTS]

    drops = np.tile(_INCIDENCE @ voltages, (count, 1, 1))
    drops[:, _SOURCE_ROWS] -= identity[CAPACITOR_VOLTAGES]
    emf = np.sqrt(2 / 3) * line.source_kv[..., None] * _PHASE_SHIFTS
    emf[:, 1] *= np.exp(1j * event.flow_step_rad * after_event)[:, None]
    drops[:, _SOURCE_ROWS, OSCILLATOR] = np.stack([emf.real, -emf.imag], -1).reshape(count, 6, 2)
    flows = currents + damping @ drops

    event_node = np.eye(3)[event.node]
    node_selector = np.kron(event_node[:, None], np.eye(3))  # (n, 3, 9)
    arc_currents = _build_arc_conductance(event, closed[:, ARC]) @ node_selector @ voltages
    loads = np.insert(line.load_siemens, ON_LINE, 0.0, axis=1)
    loads += event_node * (event.load_step_siemens * after_event)[:, None]
    outflows = _INCIDENCE.T @ flows + _build_block_diagonal(_build_phase_matrix(loads, 0.0)) @ voltages
    outflows += node_selector.mT @ (arc_currents + identity[INJECTION])

    system = np.zeros((count, STATE_COUNT, STATE_COUNT))
    susceptance = build_node_susceptance(line, event, after_event=after_event)
    system[:, NODE_VOLTAGES] = -np.linalg.solve(susceptance, outflows)
    system[:, BRANCH_CURRENTS] = inverse_reactance @ (drops - resistance @ currents)
    system[:, CAPACITOR_VOLTAGES] = line.series_capacitor_ohm.repeat(3, 1)[..., None] * flows[:, _SOURCE_ROWS]
    system[:, OSCILLATOR, OSCILLATOR] = [[0, -1], [1, 0]]

    charging = _build_block_diagonal(_build_line_susceptance(line, event)) @ system[:, NODE_VOLTAGES]
    ct_currents = (flows[:, 3:9] + charging[:, _BUS_ROWS]) * closed[:, BREAKERS].reshape(count, 6, 1)
    is_vt_isolated = (line.line_side_vt[..., None] & ~closed[:, BREAKERS]).reshape(count, 6, 1)
    vt_voltages = np.where(is_vt_isolated, np.tile(voltages[3:6], (2, 1)), voltages[_BUS_ROWS])
    return system, np.concatenate([vt_voltages, ct_currents, arc_currents], 1)
