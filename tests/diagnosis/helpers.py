"""Helpers for the tests of learners and of shipped models."""

import numpy as np
import torch

from gridfd.comms.alarms import AlarmLog
from gridfd.diagnosis.encodings import Inputs
from gridfd.run import compose_job
from gridfd.utils.class_registry import to_stable_keys

RING_ADJACENCY = np.roll(np.eye(30, dtype=bool), 1, 0) | np.roll(np.eye(30, dtype=bool), -1, 0)


def build_alarm_log(*rows):
    """Build a log from (time_s, site, alarm) rows."""
    return AlarmLog(*map(np.array, zip(*rows, strict=True)))


def get_first_tasks(data, target):
    """Return the first batch of training tasks for `target`."""
    return data.gather_tasks(next(iter(data.train_dataloader())))[target]


def convert_to_float64(inputs):
    return Inputs(inputs.rows.double(), inputs.present, inputs.context.double())


def build_float64_case(job, data, target):
    """Return the network for `target` and a batch of training tasks, both in float64."""
    torch.manual_seed(0)
    examples = data.examples["train"][target]
    network = job.learner.network(examples, job.protocol.shuffled_label_count).double()
    # Perturb the zero-initialised weights, so that every path contributes to the gradient.
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return network, get_first_tasks(data, target).map_inputs(convert_to_float64)


def assert_trained_with(model_path, *overrides):
    """Assert that the model's stored config is equivalent to the config that `overrides` compose."""
    job = compose_job(*overrides)
    stored = to_stable_keys(torch.load(model_path, weights_only=True)["config"])
    # A stored config may lack learner settings that have a class default, so compare the instances.
    settings = {name: value for name, value in stored["learner"].items() if name != "_target_"}
    learner = type(job.learner)(**settings)
    assert learner == job.learner.model_copy(update={"image_network": learner.image_network})
    assert stored | {group: job.config[group] for group in ("logger", "learner")} == job.config


def compute_meta_gradient(learner, network, tasks):
    return torch.autograd.grad(learner.loss(network, tasks), list(network.parameters()))
