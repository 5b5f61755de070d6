"""Jobs that train agents, from the command line."""

import csv

import numpy as np
import pytest
import torch
from matplotlib.image import imread

from gridfd.run import compose_job
from tests.run.helpers import SMOKE, assert_jobs_succeeded, assert_rejected_before_training

METRICS = {f"reward/{name}" for name in ("mean", "ci95", "optimum", "val_mean", "train_mean")}


def test_sweep_of_agents_and_fusions_writes_metrics_and_curves(run_command):
    overrides = "fusion=cp,tensor", "agent=dqn,maac,bayes", "agent.slots=80", "dataset.agents=3"
    command = run_command(*overrides, SMOKE, "-m")
    assert_jobs_succeeded(command, 6)
    assert len(command.stdout.splitlines()) == 1 + 6
    for directory, result in command.results.items():
        metrics = result["metrics"]
        assert set(metrics) == METRICS
        assert f"{metrics['reward/mean']:.3f}" in command.stdout
        assert 5 < metrics["reward/mean"] <= metrics["reward/optimum"]
        assert (metrics["reward/mean"] == metrics["reward/optimum"]) == ("-bayes-" in directory.name)
        assert imread(directory / "curves.png").std() > 0
        with (directory / "metrics.csv").open() as file:
            assert [row["step"] for row in csv.DictReader(file) if row["reward/val_optimum"]] == ["40", "80"]
    # All jobs are evaluated on the same slots.
    assert len({result["metrics"]["reward/optimum"] for result in command.results.values()}) == 1


@pytest.mark.usefixtures("stub_figures")
def test_job_with_several_seeds_matches_single_seed_job(run_command):
    (batched,) = run_command("agent=maac", SMOKE, "seed=3", "seeds=2").results.values()
    single_command = run_command("agent=maac", SMOKE, "seed=4", "trainer.max_epochs=3", output_dir="single")
    (single,) = single_command.results.values()
    for name in METRICS - {"reward/ci95"}:
        seed_values = [batched["metrics"][f"seed{seed}/{name}"] for seed in (3, 4)]
        assert seed_values[1] == single["metrics"][name] != seed_values[0]
        assert batched["metrics"][name] == pytest.approx(np.mean(seed_values))


@pytest.mark.usefixtures("stub_figures")
def test_agent_checkpoint_reproduces_test_reward(run_command):
    arguments = "agent=maac", "agent.critic=attention", "dataset.task=access", SMOKE
    ((directory, result),) = run_command(*arguments).results.items()
    trainer = compose_job(*arguments).create_training()
    state_dict = torch.load(directory / "model.ckpt", weights_only=True)["state_dict"]
    trainer.team.load_state_dict({name.removeprefix("team."): tensor for name, tensor in state_dict.items()})
    rewards = trainer.evaluate(trainer.iter_evaluation_batches("test", torch.device("cpu")))
    assert rewards.reward.mean() == pytest.approx(result["metrics"]["reward/mean"])


@pytest.mark.usefixtures("stub_figures")
def test_changed_alarm_log_creates_new_job(run_command, tmp_path):
    arguments = "agent=dqn", "dataset=trace", "dataset.path=log.csv", "dataset.channels=4", SMOKE
    rng = np.random.default_rng(0)
    for job_count in (1, 2):
        rows = [f"{time_s};site {site}" for time_s, site in rng.integers([20000, 5], size=(100, 2))]
        (tmp_path / "log.csv").write_text("\n".join(["Time;Site", *rows]))
        assert_jobs_succeeded(run_command(*arguments), job_count)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("learner=maml", "learner: a job with an agent takes no learner; omit agent= or learner="),
        ("protocol=nway", "protocol: a job with an agent takes no protocol"),
        ("dataset=grid experiment=smoke", "dataset: GridDataset needs a learner, and this job has an agent"),
        ("fusion=paper", "fusion: PaperFusion needs a learner, and this job has an agent"),
        ("fusion.rank=3", "fusion.rank: the chosen fusion has no such setting"),
        ("agent.gama=0.5", "agent.gama: there is no such setting; did you mean agent.gamma?"),
        ("dataset.coupling=0.5 dataset.channels=7", "dataset.channels (7) must be even if coupling (0.5)"),
        ("dataset.rewards.wrong=20", "dataset.rewards.right (10) must be greater than wrong (20)"),
        ("dataset.task=acess", "dataset.task: input should be 'report' or 'access', not 'acess'"),
        ("dataset.agents=1 agent.critic=attention", "agent.critic=attention requires dataset.agents >= 2"),
        ("agent.slots=50 agent.slots_per_update=60", "agent.slots_per_update (60) must not exceed"),
        ("agent.slots=5", "agent.slots (5) must be at least trainer.max_epochs (20)"),
        ("seeds=1000 dataset.channels=1000", "this job needs about "),
        ("dataset=trace dataset.path=nowhere", "nowhere: "),
        ("trainer=cpu trainer.devices=2", "trainer.devices: agents train on one device, not 2"),
        ("+trainer.gradient_clip_val=1", "trainer.gradient_clip_val: gridfd sets this option"),
    ],
)
def test_invalid_agent_setting_prints_one_line_before_training(run_command, arguments, expected_message):
    assert_rejected_before_training(run_command("agent=maac", *arguments.split()), expected_message)


def test_diverged_agent_job_is_marked_failed(run_command):
    command = run_command("agent=dqn", SMOKE, "agent.lr=1e30")
    assert "gridfd: training diverged" in command.stderr
    assert command.statuses == ["failed"]
