import numpy as np
import pytest

from gridfd.grid.window import cut_window

WINDOW_TIME_CYCLES = (np.arange(100) - 50) / 20


@pytest.mark.parametrize("sample_rate_hz", [800, 1000, 3838.7, 15360, 200_000])
@pytest.mark.parametrize("frequency_hz", [50, 60])
def test_cut_window_is_independent_of_sample_rate(sample_rate_hz, frequency_hz):
    onset_s = 0.1234
    time_s = np.arange(int(0.3 * sample_rate_hz)) / sample_rate_hz
    signal = np.cos(2 * np.pi * frequency_hz * (time_s - onset_s))
    window = cut_window(time_s, signal[None], onset_s, frequency_hz)
    np.testing.assert_allclose(window[0], np.cos(2 * np.pi * WINDOW_TIME_CYCLES), atol=0.035)


def test_cut_window_returns_nan_at_gaps_and_outside_record():
    time_s = np.arange(70) / 1000
    signal = np.arange(70.0)
    signal[[5, 30, 31]] = np.nan
    expected = np.concatenate([np.full(30, np.nan), signal])
    np.testing.assert_allclose(cut_window(time_s, signal[None], 0.020, 50)[0], expected, atol=1e-4)
