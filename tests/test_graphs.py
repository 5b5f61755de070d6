import pytest
import torch

from gridfd.graphs import Replayed


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, imitate_graphs):
    """The CPU with fake CUDA graphs, or a GPU with real ones."""
    if request.param == "cpu":
        imitate_graphs()
    return torch.device(request.param)


def test_replayed_step_receives_new_arguments_for_each_shape(device):
    total, eager_calls = torch.zeros((), device=device), []

    def accumulate_squares(x, optional_argument):
        eager_calls.append(optional_argument)
        return total.add_(x.square().sum()) * 2

    replayed, expected_total = Replayed(accumulate_squares, device), 0
    for value in range(20):
        length = 1 + value % 2
        expected_total += length * value**2
        assert replayed(torch.full((length,), float(value), device=device), None) == 2 * expected_total
    assert eager_calls == [None] * 8  # three warm-up calls and one capture per shape


def test_replayed_step_captures_python_number_as_constant(device):
    numbers = iter(range(10))
    replayed = Replayed(lambda x: x + next(numbers), device)
    assert [replayed(torch.zeros((), device=device)).item() for _ in range(6)] == [0, 1, 2, 3, 3, 3]


def test_synchronizing_step_runs_eagerly_with_warning(device, caplog):
    replayed = Replayed(lambda x: x + x.item(), device)
    outputs = [replayed(torch.tensor(value, device=device)).item() for value in range(8)]
    assert outputs == list(range(0, 16, 2))
    assert "without a CUDA graph" in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize("failure", ["synchronization", "exception"])
def test_failed_capture_on_gpu_falls_back_with_eager_results(failure, caplog):
    device = torch.device("cuda")

    def run_steps(replayable, failure=None):
        torch.manual_seed(0)
        total = torch.zeros(8, device=device)

        def accumulate_noise(x):
            total.add_(x + torch.randn_like(x))
            if failure and torch.cuda.is_current_stream_capturing():
                if failure == "exception":
                    raise RuntimeError("unsupported operation")
                total.sum().item()
            return total * 2

        replayed = Replayed(accumulate_noise, device, replayable=replayable)
        return torch.stack([replayed(torch.full_like(total, value)).clone() for value in range(8)])

    expected = run_steps(replayable=False)
    assert torch.equal(run_steps(replayable=True, failure=failure), expected)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    # A later step can still be captured.
    assert torch.equal(run_steps(replayable=True), expected)
    assert caplog.text.count("its capture failed") == 1
