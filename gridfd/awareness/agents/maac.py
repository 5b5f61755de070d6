"""Multi-agent actor-critic (MAAC): algorithm 3 of the situation-awareness paper."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from gridfd.awareness.agents import Learning, Team
from gridfd.awareness.agents.critics import AttentionCritic, IndependentCritic, sample_actions
from gridfd.awareness.agents.replay_buffer import TransitionBatch
from gridfd.awareness.envs.tasks import GameTask
from gridfd.awareness.layers import ActionNetwork, flatten_inputs, group_by_decision
from gridfd.awareness.random_streams import RandomStreams


class Maac(Learning):
    """The settings of MAAC.

    Attributes:
        critic: "own" for independent critics, or "attention" for the shared attention critic.
        actor_lr: the actors' initial learning rate. `lr` is that of the critics.
        entropy: the initial and the final weight of the entropy bonus.
    """

    critic: Literal["own", "attention"]
    actor_lr: PositiveFloat
    entropy: tuple[NonNegativeFloat, NonNegativeFloat]

    def team(self, task: GameTask, feature_count: int, streams: RandomStreams) -> Team:
        return MaacTeam(self, task, feature_count, streams)


class MaacTeam(Team):
    """Soft actor-critic agents. The action space is small, so expectations over it are exact sums.

    Args:
        settings: the hyperparameters.
        task: defines the action space.
        feature_count: the number of input features per candidate.
        streams: the source of the initial weights.
    """

    replayable = True

    def __init__(self, settings: Maac, task: GameTask, feature_count: int, streams: RandomStreams) -> None:
        super().__init__()
        self.settings = settings
        uses_attention = settings.critic == "attention"
        self.uses_autograd = uses_attention
        self.update_noise = 2 if uses_attention else 0  # to sample the next and the current joint action
        critic_class = AttentionCritic if uses_attention else IndependentCritic
        self.actor = ActionNetwork(task, feature_count, settings.hidden, streams)
        self.critic = critic_class(task, feature_count, settings.hidden, streams)

    def best(self, inputs: Tensor) -> Tensor:
        return self.actor.select_greedy_actions(inputs)

    def schedule(self, progress: float) -> tuple[float, ...]:
        """Return the negated entropy weight, the critic's learning rate and the actor's learning rate."""
        entropy_weight = self.settings.exploration(self.settings.entropy, progress)
        critic_lr = self.settings.annealed(self.settings.lr, progress)
        actor_lr = self.settings.annealed(self.settings.actor_lr, progress)
        return -entropy_weight, critic_lr, actor_lr

    def explore(self, inputs: Tensor, noise: Tensor, hyperparameters: tuple[Tensor, ...]) -> Tensor:
        policy = self.actor.compute_values(inputs).softmax(1)
        return sample_actions(policy, noise[:, None])[:, 0]

    def update(self, batch: TransitionBatch, noise: Tensor, hyperparameters: tuple[Tensor, ...]) -> None:
        settings, actor, critic = self.settings, self.actor, self.critic
        log_policy_weight, critic_lr, actor_lr = hyperparameters
        batch_size = batch.inputs.shape[1]

        # Equation 18: the soft value of the next slot, from the target actor and the target critic.
        log_policy = actor.compute_values(batch.next_inputs, target=True).log_softmax(1)
        policy = log_policy.exp()
        q_values = critic.compute_q_values(batch.next_inputs, policy, noise[:, :1], target=True)
        next_values = q_values.addcmul_(log_policy, log_policy_weight).mul_(policy).sum(1, keepdim=True)
        returns = batch.rewards.add(next_values, alpha=settings.gamma)
        critic.fit_returns(batch, returns, critic_lr, settings.tau)  # equations 17 and 19

        # The policy gradient of a logit is its action's probability times its advantage.
        activations = actor.activations(flatten_inputs(batch.inputs))
        log_policy = group_by_decision(activations[-1], batch_size).log_softmax(1)
        policy = log_policy.exp()
        q_values = critic.compute_q_values(batch.inputs, policy, noise[:, 1:])
        q_values.addcmul_(log_policy, log_policy_weight)
        grad_logits = (q_values * policy).sum(1, keepdim=True).sub(q_values).mul_(policy).div_(batch_size)
        if actor.action_count != actor.output_count:  # invert group_by_decision
            grad_logits = grad_logits.unflatten(1, (-1, actor.output_count)).permute(0, 2, 3, 1).flatten(2)
        actor.descend(actor.gradient(activations, grad_logits), actor_lr, settings.tau)
