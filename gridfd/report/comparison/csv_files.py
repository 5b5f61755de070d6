"""The CSV files of a comparison, which contain every job and variant at full precision."""

import csv
import io
from math import isfinite

from gridfd.report.cells import escape_spreadsheet_text
from gridfd.report.comparison.analysis import JobComparison, VariantFamily
from gridfd.report.job_settings import parse_number

_ESTIMATE_COLUMNS = ("metric", "mean", "ci95", "seeds", "interval_over")


def _format_cell(value: object) -> object:
    # A negative number starts like a formula, but must remain a number.
    if isinstance(value, str) and not isfinite(parse_number(value)):
        return escape_spreadsheet_text(value)
    return "" if isinstance(value, float) and not isfinite(value) else value


def _encode_csv(rows: list[list]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_format_cell, row) for row in rows)
    # The byte-order mark makes Excel decode the file as UTF-8.
    return text.getvalue().encode("utf-8-sig", "replace")


def _build_family_rows(family: VariantFamily) -> dict[str, list[list]]:
    """Return the header and the rows of each of a family's files."""
    runs = [run for variant in family.variants for run in variant.runs.values()]
    metrics = list(dict.fromkeys(metric for run in runs for metric in run.metrics))
    label_columns = ["variant", *family.varying_keys]
    files: dict[str, list[list]] = {
        "scores": [[*label_columns, *_ESTIMATE_COLUMNS]],
        "differences": [[*label_columns, "baseline", *_ESTIMATE_COLUMNS]],
        "seeds": [[*label_columns, "seed", "job", "job_seconds", *metrics]],
        "settings": [["variant", "code", "inputs", *family.keys]],
    }
    for variant in family.variants:
        labels = [variant.number, *map(variant.settings.get, family.varying_keys)]
        for metric, estimate in variant.scores.items():
            files["scores"].append([*labels, metric, *estimate])
        for metric, estimate in family.differences.get(variant, {}).items():
            files["differences"].append([*labels, family.baselines[variant].number, metric, *estimate])
        for seed, run in variant.runs.items():
            values = map(run.metrics.get, metrics)
            files["seeds"].append([*labels, seed, run.job.name, run.job.result.seconds, *values])
        digests = variant.origin.code, variant.origin.inputs
        files["settings"].append([variant.number, *digests, *map(variant.settings.get, family.keys)])
    if not family.differences:
        del files["differences"]
    return files


def render_csv_files(comparison: JobComparison) -> dict[str, bytes]:
    """Return the content of each CSV file, by file name."""
    files = {}
    for family in comparison.families:
        for name, rows in _build_family_rows(family).items():
            files[f"{family.name}-{name}.csv"] = _encode_csv(rows)
    if comparison.excluded_jobs:
        rows = [["job", "status", "why", "settings"]]
        for job, status, reason, settings in comparison.excluded_jobs:
            rows.append([job.name, status, reason, settings])
        files["left-out.csv"] = _encode_csv(rows)
    return files
