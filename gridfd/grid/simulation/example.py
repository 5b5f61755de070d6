"""The records of `gridfd example`: simulated events on one 220 kV line, as recorder files."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.faults import LABELS
from gridfd.grid.record import Record
from gridfd.grid.simulation.circuit import ARC, BREAKERS, BUS_A, BUS_B, CircuitEvent, LineCircuit
from gridfd.grid.simulation.presets import ScenarioSet, build_short_circuits
from gridfd.grid.simulation.recorder import RecorderModel
from gridfd.grid.simulation.records import simulate_records

_LENGTH_KM, _Z1_OHM, _Z0_OHM = 120, 7.2 + 48j, 30 + 144j
_STATIONS = ("North", "South")
_FREQUENCY_HZ, _SAMPLE_RATE_HZ = 50, 2000
_CYCLES_BEFORE, _CYCLES_AFTER = 5, 32
_FIRST_EVENT_TIME, _EVENT_INTERVAL = datetime(2024, 6, 14, 1, 5), timedelta(minutes=37, seconds=11)
_SOUTH_CLOCK_ERROR = timedelta(seconds=3.4)


class _ExampleCase(NamedTuple):
    name: str
    label: str
    distance_km: float | None = None  # from North; None if the event is not on the line
    recorder_count: int = 1
    is_csv: bool = False


_CASES = (
    _ExampleCase("lightning", "AG", 36, recorder_count=2),
    _ExampleCase("clash", "BC", 84, recorder_count=2),
    _ExampleCase("reclose", "CG", 60),
    _ExampleCase("evolving", "BG", 18),
    _ExampleCase("busbar", "ABC"),
    _ExampleCase("inrush", "none"),
    _ExampleCase("export", "ABG", 48, is_csv=True),
)


def generate_example_records() -> dict[str, bytes]:
    """Return the content of each file by name: the records, lines.csv, and labels.csv with true distances."""
    scenarios = _build_scenarios()
    files: dict[str, bytes] = {}
    label_rows = ["file,label,event,true_distance_km"]
    record_pairs = simulate_records(scenarios, _CYCLES_BEFORE, _CYCLES_AFTER, np.random.default_rng(0))
    for row, (case, records) in enumerate(zip(_CASES, record_pairs, strict=True)):
        for terminal, record in enumerate(records[: case.recorder_count]):
            stem = f"{case.name}-{_STATIONS[terminal].lower()}"
            filename = f"{stem}.csv" if case.is_csv else f"{stem}.cfg"
            if case.is_csv:
                files[filename] = _format_csv(record)
            else:
                start_time = _FIRST_EVENT_TIME + row * _EVENT_INTERVAL + terminal * _SOUTH_CLOCK_ERROR
                status = _build_status_channels(record.time_s, scenarios.event[row], terminal)
                contents = _format_comtrade(record, status, _STATIONS[terminal], start_time)
                files[filename], files[f"{stem}.dat"] = contents
            distance_km = "" if case.distance_km is None else abs(terminal * _LENGTH_KM - case.distance_km)
            label_rows.append(f"{filename},{case.label},{case.name},{distance_km}")
    impedances = ",".join(f"{ohm.real:g}+j{ohm.imag:g}" for ohm in (_Z1_OHM, _Z0_OHM))
    line_rows = ["line,station_a,station_b,length_km,z1_ohm,z0_ohm"]
    line_rows.append(f"North-South,*-north.*,South,{_LENGTH_KM},{impedances}")
    return files | {"labels.csv": _encode_lines(label_rows), "lines.csv": _encode_lines(line_rows)}


def _build_scenarios() -> ScenarioSet:
    ones, terminal_ones = np.ones(len(_CASES)), np.ones((len(_CASES), 2))
    line = LineCircuit(
        z1_ohm=_Z1_OHM * ones,
        z0_ohm=_Z0_OHM * ones,
        b1_siemens=3.4e-4 * ones,
        b0_siemens=2.1e-4 * ones,
        series_capacitor_ohm=0 * terminal_ones,
        source_kv=220 * terminal_ones * np.exp([0, -0.2j]),
        source_z1_ohm=terminal_ones * [1.5 + 18j, 3 + 30j],
        source_z0_ohm=terminal_ones * [2 + 22j, 5 + 45j],
        bus_b_siemens=1e-4 * terminal_ones,
        load_siemens=2e-3 * terminal_ones,
        line_side_vt=np.zeros_like(terminal_ones, bool),
    )
    labels = np.array([LABELS.index(case.label) for case in _CASES])
    event = build_short_circuits(labels, arc_ohm=ones.copy(), ground_ohm=4 * ones)
    for row, case in enumerate(_CASES):
        event.angle_rad[row] = row
        if case.distance_km is not None:
            event.position_pu[row] = case.distance_km / _LENGTH_KM
            event.trip_cycles[row, BREAKERS] = [[3.5], [4]]
        if case.name == "reclose":
            event.close_cycles[row, 0] = 20
        elif case.name == "evolving":
            event.close_cycles[row, ARC, 2] = 4
            event.trip_cycles[row, BREAKERS] = 8
        elif case.name == "busbar":
            event.node[row] = BUS_A
            event.trip_cycles[row, ARC] = 5
            event.arc_ohm[row] = 4
        elif case.name == "inrush":
            event.node[row] = BUS_B
            event.saturated_ohm[row] = 200
            event.residual_flux_pu[row] = [0.6, -0.6, 0]
    recorder = RecorderModel.create_ideal(_FREQUENCY_HZ, np.array([_FREQUENCY_HZ]), _SAMPLE_RATE_HZ)
    return ScenarioSet(line, event, labels, replace(recorder, noise=np.repeat([[0.1, 0.001]], 3, 1)))


def _build_status_channels(time_s: NDArray, event: CircuitEvent, terminal: int) -> dict[str, NDArray]:
    """Return the relay's digital outputs. It trips two cycles before the breaker contacts open."""
    cycles = time_s * _FREQUENCY_HZ - _CYCLES_BEFORE
    open_cycles, reclose_cycles = event.trip_cycles[terminal, 0], event.close_cycles[terminal, 0]
    fault_cycles = np.where(cycles >= reclose_cycles, cycles - reclose_cycles, cycles)
    return {
        "Trip": (fault_cycles >= open_cycles - 2) & (fault_cycles < open_cycles + 3),
        "Breaker open": fault_cycles >= open_cycles,
        "Reclose": abs(cycles - reclose_cycles + 2) < 2,
    }


def _format_comtrade(record: Record, status: dict, station: str, start_time: datetime) -> tuple[bytes, bytes]:
    """Return the .cfg and .dat files of a COMTRADE 1999 ASCII record."""
    scales, sample_count = abs(record.analog).max(1) / 32000, len(record.time_s)
    header = [f"{station},gridfd example,1999", f"{6 + len(status)},6A,{len(status)}D"]
    for index, (name, unit, scale) in enumerate(zip(record.names, record.units, scales, strict=True)):
        header.append(f"{index + 1},{name},{'ABC'[index % 3]},,{unit},{scale:.5e},0,0,-32767,32767,1,1,P")
    header += [f"{number},{name},,,0" for number, name in enumerate(status, 1)]
    header += [f"{_FREQUENCY_HZ}", "1", f"{_SAMPLE_RATE_HZ},{sample_count}"]
    trigger_time = start_time + timedelta(seconds=_CYCLES_BEFORE / _FREQUENCY_HZ)
    header += [f"{start_time:%d/%m/%Y,%H:%M:%S.%f}", f"{trigger_time:%d/%m/%Y,%H:%M:%S.%f}", "ASCII", "1"]
    counts = record.analog / scales[:, None]
    columns = np.round([np.arange(sample_count) + 1, record.time_s * 1e6, *counts, *status.values()])
    return _encode_lines(header), _encode_lines([",".join(map(str, row)) for row in columns.astype(int).T])


def _format_csv(record: Record) -> bytes:
    columns = [f"{name} ({unit})" for name, unit in zip(record.names, record.units, strict=True)]
    rows = [",".join(map("{:.4f}".format, row)) for row in np.column_stack([record.time_s, record.analog.T])]
    return _encode_lines([",".join(["time (s)", *columns]), *rows])


def _encode_lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\r\n" for line in lines).encode()
