"""Saving and restoring the objects that keep state between calls, so that a job can resume."""

from typing import Any, ClassVar

import torch

type State = dict[str, Any]  # tensors and plain values only


class Stateful:
    """Mixin that serializes the mutable attributes of an object.

    Attributes:
        state_attributes: attribute name by checkpoint key. The keys are part of the checkpoint format.
    """

    state_attributes: ClassVar[dict[str, str]] = {}

    def get_state(self) -> State:
        """Return the values of `state_attributes`, recursing into those that are `Stateful`."""
        state = {}
        for key, name in self.state_attributes.items():
            value = getattr(self, name)
            state[key] = value.get_state() if isinstance(value, Stateful) else value
        return state

    def load_state(self, state: State, device: torch.device) -> None:
        """Restore `state_attributes`.

        Args:
            state: a result of `get_state`.
            device: the device to which tensors are moved.
        """
        for key, name in self.state_attributes.items():
            current, saved = getattr(self, name), state[key]
            if isinstance(current, Stateful):
                current.load_state(saved, device)
            else:
                setattr(self, name, saved.to(device) if isinstance(saved, torch.Tensor) else saved)
