"""The tables of a comparison: scores, differences to the baselines, and secondary metrics."""

from collections.abc import Sequence
from math import isnan

from gridfd.report.comparison.analysis import VariantFamily
from gridfd.report.job_settings import round_value
from gridfd.report.jobs import VALIDATION_METRIC
from gridfd.report.statistics import Estimate
from gridfd.report.tables import ReportCell, ReportTable, make_estimate_cell
from gridfd.report.variants import Variant

_FOOTNOTES_BY_BASIS = {
    "job": "* One seed: the job's own interval, which leaves out the spread between seeds.",
    "clusters": "* One common seed: paired by example, with a cluster-robust interval over installations "
    "or events. It leaves out the spread between seeds.",
    "incidents": "** One common seed: paired by example. These jobs did not record their installations, "
    "so the interval is over incidents and may be too narrow.",
}
_NO_INTERVAL_FOOTNOTE = (
    "A difference without an interval has one common seed, and no common examples to pair."
)
_CODE_DIGEST_LENGTH = 8


def get_metric_heading(metric: str) -> str:
    """Return the heading of a primary metric: its target, or "reward"."""
    return metric.rpartition("/")[0]


def _make_cell(estimate: Estimate | None, is_percent: bool, *, is_difference: bool = False) -> ReportCell:
    if estimate is None:
        return ReportCell("")
    digits, scale = (1, 100) if is_percent else (3, 1)
    cell = make_estimate_cell(estimate, digits, scale, is_difference=is_difference)
    if isnan(estimate.ci95):
        return cell._replace(footnote=_NO_INTERVAL_FOOTNOTE if is_difference else "")
    footnote = _FOOTNOTES_BY_BASIS.get(estimate.basis, "")
    marker = footnote.partition(" ")[0]
    return ReportCell(cell.text + marker, cell.bold, footnote)


def _assemble_table(
    family: VariantFamily, title: str, caption: str, header: list[str], rows: dict[Variant, list[ReportCell]]
) -> ReportTable:
    """Prepend each variant's number and settings to its cells, and make one block per setup.

    `rows` has all selected variants. One without cells gets no row.
    """
    if len(rows) < len(family.variants):
        title += f" ({len(rows)} of {len(family.variants):,} variants: the best by validation, and baselines)"
    keys = family.label_keys
    shows_code = family.code_version_count > 1
    label_header = ["#", *keys, "code"] if shows_code else ["#", *keys]
    blocks = []
    for setup in family.setups:
        block = []
        for variant in filter(rows.get, setup):
            labels = [str(variant.number), *(round_value(variant.settings.get(key, "")) for key in keys)]
            if shows_code:
                labels.append(variant.origin.code[:_CODE_DIGEST_LENGTH] or "unknown")
            block.append([*map(ReportCell, labels), *rows[variant]])
        blocks.append(block)
    return ReportTable(title, caption, label_header + header, len(label_header), list(filter(None, blocks)))


def _build_scores_table(family: VariantFamily, variants: Sequence[Variant]) -> ReportTable:
    """Tabulate the validation score and the primary test metrics."""
    best_variants = {setup[0] for setup in family.setups if len(setup) > 1}
    rows = {}
    for variant in variants:
        validation_cell = _make_cell(variant.scores.get(VALIDATION_METRIC), family.is_learner)
        if validation_cell.text and variant in best_variants:
            validation_cell = validation_cell._replace(bold=True)
        cells = [_make_cell(variant.scores.get(name), family.is_learner) for name in family.primary_metrics]
        rows[variant] = [ReportCell(str(len(variant.runs))), validation_cell, *cells]
    title = "Test accuracy after adaptation, in %" if family.is_learner else "Test reward per agent and slot"
    caption = (
        "Means over seeds with 95% t intervals. Choose settings by the validation score; "
        "the best on the same data and protocol is bold."
    )
    header = ["seeds", "validation", *map(get_metric_heading, family.primary_metrics)]
    return _assemble_table(family, title, caption, header, rows)


def _build_differences_table(family: VariantFamily, variants: Sequence[Variant]) -> ReportTable:
    """Tabulate the paired differences to the baselines."""
    rows: dict[Variant, list[ReportCell]] = {variant: [] for variant in variants}
    baseline_labels = set()
    for variant in filter(family.differences.get, variants):
        differences, baseline = family.differences[variant], family.baselines[variant]
        baseline_labels.add(family.format_label(baseline))
        seed_count = min(estimate.seed_count for estimate in differences.values())
        rows[variant] += [ReportCell(f"#{baseline.number}"), ReportCell(str(seed_count))]
        for estimate in map(differences.get, family.primary_metrics):
            rows[variant].append(_make_cell(estimate, family.is_learner, is_difference=True))
    title = "Difference to the baseline, in points" if family.is_learner else "Difference to the baseline"
    baseline_name = f" (#{baseline_labels.pop()})" if len(baseline_labels) == 1 else ""
    caption = (
        f"Each variant minus the baseline on the same data and protocol{baseline_name}, paired by seed. "
        "Bold where the 95% interval excludes 0; there is no correction for making many comparisons."
    )
    header = ["baseline", "seeds", *map(get_metric_heading, family.primary_metrics)]
    return _assemble_table(family, title, caption, header, rows)


def _build_details_table(family: VariantFamily, variants: Sequence[Variant]) -> ReportTable:
    """Tabulate the secondary metrics."""
    caption = "The Bayes filter's reward on the same test slots, and the agents' own while they trained."
    headings = {"reward/optimum": "optimum", "reward/train_mean": "in training"}
    if family.is_learner:
        caption = "The accuracy in % on the same questions before adaptation, and macro F1 after it."
        headings = {}
        for target in map(get_metric_heading, family.primary_metrics):
            headings[f"{target}/zero_shot_accuracy"] = f"{target} no example"
            headings[f"{target}/macro_f1"] = f"{target} macro F1"
    rows = {}
    for variant in variants:
        rows[variant] = [_make_cell(variant.scores.get(name), name.endswith("accuracy")) for name in headings]
    return _assemble_table(family, "Further scores", caption, list(headings.values()), rows)


def build_tables(family: VariantFamily, max_row_count: int) -> dict[str, ReportTable]:
    """Build the tables "scores", "differences" and "details", omitting an empty one.

    Args:
        family: the learners or the agents.
        max_row_count: the maximum number of variants in each table.
    """
    variants = family.select_top(max_row_count)
    tables = {
        "scores": _build_scores_table(family, variants),
        "differences": _build_differences_table(family, variants),
        "details": _build_details_table(family, variants),
    }
    return {name: table for name, table in tables.items() if table.blocks}
