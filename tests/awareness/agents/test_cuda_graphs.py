"""The GPU code path: fake CUDA graphs compared with eager execution, and a real GPU with the CPU."""

import copy

import pytest
import torch

from gridfd.awareness.agents import Team, rollout
from gridfd.awareness.agents.dqn import Dqn, DqnTeam
from gridfd.awareness.envs import observations
from gridfd.awareness.envs.observations import ObservationStream
from gridfd.awareness.layers import ActionNetwork
from gridfd.run import compose_job
from tests.awareness.helpers import AGENTS, CPU, SMALL_JOB, train_and_flatten

CUDA = torch.device("cuda")
TASKS = ("dataset.task=report", "dataset.task=access agent.slots_per_update=2")
BLOCK_SEGMENTS = 2


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    """Shorten the blocks, so that a few slots suffice to complete the warm-up calls."""
    monkeypatch.setattr(rollout, "_MAX_BLOCK_SEGMENTS", BLOCK_SEGMENTS)


def replace_team(job, team_class):
    class CustomDqn(Dqn):
        def team(self, task, feature_count, streams):
            return team_class(self, ActionNetwork(task, feature_count, self.hidden, streams))

    return job.model_copy(update={"agent": CustomDqn(**job.agent.model_dump())})


class EagerTeam(Team):
    """A user-defined team with the default schedule."""

    def __init__(self, settings, q):
        super().__init__()
        self.q = q

    def best(self, inputs):
        return self.q.select_greedy_actions(inputs)

    def update(self, batch, noise, progress):
        assert isinstance(progress, torch.Tensor if getattr(self, "replayable", False) else float)
        self.q.fit_returns(batch, batch.rewards, 0.01 * (1 - progress), 0.01)


class ReplayableTeam(EagerTeam):
    replayable = True


class CountingTeam(DqnTeam):
    """Its Python state would be wrong in a graph. It inherits `replayable`, but does not set it."""

    update_count = 0

    def update(self, batch, noise, hyperparameters):
        self.update_count += 1
        if self.update_count % 3:
            super().update(batch, noise, hyperparameters)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("agent", AGENTS)
def test_replayed_training_matches_eager_training(build_job, imitate_graphs, agent, task):
    job = build_job(f"{agent} {SMALL_JOB} {task} fusion=none seeds=2")
    expected = train_and_flatten(job, [1, 25, 8])
    recorder = imitate_graphs()
    assert torch.equal(train_and_flatten(job, [1, 25, 8]), expected)
    assert recorder.replay_count >= 3
    assert not recorder.synchronizing_operations


@pytest.mark.parametrize("agent", AGENTS)
def test_failed_capture_falls_back_and_matches_eager_rewards(build_job, imitate_graphs, caplog, agent):
    job = build_job(f"{agent} {SMALL_JOB} fusion=none seeds=2")
    expected = train_and_flatten(job, [1, 25, 8])
    imitate_graphs(capture_fails=True)
    assert torch.equal(train_and_flatten(job, [1, 25, 8]), expected)
    assert "its capture failed" in caplog.text


@pytest.mark.parametrize(("agent", "max_operations"), [("dqn", 70), ("maac", 130)])
def test_operations_per_slot_are_bounded_for_any_seed_count(build_job, imitate_graphs, agent, max_operations):
    operation_counts = []
    for seed_count in (1, 3):
        recorder = imitate_graphs()
        build_job(f"agent={agent} {SMALL_JOB} fusion=none seeds={seed_count}").create_training().train(9, CPU)
        (tape,) = recorder.tapes
        operation_counts.append(len(tape.operations) / BLOCK_SEGMENTS)
    assert operation_counts[0] == pytest.approx(operation_counts[1], abs=2)
    assert max(operation_counts) <= max_operations


@pytest.mark.parametrize(
    ("team_class", "is_captured"), [(EagerTeam, False), (CountingTeam, False), (ReplayableTeam, True)]
)
def test_custom_team_is_captured_only_if_replayable(build_job, imitate_graphs, team_class, is_captured):
    job = replace_team(build_job(f"agent=dqn {SMALL_JOB} fusion=none seeds=1"), team_class)
    expected = train_and_flatten(job, [15])
    recorder = imitate_graphs()
    assert torch.equal(train_and_flatten(job, [15]), expected)
    assert bool(recorder.replay_count) == is_captured


def test_graphs_are_recaptured_after_weights_are_reallocated(build_job, imitate_graphs):
    job = build_job(f"agent=dqn {SMALL_JOB} fusion=none seeds=1")
    eager, replayed = job.create_training(), job.create_training()
    eager.train(26, CPU)
    imitate_graphs()
    replayed.train(13, CPU)
    replayed.team.double().float()
    replayed.train(13, CPU)
    assert torch.equal(replayed.team.q.weights, eager.team.q.weights)


def test_replayed_bayes_filter_matches_eager_filter(build_job, imitate_graphs):
    job = build_job("fusion=none dataset.coupling=0.5 dataset.channels=6")

    def compute_optimum():
        stream = ObservationStream(job.dataset, job.fusion, "val", [0, 1], CPU, with_inputs=False)
        return stream.observe_slots(360).optimum

    expected = compute_optimum()
    recorder = imitate_graphs()
    assert torch.equal(compute_optimum(), expected)
    assert recorder.replay_count == 2
    assert not recorder.synchronizing_operations


@pytest.mark.parametrize("fusion", ["none", "tensor"])
def test_fusion_of_batched_seeds_matches_per_seed_fusion(build_job, monkeypatch, fusion):
    job = build_job(f"fusion={fusion} dataset.loss=0.3 dataset.coupling=0.5 dataset.channels=8")

    def compute_inputs():
        return ObservationStream(job.dataset, job.fusion, "val", range(3), CPU).observe_slots(12).inputs

    expected = compute_inputs()
    monkeypatch.setattr(observations, "_get_seeds_per_batch", lambda windows: 2)
    torch.testing.assert_close(compute_inputs(), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("task", TASKS)
def test_load_state_rebuilds_replay_buffer_from_actions(build_job, imitate_graphs, task):
    job = build_job(f"agent=maac {SMALL_JOB} {task} fusion=none seeds=2")
    imitate_graphs()
    uninterrupted, resumed = job.create_training(), job.create_training()
    uninterrupted.chunk_size = resumed.chunk_size = 6
    uninterrupted.train(31, CPU)
    state = copy.deepcopy(uninterrupted.get_state())
    assert state["stretches"] == [6, 6, 1]
    resumed.team.load_state_dict(uninterrupted.team.state_dict())
    resumed.load_state(state, CPU)
    assert torch.equal(resumed.train(8, CPU).reward, uninterrupted.train(8, CPU).reward)
    assert torch.equal(resumed.team.critic.weights, uninterrupted.team.critic.weights)


@pytest.mark.gpu
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("agent", AGENTS)
def test_training_on_gpu_matches_cpu_and_eager_gpu(build_job, monkeypatch, caplog, agent, task):
    job = build_job(f"{agent} {SMALL_JOB} {task} fusion=none seeds=2")
    replayed = train_and_flatten(job, [1, 25], CUDA).cpu()
    assert "without a CUDA graph" not in caplog.text
    assert torch.isclose(replayed, train_and_flatten(job, [1, 25]), atol=1e-3).float().mean() > 0.95
    monkeypatch.setattr(rollout, "is_replayable", lambda team: False)
    torch.testing.assert_close(replayed, train_and_flatten(job, [1, 25], CUDA).cpu(), atol=1e-4, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("agent", ["dqn", "maac"])
def test_job_metrics_on_gpu_match_cpu(tmp_path, agent):
    overrides = (
        f"agent={agent} agent.slots=1500 trainer.max_epochs=2 dataset.test_slots=2000 dataset.loss=0.2"
    )
    metrics = {}
    for accelerator in ("cuda", "cpu"):
        options = "seeds=2", f"trainer.accelerator={accelerator}", f"output_dir={tmp_path}"
        metrics[accelerator] = compose_job(*overrides.split(), *options).run().metrics
    assert metrics["cuda"] == pytest.approx(metrics["cpu"], abs=0.05)
