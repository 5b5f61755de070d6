"""A traced or captured training step computes the same weights as the eager step."""

import pytest
import torch

from gridfd.diagnosis.learners import Cnn
from gridfd.diagnosis.learners.replayed_gradient import ReplayedGradientStep
from gridfd.run import compose_job

pytestmark = pytest.mark.usefixtures("stub_figures", "share_cache")
OVERRIDES = [
    "learner=maml learner.relabelled_share=0.5 +trainer.accumulate_grad_batches=2",
    "learner=cnn dataset=grid protocol=nway protocol.scored_tasks=2",
    "learner=protonet",
    "protocol=nway protocol.scored_tasks=2 dataset.encoding=image dataset=comms",
    "dataset=grid dataset.encoding=image learner.image_network=plain learner.inner_steps=2 "
    "+trainer.gradient_clip_val=0.1",
]


def train_weights(output_directory, *overrides):
    """Run a smoke job, and return its `state_dict`."""
    directory, _ = compose_job("experiment=smoke", f"output_dir={output_directory}", *overrides).run()
    return torch.load(directory / "model.ckpt", weights_only=True)["state_dict"]


@pytest.mark.parametrize("overrides", OVERRIDES)
def test_traced_and_replayed_steps_match_eager_weights(tmp_path, imitate_graphs, monkeypatch, overrides):
    arguments = "trainer=cpu", *overrides.split()
    expected = train_weights(tmp_path / "eager", *arguments)
    monkeypatch.setattr("gridfd.graphs._MIN_CALLS_FOR_TRACE", 1)
    torch.testing.assert_close(train_weights(tmp_path / "traced", *arguments), expected, atol=0, rtol=0)
    recorder = imitate_graphs()
    torch.testing.assert_close(train_weights(tmp_path / "replayed", *arguments), expected, atol=0, rtol=0)
    assert (recorder.synchronizing_operations, recorder.replay_count) == ([], 6)


def test_failed_capture_falls_back_and_matches_eager_weights(tmp_path, imitate_graphs, caplog):
    expected = train_weights(tmp_path / "eager", "trainer=cpu")
    imitate_graphs(capture_fails=True)
    torch.testing.assert_close(train_weights(tmp_path / "fallback", "trainer=cpu"), expected, atol=0, rtol=0)
    assert caplog.text.count("its capture failed") == 1


@pytest.mark.gpu
@pytest.mark.parametrize("overrides", OVERRIDES)
def test_training_on_gpu_matches_cpu_weights(tmp_path, caplog, overrides):
    # Disable all augmentation, because the two devices have different random generators.
    arguments = overrides.replace("share=0.5", "share=0").split()
    arguments += ["learner.phasor_noise=0", "learner.lr=1e-4"]
    gpu_weights = train_weights(tmp_path / "gpu", *arguments)
    cpu_weights = train_weights(tmp_path / "cpu", "trainer=cpu", *arguments)
    torch.testing.assert_close(gpu_weights, cpu_weights, atol=1e-4, rtol=0)
    assert "without a CUDA graph" not in caplog.text


class StepCountingLearner(Cnn):
    """Has a side effect in `loss`, which a replayed graph would skip."""

    def network(self, examples, shuffled_labels):
        network = super().network(examples, shuffled_labels)
        network.register_buffer("step_count", torch.zeros(()))
        return network

    def loss(self, network, tasks):
        network.step_count = network.step_count + 1
        return super().loss(network, tasks)


def test_user_learner_without_replayable_flag_is_not_captured(tmp_path, imitate_graphs):
    recorder = imitate_graphs()
    override = f"learner._target_={__name__}.StepCountingLearner"
    weights = train_weights(tmp_path, "dataset=grid", "learner=cnn", override)
    assert weights["networks.grid_type.step_count"] == 10
    assert not recorder.tapes


def test_replayed_gradient_step_matches_autograd():
    network, features = torch.nn.Linear(3, 2), torch.randn(4, 3)

    def compute_losses(module, batch):
        return module(batch).square().mean(0)

    losses, total = ReplayedGradientStep(compute_losses, network, calls=1)(features)
    expected_losses = compute_losses(network, features)
    torch.testing.assert_close(losses, expected_losses)
    weights = list(network.parameters())
    expected_gradients = torch.autograd.grad(expected_losses.sum() / 4, weights)
    torch.testing.assert_close(torch.autograd.grad(total / 4, weights), expected_gradients)
