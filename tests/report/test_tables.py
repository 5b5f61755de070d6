from math import nan

import pytest

from gridfd.report.cells import align_columns
from gridfd.report.statistics import Estimate
from gridfd.report.tables import ReportCell, ReportTable, make_estimate_cell

ROW = [ReportCell("a|b_\x1b"), ReportCell("−1.0 ± 0.5", bold=True, footnote="* One seed.")]
TABLE = ReportTable("Title", "Caption", ["name", "gain"], 1, [[ROW]])


def test_table_as_text_has_ascii_signs_and_no_control_characters():
    expected = ["Title", "name             gain", r"a|b_\x1b  -1.0 +- 0.5", "* One seed."]
    assert TABLE.to_text().splitlines() == expected


def test_table_as_markdown_escapes_column_separator():
    expected = ["| name | gain |", "| --- | ---: |", r"| a\|b_\x1b | **−1.0 ± 0.5** |"]
    assert TABLE.to_markdown().split("\n\n") == ["## Title", "Caption", "\n".join(expected), "* One seed."]


def test_table_as_latex_escapes_special_characters():
    assert (
        r"a\textbar{}b\_\textbackslash{}x1b & \textbf{$-$1.0 $\pm$ 0.5} \\" in TABLE.to_latex().splitlines()
    )


@pytest.mark.parametrize(("mean", "ci95", "expected"), [(0.5, 0.02, "+50.0 ± 2.0"), (-1e-5, nan, "+0.0")])
def test_make_estimate_cell_omits_missing_interval_and_negative_zero(mean, ci95, expected):
    cell = make_estimate_cell(Estimate(mean, ci95, 1, ""), 1, 100, is_difference=True)
    assert (cell.text, cell.bold) == (expected, "±" in expected)


def test_align_columns_measures_wide_and_combining_characters():
    rows = [("故障", "1"), ("e\u0301", "22"), ("abc", "3")]
    assert align_columns(rows, "<>") == ["故障   1", "e\u0301     22", "abc    3"]
