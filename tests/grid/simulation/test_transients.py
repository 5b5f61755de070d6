import numpy as np
import pytest

from gridfd.grid.simulation.circuit import ARC, BREAKERS, BUS_B, CircuitEvent, LineCircuit
from gridfd.grid.simulation.presets import draw_wide_scenarios
from gridfd.grid.simulation.transient import STEPS_PER_CYCLE, simulate_transients

SOURCE_OHM, LINE_OHM, PEAK_KV = 3 + 20j, 6 + 40j, np.sqrt(2 / 3) * 100


@pytest.fixture
def short_line():
    """An R-L circuit: two equal sources, and a line with negligible capacitance."""
    return LineCircuit(
        z1_ohm=np.array([LINE_OHM]),
        z0_ohm=np.array([LINE_OHM]),
        b1_siemens=np.array([1e-7]),
        b0_siemens=np.array([1e-7]),
        series_capacitor_ohm=np.zeros((1, 2)),
        source_kv=np.full((1, 2), 100 + 0j),
        source_z1_ohm=np.full((1, 2), SOURCE_OHM),
        source_z0_ohm=np.full((1, 2), SOURCE_OHM),
        bus_b_siemens=np.zeros((1, 2)),
        load_siemens=np.zeros((1, 2)),
        line_side_vt=np.zeros((1, 2), bool),
    )


def build_three_phase_fault(angle_rad):
    event = CircuitEvent.create_steady_state(1)
    event.angle_rad[0], event.arc_ohm[0] = angle_rad, 1e-4
    event.closed_after[0, ARC] = True
    return event


@pytest.mark.parametrize("angle_rad", [0.0, 1.0, np.pi / 2])
def test_fault_current_has_analytic_decaying_dc_offset(short_line, angle_rad):
    elapsed_rad = 2 * np.pi * np.arange(4 * STEPS_PER_CYCLE + 1) / STEPS_PER_CYCLE
    loop_ohm = SOURCE_OHM + LINE_OHM / 2
    initial_rad = angle_rad - np.angle(loop_ohm)
    offset_pu = np.cos(initial_rad) * np.exp(-elapsed_rad * loop_ohm.real / loop_ohm.imag)
    expected = PEAK_KV / abs(loop_ohm) * (np.cos(elapsed_rad + initial_rad) - offset_pu)
    signals = simulate_transients(short_line, build_three_phase_fault(angle_rad), 1, 4)
    # The branch damping makes the offset decay slightly slower than in a pure R-L loop.
    np.testing.assert_allclose(signals[0, 0, 3, STEPS_PER_CYCLE:], expected, atol=0.02 * abs(expected).max())


def test_breaker_opens_each_pole_at_current_zero(short_line):
    event = build_three_phase_fault(0.3)
    event.trip_cycles[0, BREAKERS] = 2
    for current in simulate_transients(short_line, event, 1, 4)[0, 0, 3:, STEPS_PER_CYCLE:]:
        last_conducting_step = np.flatnonzero(current)[-1]
        assert 2 * STEPS_PER_CYCLE <= last_conducting_step <= 3 * STEPS_PER_CYCLE
        assert abs(current[last_conducting_step]) < 0.06 * abs(current).max()


def test_waveforms_without_event_are_periodic():
    line = draw_wide_scenarios(6, 3, np.random.default_rng(0)).line
    signals = simulate_transients(line, CircuitEvent.create_steady_state(18), 1, 2)
    first_cycle, last_cycle = signals[..., :STEPS_PER_CYCLE], signals[..., -STEPS_PER_CYCLE - 1 : -1]
    assert (abs(last_cycle - first_cycle).max(-1) <= 1e-5 * abs(first_cycle).max(-1)).all()


def test_inrush_current_is_unipolar(short_line):
    event = CircuitEvent.create_steady_state(1)
    event.node[0], event.saturated_ohm[0], event.angle_rad[0] = BUS_B, 200, -np.pi / 2
    current = simulate_transients(short_line, event, 1, 2)[0, 0, 3]
    # Energized at a voltage zero, the flux peaks at 2 pu, 0.8 pu above the knee. Source A supplies 1/4.
    assert current.max() == pytest.approx(0.8 * PEAK_KV / 200 / 4, rel=0.15)
    assert current.min() > -0.3 * current.max()
