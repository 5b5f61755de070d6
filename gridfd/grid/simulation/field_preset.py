"""The `field` preset: `wide`, plus the other events and data defects found in field recordings."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gridfd.grid.analysis.resampling import resample_uniformly
from gridfd.grid.faults import FAULTED_PHASES, NO_FAULT
from gridfd.grid.simulation import distortion, presets
from gridfd.grid.simulation.circuit import ARC, BREAKERS, BUS_A, BUS_B, ON_LINE, CircuitEvent, LineCircuit
from gridfd.grid.simulation.presets import UNGROUNDED_OHM, ScenarioSet, draw_log_uniform
from gridfd.grid.simulation.recorder import sample_signals
from gridfd.grid.simulation.transient import STEPS_PER_CYCLE
from gridfd.grid.window import ONSET, SAMPLES, SAMPLES_PER_CYCLE, VOLTAGES, cut_window

_CYCLES_BEFORE, _CYCLES_AFTER = 3, 4  # simulated for a window
_MIN_PREFAULT_CYCLES = 1.1  # with less, the inception is undetectable and the window is the record's start
# Event types and their relative frequencies.
_FAULT_TYPES = {"plain": 0.62, "brief": 0.12, "switch onto fault": 0.1, "evolving": 0.04, "late start": 0.12}
_NON_FAULT_TYPES = {"load": 3, "inrush": 4, "reactor": 2, "flow step": 2}
_NON_FAULT_TYPES |= {"pole opening": 2, "pole closing": 3, "de-energization": 2, "anomaly": 4}
# The event types that one step between two steady states approximates.
_FAULT_STEP_TYPES = ["plain", "late start", "high impedance", "switch onto fault"]
_NON_FAULT_STEP_TYPES = ["load", "flow step", "reactor", "pole closing"]


@dataclass(frozen=True)
class FieldScenarioSet(ScenarioSet):
    """Scenarios for the recorder at terminal A, whose breaker is the one that operates.

    Attributes:
        is_ideal: (installations,) whether the records are as clean as a simulator's.
        event_types: (cases,) name of each event's type.
        start_cycles: (cases,) start of each record relative to the inception; -inf if not truncated.
    """

    is_ideal: NDArray
    event_types: NDArray
    start_cycles: NDArray

    def simulate_recordings(self, cycles_before: int, cycles_after: int, rng: Generator) -> Iterator[tuple]:
        """Yield recordings as `ScenarioSet` does, with distortions and channel offsets.

        Args:
            cycles_before: Duration before the event.
            cycles_after: Duration after the event.
            rng: Source of the measurement errors.
        """
        types = self.event_types.reshape(len(self.is_ideal), -1)
        lasts_two_cycles = (self.event.trip_cycles.min((1, 2)) > 2).reshape(types.shape)
        is_step = np.isin(types, _FAULT_STEP_TYPES + _NON_FAULT_STEP_TYPES) & lasts_two_cycles
        rings_down = (types == "de-energization") & self.line.line_side_vt[:, 0].reshape(types.shape)
        event_step = cycles_before * STEPS_PER_CYCLE
        for index, signals in enumerate(self.simulate_signals(cycles_before, cycles_after)):
            filter_draw = rng.random()
            if not self.is_ideal[index]:
                signals = distortion.add_distortion(signals, rng)
            if filter_draw < 0.04:
                signals = distortion.apply_cosine_filter(signals)
            elif self.is_ideal[index] and filter_draw < 0.5:
                signals[is_step[index]] = distortion.remove_transients(signals[is_step[index]], event_step)
            for case in np.flatnonzero(rings_down[index]):
                distortion.apply_ring_down(signals[case, 0, VOLTAGES], event_step, rng)
            for case in np.flatnonzero(types[index] == "anomaly"):
                distortion.add_anomaly(signals[case], event_step, rng)
            time_s, samples = sample_signals(signals, self.recorder[index], rng)
            yield time_s, samples + self.recorder.noise[index, :, None] * rng.normal(0, 2, (6, 1))

    def simulate_windows(self, rng: Generator) -> Iterator[NDArray]:
        """Yield windows processed like a real record's: resampled at the measured frequency."""
        start_cycles = self.start_cycles.reshape(len(self.is_ideal), -1)
        recordings = self.simulate_recordings(_CYCLES_BEFORE, _CYCLES_AFTER, rng)
        for index, (time_s, samples) in enumerate(recordings):
            system_hz, starts = float(self.recorder.system_hz[index]), start_cycles[index]
            if rng.random() < 0.25:  # drop individual samples or whole frames
                loss_draws = rng.random(samples.shape[2:] if rng.random() < 0.5 else len(time_s))
                samples = np.where(loss_draws < rng.uniform(0.05, 0.35), np.nan, samples)
            measured_hz = system_hz + rng.normal(0, 0.02)
            time_s, samples = resample_uniformly(time_s, samples, measured_hz)
            onset_cycles = _CYCLES_BEFORE + rng.normal(0.03, 0.04)
            onset_cycles += (rng.random() < 0.15) * rng.uniform(0, 0.25)  # a weak fault is detected late
            windows = cut_window(time_s, samples, onset_cycles / system_hz, measured_hz)
            lacks_prefault = starts > -_MIN_PREFAULT_CYCLES
            for case in np.flatnonzero(lacks_prefault):
                start_s = (_CYCLES_BEFORE + starts[case]) / system_hz
                windows[case] = cut_window(time_s, samples[case], start_s, measured_hz)
            first = ONSET + np.where(lacks_prefault, 0, starts) * SAMPLES_PER_CYCLE
            ends_early = rng.random(len(starts)) < 0.04
            stop = np.where(ends_early, rng.uniform(ONSET + 22, SAMPLES, len(starts)), SAMPLES)
            is_recorded = (np.arange(SAMPLES) >= first[:, None]) & (np.arange(SAMPLES) < stop[:, None])
            yield np.where(is_recorded[:, None, None], windows, np.nan)


def draw_field_scenarios(
    installation_count: int, case_count: int, rng: Generator, max_growth_cycles: float = 4
) -> FieldScenarioSet:
    """Draw the `field` preset's lines, recorders and events.

    Args:
        installation_count: Number of lines.
        case_count: Events per line.
        rng: Random generator.
        max_growth_cycles: Longest growth of a gradual fault. One that grows for longer than the default is
            barely visible in the window around its inception.
    """
    line, recorder, is_ideal = _draw_installations(installation_count, rng)
    scenarios = presets.draw_cases(line, recorder, case_count, rng)
    line, event, labels = scenarios.line, scenarios.event, scenarios.labels
    count = len(labels)
    line.source_kv[:, 1] *= 1 + rng.uniform(-0.12, 0.12, count) * rng.random(count)  # reactive power flow
    types = _draw_event_types(scenarios, rng)
    for row in range(count):
        configure_event = _configure_non_fault if labels[row] == NO_FAULT else _configure_fault
        configure_event(event, row, types[row], abs(line.z1_ohm[row] + line.source_z1_ohm[row, 0]), rng)
    is_gradual = types == "gradual"
    event.growth_cycles[is_gradual] = draw_log_uniform(rng, 1, max_growth_cycles, is_gradual.sum())
    event.trip_cycles[:] += event.growth_cycles[:, None, None]
    presets.bypass_capacitors(line, event)

    is_truncated = rng.random(count) < 0.06
    start_cycles = np.where(is_truncated, rng.uniform(-2.5, -_MIN_PREFAULT_CYCLES, count), -np.inf)
    # The start of every record is classified, so most windows without pre-fault data must show no fault.
    is_late = (types == "late start") | ((labels == NO_FAULT) & (rng.random(count) < 0.25))
    latest_cycles = (event.trip_cycles.min((1, 2)) - 1.5).clip(0, _CYCLES_AFTER - 2.7)
    limit_cycles = np.where(rng.random(count) < 0.25, -_MIN_PREFAULT_CYCLES, latest_cycles)
    start_cycles[is_late] = limit_cycles[is_late] * rng.random(is_late.sum())
    return FieldScenarioSet(line, event, labels, recorder, is_ideal, types, start_cycles)


def _draw_installations(count: int, rng: Generator) -> tuple:
    """Return lines, recorders and a mask of the ideal ones, which imitate the output of other simulators."""
    line = presets.draw_lines(count, rng)
    _diversify_networks(line, rng)
    recorder = presets.draw_recorders(line, rng)
    has_low_rate = rng.random(count) < 0.06
    low_rates_hz = recorder.nominal_hz * rng.choice([4, 8, 12], count)
    recorder.sample_rate_hz[has_low_rate] = low_rates_hz[has_low_rate]
    is_ideal = rng.random(count) < 0.2
    is_uncoupled = is_ideal & (rng.random(count) < 0.4)  # many models have no mutual coupling
    line.z0_ohm[is_uncoupled] = line.z1_ohm[is_uncoupled]
    line.source_z0_ohm[is_uncoupled] = line.source_z1_ohm[is_uncoupled]
    recorder.noise[is_ideal] *= draw_log_uniform(rng, 1e-3, 0.3, (is_ideal.sum(), 1))
    recorder.gain[is_ideal], recorder.ct_knee_ka[is_ideal] = 1, np.inf
    _add_radial_feeders(line, rng)
    return line, recorder, is_ideal


def _diversify_networks(line: LineCircuit, rng: Generator) -> None:
    """Add line-side VTs, more series capacitors, strong zero-sequence sources and Petersen coils.

    Series capacitors are installed where the line impedance dominates the source impedances, and can turn
    a sag into a swell. A large transformer with a grounded neutral has a lower Z0 than Z1.
    """
    count, shape = len(line.z1_ohm), line.source_kv.shape
    line.line_side_vt[:] = rng.random((count, 1)) < 0.4
    is_ungrounded = line.source_z0_ohm.real > UNGROUNDED_OHM
    is_long = line.is_solidly_grounded & (rng.random(count) < 0.3)
    source_scales = abs(line.z1_ohm[:, None] / line.source_z1_ohm) * draw_log_uniform(rng, 0.05, 0.5, shape)
    line.source_z1_ohm[is_long] *= source_scales[is_long]
    line.source_z0_ohm[is_long] *= source_scales[is_long]
    line.series_capacitor_ohm[is_long] = (line.z1_ohm.imag[:, None] * rng.uniform(0.1, 0.45, shape))[is_long]
    line.source_z0_ohm[~is_ungrounded & (rng.random(shape) < 0.2)] *= 0.35
    has_coil = is_ungrounded.all(1) & (rng.random(count) < 0.4)
    coil_ohm = rng.uniform(0.85, 1.05, count) / (line.b0_siemens + line.bus_b_siemens.sum(1))
    line.source_z0_ohm[has_coil, 0] = (coil_ohm * (0.03 + 1j))[has_coil]


def _add_radial_feeders(line: LineCircuit, rng: Generator) -> None:
    """Replace source B of a fraction of the lines with a load."""
    count = len(line.z1_ohm)
    is_ungrounded = line.source_z0_ohm.real > UNGROUNDED_OHM
    is_eligible = (is_ungrounded[:, 1] | ~is_ungrounded[:, 0]) & ~line.series_capacitor_ohm.any(1)
    rows = is_eligible & (rng.random(count) < 0.2)
    loop_ohm = abs(line.source_z1_ohm[:, 0] + line.z1_ohm)
    line.source_z1_ohm[rows, 1] = (loop_ohm * draw_log_uniform(rng, 100, 1000, count) * (0.2 + 1j))[rows]
    line.source_z0_ohm[rows, 1] = line.source_z1_ohm[rows, 1] + 3 * UNGROUNDED_OHM
    line.load_siemens[rows, 1] = (draw_log_uniform(rng, 0.005, 0.15, count) / loop_ohm)[rows]


def _draw_event_types(scenarios: ScenarioSet, rng: Generator) -> NDArray:
    """Return each case's type. Cases that get a non-fault type are reset to the steady state in place."""
    labels, count = scenarios.labels, len(scenarios.labels)
    types = rng.choice(list(_FAULT_TYPES), count, p=list(_FAULT_TYPES.values())).astype(object)
    is_weak = (FAULTED_PHASES[labels].sum(1) == 1) & (types == "plain") & (rng.random(count) < 0.35)
    types[is_weak] = rng.choice(["high impedance", "gradual"], is_weak.sum())
    types[labels == NO_FAULT] = "switching"
    rows = np.flatnonzero(rng.random(count) < 0.17)
    weights = np.array(list(_NON_FAULT_TYPES.values()))
    types[rows] = rng.choice(list(_NON_FAULT_TYPES), len(rows), p=weights / weights.sum())
    labels[rows] = NO_FAULT
    scenarios.event[rows] = CircuitEvent.create_steady_state(len(rows))
    scenarios.event.angle_rad[rows] = rng.uniform(0, 2 * np.pi, len(rows))
    return types


def _configure_fault(event: CircuitEvent, row: int, event_type: str, loop_ohm: float, rng: Generator) -> None:
    """Modify the fault in `row` according to `event_type`; `loop_ohm` is source A plus the line."""
    faulted = event.closed_after[row, ARC].copy()
    if event_type == "brief":
        event.trip_cycles[row] = np.inf
        event.trip_cycles[row, ARC] = rng.uniform(0.2, 0.8)
    elif event_type in ("high impedance", "gradual"):
        event.ground_ohm[row] = loop_ohm * draw_log_uniform(rng, 2, 15)
    elif event_type == "switch onto fault":
        if event.node[row] != ON_LINE:
            event.node[row] = ON_LINE
            event.trip_cycles[row] = event.trip_cycles[row, ::-1].copy()
        open_poles = faulted | (faulted.sum() > 1 or rng.random() < 0.5)
        event.closed_before[row] = [~open_poles, ~open_poles, faulted]
        event.closed_after[row, 1] = ~open_poles
    elif event_type == "evolving" and not faulted.all():
        delay_cycles = rng.uniform(1.5, 5)
        event.close_cycles[row, ARC, rng.choice(np.flatnonzero(~faulted))] = delay_cycles
        event.trip_cycles[row] = event.trip_cycles[row].min(1, keepdims=True) + delay_cycles + 1


def _configure_non_fault(
    event: CircuitEvent, row: int, event_type: str, loop_ohm: float, rng: Generator
) -> None:
    """Set `row` to one of `_NON_FAULT_TYPES`; `loop_ohm` is the impedance of source A plus the line."""
    pole = rng.integers(3)
    if event_type == "load":
        event.node[row] = BUS_B
        event.load_step_siemens[row] = draw_log_uniform(rng, 0.005, 0.2) / loop_ohm
    elif event_type == "inrush":  # the recorder is at the transformer, or on a line that feeds only it
        event.set_breaker(row, terminal=1, closed=False)
        event.closed_before[row, 0] = rng.random() < 0.4
        event.position_pu[row] = draw_log_uniform(rng, 0.03, 0.97)
        event.saturated_ohm[row] = loop_ohm * draw_log_uniform(rng, 2, 30)
        event.residual_flux_pu[row] = rng.uniform(-0.9, 0.9, 3) * rng.integers(2)
    elif event_type == "reactor":
        event.node[row] = rng.choice([BUS_A, BUS_B])
        event.knee_flux_pu[row] = 0
        event.saturated_ohm[row] = loop_ohm * rng.uniform(20, 100)
    elif event_type == "flow step":
        event.flow_step_rad[row] = rng.uniform(-0.15, 0.15)
    elif event_type == "pole opening":
        event.trip_cycles[row, : rng.integers(1, 3), pole] = 0
    elif event_type == "pole closing":  # one pole recloses, or all three close a few milliseconds apart
        poles = (np.arange(3) == pole) | (rng.random() < 0.6)
        event.set_breaker(row, terminal=0, closed=~poles)
        event.set_breaker(row, terminal=1, closed=~poles | (rng.random() < 0.4))
        event.close_cycles[row, 0, poles] = np.where(np.arange(3) == pole, 0, rng.uniform(0, 0.3, 3))[poles]
    elif event_type == "de-energization":
        event.trip_cycles[row, BREAKERS] = 0
        event.set_breaker(row, terminal=1, closed=rng.random() < 0.4)
