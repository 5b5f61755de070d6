import numpy as np

from gridfd.comms.alarms import Alarm, CommFault
from gridfd.comms.simulation.propagation import propagate_fault
from tests.comms.ring_network import build_ring_network


def sample_alarm_sets(fault, root, masking=True):
    """Return the distinct alarm sets of `fault`, as strings, without the alarms that are raised at random."""
    network, rng = build_ring_network(), np.random.default_rng(0)
    random_alarms = (Alarm.POWER_ABNORMAL, Alarm.HP_RDI)
    alarm_sets = set()
    for _ in range(200):
        raised = propagate_fault(network, fault, root, rng, masking=masking)
        names = [f"{site}:{alarm.name}" for site, alarm in raised if alarm not in random_alarms]
        alarm_sets.add(" ".join(sorted(names)))
    return alarm_sets


def test_propagate_fault_power_loss_affects_only_spur_and_service_path():
    assert sample_alarm_sets(CommFault.POWER_LOSS, 2) == {
        "0:AU_AIS 0:TU_AIS 1:R_LOS 2:NE_COMMU_BREAK 2:NE_NOT_LOGIN 3:R_LOS 4:AU_AIS 4:TU_AIS "
        "6:NE_COMMU_BREAK 6:NE_NOT_LOGIN"
    }


def test_propagate_fault_missing_board_interrupts_only_its_services():
    assert sample_alarm_sets(CommFault.BOARD_MISSING, 4) == {
        "0:AU_AIS 0:TU_AIS 1:AU_AIS 2:AU_AIS 3:R_LOS 4:BD_STATUS 4:TU_AIS",  # line board connected to 3
        "4:BD_STATUS 5:R_LOS",  # line board connected to 5
        "0:TU_AIS 4:BD_STATUS",  # Ethernet board
        "0:LP_UNEQ 4:BD_STATUS",
        "4:BD_STATUS",  # idle tributary board
    }


def test_propagate_fault_ethernet_port_passes_through_to_far_end():
    assert sample_alarm_sets(CommFault.ETHERNET_PORT, 0) == {"0:ETH_LOS 4:LPT_RFI"}


def test_propagate_fault_without_fault_raises_no_alarms():
    assert sample_alarm_sets(CommFault.NONE, 0) == {""}


def test_propagate_fault_without_masking_raises_lower_priority_alarms():
    alarm_sets = sample_alarm_sets(CommFault.BOARD_MISSING, 6, masking=False)
    assert "2:AU_AIS 2:MS_AIS 2:R_LOF 2:R_LOS 6:BD_STATUS" in alarm_sets
