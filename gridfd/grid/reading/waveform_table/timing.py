"""Compute sample times from a time column that may be rounded and may have no unit."""

import numpy as np

from gridfd.errors import InputError, quote_excerpt
from gridfd.grid.reading.waveform_table.column_names import SECONDS_PER_UNIT
from gridfd.tabular.columns import FloatArray, LineNumbers

# Plausible sample periods: from 20 MHz down to two samples per cycle at 50 Hz.
_MIN_STEP_S, _MAX_STEP_S = 5e-8, 0.0099
# A uniform grid fits if each time is within one of these fractions: of its resolution, or of the step.
_MAX_ROUNDING_ERROR, _MAX_JITTER = 0.75, 0.02
_MIN_SPAN_RESOLUTIONS = 5  # A shorter span does not determine the rate.
_MAX_GAP_FRACTION = 0.02  # Of the rows; more irregular steps result from rounding, not from missing rows.
# Line frequency detection: a channel's spectral peak must be near 50 or 60 Hz and dominate its power.
_PEAK_RANGE_HZ, _BAND_HZ = (46, 64), (25, 90)
_MIN_BAND_POWER_FRACTION = 0.7
_MIN_DURATION_S, _MAX_DURATION_S = 0.02, 2
_MIN_FFT_STEP_S, _FFT_SIZE, _MAX_FFT_CHANNELS = 2e-4, 2**14, 64  # These bound the cost.


def compute_sample_times(
    times: FloatArray, unit: str, analog: FloatArray, line_numbers: LineNumbers
) -> FloatArray:
    """Convert a time column to seconds from the first sample, and undo its rounding.

    Args:
        times: The column, shape (samples,), with NaN for a blank cell.
        unit: The column's unit. If it is "" or unknown, it is inferred from the line frequency.
        analog: The waveforms, shape (channels, samples).
        line_numbers: The line of each sample, shape (samples,).

    Raises:
        InputError: The times are blank or not increasing, or their unit cannot be inferred.
    """
    elapsed = _fit_uniform_grid(times)
    if elapsed is None:
        if np.isnan(times).any():
            raise InputError(f"line {line_numbers[np.isnan(times).argmax()]}: the time is blank")
        elapsed = times - times[0]
    is_increasing = (np.diff(elapsed) > 0) & np.isfinite(elapsed[1:])
    if not is_increasing.all():
        raise InputError(
            f"line {line_numbers[is_increasing.argmin() + 1]}: the time is not later than the previous one; "
            "if the times are rounded, save them with more digits"
        )
    return elapsed * (SECONDS_PER_UNIT.get(unit) or _infer_seconds_per_unit(elapsed, unit, analog))


def _fit_uniform_grid(times: FloatArray) -> FloatArray | None:
    """Return the uniform grid, from 0, of which `times` are the rounded values, or None if there is none."""
    rows = np.flatnonzero(~np.isnan(times))
    if len(rows) < 3:
        return None
    elapsed = times[rows] - times[rows[0]]
    centered_rows, centered_times = rows - rows.mean(), elapsed - elapsed.mean()
    step = centered_rows @ centered_times / (centered_rows @ centered_rows)
    if not 0 < step < np.inf:
        return None
    residuals = abs(centered_times - step * centered_rows)
    float_error = 4 * np.spacing(abs(times[rows]).max())
    is_exact = residuals.max() < max(float_error, 1e-9 * step)
    resolutions = np.zeros(1) if is_exact else _estimate_resolutions(times[rows], float_error)
    resolution = resolutions.max()
    tolerances = np.maximum(_MAX_ROUNDING_ERROR * resolutions, _MAX_JITTER * step)
    if (residuals > tolerances).any() or elapsed[-1] < _MIN_SPAN_RESOLUTIONS * resolution:
        return None
    # Exact times with a few missing or duplicate rows resemble rounded times at a slightly different rate.
    irregular_count = np.count_nonzero(abs(np.diff(elapsed) - resolution * np.diff(rows)) > resolution / 2)
    if 0 < irregular_count <= 2 + _MAX_GAP_FRACTION * len(rows):
        return None
    # Of the rates that are consistent with the times, choose the one with the fewest significant digits.
    for decimal_count in range(7):
        rate = float(f"{1 / step:.{decimal_count}e}")
        origins = elapsed - rows / rate
        if (origins - resolutions / 2).max() <= (origins + resolutions / 2).min() + float_error:
            return np.arange(len(times)) / rate
    return np.arange(len(times)) * step


def _estimate_resolutions(times: FloatArray, float_error: float) -> FloatArray:
    """Return the place value of each time's last digit, for fixed decimals or fixed significant digits."""
    magnitudes = abs(times)
    exponents = np.log10(magnitudes, out=np.full_like(magnitudes, -30), where=magnitudes > 0)
    leading_place_values = 10 ** np.floor(exponents)
    resolutions = np.zeros_like(magnitudes)
    for scale in (leading_place_values.max(), leading_place_values):
        for digit_count in range(16):
            resolution = scale / 10**digit_count
            rounded = np.round(magnitudes / resolution) * resolution
            if (abs(magnitudes - rounded) <= float_error).all():
                resolutions = np.maximum(resolutions, resolution)
                break
    # A single final time such as 1.0 shows fewer digits than it was saved with.
    return np.minimum(resolutions, np.sort(resolutions)[-2])


def _infer_seconds_per_unit(times: FloatArray, unit: str, analog: FloatArray) -> float:
    step = float(np.median(np.diff(times))) if len(times) > 1 else _MAX_STEP_S
    if not unit and _MIN_STEP_S <= step <= _MAX_STEP_S:
        return 1.0
    candidates = (1e-3, 1e-6, 1e-9)
    scales = [scale for scale in candidates if _has_line_frequency(times * scale, step * scale, analog)]
    if len(scales) == 1:
        return scales[0]
    if unit:
        raise InputError(f"the time is in {quote_excerpt(unit)}; convert it to s, ms or us")
    raise InputError(
        f"the time has no unit, and its step of {step:g} is implausible in seconds; "
        "give the unit in the header, as in time (ms)"
    )


def _has_line_frequency(time_s: FloatArray, step_s: float, analog: FloatArray) -> bool:
    """Return whether any channel is mainly a sinusoid of 50 or 60 Hz at its start."""
    if step_s > _MAX_STEP_S or time_s[-1] < _MIN_DURATION_S:
        return False
    step_s = max(step_s, _MIN_FFT_STEP_S)
    grid_s = np.arange(0, min(time_s[-1], _MAX_DURATION_S), step_s)
    frequency_hz = np.fft.rfftfreq(_FFT_SIZE, step_s)
    in_band = (frequency_hz > _BAND_HZ[0]) & (frequency_hz < _BAND_HZ[1])
    for channel in analog[:_MAX_FFT_CHANNELS]:
        resampled = np.interp(grid_s, time_s, np.nan_to_num(channel))
        power = abs(np.fft.rfft(resampled - resampled.mean(), _FFT_SIZE)) ** 2
        has_peak = _PEAK_RANGE_HZ[0] < frequency_hz[power.argmax()] < _PEAK_RANGE_HZ[1]
        if has_peak and power[in_band].sum() > _MIN_BAND_POWER_FRACTION * power.sum():
            return True
    return False
