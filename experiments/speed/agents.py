"""Time the training of DQN and MAAC, in seconds per slot, against a per-agent loop in plain torch.

gridfd's time covers a job's whole Lightning fit: the game, the fusion, the filter, and each epoch's
validation and checkpoint. The loop only acts and learns. Its cost per slot is constant, so it runs fewer.
"""

import sys
import tempfile
from functools import partial
from unittest.mock import patch

import torch
from agent_loop import ReferenceLoop, evaluate_policy
from harness import CORE_COUNT, benchmark_runners, parse_options, print_result_row, read_clock
from threadpoolctl import threadpool_limits

from gridfd.run import compose_job
from gridfd.training.trainers import TrainerFactory

QUICK_OVERRIDES = "agent.slots=50", "trainer.max_epochs=1", "dataset.val_slots=20", "dataset.test_slots=100"
SHORT_OVERRIDES = "agent.slots=1000", "dataset.val_slots=20", "dataset.test_slots=2000"
PREFETCH_SLOTS = 250  # as in gridfd
# Rounding makes the two trainings diverge. The mean reward is about 3 before training, and 9 after it.
REWARD_TOLERANCE = 0.05


def run_job(overrides, device):
    """Run the job with `overrides` on `device`. Return the seconds per slot of its fit, and its metrics."""
    original_fit, durations_s = TrainerFactory.fit, []

    def time_fit(*args):
        start_s = read_clock()
        original_fit(*args)
        durations_s.append(read_clock() - start_s)

    with tempfile.TemporaryDirectory() as directory, patch.object(TrainerFactory, "fit", time_fit):
        job = compose_job(*overrides, f"trainer.accelerator={device.type}", f"output_dir={directory}")
        metrics = job.run().metrics
    return durations_s[0] / job.agent.slots, metrics


def time_gridfd(overrides, device):
    """Return `run_job`'s seconds per slot with all cores. Only the peers get their fastest thread count."""
    with threadpool_limits(CORE_COUNT):
        torch.set_num_threads(CORE_COUNT)
        # The test slots are not timed, so a few suffice.
        seconds_per_slot, _ = run_job([*overrides, "dataset.test_slots=100"], device)
        return seconds_per_slot


def time_reference_loop(job, device, prefetch_slots, expected_metrics):
    """Return the reference loop's seconds per slot, and exit unless its rewards match `expected_metrics`."""
    loop = ReferenceLoop(job, device)
    start_s = read_clock()
    train_reward = loop.train_agents(prefetch_slots)
    seconds_per_slot = (read_clock() - start_s) / job.agent.slots
    test_reward = evaluate_policy(loop.select_greedy_actions, job, device)
    for name, reward in (("reward/train_mean", train_reward), ("reward/mean", test_reward)):
        if abs(reward - expected_metrics[name]) > REWARD_TOLERANCE:
            sys.exit(f"{name} is {reward} in the reference loop, but {expected_metrics[name]} in gridfd")
    return seconds_per_slot


def benchmark_agent(agent, device, quick):
    """Print the result rows of the config option `agent` on `device`. `quick` selects tiny sizes."""
    is_cuda = device.type == "cuda"
    loop_overrides = [f"agent={agent}", *(QUICK_OVERRIDES if quick else SHORT_OVERRIDES)]
    if quick:
        overrides = loop_overrides
    elif is_cuda:
        overrides = [f"agent={agent}", "agent.slots=40000"]
    else:
        overrides = [f"agent={agent}"]
    _, expected_metrics = run_job(loop_overrides, device)
    loop_job = compose_job(*loop_overrides)
    runners = {
        "gridfd": partial(time_gridfd, overrides, device),
        "loop": partial(time_reference_loop, loop_job, device, 1, expected_metrics),
        "prefetch": partial(time_reference_loop, loop_job, device, PREFETCH_SLOTS, expected_metrics),
    }
    if is_cuda:
        runners["32 seeds"] = partial(time_gridfd, [*overrides, "seeds=32"], device)
    seconds = benchmark_runners(runners, 1 if quick or is_cuda else 2)

    workload, peer = f"{agent.upper()} training, a slot", "a loop over agents"
    print_result_row(workload, peer, seconds["loop"], seconds["gridfd"], (5, 60))
    prefetch_peer = f"{peer}, fed by gridfd's batched game"
    print_result_row(workload, prefetch_peer, seconds["prefetch"], seconds["gridfd"], (None, None))
    if is_cuda:
        peer_s = 32 * seconds["loop"]
        print_result_row(
            f"{workload} of 32 seeds", f"32 times {peer}", peer_s, seconds["32 seeds"], (None, 900)
        )
    if is_cuda and not quick:
        start_s = read_clock()
        run_job([f"agent={agent}", "agent.slots=120000", "seeds=8"], device)
        workload = f"{agent.upper()} job, 120,000 slots of 8 seeds"
        print_result_row(workload, "the limit of 60 s", 60, read_clock() - start_s, (None, 1))


if __name__ == "__main__":
    options = parse_options(__doc__)
    for agent_name in ("dqn", "maac"):
        benchmark_agent(agent_name, options.device, options.quick)
