"""The statistics of the simulated game, and the rewards and optimal actions of its tasks."""

import pytest
import torch

from gridfd.awareness.game import GameSimulator
from tests.awareness.helpers import CPU


def compute_correlation(first, second):
    return torch.corrcoef(torch.stack([first.flatten(), second.flatten()]).float())[0, 1].item()


@pytest.mark.parametrize("coupling", [0, 0.4, 1])
def test_simulator_matches_configured_statistics(build_job, coupling):
    game = build_job(f"dataset.coupling={coupling} dataset.loss=0.3 dataset.accuracy=0.7").dataset
    healthy, readings = GameSimulator(game, "train", range(400), CPU)(50)
    assert healthy.float().mean() == pytest.approx(0.5, abs=0.01)
    for network in healthy.chunk(2, -1):
        assert (network[1:] == network[:-1]).float().mean() == pytest.approx(0.8, abs=0.005)
    assert compute_correlation(*healthy.chunk(2, -1)) == pytest.approx(coupling, abs=0.015)
    assert compute_correlation(*healthy[0].chunk(2, -1)) == pytest.approx(coupling, abs=0.04)
    assert compute_correlation(healthy[..., 0], healthy[..., 1]) == pytest.approx(0, abs=0.03)
    agreement = readings * (2 * healthy[:, :, None] - 1)  # 1 for a correct reading, -1 for an incorrect one
    assert agreement.isnan().float().mean() == pytest.approx(0.3, abs=0.005)
    assert agreement.nanmean() == pytest.approx(2 * 0.7 - 1, abs=0.005)
    assert compute_correlation(*agreement.nan_to_num(0.0)[:, :, :2].unbind(2)) == pytest.approx(0, abs=0.01)


def test_trajectory_depends_only_on_seed_and_split(build_job):
    game = build_job("dataset.coupling=0.4").dataset
    expected = GameSimulator(game, "test", [5], CPU)(30).readings[:, 0]
    simulator = GameSimulator(game, "test", [4, 5], CPU)
    readings = torch.cat([simulator(slot_count).readings for slot_count in (1, 20, 9)])
    assert torch.equal(readings[:, 1], expected)
    assert not torch.equal(readings[:, 0], expected)
    for split in ("train", "val"):
        assert not torch.equal(GameSimulator(game, split, [5], CPU)(30).readings[:, 0], expected)


def test_report_task_rewards_each_channel(build_job):
    task = build_job("dataset.agents=2 dataset.channels=3 dataset.rewards.nothing=-1").dataset.rules()
    rewards = task.compute_rewards(torch.tensor([True, False, True]), torch.tensor([[1, 0, 0], [2, 1, 2]]))
    assert rewards.tolist() == [[10, 10, -5], [-1, -5, -1]]


def test_access_task_rewards_healthy_channel_without_collision(build_job):
    task = build_job("dataset.agents=6 dataset.channels=3 dataset.task=access").dataset.rules()
    actions = torch.tensor([0, 1, 2, 2, 3, 3])[:, None]
    rewards = task.compute_rewards(torch.tensor([True, False, True]), actions)
    assert rewards[:, 0].tolist() == [10, -5, -5, -5, 5, 5]


def test_access_task_with_too_few_channels_lets_surplus_agents_abstain(build_job):
    job = build_job("dataset.agents=3 dataset.channels=2 dataset.task=access dataset.rewards.nothing=-5")
    task = job.dataset.rules()
    assert task.select_optimal_actions(torch.tensor([[0.7, 0.9]]))[:, 0].tolist() == [1, 0, 2]
    assert task.select_optimal_actions(torch.tensor([[0.7, 0.9]] * 3))[:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("agent_count", [2, 3, 4])
def test_access_task_assigns_coupled_partners_to_different_agents(build_job, agent_count):
    game = build_job("dataset.task=access dataset.coupling=0.8").dataset
    task = game.model_copy(update={"agents": agent_count}).rules()
    one_hot_beliefs = torch.eye(32)[:, None].expand(-1, agent_count, -1)
    selects_channel = task.select_optimal_actions(one_hot_beliefs)[..., 0] < 32
    agent_by_channel = selects_channel.nonzero()[:, 1]
    assert (agent_by_channel[:16] != agent_by_channel[16:]).all()
    channel_counts = agent_by_channel.bincount()
    assert channel_counts.max() - channel_counts.min() <= 1
