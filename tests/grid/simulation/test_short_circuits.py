"""The line simulator, compared with power-grid-model's short-circuit calculation."""

import numpy as np
import pytest
from power_grid_model import FaultPhase, FaultType, PowerGridModel, initialize_array

from gridfd.grid.faults import LABELS
from gridfd.grid.simulation.circuit import ARC, BUS_A, ON_LINE, CircuitEvent, LineCircuit
from gridfd.grid.simulation.transient import STEPS_PER_CYCLE, simulate_transients

VOLTAGE_KV, POSITION_PU, FAULT_OHM, OMEGA_RAD_PER_S = 220.0, 0.3, 8.0, 2 * np.pi * 50
Z1_OHM, Z0_OHM, B1_SIEMENS, B0_SIEMENS = 4 + 38j, 25 + 120j, 3.0e-4, 1.9e-4
SOURCE_Z1_OHM, SOURCE_ANGLES_RAD = np.array([2 + 20j, 6 + 45j]), np.array([0.0, -0.2])
SOURCE_Z0_RATIOS = {"solid": [1.5, 0.8], "one end": [1.5, 1e5], "ungrounded": [1e5, 1e5]}
# By the number of faulted phases, and whether ground is involved.
REFERENCE_FAULT_TYPES = {
    (1, True): FaultType.single_phase_to_ground,
    (2, False): FaultType.two_phase,
    (2, True): FaultType.two_phase_to_ground,
    (3, False): FaultType.three_phase,
}


def build_component_array(component, **columns):
    rows = initialize_array("input", component, len(columns["id"]))
    for name, values in columns.items():
        rows[name] = values
    return rows


def compute_reference_currents_ka(label, node, z0_ratios, capacitor_ohm=0.0):
    phases = label.removesuffix("G")
    lengths_pu = np.array([POSITION_PU, 1 - POSITION_PU])
    source_z1_ohm = SOURCE_Z1_OHM - 1j * capacitor_ohm
    network = {
        "node": build_component_array("node", id=[0, 1, 2], u_rated=VOLTAGE_KV * 1e3),
        "line": build_component_array(
            "line",
            id=[3, 4],
            from_node=[0, 2],
            to_node=1,
            from_status=1,
            to_status=1,
            r1=Z1_OHM.real * lengths_pu,
            x1=Z1_OHM.imag * lengths_pu,
            r0=Z0_OHM.real * lengths_pu,
            x0=Z0_OHM.imag * lengths_pu,
            c1=B1_SIEMENS * lengths_pu / OMEGA_RAD_PER_S,
            c0=B0_SIEMENS * lengths_pu / OMEGA_RAD_PER_S,
            tan1=0,
            tan0=0,
        ),
        "source": build_component_array(
            "source",
            id=[5, 6],
            node=[0, 2],
            status=1,
            u_ref=1,
            u_ref_angle=SOURCE_ANGLES_RAD,
            sk=(VOLTAGE_KV * 1e3) ** 2 / abs(source_z1_ohm),
            rx_ratio=source_z1_ohm.real / source_z1_ohm.imag,
            z01_ratio=z0_ratios,
        ),
        "fault": build_component_array(
            "fault",
            id=[7],
            status=1,
            fault_type=REFERENCE_FAULT_TYPES[len(phases), label.endswith("G")],
            fault_phase=FaultPhase[phases.lower()],
            fault_object=node,
            r_f=FAULT_OHM,
            x_f=0,
        ),
    }
    # The minimum voltage factor of a high-voltage network is 1.
    lines = PowerGridModel(network).calculate_short_circuit(short_circuit_voltage_scaling="minimum")["line"]
    return lines["i_from"] * np.exp(1j * lines["i_from_angle"]) / 1e3


def simulate_currents_ka(label, node, z0_ratios, capacitor_ohm=0.0):
    line = LineCircuit(
        z1_ohm=np.array([Z1_OHM]),
        z0_ohm=np.array([Z0_OHM]),
        b1_siemens=np.array([B1_SIEMENS]),
        b0_siemens=np.array([B0_SIEMENS]),
        series_capacitor_ohm=np.full((1, 2), capacitor_ohm),
        source_kv=VOLTAGE_KV * np.exp(1j * SOURCE_ANGLES_RAD)[None],
        source_z1_ohm=SOURCE_Z1_OHM[None],
        source_z0_ohm=(SOURCE_Z1_OHM * z0_ratios)[None],
        bus_b_siemens=np.zeros((1, 2)),
        load_siemens=np.zeros((1, 2)),
        line_side_vt=np.zeros((1, 2), bool),
    )
    event = CircuitEvent.create_steady_state(1)
    event.node[0], event.position_pu[0] = node, POSITION_PU
    event.closed_after[0, ARC] = [phase in label for phase in "ABC"]
    # The reference's fault resistance is to ground, between the two phases, or in each of the three.
    if label.endswith("G"):
        event.arc_ohm[0], event.ground_ohm[0] = 1e-3, FAULT_OHM
    else:
        event.arc_ohm[0] = FAULT_OHM / 2 if len(label) == 2 else FAULT_OHM
    last_cycle = simulate_transients(line, event, 1, 25)[0, :, 3:, -STEPS_PER_CYCLE - 1 : -1]
    return np.fft.rfft(last_cycle)[..., 1] * np.sqrt(2) / STEPS_PER_CYCLE


@pytest.mark.parametrize("label", LABELS[:-1])
@pytest.mark.parametrize("node", [ON_LINE, BUS_A], ids=["forward", "reverse"])
@pytest.mark.parametrize("grounding", SOURCE_Z0_RATIOS)
def test_steady_state_fault_currents_match_reference(label, node, grounding):
    case = label, node, SOURCE_Z0_RATIOS[grounding]
    np.testing.assert_allclose(simulate_currents_ka(*case), compute_reference_currents_ka(*case), rtol=1e-3)


@pytest.mark.parametrize("label", ["AG", "BC", "ABC"])
def test_series_capacitor_reduces_source_reactance(label):
    case = label, ON_LINE, [1.0, 1.0], 12.0
    np.testing.assert_allclose(simulate_currents_ka(*case), compute_reference_currents_ka(*case), rtol=1e-3)
