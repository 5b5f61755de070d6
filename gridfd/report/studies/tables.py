"""The tables of a study."""

from collections.abc import Iterator, Sequence
from math import isnan

from gridfd.report.studies.analysis import StudyAnalysis, get_paper_value, group_in_display_order
from gridfd.report.studies.declaration import StudyQuantity, TableView
from gridfd.report.tables import ReportCell, ReportTable, make_estimate_cell
from gridfd.report.variants import Variant


def build_study_tables(analysis: StudyAnalysis) -> list[ReportTable]:
    """Build the declared tables, omitting empty tables, rows and columns."""
    selections = analysis.split_views(analysis.declaration.tables)
    tables = [_build_table(analysis, *selection) for selection in selections]
    return [table for table in tables if table.rows]


def _build_table(
    analysis: StudyAnalysis, view: TableView, title: str, variants: list[Variant]
) -> ReportTable:
    declaration = analysis.declaration
    keys = view.rows + analysis.find_extra_keys(variants, view.rows + view.across)
    rows: dict[tuple, list[ReportCell]] = {values: [] for values in group_in_display_order(variants, keys)}
    header = list(map(declaration.get_label, keys))
    for quantity in map(declaration.quantities.__getitem__, view.columns):
        for group in group_in_display_order(variants, view.across).values():
            label = declaration.describe_variant(group[0], view.across)
            if len(view.columns) > 1 or not label:
                label = ": ".join(filter(None, [quantity.label, label]))
            variants_by_row = {variant.get_settings(keys): variant for variant in group}
            row_variants = list(map(variants_by_row.get, rows))
            for heading, cells in _iter_columns(analysis, quantity, label, row_variants):
                header.append(heading)
                for row, cell in zip(rows.values(), cells, strict=True):
                    row.append(cell)
    block = []
    for values, cells in rows.items():
        if any(cell.text for cell in cells):
            labels = map(declaration.get_label, keys, values, strict=True)
            block.append([*map(ReportCell, labels), *cells])
    return ReportTable(title, view.caption, header, len(keys), [block])


def _iter_columns(
    analysis: StudyAnalysis, quantity: StudyQuantity, label: str, variants: Sequence[Variant | None]
) -> Iterator[tuple[str, list[ReportCell]]]:
    """Yield the heading and cells of a quantity's estimates and then of the paper's values, if any."""
    sign = "+" if quantity.minus else ""
    max_seed_count = max(len(variant.runs) for variant in analysis.variants)
    cells = [ReportCell("")] * len(variants)
    for index, variant in enumerate(variants):
        if variant and (estimate := analysis.estimate_quantity(variant, quantity)):
            cell = make_estimate_cell(estimate, quantity.digits, is_difference=bool(quantity.minus))
            if estimate.seed_count < max_seed_count:
                cell = cell._replace(text=f"{cell.text} ({estimate.seed_count} of {max_seed_count} seeds)")
            cells[index] = cell
    if any(cell.text for cell in cells):
        yield label, cells
        paper_values = [get_paper_value(variant, quantity) for variant in variants]
        if not all(map(isnan, paper_values)):
            yield "Paper", [ReportCell("" if isnan(value) else f"{value:{sign}g}") for value in paper_values]
