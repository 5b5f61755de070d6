import numpy as np
import torch

from gridfd.utils.fingerprint import compute_code_digest


def test_digest_depends_on_content_and_structure_only():
    tensor = torch.arange(6.0)
    assert compute_code_digest({"a": tensor, "b": 1}) == compute_code_digest({"b": 1, "a": tensor.clone()})
    distinct_values = [tensor, tensor.view(2, 3), tensor.double(), tensor + 1e-6, [tensor]]
    distinct_values += [[1, 23], [12, 3], [[1], 2], [[1, 2]], "1", 1, None]
    assert len(set(map(compute_code_digest, distinct_values))) == len(distinct_values)


def test_digest_covers_middle_of_long_array():
    assert compute_code_digest(np.eye(1, 2000, 900)) != compute_code_digest(np.eye(1, 2000, 901))
