"""The figures of a comparison: confidence intervals, and curves averaged over seeds."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gridfd.report.comparison.analysis import VariantFamily
from gridfd.report.comparison.tables import get_metric_heading
from gridfd.report.plots import helpers, job_figures
from gridfd.report.statistics import stack_estimates
from gridfd.report.variants import Variant

_INTERVAL_WIDTH_IN = 2.9
_INTERVAL_ROW_IN = 0.24
_LEGEND_ROW_IN = 0.22


def plot_intervals(
    family: VariantFamily, variants: Sequence[Variant], *, is_difference: bool = False
) -> Figure | None:
    """Plot one row per variant and one panel per primary metric, or return None if there are no estimates.

    Args:
        family: the learners or the agents.
        variants: the variants of `family` to show.
        is_difference: whether to plot the differences to the baselines, instead of the scores.
    """
    estimates = {variant: variant.scores for variant in variants}
    if is_difference:
        paired_variants = filter(family.differences.get, variants)
        estimates = {variant: family.differences[variant] for variant in paired_variants}
    available_metrics = set().union(*estimates.values())
    metrics = [metric for metric in family.primary_metrics if metric in available_metrics]
    if not metrics:
        return None
    scale, x_label = (100, "test accuracy (%)") if family.is_learner else (1, "test reward")
    if is_difference:
        x_label = "difference (points)" if family.is_learner else "difference"
    labels = [helpers.escape_label(family.format_label(variant)) for variant in estimates]
    margins_in = [helpers.measure_width_in(labels) + 0.25] + [0.35] * (len(metrics) - 1)
    axes_size_in = _INTERVAL_WIDTH_IN, _INTERVAL_ROW_IN * (len(labels) + 1)
    figure, grid = helpers.create_axes_grid(map(get_metric_heading, metrics), margins_in, axes_size_in)
    rows = np.arange(len(labels))
    for axes, metric in zip(grid[0], metrics, strict=True):
        means, half_widths = scale * stack_estimates(scores.get(metric) for scores in estimates.values())
        axes.hlines(rows, 0, 1, "0.92", linewidth=0.8, transform=axes.get_yaxis_transform(), zorder=0)
        axes.errorbar(means, rows, xerr=np.abs(half_widths), fmt="o", markersize=4, capsize=2)
        helpers.format_value_axis(axes, "x", x_label, family.is_learner, is_difference)
        axes.set(ylim=(len(labels) - 0.3, -0.7), yticks=[])
        axes.locator_params("x", nbins=5)
        axes.grid(axis="x", alpha=0.3)
    grid[0, 0].set_yticks(rows, labels)
    return figure


def plot_curves(family: VariantFamily, variants: Sequence[Variant]) -> Figure | None:
    """Plot the training and validation curves, or return None if no variant was trained.

    Args:
        family: the learners or the agents.
        variants: the variants of `family` to show. A fixed rule has no training curve, and is skipped.
    """
    headings = list(map(get_metric_heading, family.primary_metrics))
    suffix = "train_loss" if family.is_learner else "train_mean"
    trained = [variant for variant in variants if _filter_curve_prefixes([variant], headings, suffix)]
    if not trained:
        return None
    labels = [helpers.escape_label(family.format_label(variant)) for variant in trained]
    handles = [Line2D([], [], c=f"C{index}", marker=".", label=label) for index, label in enumerate(labels)]
    if family.is_learner:
        targets = _filter_curve_prefixes(trained, headings, suffix)
        figure, axes_by_curve = job_figures.create_learning_axes(targets, _LEGEND_ROW_IN * (len(handles) + 1))
    else:
        handles.append(Line2D([], [], color="grey", ls="--", linewidth=1, label=job_figures.OPTIMUM_LABEL))
        figure, axes_by_curve = job_figures.create_reward_axes(_LEGEND_ROW_IN * (len(handles) + 1))
    for metric, axes in axes_by_curve.items():
        scale = 100 if metric.endswith("accuracy") else 1
        optimum_metric = metric.removesuffix("_mean") + "_optimum"  # only the rewards have one
        for index, variant in enumerate(trained):
            if band := variant.aggregate_curves([metric], "range", scale):
                helpers.draw_band(axes, band, f"C{index}", marker=".")
            if optimum := variant.aggregate_curves([optimum_metric], "range"):
                axes.plot(optimum.x, optimum.mean, "--", color=f"C{index}", linewidth=1)
    figure.legend(handles=handles, loc="lower center", frameon=False)
    return figure


def _filter_curve_prefixes(variants: Sequence[Variant], prefixes: Sequence[str], suffix: str) -> list[str]:
    """Return the prefixes for which any variant has the curve `prefix/suffix`."""
    runs = [run for variant in variants for run in variant.runs.values()]
    return [prefix for prefix in prefixes if any(run.get_curve(f"{prefix}/{suffix}") for run in runs)]
