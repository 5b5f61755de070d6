"""The agents' observations: sliding windows and their fusions."""

import numpy as np
import pytest
import torch
from tensorly.decomposition import partial_tucker
from tensorly.tenalg import mode_dot

from gridfd.awareness.envs.observations import ObservationStream, SlidingWindow
from gridfd.awareness.fusion import WindowFusion
from gridfd.awareness.game import GameSimulator, ReadingBatch
from gridfd.errors import InputError
from tests.awareness.helpers import CPU


@pytest.mark.parametrize("fusion", ["none", "concat", "mean", "cp", "tensor"])
def test_observations_do_not_depend_on_future_readings(build_job, monkeypatch, fusion):
    job = build_job(f"fusion={fusion} dataset.loss=0.3 dataset.coupling=0.5 dataset.channels=8")
    healthy, readings = GameSimulator(job.dataset, "train", [0, 1], CPU)(24)

    def observe_readings(readings):
        monkeypatch.setattr(GameSimulator, "__call__", lambda *_: ReadingBatch(healthy, readings))
        return ObservationStream(job.dataset, job.fusion, "train", [0, 1], CPU).observe_slots(24)

    original = observe_readings(readings)
    modified = observe_readings(torch.cat([readings[:12], -readings[12:].flip(-1)]))
    assert original.inputs.isfinite().all()
    assert torch.equal(original.inputs[:12], modified.inputs[:12])
    assert torch.equal(original.optimum[:12], modified.optimum[:12])
    assert not torch.equal(original.inputs[12], modified.inputs[12])


def test_sliding_window_without_fusion_contains_latest_local_readings(build_job):
    readings = GameSimulator(build_job("dataset.loss=0.3").dataset, "train", [0], CPU)(12).readings
    sliding_window = SlidingWindow(8, build_job("fusion=none").fusion)
    windows = torch.cat([sliding_window(chunk) for chunk in readings.split(5)])
    zero_filled = readings.nan_to_num(0.0)
    assert torch.equal(windows[11, 0, 2, 0], zero_filled[4:, 0, 2].T)
    assert torch.equal(windows[1, 0, 3, 0], torch.cat([torch.zeros(6, 32), zero_filled[:2, 0, 3]]).T)


def test_inputs_of_coupled_channel_include_partner_readings(build_job):
    job = build_job("fusion=mean dataset.coupling=0.5 dataset.channels=6")
    batch = ObservationStream(job.dataset, job.fusion, "val", [0], CPU).observe_slots(9)
    inputs = batch.inputs[-1, 0, 0, :, 0]
    assert torch.equal(inputs[:, 8:], inputs[[3, 4, 5, 0, 1, 2], :8])


@pytest.mark.parametrize(
    ("fuse_windows", "is_shared", "message"),
    [
        (lambda windows: windows.nanmean(1, keepdim=True), True, "InvalidFusion returned NaN"),
        (lambda windows: windows.nansum(1), True, r"shape \(3, 32, 8\), expected"),
        (lambda windows: windows.nansum(1, keepdim=True), False, r"expected \(3, 4, 32, 8\)"),
    ],
)
def test_sliding_window_rejects_invalid_fusion_output(fuse_windows, is_shared, message):
    class InvalidFusion(WindowFusion):
        shared = is_shared

        def __call__(self, windows):
            return fuse_windows(windows)

    with pytest.raises(InputError, match=message):
        SlidingWindow(8, InvalidFusion())(torch.ones(3, 1, 4, 32))


def test_tucker_fusion_matches_tensorly(build_job):
    job = build_job()
    window = GameSimulator(job.dataset, "train", [0], CPU)(8).readings[:, 0].movedim(0, -1)
    (core, (factor,)), _ = partial_tucker(window.double().numpy(), [1], modes=[0])
    expected = mode_dot(core, factor, 0).mean(0)
    np.testing.assert_allclose(job.fusion(window[None])[0, 0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("fusion", "loss", "max_error_ratio"), [("cp", 0, 0.8), ("tensor", 0, 0.45), ("tensor", 0.3, 0.55)]
)
def test_low_rank_fusion_has_lower_error_than_readings(build_job, fusion, loss, max_error_ratio):
    healthy, readings = GameSimulator(build_job(f"dataset.loss={loss}").dataset, "train", range(20), CPU)(8)
    windows = readings.movedim(0, -1)
    true_states = 2.0 * healthy.movedim(0, -1)[:, None] - 1
    fused_error = (build_job(f"fusion={fusion}").fusion(windows) - true_states).square().mean()
    reading_error = (windows.nan_to_num(0.0) - true_states).square().mean()
    assert fused_error < max_error_ratio * reading_error


def test_tucker_fusion_with_mixed_sign_factor_returns_mean(build_job):
    fusion = build_job("fusion=tensor").fusion
    readings = torch.randn(1, 1, 32, 8, generator=torch.Generator().manual_seed(0)).sign()
    # The best rank-1 approximation would give the third agent a negative weight.
    windows = torch.cat([readings, readings, -readings, -readings.roll(1, 2)], 1)
    torch.testing.assert_close(fusion(windows), windows.mean(1, keepdim=True))
