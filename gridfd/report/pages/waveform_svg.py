"""Draw waveforms and phasors as inline SVG. A page can hold hundreds, and matplotlib takes 0.1 s each."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.analysis.signals import compute_peak

# In SVG user units.
_WIDTH, _HEIGHT = 520, 150
_PLOT_LEFT, _PLOT_RIGHT = 46, _WIDTH - 14
_AXIS_LABEL_Y, _TOTAL_HEIGHT = _HEIGHT + 14, _HEIGHT + 20
_PHASOR_RADIUS = 62
_MIN_LABELLED_LENGTH = 8  # of a phasor
_LABEL_OFFSET = 9

_MAX_TICK_INTERVALS = 7


def _format_path_data(x: NDArray, y: NDArray) -> str:
    """Return path commands for a polyline that breaks at NaN. An isolated point is drawn as a dot."""
    is_finite = np.isfinite(y)
    starts_segment = ~np.append(False, is_finite[:-1])[is_finite]
    template = "".join(np.where(starts_segment, "M%.1f %.1fh0", "L%.1f %.1f").tolist())
    points = np.column_stack([x.round(1), y.round(1)])[is_finite]
    return template % tuple(points.ravel().tolist())


def _format_label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text}</text>'


def _select_tick_step(span: float) -> float:
    """Return 1, 2 or 5 times a power of ten, to give about five ticks."""
    power = 10 ** np.floor(np.log10(span / 5))
    steps = power * np.array([1, 2, 5, 10])
    return float(steps[span / steps <= _MAX_TICK_INTERVALS][0])


def _select_unit(peak: float, base_unit: str) -> tuple[float, str]:
    return (1e3, f"k{base_unit}") if peak >= 1e3 else (1, base_unit)


def draw_waveforms(
    time_s: NDArray,
    samples: NDArray,
    unit: str,
    fault_spans_s: Sequence[tuple[float, float]],
    completed_samples: NDArray | None = None,
) -> str:
    """Return an SVG plot of three phases against time.

    Args:
        time_s: (points,).
        samples: (3, points), NaN for gaps.
        unit: "V" or "A".
        fault_spans_s: Start and end of each interval to shade.
        completed_samples: `samples` after completion. The imputed values are drawn as circles.
    """
    peak = float(compute_peak(samples if completed_samples is None else completed_samples)) or 1.0
    unit_scale, unit = _select_unit(peak, unit)
    start_s, end_s = time_s[0], time_s[-1]

    def scale_x(times_s: NDArray) -> NDArray:
        return np.interp(times_s, [start_s, end_s], [_PLOT_LEFT, _PLOT_RIGHT])

    def scale_y(values: NDArray) -> NDArray:
        return _HEIGHT / 2 * (1 - 0.9 * values / peak)

    elements = []
    for span_s in fault_spans_s:
        left, right = scale_x(np.array(span_s))
        width = max(right - left, 1)
        elements.append(f'<rect class="fault" x="{left:.1f}" width="{width:.1f}" height="{_HEIGHT}"/>')
    y_ticks = _select_tick_step(2 * peak) * np.arange(-3, 4)
    for tick in y_ticks[abs(y_ticks) <= peak]:
        elements.append(f'<path class="grid" d="M{_PLOT_LEFT} {scale_y(tick):.1f}H{_PLOT_RIGHT}"/>')
        elements.append(_format_label(_PLOT_LEFT - 4, scale_y(tick) + 4, f"{tick / unit_scale:zg}", "end"))
    step_s = _select_tick_step(end_s - start_s)
    for tick in step_s * np.arange(np.ceil(start_s / step_s), end_s / step_s):
        elements.append(_format_label(scale_x(tick), _AXIS_LABEL_Y, f"{tick:zg} s"))
    elements.append(_format_label(0, _AXIS_LABEL_Y, unit, "start"))
    sample_x = scale_x(time_s)
    for index, phase in enumerate("ABC"):
        elements.append(f'<path class="{phase}" d="{_format_path_data(sample_x, scale_y(samples[index]))}"/>')
        if completed_samples is not None:
            is_imputed = np.isnan(samples[index]) & np.isfinite(completed_samples[index])
            points = zip(sample_x[is_imputed], scale_y(completed_samples[index, is_imputed]), strict=True)
            elements += [f'<circle class="{phase}" cx="{x:.1f}" cy="{y:.1f}" r="2"/>' for x, y in points]
    return f'<svg viewBox="0 0 {_WIDTH} {_TOTAL_HEIGHT}" role="img">{"".join(elements)}</svg>'


def draw_phasors(prefault_phasors: NDArray, fault_phasors: NDArray, unit: str) -> str:
    """Return an SVG phasor diagram.

    Args:
        prefault_phasors: (3,) complex RMS values, drawn dashed.
        fault_phasors: (3,) complex RMS values, drawn solid on the same scale.
        unit: "V" or "A".
    """
    peak = float(compute_peak(np.append(prefault_phasors, fault_phasors))) or 1.0
    unit_scale, unit = _select_unit(peak, unit)
    caption = _format_label(-84, 88, f"ring: {peak / unit_scale:.3g} {unit} RMS", "start")
    elements = [f'<circle class="grid" r="{_PHASOR_RADIUS}"/>', caption]
    for css_class, phasors in (("arrow before", prefault_phasors), ("arrow", fault_phasors)):
        # Conjugate, as the y axis of SVG points down.
        for phase, tip in zip("ABC", phasors.conj() * _PHASOR_RADIUS / peak, strict=True):
            if not np.isfinite(tip):
                continue
            elements.append(f'<path class="{phase} {css_class}" d="M0 0L{tip.real:.1f} {tip.imag:.1f}"/>')
            if phasors is fault_phasors and abs(tip) > _MIN_LABELLED_LENGTH:
                position = tip * (1 + _LABEL_OFFSET / abs(tip))
                elements.append(_format_label(position.real, position.imag + 4, phase))
    return f'<svg viewBox="-85 -78 170 170" role="img">{"".join(elements)}</svg>'
