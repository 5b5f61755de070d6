"""The Bayes filter: the exact posterior probability that each channel is healthy, given all past readings."""

import math
from functools import partial
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from gridfd.awareness.stateful import Stateful
from gridfd.graphs import Replayed

_SLOTS_PER_GRAPH = 50
_MIN_PROBABILITY = 1e-9  # keeps the log-odds finite at accuracy 0 or 1
_MIN_LIKELIHOOD = 1e-30  # keeps the posterior normalizable when the readings contradict the chain


class MarkovChain(NamedTuple):
    """Independent Markov chains. Chain c of C determines the channels c, c + C, and so on.

    Attributes:
        transition: the transition probabilities, (chains, states, next states).
        initial: the distribution of the first slot's state, (chains, states).
        healthy: whether each channel is healthy in each state, (states, channels per chain).
    """

    transition: Tensor
    initial: Tensor
    healthy: Tensor


class BayesFilter(Stateful):
    """The forward algorithm of a hidden Markov model. Each call continues from the previous one.

    Args:
        chain: the model of the true states.
        accuracy: the probability that a reading is correct.
        device: the device of the votes.
    """

    state_attributes: ClassVar = {"prior": "prior"}

    def __init__(self, chain: MarkovChain, accuracy: float, device: torch.device) -> None:
        self.transition, self.prior, self.healthy = (tensor.to(device, torch.float32) for tensor in chain)
        self.log_odds = math.log(max(accuracy, _MIN_PROBABILITY) / max(1 - accuracy, _MIN_PROBABILITY))
        self._forward_pass = Replayed(partial(_run_forward_pass, self.transition), device)

    def __call__(self, votes: Tensor) -> Tensor:
        """Return the probability that each channel is healthy, with the shape of `votes`.

        Args:
            votes: the number of healthy readings minus that of faulty ones, (slots, ..., channels).
        """
        chain_votes = votes.unflatten(-1, (-1, len(self.transition))).mT[..., None, :]
        log_likelihoods = self.log_odds * (chain_votes * self.healthy).sum(-1)
        beliefs = log_likelihoods.softmax(-1).clamp_min(_MIN_LIKELIHOOD)
        for chunk in beliefs.split(_SLOTS_PER_GRAPH):
            posteriors, prior = self._forward_pass(chunk, self.prior)
            chunk.copy_(posteriors)
            self.prior = prior.clone()
        return (beliefs[..., None] * self.healthy).sum(-2).mT.flatten(-2)


def _run_forward_pass(transition: Tensor, beliefs: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """Convert the likelihoods in `beliefs` to posteriors in place; return them and the next slot's prior."""
    for belief, belief_column in zip(beliefs, beliefs[..., None], strict=True):
        belief *= prior
        belief /= belief.sum(-1, keepdim=True)
        prior = (belief_column * transition).sum(-2)
    return beliefs, prior
