"""Format diagnoses as text, as a terminal table and as CSV."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any

from gridfd.diagnosis.pipeline.fault_measurement import SEQUENCE_NAMES
from gridfd.diagnosis.pipeline.results import Diagnosis, FailedInput, LaterFault, RecordResult, StatusChange
from gridfd.errors import escape_unprintable
from gridfd.report.cells import align_columns, escape_spreadsheet_text

# The alignment of each column, by title.
TABLE_COLUMNS = {
    "file": "<",
    "fault": "<",
    "confidence": ">",
    "inception s": ">",
    "duration ms": ">",
    "direction": "<",
    "peak kA": ">",
    "sag %": ">",
    "distance km": ">",
}
_UNREADABLE_CELLS = ["unreadable"] + ["-"] * (len(TABLE_COLUMNS) - 2)
CSV_COLUMNS = (
    *("file", "station", "fault_type", "confidence", "reason"),
    *("inception_s", "inception_time", "duration_s", "direction"),
    *("line", "distance_km", "distance_low_km", "distance_high_km", "paired_with", "distance_note"),
    *(f"{statistic}_current_{phase}_a" for statistic in ("peak", "rms") for phase in "ABC"),
    "sag_depth",
    *(f"{name}_{quantity}" for name in SEQUENCE_NAMES for quantity in ("rms", "angle_deg")),
    *("frequency_hz", "rotation", "voltage_channels", "current_channels"),
    *("later_faults", "status_changes", "notes", "error"),
)
_RELATION_PHRASES = {"evolved": "evolved into", "closed onto": "closed onto", "new": "another fault,"}


def _format_number(value: float | None, format_spec: str, scale: float = 1) -> str:
    return "-" if value is None else format(value * scale, format_spec)


def format_cells(diagnosis: Diagnosis) -> list[str]:
    """Return the cells of `TABLE_COLUMNS`, except for the file."""
    # Use the faulted phases, or all phases if the type is unsure.
    peaks_a = []
    for phase, peak_a in (diagnosis.peak_current_a or {}).items():
        if peak_a and (phase in diagnosis.fault_type or diagnosis.reason):
            peaks_a.append(peak_a)
    distance = "-"
    if diagnosis.distance_km is not None and diagnosis.distance_range_km is not None:
        distance = "{:.1f} ({:.1f} to {:.1f})".format(diagnosis.distance_km, *diagnosis.distance_range_km)
    return [
        diagnosis.fault_type,
        f"{diagnosis.confidence:.2f}",
        _format_number(diagnosis.inception_s, ".4f"),
        _format_number(diagnosis.duration_s, ".0f", 1e3),
        diagnosis.direction or "-",
        _format_number(max(peaks_a, default=None), ".3g", 1e-3),
        _format_number(diagnosis.sag_depth, ".0f", 100),
        distance,
    ]


def format_channels(names: Sequence[str | None] | None) -> str:
    """Join the channel names of three phases, with "-" for a missing phase."""
    return "none" if names is None else ", ".join(name or "-" for name in names)


def _format_later_fault(fault: LaterFault) -> str:
    duration = "" if fault.duration_s is None else f" for {1e3 * fault.duration_s:.0f} ms"
    return f"{_RELATION_PHRASES[fault.relation]} {fault.fault_type} at {fault.inception_s:.4f} s{duration}"


def format_status_change(change: StatusChange) -> str:
    """Return text such as "Trip on at 0.1200 s"."""
    return f"{change.name} {'on' if change.state else 'off'} at {change.time_s:.4f} s"


def iter_remarks(diagnosis: Diagnosis) -> Iterator[str]:
    """Yield the reasons, later faults and notes, which have no table column."""
    if diagnosis.reason:
        yield f"unsure: {diagnosis.reason}"
    yield from map(_format_later_fault, diagnosis.later_faults)
    if diagnosis.distance_km is not None:
        method = f"both ends, with {diagnosis.paired_with}" if diagnosis.paired_with else "this end alone"
        yield f"distance on {diagnosis.line}, from {method}"
    if diagnosis.distance_note:
        prefix = "no distance: " if diagnosis.distance_km is None else ""
        yield prefix + diagnosis.distance_note
    yield from diagnosis.notes


def _iter_detail_lines(diagnosis: Diagnosis) -> Iterator[str]:
    """Yield the time and channels, the remarks, and the first status change of each kind."""
    if diagnosis.frequency_hz:
        voltages = format_channels(diagnosis.voltage_channels)
        currents = format_channels(diagnosis.current_channels)
        parts = [f"V {voltages}", f"I {currents}", f"{diagnosis.frequency_hz:g} Hz"]
        if diagnosis.inception_time:
            parts.insert(0, diagnosis.inception_time.isoformat(" ", "milliseconds"))
        yield "; ".join(parts)
    yield from iter_remarks(diagnosis)
    first_changes: dict[str, StatusChange] = {}
    for change in diagnosis.status_changes:
        if change.kind:
            first_changes.setdefault(change.kind, change)
    if first_changes:
        parts = [format_status_change(change) for change in first_changes.values()]
        omitted_count = len(diagnosis.status_changes) - len(first_changes)
        if omitted_count:
            parts.append(f"{omitted_count} more status changes")
        yield "; ".join(parts)


def format_text_table(results: Sequence[RecordResult]) -> str:
    """Return one row per result, each followed by indented details."""
    rows = [list(TABLE_COLUMNS)]
    for result in results:
        cells = _UNREADABLE_CELLS if isinstance(result, FailedInput) else format_cells(result)
        rows.append([escape_unprintable(str(result.file)), *cells])
    alignments = "".join(TABLE_COLUMNS.values())
    if not any(isinstance(result, Diagnosis) and result.line for result in results):
        # Drop the distance column.
        rows, alignments = [row[:-1] for row in rows], alignments[:-1]
    header, *row_lines = align_columns(rows, alignments)
    lines = [header]
    for row_line, result in zip(row_lines, results, strict=True):
        lines.append(row_line)
        if isinstance(result, Diagnosis):
            lines += [f"    {escape_unprintable(detail)}" for detail in _iter_detail_lines(result)]
    return "\n".join(lines)


def _flatten_result(result: RecordResult) -> dict[str, Any]:
    """Return scalar values for `CSV_COLUMNS`. Missing values may be absent."""
    values = result.as_dict()
    if isinstance(result, FailedInput):
        return values
    values["distance_low_km"], values["distance_high_km"] = result.distance_range_km or (None, None)
    for statistic in ("peak", "rms"):
        for phase, current_a in (values[f"{statistic}_current_a"] or {}).items():
            values[f"{statistic}_current_{phase}_a"] = current_a
    for name, component in (result.sequence or {}).items():
        values |= {f"{name}_{quantity}": value for quantity, value in component.items()}
    return values | {
        "voltage_channels": format_channels(result.voltage_channels),
        "current_channels": format_channels(result.current_channels),
        "later_faults": "; ".join(map(_format_later_fault, result.later_faults)),
        "status_changes": "; ".join(map(format_status_change, result.status_changes)),
        "notes": "; ".join(result.notes),
    }


def format_csv(results: Sequence[RecordResult]) -> str:
    """Return CSV text with `CSV_COLUMNS`. Text cells are escaped against formula injection."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, CSV_COLUMNS, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for values in map(_flatten_result, results):
        for column, value in values.items():
            if isinstance(value, str):
                values[column] = escape_spreadsheet_text(escape_unprintable(value))
        writer.writerow(values)
    return buffer.getvalue()
