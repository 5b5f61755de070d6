import math

import numpy as np
import pytest
import tensorly
import torch
from torch.testing import assert_close

from gridfd.tensor import chunks, completion, halrtc
from tests.tensor.helpers import compute_relative_error


def run_reference_halrtc(x, alpha, rho, truncation, iteration_count):
    """Run the published iteration, with explicit multipliers and full SVDs."""
    is_missing, x = np.isnan(x), np.nan_to_num(x)
    multipliers = {mode: np.zeros_like(x) for mode in np.flatnonzero(alpha)}
    for _ in range(iteration_count):
        rho *= 1.05
        low_rank = {}
        for mode, y in multipliers.items():
            u, sigma, vh = np.linalg.svd(tensorly.unfold(x + y / rho, mode), full_matrices=False)
            is_penalized = np.arange(len(sigma)) >= math.ceil(truncation * len(sigma))
            threshold = alpha[mode] / rho
            shrunk = (sigma - threshold * is_penalized) * (sigma > threshold)
            low_rank[mode] = tensorly.fold(u * shrunk @ vh, mode, x.shape)
        estimate = np.mean([low_rank[mode] - y / rho for mode, y in multipliers.items()], axis=0)
        x = np.where(is_missing, estimate, x)
        multipliers = {mode: y + rho * (x - low_rank[mode]) for mode, y in multipliers.items()}
    return torch.from_numpy(x)


@pytest.mark.parametrize("truncation", [0, 0.3])
@pytest.mark.parametrize(
    ("sizes", "alpha"),
    [
        ((9, 5), (0.5, 0.5)),
        ((4, 5, 6), (0.2, 0.3, 0.5)),
        ((2, 15, 3), (1, 2, 0)),
        ((3, 4, 2, 5), (0, 1, 1, 1)),
    ],
)
def test_halrtc_matches_reference_iterates(draw_normal, mask_entries, sizes, alpha, truncation):
    x = mask_entries(7 * draw_normal(*sizes), 0.3)
    result = halrtc(x, alpha=alpha, rho=0.02, truncation=truncation, tol=0, max_iter=30)
    assert_close(result, run_reference_halrtc(x.numpy(), alpha, 0.02, truncation, 30))


@pytest.mark.parametrize("truncation", [0, 0.1])
@pytest.mark.parametrize("sizes", [(15, 4, 23), (30, 15), (15, 30)])
def test_halrtc_with_padding_and_low_rank_product_matches_reference(
    draw_low_rank, mask_entries, monkeypatch, sizes, truncation
):
    monkeypatch.setattr(completion, "_MIN_FLOPS_FOR_RANK_CHECK", 0)
    x = torch.stack([mask_entries(draw_low_rank(sizes, rank), 0.3) for rank in (1, 3)])
    alpha = (1,) * len(sizes)
    result = halrtc(x, batch_dims=1, alpha=alpha, rho=0.02, truncation=truncation, tol=0, max_iter=20)
    assert_close(
        list(result), [run_reference_halrtc(item.numpy(), alpha, 0.02, truncation, 20) for item in x]
    )


@pytest.mark.parametrize("sizes", [(40, 50), (14, 15, 16), (7, 8, 7, 8)])
def test_halrtc_recovers_missing_entries_of_low_rank_tensor(draw_low_rank, mask_entries, sizes):
    expected = draw_low_rank(sizes, 2)
    x = mask_entries(expected.float(), 0.3)
    result, is_missing = halrtc(x), x.isnan()
    assert compute_relative_error(result[is_missing], expected[is_missing]) < 0.01
    assert torch.equal(result[~is_missing], x[~is_missing])


@pytest.mark.parametrize("rho", [None, 0.01])
def test_halrtc_on_batch_matches_single_items(draw_low_rank, mask_entries, monkeypatch, rho):
    monkeypatch.setattr(chunks, "_CPU_CHUNK_ELEMENTS", 4 * 6 * 7 * 8)
    cases = [(1, 0.1, 1), (4, 0.6, 30), (2, 0, 1), (2, 1, 1), (2, 0.3, 0), (2, 0.4, 0.1)]
    items = [
        mask_entries(draw_low_rank((6, 7, 8), rank), fraction) * scale for rank, fraction, scale in cases
    ]
    batched = halrtc(torch.stack(items).unflatten(0, (2, 3)), batch_dims=2, rho=rho)
    assert_close(batched.flatten(0, 1), torch.stack([halrtc(item, rho=rho) for item in items]))


@pytest.mark.parametrize("scale", [1e-36, 1e-20, 1e20, 1e36])
def test_halrtc_in_float32_is_scale_invariant(draw_low_rank, mask_entries, scale):
    x = mask_entries(draw_low_rank((6, 7, 8), 2).float(), 0.3)
    assert compute_relative_error(halrtc(x * scale).double() / scale, halrtc(x)) < 1e-3


def test_halrtc_with_small_rho_does_not_stop_early(draw_low_rank, mask_entries):
    expected = draw_low_rank((10, 11, 12), 1)
    assert compute_relative_error(halrtc(mask_entries(expected, 0.3), rho=1e-5), expected) < 0.01


def test_halrtc_with_overflowing_rho_stays_finite(draw_normal, mask_entries):
    x = mask_entries(draw_normal(4, 5).float(), 0.3)
    assert halrtc(x, rho_growth=1e3, tol=0, max_iter=150).isfinite().all()


@pytest.fixture
def eigh_shapes(monkeypatch):
    """The shapes of the arguments of all calls of `torch.linalg.eigh`."""
    shapes, eigh = [], torch.linalg.eigh

    def record_shape(gram):
        shapes.append(tuple(gram.shape))
        return eigh(gram)

    monkeypatch.setattr(torch.linalg, "eigh", record_shape)
    return shapes


def test_halrtc_with_zero_tol_runs_all_iterations_on_weighted_modes(draw_low_rank, mask_entries, eigh_shapes):
    halrtc(mask_entries(draw_low_rank((2, 5, 30), 1), 0.1), alpha=(1, 0, 1), tol=0, max_iter=250)
    assert eigh_shapes == [(1, 2, 2), (1, 10, 10)] * 250


def test_halrtc_removes_converged_items_from_batch(draw_low_rank, mask_entries, eigh_shapes):
    cases = [(1, 0), (1, 0.1), (5, 0.6)]
    x = torch.stack([mask_entries(draw_low_rank((8, 8, 8), rank), fraction) for rank, fraction in cases])
    halrtc(x, batch_dims=1)
    assert (eigh_shapes[0][0], eigh_shapes[-1][0]) == (2, 1)


def test_halrtc_with_default_rho_is_invariant_to_scale_of_alpha(draw_normal, mask_entries):
    x = mask_entries(draw_normal(4, 5, 6), 0.3)
    assert_close(halrtc(x, alpha=(50, 50, 50)), halrtc(x))


def test_halrtc_ignores_mode_of_size_one(draw_low_rank, mask_entries):
    x = mask_entries(draw_low_rank((9, 10), 1), 0.3)
    assert_close(halrtc(x[None])[0], halrtc(x))


def test_halrtc_without_nonzero_observations_returns_zeros(mask_entries):
    zeros = torch.zeros(3, 4, 5)
    for fraction in (0, 0.5, 1):
        assert torch.equal(halrtc(mask_entries(zeros, fraction)), zeros)


def test_halrtc_without_missing_values_returns_copy(draw_normal):
    x = draw_normal(3, 4)
    result = halrtc(x)
    assert torch.equal(result, x)
    assert result.data_ptr() != x.data_ptr()


@pytest.mark.parametrize("seed", range(20))
def test_halrtc_on_random_shape_imputes_nan_and_preserves_observations(draw_normal, mask_entries, seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 6, rng.integers(3, 6))
    x = draw_normal(*shape) * 10 ** rng.uniform(-30, 30)
    x = mask_entries(x.float(), rng.uniform()).mT
    original = x.clone()
    result = halrtc(x, batch_dims=1, truncation=rng.choice([0, 0.3, 0.99]), max_iter=30)
    assert result.isfinite().all()
    assert torch.equal(result[~x.isnan()], x[~x.isnan()])
    assert_close(x, original, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("seed", range(3))
def test_halrtc_on_sparse_low_rank_tensor_agrees_in_float32_and_float64(seed):
    generator = torch.Generator().manual_seed(seed)

    def draw_uniform(*shape):
        return torch.rand(40, *shape, generator=generator)

    s = draw_uniform(30, 20).where(draw_uniform(30, 20) > 0.3, torch.nan)
    c = 0.7 * (draw_uniform(30, 30) < 0.1) * (draw_uniform(1, 30) < 0.1)
    x = torch.einsum("nki,nkj->nijk", s, c)
    expected = halrtc(x.double(), batch_dims=1, max_iter=10, tol=0)
    assert_close(halrtc(x, batch_dims=1, max_iter=10, tol=0).double(), expected, atol=1e-3, rtol=0)
