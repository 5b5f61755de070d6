from datetime import datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gridfd import InputError
from gridfd.tabular.timestamps import parse_sample_timestamps


@pytest.mark.parametrize(
    "seconds",
    [
        ["30.00", "30.25", "30.50", "31.00"],
        ["30", "30,25", "30.5", "31"],
        ["30.00", "30.25", "30:500", "31.0"],
    ],
    ids=["aligned", "ragged", "mixed-marks"],
)
def test_parse_sample_timestamps_reads_fractions_of_any_length(seconds):
    texts = [f"2021-02-13 10:20:{text}Z" for text in seconds]
    time_s, start_time = parse_sample_timestamps(texts, np.arange(4))
    assert_allclose(time_s - time_s[0], [0, 0.25, 0.5, 1])
    assert start_time == datetime(2021, 2, 13, 10, 20, 30)


def test_parse_sample_timestamps_error_names_line_of_invalid_text():
    with pytest.raises(InputError, match=r"line 9: '10:20:30\.5x' is not a time"):
        parse_sample_timestamps(["10:20:30.1", "10:20:30.2", "10:20:30.5x"], np.array([5, 6, 9]))
