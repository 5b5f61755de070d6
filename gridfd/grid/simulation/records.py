"""Simulated cases as `Record` objects, like those read from files."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gridfd.grid.record import Record
from gridfd.grid.simulation.presets import ScenarioSet

_NAMES, _UNITS = ("Va", "Vb", "Vc", "Ia", "Ib", "Ic"), ("kV", "kV", "kV", "kA", "kA", "kA")


def simulate_records(
    scenarios: ScenarioSet, cycles_before: int, cycles_after: int, rng: Generator
) -> Iterator[tuple[Record, Record]]:
    """Yield the records of terminals A and B for each case.

    One extra cycle is simulated and discarded, in which the recorder's filter settles.

    Args:
        scenarios: The cases.
        cycles_before: Duration before the event.
        cycles_after: Duration after the event.
        rng: Source of the measurement errors.
    """
    recordings = scenarios.simulate_recordings(cycles_before + 1, cycles_after, rng)
    for system_hz, (time_s, samples) in zip(scenarios.recorder.system_hz, recordings, strict=True):
        is_settled = time_s * system_hz >= 1
        time_s = time_s[is_settled]
        for samples_a, samples_b in samples[..., is_settled]:
            yield _build_record("A", time_s, samples_a), _build_record("B", time_s, samples_b)


def _build_record(station: str, time_s: NDArray, samples: NDArray) -> Record:
    status = np.zeros((0, len(time_s)), bool)
    return Record(station, None, time_s - time_s[0], _NAMES, _UNITS, ("",) * 6, samples, status, (), None)
