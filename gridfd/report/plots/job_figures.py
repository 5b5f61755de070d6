"""Learning curves, reward curves and confusion matrices. Comparisons of jobs use the same axes."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from gridfd.awareness.metrics import RewardCurve
from gridfd.diagnosis.scoring import ConfusionMatrix
from gridfd.report.plots import helpers
from gridfd.report.statistics import CurveBand
from gridfd.utils.results import MetricsRow

OPTIMUM_LABEL = "optimum (Bayes filter)"
_Y_LABEL_WIDTH_IN = 0.85
_MATRIX_MARGIN_IN = 0.65  # beside the class labels, for the ticks and the axis label
_ROTATED_HEIGHT_RATIO = 0.65  # of a label rotated by 40 degrees, to its width
_CLASS_PITCH_IN = 0.36  # the side of a confusion matrix's cell
_MATRIX_SIDE_RANGE_IN = (3.2, 20)
_DARK_CELL_FRACTION = 0.5  # above which a cell's count is white


def create_learning_axes(
    targets: Sequence[str], legend_height_in: float = 0
) -> tuple[Figure, dict[str, Axes]]:
    """Create one column per target, with the training loss above the validation accuracy.

    Args:
        targets: the names of the targets.
        legend_height_in: the space to reserve below the axes.

    Returns:
        The figure, and the axes for each curve name.
    """
    axes_size_in = (3.3 if len(targets) > 1 else 5.5, 2.2)
    margins_in = [_Y_LABEL_WIDTH_IN] * len(targets)
    bottom_in = helpers.X_LABEL_HEIGHT_IN + legend_height_in
    figure, grid = helpers.create_axes_grid(targets, margins_in, axes_size_in, bottom_in, row_count=2)
    axes_by_curve: dict[str, Axes] = {}
    for target, (loss, accuracy) in zip(targets, grid.T, strict=True):
        loss.sharex(accuracy)
        loss.set(ylabel="training loss", yscale="log")
        helpers.set_plain_log_labels(loss.yaxis)
        accuracy.set(xlabel="epoch", ylabel="validation accuracy (%)")
        accuracy.locator_params("y", nbins=5)
        helpers.set_integer_ticks(accuracy.xaxis, 5)
        axes_by_curve |= {f"{target}/train_loss": loss, f"{target}/val_accuracy": accuracy}
    for axes in grid.flat:
        axes.grid(alpha=0.3)
    return figure, axes_by_curve


def create_reward_axes(legend_height_in: float = 0) -> tuple[Figure, dict[str, Axes]]:
    """Create a figure for the training and validation rewards, and return it and its axes by curve name."""
    titles = "Training, accumulated since the first slot", "Validation, without exploration"
    bottom_in = helpers.X_LABEL_HEIGHT_IN + legend_height_in
    figure, grid = helpers.create_axes_grid(titles, [_Y_LABEL_WIDTH_IN] * 2, (4.2, 3.1), bottom_in)
    for axes in grid.flat:
        axes.set(xlabel="slots trained", ylabel="mean reward per agent and slot")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(nbins=6)
        axes.grid(alpha=0.3)
    return figure, {"reward/train_mean": grid[0, 0], "reward/val_mean": grid[0, 1]}


def plot_learning_curves(rows: Sequence[MetricsRow], targets: Sequence[str]) -> Figure:
    """Plot a learner's training loss, and its validation accuracy before and after adaptation.

    Args:
        rows: the rows of the job's `metrics.csv`.
        targets: the targets to plot, one per column.
    """
    figure, axes_by_curve = create_learning_axes(targets)
    for target in targets:
        accuracy_axes = axes_by_curve[f"{target}/val_accuracy"]
        for axes, name, label, scale in (
            (axes_by_curve[f"{target}/train_loss"], "train_loss", None, 1),
            (accuracy_axes, "val_zero_shot_accuracy", "no example", 100),
            (accuracy_axes, "val_accuracy", "adapted", 100),
        ):
            values = scale * np.array([row[f"{target}/{name}"] for row in rows if f"{target}/{name}" in row])
            axes.plot(np.arange(1, len(values) + 1), values, marker=".", label=label)
        accuracy_axes.legend()
    return figure


def plot_reward_curves(training: RewardCurve, validation: RewardCurve) -> Figure:
    """Plot the mean reward and the mean optimum. The band spans the seeds' gaps to their optima.

    Args:
        training: the rewards accumulated during training.
        validation: the rewards without exploration.
    """
    figure, axes_by_curve = create_reward_axes()
    for axes, curve in zip(axes_by_curve.values(), (training, validation), strict=True):
        if curve.slots:
            reward, optimum = np.array(curve.reward), np.array(curve.optimum)  # (points, seeds)
            shifted = reward - optimum + optimum.mean(1, keepdims=True)
            band = CurveBand(np.array(curve.slots), reward.mean(1), shifted.min(1), shifted.max(1))
            helpers.draw_band(axes, band, "C0", marker=".", label="agents")
            axes.plot(curve.slots, optimum.mean(1), "k_--", label=OPTIMUM_LABEL)
            axes.legend(loc="lower right")
    return figure


def plot_confusion_matrices(confusions: Mapping[str, ConfusionMatrix]) -> Figure:
    """Plot each target's counts of test predictions, shaded by their fraction of the row."""
    matrices = confusions.values()
    row_labels = [list(map(helpers.escape_label, matrix.true_labels)) for matrix in matrices]
    column_labels = [list(map(helpers.escape_label, matrix.predicted_labels)) for matrix in matrices]
    side_in = float(np.clip(_CLASS_PITCH_IN * max(map(len, column_labels)), *_MATRIX_SIDE_RANGE_IN))
    margins_in = [helpers.measure_width_in(labels) + _MATRIX_MARGIN_IN for labels in row_labels]
    bottom_in = _ROTATED_HEIGHT_RATIO * max(map(helpers.measure_width_in, column_labels)) + _MATRIX_MARGIN_IN
    figure, grid = helpers.create_axes_grid(confusions, margins_in, (side_in, side_in), bottom_in)
    for axes, (counts, *_), rows, columns in zip(grid[0], matrices, row_labels, column_labels, strict=True):
        fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        axes.pcolormesh(range(len(columns)), range(len(rows)), fractions, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts):
            color = "white" if fractions[row, column] > _DARK_CELL_FRACTION else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=color, size=8)
        axes.set_xticks(range(len(columns)), columns, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(rows)), rows)
        axes.set(xlabel="answer", xlim=(-0.5, len(columns) - 0.5))
        axes.set(ylabel="truth", ylim=(len(rows) - 0.5, -0.5))
    return figure
