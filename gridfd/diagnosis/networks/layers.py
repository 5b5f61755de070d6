"""The base class of all networks, and their layers.

A layer accepts either its own parameters or, through `torch.func.functional_call`, one parameter set
per task along a new first axis. MAML can therefore adapt all tasks of a step in one batch.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from gridfd.diagnosis.encodings import Inputs
from gridfd.diagnosis.networks.operations import apply_relu

InputTransform = Callable[[Inputs], Inputs]


class Network(nn.Module):
    """Base class: maps `Inputs` to logits of shape (tasks, examples, outputs)."""

    named: bool  # true if the outputs are the target's classes, false if they are a task's shuffled labels


class PreprocessedNetwork(Network):
    """Applies parameter-free `transforms` to the inputs, and then the network `body`."""

    def __init__(self, transforms: Sequence[InputTransform], body: Network) -> None:
        super().__init__()
        self.named = body.named
        self.transforms = transforms
        self.body = body

    def transform_inputs(self, inputs: Inputs) -> Inputs:
        """Return the input of `body`."""
        for transform in self.transforms:
            inputs = transform(inputs)
        return inputs

    def forward(self, inputs: Inputs) -> Tensor:
        return self.body(self.transform_inputs(inputs))


class Dense(nn.Module):
    """A linear map of the last axis that also accepts one weight matrix per task.

    Args:
        inputs: the number of input features.
        outputs: the number of output features.
        gain: the initial weights have the standard deviation `gain / sqrt(inputs)`.
    """

    def __init__(self, inputs: int, outputs: int, gain: float = math.sqrt(2)) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(inputs, outputs) * gain / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(1, outputs))

    def forward(self, features: Tensor) -> Tensor:
        if self.weight.ndim == 2:
            return linear(features, self.weight.T, self.bias[0])
        output = torch.baddbmm(self.bias, features.flatten(1, -2), self.weight)
        return output if features.ndim == 3 else output.view(*features.shape[:-1], -1)


class RowEncoder(nn.Module):
    """An MLP of `depth` layers that is shared by all rows. The context is added to the first layer's output.

    Each layer after the second is residual, and also receives the mean over the rows.
    """

    def __init__(self, sample: Inputs, width: int, depth: int = 2) -> None:
        super().__init__()
        self.first = Dense(sample.rows.shape[-1], width)
        self.second = Dense(width, width)
        # Zero-initialised, so that the context has an effect only if training finds it useful.
        self.context = Dense(sample.context.shape[-1], width, gain=0) if sample.context.shape[-1] else None
        self.further = nn.ModuleList(Dense(2 * width, width, gain=0.5) for _ in range(depth - 2))

    def forward(self, inputs: Inputs) -> Tensor:
        hidden = self.first(inputs.rows)
        shape = hidden.shape
        if self.context is not None:
            broadcast_axes = [1] * (hidden.ndim - 3)
            hidden = hidden + self.context(inputs.context).unflatten(-1, (*broadcast_axes, -1))
        hidden = apply_relu(hidden.flatten(1, -2))
        hidden = apply_relu(self.second(hidden)).view(shape)
        for layer in self.further:
            row_mean = hidden.mean(-2, keepdim=True).expand_as(hidden)
            hidden = apply_relu(hidden + layer(torch.cat([hidden, row_mean], -1)))
        return hidden
