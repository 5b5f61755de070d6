"""Alarm logs with delays, losses, repeats, clock skew and background alarms."""

from typing import Annotated

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydantic import Field

from gridfd.comms.alarms import LOG_DURATION_S, Alarm, AlarmLog, CommFault
from gridfd.comms.simulation.network import SdhNetwork
from gridfd.comms.simulation.propagation import RaisedAlarm, propagate_fault
from gridfd.utils.settings import Settings, UnitInterval

_SPORADIC_ALARMS = np.array(
    [Alarm.MS_RDI, Alarm.POWER_ABNORMAL, Alarm.POWER_FAIL, Alarm.B1_SD, Alarm.TEMP_OVER, Alarm.FAN_FAIL]
)
# Rates per site and log at `background=1`. A standing alarm comes from an unused port or a discharged
# battery, and a flapping alarm from a loose cable or ejector.
_STANDING_RATES = {Alarm.ETH_LOS: 0.15, Alarm.POWER_FAIL: 0.05, Alarm.BD_STATUS: 0.02, Alarm.TU_AIS: 0.05}
_FLAPPING_RATES = {Alarm.ETH_LOS: 0.015, Alarm.BD_STATUS: 0.005, Alarm.TU_AIS: 0.005, Alarm.B1_SD: 0.01}
_SPORADIC_RATE = 0.15
_PERSISTENCE_S = 2.5  # duration of a defect before it is reported as an alarm


class AlarmSimulator(Settings):
    """Noise model of an alarm log.

    Attributes:
        loss: probability that an alarm is lost, including the root alarm.
        chatter: probability that an alarm is raised once more.
        clock_skew_s: standard deviation of the sites' clock offsets.
        background: scale factor for the rates of alarms that no fault causes.
        masking: whether a port's higher-priority alarm suppresses its lower-priority alarms.
    """

    loss: UnitInterval
    chatter: Annotated[float, Field(ge=0, le=0.9)]
    clock_skew_s: Annotated[float, Field(ge=0, le=60)]
    background: Annotated[float, Field(ge=0, le=100)]
    masking: bool

    def simulate_log(
        self,
        network: SdhNetwork,
        fault: CommFault,
        root: int,
        extra_alarms: list[RaisedAlarm],
        rng: Generator,
    ) -> AlarmLog:
        """Simulate the log of one fault, sorted by time.

        Args:
            network: the simulated network.
            fault: the fault type.
            root: index of the faulty site.
            extra_alarms: alarms that another cause raises at the same time.
            rng: random number generator.
        """
        raised = propagate_fault(network, fault, root, rng, masking=self.masking) + extra_alarms
        sites, alarms = np.array(raised, int).reshape(-1, 2).T
        fault_time_s = LOG_DURATION_S * rng.uniform(0.2, 0.8)
        raise_times_s = fault_time_s + _PERSISTENCE_S + rng.exponential(scale=2.0, size=len(raised))
        # Each row is (time_s, site, alarm).
        fault_rows = np.array([raise_times_s, sites, alarms]).T
        sporadic_rows = self._sample_sporadic_rows(network, rng)
        rows = np.concatenate([fault_rows, sporadic_rows, self._sample_flapping_rows(network, rng)])
        rows = rows[rng.random(len(rows)) >= self.loss]

        repeat_counts = rng.geometric(1 - self.chatter, len(rows)) - 1
        repeated_rows = rows.repeat(repeat_counts, axis=0)
        repeated_rows[:, 0] += rng.uniform(10, 60, len(repeated_rows))
        rows = np.concatenate([rows, repeated_rows])
        rows[:, 0] += self.clock_skew_s * network.clock_skew[rows[:, 1].astype(int)]

        standing_sites, standing_alarms = self._sample_site_alarms(network, _STANDING_RATES, rng)
        ages_s = rng.uniform(3600, 86400, len(standing_sites))
        rows = np.concatenate([rows, np.array([-ages_s, standing_sites, standing_alarms]).T])
        time_s, site, alarm = rows[rows[:, 0].argsort()].T
        return AlarmLog(time_s, site.astype(int), alarm.astype(int))

    def _sample_site_alarms(
        self, network: SdhNetwork, rates: dict[Alarm, float], rng: Generator
    ) -> tuple[NDArray, NDArray]:
        """Sample which sites have which alarms of `rates`. Return the sites and their alarms."""
        probabilities = self.background * network.background_rate[:, None] * list(rates.values())
        sites, alarm_indices = (rng.random(probabilities.shape) < probabilities).nonzero()
        return sites, np.fromiter(rates, int)[alarm_indices]

    def _sample_flapping_rows(self, network: SdhNetwork, rng: Generator) -> NDArray:
        sites, alarms = self._sample_site_alarms(network, _FLAPPING_RATES, rng)
        if not len(sites):
            return np.empty((0, 3))
        counts = rng.poisson(rng.lognormal(mean=np.log(10), sigma=0.7, size=len(sites)))
        times_s = rng.uniform(0, LOG_DURATION_S, counts.sum())
        return np.array([times_s, sites.repeat(counts), alarms.repeat(counts)]).T

    def _sample_sporadic_rows(self, network: SdhNetwork, rng: Generator) -> NDArray:
        counts = rng.poisson(self.background * _SPORADIC_RATE * network.background_rate)
        sites = np.arange(len(counts)).repeat(counts)
        times_s = rng.uniform(0, LOG_DURATION_S, len(sites))
        alarms = _SPORADIC_ALARMS[rng.integers(len(_SPORADIC_ALARMS), size=len(sites))]
        return np.array([times_s, sites, alarms]).T
