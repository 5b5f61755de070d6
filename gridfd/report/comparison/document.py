"""Rendering of a comparison: the HTML page, its accompanying files, and the terminal output."""

import warnings
from collections import defaultdict
from typing import NamedTuple

from gridfd.diagnosis.scoring import ConfusionMatrix
from gridfd.report.comparison.analysis import JobComparison, VariantFamily
from gridfd.report.comparison.csv_files import render_csv_files
from gridfd.report.comparison.figures import plot_curves, plot_intervals
from gridfd.report.comparison.tables import build_tables
from gridfd.report.pages.templates import get_page_header, render_page
from gridfd.report.plots.helpers import render_pdf, render_svg
from gridfd.report.plots.job_figures import plot_confusion_matrices
from gridfd.report.predictions import compute_confusions, read_predictions
from gridfd.report.tables import ReportTable
from gridfd.report.variants import Variant

PAGE_HEADER = get_page_header("report")

# Maximum counts, for legibility and rendering time.
VARIANT_LIMITS = {"rows": 200, "printed": 20, "intervals": 24, "curves": 10, "confusions": 8}
_EXCLUDED_JOB_LIMITS = {"excluded_jobs": 200, "tracebacks": 50}
_MAX_CONFUSION_SEEDS = 10


class ReportSection(NamedTuple):
    """The part of the page for one family."""

    family: VariantFamily
    tables: dict[str, ReportTable]
    svgs: dict[str, str]
    confusions: dict[str, tuple[int, dict[str, ConfusionMatrix]]]  # `sum_confusions` by variant label


def sum_confusions(variant: Variant) -> tuple[int, dict[str, ConfusionMatrix]]:
    """Sum each target's confusion matrix over the first seeds, and return the seed count and the sums."""
    runs = list(variant.runs.values())[:_MAX_CONFUSION_SEEDS]
    predictions = list(filter(None, (run.job.read_output(read_predictions) for run in runs)))
    return len(predictions), compute_confusions(predictions)


def _render_section(family: VariantFamily, files: dict[str, bytes]) -> ReportSection:
    """Build a family's section, and add its LaTeX tables and PDF figures to `files`."""
    section = ReportSection(family, build_tables(family, VARIANT_LIMITS["rows"]), {}, {})
    for name, table in section.tables.items():
        files[f"{family.name}-{name}.tex"] = table.to_latex().encode()

    variants = family.select_top(VARIANT_LIMITS["intervals"])
    for name, figure in (
        ("scores", plot_intervals(family, variants)),
        ("differences", plot_intervals(family, variants, is_difference=True)),
        ("curves", plot_curves(family, family.select_top(VARIANT_LIMITS["curves"]))),
    ):
        if figure is not None:
            section.svgs[name] = render_svg(figure)
            files[f"{family.name}-{name}.pdf"] = render_pdf(figure)

    for variant in family.select_top(VARIANT_LIMITS["confusions"]):
        seed_count, confusions = sum_confusions(variant)
        if confusions:
            section.confusions[family.format_label(variant)] = seed_count, confusions
            figure = plot_confusion_matrices(confusions)
            files[f"{family.name}-confusion-{variant.number}.pdf"] = render_pdf(figure)
    return section


def render_report(comparison: JobComparison, files_directory_name: str) -> tuple[str, dict[str, bytes]]:
    """Return the HTML page, and the content of its CSV, LaTeX and PDF files by name.

    Args:
        comparison: the content.
        files_directory_name: the name of the directory for the files, which the page mentions.
    """
    files = render_csv_files(comparison)
    with warnings.catch_warnings():
        # Matplotlib warns for each character that its font lacks; the page displays them all.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        sections = [_render_section(family, files) for family in comparison.families]
    excluded_by_cause = defaultdict(list)
    for entry in comparison.excluded_jobs[: _EXCLUDED_JOB_LIMITS["excluded_jobs"]]:
        excluded_by_cause[entry.status, entry.reason].append(entry)
    page = render_page(
        "report",
        comparison=comparison,
        sections=sections,
        excluded_by_cause=excluded_by_cause,
        limits=VARIANT_LIMITS | _EXCLUDED_JOB_LIMITS,
        file_names=sorted(files),
        files_directory_name=files_directory_name,
    )
    return page, files


def format_report_text(comparison: JobComparison) -> str:
    """Return the summary line and the tables of scores and differences, for a terminal."""
    parts = [comparison.summary]
    for family in comparison.families:
        tables = build_tables(family, VARIANT_LIMITS["printed"])
        parts += [table.to_text() for name, table in tables.items() if name != "details"]
    return "\n\n".join(parts)
