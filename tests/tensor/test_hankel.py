import pytest
import scipy.linalg
import torch
from torch.testing import assert_close

from gridfd.tensor import halrtc, hankel_average, hankel_embed
from tests.tensor.helpers import compute_relative_error


def test_hankel_embed_matches_scipy_and_preserves_dtype():
    x = torch.arange(7)
    assert_close(hankel_embed(x, 3).numpy(), scipy.linalg.hankel(x[:3], x[2:]))


@pytest.mark.parametrize("window", range(1, 9))
def test_hankel_average_inverts_embedding_with_missing_values(draw_normal, mask_entries, window):
    x = mask_entries(draw_normal(2, 3, 8), 0.2)
    h = hankel_embed(x, window)
    assert h.shape == (2, 3, window, 9 - window)
    assert h.data_ptr() != x.data_ptr()
    assert_close(hankel_average(h), x, equal_nan=True)


def test_hankel_average_ignores_nan_in_anti_diagonals():
    h = torch.tensor([[1, 2, torch.nan], [4, 5, 6]])
    assert hankel_average(h).tolist() == hankel_average(h.T).tolist() == [1, 3, 5, 6]


def test_hankel_completion_recovers_samples_missing_on_all_channels(draw_normal):
    expected = torch.sin(torch.arange(65) * torch.pi / 10 + 3 * draw_normal(6, 1))
    x = expected.float()
    x[:, 30:36] = torch.nan
    completed = hankel_average(halrtc(hankel_embed(x, 16)))
    assert compute_relative_error(completed[:, 30:36], expected[:, 30:36]) < 0.01
