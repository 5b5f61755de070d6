"""Reference implementations of DQN and MAAC in plain torch, with separate modules and buffers per agent."""

import copy
from itertools import batched, islice

import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.optim.swa_utils import get_ema_multi_avg_fn

from gridfd.awareness.agents.maac import Maac
from gridfd.awareness.envs.observations import SlidingWindow
from gridfd.awareness.game import GameSimulator
from gridfd.awareness.random_streams import RandomStreams


class ReferenceNetwork:
    """One agent's MLP, trained with autograd, fused Adam and a fused soft update.

    Args:
        layers: the stacked networks that provide the initial weights.
        index: the agent's row in `layers`.
        tau: the soft update rate of the target network.
    """

    def __init__(self, layers, index, tau):
        modules = []
        for matrix, bias in batched(layers.split(layers.weights.detach()), 2, strict=True):
            _, output_count, input_count = matrix.shape
            linear = nn.Linear(input_count, output_count, device=matrix.device)
            linear.load_state_dict({"weight": matrix[index], "bias": bias[index, :, 0]})
            modules += [linear, nn.ReLU(inplace=True)]
        self.online = nn.Sequential(*modules[:-1])
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.optimizer = torch.optim.Adam(self.online.parameters(), fused=True)
        self.parameter_lists = list(self.target.parameters()), list(self.online.parameters())
        self.update_target = get_ema_multi_avg_fn(decay=1 - tau)

    def fit_returns(self, inputs, actions, returns, lr):
        """Take one step of size `lr` on the squared error between the values of `actions` and `returns`."""
        if inputs.shape[1] > 1:  # only the selected candidate contributes to the loss
            values = self.online(inputs.take_along_dim(actions[:, None, None], 1))
        else:
            values = self.online(inputs[:, 0]).gather(1, actions[:, None])
        self.minimize_loss(mse_loss(values.flatten(), returns), lr)

    def minimize_loss(self, loss, lr):
        """Take one Adam step of size `lr` on `loss`, and soft-update the target network."""
        self.optimizer.param_groups[0]["lr"] = lr
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.update_target(*self.parameter_lists, None)


class ReferenceDqnAgent:
    """Agent number `index` of a `DqnTeam`."""

    def __init__(self, team, index):
        self.settings = team.settings
        self.actor = ReferenceNetwork(team.q, index, self.settings.tau)

    @torch.no_grad()
    def select_actions(self, inputs, noise, progress):
        """Return epsilon-greedy actions for `inputs`, given uniform `noise` and the training's `progress`."""
        values = self.actor.online(inputs).flatten(1)
        epsilon = self.settings.exploration(self.settings.epsilon, progress)
        if epsilon == 0:
            return values.argmax(1)
        action_count = values.shape[1]
        random_actions = (noise * (action_count / epsilon)).long()
        return random_actions.where(random_actions < action_count, values.argmax(1))

    def update_networks(self, inputs, actions, rewards, next_inputs, progress):
        """Take one Q-learning step on a batch of transitions."""
        next_values = self.actor.target(next_inputs).flatten(1).amax(1)
        returns = rewards.add(next_values, alpha=self.settings.gamma)
        self.actor.fit_returns(inputs, actions, returns, self.settings.lr * (1 - progress))


class ReferenceMaacAgent:
    """Agent number `index` of a `MaacTeam` with independent critics."""

    def __init__(self, team, index):
        self.settings = team.settings
        self.actor = ReferenceNetwork(team.actor, index, self.settings.tau)
        self.critic = ReferenceNetwork(team.critic, index, self.settings.tau)

    @torch.no_grad()
    def select_actions(self, inputs, noise, progress):
        """Sample actions from the policy for `inputs`, given uniform `noise`. `progress` is unused."""
        policy = self.actor.online(inputs).flatten(1).softmax(1)
        return (policy[:, :-1].cumsum(1) <= noise[:, None]).sum(1)

    def update_networks(self, inputs, actions, rewards, next_inputs, progress):
        """Take one critic step and one actor step on a batch of transitions."""
        settings, actor, critic = self.settings, self.actor, self.critic
        entropy_weight = settings.exploration(settings.entropy, progress)

        def compute_soft_values(logits, q_values):
            # With few actions, a softmax over the first axis is faster.
            log_policy = logits.flatten(1).T.log_softmax(0)
            return (log_policy.exp() * q_values.flatten(1).T.sub(log_policy, alpha=entropy_weight)).sum(0)

        next_values = compute_soft_values(actor.target(next_inputs), critic.target(next_inputs))
        returns = rewards.add(next_values, alpha=settings.gamma)
        critic.fit_returns(inputs, actions, returns, settings.lr * (1 - progress))
        with torch.no_grad():
            q_values = critic.online(inputs)
        actor_loss = -compute_soft_values(actor.online(inputs), q_values).mean()
        actor.minimize_loss(actor_loss, settings.actor_lr * (1 - progress))


def create_reference_agents(team):
    """Return one reference agent per agent of `team`, with the same weights."""
    if isinstance(team.settings, Maac):
        return [ReferenceMaacAgent(team, index) for index in range(len(team.actor.weights))]
    return [ReferenceDqnAgent(team, index) for index in range(len(team.q.weights))]


def iter_slots(job, device, prefetch_slots, split="train"):
    """Yield the true states and the agents' inputs of each slot, indefinitely.

    Args:
        job: provides the game, the fusion and the seed.
        device: the device of the tensors.
        prefetch_slots: the number of slots that are simulated and fused in one batch.
        split: "train", "val" or "test".
    """
    game, task = job.dataset, job.dataset.rules()
    simulator = GameSimulator(game, split, [job.seed], device)
    sliding_window = SlidingWindow(game.window, job.fusion)
    while True:
        healthy, readings = simulator(prefetch_slots)
        inputs = task.arrange_inputs(sliding_window(readings)[:, 0].movedim(2, 3).flatten(3))
        yield from zip(healthy[:, 0], inputs.expand(-1, game.agents, -1, -1, -1), strict=True)


class ReferenceLoop:
    """Trains the first seed of `job` on `device`, with gridfd's initial weights and random numbers."""

    def __init__(self, job, device):
        self.job, self.device, self.task = job, device, job.dataset.rules()
        self.buffer_slots = job.agent.replay_slots + 1
        team = job.model_copy(update={"seeds": 1}).create_training().team
        self.agents = create_reference_agents(team.to(device))

    def _draw_batch_indices(self):
        """Return the buffer rows of each update's transitions and of their successors, (updates, batch)."""
        settings, decision_count = self.job.agent, self.task.decision_count
        interval = settings.slots_per_update
        streams = RandomStreams([self.job.seed], "replay", self.device)
        noise = streams.draw_uniform(settings.slots // interval, 2, settings.batch_size)[:, 0]
        update_slots = torch.arange(interval - 1, settings.slots, interval, device=self.device)[:, None]
        slots = update_slots - 1 - (noise[:, 0] * update_slots.clamp_max(settings.replay_slots)).long()
        decisions = (noise[:, 1] * decision_count).long()
        rows = slots % self.buffer_slots * decision_count + decisions
        next_rows = (slots + 1) % self.buffer_slots * decision_count + decisions
        return rows, next_rows

    def _allocate_buffer(self, transition):
        row_count = self.buffer_slots * self.task.decision_count
        return [field.new_zeros(row_count, *field.shape[1:]) for field in transition]

    def train_agents(self, prefetch_slots):
        """Run the whole training and return its mean reward. `prefetch_slots` is as for `iter_slots`."""
        task, settings = self.task, self.job.agent
        interval = settings.slots_per_update
        streams = RandomStreams([self.job.seed], "explore", self.device)
        exploration_noise = streams.draw_uniform(settings.slots, task.agent_count, task.decision_count)[:, 0]
        rows, next_rows = self._draw_batch_indices()
        observations = iter_slots(self.job, self.device, prefetch_slots)
        buffers, rewards = None, []
        for slot, (noise, (healthy, inputs)) in enumerate(zip(exploration_noise, observations, strict=False)):
            progress = (slot - slot % interval) / settings.slots
            agent_arguments = zip(self.agents, inputs, noise, strict=True)
            actions = torch.stack([agent.select_actions(*args, progress) for agent, *args in agent_arguments])
            rewards.append(task.compute_rewards(healthy, actions))
            transitions = list(zip(inputs, actions, task.rewards.normalize_rewards(rewards[-1]), strict=True))
            buffers = buffers or [self._allocate_buffer(transition) for transition in transitions]
            first_row = slot % self.buffer_slots * task.decision_count
            for agent, buffer, transition in zip(self.agents, buffers, transitions, strict=True):
                for storage, field in zip(buffer, transition, strict=True):
                    storage[first_row : first_row + task.decision_count] = field
                if slot and (slot + 1) % interval == 0:
                    batch_rows = rows[slot // interval]
                    batch = [storage.index_select(0, batch_rows) for storage in buffer]
                    next_inputs = buffer[0].index_select(0, next_rows[slot // interval])
                    agent.update_networks(*batch, next_inputs, progress)
        return torch.stack(rewards).mean().item()

    def select_greedy_actions(self, inputs):
        """Return actions, (agents, decisions), for `inputs`, (agents, decisions, candidates, features)."""
        values = [agent.actor.online(rows) for agent, rows in zip(self.agents, inputs, strict=True)]
        return torch.stack(values).flatten(2).argmax(2)


@torch.no_grad()
def evaluate_policy(policy, job, device):
    """Return the mean reward of a policy on a job's test slots.

    Args:
        policy: maps inputs to actions, like `ReferenceLoop.select_greedy_actions`.
        job: provides the game, the fusion and the seed.
        device: the device of the policy.
    """
    slot_count = job.dataset.test_slots
    observations = islice(iter_slots(job, device, slot_count, "test"), slot_count)
    healthy, inputs = map(torch.stack, zip(*observations, strict=True))
    actions = policy(inputs.transpose(0, 1).flatten(1, 2)).unflatten(1, (slot_count, -1))
    return job.dataset.rules().compute_rewards(healthy, actions.transpose(0, 1)).mean().item()
