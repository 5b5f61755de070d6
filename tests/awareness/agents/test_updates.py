"""The agents' action selection and updates, compared with per-agent implementations that use autograd."""

import pytest
import torch

from experiments.speed.agent_loop import ReferenceLoop, create_reference_agents
from gridfd.awareness.agents.critics import sample_actions
from tests.awareness.helpers import ATTENTION, CPU, SMALL_JOB


def collect_batches(job, batch_count):
    """Return an untrained team, and the last batches that a training sampled from its replay buffer."""
    trainer, batches = job.create_training(), []
    trainer.team.update = lambda batch, *_: batches.append(batch)
    trainer.train((batch_count + 20) * job.agent.slots_per_update, CPU)
    copies = [batch._make(map(torch.clone, batch)) for batch in batches[-batch_count:]]
    return job.create_training().team, copies


def get_hyperparameters(team, progress):
    return tuple(torch.tensor(team.schedule(progress)))


@torch.no_grad()
def assert_equal_networks(team, reference_agents, inputs):
    """Compare the outputs. An actor's logits are defined up to a constant, so the first is subtracted."""
    for name, stacked_network in team.named_children():
        networks = [agent.critic if name == "critic" else agent.actor for agent in reference_agents]
        for target in (False, True):
            outputs = []
            for network, agent_inputs in zip(networks, inputs, strict=True):
                module = network.target if target else network.online
                outputs.append(module(agent_inputs).flatten(1))
            expected = torch.stack(outputs)
            actual = stacked_network.compute_values(inputs, target=target).mT
            if name == "actor":
                actual, expected = actual - actual[..., :1], expected - expected[..., :1]
            torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("task", ["report", "access"])
@pytest.mark.parametrize("agent", ["dqn", "maac"])
def test_stacked_update_matches_per_agent_autograd_update(build_job, agent, task):
    job = build_job(f"agent={agent} dataset.task={task} dataset.channels=6 agent.tau=0.3")
    team, batches = collect_batches(job, 5)
    reference_agents = create_reference_agents(team)
    for batch in batches:
        for reference, inputs, actions, rewards, next_inputs in zip(reference_agents, *batch, strict=True):
            reference.update_networks(inputs, actions[0], rewards[0], next_inputs, 0.1)
        with pytest.raises(AssertionError):
            assert_equal_networks(team, reference_agents, batch.inputs)
        with torch.no_grad():
            team.update(batch, torch.empty(0, 0, 0), get_hyperparameters(team, 0.1))
        assert_equal_networks(team, reference_agents, batch.inputs)


@pytest.mark.parametrize(
    "overrides", ["agent=dqn", "agent=maac dataset.task=access agent.slots_per_update=4"]
)
def test_training_matches_slot_by_slot_reference_loop(build_job, overrides):
    job = build_job(f"{overrides} {SMALL_JOB} fusion=none")
    trainer, reference = job.create_training(), ReferenceLoop(job, CPU)
    mean_reward = trainer.train(45, CPU).reward.mean().item()
    assert mean_reward == pytest.approx(reference.train_agents(prefetch_slots=1), abs=1e-5)
    inputs = next(trainer.iter_evaluation_batches("test", CPU)).inputs[-1, 0]
    assert_equal_networks(trainer.team, reference.agents, inputs)


def test_sample_actions_with_uniform_noise_follows_policy():
    policy = torch.tensor([0.2, 0, 0.5, 0.3])[None, :, None].expand(1, 4, 1000)
    noise = (torch.arange(1000)[None, None] + 0.5) / 1000
    assert sample_actions(policy, noise).flatten().bincount().tolist() == [200, 0, 500, 300]


@torch.no_grad()
def test_dqn_epsilon_decays_linearly_to_zero(build_job):
    team = build_job("agent=dqn agent.exploring_share=0.5").create_training().team
    inputs = torch.ones(4, 3000, 1, 8)
    noise = torch.arange(3000).expand(4, -1) / 3000
    for progress, epsilon in ((0, 0.9), (0.25, 0.45), (0.5, 0), (1, 0)):
        actions = team.explore(inputs, noise, get_hyperparameters(team, progress))
        offsets_from_greedy = (actions - team.best(inputs)) % 3
        frequencies = offsets_from_greedy[0].bincount(minlength=3)[1:] / 3000
        assert frequencies.tolist() == pytest.approx([epsilon / 3] * 2, abs=1e-3 if epsilon else 0)


@torch.no_grad()
def test_attention_critic_depends_only_on_other_agents_of_same_seed(build_job):
    job = build_job(f"{ATTENTION} {SMALL_JOB} dataset.task=access fusion=none seeds=2")
    critic = job.create_training().team.critic
    inputs = torch.randn(6, 1, 11, 12, generator=torch.Generator().manual_seed(0))
    actions = torch.zeros(6, 1, 1, dtype=torch.long)
    initial_values = critic.compute_values(inputs, actions)
    actions[0] = 4
    has_changed = (critic.compute_values(inputs, actions) != initial_values)[..., 0]
    assert has_changed.nonzero().tolist() == [[1, 0], [1, 4], [2, 0], [2, 4]]


@pytest.mark.parametrize("task", ["report", "access"])
def test_attention_critic_update_uses_gradient_of_squared_error(build_job, task):
    job = build_job(f"{ATTENTION} {SMALL_JOB} dataset.task={task} fusion=none seeds=2 agent.slots=1000")
    team, (batch,) = collect_batches(job, 1)
    errors = team.critic.compute_values(batch.inputs, batch.actions).gather(1, batch.actions) - batch.rewards
    gradients = torch.autograd.grad(errors.square().mean(2).sum(), list(team.critic.parameters()))
    with torch.no_grad():
        team.critic.fit_returns(batch, batch.rewards, 0.01, 0.01)
    # After one step, Adam's first moment is (1 - beta1) = 0.1 times the gradient.
    for network, gradient in zip(team.critic.children(), gradients, strict=True):
        assert gradient.any()
        torch.testing.assert_close(10 * network.moments[0], gradient, atol=1e-7, rtol=1e-3)
