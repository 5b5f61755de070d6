import numpy as np
import pytest
import tensorly
import torch
from tensorly.decomposition import parafac
from torch.testing import assert_close

from gridfd.tensor import cp_als, cp_to_tensor, joint_cp_als, joint_cp_code
from tests.tensor.helpers import compute_relative_error


def build_joint_tensor(s, c):
    return torch.einsum("...ki,...kj->...ijk", s, c)


def build_flat_slices(s, c):
    """Return the outer product of each pair of rows, (..., I * J)."""
    return (s[..., :, None] * c[..., None, :]).flatten(-2)


@pytest.mark.parametrize("sizes", [(6, 7), (5, 6, 7), (9, 3, 4), (4, 5, 3, 6), (2, 3, 2, 30)])
def test_cp_als_matches_tensorly_iterates(draw_normal, sizes):
    x = draw_normal(*sizes)
    init = [draw_normal(size, 3) for size in sizes]
    actual = cp_als(x, 3, tol=0, max_iter=8, init=init)
    expected = parafac(
        x.numpy(), 3, tol=0, n_iter_max=8, init=(np.ones(3), [factor.numpy() for factor in init])
    )
    assert_close(cp_to_tensor(actual).numpy(), tensorly.cp_to_tensor(expected))


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("sizes", [(9, 10), (8, 9, 10), (5, 6, 7, 8)])
def test_cp_als_in_float32_recovers_low_rank_tensor(draw_low_rank, sizes, scale):
    expected = draw_low_rank(sizes, 3) * scale
    factors = cp_als(expected.float(), 3)
    assert [factor.shape for factor in factors] == [(size, 3) for size in sizes]
    assert compute_relative_error(cp_to_tensor(factors), expected) < 2e-3
    for factor in factors[:-1]:
        assert_close(factor.norm(dim=0), torch.ones(3))


def test_cp_als_initialization_depends_only_on_seed(draw_normal):
    x, global_rng_state = draw_normal(4, 5, 6), torch.get_rng_state()
    assert_close(cp_als(x, 2, seed=1), cp_als(x, 2, seed=1), rtol=0, atol=0)
    assert not torch.allclose(cp_als(x, 2, seed=1, max_iter=1)[0], cp_als(x, 2, seed=2, max_iter=1)[0])
    assert torch.equal(torch.get_rng_state(), global_rng_state)


def test_cp_als_restarted_from_its_factors_continues_iteration(draw_normal):
    x = draw_normal(2, 4, 5, 6)
    intermediate = cp_als(x, 3, batch_dims=1, tol=0, max_iter=4)
    restarted = cp_als(x, 3, batch_dims=1, tol=0, max_iter=4, init=intermediate)
    assert_close(restarted, cp_als(x, 3, batch_dims=1, tol=0, max_iter=8))


def test_cp_als_on_batch_matches_single_items(draw_normal, draw_low_rank):
    items = [draw_low_rank((4, 5, 6), 2), *(draw_normal(4, 5, 6) * scale for scale in (1e6, 0, 1))]
    batched = cp_als(torch.stack(items).unflatten(0, (2, 2)), 2, batch_dims=2, tol=1e-4)
    for index, item in enumerate(items):
        assert_close([factor.flatten(0, 1)[index] for factor in batched], cp_als(item, 2, tol=1e-4))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("seed", range(10))
def test_cp_als_with_excess_rank_fits_tensor(draw_low_rank, seed, dtype):
    rng = np.random.default_rng(seed)
    expected = draw_low_rank(rng.integers(1, 6, rng.integers(2, 5)), 1)
    factors = cp_als(expected.to(dtype), rng.integers(2, 12), tol=0, max_iter=40, seed=seed)
    assert compute_relative_error(cp_to_tensor(factors), expected) < 2e-3


def test_cp_of_zero_tensor_returns_zero_factors_and_code():
    zeros, ones = torch.zeros(3, 4), torch.ones(3, 4)
    a, b, code = joint_cp_als(ones, zeros, 5)
    assert not any(factor.any() for factor in (*cp_als(zeros, 5), a, b, code))
    assert torch.equal(joint_cp_code(ones, ones, a, b), torch.zeros(3, 5))


@pytest.mark.parametrize("stopping", [{"tol": 0, "max_iter": 1}, {"tol": 0, "max_iter": 9}, {"tol": 1e-3}])
def test_joint_cp_als_matches_dense_iterates(draw_normal, stopping):
    s, c = draw_normal(2, 2, 30, 5) * 100, draw_normal(2, 2, 30, 4).clamp_min(0)
    expected = cp_als(build_joint_tensor(s, c), 3, batch_dims=2, **stopping)
    assert_close(joint_cp_als(s, c, 3, batch_dims=2, **stopping), expected)


@pytest.mark.parametrize("stopping", [{"tol": 0, "max_iter": 9}, {"tol": 1e-3}])
def test_joint_cp_als_with_mixing_matches_explicit_product(draw_normal, stopping):
    mixing, sources, c = draw_normal(3, 6, 5, 2) * 1e5, draw_normal(3, 6, 2, 7) * 1e-9, draw_normal(3, 30, 4)
    actual = joint_cp_als(sources.flatten(1, 2), c, 3, mixing=mixing, batch_dims=1, **stopping)
    expected = joint_cp_als((mixing @ sources).flatten(1, 2), c, 3, batch_dims=1, **stopping)
    assert_close(actual, expected, atol=1e-12, rtol=1e-6)


def test_joint_cp_code_with_dependent_components_matches_pseudo_inverse(draw_normal):
    s, c, a, b = draw_normal(2, 7, 5), draw_normal(2, 7, 4), draw_normal(2, 5, 3), draw_normal(2, 4, 3)
    a[1, :, 2], b[1, :, 2] = a[1, :, 0], b[1, :, 0]  # only the second item is rank deficient
    basis = (a[:, :, None] * b[:, None]).flatten(1, 2)
    assert_close(joint_cp_code(s, c, a, b), build_flat_slices(s, c) @ basis.pinverse(1e-10).mT)


def test_joint_cp_als_with_opposite_extreme_scales_recovers_clusters(draw_normal):
    clusters = torch.arange(60) % 3
    s = draw_normal(3, 7)[clusters] * draw_normal(60, 1) * 1e25
    c = draw_normal(3, 6)[clusters] * 1e-25
    reconstruction = cp_to_tensor(joint_cp_als(s.float(), c.float(), 3))
    assert compute_relative_error(reconstruction, build_joint_tensor(s, c)) < 2e-3


def test_joint_cp_code_of_training_rows_equals_third_factor(draw_normal):
    s, c = draw_normal(2, 30, 5), draw_normal(2, 30, 4)
    a, b, code = joint_cp_als(s, c, 3, batch_dims=1)
    assert_close(joint_cp_code(s, c, a, b), code)


@pytest.mark.parametrize("batch_shape", [(), (7,), (2, 3, 7)])
def test_joint_cp_code_is_least_squares_solution_per_slice(draw_normal, batch_shape):
    s, c = draw_normal(*batch_shape, 5), draw_normal(*batch_shape, 4)
    a, b = draw_normal(5, 3), draw_normal(4, 3)
    basis = torch.from_numpy(tensorly.tenalg.khatri_rao([a.numpy(), b.numpy()]))
    assert_close(joint_cp_code(s, c, a, b), build_flat_slices(s, c) @ basis.pinverse().T)


def test_joint_cp_code_propagates_nan_only_within_its_row(draw_normal):
    s = draw_normal(3, 5)
    s[1, 2] = torch.nan
    code = joint_cp_code(s, draw_normal(3, 4), draw_normal(5, 2), draw_normal(4, 2))
    assert code.isnan().any(1).tolist() == [False, True, False]


def test_cp_to_tensor_broadcasts_shared_factors(draw_normal):
    factors = [draw_normal(4, 2), draw_normal(5, 2), draw_normal(3, 6, 2)]
    assert_close(cp_to_tensor(factors), torch.einsum("ir,jr,bkr->bijk", *factors))
