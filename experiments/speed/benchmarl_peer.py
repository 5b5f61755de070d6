"""Time the training of DQN and MAAC, in seconds per slot, against BenchMARL's IQL and ISAC.

gridfd is timed as in agents.py. BenchMARL gets the same networks, batch size, buffer size, learning rates
and updates per slot. The channels are its vectorized environments, so they share an agent's weights as in
gridfd, and gridfd simulates and fuses them in batches. It collects 50 slots per iteration, and does not
evaluate, log or save. This script needs the virtual environment of scripts/install-benchmarl.sh.
"""

import logging
import sys
import tempfile
import warnings
from contextlib import redirect_stdout
from functools import partial

import torch
import torchrl.collectors
import torchrl.modules

# BenchMARL 1.5 predates these two changes in TorchRL: a rename, and a stricter check of action shapes.
torchrl.collectors.SyncDataCollector = torchrl.collectors.Collector
torchrl.modules.QValueModule = partial(torchrl.modules.QValueModule, strict_shape=False)

from agent_loop import evaluate_policy, iter_slots
from agents import PREFETCH_SLOTS, QUICK_OVERRIDES, run_job, time_gridfd
from benchmarl.algorithms import IqlConfig, IsacConfig
from benchmarl.environments import TaskClass
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig
from harness import benchmark_runners, parse_options, print_result_row, read_clock
from tensordict import TensorDict
from torchrl.data import Categorical, Composite, Unbounded
from torchrl.envs import EnvBase, ExplorationType, set_exploration_type

from gridfd.run import compose_job

SLOTS_PER_ITERATION = 50
# Long enough for both to converge. After 1,000 slots, BenchMARL's reward is still up to 0.03 higher.
SHORT_OVERRIDES = "agent.slots=3000", "dataset.val_slots=20", "dataset.test_slots=5000"
REWARD_TOLERANCE = 0.01  # about 0.1% of the reward
GROUP = "agents"


class ChannelEnv(EnvBase):
    """The `report` task of `job` on `device`, with one non-terminating environment per channel."""

    def __init__(self, job, device):
        self.task, self.slots = job.dataset.rules(), iter_slots(job, device, PREFETCH_SLOTS)
        super().__init__(device=device, batch_size=[self.task.channel_count])
        self.healthy, self.inputs = next(self.slots)
        self.group_shape = shape = (self.task.channel_count, self.task.agent_count)

        def create_group_spec(**specs):
            return Composite({GROUP: Composite(specs, shape=shape)}, shape=self.batch_size)

        self.observation_spec = create_group_spec(observation=Unbounded((*shape, self.inputs.shape[-1])))
        self.action_spec = create_group_spec(action=Categorical(self.task.action_count, shape))
        self.reward_spec = create_group_spec(reward=Unbounded((*shape, 1)))
        self.is_done = torch.zeros(self.task.channel_count, 1, dtype=torch.bool, device=device)

    def _build_output(self, **fields):
        group = TensorDict({"observation": self.inputs[:, :, 0].transpose(0, 1), **fields}, self.group_shape)
        return TensorDict({GROUP: group, "done": self.is_done, "terminated": self.is_done}, self.batch_size)

    def _reset(self, tensordict):
        return self._build_output()

    def _step(self, tensordict):
        rewards = self.task.compute_rewards(self.healthy, tensordict[GROUP, "action"].T)
        self.healthy, self.inputs = next(self.slots)
        return self._build_output(reward=self.task.rewards.normalize_rewards(rewards).T[..., None])

    def _set_seed(self, seed):
        pass


class SensingTask(TaskClass):
    """BenchMARL's description of the game of the job with `overrides`."""

    def __init__(self, overrides):
        super().__init__("report", {"overrides": overrides})

    def get_env_fun(self, num_envs, continuous_actions, seed, device):
        return partial(ChannelEnv, compose_job(*self.config["overrides"]), torch.device(device))

    def supports_continuous_actions(self):
        return False

    def supports_discrete_actions(self):
        return True

    def max_steps(self, env):
        return 10**9

    def has_render(self, env):
        return False

    def group_map(self, env):
        return {GROUP: [f"agent_{index}" for index in range(env.task.agent_count)]}

    def observation_spec(self, env):
        return env.full_observation_spec_unbatched

    def action_spec(self, env):
        return env.full_action_spec_unbatched

    def info_spec(self, env):
        return None

    state_spec = action_mask_spec = info_spec

    @staticmethod
    def env_name():
        return "gridfd"


class ScheduleCallback(Callback):
    """Anneals the learning rates and the entropy weight as gridfd does; BenchMARL has no such settings."""

    def __init__(self, agent):
        super().__init__()
        self.agent = agent

    def on_batch_collected(self, batch):
        agent, experiment = self.agent, self.experiment
        progress = experiment.n_iters_performed * SLOTS_PER_ITERATION / agent.slots
        for loss_name, optimizer in experiment.optimizers[GROUP].items():
            initial_lr = agent.actor_lr if loss_name == "loss_actor" else agent.lr
            optimizer.param_groups[0]["lr"] = initial_lr * (1 - progress)
        if hasattr(agent, "entropy"):
            entropy_weight = agent.exploration(agent.entropy, progress)
            experiment.losses[GROUP].log_alpha.fill_(entropy_weight).log_()


def update_config(config, **settings):
    """Set existing attributes of `config` to `settings`, and return it."""
    for name, value in settings.items():
        assert hasattr(config, name), f"{type(config).__name__} has no setting {name}"
        setattr(config, name, value)
    return config


def create_experiment(overrides, device, output_directory):
    """Return the BenchMARL experiment that corresponds to the gridfd job with `overrides`."""
    job = compose_job(*overrides)
    agent, channel_count = job.agent, job.dataset.channels
    config = update_config(
        ExperimentConfig.get_from_yaml(),
        **dict.fromkeys(("sampling_device", "train_device", "buffer_device"), str(device)),
        share_policy_params=False,
        gamma=agent.gamma,
        polyak_tau=agent.tau,
        adam_eps=1e-8,
        adam_extra_kwargs={"fused": True},
        clip_grad_val=None,
        max_n_frames=agent.slots * channel_count,
        off_policy_n_envs_per_worker=channel_count,
        off_policy_collected_frames_per_batch=SLOTS_PER_ITERATION * channel_count,
        off_policy_n_optimizer_steps=SLOTS_PER_ITERATION // agent.slots_per_update,
        off_policy_train_batch_size=agent.batch_size,
        off_policy_memory_size=agent.replay_slots * channel_count,
        exploration_anneal_frames=round(agent.exploring_share * agent.slots * channel_count),
        evaluation=False,
        loggers=[],
        create_json=False,
        save_folder=output_directory,
    )
    if hasattr(agent, "epsilon"):
        algorithm = IqlConfig.get_from_yaml()
        config.exploration_eps_init, config.exploration_eps_end = agent.epsilon
    else:
        algorithm = IsacConfig.get_from_yaml()
        update_config(algorithm, share_param_critic=False, num_qvalue_nets=1, fixed_alpha=True)
    model = MlpConfig(num_cells=agent.hidden, layer_class=torch.nn.Linear, activation_class=torch.nn.ReLU)
    callbacks = [ScheduleCallback(agent)]
    return Experiment(SensingTask(overrides), algorithm, model, job.seed, config, callbacks=callbacks)


def time_benchmarl(overrides, device, test_rewards):
    """Return BenchMARL's seconds per slot, and append its mean test reward to `test_rewards`."""
    job = compose_job(*overrides)
    with tempfile.TemporaryDirectory() as directory, redirect_stdout(sys.stderr):
        experiment = create_experiment(overrides, device, directory)
        start_s = read_clock()
        experiment.run()
        seconds_per_slot = (read_clock() - start_s) / job.agent.slots

    def select_greedy_actions(inputs):
        observations = inputs[:, :, 0].transpose(0, 1)
        group = TensorDict({"observation": observations}, observations.shape[:2])
        with set_exploration_type(ExplorationType.DETERMINISTIC):
            return experiment.policy(TensorDict({GROUP: group}, observations.shape[:1]))[GROUP, "action"].T

    test_rewards.append(evaluate_policy(select_greedy_actions, job, device))
    return seconds_per_slot


def benchmark_agent(agent, peer, device, quick):
    """Print the result row of the config option `agent` against BenchMARL's algorithm `peer`."""
    short_overrides = [f"agent={agent}", *(QUICK_OVERRIDES if quick else SHORT_OVERRIDES)]
    _, metrics = run_job(short_overrides, device)
    peer_rewards = []
    runners = {
        "gridfd": partial(time_gridfd, short_overrides if quick else [f"agent={agent}"], device),
        "peer": partial(time_benchmarl, short_overrides, device, peer_rewards),
    }
    seconds = benchmark_runners(runners, 1)
    reward, peer_reward = metrics["reward/mean"], max(peer_rewards)
    print(
        f"Test reward after equal training: {agent} {reward:.3f}, {peer} {peer_reward:.3f}", file=sys.stderr
    )
    # A quick run is too short to converge.
    if not quick and reward < peer_reward - REWARD_TOLERANCE:
        sys.exit(f"reward/mean of {agent} ({reward:.3f}) is below that of {peer} ({peer_reward:.3f})")
    workload = f"{agent.upper()} training, a slot"
    print_result_row(workload, f"BenchMARL's {peer}", seconds["peer"], seconds["gridfd"], (10, None))


if __name__ == "__main__":
    options = parse_options(__doc__)
    warnings.filterwarnings("ignore", "No episode terminated")
    logging.getLogger("torchrl").setLevel(logging.WARNING)  # it logs to stdout
    for agent_name, peer_name in (("dqn", "IQL"), ("maac", "ISAC")):
        benchmark_agent(agent_name, peer_name, options.device, options.quick)
