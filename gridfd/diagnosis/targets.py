"""The classification targets that a learner predicts."""

from typing import NamedTuple

from gridfd.comms.alarms import FAULT_NAMES
from gridfd.fusion.base import Side
from gridfd.grid.faults import LABELS


class Target(NamedTuple):
    """The network that a target is about, and its class names."""

    side: Side
    classes: tuple[str, ...] | None  # None for a site target: class 0 is no fault, and class k + 1 is site k


TARGETS = {
    "grid_type": Target("grid", LABELS),
    "comm_type": Target("comms", FAULT_NAMES),
    "comm_site": Target("comms", None),
}
