"""Completion and fusion of grid and alarm features."""

import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from gridfd.diagnosis.encodings import ENCODINGS
from gridfd.fusion import CpFusion, Evidence, Interpolation, PaperFusion
from gridfd.run import compose_job
from gridfd.tensor import chunks, cp_to_tensor, joint_cp_als

parametrize_factorising_fusions = pytest.mark.parametrize(
    "fusion", [CpFusion(rank=2, max_iter=5), PaperFusion(rank=2, max_iter=5)], ids=["cp", "paper"]
)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0, equal_nan=True)


def assert_close_relative_to_peak(actual, expected, waveforms):
    peak = waveforms.nan_to_num().abs().amax(-1, keepdim=True)
    torch.testing.assert_close(actual / peak, expected / peak, atol=1e-2, rtol=0, equal_nan=True)


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def padded_evidence(generator):
    """Eight incidents of 3 to 6 sites in float64. One has a NaN at one line end."""
    shapes = (8, 2, 3, 2), (8, 6, 2), (8, 6, 4)
    grid, nearness, comms = (torch.rand(shape, generator=generator, dtype=torch.float64) for shape in shapes)
    grid[3, 0, 1, 1] = torch.nan
    site_counts = 3 + torch.arange(8) % 4
    return Evidence(torch.arange(6) < site_counts[:, None], grid, nearness, comms)


@pytest.mark.parametrize("has_alarms", [True, False])
@pytest.mark.parametrize("encoding_name", ENCODINGS)
def test_tensor_fusion_preserves_observed_values(smoke, encoding_name, has_alarms):
    job, data = smoke(f"dataset.encoding={encoding_name}")
    incidents, encoding = data.incidents["test"], ENCODINGS[encoding_name]
    if not has_alarms:
        incidents = incidents._replace(alarms=incidents.alarms[:0])
    is_observed = incidents.waveforms.isfinite()
    assert not is_observed.all()

    completed = job.fusion.complete(incidents.waveforms)
    assert torch.equal(completed[is_observed], incidents.waveforms[is_observed])
    assert torch.equal(completed.isfinite().all(-1), is_observed.any(-1))

    evidence = encoding.encode(incidents, completed)
    for side, first_column in (("grid", 0), ("comms", 20 if encoding_name == "image" else 0)):
        fused = job.fusion.view(job.fusion.join(evidence, data.fusion_state), side)
        assert_close(fused.to_matrices(), evidence.to_matrices())
        # The network's input contains the features unchanged.
        features = getattr(evidence, side)
        _, inputs, _ = encoding.arrange_inputs(fused, side)
        assert_close(inputs.rows.narrow(-1, first_column, features.shape[-1]), features)
        assert fused.code.isfinite().all()
        # Even without alarms, the code varies with the grid features.
        assert fused.code[:, 0].std(0).max() > 0.01


def test_completion_recovers_sinusoid_with_amplitude_step(generator):
    completion = compose_job().fusion.completion
    angle = 2 * torch.pi * (torch.arange(100) / 20 - torch.arange(6)[:, None] / 3)
    expected = angle.cos() * torch.tensor([400e3] * 3 + [0.2] * 3)[:, None]
    expected[3, 50:] *= 5
    is_lost = torch.rand(expected.shape, generator=generator) < 0.3
    is_lost[:, 70:85] = True
    completed = completion(expected.masked_fill(is_lost, torch.nan))
    relative_error = (completed - expected) / expected.abs().amax(1, keepdim=True)
    assert relative_error[is_lost].square().mean().sqrt() < 0.05


def test_completion_of_record_is_independent_of_batch(smoke):
    job, data = smoke()
    waveforms = data.incidents["val"].waveforms[:12]
    expected = torch.stack([job.fusion.complete(record) for record in waveforms])
    assert_close_relative_to_peak(job.fusion.complete(waveforms), expected, waveforms)


@pytest.mark.parametrize("site_count", [12, 30, 100])
def test_cp_code_is_equivariant_to_site_permutation(generator, site_count):
    fusion = compose_job().fusion
    shapes = (9, 2, 3, 5), (9, site_count, 2), (9, site_count, 7)
    grid, nearness, comms = (torch.rand(shape, generator=generator) for shape in shapes)
    evidence = Evidence(torch.ones(9, site_count, dtype=torch.bool), grid, nearness, comms)
    state = fusion.fit(evidence)
    order = torch.randperm(site_count, generator=generator)
    permuted = evidence._replace(nearness=nearness[:, order], comms=comms[:, order])
    assert_close(fusion.join(permuted, state).code, fusion.join(evidence, state).code[:, order])


@pytest.mark.parametrize("is_factored", [True, False])
def test_cp_fusion_fit_matches_cp_als_on_unpadded_rows(padded_evidence, is_factored):
    evidence = padded_evidence
    matrices = [pad(matrix.nan_to_num(0.0), (0, 1), value=1.0) for matrix in evidence.to_matrices()]
    grid_rows, comms_rows = (matrix[evidence.present] for matrix in matrices)
    grid_factor, comms_factor, code = joint_cp_als(grid_rows, comms_rows, 3, max_iter=8)
    if not is_factored:
        evidence = evidence._replace(grid=evidence.to_matrices()[0], nearness=None)
    expected = {"a": grid_factor, "b": comms_factor, "centre": code.mean(0), "spread": code.std(0)}
    torch.testing.assert_close(CpFusion(rank=3, max_iter=8).fit(evidence), expected)


@parametrize_factorising_fusions
def test_join_is_independent_of_batch_size(padded_evidence, fusion, monkeypatch):
    state = fusion.fit(padded_evidence)
    expected = fusion.join(padded_evidence, state)
    monkeypatch.setattr(chunks, "_CPU_CHUNK_ELEMENTS", 15)
    assert_close(fusion.join(padded_evidence, state).code, expected.code)


@pytest.mark.gpu
@parametrize_factorising_fusions
def test_fit_and_join_on_gpu_match_cpu(padded_evidence, fusion):
    gpu_evidence, cpu_state = padded_evidence.to("cuda"), fusion.fit(padded_evidence)
    for state in (cpu_state, fusion.fit(gpu_evidence)):
        code = fusion.join(gpu_evidence, state).code
        assert code.is_cuda
        assert_close(code.cpu(), fusion.join(padded_evidence, cpu_state).code)


@pytest.mark.gpu
def test_completion_on_gpu_matches_cpu(smoke):
    job, data = smoke()
    waveforms = data.incidents["val"].waveforms
    completed = job.fusion.complete(waveforms.cuda())
    assert completed.is_cuda
    assert_close_relative_to_peak(completed.cpu(), job.fusion.complete(waveforms), waveforms)


def test_paper_fusion_factorises_joint_tensor_and_loses_sites_without_alarms(generator):
    grid, comms = torch.rand(1, 4, 5, generator=generator), torch.rand(1, 4, 6, generator=generator)
    comms[:, 2] = 0
    evidence = Evidence(torch.ones(1, 4, dtype=torch.bool), grid, comms=comms)
    fusion = PaperFusion(rank=3, max_iter=500)
    fused = fusion.join(evidence, {})
    reconstructed = cp_to_tensor([fused.grid_factor, fused.comms_factor, fused.code])
    torch.testing.assert_close(reconstructed, torch.einsum("nki,nkj->nijk", grid, comms), atol=0.02, rtol=0)
    modified_grid = grid.clone()
    modified_grid[:, 2] = 0.5
    assert_close(fusion.join(evidence._replace(grid=modified_grid), {}).code, fused.code)


@pytest.mark.parametrize(
    ("name", "grid_fields", "comms_fields", "completes_gaps"),
    [
        ("none", "grid", "comms", False),
        ("concat", "grid comms", "grid comms", False),
        ("cp", "code", "code", False),
        ("tensor", "grid comms code", "grid comms code", True),
        ("paper", "code grid_factor comms_factor", "code grid_factor comms_factor", False),
    ],
)
def test_fusion_view_has_expected_fields(name, grid_fields, comms_fields, completes_gaps):
    fusion = compose_job(f"fusion={name}").fusion
    torch.manual_seed(0)
    present = torch.ones(3, 30, dtype=torch.bool)
    evidence = Evidence(present, torch.rand(3, 30, 20), comms=torch.rand(3, 30, 30))
    joined = fusion.join(evidence, fusion.fit(evidence))
    for side, expected in (("grid", grid_fields), ("comms", comms_fields)):
        fields = fusion.view(joined, side)._asdict()
        assert [field for field, tensor in fields.items() if tensor is not None] == [
            "present",
            *expected.split(),
        ]
    waveforms = torch.rand(6, 100).index_fill(1, torch.tensor([7]), torch.nan)
    assert bool(fusion.complete(waveforms).isfinite().all()) == completes_gaps


def test_interpolation_matches_numpy(generator):
    waveforms = torch.randn(8, 6, 100, generator=generator)
    waveforms[torch.rand(8, 6, 100, generator=generator) < 0.6] = torch.nan
    waveforms[0, 0] = torch.nan
    completed_channels = Interpolation().complete(waveforms).flatten(0, 1)
    assert completed_channels[0].isnan().all()
    index = np.arange(100)
    for completed, channel in zip(completed_channels[1:], waveforms.flatten(0, 1)[1:].numpy(), strict=True):
        is_observed = np.isfinite(channel)
        expected = np.interp(index, index[is_observed], channel[is_observed])
        np.testing.assert_allclose(completed, expected, atol=1e-6)
