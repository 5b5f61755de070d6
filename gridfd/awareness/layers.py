"""Stacks of small multilayer perceptrons (MLPs) that are evaluated and optimized in batched operations."""

import math
from collections.abc import Sequence
from itertools import batched, pairwise

import torch
from torch import Tensor, nn

from gridfd.awareness.agents.replay_buffer import TransitionBatch
from gridfd.awareness.envs.tasks import GameTask
from gridfd.awareness.random_streams import RandomStreams
from gridfd.utils.torch_internals import apply_fused_adam, threshold_backward_out

# Rows are padded to a multiple of the SIMD width, so that a network's rounding is independent of its row.
_ROW_ALIGNMENT = 64


class Layers(nn.Module):
    """A stack of ReLU MLPs of equal shape, each with a target network and an Adam state.

    Each network is one row of `weights`, so an optimizer step or a soft update is a single operation for
    all layers, agents and seeds. Activations are (networks, features, examples), which multiplies faster
    than its transpose when there are few features.

    Args:
        sizes: the widths of the input, the hidden layers and the output.
        networks_per_seed: the number of networks for each seed of `streams`.
        streams: the source of the initial weights.
        last_gain: scales the initial weights of the last layer.
    """

    target: Tensor
    moments: Tensor
    steps: Tensor

    def __init__(
        self, sizes: Sequence[int], networks_per_seed: int, streams: RandomStreams, last_gain: float = 0.1
    ) -> None:
        super().__init__()
        self.shapes = [*((fan_out, fan_in), (fan_out, 1)) for fan_in, fan_out in pairwise(sizes)]
        parameter_count = sum(map(math.prod, self.shapes))
        row_length = math.ceil(parameter_count / _ROW_ALIGNMENT) * _ROW_ALIGNMENT
        noise = 2 * streams.draw_uniform(1, networks_per_seed, row_length).flatten(0, 2) - 1
        weights = torch.zeros_like(noise)
        matrices = self.split(weights)[::2]
        for matrix, draws in zip(matrices, self.split(noise)[::2], strict=True):
            matrix += draws * math.sqrt(3 / matrix.shape[2])  # LeCun uniform initialization
        matrices[-1] *= last_gain
        self.weights = nn.Parameter(weights)
        self.register_buffer("target", weights.clone())
        self.register_buffer("moments", weights.new_zeros(2, *weights.shape))
        self.register_buffer("steps", weights.new_zeros(()))
        self._cached_address = 0

    def split(self, rows: Tensor) -> list[Tensor]:
        """Split `rows`, (networks, parameters), into views of each layer's matrix and bias.

        Returns:
            Alternately a matrix, (networks, outputs, inputs), and its bias, (networks, outputs, 1).
        """
        lengths = [math.prod(shape) for shape in self.shapes]
        *parts, _padding = rows.split([*lengths, rows.shape[1] - sum(lengths)], 1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def _group_layers(self, rows: Tensor) -> list[tuple[Tensor, ...]]:
        return list(batched(self.split(rows), 2, strict=True))  # each layer's matrix and bias

    def _refresh_views(self) -> None:
        """Rebuild the cached views if the weights have moved. A view costs as much as a small operation."""
        if self._cached_address != self.weights.data_ptr():
            self._cached_address = self.weights.data_ptr()
            with torch.inference_mode(False):  # later calls may run outside inference mode
                self._gradient = torch.zeros_like(self.target)
                self._online_layers = self._group_layers(self.weights.detach())
                self._target_layers = self._group_layers(self.target)
                self._layer_gradients = self._group_layers(self._gradient)
                self._transposed_matrices = [matrix.mT for matrix, _ in self._online_layers]
                self._moment_views = self.moments.unbind()

    def activations(self, inputs: Tensor, *, target: bool = False) -> list[Tensor]:
        """Run the forward pass, and return `inputs` followed by each layer's output.

        Args:
            inputs: (networks, features, examples).
            target: use the target networks. Otherwise autograd tracks the weights if it is enabled.
        """
        if torch.is_grad_enabled() and not target:
            layers = self._group_layers(self.weights)
        else:
            self._refresh_views()
            layers = self._target_layers if target else self._online_layers
        activations = [inputs]
        for index, (matrix, bias) in enumerate(layers):
            layer_inputs = activations[-1].relu_() if index else inputs
            activations.append(torch.baddbmm(bias, matrix, layer_inputs))
        return activations

    def forward(self, inputs: Tensor, *, target: bool = False) -> Tensor:
        """Return the outputs of the last layer, (networks, outputs, examples).

        Args:
            inputs: (networks, features, examples).
            target: use the target networks.
        """
        return self.activations(inputs, target=target)[-1]

    def gradient(self, activations: list[Tensor], grad_output: Tensor) -> Tensor:
        """Backpropagate without autograd, whose overhead exceeds the arithmetic at these sizes.

        Args:
            activations: the result of `activations`; it is overwritten.
            grad_output: the gradient of the loss with respect to the outputs.

        Returns:
            The gradient with respect to the weights, (networks, parameters), valid until the next call.
        """
        self._refresh_views()
        for layer in reversed(range(len(activations) - 1)):
            inputs = activations[layer]
            grad_matrix, grad_bias = self._layer_gradients[layer]
            if grad_matrix.is_cpu:  # on a CPU, bmm into a strided output loops over the networks
                grad_matrix.copy_(grad_output.bmm(inputs.mT))
            else:
                torch.bmm(grad_output, inputs.mT, out=grad_matrix)
            torch.sum(grad_output, 2, keepdim=True, out=grad_bias)
            if layer:
                grad_inputs = self._transposed_matrices[layer].bmm(grad_output)
                grad_output = threshold_backward_out(grad_inputs, inputs, 0, grad_input=inputs)
        return self._gradient

    def descend(self, gradient: Tensor, lr: float | Tensor, tau: float) -> None:
        """Take one Adam step and soft-update the target networks. Autograd must be disabled.

        Args:
            gradient: (networks, parameters).
            lr: the learning rate.
            tau: the fraction by which the target weights move towards the new weights.
        """
        weights = self.weights
        self._refresh_views()
        apply_fused_adam(weights, gradient, self._moment_views, self.steps, lr)
        self.target.lerp_(weights, tau)


def flatten_inputs(inputs: Tensor) -> Tensor:
    """Reshape (agents, decisions, candidates, features) to (agents, features, decisions x candidates)."""
    return inputs.flatten(1, 2).mT


def group_by_decision(outputs: Tensor, decision_count: int) -> Tensor:
    """Reshape network outputs to (agents, actions, decisions).

    Args:
        outputs: (agents, outputs, decisions x candidates).
        decision_count: the number of decisions.
    """
    if outputs.shape[2] == decision_count:
        return outputs
    return outputs.unflatten(2, (decision_count, -1)).permute(0, 3, 1, 2).flatten(1, 2)


class ActionNetwork(Layers):
    """One MLP per agent that outputs a Q-value or a logit per action. All channels share its weights.

    Args:
        task: defines the action space.
        feature_count: the number of input features per candidate.
        hidden: the widths of the hidden layers.
        streams: the source of the initial weights.
    """

    def __init__(self, task: GameTask, feature_count: int, hidden: Sequence[int], streams: RandomStreams):
        super().__init__([feature_count, *hidden, task.output_count], task.agent_count, streams)
        self.output_count, self.action_count = task.output_count, task.action_count

    def compute_values(self, inputs: Tensor, *, target: bool = False) -> Tensor:
        """Return the value of each action, (agents, actions, decisions).

        Args:
            inputs: (agents, decisions, candidates, features).
            target: use the target networks.
        """
        outputs = self.activations(flatten_inputs(inputs), target=target)[-1]
        return group_by_decision(outputs, inputs.shape[1])

    def select_greedy_actions(self, inputs: Tensor) -> Tensor:
        """Return the actions of highest value, (agents, decisions)."""
        return self.compute_values(inputs).max(1).indices

    def fit_returns(self, batch: TransitionBatch, returns: Tensor, lr: float | Tensor, tau: float) -> None:
        """Take one step on the mean squared error between the values of `batch.actions` and `returns`.

        Args:
            batch: the transitions.
            returns: the regression targets, (agents, 1, batch).
            lr: the learning rate.
            tau: the soft update rate of the target networks.
        """
        inputs, actions = batch.inputs, batch.actions
        if inputs.shape[2] > 1:  # only the selected candidate contributes to the loss
            inputs = inputs.take_along_dim((actions // self.output_count).mT[..., None], 2)
            actions = actions % self.output_count
        activations = self.activations(flatten_inputs(inputs))
        grad_values = activations[-1].gather(1, actions).sub_(returns).mul_(2 / actions.shape[2])
        grad_output = torch.zeros_like(activations[-1]).scatter_(1, actions, grad_values)
        self.descend(self.gradient(activations, grad_output), lr, tau)
