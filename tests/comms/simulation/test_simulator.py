import numpy as np
import pytest

from gridfd.comms.alarms import CommFault
from gridfd.comms.simulation.simulator import AlarmSimulator
from tests.comms.ring_network import build_ring_network

NOISELESS = {"loss": 0, "chatter": 0, "clock_skew_s": 0, "background": 0, "masking": True}


@pytest.mark.parametrize(
    ("overrides", "expected_count"), [({}, 1), ({"loss": 0.1}, 0.9), ({"chatter": 0.38}, 1 / 0.62)]
)
def test_simulate_log_applies_loss_and_chatter_rates(overrides, expected_count):
    simulator = AlarmSimulator(**NOISELESS | overrides)
    network, rng = build_ring_network(), np.random.default_rng(0)
    logs = [simulator.simulate_log(network, CommFault.ETHERNET_PORT, 5, [], rng) for _ in range(3000)]
    assert np.mean([len(log.alarm) for log in logs]) == pytest.approx(expected_count, rel=0.03)
