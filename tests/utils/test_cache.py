import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gridfd.utils.cache import Cache


def test_cache_computes_entry_once_for_concurrent_callers(tmp_path):
    calls = []

    def compute_entry():
        calls.append(None)
        time.sleep(0.2)
        return {"x": torch.arange(3)}

    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(lambda _: Cache(tmp_path).get_or_compute("x", 1, compute_entry), range(4)))
    assert len(calls) == 1
    assert all(entry["x"].tolist() == [0, 1, 2] for entry in entries)
    assert Cache(tmp_path).get_or_compute("x", 2, lambda: {"x": None}) == {"x": None}


@pytest.mark.parametrize("offset_fraction", [0, 0.01, 0.05, 0.5, 0.99])
@pytest.mark.parametrize("corruption", ["truncated", "overwritten"])
def test_cache_recomputes_corrupt_entry(tmp_path, offset_fraction, corruption):
    expected = {"x": torch.arange(5000.0)}
    Cache(tmp_path).get_or_compute("x", 1, lambda: expected)
    (path,) = tmp_path.glob("*.pt")
    content = path.read_bytes()
    offset = int(offset_fraction * len(content))
    tail = b"" if corruption == "truncated" else b"\x55" * 40 + content[offset + 40 :]
    path.write_bytes(content[:offset] + tail)
    torch.testing.assert_close(Cache(tmp_path).get_or_compute("x", 1, lambda: expected), expected)
