"""The table model of all reports, and its renderers. `pages/report.html` has the one for HTML."""

from itertools import chain
from math import isnan
from typing import NamedTuple

from gridfd.errors import escape_unprintable
from gridfd.report.cells import align_columns
from gridfd.report.statistics import Estimate

_ASCII_SIGNS = str.maketrans({"±": "+-", "−": "-"})
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}", "-": "-{}"}
    | {"±": r"$\pm$", "−": "$-$"}
)


class ReportCell(NamedTuple):
    """A table cell. Each renderer escapes its text."""

    text: str
    bold: bool = False
    footnote: str = ""


class ReportTable(NamedTuple):
    """A table whose left-aligned label columns are followed by right-aligned number columns."""

    title: str
    caption: str
    header: list[str]
    label_column_count: int
    blocks: list[list[list[ReportCell]]]  # groups of rows, which a rule separates

    @property
    def rows(self) -> list[list[ReportCell]]:
        """The rows of all blocks."""
        return list(chain.from_iterable(self.blocks))

    @property
    def footnotes(self) -> list[str]:
        """The distinct footnotes of the cells."""
        return sorted({cell.footnote for cell in chain.from_iterable(self.rows)} - {""})

    def to_text(self) -> str:
        """Render the table for a terminal, without its caption."""
        rows = [_format_cells(row, _ASCII_SIGNS, "%s") for row in (self._header_cells, *self.rows)]
        lines = align_columns(rows, "".join(self._list_alignments("<", ">")))
        return "\n".join([self.title, *map(str.rstrip, lines), *self.footnotes])

    def to_markdown(self) -> str:
        """Render the table as a Markdown section."""
        rows = [_format_cells(row, {ord("|"): r"\|"}, "**%s**") for row in (self._header_cells, *self.rows)]
        rows.insert(1, self._list_alignments("---", "---:"))
        body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        return "\n\n".join(filter(None, [f"## {self.title}", self.caption, body, *self.footnotes]))

    def to_latex(self) -> str:
        """Render the table as a booktabs `tabular`, with its title, caption and footnotes as comments."""
        comments = self.title, self.caption, *self.footnotes, r"\usepackage{booktabs}"
        lines = [f"% {escape_unprintable(comment)}" for comment in comments]
        lines += [rf"\begin{{tabular}}{{{''.join(self._list_alignments('l', 'r'))}}}", r"\toprule"]
        lines.append(_format_latex_row(self._header_cells))
        for block in self.blocks:
            lines += [r"\midrule", *map(_format_latex_row, block)]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    @property
    def _header_cells(self) -> list[ReportCell]:
        return list(map(ReportCell, self.header))

    def _list_alignments(self, left: str, right: str) -> list[str]:
        return [left if index < self.label_column_count else right for index in range(len(self.header))]


def _format_cells(row: list[ReportCell], escapes: dict[int, str], bold_format: str) -> list[str]:
    texts = []
    for cell in row:
        text = escape_unprintable(cell.text).translate(escapes)
        texts.append(bold_format % text if cell.bold else text)
    return texts


def _format_latex_row(row: list[ReportCell]) -> str:
    return " & ".join(_format_cells(row, _LATEX_ESCAPES, r"\textbf{%s}")) + r" \\"


def make_estimate_cell(estimate: Estimate, digits: int, scale: int = 1, *, is_difference: bool) -> ReportCell:
    """Return a cell with `mean ± half width`, or with the mean alone if it has no interval.

    Args:
        estimate: the value to format.
        digits: the number of decimals.
        scale: a factor, such as 100 for percent.
        is_difference: if so, the mean has a sign, and is bold if its interval excludes 0.
    """
    sign = "+" if is_difference else ""
    text = f"{scale * estimate.mean:{sign}z.{digits}f}".replace("-", "−")
    if not isnan(estimate.ci95):
        text += f" ± {scale * estimate.ci95:.{digits}f}"
    return ReportCell(text, bold=is_difference and abs(estimate.mean) > estimate.ci95)


def format_count(count: int, noun: str) -> str:
    """Return a phrase such as "1 job" or "1,200 jobs".

    Args:
        count: the number of items.
        noun: the singular of a noun with a regular plural.
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
