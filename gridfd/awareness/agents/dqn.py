"""Independent deep Q-learning (DQN): equations 15 and 16 of the situation-awareness paper."""

import math

import torch
from torch import Tensor

from gridfd.awareness.agents import Learning, Team
from gridfd.awareness.agents.replay_buffer import TransitionBatch
from gridfd.awareness.envs.tasks import GameTask
from gridfd.awareness.layers import ActionNetwork
from gridfd.awareness.random_streams import RandomStreams
from gridfd.utils.settings import UnitInterval


class Dqn(Learning):
    """The settings of DQN. `epsilon` is the initial and the final probability of a random action."""

    epsilon: tuple[UnitInterval, UnitInterval]

    def team(self, task: GameTask, feature_count: int, streams: RandomStreams) -> Team:
        return DqnTeam(self, ActionNetwork(task, feature_count, self.hidden, streams))


class DqnTeam(Team):
    """Epsilon-greedy agents that learn independently.

    Args:
        settings: the hyperparameters.
        q: the Q-networks.
    """

    replayable = True
    uses_autograd = False

    def __init__(self, settings: Dqn, q: ActionNetwork) -> None:
        super().__init__()
        self.settings, self.q = settings, q

    def best(self, inputs: Tensor) -> Tensor:
        return self.q.select_greedy_actions(inputs)

    def schedule(self, progress: float) -> tuple[float, ...]:
        """Return the factor that maps noise in [0, epsilon) to the action indices, and the learning rate."""
        epsilon = self.settings.exploration(self.settings.epsilon, progress)
        noise_scale = self.q.action_count / epsilon if epsilon else math.inf
        return noise_scale, self.settings.annealed(self.settings.lr, progress)

    def explore(self, inputs: Tensor, noise: Tensor, hyperparameters: tuple[Tensor, ...]) -> Tensor:
        noise_scale, _ = hyperparameters
        # Conditional on noise < epsilon, the noise is still uniform, so it also selects the random action.
        random_actions = noise * noise_scale
        return torch.where(random_actions < self.q.action_count, random_actions.long(), self.best(inputs))

    def update(self, batch: TransitionBatch, noise: Tensor, hyperparameters: tuple[Tensor, ...]) -> None:
        _, lr = hyperparameters
        next_values = self.q.compute_values(batch.next_inputs, target=True).amax(1, keepdim=True)
        returns = batch.rewards.add(next_values, alpha=self.settings.gamma)
        self.q.fit_returns(batch, returns, lr, self.settings.tau)
