"""The Bayes filter, compared with exhaustive enumeration and with independently simulated rewards."""

import itertools

import pytest
import torch

from gridfd.awareness.envs.bayes_filter import BayesFilter
from gridfd.awareness.envs.observations import ObservationStream
from gridfd.awareness.game import GameSimulator
from tests.awareness.helpers import CPU


@pytest.mark.parametrize("coupling", [0, 0.6])
def test_filter_matches_sum_over_all_state_sequences(build_job, coupling):
    chain = build_job(f"dataset.channels=2 dataset.coupling={coupling}").dataset.chain()
    votes = torch.tensor([[1.0, -2], [0, 3], [-1, 0], [2, 1]])
    transition, initial, healthy = (
        chain.transition[0].double(),
        chain.initial[0].double(),
        chain.healthy.double(),
    )
    if not coupling:
        transition, initial = torch.kron(transition, transition), torch.kron(initial, initial)
        healthy = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]]).double()
    total_probability, healthy_probability = 0, 0
    for sequence in itertools.product(range(4), repeat=len(votes)):
        prior = initial[sequence[0]] * transition[sequence[:-1], sequence[1:]].prod()
        likelihood = ((0.8 / 0.2) ** (votes * healthy[list(sequence)])).prod()
        total_probability += prior * likelihood
        healthy_probability += prior * likelihood * healthy[sequence[-1]]
    bayes_filter = BayesFilter(chain, 0.8, CPU)
    bayes_filter(votes[:1])
    torch.testing.assert_close(bayes_filter(votes[1:])[-1], (healthy_probability / total_probability).float())


def test_filter_on_coupled_channels_with_lost_readings_is_calibrated(build_job):
    game = build_job("dataset.coupling=0.7 dataset.loss=0.3 dataset.agents=2").dataset
    healthy, readings = GameSimulator(game, "val", range(200), CPU)(100)
    beliefs = BayesFilter(game.chain(), game.accuracy, CPU)(readings.nansum(2))
    for bin_index in range(10):
        in_bin = (10 * beliefs).long() == bin_index
        assert healthy[in_bin].float().mean() == pytest.approx(beliefs[in_bin].mean().item(), abs=0.012)


@pytest.mark.parametrize(
    ("agent_count", "accuracy", "expected_rewards"),
    [
        (4, 0.7, (6.07, 7.71, 7.13, 9.57)),
        (4, 0.8, (7.26, 9.05, 8.53, 9.97)),
        (4, 0.9, (8.50, 9.79, 9.43, 10.00)),
        (2, 0.8, (7.26, 8.12, 8.82, 9.74)),
        (6, 0.8, (7.26, 9.47, 8.16, 9.99)),
    ],
)
def test_optimum_matches_independent_simulation(build_job, agent_count, accuracy, expected_rewards):
    # The access task has only one reward per slot, so its mean has the higher variance.
    tolerances = {"report": 0.03, "access": 0.1}
    burn_in_slots = 10
    cases = itertools.product(("report", "access"), ("none", "mean"))
    for (task, fusion_name), expected in zip(cases, expected_rewards, strict=True):
        game = build_job().dataset.model_copy(
            update={"agents": agent_count, "accuracy": accuracy, "task": task}
        )
        fusion = build_job(f"fusion={fusion_name}").fusion
        stream = ObservationStream(game, fusion, "test", range(50), CPU, with_inputs=False)
        optimum = stream.observe_slots(210).optimum[burn_in_slots:]
        assert optimum.mean() == pytest.approx(expected, abs=tolerances[task])


@pytest.mark.parametrize(("setting", "expected"), [("accuracy=1", 10), ("accuracy=0", 10), ("loss=1", 5)])
def test_optimum_with_deterministic_or_absent_readings_is_exact(build_job, setting, expected):
    job = build_job(f"dataset.{setting} dataset.agents=64 dataset.coupling=1")
    stream = ObservationStream(job.dataset, job.fusion, "val", [0], CPU, with_inputs=False)
    assert stream.observe_slots(20).optimum.mean() == expected
