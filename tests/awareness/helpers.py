"""Overrides and helpers that the tests of the agents share."""

import torch

CPU = torch.device("cpu")
ATTENTION = "agent=maac agent.critic=attention"
AGENTS = ("agent=dqn", "agent=maac", ATTENTION)
SMALL_GAME = "dataset.agents=3 dataset.channels=10 dataset.test_slots=30"
SMALL_JOB = f"{SMALL_GAME} agent.slots=45 agent.replay_slots=11"


def evaluate_test_split(trainer, device=CPU):
    return trainer.evaluate(trainer.iter_evaluation_batches("test", device))


def train_and_flatten(job, slot_counts, device=CPU):
    """Train in several calls; return one row per seed with all training and test rewards and all weights."""
    trainer = job.create_training()
    trainer.team.to(device)
    rewards = [trainer.train(slot_count, device).reward for slot_count in slot_counts]
    rewards.append(evaluate_test_split(trainer, device).reward)
    weights = [parameter.detach().view(job.seeds, -1) for parameter in trainer.team.parameters()]
    return torch.cat([torch.cat(rewards).T, *weights], 1)
