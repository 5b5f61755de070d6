"""The PettingZoo environment."""

import pickle

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from gridfd.awareness.game import GameSimulator
from gridfd.awareness.parallel_env import SensingEnv
from gridfd.errors import InputError
from tests.awareness.helpers import CPU


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("overrides", ["fusion=none", "dataset.task=access dataset.loss=0.3"])
def test_env_passes_pettingzoo_api_and_seed_tests(build_job, overrides):
    job = build_job(overrides)
    parallel_api_test(SensingEnv(job.dataset, job.fusion, max_cycles=70), num_cycles=100)
    parallel_seed_test(lambda: SensingEnv(job.dataset, job.fusion, max_cycles=70))


def test_policy_that_reports_latest_reading_gets_expected_reward(build_job):
    game = build_job().dataset
    env = SensingEnv(game, split="test", max_cycles=300)
    observations, _ = env.reset(seed=3)
    reward_history = []
    while env.agents:
        assert all(env.observation_space(name).contains(window) for name, window in observations.items())
        actions = {name: (window[0, :, -1] > 0).astype(int) for name, window in observations.items()}
        observations, rewards, *_ = env.step(actions)
        reward_history.append(list(rewards.values()))
    assert np.mean(reward_history) == pytest.approx(0.8 * 10 - 0.2 * 5, abs=0.1)
    healthy, readings = GameSimulator(game, "test", [3], CPU)(300)
    is_correct = (readings > 0) == healthy[:, :, None]
    np.testing.assert_allclose(reward_history, 15 * is_correct[:, 0].float().mean(-1) - 5)


def test_pickled_env_continues_same_trajectory(build_job):
    env = SensingEnv(build_job().dataset)
    env.reset(seed=0)
    unpickled = pickle.loads(pickle.dumps(env))
    actions = dict.fromkeys(env.agents, np.ones(32, int))
    for _ in range(70):
        assert unpickled.step(actions)[1] == env.step(actions)[1]


@pytest.mark.parametrize(("name", "value"), [("split", "tset"), ("fusion", "tensor"), ("max_cycles", 0)])
def test_env_rejects_invalid_argument(build_job, name, value):
    with pytest.raises(InputError, match=f"{name} must be"):
        SensingEnv(build_job().dataset, **{name: value})


def test_step_rejects_inactive_episode_and_invalid_action(build_job):
    env = SensingEnv(build_job("dataset.task=access").dataset)
    with pytest.raises(InputError, match="call reset"):
        env.step({})
    env.reset()
    for action in (33, -1, 0.5, None):
        with pytest.raises(
            InputError, match=rf"actions\['agent_0'\] must be in Discrete\(33\), got {action}"
        ):
            env.step(dict.fromkeys(env.agents, action))


@pytest.mark.parametrize("task", ["report", "access"])
def test_step_rejects_missing_action(build_job, task):
    env = SensingEnv(build_job(f"dataset.task={task} dataset.channels=100").dataset)
    env.reset()
    with pytest.raises(InputError, match=r"actions\['agent_0'\] must be in .*, got None") as error:
        env.step({})
    assert "\n" not in str(error.value)
