"""Each undocumented torch operator, compared with torch's public API. A failure means that torch changed."""

import pytest
import torch
from torch.nn.functional import layer_norm
from torch.optim.adam import adam

from gridfd.utils import torch_internals

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def draw_tensors(count, device="cpu"):
    return torch.randn(count, 3, 64, generator=torch.Generator().manual_seed(0)).to(device).unbind()


@pytest.mark.parametrize("is_tensor_lr", [False, True])
@pytest.mark.parametrize("device", DEVICES)
def test_apply_fused_adam_matches_public_adam_exactly(device, is_tensor_lr):
    weights, *gradients = draw_tensors(6, device)
    lr = torch.tensor(0.01, device=device) if is_tensor_lr else 0.01
    actual = [weights, torch.zeros_like(weights), torch.zeros_like(weights), weights.new_zeros(())]
    expected = [tensor.clone() for tensor in actual]
    options = {
        "beta1": 0.9,
        "beta2": 0.999,
        "weight_decay": 0,
        "eps": 1e-8,
        "amsgrad": False,
        "maximize": False,
    }
    for gradient in gradients:
        weights, first_moment, second_moment, step_count = actual
        torch_internals.apply_fused_adam(weights, gradient, (first_moment, second_moment), step_count, lr)
        weights, first_moment, second_moment, step_count = expected
        adam(
            [weights],
            [gradient],
            [first_moment],
            [second_moment],
            [],
            [step_count],
            fused=True,
            lr=lr,
            **options,
        )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_threshold_backward_matches_autograd_of_relu():
    x, grad_output = draw_tensors(2)
    _, backpropagate = torch.func.vjp(torch.relu, x)
    (expected,) = backpropagate(grad_output)
    assert torch.equal(torch_internals.threshold_backward(grad_output, x, 0), expected)
    torch_internals.threshold_backward_out(grad_output, x, 0, grad_input=x)
    assert torch.equal(x, expected)


def test_layer_norm_backward_matches_autograd_of_layer_norm():
    x, grad_output = draw_tensors(2)
    shape = x.shape[-1:]
    _, backpropagate = torch.func.vjp(lambda x: layer_norm(x, shape), x)
    _, mean, inverse_std = torch_internals.layer_norm_with_statistics(x, shape, None, None, 1e-5)
    output_mask = [True, False, False]
    gradients = torch_internals.layer_norm_backward(
        grad_output, x, shape, mean, inverse_std, None, None, output_mask
    )
    torch.testing.assert_close(gradients[0], backpropagate(grad_output)[0])
