"""Time-domain solution of the line circuit; exact between switching operations."""

from dataclasses import replace

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gridfd.grid.simulation import circuit
from gridfd.grid.simulation.circuit import ARC, BREAKERS, INJECTION, NODE_VOLTAGES, CircuitEvent, LineCircuit

STEPS_PER_CYCLE = 128
STEP_RAD = 2 * np.pi / STEPS_PER_CYCLE
_GROWTH_STEPS = STEPS_PER_CYCLE // 2  # update interval of a growing fault's conductance
_BLOCK_STEPS = 128  # steps computed at once; a power of two
_RECORDED_OUTPUTS = [0, 1, 2, 6, 7, 8, 3, 4, 5, 9, 10, 11]  # ordered by terminal
_FLUX_DECAY_RAD = 200  # time constant of a transformer's flux offset


def simulate_transients(
    line: LineCircuit, event: CircuitEvent, cycles_before: int, cycles_after: int
) -> NDArray:
    """Simulate each case from its steady state, with `STEPS_PER_CYCLE` steps per cycle.

    Args:
        line: The circuits.
        event: Their events.
        cycles_before: Duration before the event.
        cycles_after: Duration after the event.

    Returns:
        (n, 2 terminals, Va Vb Vc Ia Ib Ic, steps) in kV and kA; currents flow into the line.
    """
    system, outputs = circuit.build_state_space(line, event, event.closed_before, after_event=False)
    phasors = _solve_steady_state(system) * np.exp(1j * event.angle_rad)[:, None]
    carrier = np.exp(1j * STEP_RAD * np.arange(-cycles_before * STEPS_PER_CYCLE, 1))
    padded_steps = cycles_after * STEPS_PER_CYCLE + _BLOCK_STEPS
    signals = np.empty((len(phasors), 12, len(carrier) + padded_steps))
    recorded = np.matvec(outputs[:, _RECORDED_OUTPUTS], phasors)
    components = np.stack([recorded.real, -recorded.imag], -1)
    np.matmul(components, [carrier.real, carrier.imag], out=signals[..., : len(carrier)])

    state = phasors.real.copy()
    # Charge is conserved when a capacitor is switched in.
    charge = circuit.build_node_susceptance(line, event, after_event=False) @ state[:, NODE_VOLTAGES, None]
    susceptance = circuit.build_node_susceptance(line, event, after_event=True)
    state[:, NODE_VOLTAGES] = np.linalg.solve(susceptance, charge)[..., 0]
    inrush = _compute_inrush(line, event, phasors, padded_steps)
    _integrate_event(line, event, state, inrush, signals[..., len(carrier) :])
    return signals[..., :-_BLOCK_STEPS].reshape(len(state), 2, 6, -1)


def _solve_steady_state(system: NDArray) -> NDArray:
    """Return the (n, states) phasors."""
    size = circuit.OSCILLATOR.start
    phasors = np.zeros(system.shape[:2], complex)
    phasors[:, circuit.OSCILLATOR] = [1, -1j]
    excitation = system[:, :size] @ phasors[..., None]
    phasors[:, :size] = np.linalg.solve(1j * np.eye(size) - system[:, :size, :size], excitation)[..., 0]
    return phasors


def _compute_inrush(line: LineCircuit, event: CircuitEvent, phasors: NDArray, step_count: int) -> NDArray:
    """Return the (n, 3, steps) magnetizing current of a transformer energized at time zero.

    A de-energized line is energized from bus A. Neutral current flows only in a solidly grounded network.
    """
    inrush = np.zeros((len(phasors), 3, step_count))
    rows = np.flatnonzero(np.isfinite(event.saturated_ohm))
    line, event = line[rows], event[rows]
    node = np.where(event.closed_before[:, BREAKERS].any((1, 2)), event.node, circuit.BUS_A)
    voltage = phasors[rows[:, None], 3 * node[:, None] + np.arange(3)]
    angles_rad = STEP_RAD * np.arange(step_count)[:, None, None]
    voltage_pu = voltage / abs(voltage)
    offset_pu = (event.residual_flux_pu - voltage_pu.imag) * np.exp(-angles_rad / _FLUX_DECAY_RAD)
    flux_pu = (voltage_pu * np.exp(1j * angles_rad)).imag + offset_pu
    knee_pu = event.knee_flux_pu[:, None]
    current = (flux_pu - flux_pu.clip(-knee_pu, knee_pu)) * abs(voltage) / event.saturated_ohm[:, None]
    current -= current.mean(-1, keepdims=True) * ~line.is_solidly_grounded[:, None]
    inrush[rows] = np.moveaxis(current, 0, -1)
    return inrush


def _discretize_circuit(line: LineCircuit, event: CircuitEvent, closed: NDArray, steps: NDArray) -> tuple:
    """Return the (n, states, states) one-step transition matrix and the output matrix at (n,) `steps`."""
    resistance_factor = np.maximum(event.growth_cycles * STEPS_PER_CYCLE / (steps + _GROWTH_STEPS), 1)
    event = replace(event, ground_ohm=event.ground_ohm * resistance_factor)
    system, outputs = circuit.build_state_space(line, event, closed, after_event=True)
    return torch.linalg.matrix_exp(torch.from_numpy(system * STEP_RAD)).numpy(), outputs


def _propagate_block(transition: NDArray, state: NDArray, injection: NDArray) -> NDArray:
    """Return the next (n, states, _BLOCK_STEPS) states for (n, 3, _BLOCK_STEPS) injected currents.

    Each squaring of the transition matrix doubles the number of known steps. The matrix holds the injected
    current constant, so the response to each change of that current is superimposed.
    """
    state[:, INJECTION] = injection[..., 0]
    states = np.empty((*state.shape, _BLOCK_STEPS))
    states[..., 0] = np.matvec(transition, state)
    driven = np.flatnonzero(injection.any((1, 2)))
    injection_changes = np.diff(injection[driven], prepend=injection[driven, :, :1])
    responses = transition[driven, :, INJECTION] @ injection_changes
    for length in 2 ** np.arange(_BLOCK_STEPS.bit_length() - 1):
        transition = transition @ transition if length > 1 else transition
        np.matmul(transition, states[..., :length], out=states[..., length : 2 * length])
        responses[..., length:] += transition[driven] @ responses[..., :-length]
    states[driven] += responses
    return states


def _integrate_event(
    line: LineCircuit, event: CircuitEvent, state: NDArray, inrush: NDArray, signals: NDArray
) -> None:
    """Fill the (n, 12, steps + _BLOCK_STEPS) `signals` after the event.

    Each case has a separate clock. An iteration advances it to its next switching operation, or by one
    block, so one batched call discretizes all the circuits that changed, at whatever time.
    """
    step_count = signals.shape[-1] - _BLOCK_STEPS
    clock = np.zeros(len(state), int)
    signal_blocks = sliding_window_view(signals, _BLOCK_STEPS, -1, writeable=True)
    inrush_blocks = sliding_window_view(inrush, _BLOCK_STEPS, -1)
    closed = event.closed_after.copy()
    transition, outputs = _discretize_circuit(line, event, closed, clock)
    trip_steps = event.trip_cycles * STEPS_PER_CYCLE
    close_steps = np.round(event.close_cycles * STEPS_PER_CYCLE)
    last_currents = np.full(closed.shape, np.nan)
    while len(rows := np.flatnonzero(clock < step_count)):
        start = clock[rows]
        state[:, circuit.BRANCH_CURRENTS][:, 3:9] *= closed[:, BREAKERS].reshape(-1, 6)
        states = _propagate_block(transition[rows], state[rows], inrush_blocks[rows, :, start])
        values = outputs[rows] @ states
        signal_blocks[rows, :, start] = values[:, _RECORDED_OUTPUTS]

        currents = values[:, 6:].reshape(-1, 3, 3, _BLOCK_STEPS)
        now = start[:, None, None]
        until_trip = np.where(closed[rows], trip_steps[rows] - now, np.inf)
        until_open = _find_current_zeros(currents, last_currents[rows], until_trip)
        until_close = np.where(close_steps[rows] >= now, close_steps[rows] - now, np.inf)
        until_growth = -start % _GROWTH_STEPS
        until_growth[start + until_growth >= event.growth_cycles[rows] * STEPS_PER_CYCLE] = _BLOCK_STEPS
        until_change = np.minimum(np.minimum(until_open, until_close).min((1, 2)), until_growth).astype(int)
        last = np.minimum(until_change, _BLOCK_STEPS - 1)

        is_opening, is_closing = until_open == last[:, None, None], until_close == last[:, None, None]
        closed[rows] = closed[rows] & ~is_opening | is_closing
        is_arcing = closed[rows, ARC].any(1)[:, None, None]
        retrip_steps = np.where(is_arcing, trip_steps[rows] + close_steps[rows], np.inf)
        trip_steps[rows] = np.where(is_closing, retrip_steps, trip_steps[rows])
        last_currents[rows] = np.where(is_closing, np.nan, currents[np.arange(len(rows)), ..., last])
        state[rows] = states[np.arange(len(rows)), :, last]
        clock[rows] = start + last + 1
        changed = rows[(until_change < _BLOCK_STEPS) & (clock[rows] < step_count)]
        if len(changed):
            circuits = line[changed], event[changed], closed[changed]
            transition[changed], outputs[changed] = _discretize_circuit(*circuits, clock[changed] - 1)


def _find_current_zeros(currents: NDArray, last_currents: NDArray, earliest: NDArray) -> NDArray:
    """Return the first zero crossing of (..., _BLOCK_STEPS) currents from `earliest`, or `_BLOCK_STEPS`."""
    is_tripped = earliest < _BLOCK_STEPS
    steps = np.full(earliest.shape, _BLOCK_STEPS)
    history = np.column_stack([last_currents[is_tripped], currents[is_tripped]])
    is_crossing = history[:, 1:] * history[:, :-1] <= 0
    is_crossing &= np.arange(_BLOCK_STEPS) >= earliest[is_tripped, None]
    steps[is_tripped] = np.where(is_crossing.any(1), is_crossing.argmax(1), _BLOCK_STEPS)
    return steps
