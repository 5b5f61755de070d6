"""The critics of MAAC. Each estimates the Q-values of all actions of its agent."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gridfd.awareness.agents.replay_buffer import TransitionBatch
from gridfd.awareness.envs.tasks import GameTask
from gridfd.awareness.layers import ActionNetwork, Layers, flatten_inputs, group_by_decision
from gridfd.awareness.random_streams import RandomStreams
from gridfd.errors import InputError


def sample_actions(policy: Tensor, noise: Tensor) -> Tensor:
    """Sample from categorical distributions by inverting their cumulative distribution functions.

    Args:
        policy: probabilities, (agents, actions, decisions).
        noise: uniform samples, (agents, 1, decisions).

    Returns:
        Action indices, (agents, 1, decisions).
    """
    return (policy[:, :-1].cumsum(1) <= noise).sum(1, keepdim=True)


class IndependentCritic(ActionNetwork):
    """Conditions on its agent's observation only, so the other agents are part of the environment."""

    def compute_q_values(self, inputs: Tensor, policy: Tensor, noise: Tensor, target: bool = False) -> Tensor:
        """Return the Q-values, (agents, actions, decisions).

        Args:
            inputs: (agents, decisions, candidates, features).
            policy: unused; accepted for compatibility with `AttentionCritic`.
            noise: unused.
            target: use the target networks.
        """
        return self.compute_values(inputs, target=target)


class AttentionCritic(nn.Module):
    """The critic of Iqbal and Sha: per channel, an agent attends to the others' observations and actions.

    Each agent has separate encoders and a separate head. The query, key and value projections are shared
    by the agents of a seed, and are trained on the sum of their losses.

    Args:
        task: defines the action space; it needs at least two agents.
        feature_count: the number of input features per candidate.
        hidden: the first entry is the embedding width, and the last is the head's hidden width.
        streams: the source of the initial weights.

    Attributes:
        own: the observation encoder. Its name is a key in model files.
        told: the observation-action encoder. Its name is a key in model files.
    """

    def __init__(self, task: GameTask, feature_count: int, hidden: Sequence[int], streams: RandomStreams):
        super().__init__()
        if task.agent_count < 2:
            raise InputError(f"agent.critic=attention requires dataset.agents >= 2, got {task.agent_count}")
        self.task = task
        width = hidden[0]
        self.own = Layers([feature_count, width], task.agent_count, streams, last_gain=1)
        self.told = Layers([feature_count + task.output_count, width], task.agent_count, streams, last_gain=1)
        self.query, self.key, self.value = (Layers([width, width], 1, streams, last_gain=1) for _ in range(3))
        self.head = Layers([2 * width, hidden[-1], task.output_count], task.agent_count, streams)

    def compute_q_values(self, inputs: Tensor, policy: Tensor, noise: Tensor, target: bool = False) -> Tensor:
        """Return the Q-values, (agents, actions, decisions), for sampled actions of the other agents.

        Args:
            inputs: (agents, decisions, candidates, features).
            policy: the probabilities from which to sample, (agents, actions, decisions).
            noise: uniform samples, (agents, 1, decisions).
            target: use the target networks.
        """
        return self.compute_values(inputs, sample_actions(policy, noise), target=target)

    def compute_values(self, inputs: Tensor, actions: Tensor, *, target: bool = False) -> Tensor:
        """Return the Q-values, (agents, actions, decisions), given the actions of the other agents.

        Args:
            inputs: (agents, decisions, candidates, features).
            actions: (agents, 1, decisions). An agent's entry does not affect that agent's Q-values.
            target: use the target networks.
        """
        outputs = self._apply_attention(inputs, self._encode_actions(actions), target)
        return group_by_decision(outputs, inputs.shape[1])

    def _encode_actions(self, actions: Tensor) -> Tensor:
        """Return the one-hot encoding, (agents, decisions, candidates, outputs)."""
        zeros = torch.zeros(*actions[:, 0].shape, self.task.action_count, device=actions.device)
        return zeros.scatter_(2, actions.mT, 1).unflatten(2, (self.task.candidate_count, -1))

    def _group_by_seed(self, embeddings: Tensor) -> Tensor:
        """Reshape (seeds x agents, width, examples) to (seeds, width, agents x examples)."""
        return embeddings.unflatten(0, (-1, self.task.agent_count)).transpose(1, 2).flatten(2)

    def _apply_attention(self, inputs: Tensor, one_hot_actions: Tensor, target: bool) -> Tensor:
        """Return the head's outputs, (agents, outputs, decisions x candidates), for any set of candidates."""
        agent_count = self.task.agent_count
        embeddings = self.own(flatten_inputs(inputs), target=target).relu_()
        action_inputs = flatten_inputs(torch.cat([inputs, one_hot_actions], 3))
        action_embeddings = self._group_by_seed(self.told(action_inputs, target=target).relu_())
        queries = self.query(self._group_by_seed(embeddings), target=target).unflatten(2, (agent_count, -1))
        keys = self.key(action_embeddings, target=target).unflatten(2, (agent_count, -1))
        values = self.value(action_embeddings, target=target).unflatten(2, (agent_count, -1))
        # The scores are (key agents, seeds, 1, query agents, examples). No agent attends to itself.
        scores = torch.stack([(queries * key).sum(1, keepdim=True) for key in keys.split(1, 2)])
        diagonal = torch.eye(agent_count, dtype=torch.bool, device=inputs.device)[:, None, None, :, None]
        weights = (scores / math.sqrt(embeddings.shape[1])).masked_fill(diagonal, -math.inf).softmax(0)
        context = torch.zeros_like(values)
        for weight, value in zip(weights, values.relu().split(1, 2), strict=True):
            context.addcmul_(weight, value)
        context = context.transpose(1, 2).contiguous().flatten(0, 1)
        return self.head(torch.cat([embeddings, context], 1), target=target)

    def fit_returns(self, batch: TransitionBatch, returns: Tensor, lr: float | Tensor, tau: float) -> None:
        """Take one step on the sum of the agents' mean squared errors between Q-values and `returns`.

        Args:
            batch: the transitions.
            returns: the regression targets, (agents, 1, batch).
            lr: the learning rate.
            tau: the soft update rate of the target networks.
        """
        agent_count = self.task.agent_count
        inputs = batch.inputs
        one_hot_actions = self._encode_actions(batch.actions)
        loss_mask = one_hot_actions
        if self.task.candidate_count > agent_count:
            # Only selected candidates contribute to the loss, so keep those: the nth is that of agent n.
            selected = (batch.actions // self.task.output_count).view(-1, agent_count, inputs.shape[1]).mT
            indices = selected.repeat_interleave(agent_count, 0)[..., None]
            inputs = inputs.take_along_dim(indices, 2)
            one_hot_actions = one_hot_actions.take_along_dim(indices, 2)
            diagonal = torch.eye(agent_count, device=inputs.device).repeat(len(selected), 1)
            loss_mask = one_hot_actions * diagonal[:, None, :, None]
        networks = [self.own, self.told, self.query, self.key, self.value, self.head]
        with torch.enable_grad():
            values = self._apply_attention(inputs, one_hot_actions, target=False).mT.reshape(loss_mask.shape)
            errors = (values * loss_mask).sum((2, 3)) - returns[:, 0]
            loss = errors.square().mean(1).sum()
            gradients = torch.autograd.grad(loss, [network.weights for network in networks])
        for network, gradient in zip(networks, gradients, strict=True):
            network.descend(gradient, lr, tau)
