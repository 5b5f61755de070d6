"""Render the HTML page of `gridfd diagnose`."""

from collections.abc import Iterator, Sequence

import numpy as np

from gridfd.diagnosis.pipeline.results import Diagnosis, RecordResult
from gridfd.grid.window import CURRENTS, VOLTAGES
from gridfd.report.pages import diagnosis_tables
from gridfd.report.pages.templates import get_page_header, render_page
from gridfd.report.pages.waveform_svg import draw_phasors, draw_waveforms

PAGE_HEADER = get_page_header("diagnose")


def render_diagnosis_page(results: Sequence[RecordResult]) -> str:
    """Return a self-contained page. Only results with `evidence` have plots."""
    return render_page("diagnose", results=results, tables=diagnosis_tables, iter_figures=_iter_figures)


def _iter_figures(diagnosis: Diagnosis) -> Iterator[tuple[str, str, str, str]]:
    """For voltages and currents, yield a title and SVGs of the record, the window and the phasors."""
    evidence = diagnosis.evidence
    if evidence is None:
        return
    spans_s = []
    for fault in (diagnosis, *diagnosis.later_faults):
        if fault.inception_s is not None:
            duration_s = np.inf if fault.duration_s is None else fault.duration_s
            spans_s.append((fault.inception_s, fault.inception_s + duration_s))
    for title, rows, unit, channels in (
        ("Voltages", VOLTAGES, "V", diagnosis.voltage_channels),
        ("Currents", CURRENTS, "A", diagnosis.current_channels),
    ):
        if channels is None:
            continue
        overview_svg = draw_waveforms(evidence.overview_time_s, evidence.overview[rows], unit, spans_s)
        window, completed_window = evidence.window[rows], evidence.completed_window[rows]
        window_svg = draw_waveforms(evidence.window_time_s, window, unit, spans_s[:1], completed_window)
        phasor_svg = ""
        if segment := evidence.segment:
            phasor_svg = draw_phasors(segment.prefault_phasors[rows], segment.fault_phasors[rows], unit)
        yield f"{title}: {diagnosis_tables.format_channels(channels)}", overview_svg, window_svg, phasor_svg
