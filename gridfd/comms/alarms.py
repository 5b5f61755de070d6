"""Alarm types, fault types and alarm logs of an SDH network."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

LOG_DURATION_S = 600.0  # of a simulated log
FAULT_NAMES = ("F1 none", "F2 Ethernet port", "F3 board missing", "F4 wrong board", "F5 power loss")


class CommFault(IntEnum):
    """Fault types F1 to F5 of the fault-diagnosis paper. The values index `FAULT_NAMES`."""

    NONE = 0
    ETHERNET_PORT = auto()
    BOARD_MISSING = auto()
    WRONG_BOARD = auto()
    POWER_LOSS = auto()


class Alarm(IntEnum):
    """Huawei's alarm names in priority order: a lower value is stronger evidence of a root cause."""

    GNE_CONNECT_FAIL = 0
    NE_COMMU_BREAK = auto()
    NE_NOT_LOGIN = auto()
    WRG_BD_TYPE = auto()
    BD_STATUS = auto()
    ETH_LOS = auto()
    R_LOS = auto()
    R_LOF = auto()
    MS_AIS = auto()
    AU_AIS = auto()
    TU_AIS = auto()
    LP_UNEQ = auto()
    LPT_RFI = auto()
    PS = auto()
    MS_RDI = auto()
    HP_RDI = auto()
    LP_RDI = auto()
    POWER_ABNORMAL = auto()
    POWER_FAIL = auto()
    B1_SD = auto()
    TEMP_OVER = auto()
    FAN_FAIL = auto()


# The alarms that a fault raises at its root site, in priority order.
ROOT_ALARMS = {
    Alarm.GNE_CONNECT_FAIL: CommFault.POWER_LOSS,
    Alarm.NE_COMMU_BREAK: CommFault.POWER_LOSS,
    Alarm.NE_NOT_LOGIN: CommFault.POWER_LOSS,
    Alarm.WRG_BD_TYPE: CommFault.WRONG_BOARD,
    Alarm.BD_STATUS: CommFault.BOARD_MISSING,
    Alarm.ETH_LOS: CommFault.ETHERNET_PORT,
}


@dataclass(frozen=True)
class AlarmLog:
    """Raised alarms, as arrays of shape (alarms,).

    Attributes:
        time_s: seconds from the start of the log; negative for an alarm that was already active then.
        site: site indices.
        alarm: `Alarm` values.
    """

    time_s: NDArray
    site: NDArray
    alarm: NDArray

    @staticmethod
    def concatenate_columns(logs: Sequence[AlarmLog]) -> list[NDArray]:
        """Return `time_s`, `site` and `alarm`, each concatenated over `logs`."""
        columns = [(log.time_s, log.site, log.alarm) for log in logs]
        return [np.concatenate(arrays) for arrays in zip(*columns, strict=True)]
