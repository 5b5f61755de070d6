"""Training and evaluation: independence of seeds and batch sizes, and convergence to the optimum."""

import pytest
import torch

from gridfd.awareness.agents import Agent, Team
from gridfd.awareness.agents.rollout import iter_blocks
from tests.awareness.helpers import AGENTS, CPU, SMALL_GAME, SMALL_JOB, evaluate_test_split, train_and_flatten


def test_training_of_small_team_uses_one_thread_and_restores_thread_count(build_job):
    trainer = build_job(f"agent=dqn {SMALL_JOB} fusion=none").create_training()
    thread_counts, original_count = [], torch.get_num_threads()
    trainer.team.update = lambda *_: thread_counts.append(torch.get_num_threads())
    torch.set_num_threads(2)
    trainer.train(2, CPU)
    thread_counts.append(torch.get_num_threads())
    torch.set_num_threads(original_count)
    assert thread_counts == [1, 2]


def test_iter_blocks_groups_segments_by_length_and_update():
    assert list(iter_blocks(0, 4, 1, 2)) == [([0], 1, False), ([1, 2], 1, True), ([3], 1, True)]
    assert list(iter_blocks(6, 17, 4, 9)) == [([6], 2, True), ([8, 12], 4, True), ([16], 1, False)]


@pytest.mark.parametrize(
    "overrides",
    [
        "fusion=none",
        "fusion=tensor dataset.loss=0.3 dataset.coupling=0.5",
        "fusion=cp dataset.task=access agent.slots_per_update=4",
    ],
)
@pytest.mark.parametrize("agent", AGENTS)
def test_stacked_seed_matches_single_seed_exactly(build_job, agent, overrides):
    job = build_job(f"{agent} {overrides} {SMALL_JOB} seed=7 seeds=3")
    stacked = train_and_flatten(job, [1, 5, 39])
    single = train_and_flatten(job.model_copy(update={"seed": 8, "seeds": 1}), [1, 5, 39])
    assert torch.equal(stacked[1], single[0])
    assert not torch.equal(stacked[0], single[0])


@pytest.mark.parametrize("task", ["report", "access"])
def test_evaluation_is_independent_of_batch_size(build_job, monkeypatch, task):
    job = build_job(f"agent=dqn {SMALL_JOB} fusion=none dataset.task={task} dataset.val_slots=70")
    trainer = job.create_training()
    batches = list(trainer.iter_evaluation_batches("val", CPU))
    expected = trainer.evaluate(batches).reward
    monkeypatch.setattr("gridfd.awareness.agents.trainer._CPU_EXAMPLES", 1)
    assert torch.equal(trainer.evaluate(batches).reward, expected)


@pytest.mark.parametrize("agent", AGENTS)
def test_training_is_independent_of_slots_per_call(build_job, agent):
    job = build_job(f"{agent} {SMALL_JOB} fusion=none agent.slots_per_update=4")
    assert torch.equal(train_and_flatten(job, [45]), train_and_flatten(job, [1, 5, 39]))


@pytest.mark.parametrize("fusion", ["none", "tensor"])
@pytest.mark.parametrize("agent", ["dqn", "maac"])
def test_trained_agents_approach_optimum_from_below(build_job, agent, fusion):
    game = "dataset.agents=2 dataset.accuracy=0.7 dataset.test_slots=2000"
    trainer = build_job(f"agent={agent} fusion={fusion} {game} agent.slots=1500").create_training()
    trainer.train(1500, CPU)
    reward, optimum = evaluate_test_split(trainer)
    assert 0.98 * optimum.mean() < reward.mean() < optimum.mean()


def test_fixed_policy_gets_same_reward_in_training_and_evaluation(build_job):
    class AbstainingTeam(Team):
        def best(self, inputs):
            return torch.full(inputs.shape[:2], 2)

    class AbstainingAgent(Agent):
        def team(self, task, feature_count, streams):
            return AbstainingTeam()

    job = build_job(f"{SMALL_GAME} agent.slots=45").model_copy(update={"agent": AbstainingAgent(slots=9)})
    trainer = job.create_training()
    for rewards in (trainer.train(9, CPU), evaluate_test_split(trainer)):
        assert rewards.reward.mean() == 5 < rewards.optimum.mean()


def test_dqn_on_access_task_learns_to_partition_channels(build_job):
    game = "dataset.task=access dataset.agents=2 dataset.channels=6 dataset.test_slots=2000 fusion=none"
    trainer = build_job(f"agent=dqn {game} agent.slots=20000 agent.replay_slots=2000").create_training()
    trainer.train(20000, CPU)
    reward, optimum = evaluate_test_split(trainer)
    assert reward.mean() > 0.97 * optimum.mean()


def test_training_state_keeps_checkpoint_keys_of_released_versions(build_job):
    trainer = build_job(f"agent=dqn {SMALL_JOB} fusion=none").create_training()
    trainer.train(3, CPU)
    state = trainer.get_state()
    assert set(state) == {"feed", "exploring", "drawing", "updating", "stretches", "actions"}
    assert set(state["exploring"]) == {"streams"}
    assert {name: set(component) for name, component in state["feed"].items()} == {
        "run": {"chance", "_errors", "played", "latest"},
        "filter": {"prior"},
        "windows": {"past"},
    }
