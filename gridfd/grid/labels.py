"""Read the labels file, which gives the fault type of each record."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gridfd.errors import InputError, prefix_errors
from gridfd.grid.analysis.channel_groups import EMPTY_GROUP, ChannelGroup
from gridfd.grid.analysis.channel_selection import extract_phase_values, get_unit_scales
from gridfd.grid.analysis.preprocessing import RecordPreprocessor
from gridfd.grid.faults import parse_label
from gridfd.grid.hints import ABSENT_CHANNELS, Hints, parse_channel_cells, resolve_channels
from gridfd.grid.reading import read_record
from gridfd.tabular.tables import drop_missing_cells, parse_quantity, read_entries
from gridfd.tabular.text import normalize_name
from gridfd.utils.paths import resolve_listed_file, resolve_table_path


@dataclass(frozen=True)
class LabelledRecord:
    """One row of a labels file.

    Attributes:
        path: The record's file.
        label: One of `gridfd.grid.faults.LABELS`, unless custom labels are allowed.
        event: Records with the same event show the same fault, and must stay in the same split.
        onset_s: The start of the fault, from the first sample; None to detect it.
        hints: The channels and the line frequency, if the row gives them.
    """

    path: Path
    label: str
    event: str
    onset_s: float | None
    hints: Hints

    def waveforms(self) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
        """Read the record's three-phase voltages and currents.

        Returns:
            Times in seconds, shape (samples,); Va, Vb, Vc, Ia, Ib, Ic, shape (6, samples), each group in
            the unit of its first channel and NaN if absent; and the line frequency in Hz.

        Raises:
            InputError: The record is unreadable, or inconsistent with the row.
        """
        record = read_record(self.path)
        hints = self.hints
        frequency_hz = hints.frequency_hz or record.frequency_hz
        with prefix_errors(self.path):
            self.validate_onset(record.time_s[-1])
            if hints.voltage_channels is None or hints.current_channels is None or frequency_hz is None:
                bay = RecordPreprocessor(record, hints.frequency_hz).extract_waveforms(hints)
                voltage_group, current_group = bay.voltage_group, bay.current_group
                frequency_hz = frequency_hz or bay.frequency_hz
            else:
                voltage_group = ChannelGroup("V", resolve_channels(hints.voltage_channels, record, "V"))
                current_group = ChannelGroup("A", resolve_channels(hints.current_channels, record, "A"))
        phase_values = []
        for group in (voltage_group or EMPTY_GROUP, current_group or EMPTY_GROUP):
            first_scale = next(iter(get_unit_scales(record, group).values()), 1.0)
            phase_values.append(extract_phase_values(record, group, record.analog) / first_scale)
        return record.time_s, np.concatenate(phase_values), frequency_hz

    def validate_onset(self, end_s: float) -> None:
        """Raise `InputError` if `onset_s` is outside a record whose last sample is at `end_s`."""
        if self.onset_s is not None and not 0 <= self.onset_s <= end_s:
            raise InputError(f"onset_s is {self.onset_s:g}, but the record runs from 0 to {end_s:g} s")


def read_labels(
    path: str | os.PathLike[str], encoding: str | None = None, *, allow_custom_labels: bool = False
) -> list[LabelledRecord]:
    """Read a labels file. The records must exist, but are not opened.

    Args:
        path: A CSV file, a workbook, or a directory that contains labels.csv.
        encoding: The encoding of a CSV file, or None to detect it.
        allow_custom_labels: Accept labels that are not fault types, and convert them to lower case.

    Raises:
        InputError: The table is missing, empty or malformed, or gives one record two labels.
    """
    table_path = resolve_table_path(Path(path), "labels.csv")
    records = []
    event_names: dict[str, str] = {}
    first_rows: dict[Path, tuple[int, str]] = {}
    with prefix_errors(table_path):
        for line_number, cells in read_entries(table_path, ("file", "label"), encoding):
            with prefix_errors(f"line {line_number}"):
                record = _parse_entry(cells, table_path.parent, allow_custom_labels)
                stem = record.path.with_suffix("")  # Both files of a COMTRADE pair identify the same record.
                first_line, label = first_rows.setdefault(stem, (line_number, record.label))
                if label != record.label:
                    conflict = f"{record.label} here, but {label} on line {first_line}"
                    raise InputError(f"{record.path.name} is labelled {conflict}")
            if "event" in drop_missing_cells(cells):
                # Two spellings of one event would leak its records across the splits.
                event = event_names.setdefault(normalize_name(record.event), record.event)
                record = replace(record, event=event)
            records.append(record)
        if not records:
            raise InputError("the table lists no records")
    return list(dict.fromkeys(records))


def _parse_entry(raw_cells: dict[str, str], directory: Path, allow_custom_labels: bool) -> LabelledRecord:
    path = resolve_listed_file(directory, raw_cells["file"])
    cells = drop_missing_cells(raw_cells)
    onset_s = parse_quantity(cells, "onset_s") if "onset_s" in cells else None
    frequency_hz = parse_quantity(cells, "f0_hz") if "f0_hz" in cells else None
    voltages, currents = parse_channel_cells(cells)
    if voltages or currents:
        voltages, currents = voltages or ABSENT_CHANNELS, currents or ABSENT_CHANNELS
    try:
        label = parse_label(raw_cells["label"])
    except InputError:
        if not (allow_custom_labels and raw_cells["label"]):
            raise
        label = " ".join(raw_cells["label"].lower().split())
    default_event = Path(os.path.relpath(path, directory.resolve())).with_suffix("").as_posix()
    hints = Hints(voltages, currents, frequency_hz)
    return LabelledRecord(path, label, cells.get("event", default_event), onset_s, hints)
