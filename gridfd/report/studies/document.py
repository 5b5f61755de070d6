"""Rendering of a study: its Markdown page, its figure, and the terminal output."""

import textwrap
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from gridfd.errors import escape_unprintable
from gridfd.report.plots.helpers import render_palette_image
from gridfd.report.studies.analysis import StudyAnalysis, StudyJob
from gridfd.report.studies.declaration import StudyDeclaration
from gridfd.report.studies.panels import StudyPanel
from gridfd.report.studies.pictures import PICTURES
from gridfd.report.studies.tables import build_study_tables
from gridfd.report.tables import format_count
from gridfd.utils.atomic_write import write_atomically, write_text_atomically

_PANEL_WIDTH_IN = 5.2
_PANEL_HEIGHT_IN = 3.9
_PICTURE_HEIGHT_IN = 3.4
_TEXT_LINE_IN = 0.2
_FOOTER_CHARS_PER_IN = 13
_TITLE_CHARS_PER_IN = 8.84


class StudyOutput(NamedTuple):
    """The text for the terminal, and the paths of the page and the figure."""

    text: str
    paths: tuple[Path, Path]


def write_study(study: StudyDeclaration, jobs: Sequence[StudyJob], command: str, stem: Path) -> StudyOutput:
    """Write a study's page and figure.

    Args:
        study: the declaration.
        jobs: the study's jobs, of which at least one succeeded.
        command: the command line, which the page quotes.
        stem: the path of both files, without the suffixes `.md` and `.png`.
    """
    analysis = StudyAnalysis(study, jobs)
    seed_count = len(set().union(*(variant.runs for variant in analysis.variants)))
    figure_note = table_note = "One seed, so there are no intervals."
    if seed_count > 1:
        figure_note = f"Means over {seed_count} seeds; bars and bands are 95% intervals."
        table_note = f"Means over {seed_count} seeds ± half the width of the 95% t interval."
    if any(quantity.minus for quantity in study.quantities.values()):
        table_note += " Differences are paired by seed."
        if seed_count > 1:
            table_note += " They are bold where it excludes 0."
    page_failures = text_failures = ""
    if analysis.failures:
        heading = f"Left out, because they failed: {format_count(len(analysis.failures), 'job')}."
        items = "\n".join(escape_unprintable(f"- `{job}`: {error}") for job, error in analysis.failures)
        page_failures, text_failures = f"**{heading}**\n\n{items}", f"{heading}\n{items}"
        figure_note += f" {heading}"

    page_path, figure_path = Path(f"{stem}.md"), Path(f"{stem}.png")
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure = _plot_study(analysis, f"{study.caption} {figure_note}".strip())
    with write_atomically(figure_path) as temporary_path:
        render_palette_image(figure).save(temporary_path)
    tables = build_study_tables(analysis)
    paragraphs = [f"# {study.title}", f"```sh\n{command}\n```", study.caption, table_note, page_failures]
    paragraphs += [f"![{study.title}]({figure_path.name})", *(table.to_markdown() for table in tables)]
    write_text_atomically(page_path, "\n\n".join(filter(None, paragraphs)) + "\n")
    paragraphs = [study.title, *(table.to_text() for table in tables), text_failures]
    return StudyOutput("\n\n".join(filter(None, paragraphs)), (page_path, figure_path))


def _plot_study(analysis: StudyAnalysis, footer: str) -> Figure:
    """Lay out the title, the pictures, the non-empty panels and the footer."""
    study = analysis.declaration
    panels = [StudyPanel(analysis, *selection) for selection in analysis.split_views(study.panels)]
    panels = [panel for panel in panels if panel.variants]
    column_count = max(min(study.panels_per_row, len(panels)), 1)
    row_count = max(ceil(len(panels) / column_count), 1)
    width_in = _PANEL_WIDTH_IN * max(column_count, 2)
    title = textwrap.fill(study.title, int(_TITLE_CHARS_PER_IN * width_in))
    footer = textwrap.fill(footer, int(_FOOTER_CHARS_PER_IN * width_in))
    heights_in = [_PICTURE_HEIGHT_IN] * len(study.pictures) + [_PANEL_HEIGHT_IN * row_count]
    text_height_in = _TEXT_LINE_IN * (footer.count("\n") + 1.5 * title.count("\n") + 3)

    figure = Figure(figsize=(width_in, sum(heights_in) + text_height_in), dpi=100)
    figure.set_layout_engine("constrained", w_pad=0.1, h_pad=0.08)
    figure.suptitle(title, fontsize=14, fontweight="bold", parse_math=False)
    figure.supxlabel(footer, fontsize=10, color="0.25", parse_math=False)
    subfigures = figure.subfigures(len(heights_in), height_ratios=heights_in, squeeze=False)
    *picture_areas, panel_area = subfigures.flat
    first_run = next(iter(analysis.variants[0].runs.values()))
    for name, area in zip(study.pictures, picture_areas, strict=True):
        PICTURES[name](area, first_run)
    grid = panel_area.add_gridspec(row_count, column_count, wspace=0.06, hspace=0.06)
    color_indices: dict[str, int] = {}
    dash_indices: dict[str, int] = {}
    for index, panel in enumerate(panels):
        panel.draw(panel_area.add_subplot(grid[index]), color_indices, dash_indices)
    return figure
