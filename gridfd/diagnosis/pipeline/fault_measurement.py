"""Measure the detected faults and assemble the `Diagnosis`."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from gridfd.diagnosis.pipeline.fault_detection import MIN_FAULT_PROBABILITY, FaultCandidate
from gridfd.diagnosis.pipeline.results import UNSURE, DiagnosedFault, Diagnosis, LaterFault, WaveformEvidence
from gridfd.diagnosis.pipeline.status_changes import find_status_changes
from gridfd.grid.analysis.breaker import is_line_in_service
from gridfd.grid.analysis.channel_groups import ChannelGroup
from gridfd.grid.analysis.measurements import FaultSegment, measure_extremes
from gridfd.grid.analysis.preprocessing import BayWaveforms
from gridfd.grid.faults import FAULTED_PHASES, LABELS
from gridfd.grid.record import Record, parse_unit
from gridfd.grid.window import ONSET, SAMPLES, SAMPLES_PER_CYCLE, VOLTAGES

MIN_CONFIDENCE = 0.6  # below this probability, the fault type is `UNSURE`
SEQUENCE_NAMES = ("V0", "V1", "V2", "I0", "I1", "I2")

_MAX_CANDIDATE_COUNT = 3
_MIN_CANDIDATE_PROBABILITY = 0.01  # to be listed in `candidates`
_MIN_ALTERNATIVE_PROBABILITY = 0.1  # to be named in `reason`
_MIN_SAMPLE_COVERAGE = 0.7  # below this fraction, `reason` mentions missing samples
_CLEARING_MARGIN_STEPS = 2  # excluded from the extremes, as the clearing position is approximate
_OVERVIEW_BIN_COUNT = 400


def build_unsure_diagnosis(name: str, record: Record, reason: str) -> Diagnosis:
    """Return the diagnosis of a `record`, called `name`, that is unusable for the given `reason`."""
    changes, _ = find_status_changes(record)
    fault = DiagnosedFault(fault_type=UNSURE, confidence=0.0, reason=reason)
    return Diagnosis(**vars(fault), file=name, station=record.station, status_changes=changes)


def build_diagnosis(
    name: str, record: Record, waveforms: BayWaveforms, faults: list[FaultCandidate]
) -> Diagnosis:
    """Measure each fault and collect the record's metadata.

    Args:
        name: Value of `Diagnosis.file`.
        record: The original record.
        waveforms: Its preprocessed waveforms.
        faults: The output of `FaultDetector.detect_faults`.

    Returns:
        The diagnosis, without a distance.
    """
    first_fault, *subsequent_faults = faults
    segment = _cut_segment(waveforms, first_fault)
    later_faults = []
    for fault in subsequent_faults:
        measurements = _measure_fault(record, waveforms, fault, _cut_segment(waveforms, fault))
        later_faults.append(LaterFault(**vars(measurements), relation=fault.relation))

    notes = list(waveforms.notes)
    if segment and not first_fault.has_prefault_data:
        notes.append("the fault began before the record started, or in its first cycle")
    if segment and first_fault.clearing_step is None:
        notes.append("the record ends before the fault is cleared")
    if _has_unknown_unit(record, waveforms.voltage_group):
        notes.append("the voltage unit is unknown, so volts are assumed")
    if _has_unknown_unit(record, waveforms.current_group):
        notes.append("the current unit is unknown, so amperes are assumed")
    changes, change_count = find_status_changes(record)
    if change_count > len(changes):
        notes.append(f"{len(changes)} of {change_count} status changes are listed")

    return Diagnosis(
        **vars(_measure_fault(record, waveforms, first_fault, segment)),
        file=name,
        station=record.station,
        frequency_hz=round(waveforms.frequency_hz, 2),
        rotation={1: "ABC", -1: "ACB"}.get(waveforms.rotation),
        voltage_channels=_get_channel_names(record, waveforms.voltage_group),
        current_channels=_get_channel_names(record, waveforms.current_group),
        later_faults=tuple(later_faults),
        status_changes=changes,
        notes=tuple(notes),
        evidence=_collect_evidence(waveforms, first_fault, segment),
    )


def _cut_segment(waveforms: BayWaveforms, fault: FaultCandidate) -> FaultSegment | None:
    if fault.fault_probability < MIN_FAULT_PROBABILITY:
        return None
    end_step = max(fault.steady_end_step, fault.disturbance.developed_step + SAMPLES_PER_CYCLE // 2)
    return FaultSegment.from_waveforms(waveforms, fault.disturbance, end_step)


def _has_unknown_unit(record: Record, group: ChannelGroup | None) -> bool:
    return group is not None and not parse_unit(record.units[group.channel_indices[0]])[0]


def _get_channel_names(record: Record, group: ChannelGroup | None) -> tuple[str | None, ...] | None:
    if group is None:
        return None
    names = []
    for indices in group.channels:
        names.append("+".join(record.names[index] for index in indices) or None)
    return tuple(names)


def _round_significant(value: float) -> float:
    return float(f"{value:.4g}")


def _key_by_phase(values: NDArray) -> dict[str, float | None] | None:
    if np.isnan(values).all():
        return None
    phase_values = zip("ABC", values, strict=True)
    return {phase: None if np.isnan(value) else _round_significant(value) for phase, value in phase_values}


def _select_fault_type(fault: FaultCandidate) -> DiagnosedFault:
    """Return the most likely type, or `UNSURE` with a reason, without measurements."""
    top_labels = (-fault.probabilities).argsort()[:_MAX_CANDIDATE_COUNT]
    probabilities = {LABELS[label]: round(float(fault.probabilities[label]), 3) for label in top_labels}
    candidates = {name: value for name, value in probabilities.items() if value >= _MIN_CANDIDATE_PROBABILITY}
    top_type = LABELS[top_labels[0]]
    result = DiagnosedFault(fault_type=top_type, confidence=probabilities[top_type], candidates=candidates)
    if result.confidence < MIN_CONFIDENCE:
        return replace(result, fault_type=UNSURE, reason=_explain_uncertainty(fault, candidates))
    return result


def _measure_fault(
    record: Record, waveforms: BayWaveforms, fault: FaultCandidate, segment: FaultSegment | None
) -> DiagnosedFault:
    if segment is None:
        return _select_fault_type(fault)
    start_step = fault.disturbance.inception_step
    if fault.relation == "evolved":
        start_step = fault.disturbance.developed_step
    inception_s = waveforms.get_time_s(start_step)
    inception_time = None
    if record.start_time is not None:
        with suppress(OverflowError):
            inception_time = record.start_time + timedelta(seconds=round(inception_s, 4))

    duration_s = None
    end_step = waveforms.coarse_samples.shape[-1]
    if fault.clearing_step is not None:
        duration_s = round(waveforms.get_time_s(fault.clearing_step) - inception_s, 4)
        end_step = fault.clearing_step - _CLEARING_MARGIN_STEPS
    peak_currents, rms_currents, sag_depth = measure_extremes(waveforms, start_step, end_step)
    phases = FAULTED_PHASES[fault.fault_label]
    has_sag_depth = np.isfinite(fault.window[VOLTAGES][phases]).any() and not np.isnan(sag_depth)
    return replace(
        _select_fault_type(fault),
        inception_s=round(inception_s, 4),
        inception_time=inception_time,
        duration_s=duration_s,
        direction=segment.find_direction(phases),
        peak_current_a=_key_by_phase(peak_currents),
        rms_current_a=_key_by_phase(rms_currents),
        sag_depth=round(sag_depth, 3) if has_sag_depth else None,
        sequence=_measure_sequence_components(segment),
    )


def _measure_sequence_components(segment: FaultSegment) -> dict[str, dict[str, float]] | None:
    """Return the RMS and angle of each component. Angles are relative to V1, or to I1 if V1 is missing."""
    values = segment.compute_sequence_components(segment.fault_phasors)[:2].ravel()
    phasors = {name: value for name, value in zip(SEQUENCE_NAMES, values, strict=True) if np.isfinite(value)}
    if not segment.has_zero_sequence_voltage:
        phasors.pop("V0", None)
    reference = phasors.get("V1", phasors.get("I1", 1)).conjugate()
    components = {}
    for name, phasor in phasors.items():
        # Adding 0.0 converts -0.0 to 0.0.
        angle_deg = round(float(np.angle(phasor * reference, deg=True)), 1) + 0.0
        components[name] = {"rms": _round_significant(abs(phasor)), "angle_deg": angle_deg}
    return components or None


def _explain_uncertainty(fault: FaultCandidate, candidates: dict[str, float]) -> str:
    """List the alternative types, and the missing data that may cause the low confidence."""
    alternatives = [
        f"{name} ({value:.0%})" for name, value in candidates.items() if value >= _MIN_ALTERNATIVE_PROBABILITY
    ]
    causes = [f"it could be {' or '.join(alternatives) or 'any of several types'}"]
    is_recorded = np.isfinite(fault.window)
    has_channel = is_recorded.any(1)
    for quantity, has_phase in zip(("voltage", "current"), has_channel.reshape(2, 3), strict=True):
        if not has_phase.any():
            causes.append(f"there are no {quantity}s")
        elif not has_phase.all():
            causes.append(f"the {quantity} of phase {'ABC'[has_phase.argmin()]} is missing")
    if fault.is_obscured:
        causes.append("the record has a gap or ends at the disturbance")
    elif not fault.has_prefault_data:
        causes.append("there is no pre-fault data")
    elif has_channel.any() and is_recorded[has_channel, ONSET:].mean() < _MIN_SAMPLE_COVERAGE:
        causes.append("samples are missing after the inception")
    return "; ".join(causes)


def _collect_evidence(
    waveforms: BayWaveforms, fault: FaultCandidate, segment: FaultSegment | None
) -> WaveformEvidence:
    inception_step = fault.disturbance.inception_step
    offsets_s = (np.arange(SAMPLES) - ONSET) / (SAMPLES_PER_CYCLE * waveforms.frequency_hz)
    window_time_s = waveforms.get_time_s(inception_step) + offsets_s
    window = fault.window
    if waveforms.interpolated_mask is not None:
        # Restore the gaps that resampling interpolated.
        indices = np.searchsorted(waveforms.fine_time_s, window_time_s - 1e-9)
        window = np.where(waveforms.interpolated_mask.take(indices, axis=1, mode="clip"), np.nan, window)

    # Keep each bin's minimum and maximum, so that downsampling preserves the peaks.
    samples = waveforms.coarse_samples
    bin_starts = np.unique(np.linspace(0, samples.shape[-1], _OVERVIEW_BIN_COUNT, endpoint=False).astype(int))
    minima, maxima = np.fmin.reduceat(samples, bin_starts, 1), np.fmax.reduceat(samples, bin_starts, 1)
    return WaveformEvidence(
        window=window,
        completed_window=fault.completed_window,
        window_time_s=window_time_s,
        overview=np.stack([minima, maxima], -1).reshape(6, -1).astype(np.float32),
        overview_time_s=waveforms.fine_time_s[bin_starts * waveforms.oversampling].repeat(2),
        segment=segment,
        stayed_in_service=is_line_in_service(waveforms, inception_step, fault.clearing_step),
    )
