"""Independent random number streams for a batch of seeds."""

import zlib
from collections.abc import Sequence

import numpy as np
import torch

from gridfd.awareness.stateful import State, Stateful


class RandomStreams(Stateful):
    """One random number generator per seed.

    A seed's numbers do not depend on the other seeds, on the device, or on how many are drawn per call.

    Args:
        seeds: one seed per stream.
        name: hashed into each seed, so that streams with different names are independent.
        device: the device of the returned tensors.
    """

    def __init__(self, seeds: Sequence[int], name: str, device: torch.device) -> None:
        self.generators = [np.random.default_rng([seed, zlib.crc32(name.encode())]) for seed in seeds]
        self.device = device

    def get_state(self) -> State:
        """Return the state of each generator."""
        return {"streams": [generator.bit_generator.state for generator in self.generators]}

    def load_state(self, state: State, device: torch.device) -> None:
        """Restore the state of each generator.

        Args:
            state: a result of `get_state`.
            device: unused, since the generators always run on the CPU.
        """
        for generator, generator_state in zip(self.generators, state["streams"], strict=True):
            generator.bit_generator.state = generator_state

    def draw_uniform(self, count: int, *shape: int) -> torch.Tensor:
        """Draw float32 samples from the uniform distribution on [0, 1).

        Args:
            count: the number of samples per seed.
            shape: the shape of one sample.

        Returns:
            (count, seeds, *shape).
        """
        # Pinned memory makes the copy to a GPU asynchronous.
        is_cuda = self.device.type == "cuda"
        samples = torch.empty(len(self.generators), count, *shape, dtype=torch.float32, pin_memory=is_cuda)
        for generator, seed_samples in zip(self.generators, samples.numpy(), strict=True):
            generator.random(dtype=np.float32, out=seed_samples)
        return samples.to(self.device, non_blocking=True).transpose(0, 1).contiguous()
