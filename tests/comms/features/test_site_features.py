import networkx as nx
import numpy as np
import pytest

from gridfd.comms.alarms import Alarm, AlarmLog, CommFault
from gridfd.comms.features.site_features import compute_fault_state_image, compute_site_features
from gridfd.comms.simulation.network import sample_network
from gridfd.comms.simulation.simulator import AlarmSimulator
from gridfd.comms.simulation.topologies import sample_topology
from tests.comms.ring_network import build_ring_network


@pytest.mark.parametrize("seed", range(10))
def test_compute_site_features_is_equivariant_to_site_and_row_order(seed):
    rng = np.random.default_rng(seed)
    network = sample_network(sample_topology("train", 12, 40, rng), rng)
    assert nx.is_connected(network.graph)
    simulator = AlarmSimulator(loss=0.1, chatter=0.4, clock_skew_s=5, background=3, masking=True)
    log = simulator.simulate_log(network, CommFault(seed % 5), 3, [], rng)
    site_order, row_order = rng.permutation(len(network.graph)), rng.permutation(len(log.site))
    renumbered_sites = np.argsort(site_order)[log.site]
    permuted_log = AlarmLog(log.time_s[row_order], renumbered_sites[row_order], log.alarm[row_order])

    actual = compute_site_features([permuted_log], network.adjacency[np.ix_(site_order, site_order)])

    expected = compute_site_features([log], network.adjacency)[:, site_order]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_compute_fault_state_image_writes_alarm_code_in_neighbor_rows():
    log = AlarmLog(np.array([5.0, 6.0]), np.array([2, 4]), np.array([Alarm.BD_STATUS, Alarm.TU_AIS]))
    image = compute_fault_state_image(log, build_ring_network().adjacency)
    assert image.shape == (30, 30)
    assert np.argwhere(image).tolist() == [[1, 2], [3, 2], [3, 4], [5, 4], [6, 2]]
    assert 1 > image[1, 2] > image[3, 4]
