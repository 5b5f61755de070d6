"""The inputs that all tensor functions accept and reject, and their independence of chunking and device."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from gridfd.errors import InputError
from gridfd.tensor import (
    chunks,
    cp_als,
    cp_to_tensor,
    halrtc,
    hankel_average,
    hankel_embed,
    joint_cp_als,
    joint_cp_code,
    tucker,
    tucker_to_tensor,
)


def reconstruct_from_joint_code(x):
    a, b, _ = joint_cp_als(x, x[..., :3], 2, batch_dims=1)
    return cp_to_tensor([a, b, joint_cp_code(x, x[..., :3], a, b)])


# Each maps (items, rows, columns) to one tensor.
ROUND_TRIPS = {
    "halrtc": lambda x: halrtc(x, batch_dims=1),
    "cp": lambda x: cp_to_tensor(cp_als(x, 2, batch_dims=1)),
    "joint": reconstruct_from_joint_code,
    "tucker": lambda x: tucker_to_tensor(*tucker(x, (2, 2), batch_dims=1)),
    "hankel": lambda x: hankel_average(hankel_embed(x, 2)),
}
parametrize_round_trips = pytest.mark.parametrize("function", ROUND_TRIPS.values(), ids=ROUND_TRIPS)


@parametrize_round_trips
@pytest.mark.parametrize(
    ("input_dtype", "result_dtype"),
    [
        ("bool", torch.float32),
        ("uint16", torch.float32),
        ("float16", torch.float32),
        (">f4", torch.float32),
        ("int32", torch.float64),
        ("int64", torch.float64),
    ],
)
def test_read_only_reversed_numpy_array_is_converted_to_float(function, input_dtype, result_dtype):
    array = np.random.default_rng(0).integers(0, 60_000, (2, 4, 5)).astype(input_dtype)[:, ::-1]
    array.flags.writeable = False
    assert_close(function(array), function(torch.tensor(array.tolist(), dtype=result_dtype)))


@parametrize_round_trips
def test_empty_batch_returns_empty_result(function):
    assert function(torch.ones(0, 4, 5)).shape == (0, *function(torch.ones(1, 4, 5)).shape[1:])


@parametrize_round_trips
def test_input_that_requires_grad_is_accepted_and_unmodified(draw_normal, function):
    x = draw_normal(2, 4, 5)
    tracked = x.clone().requires_grad_()
    assert_close(function(tracked), function(x))
    assert torch.equal(tracked, x)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_CPU_CHUNK_ELEMENTS", 150)


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_chunked_result_is_close_and_independent_of_threads(draw_normal, mask_entries, request, name):
    function = ROUND_TRIPS[name]
    x = mask_entries(draw_normal(7, 8, 9), 0.3 if name == "halrtc" else 0)
    unchunked = function(x)
    request.getfixturevalue("small_chunks")
    sequential = function(x)
    assert_close(sequential, unchunked)
    torch.set_num_threads(2)
    with torch.inference_mode():
        assert torch.equal(function(x.clone()), sequential)
    assert torch.get_num_threads() == 2


def test_error_in_worker_thread_propagates_to_caller(draw_normal, small_chunks):
    x = draw_normal(7, 8, 9)
    x[2, 0, 0] = torch.inf
    torch.set_num_threads(2)
    with pytest.raises(InputError, match="infinite"):
        halrtc(x, batch_dims=1)
    assert torch.get_num_threads() == 2


def test_result_does_not_share_memory_with_input(draw_normal):
    x = draw_normal(3, 4)
    core, factors = tucker(x, (None, None))
    for result in (core, *factors, *cp_als(x, 3, init=[x[:, :3], x.T])):
        assert result.untyped_storage().data_ptr() != x.untyped_storage().data_ptr()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_result_on_gpu_matches_cpu(draw_normal, mask_entries, name):
    x = mask_entries(draw_normal(5, 8, 9), 0.3 if name == "halrtc" else 0)
    result = ROUND_TRIPS[name](x.cuda())
    assert result.is_cuda
    assert_close(result.cpu(), ROUND_TRIPS[name](x), rtol=1e-5, atol=1e-5)


TENSOR, MATRIX, FACTOR = torch.ones(3, 4, 5), torch.ones(6, 4), torch.ones(4, 2)
INVALID_CALLS = [
    ("array of numbers", lambda: halrtc([[1, 2], [3]])),
    ("array of numbers", lambda: halrtc("text")),
    ("must be real", lambda: halrtc(TENSOR * 1j)),
    ("infinite", lambda: halrtc(TENSOR / 0)),
    ("two or more modes", lambda: halrtc(TENSOR, batch_dims=2)),
    ("none empty", lambda: halrtc(TENSOR[:0])),
    ("batch_dims", lambda: halrtc(TENSOR, batch_dims=-1)),
    ("each of 3 modes", lambda: halrtc(TENSOR, alpha=(1, 1))),
    ("non-negative", lambda: halrtc(TENSOR, alpha=(1, 1, -1))),
    ("not all zero", lambda: halrtc(TENSOR, alpha=(0, 0, 0))),
    ("rho must", lambda: halrtc(TENSOR, rho=0)),
    ("rho_growth", lambda: halrtc(TENSOR, rho_growth=0.5)),
    ("truncation", lambda: halrtc(TENSOR, truncation=1)),
    ("tol", lambda: halrtc(TENSOR, tol=float("nan"))),
    ("max_iter", lambda: halrtc(TENSOR, max_iter=2.5)),
    ("x contains NaN", lambda: cp_als(TENSOR * torch.nan, 2)),
    ("rank", lambda: cp_als(TENSOR, 0)),
    ("seed", lambda: cp_als(TENSOR, 2, seed=-1)),
    ("max_iter", lambda: cp_als(TENSOR, 2, max_iter=0)),
    ("each of 3 modes", lambda: cp_als(TENSOR, 2, init=[FACTOR])),
    (
        r"init\[0\] must have shape \(3, 2\), got \(4, 2\)",
        lambda: cp_als(TENSOR, 2, init=[FACTOR, FACTOR, FACTOR]),
    ),
    (r"init\[1\] must be finite", lambda: cp_als(TENSOR[0, :, :4], 2, init=[FACTOR, FACTOR * torch.nan])),
    ("s and c must be", lambda: joint_cp_als(MATRIX, MATRIX[:5], 2)),
    ("s and c must be", lambda: joint_cp_als(TENSOR, TENSOR, 2)),
    ("c contains NaN", lambda: joint_cp_als(MATRIX, MATRIX * torch.nan, 2)),
    ("mixing must be", lambda: joint_cp_als(MATRIX, MATRIX, 2, mixing=TENSOR)),
    ("mixing must be", lambda: joint_cp_als(MATRIX, MATRIX, 2, mixing=MATRIX)),
    ("mixing contains NaN", lambda: joint_cp_als(MATRIX, MATRIX, 2, mixing=TENSOR[:, :2, :2] * torch.nan)),
    ("one device", lambda: joint_cp_als(MATRIX, MATRIX.to("meta"), 2)),
    ("last axes", lambda: joint_cp_code(MATRIX, MATRIX, FACTOR, FACTOR[:3])),
    ("leading axes", lambda: joint_cp_code(MATRIX, MATRIX[:5], FACTOR, FACTOR)),
    ("must be finite", lambda: joint_cp_code(MATRIX, MATRIX, FACTOR, FACTOR / 0)),
    ("one rank", lambda: cp_to_tensor([FACTOR, MATRIX])),
    ("x contains NaN", lambda: tucker(TENSOR * torch.nan, (1, 1, 1))),
    ("each of 3 modes", lambda: tucker(TENSOR, 2)),
    ("from 1 to 4", lambda: tucker(TENSOR, (1, 5, 1))),
    ("do not match core", lambda: tucker_to_tensor(TENSOR, [FACTOR, FACTOR, FACTOR])),
    ("window", lambda: hankel_embed(TENSOR, 6)),
    ("time axis", lambda: hankel_embed(1.0, 1)),
    ("window, columns", lambda: hankel_average(TENSOR[0, 0])),
]


@pytest.mark.parametrize(("message", "call"), INVALID_CALLS, ids=[message for message, _ in INVALID_CALLS])
def test_invalid_argument_raises_single_line_error(message, call):
    with pytest.raises(InputError, match=message) as error:
        call()
    assert "\n" not in str(error.value)
