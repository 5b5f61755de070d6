"""Symmetries of the networks, and their operations against torch and finite differences."""

from itertools import permutations

import pytest
import torch
from torch.nn.functional import conv2d, layer_norm

from gridfd.comms.alarms import Alarm
from gridfd.comms.features.site_features import compute_fault_state_image
from gridfd.diagnosis.encodings import Inputs
from gridfd.diagnosis.networks.image_pooling import ImagePooling, decode_top_alarms
from gridfd.diagnosis.networks.operations import apply_layer_norm, apply_relu, extract_patches
from gridfd.grid.faults import permute_labels
from tests.diagnosis.helpers import RING_ADJACENCY, build_alarm_log, build_float64_case


@pytest.mark.parametrize("phase_order", list(permutations(range(3))))
def test_phase_network_is_equivariant_to_phase_permutation(smoke, phase_order):
    network, tasks = build_float64_case(*smoke("dataset=grid"), "grid_type")
    inputs = tasks.query.inputs
    permuted_logits = network(inputs._replace(rows=inputs.rows[..., phase_order, :]))
    torch.testing.assert_close(permuted_logits[..., permute_labels(phase_order)], network(inputs))


@pytest.mark.parametrize("target", ["comm_type", "comm_site"])
def test_site_network_ignores_site_order_and_padding(smoke, target):
    network, tasks = build_float64_case(*smoke(), target)
    rows, present, context = tasks.query.inputs
    order = torch.randperm(rows.shape[2])
    padded_rows = torch.cat([rows[:, :, order], rows], 2)
    padded_present = torch.cat([present[..., order], torch.zeros_like(present)], 2)
    expected = network(tasks.query.inputs)
    actual = network(Inputs(padded_rows, padded_present, context))
    if target == "comm_site":
        expected = expected[..., [0, *(order + 1)]]
        assert (actual.argmax(-1) < expected.shape[-1]).all()
    torch.testing.assert_close(actual[..., : expected.shape[-1]], expected)


def test_image_network_matches_torch_convolutions(smoke):
    job, data = smoke("dataset.encoding=image", "learner.image_network=plain")
    network, tasks = build_float64_case(job, data, "grid_type")
    hidden = tasks.query.inputs.rows[0, :, None]
    for layer in network.convolutions:
        kernel = layer.weight.view(3, 3, hidden.shape[1], -1).permute(3, 2, 0, 1)
        hidden = conv2d(hidden, kernel, layer.bias[0], stride=2, padding=1)
        hidden = layer_norm(hidden, hidden.shape[1:]).relu()
    expected = network.head(hidden.permute(0, 2, 3, 1).flatten(1)) / hidden.shape[1] ** 0.5
    torch.testing.assert_close(network(tasks.query.inputs)[0], expected)


@pytest.mark.parametrize("shape", [(2, 5, 4, 3), (1, 1, 2, 1)])
@pytest.mark.parametrize("operation", [extract_patches, apply_layer_norm, apply_relu])
def test_operation_derivatives_match_finite_differences(operation, shape):
    torch.manual_seed(0)
    features = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(operation, features)
    assert torch.autograd.gradgradcheck(operation, features)


@pytest.mark.parametrize("alarm", list(Alarm)[:-4])
@pytest.mark.parametrize("lower_priority_count", [0, 3])
def test_decode_top_alarms_returns_highest_priority_alarm_of_site(alarm, lower_priority_count):
    lower_priority_alarms = list(Alarm)[alarm + 1 :][:lower_priority_count]
    log = build_alarm_log((5.0, 7, alarm), *[(6.0, 7, other) for other in lower_priority_alarms])
    decoded = decode_top_alarms(torch.from_numpy(compute_fault_state_image(log, RING_ADJACENCY)))
    assert decoded.nonzero().tolist() == [[7, alarm]]


def test_image_pooling_is_invariant_to_shift_within_cycle():
    image = torch.rand(2, 30, 20, generator=torch.Generator().manual_seed(0))
    pooling = ImagePooling({"grid": slice(20)}, "grid")
    inputs = Inputs(image, torch.ones(2, 30), torch.zeros(2, 0))
    pooled = pooling(inputs).rows
    torch.testing.assert_close(pooling(inputs._replace(rows=image.roll(7, -1))).rows, pooled)
    torch.testing.assert_close((pooled.mean(-1) + 2) / 4, image.mean(-1))
