"""Diagrams of a job's sensing game, which each fill one row of a study's figure."""

from collections.abc import Callable

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import SubFigure
from numpy.typing import NDArray
from torch import Tensor

from gridfd.report.jobs import SeedResult
from gridfd.report.studies.compression import compute_relative_error, sample_windows
from gridfd.tensor import tucker, tucker_to_tensor

# Coordinates are in cell heights.
_SHEAR = 0.45  # of a slice in oblique projection
_SLICE_GAP = 0.35
_NUMBER_CELL_WIDTH = 1.6
_READING_LOSS = 0.2  # the fraction of lost readings, so that the effect of completion is visible


def _create_canvas(subfigure: SubFigure, title: str) -> Axes:
    axes = subfigure.add_subplot(aspect="equal")
    axes.set_title(title, fontsize=11)
    axes.axis("off")
    return axes


def _draw_cells(axes: Axes, x: NDArray, y: NDArray, values: Tensor, limit: float) -> QuadMesh:
    colormap = colormaps["RdBu"].with_extremes(bad="0.6")
    edge_style: dict = {"edgecolor": "white", "linewidth": 0.6, "antialiased": True}
    return axes.pcolormesh(x, y, values.numpy(), cmap=colormap, vmin=-limit, vmax=limit, **edge_style)


def _draw_numbers(axes: Axes, left: float, values: Tensor, label: str) -> float:
    """Draw a matrix, or a tensor's slices below one another, with the values. Return the right edge."""
    row_count, column_count = values.shape[:2]
    slices = values.reshape(row_count, column_count, -1).unbind(2)
    limit = 1.8 * max(float(values.abs().max()), 1)  # keeps the colours light enough for black text
    column_edges = left + _NUMBER_CELL_WIDTH * np.arange(column_count + 1)
    for index, matrix in enumerate(slices):
        top = (len(slices) / 2 - index) * (row_count + _SLICE_GAP) - _SLICE_GAP / 2
        x, y = np.meshgrid(column_edges, top - np.arange(row_count + 1))
        _draw_cells(axes, x, y, matrix, limit)
        for (row, column), value in np.ndenumerate(matrix.numpy()):
            center = left + _NUMBER_CELL_WIDTH * (column + 0.5), top - row - 0.5
            axes.text(*center, f"{value:z.1f}", ha="center", va="center", fontsize=9)
    axes.text(column_edges.mean(), -5.2, label, ha="center", va="top", fontsize=9)
    return column_edges[-1]


def draw_tucker_parts(subfigure: SubFigure, run: SeedResult) -> None:
    """Draw the Tucker decomposition of a small window, as in figure 4 of the situation-awareness paper.

    Args:
        subfigure: the area to draw in. It stays empty unless the job has a Tucker fusion.
        run: the job and seed whose game is sampled.
    """
    sample = sample_windows(run.job, run.seed, 1, agents=3, channels=3, window=3, loss=0, coupling=0)
    if sample is None:
        return
    (readings,), _, _ = sample
    core, factors = tucker(readings, (2, 2, 2))
    reconstruction = tucker_to_tensor(core, factors)
    error = compute_relative_error(reconstruction, readings)
    title = "Tucker decomposition of 3 agents × 3 channels × 3 slots (1 is healthy, -1 faulty)"
    axes = _create_canvas(subfigure, title)
    left = 0.0
    for values, label, operator in (
        (readings, "readings: agents × channels,\none block for each slot", "≈"),
        (core, "core,\n2 × 2 × 2", "×"),
        (factors[0], "factor of\nthe agents", "×"),
        (factors[1], "factor of\nthe channels", "×"),
        (factors[2], "factor of\nthe slots", "="),
        (reconstruction, f"rebuilt, with an\nerror of {error:.0%}", ""),
    ):
        left = _draw_numbers(axes, left, values, label) + 3
        axes.text(left - 1.5, 0, operator, ha="center", va="center", fontsize=16)
    axes.set(xlim=(-0.5, left - 2.5), ylim=(-6.8, 5.1))


def draw_fused_tensor(subfigure: SubFigure, run: SeedResult) -> None:
    """Draw a window's states, readings and fusion, as in figure 5 of the situation-awareness paper.

    Args:
        subfigure: the area to draw in. It stays empty unless the job has a Tucker fusion.
        run: the job and seed whose game is sampled.
    """
    size = 5
    overrides = {"agents": size, "channels": size, "window": size, "loss": _READING_LOSS, "coupling": 0}
    sample = sample_windows(run.job, run.seed, 1, **overrides)
    if sample is None:
        return
    readings, states, fusion = sample
    fused = fusion.model_copy(update={"ranks": (1, None, None)})(readings).expand_as(readings)
    tensors = {
        "true states": states,
        "readings; grey ones were lost": readings,
        "fused: completed, cut to rank 1\nover the agents, and normalised": fused / fused.abs().max(),
    }
    title = f"Fusing {size} agents × {size} channels × {size} slots, cut open between the slots"
    axes = _create_canvas(subfigure, title)
    agent, channel = np.meshgrid(np.arange(size + 1), np.arange(size + 1))
    slice_pitch = size * _SHEAR + _SLICE_GAP
    for index, (label, values) in enumerate(tensors.items()):
        left = index * (size * slice_pitch + 2)
        for slot, matrix in enumerate(values[0].unbind(2)):
            slice_left = left + slot * slice_pitch
            mesh = _draw_cells(axes, slice_left + _SHEAR * agent, _SHEAR * agent - channel, matrix.T, 1)
            axes.text(slice_left + 1.2, -size - 0.1, f"slot {slot + 1}", ha="center", va="top", fontsize=7)
        axes.text(left + size * slice_pitch / 2, -size - 1.2, label, ha="center", va="top", fontsize=9)
    axes.text(-0.6, -size / 2, "channels", rotation=90, ha="center", va="center", fontsize=9)
    axes.text(0.7, 1.7, "agents", rotation=45, ha="center", va="center", fontsize=9)
    axes.set(xlim=(-1.2, left + size * slice_pitch), ylim=(-size - 3, size * _SHEAR + 0.6))
    colorbar = subfigure.colorbar(mesh, ax=axes, shrink=0.6, pad=0.02)
    colorbar.set_ticks([-1, 0, 1], labels=["-1 faulty", "0", "1 healthy"])


PICTURES: dict[str, Callable[[SubFigure, SeedResult], None]] = {
    "tucker_parts": draw_tucker_parts,
    "fused_tensor": draw_fused_tensor,
}
