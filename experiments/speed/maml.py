"""Time one second-order MAML step of 32 tasks: task gathering, both loops and the optimiser.

gridfd is timed in a job under Lightning, over the whole training. Graph capture, task sampling and
checkpoints are included; validation is not. The peers are timed in a plain loop.
This script needs the venv of `make learn2learn`.
"""

import copy
import tempfile
from functools import partial
from pathlib import Path

import torch
from harness import benchmark_runners, parse_options, print_result_row, read_clock
from torch import nn
from torch.func import functional_call, grad_and_value, vmap
from torch.nn.functional import cross_entropy, layer_norm

from gridfd.diagnosis.adaptation import import_learn2learn_maml
from gridfd.diagnosis.networks import ImageNetwork
from gridfd.diagnosis.tasks import LabelledBatch
from gridfd.run import compose_job
from gridfd.training.diagnosis_module import DiagnosisModule
from gridfd.training.log_filters import suppress_lightning_logs
from gridfd.training.trainers import TrainerFactory

IMAGE_OVERRIDES = (
    "dataset=grid dataset.encoding=image fusion=none protocol=nway protocol.scored_tasks=2 "
    "learner.image_network=plain learner.embedding=null learner.width.grid=32 learner.inner_lr=0.3"
)
STEPS_PER_EPOCH = 100


class TorchImageNetwork(nn.Module):
    """A copy of an `ImageNetwork` made of torch's layers, which are faster for one task at a time."""

    def __init__(self, network):
        super().__init__()
        self.convolutions = nn.ModuleList()
        self.head = nn.Linear(*network.head.weight.shape)
        self.head.load_state_dict({"weight": network.head.weight.T, "bias": network.head.bias[0]})
        for layer in network.convolutions:
            kernel = layer.weight.unflatten(0, (3, 3, -1)).permute(3, 2, 0, 1)
            convolution = nn.Conv2d(kernel.shape[1], len(kernel), kernel_size=3, stride=2, padding=1)
            convolution.load_state_dict({"weight": kernel, "bias": layer.bias[0]})
            self.convolutions.append(convolution)

    def forward(self, inputs):
        hidden = inputs.rows[0, :, None]
        for convolution in self.convolutions:
            hidden = convolution(hidden)
            hidden = layer_norm(hidden, hidden.shape[1:]).relu()
        return self.head(hidden.permute(0, 2, 3, 1).flatten(1))[None] / hidden.shape[1] ** 0.5


class TimedDiagnosisModule(DiagnosisModule):
    """Measures `seconds_per_step` over the whole training."""

    def on_train_start(self):
        self.start_s = read_clock()
        super().on_train_start()

    def on_train_end(self):
        self.seconds_per_step = (read_clock() - self.start_s) / self.global_step
        super().on_train_end()


def compute_task_loss(forward, batch):
    """Return the cross-entropy of one task, whose `batch` has no task axis."""
    return cross_entropy(forward(batch.inputs.select(None))[0], batch.labels)


def compute_learn2learn_loss(learner, network, tasks, zero_shot_weight):
    maml = import_learn2learn_maml()(network, lr=learner.inner_lr)
    losses = []
    for index in range(len(tasks.query.labels)):
        support = LabelledBatch(tasks.support.inputs.select(index), tasks.support.labels[index])
        query = LabelledBatch(tasks.query.inputs.select(index), tasks.query.labels[index])
        clone, support_losses = maml.clone(), []
        for _ in range(learner.inner_steps):
            support_losses.append(compute_task_loss(clone, support))
            clone.adapt(support_losses[-1])
        losses.append(compute_task_loss(clone, query) + zero_shot_weight * support_losses[0])
    return torch.stack(losses).mean()


def compute_vmap_loss(learner, network, tasks, zero_shot_weight):
    def compute_loss(weights, batch):
        return compute_task_loss(lambda inputs: functional_call(network, weights, (inputs,)), batch)

    def compute_meta_loss(support, query):
        weights, support_losses = dict(network.named_parameters()), []
        for _ in range(learner.inner_steps):
            gradients, support_loss = grad_and_value(compute_loss)(weights, support)
            support_losses.append(support_loss)
            weights = {name: weight - learner.inner_lr * gradients[name] for name, weight in weights.items()}
        return compute_loss(weights, query) + zero_shot_weight * support_losses[0]

    return vmap(compute_meta_loss)(tasks.support, tasks.query).mean()


def train_on_batches(compute_loss, optimizer, batches):
    """Take one optimiser step per batch, and return the losses."""
    torch.manual_seed(0)
    losses = []
    for batch in batches:
        loss = compute_loss(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return losses


def build_peer_runner(compute_peer_loss, job, initial_module, batches, step_count):
    """Verify that a peer takes the same steps as gridfd, and return a function that times its step."""
    learner, data = job.learner, initial_module.data
    zero_shot_weight = 0 if job.protocol.shuffled_label_count else learner.zero_shot_weight
    module = DiagnosisModule(learner, data)
    module.networks = copy.deepcopy(initial_module.networks)
    module.prepare_steps(step_count)
    peer_networks = nn.ModuleDict()
    for target, network in initial_module.networks.items():
        copy_network = TorchImageNetwork if isinstance(network, ImageNetwork) else copy.deepcopy
        peer_networks[target] = copy_network(network)
    peer_networks.to(next(module.parameters()).device)

    def compute_total_loss(batch):
        losses = []
        for target, tasks in data.gather_tasks(batch).items():
            network = peer_networks[target]
            losses.append(
                compute_peer_loss(learner, network, learner.noisy(network, tasks), zero_shot_weight)
            )
        return sum(losses)

    # With plain SGD, each loss reveals any error in the preceding gradients.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        training_step = partial(module.training_step, batch_idx=0)
        actual = train_on_batches(training_step, torch.optim.SGD(module.parameters(), 0.1), batches)
        expected = train_on_batches(
            compute_total_loss, torch.optim.SGD(peer_networks.parameters(), 0.1), batches
        )
    torch.testing.assert_close(actual, expected, rtol=2e-3, atol=0)
    optimizer = torch.optim.AdamW(peer_networks.parameters(), learner.lr, fused=True)

    def time_peer_step():
        start_s = read_clock()
        train_on_batches(compute_total_loss, optimizer, batches)
        return (read_clock() - start_s) / len(batches)

    return time_peer_step


def benchmark_step(overrides, peers, step_count, options):
    """Return the seconds per step of gridfd and of each of `peers`, by name."""
    # A step's cost does not depend on the number of installations.
    peer_step_count, round_count, installation_count = 6, 3, 40
    if options.quick:
        step_count, peer_step_count, round_count, installation_count = 2, 1, 1, 4
    with tempfile.TemporaryDirectory() as output_directory:
        job = compose_job(
            f"dataset.installations={{train:{installation_count},val:1,test:1}}",
            f"output_dir={output_directory}",
            f"protocol.steps_per_epoch={min(step_count, STEPS_PER_EPOCH)}",
            f"trainer.accelerator={options.device.type}",
            f"trainer.max_epochs={max(step_count // STEPS_PER_EPOCH, 1)}",
            "+trainer.check_val_every_n_epoch=1000",
            *overrides.split(),
        )
        trainers = TrainerFactory(
            job.trainer, job.config["trainer"], job.trainer_options, Path(output_directory)
        )
        initial_module, data, _ = job.prepare_module(trainers)
        initial_module.networks.to(options.device)

        def time_job_step():
            module = TimedDiagnosisModule(job.learner, data)
            trainers.fit(module, data, "MAML", None)
            trainers.resume_checkpoint.path.unlink()
            return module.seconds_per_step

        data.trainer = trainers.reference_trainer
        batches = list(data.train_dataloader())[:peer_step_count]
        runners = {"gridfd": time_job_step}
        for name, compute_peer_loss in peers.items():
            runners[name] = build_peer_runner(compute_peer_loss, job, initial_module, batches, step_count)
        return benchmark_runners(runners, round_count)


def main():
    options = parse_options(__doc__)
    peers = {"learn2learn": compute_learn2learn_loss}
    seconds = benchmark_step("", peers | {"`torch.func.vmap`": compute_vmap_loss}, 2000, options)
    for peer, goals in (("learn2learn", (15, 200)), ("`torch.func.vmap`", (2, 8))):
        print_result_row("MAML step, default networks", peer, seconds[peer], seconds["gridfd"], goals)
    for inner_steps, description in ((1, "1 inner step"), (5, "5 inner steps")):
        step_count = 2000 if options.device.type == "cuda" else 100 // inner_steps
        overrides = f"{IMAGE_OVERRIDES} learner.inner_steps={inner_steps}"
        seconds = benchmark_step(overrides, peers, step_count, options)
        workload = f"MAML step, image network, {description}"
        print_result_row(workload, "learn2learn", seconds["learn2learn"], seconds["gridfd"], (4, 150))


if __name__ == "__main__":
    with suppress_lightning_logs():
        main()
