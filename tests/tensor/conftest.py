import pytest
import torch

from gridfd.tensor.chunks import limit_threads


@pytest.fixture(autouse=True)
def single_thread():
    """These problems are small, and threads that contend for a busy core make them many times slower."""
    with limit_threads(1):
        yield


@pytest.fixture
def draw_normal():
    """draw_normal(*shape) returns seeded standard normal samples in float64."""
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator, dtype=torch.float64)


@pytest.fixture
def draw_low_rank(draw_normal):
    """draw_low_rank(sizes, rank) returns a sum of `rank` random outer products."""

    def sum_outer_products(sizes, rank):
        x = draw_normal(sizes[0], rank)
        for size in sizes[1:]:
            x = x[..., None, :] * draw_normal(size, rank)
        return x.sum(-1)

    return sum_outer_products


@pytest.fixture
def mask_entries(draw_normal):
    """mask_entries(x, fraction) returns `x` with each entry replaced by NaN with that probability."""
    return lambda x, fraction: x.masked_fill(torch.special.ndtr(draw_normal(*x.shape)) < fraction, torch.nan)
