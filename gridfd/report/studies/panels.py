"""One panel of a study's figure: rows of dots, lines over a numeric setting, or training curves."""

import textwrap
from math import isfinite
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter
from matplotlib.transforms import ScaledTranslation
from numpy.typing import NDArray

from gridfd.report.job_settings import parse_number
from gridfd.report.plots import helpers
from gridfd.report.statistics import CurveBand, stack_estimates
from gridfd.report.studies.analysis import StudyAnalysis, get_paper_value, group_in_display_order
from gridfd.report.studies.declaration import CURVE_AXIS_LABELS, PanelView, StudyQuantity
from gridfd.report.variants import Variant

type LineStyle = dict[str, Any]  # arguments of `Axes.plot`

# The first six are from Okabe and Ito's palette for colour-blind readers.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7B3294", "#999933")
_MARKERS = ("o", "s", "^", "v", "P", "X", "<", ">")
_LINE_STYLES = ("-", "--", "-.", (0, (6, 1, 1, 1, 1, 1)))
_NEUTRAL_COLOR = "0.3"
_PAPER_LABEL = "the paper's figure"
_PAPER_STYLE: LineStyle = {"marker": "D", "fillstyle": "none", "markersize": 8, "linestyle": "none"}
_SERIES_OFFSET_IN = 0.04  # between lines, so that no error bar hides another
_SERIES_SPAN_ROWS = 0.6  # likewise for the dots of one row
_TITLE_WIDTH_CHARS = 52
_ROW_LABEL_WIDTH_CHARS = 18
_MAX_MARKED_POINTS = 12  # a longer curve has no markers


def _aggregate_curves(variant: Variant, quantity: StudyQuantity) -> CurveBand | None:
    return variant.aggregate_curves(quantity.metric, "ci95", quantity.scale)


class StudyPanel:
    """A panel with those of its variants that have a value to plot."""

    def __init__(self, analysis: StudyAnalysis, view: PanelView, title: str, variants: list[Variant]) -> None:
        """Select the variants to plot.

        Args:
            analysis: the study.
            view: the panel's declaration.
            title: its title.
            variants: the variants that `view` selects.
        """
        self.analysis = analysis
        self.declaration = analysis.declaration
        self.view = view
        self.title = title
        self.quantity = self.declaration.quantities[view.y]
        self.x_quantity = self.declaration.quantities.get(view.x_as)
        self.ceiling = self.declaration.quantities.get(view.ceiling)
        self.is_curve = view.x in CURVE_AXIS_LABELS
        self.variants = list(filter(self._has_values, variants))
        self.x_values = [value for (value,) in group_in_display_order(self.variants, [view.x])]
        x_keys = () if self.is_curve else (view.x,)
        shown_keys = x_keys + view.series + view.dashes
        self.series_keys = view.series + analysis.find_extra_keys(self.variants, shown_keys)
        # Legend handles by label, in the order of the legend.
        self._handles: dict[str, dict[str, Line2D]] = {"colors": {}, "dashes": {}, "references": {}}

    def draw(self, axes: Axes, color_indices: dict[str, int], dash_indices: dict[str, int]) -> None:
        """Draw the panel.

        Args:
            axes: the axes to draw on.
            color_indices: the colour of each series label, shared by all panels and extended by this one.
            dash_indices: likewise for the line styles.
        """
        has_rows = not self.is_curve and not all(map(isfinite, map(self._get_x, self.variants)))
        groups = group_in_display_order(self.variants, self.series_keys + self.view.dashes)
        for index, variants in enumerate(groups.values()):
            style = self._assign_style(variants[0], color_indices, dash_indices)
            offset = index - (len(groups) - 1) / 2
            if self.is_curve:
                self._draw_curve(axes, variants[0], style)
            elif has_rows:
                self._draw_dots(axes, variants, style, _SERIES_SPAN_ROWS * offset / len(groups))
            else:
                self._draw_line(axes, sorted(variants, key=self._get_x), style, _SERIES_OFFSET_IN * offset)
        axes.set_title(textwrap.fill(self.title, _TITLE_WIDTH_CHARS), fontsize=11, parse_math=False)
        axes.grid(alpha=0.25, axis="x" if has_rows else "both")
        axes.spines[["top", "right"]].set_visible(False)
        value_axis = "x" if has_rows else "y"
        is_difference = bool(self.quantity.minus)
        helpers.format_value_axis(axes, value_axis, self.quantity.label, self.quantity.percent, is_difference)
        if has_rows:
            self._format_row_axis(axes)
        else:
            self._format_x_axis(axes)
        self._draw_legend(axes)

    def _has_values(self, variant: Variant) -> bool:
        if self.is_curve:
            return _aggregate_curves(variant, self.quantity) is not None
        quantities = filter(None, [self.quantity, self.x_quantity])
        return all(self.analysis.estimate_quantity(variant, quantity) for quantity in quantities)

    def _get_x(self, variant: Variant) -> float:
        """Return the x coordinate, which is infinite for a non-numeric setting."""
        if self.x_quantity:
            return self._stack_estimates([variant], self.x_quantity)[0, 0]
        return parse_number(*variant.get_settings([self.view.x]))

    def _stack_estimates(self, variants: list[Variant], quantity: StudyQuantity) -> NDArray:
        return stack_estimates(self.analysis.estimate_quantity(variant, quantity) for variant in variants)

    def _assign_style(
        self, variant: Variant, color_indices: dict[str, int], dash_indices: dict[str, int]
    ) -> LineStyle:
        """Return the line style of a variant's series, and add it to the legend."""
        series = self.declaration.describe_variant(variant, self.series_keys)
        index = color_indices.setdefault(series, len(color_indices)) % len(_COLORS)
        style: LineStyle = {"color": _COLORS[index], "marker": "" if self.is_curve else _MARKERS[index]}
        if series:
            self._handles["colors"][series] = Line2D([], [], markersize=5, **style)
        if dashes := self.declaration.describe_variant(variant, self.view.dashes):
            index = dash_indices.setdefault(dashes, len(dash_indices)) % len(_LINE_STYLES)
            style["linestyle"] = _LINE_STYLES[index]
            self._handles["dashes"][dashes] = Line2D([], [], color=_NEUTRAL_COLOR, ls=style["linestyle"])
        return style

    def _collect_paper_values(self, variants: list[Variant]) -> list[float]:
        """Return the paper's values, and add a legend entry if there are any."""
        values = [get_paper_value(variant, self.quantity) for variant in variants]
        if any(map(isfinite, values)):
            self._handles["references"][_PAPER_LABEL] = Line2D([], [], color=_NEUTRAL_COLOR, **_PAPER_STYLE)
        return values

    def _draw_ceiling(self, axes: Axes, x: Any, y: NDArray, color: str, label: str) -> None:
        axes.plot(x, y, ":", color=color, linewidth=1.3)
        self._handles["references"][label] = Line2D([], [], color=_NEUTRAL_COLOR, linestyle=":")

    def _draw_curve(self, axes: Axes, variant: Variant, style: LineStyle) -> None:
        band = _aggregate_curves(variant, self.quantity)
        assert band is not None
        if len(band.x) == 1:
            # The method is not trained, so its score applies to all epochs.
            axes.axhline(band.mean[0], linewidth=1.2, **style)
        else:
            style["marker"] = "." if len(band.x) <= _MAX_MARKED_POINTS else ""
            helpers.draw_band(axes, band, linewidth=1.2, **style)
        axes.plot(band.x[-1:], self._collect_paper_values([variant]), color=style["color"], **_PAPER_STYLE)
        if self.ceiling and (ceiling := _aggregate_curves(variant, self.ceiling)):
            self._draw_ceiling(axes, ceiling.x, ceiling.mean, style["color"], self.ceiling.label)

    def _draw_line(self, axes: Axes, variants: list[Variant], style: LineStyle, offset_in: float) -> None:
        x = list(map(self._get_x, variants))
        means, half_widths = self._stack_estimates(variants, self.quantity)
        errorbars = axes.errorbar(x, means, half_widths, markersize=5, capsize=2, elinewidth=0.8, **style)
        translation = ScaledTranslation(offset_in, 0, axes.figure.dpi_scale_trans)
        for artist in errorbars.get_children():
            artist.set_transform(axes.transData + translation)
        axes.plot(x, self._collect_paper_values(variants), color=style["color"], **_PAPER_STYLE)
        if self.ceiling:
            ceilings, _ = self._stack_estimates(variants, self.ceiling)
            self._draw_ceiling(axes, x, ceilings, style["color"], self.ceiling.label)

    def _draw_dots(self, axes: Axes, variants: list[Variant], style: LineStyle, offset: float) -> None:
        y = [self.x_values.index(variant.get_settings([self.view.x])[0]) + offset for variant in variants]
        means, half_widths = self._stack_estimates(variants, self.quantity)
        style["linestyle"] = ""
        axes.errorbar(means, y, xerr=half_widths, markersize=5, capsize=3, elinewidth=0.8, **style)
        axes.plot(self._collect_paper_values(variants), y, color=style["color"], **_PAPER_STYLE)

    def _format_row_axis(self, axes: Axes) -> None:
        labels = []
        for value in self.x_values:
            label = helpers.escape_label(self.declaration.get_label(self.view.x, value))
            labels.append(textwrap.fill(label, _ROW_LABEL_WIDTH_CHARS))
        axes.set_yticks(range(len(labels)), labels)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        for row in range(0, len(labels), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="0.96", zorder=0)

    def _format_x_axis(self, axes: Axes) -> None:
        key = self.view.x
        label = CURVE_AXIS_LABELS.get(key, self.declaration.get_label(key))
        axes.set_xlabel(helpers.escape_label(self.x_quantity.label if self.x_quantity else label))
        if self.view.log_x:
            axes.set_xscale("log")
            helpers.set_plain_log_labels(axes.xaxis, minor_thresholds=(2, 0.5))
        if key == "step":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        elif key == "epoch" and not self.view.log_x:
            helpers.set_integer_ticks(axes.xaxis, 8)
        elif not self.is_curve and not self.x_quantity:
            labels = [self.declaration.get_label(key, value) for value in self.x_values]
            axes.set_xticks(list(map(parse_number, self.x_values)), labels)
            axes.minorticks_off()

    def _draw_legend(self, axes: Axes) -> None:
        """Draw the legend below the x label, where it covers no data."""
        handles = self._handles["colors"] | self._handles["dashes"] | self._handles["references"]
        if not handles:
            return
        entry_width_chars = max(map(len, handles)) + 5
        axes.legend(
            handles.values(),
            list(map(helpers.escape_label, handles)),
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            bbox_transform=axes.transAxes + ScaledTranslation(0, -0.5, axes.figure.dpi_scale_trans),
            borderaxespad=0,
            ncols=int(np.clip(_TITLE_WIDTH_CHARS // entry_width_chars, 1, 4)),
            columnspacing=1.2,
            fontsize=9,
            frameon=False,
        )
