"""Layout, labels, axes and file formats that all figures use."""

import io
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import LogFormatter, MaxNLocator
from numpy.typing import NDArray
from PIL import Image

from gridfd.errors import escape_unprintable
from gridfd.report.statistics import CurveBand

X_LABEL_HEIGHT_IN = 0.55
_TITLE_HEIGHT_IN = 0.35
_RIGHT_MARGIN_IN = 0.25
_MAX_LABEL_LENGTH = 60  # characters; a longer label would leave no space for the axes
_POINTS_PER_IN = 72
_PERCENT_MARGIN_FRACTION = 0.03  # of the axis span, so that a marker at 100% is not clipped


class _PlainLogFormatter(LogFormatter):
    """Labels matplotlib's log ticks without mathtext, which would dominate the drawing time."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def escape_label(text: str) -> str:
    """Truncate a label, and escape its control characters and mathtext."""
    text = escape_unprintable(text)
    if len(text) > _MAX_LABEL_LENGTH:
        text = text[: _MAX_LABEL_LENGTH - 1] + "…"
    return text.replace("$", r"\$")


def measure_width_in(labels: Iterable[str]) -> float:
    """Return the width of the widest label, in inches."""
    font = FontProperties()
    with warnings.catch_warnings(action="ignore"):  # drawing warns about missing glyphs again
        widths = [text_to_path.get_text_width_height_descent(label, font, False)[0] for label in labels]
    return max(widths) / _POINTS_PER_IN


def create_axes_grid(
    titles: Iterable[str],
    left_margins_in: Sequence[float],
    axes_size_in: tuple[float, float],
    bottom_margin_in: float = X_LABEL_HEIGHT_IN,
    row_count: int = 1,
) -> tuple[Figure, NDArray]:
    """Create a figure with fixed margins. A layout engine measures every label, which doubles the time.

    Args:
        titles: the title of each column.
        left_margins_in: the margin to the left of each column.
        axes_size_in: the width and height of each axes.
        bottom_margin_in: the margin below the last row.
        row_count: the number of rows.

    Returns:
        The figure, and its axes with shape (rows, columns).
    """
    width_in, height_in = axes_size_in
    rights_in = np.cumsum(np.add(left_margins_in, width_in))
    row_pitch_in = height_in + _TITLE_HEIGHT_IN
    size_in = rights_in[-1] + _RIGHT_MARGIN_IN, bottom_margin_in + row_count * row_pitch_in
    figure = Figure(figsize=size_in, layout=None)
    grid = np.empty((row_count, len(rights_in)), object)
    for row, column in np.ndindex(grid.shape):
        corner_in = rights_in[column] - width_in, bottom_margin_in + (row_count - 1 - row) * row_pitch_in
        box_in = np.array([corner_in, axes_size_in])
        grid[row, column] = figure.add_axes(tuple((box_in / size_in).flat))
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(escape_label(title), y=1)  # without `y`, matplotlib measures the tick labels
    return figure, grid


def set_integer_ticks(axis: Axis, max_interval_count: int) -> None:
    """Put ticks at round integers, as for epochs.

    Args:
        axis: the axis to modify.
        max_interval_count: the maximum number of intervals between ticks.
    """
    axis.set_major_locator(MaxNLocator(max_interval_count, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def set_plain_log_labels(axis: Axis, minor_thresholds: tuple[float, float] | None = None) -> None:
    """Label a logarithmic axis with plain decimals.

    Args:
        axis: the axis to modify.
        minor_thresholds: the spans in decades below which some and all minor ticks are labelled.
    """
    axis.set_major_formatter(_PlainLogFormatter())
    axis.set_minor_formatter(_PlainLogFormatter(minor_thresholds=minor_thresholds))


def format_value_axis(axes: Axes, axis_name: str, label: str, is_percent: bool, is_difference: bool) -> None:
    """Label the axis along which estimates were drawn, and adapt it to their unit.

    Args:
        axes: the axes to modify.
        axis_name: "x" or "y".
        label: the unescaped label.
        is_percent: clip the limits to the possible percentages, which an interval can far exceed.
        is_difference: the values can be negative, and a line marks 0.
    """
    axes.update({f"{axis_name}label": escape_label(label)})
    if is_difference:
        draw_line = axes.axvline if axis_name == "x" else axes.axhline
        draw_line(0, color="black", linewidth=0.8)
    if is_percent:
        low, high = axes.get_xlim() if axis_name == "x" else axes.get_ylim()
        margin = _PERCENT_MARGIN_FRACTION * min(high - low, 100)
        minimum = -100 if is_difference else 0
        axes.update({f"{axis_name}lim": np.clip([low, high], minimum - margin, 100 + margin)})


def draw_band(axes: Axes, band: CurveBand, color: str, **line_style: Any) -> None:
    """Draw a mean curve, and shade the area between its bounds.

    Args:
        axes: the axes to draw on.
        band: the curve.
        color: the colour of the line and the area.
        **line_style: further arguments of `Axes.plot`.
    """
    axes.plot(band.x, band.mean, color=color, **line_style)
    if (band.low < band.high).any():
        axes.fill_between(band.x, band.low, band.high, color=color, alpha=0.15, linewidth=0)


def render_pdf(figure: Figure) -> bytes:
    """Render a reproducible PDF: it has no date, and no Type 3 fonts, which publishers reject."""
    buffer = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(buffer, format="pdf", metadata={"CreationDate": None})
    return buffer.getvalue()


def render_svg(figure: Figure) -> str:
    """Render an `<svg>` element. Text is not converted to paths, so the browser can show any script."""
    buffer = io.StringIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gridfd"}):
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    document = buffer.getvalue()
    return document[document.index("<svg") :]


def render_palette_image(figure: Figure) -> Image.Image:
    """Render an image with 256 colours, whose PNG file has about a third of the size of an RGB one."""
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    return Image.frombytes("RGBA", size, pixels).convert("RGB").quantize()
