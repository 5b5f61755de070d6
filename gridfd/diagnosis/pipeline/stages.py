"""The record pipeline. `diagnose_records` lists its stages in order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gridfd.diagnosis.model import GridModel
from gridfd.diagnosis.pipeline.fault_detection import Classification, FaultCandidate, FaultDetector
from gridfd.diagnosis.pipeline.fault_location import (
    LineMatch,
    add_single_ended_distance,
    add_two_ended_distances,
    match_line,
)
from gridfd.diagnosis.pipeline.fault_measurement import build_diagnosis, build_unsure_diagnosis
from gridfd.diagnosis.pipeline.results import FailedInput, RecordResult
from gridfd.errors import InputError
from gridfd.grid.analysis.preprocessing import BayWaveforms, InsufficientDataError, RecordPreprocessor
from gridfd.grid.hints import Hints
from gridfd.grid.lines import LineSpec
from gridfd.grid.reading import read_record
from gridfd.grid.record import Record

type NamedRecord = tuple[str, Record | Path]

# A forward pass costs nearly the same for one window as for a hundred, so records are batched.
_MAX_BATCH_RECORDS = 24
_MAX_BATCH_BYTES = 64 * 2**20


def diagnose_records(
    records: Iterable[NamedRecord],
    model: GridModel,
    hints: Hints | None = None,
    lines: Sequence[LineSpec] = (),
    encoding: str | None = None,
) -> Iterator[RecordResult]:
    """Run every record through the pipeline. The stages are lazy, so only one batch is in memory.

    Args:
        records: Pairs of a name and a loaded record or its path.
        model: The fault classifier.
        hints: Channels and frequency that override automatic detection.
        lines: Line parameters for fault location. Any two records may be the terminals of one line,
            so with `lines` nothing is yielded until all records are processed.
        encoding: Text encoding of the files; detected if None.

    Yields:
        One `Diagnosis` per record, in input order, or a `FailedInput` if the record is unusable.
    """
    states: _StateStream = (_RecordState(name, source) for name, source in records)
    states = _apply_stage(states, _load_record, encoding)
    states = _apply_stage(states, _extract_waveforms, hints or Hints(), lines)
    states = _apply_stage(states, _segment_waveforms)
    states = _classify_in_batches(states, model)
    states = _apply_stage(states, _detect_faults, model)
    results = (_measure_faults(state) for state in states)
    located = (add_single_ended_distance(result, line_match) for result, line_match in results)
    if lines:
        yield from add_two_ended_distances(list(located))
    else:
        yield from (result for result, _ in located)


class _RecordState:
    """One record's intermediate values, in the order in which the stages set them."""

    record: Record
    line_match: LineMatch | str | None = None
    waveforms: BayWaveforms
    detector: FaultDetector
    initial_classification: Classification
    faults: list[FaultCandidate]
    early_result: RecordResult | None = None  # if set, the remaining stages are skipped

    def __init__(self, name: str, source: Record | Path) -> None:
        self.name = name
        self.source = source


type _StateStream = Iterable[_RecordState]


def _apply_stage(states: _StateStream, stage: Callable[..., None], *arguments: Any) -> _StateStream:
    """Call `stage(state, *arguments)` on each state. An error affects that record only."""
    for state in states:
        try:
            if state.early_result is None:
                stage(state, *arguments)
        except InsufficientDataError as error:
            state.early_result = build_unsure_diagnosis(state.name, state.record, str(error))
        except InputError as error:
            state.early_result = FailedInput.from_error(state.name, error)
        except MemoryError:
            state.early_result = FailedInput(state.name, "too large for the available memory")
        if state.early_result is not None:
            # Release the samples, which `_MAX_BATCH_BYTES` does not count.
            vars(state).pop("record", None)
        yield state


def _load_record(state: _RecordState, encoding: str | None) -> None:
    if isinstance(state.source, Record):
        state.record = state.source
    else:
        state.record = read_record(state.source, encoding)


def _extract_waveforms(state: _RecordState, hints: Hints, lines: Sequence[LineSpec]) -> None:
    """Select the faulted bay's six channels, then clean and resample them."""
    preprocessor = RecordPreprocessor(state.record, hints.frequency_hz)
    if lines:
        state.line_match = match_line(preprocessor, state.name, hints, lines)
    if isinstance(state.line_match, LineMatch):
        hints = state.line_match.hints
    state.waveforms = preprocessor.extract_waveforms(hints)


def _segment_waveforms(state: _RecordState) -> None:
    state.detector = FaultDetector(state.waveforms)


def _classify_in_batches(states: _StateStream, model: GridModel) -> _StateStream:
    """Classify the initial windows of several records in one forward pass."""
    for batch in _split_batches(states):
        active_states = [state for state in batch if state.early_result is None]
        if active_states:
            windows = [state.detector.initial_windows for state in active_states]
            completed, probabilities = model.classify_windows(np.concatenate(windows))
            start = 0
            for state in active_states:
                stop = start + len(state.detector.initial_windows)
                state.initial_classification = completed[start:stop], probabilities[start:stop]
                start = stop
        yield from batch


def _split_batches(states: _StateStream) -> Iterator[list[_RecordState]]:
    batch, byte_count = [], 0
    for state in states:
        batch.append(state)
        if state.early_result is None:
            byte_count += state.record.analog.nbytes + state.waveforms.fine_samples.nbytes
        if len(batch) == _MAX_BATCH_RECORDS or byte_count > _MAX_BATCH_BYTES:
            yield batch
            batch, byte_count = [], 0
    yield batch


def _detect_faults(state: _RecordState, model: GridModel) -> None:
    state.faults = state.detector.detect_faults(model.classify_windows, state.initial_classification)


def _measure_faults(state: _RecordState) -> tuple[RecordResult, LineMatch | str | None]:
    if state.early_result is not None:
        return state.early_result, None
    return build_diagnosis(state.name, state.record, state.waveforms, state.faults), state.line_match
