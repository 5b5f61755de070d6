"""The sensing game as a PettingZoo parallel environment, for third-party agents."""

from collections import deque
from typing import Any, ClassVar, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from gridfd.awareness.envs.observations import SlidingWindow
from gridfd.awareness.fusion import OwnReadings, WindowFusion
from gridfd.awareness.game import Game, GameSimulator, Split
from gridfd.errors import InputError
from gridfd.tensor.validation import check_integer

try:
    from gymnasium import spaces
    from pettingzoo import ParallelEnv
except ImportError as error:
    raise ImportError("SensingEnv requires the pettingzoo package; install gridfd[pettingzoo]") from error

_PREFETCH_SLOTS = 64


class SensingEnv(ParallelEnv):
    """The sensing game with PettingZoo's parallel API.

    An observation is the agent's fused window, (planes, channels, slots), with the current slot last.
    For the task `report`, an action has one entry per channel: 0 for faulty, 1 for healthy, 2 to abstain.
    For `access`, it is a channel index, or the number of channels to abstain.

    Args:
        game: the game's settings, such as a job's `dataset`.
        fusion: the window fusion. By default each agent observes only its local readings.
        split: "train", "val" or "test".
        max_cycles: the number of slots after which an episode is truncated.

    Raises:
        InputError: `fusion`, `split` or `max_cycles` is invalid.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "gridfd_sensing_v0", "render_modes": []}
    render_mode = None

    def __init__(
        self,
        game: Game,
        fusion: WindowFusion | None = None,
        *,
        split: Split = "train",
        max_cycles: int = 1000,
    ) -> None:
        if split not in get_args(Split):
            raise InputError(f"split must be train, val or test, got {split!r}")
        if not isinstance(fusion, WindowFusion | None):
            raise InputError(f"fusion must be a WindowFusion, such as a job's `fusion`, got {fusion!r}")
        check_integer(max_cycles, "max_cycles", 1)
        self.game = game
        self.fusion = fusion or OwnReadings()
        self.task = game.rules()
        self.split, self.max_cycles = split, max_cycles
        self.possible_agents = [f"agent_{index}" for index in range(game.agents)]
        self.agents: list[str] = []
        self._start_trajectory(int(np.random.default_rng().integers(2**32)))
        self.observation_spaces: dict[str, spaces.Space] = {}
        self.action_spaces: dict[str, spaces.Space] = {}
        for name, observation in self._get_observations().items():
            self.observation_spaces[name] = spaces.Box(-np.inf, np.inf, observation.shape)
            if game.task == "report":
                self.action_spaces[name] = spaces.MultiDiscrete([self.task.action_count] * game.channels)
            else:
                self.action_spaces[name] = spaces.Discrete(self.task.action_count)

    def observation_space(self, agent: str) -> spaces.Space:
        """Return the observation space of `agent`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        """Return the action space of `agent`."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        """Start an episode.

        Args:
            seed: starts the trajectory that gridfd's agents get with this seed. None continues the
                current trajectory.
            options: unused.

        Returns:
            The observations and the infos, by agent name.
        """
        if seed is not None:
            check_integer(seed, "seed", 0)
            self._start_trajectory(seed)
        self.agents = list(self.possible_agents)
        self._step_count = 0
        return self._get_observations(), {name: {} for name in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        """Apply one action per agent and advance by one slot.

        Returns:
            The observations, rewards, terminations, truncations and infos, by agent name.

        Raises:
            InputError: no episode is active, or an action is missing or outside its action space.
        """
        names = self.agents
        if not names:
            raise InputError("step() requires an active episode; call reset() first")
        for name in names:
            action = np.asarray(actions.get(name))
            space = self.action_spaces[name]
            if not space.contains(action):
                description = str(space).replace("\n", "")  # NumPy wraps long arrays
                raise InputError(f"actions[{name!r}] must be in {description}, got {action.tolist()}")
        joint_action = np.array([actions[name] for name in names], np.int64).reshape(len(names), -1)
        healthy, _ = self._prefetched.popleft()
        mean_rewards = self.task.compute_rewards(healthy, torch.from_numpy(joint_action)).mean(1)
        if not self._prefetched:
            self._prefetch_slots()
        self._step_count += 1
        is_truncated = self._step_count >= self.max_cycles
        if is_truncated:
            self.agents = []
        rewards = dict(zip(names, mean_rewards.tolist(), strict=True))
        terminations = dict.fromkeys(names, False)
        truncations = dict.fromkeys(names, is_truncated)
        return self._get_observations(), rewards, terminations, truncations, {name: {} for name in names}

    def _start_trajectory(self, seed: int) -> None:
        self._simulator = GameSimulator(self.game, self.split, [seed], torch.device("cpu"))
        self._window = SlidingWindow(self.game.window, self.fusion)
        self._prefetch_slots()

    def _prefetch_slots(self) -> None:
        healthy, readings = self._simulator(_PREFETCH_SLOTS)
        observations = self._window(readings)[:, 0].expand(-1, self.game.agents, -1, -1, -1)
        self._prefetched = deque(zip(healthy[:, 0], observations, strict=True))

    def _get_observations(self) -> dict[str, NDArray]:
        _, observations = self._prefetched[0]
        return dict(zip(self.possible_agents, observations.numpy().copy(), strict=True))
