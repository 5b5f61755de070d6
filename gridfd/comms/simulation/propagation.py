"""Propagation of a fault's alarms along the paths of the services that it interrupts."""

from collections.abc import Collection, Iterator

from numpy.random import Generator

from gridfd.comms.alarms import Alarm, CommFault
from gridfd.comms.simulation.network import SdhNetwork

RaisedAlarm = tuple[int, Alarm]  # site and alarm

_PROTECTED_SLOT_PROBABILITY = 0.1  # a wrong board in a protected slot interrupts no service
_LINE_BOARD_PROBABILITY = 0.6  # otherwise the failed board is a client board
_WRONG_RATE_PROBABILITY = 0.5  # a wrong line board transmits at another rate: R_LOF instead of R_LOS
_ETHERNET_BOARD_PROBABILITY = 0.4  # otherwise the client board is a tributary board
_CLIENT_AIS_PROBABILITY = 0.5  # the far end of a failed client board reports TU_AIS instead of LP_UNEQ
_REMOTE_DEFECT_PROBABILITY = 0.05  # both directions fail, so an RDI arrives only if one fails later
_SUPPLY_ALARM_PROBABILITY = 0.3  # a site reports POWER_ABNORMAL before it shuts down


def propagate_fault(
    network: SdhNetwork, fault: CommFault, root: int, rng: Generator, *, masking: bool
) -> list[RaisedAlarm]:
    """Return the (site, alarm) pairs that a fault raises, one per port or channel.

    Args:
        network: the simulated network.
        fault: the fault type.
        root: index of the faulty site.
        rng: random number generator.
        masking: whether a port's higher-priority alarm suppresses its lower-priority alarms.
    """
    if fault == CommFault.NONE:
        return []
    if fault == CommFault.ETHERNET_PORT:
        return list(_fail_ethernet_port(network, root, rng))
    if fault == CommFault.POWER_LOSS:
        return list(_fail_power_supply(network, root, rng, masking))
    return list(_fail_board(network, root, fault == CommFault.WRONG_BOARD, rng, masking))


def _fail_ethernet_port(network: SdhNetwork, root: int, rng: Generator) -> Iterator[RaisedAlarm]:
    yield root, Alarm.ETH_LOS
    services = [service for service in network.get_terminating_services(root) if service.is_ethernet]
    if not services:
        return  # a local port
    service = services[rng.integers(len(services))]
    if service.has_pass_through:
        yield service.get_far_end(root), Alarm.ETH_LOS if network.far_port_reports_los else Alarm.LPT_RFI


def _fail_board(
    network: SdhNetwork, root: int, is_wrong_type: bool, rng: Generator, masking: bool
) -> Iterator[RaisedAlarm]:
    yield root, Alarm.WRG_BD_TYPE if is_wrong_type else Alarm.BD_STATUS
    if is_wrong_type and rng.random() < _PROTECTED_SLOT_PROBABILITY:
        return
    if rng.random() < _LINE_BOARD_PROBABILITY:
        has_wrong_rate = is_wrong_type and rng.random() < _WRONG_RATE_PROBABILITY
        port_alarm = Alarm.R_LOF if has_wrong_rate else Alarm.R_LOS
        boards = network.line_boards[root]
        neighbors = boards[rng.integers(len(boards))]
        yield from _fail_line_ports(network, root, neighbors, port_alarm, rng, masking)
        return
    is_ethernet_board = rng.random() < _ETHERNET_BOARD_PROBABILITY
    for service in network.get_terminating_services(root):
        if service.is_ethernet == is_ethernet_board:
            alarm = Alarm.TU_AIS if rng.random() < _CLIENT_AIS_PROBABILITY else Alarm.LP_UNEQ
            yield from [(service.get_far_end(root), alarm)] * service.channel_count


def _fail_line_ports(
    network: SdhNetwork, root: int, neighbors: Collection[int], alarm: Alarm, rng: Generator, masking: bool
) -> Iterator[RaisedAlarm]:
    """Yield the alarms raised when the links from `root` to `neighbors` fail with `alarm`."""
    last_port_alarm = alarm if masking else Alarm.AU_AIS
    for neighbor in neighbors:
        yield from ((neighbor, Alarm(value)) for value in range(alarm, last_port_alarm + 1))
    for service in network.services:
        if root not in service.path:
            continue
        root_index = service.path.index(root)
        branches = [service.path[:root_index][::-1], service.path[root_index + 1 :]]
        is_branch_cut = [bool(branch) and branch[0] in neighbors for branch in branches]
        if not any(is_branch_cut):
            continue
        for branch, is_cut in zip(branches, is_branch_cut, strict=True):
            # The neighbor on a failed link reports `alarm`; AU_AIS starts at the next site.
            yield from ((site, Alarm.AU_AIS) for site in branch[int(is_cut) :])
            end_site = branch[-1] if branch else root
            if service.is_protected:
                yield end_site, Alarm.PS
            else:
                yield from [(end_site, Alarm.TU_AIS)] * service.channel_count
            if rng.random() < _REMOTE_DEFECT_PROBABILITY:
                yield end_site, Alarm.HP_RDI if service.is_ethernet else Alarm.LP_RDI


def _fail_power_supply(
    network: SdhNetwork, root: int, rng: Generator, masking: bool
) -> Iterator[RaisedAlarm]:
    unreachable_sites = network.find_unreachable_sites(root)
    port_alarms = _fail_line_ports(network, root, network.graph[root], Alarm.R_LOS, rng, masking)
    yield from ((site, alarm) for site, alarm in port_alarms if site not in unreachable_sites)
    for site in sorted(unreachable_sites):
        yield from [(site, Alarm.NE_COMMU_BREAK), (site, Alarm.NE_NOT_LOGIN)]
    if root == network.gateway:
        yield root, Alarm.GNE_CONNECT_FAIL
    if rng.random() < _SUPPLY_ALARM_PROBABILITY:
        yield root, Alarm.POWER_ABNORMAL
