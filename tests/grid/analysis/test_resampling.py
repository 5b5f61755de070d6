import numpy as np

from gridfd.grid.analysis.resampling import interpolate_sinusoid


def test_interpolate_sinusoid_is_exact_for_fundamental_and_preserves_long_gaps():
    rng = np.random.default_rng(0)
    time_s, query_s = np.arange(200) / 1000, rng.uniform(0.01, 0.19, 500)
    is_missing = (rng.random(200) < 0.2) | (abs(time_s - 0.1) < 0.01)
    signal = np.where(is_missing, np.nan, np.cos(120 * np.pi * time_s + 1))
    values = interpolate_sinusoid(time_s, signal[None], query_s, 60)[0]
    is_finite = np.isfinite(values)
    np.testing.assert_allclose(values[is_finite], np.cos(120 * np.pi * query_s[is_finite] + 1), atol=1e-5)
    assert is_finite.mean() > 0.8
    assert not is_finite[abs(query_s - 0.1) < 0.009].any()
