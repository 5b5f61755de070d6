import numpy as np
import pytest
import tensorly
import torch
from tensorly.decomposition import tucker as tensorly_tucker
from torch.testing import assert_close

from gridfd.tensor import tucker, tucker_to_tensor
from tests.tensor.helpers import compute_relative_error


@pytest.mark.parametrize("max_iter", [0, 6])
@pytest.mark.parametrize(
    ("sizes", "ranks"),
    [((9, 5), (2, 2)), ((5, 6, 7), (2, 3, 4)), ((20, 3, 4), (3, 3, 2)), ((3, 4, 5, 4), (2, 2, 3, 2))],
)
def test_tucker_matches_tensorly_iterates(draw_normal, sizes, ranks, max_iter):
    x = draw_normal(*sizes)
    expected = tensorly_tucker(x.numpy(), list(ranks), n_iter_max=max_iter, tol=0)
    actual = tucker(x, ranks, tol=0, max_iter=max_iter)
    assert_close(tucker_to_tensor(*actual).numpy(), tensorly.tucker_to_tensor(expected))


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_tucker_in_float32_recovers_low_rank_tensor(draw_low_rank, scale):
    expected = draw_low_rank((7, 8, 9), 3) * scale
    reconstruction = tucker_to_tensor(*tucker(expected.float(), (3, 3, 3)))
    assert compute_relative_error(reconstruction, expected) < 1e-4


def test_tucker_with_one_truncated_mode_equals_truncated_svd(draw_normal):
    x = draw_normal(4, 32, 8)
    u = torch.linalg.svd(x.flatten(1)).U[:, :1]
    assert_close(tucker_to_tensor(*tucker(x, (1, 32, 8))), (u @ u.T @ x.flatten(1)).view_as(x))


def test_tucker_on_batch_matches_single_items(draw_normal):
    items = draw_normal(4, 5, 6, 7) * torch.tensor([1, 1e6, 0, 1e-6])[:, None, None, None]
    core, factors = tucker(items.unflatten(0, (2, 2)), (2, 3, 2), batch_dims=2, tol=1e-4)
    for index, item in enumerate(items):
        actual = core.flatten(0, 1)[index], [factor.flatten(0, 1)[index] for factor in factors]
        assert_close(actual, tucker(item, (2, 3, 2), tol=1e-4))


@pytest.mark.parametrize("seed", range(15))
def test_tucker_has_orthonormal_factors_and_no_higher_error_than_hosvd(draw_normal, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 8, rng.integers(2, 5))
    ranks = rng.integers(1, sizes + 1)
    x = draw_normal(*sizes)
    if seed == 0:
        x.zero_()
    core, factors = tucker(x, ranks)
    assert core.shape == tuple(ranks)
    for factor, rank in zip(factors, ranks, strict=True):
        assert_close(factor.T @ factor, torch.eye(rank, dtype=x.dtype))
    hosvd_error = (tucker_to_tensor(*tucker(x, ranks, max_iter=0)) - x).norm()
    assert (tucker_to_tensor(core, factors) - x).norm() <= hosvd_error + 1e-9


def test_tucker_to_tensor_broadcasts_shared_factors(draw_normal):
    core, factors = draw_normal(3, 2, 3, 4), [draw_normal(5, 2), draw_normal(3, 6, 3), draw_normal(7, 4)]
    assert_close(tucker_to_tensor(core, factors), torch.einsum("bpqr,ip,bjq,kr->bijk", core, *factors))


def test_tucker_with_rank_none_returns_identity_factor(draw_normal):
    x = draw_normal(5, 4, 6, 3)
    core, factors = tucker(x, [2, None, 2], batch_dims=1)
    assert_close(factors[1], torch.eye(6, dtype=x.dtype).expand(5, 6, 6))
    full_rank_reconstruction = tucker_to_tensor(*tucker(x, [2, 6, 2], batch_dims=1))
    assert_close(tucker_to_tensor(core, factors), full_rank_reconstruction)
