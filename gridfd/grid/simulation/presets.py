"""The `paper` and `wide` presets: distributions of lines, recorders and events."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gridfd.grid.faults import FAULTED_PHASES, LABELS, NO_FAULT
from gridfd.grid.simulation.circuit import ARC, BUS_A, BUS_B, ON_LINE, CircuitEvent, LineCircuit
from gridfd.grid.simulation.recorder import RecorderModel, sample_signals
from gridfd.grid.simulation.transient import simulate_transients
from gridfd.grid.window import cut_window

UNGROUNDED_OHM = 1e6
_WINDOW_MARGIN_CYCLES = 3  # on each side of the inception: 2.5 for the window, the rest for filters
_BATCH_CASE_COUNT = 240  # their matrices fit in the CPU cache
_MAX_COMPENSATION_PU = 0.8  # of the fault loop's reactance
_MAX_DISTRIBUTION_KV = 60
_IS_GROUND_FAULT = np.array([label.endswith("G") for label in LABELS])
_SWITCHING_TYPES = {"load": 0.25, "capacitor": 0.1, "inrush": 0.3, "open": 0.1, "close": 0.15, "steady": 0.1}

type _Shape = int | tuple[int, ...] | None


@dataclass(frozen=True)
class ScenarioSet:
    """Cases to simulate, ordered by installation, with the same number for each.

    Attributes:
        line: One row per case.
        event: One row per case.
        labels: (cases,) indices into `LABELS`.
        recorder: One row per installation.
    """

    line: LineCircuit
    event: CircuitEvent
    labels: NDArray
    recorder: RecorderModel

    def simulate_signals(self, cycles_before: int, cycles_after: int) -> Iterator[NDArray]:
        """Yield each installation's (cases, 2, 6, steps) primary waveforms.

        Args:
            cycles_before: Duration before the event.
            cycles_after: Duration after the event.
        """
        case_count = len(self.labels) // len(self.recorder.nominal_hz)
        batch_size = max(_BATCH_CASE_COUNT // case_count, 1) * case_count
        for start in range(0, len(self.labels), batch_size):
            rows = slice(start, start + batch_size)
            signals = simulate_transients(self.line[rows], self.event[rows], cycles_before, cycles_after)
            yield from np.split(signals, len(signals) // case_count)

    def simulate_recordings(self, cycles_before: int, cycles_after: int, rng: Generator) -> Iterator[tuple]:
        """Yield each installation's sample times in seconds and (cases, 2, 6, samples) recorded values.

        Args:
            cycles_before: Duration before the event.
            cycles_after: Duration after the event.
            rng: Source of the measurement errors.
        """
        for index, signals in enumerate(self.simulate_signals(cycles_before, cycles_after)):
            yield sample_signals(signals, self.recorder[index], rng)

    def simulate_windows(self, rng: Generator) -> Iterator[NDArray]:
        """Yield each installation's (cases, 2, 6, SAMPLES) recorded windows."""
        recordings = self.simulate_recordings(_WINDOW_MARGIN_CYCLES, _WINDOW_MARGIN_CYCLES, rng)
        for index, (time_s, samples) in enumerate(recordings):
            recorder = self.recorder[index]
            onset_s = _WINDOW_MARGIN_CYCLES / recorder.system_hz + recorder.onset_error_s
            yield cut_window(time_s, samples, float(onset_s), float(recorder.nominal_hz))


def build_short_circuits(labels: NDArray, arc_ohm: NDArray, ground_ohm: NDArray) -> CircuitEvent:
    """Return permanent faults at the middle of the line.

    Args:
        labels: (n,) indices into `LABELS`.
        arc_ohm: (n,) resistance of each faulted phase.
        ground_ohm: (n,) resistance to ground; used only for ground faults.
    """
    event = CircuitEvent.create_steady_state(len(labels))
    event.closed_after[:, ARC] = FAULTED_PHASES[labels]
    return replace(event, arc_ohm=arc_ohm, ground_ohm=np.where(_IS_GROUND_FAULT[labels], ground_ohm, np.inf))


def build_paper_scenarios(split: str) -> ScenarioSet:
    """Return table 2 of the fault-diagnosis paper, on an ungrounded network.

    "train" is its 400 source records and "test" its 500 target records. "val" repeats the source domain at
    resistances between the table's. The paper does not describe its line, so this one is typical: 100 km,
    faulted in the middle. The sources start as sines; the fault begins 0.1 s later and lasts 0.05 s.
    """
    source_domain = list(product((49, 50), (400, 450)))
    target_domain = [pair for pair in product((49, 50, 51), (400, 450, 500)) if pair not in source_domain]
    system_hz, voltage_kv = np.array(target_domain if split == "test" else source_domain, float).T
    resistances_ohm = np.maximum(np.arange(0, 1000, 100) + (50 if split == "val" else 0), 1.0)
    rows, labels, resistance_indices = np.indices((len(system_hz), NO_FAULT, 10)).reshape(3, -1)

    frequency_pu, ones = system_hz[rows] / 50, np.ones((len(rows), 2))
    source_z1_ohm = (2 + 30j * frequency_pu)[:, None] * ones
    line = LineCircuit(
        z1_ohm=1.3 + 29j * frequency_pu,
        z0_ohm=39 + 130j * frequency_pu,
        b1_siemens=4.0e-4 * frequency_pu,
        b0_siemens=2.4e-4 * frequency_pu,
        series_capacitor_ohm=0 * ones,
        source_kv=voltage_kv[rows, None] * np.exp([0, -0.15j]),
        source_z1_ohm=source_z1_ohm,
        source_z0_ohm=source_z1_ohm + 3 * UNGROUNDED_OHM,
        bus_b_siemens=2e-4 * frequency_pu[:, None] * ones,
        load_siemens=5e-4 * ones,
        line_side_vt=np.zeros_like(ones, bool),
    )
    event = build_short_circuits(labels, resistances_ohm[resistance_indices], np.full(len(rows), 0.01))
    event.angle_rad[:] = 2 * np.pi * system_hz[rows] * 0.1 - np.pi / 2
    event.trip_cycles[:, ARC] = 0.05 * system_hz[rows, None]
    return ScenarioSet(line, event, labels, RecorderModel.create_ideal(50, system_hz, sample_rate_hz=1000))


def draw_wide_scenarios(installation_count: int, case_count: int, rng: Generator) -> ScenarioSet:
    """Draw lines from 10 to 765 kV with their recorders and events.

    Args:
        installation_count: Number of lines.
        case_count: Events per line.
        rng: Random generator.
    """
    line = draw_lines(installation_count, rng)
    return draw_cases(line, draw_recorders(line, rng), case_count, rng)


def draw_cases(line: LineCircuit, recorder: RecorderModel, case_count: int, rng: Generator) -> ScenarioSet:
    """Draw events on given lines: every fault type equally often, and "none" twice as often.

    The load flow differs between events, and is often light.

    Args:
        line: One row per installation.
        recorder: One row per installation.
        case_count: Events per installation.
        rng: Random generator.
    """
    installation_count = len(line.z1_ohm)
    count = installation_count * case_count
    line = line[np.repeat(np.arange(installation_count), case_count)]
    load_angle_rad = np.radians(25) * rng.uniform(-1, 1, count) * rng.uniform(0, 1, count)
    magnitude_pu = 1 + 0.1 * load_angle_rad * rng.uniform(-1, 1, count)
    line.source_kv[:, 1] *= magnitude_pu * np.exp(-1j * load_angle_rad)
    slot_count = len(LABELS) + 1
    slots = rng.integers(slot_count, size=(installation_count, 1)) + np.arange(case_count)
    labels = np.minimum(rng.permuted(slots % slot_count, axis=1), NO_FAULT).ravel()
    event = _draw_faults(line, labels, rng)
    rows = np.flatnonzero(labels == NO_FAULT)
    event_types = rng.choice(list(_SWITCHING_TYPES), len(rows), p=list(_SWITCHING_TYPES.values()))
    for row, event_type in zip(rows, event_types, strict=True):
        _add_switching_event(line, event, row, event_type, rng)
    bypass_capacitors(line, event)
    return ScenarioSet(line, event, labels, recorder)


def bypass_capacitors(line: LineCircuit, event: CircuitEvent) -> None:
    """Bypass the series capacitors that an event would bring near resonance, as their spark gaps do.

    Args:
        line: The circuits; modified in place.
        event: Their events.
    """
    position_pu = np.choose(event.node, [0, event.position_pu, 1])
    loop_ohm = line.source_z1_ohm + line.z1_ohm[:, None] * np.stack([position_pu, 1 - position_pu], 1)
    line.series_capacitor_ohm[line.series_capacitor_ohm > _MAX_COMPENSATION_PU * loop_ohm.imag] = 0


def draw_log_uniform(rng: Generator, low: float, high: float, size: _Shape = None) -> NDArray:
    """Draw values whose logarithm is uniformly distributed.

    Args:
        rng: Random generator.
        low: Lower bound; positive.
        high: Upper bound.
        size: Output shape; None for a scalar.
    """
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _draw_unit_phasors(rng: Generator, low_deg: float, high_deg: float, size: _Shape) -> NDArray:
    return np.exp(1j * np.radians(rng.uniform(low_deg, high_deg, size)))


def draw_lines(count: int, rng: Generator) -> LineCircuit:
    """Draw lines and their terminal networks.

    Grounding is solid at both ends, solid at one end, through a resistor, or absent. Some terminals have a
    weak infeed. A distribution bus feeds many cables, so it has more capacitance than a transmission bus.

    Args:
        count: Number of lines.
        rng: Random generator.
    """
    shape = (count, 2)
    voltage_kv = rng.choice([10.0, 20, 35, 69, 110, 138, 220, 345, 400, 500, 765], count)
    length_km = np.minimum(voltage_kv * rng.uniform(0.15, 0.9, count), 400)
    line_ohm = length_km * rng.uniform(0.28, 0.42, count)
    b1_siemens = length_km * rng.uniform(2.7e-6, 4.5e-6, count)

    source_ohm = line_ohm[:, None] * draw_log_uniform(rng, 0.05, 3, shape)
    source_z0_ohm = source_ohm * draw_log_uniform(rng, 0.5, 3, shape) * _draw_unit_phasors(rng, 72, 88, shape)
    is_solid, is_one_end, is_resistive, _ = rng.multinomial(1, [0.55, 0.15, 0.15, 0.15], count).T.astype(bool)
    is_grounded_end = rng.integers(2, size=count)[:, None] == [0, 1]
    grounding_ohm = np.where(is_solid[:, None] | is_one_end[:, None] & is_grounded_end, 0, UNGROUNDED_OHM)
    resistor_ohm = line_ohm * draw_log_uniform(rng, 1, 30, count)
    grounding_ohm[is_resistive[:, None] & is_grounded_end] = resistor_ohm[is_resistive]
    is_weak = rng.random(count) < 0.15
    weak_source_ohm = line_ohm * draw_log_uniform(rng, 5, 30, count)
    source_ohm[is_weak[:, None] & ~is_grounded_end] = weak_source_ohm[is_weak]
    is_compensated = ((voltage_kv >= 220) & (rng.random(count) < 0.4))[:, None] & (rng.random(shape) < 0.75)
    is_distribution = voltage_kv < _MAX_DISTRIBUTION_KV
    bus_siemens = b1_siemens * np.where(is_distribution, 30, 0.3)
    z1_angles = _draw_unit_phasors(rng, 45, 75, count), _draw_unit_phasors(rng, 72, 87, count)
    return LineCircuit(
        z1_ohm=line_ohm * np.where(is_distribution, *z1_angles),
        z0_ohm=line_ohm * rng.uniform(2.3, 4.2, count) * _draw_unit_phasors(rng, 65, 80, count),
        b1_siemens=b1_siemens,
        b0_siemens=b1_siemens * rng.uniform(0.55, 0.75, count),
        series_capacitor_ohm=is_compensated * line_ohm[:, None] * rng.uniform(0.15, 0.4, shape),
        source_kv=voltage_kv[:, None] * np.ones(shape, complex),
        source_z1_ohm=source_ohm * _draw_unit_phasors(rng, 75, 88, shape),
        source_z0_ohm=source_z0_ohm + 3 * grounding_ohm,
        bus_b_siemens=bus_siemens[:, None] * draw_log_uniform(rng, 0.3, 3, shape),
        load_siemens=rng.uniform(0.01, 0.12, shape) / source_ohm,
        line_side_vt=np.zeros(shape, bool),
    )


def draw_recorders(line: LineCircuit, rng: Generator) -> RecorderModel:
    """Draw one recorder per line.

    Args:
        line: Sets the scale of the noise and of CT saturation.
        rng: Random generator.
    """
    count, shape = len(line.z1_ohm), line.source_kv.shape
    peak_kv = np.sqrt(2 / 3) * abs(line.source_kv[:, 0])
    rated_ka = 0.3 * peak_kv / abs(line.z1_ohm + line.source_z1_ohm.sum(1))
    fault_ka = peak_kv / abs(line.source_z1_ohm + 0.2 * line.z1_ohm[:, None]).min(1)
    noise = np.stack([peak_kv, rated_ka], 1) * draw_log_uniform(rng, 5e-4, 1e-2, shape)
    nominal_hz = rng.choice([50.0, 60.0], count)
    return RecorderModel(
        nominal_hz=nominal_hz,
        system_hz=nominal_hz + rng.normal(0, 0.08, count),
        sample_rate_hz=rng.choice([800.0, 1000, 1200, 1600, 2000, 2400, 3200, 4000, 4800, 6400], count),
        noise=np.repeat(noise, 3, axis=1),
        gain=1 + rng.normal(0, 0.004, (count, 2, 6)),
        voltage_response=np.where(rng.random(shape) < 0.05, draw_log_uniform(rng, 1e-4, 0.1, shape), 1),
        ct_knee_ka=np.where(rng.random(count) < 0.25, fault_ka * draw_log_uniform(rng, 1, 6, count), np.inf),
        onset_error_s=rng.uniform(-0.003, 0.003, count),
    )


def _draw_faults(line: LineCircuit, labels: NDArray, rng: Generator) -> CircuitEvent:
    """Draw faults. The breakers clear one on the line, often by a single pole; a bus fault extinguishes."""
    count = len(labels)
    line_ohm = abs(line.z1_ohm)
    faulted = FAULTED_PHASES[labels]
    is_single_phase = faulted.sum(1) == 1
    single_phase_pu = draw_log_uniform(rng, 0.005, 3, count)
    ground_ohm = line_ohm * np.where(is_single_phase, single_phase_pu, draw_log_uniform(rng, 0.005, 1, count))
    event = build_short_circuits(labels, line_ohm * draw_log_uniform(rng, 0.002, 0.15, count), ground_ohm)
    event.angle_rad[:] = rng.uniform(0, 2 * np.pi, count)
    event.node[:] = rng.choice([BUS_A, ON_LINE, BUS_B], count, p=[0.12, 0.76, 0.12])
    event.position_pu[:] = rng.uniform(0.03, 0.97, count)

    duration_cycles = draw_log_uniform(rng, 1.5, 10, count)[:, None]
    is_on_line = (event.node == ON_LINE)[:, None]
    is_single_pole = is_single_phase & (rng.random(count) < 0.5)
    is_tripped = is_on_line & (faulted | ~is_single_pole[:, None]) & faulted.any(1, keepdims=True)
    for terminal in range(2):
        trip_cycles = duration_cycles + rng.uniform(0, 0.7, (count, 1))
        event.trip_cycles[:, terminal] = np.where(is_tripped, trip_cycles, np.inf)
    event.trip_cycles[:, ARC] = np.where(is_on_line, np.inf, duration_cycles)
    return event


def _add_switching_event(
    line: LineCircuit, event: CircuitEvent, row: int, event_type: str, rng: Generator
) -> None:
    """Set `row` of `event` to one of `_SWITCHING_TYPES` at a random terminal."""
    terminal = rng.integers(2)
    event.node[row] = (BUS_A, BUS_B)[terminal]
    source_ohm = abs(line.source_z1_ohm[row, terminal])
    if event_type == "load":
        event.load_step_siemens[row] = rng.uniform(-line.load_siemens[row, terminal], 0.2 / source_ohm)
    elif event_type == "capacitor":
        event.capacitor_siemens[row] = rng.uniform(0.01, 0.05) / source_ohm
    elif event_type == "inrush":
        if rng.random() < 0.5:  # the line feeds only the transformer, so it carries the whole inrush
            event.node[row] = ON_LINE
            event.set_breaker(row, terminal=1 - terminal, closed=False)
            source_ohm += abs(line.z1_ohm[row])
        event.saturated_ohm[row] = source_ohm * rng.uniform(4, 20)
        event.residual_flux_pu[row] = rng.uniform(-0.7, 0.7, 3)
    elif event_type == "open":
        event.trip_cycles[row, terminal] = 0
    elif event_type == "close":  # energizes the line, or closes the second terminal onto the load
        event.closed_before[row, terminal] = False
        event.set_breaker(row, terminal=1 - terminal, closed=rng.random() < 0.5)
