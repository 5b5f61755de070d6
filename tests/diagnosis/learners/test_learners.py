"""The gradients and the adaptation of MAML and of the supervised learner."""

import copy

import pytest
import torch
from torch.nn.functional import cross_entropy, layer_norm

from gridfd.diagnosis.episodes import NO_EXAMPLE
from gridfd.diagnosis.learners.relabelling import relabel_tasks
from gridfd.diagnosis.targets import TARGETS
from gridfd.run import compose_job
from tests.diagnosis.helpers import build_float64_case, compute_meta_gradient, get_first_tasks

INNER_STEPS, INNER_LR = 2, 0.05
INNER_LOOP = f"learner.inner_steps={INNER_STEPS}", f"learner.inner_lr={INNER_LR}"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("protocol", ["site", "nway"])
def test_meta_gradient_matches_finite_difference_only_in_second_order(smoke, target, protocol):
    job, data = smoke(f"protocol={protocol}", *INNER_LOOP)
    network, tasks = build_float64_case(job, data, target)
    directions = [torch.randn_like(weight) for weight in network.parameters()]

    def compute_perturbed_loss(step_size):
        perturbed = copy.deepcopy(network)
        for weight, direction in zip(perturbed.parameters(), directions, strict=True):
            weight.data += step_size * direction
        return job.learner.loss(perturbed, tasks).item()

    def compute_directional_derivative(learner):
        pairs = zip(compute_meta_gradient(learner, network, tasks), directions, strict=True)
        return sum((gradient * direction).sum() for gradient, direction in pairs).item()

    finite_difference = (compute_perturbed_loss(1e-8) - compute_perturbed_loss(-1e-8)) / 2e-8
    expected = pytest.approx(finite_difference, rel=1e-4)
    assert compute_directional_derivative(job.learner) == expected
    assert compute_directional_derivative(job.learner.model_copy(update={"first_order": True})) != expected


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("learner", ["cnn", "maml"])
def test_batched_adaptation_matches_sgd_on_each_task(smoke, target, learner):
    job, data = smoke(f"learner={learner}", *INNER_LOOP)
    network, tasks = build_float64_case(job, data, target)
    answers = job.learner.answer(network, tasks)
    for task_index in range(len(tasks.query.labels)):
        task_network = copy.deepcopy(network)
        support, query, _ = tasks.select_tasks(slice(task_index, task_index + 1))
        torch.testing.assert_close(answers.zero_shot[task_index], task_network(query.inputs)[0])
        optimizer = torch.optim.SGD(task_network.parameters(), INNER_LR)
        for _ in range(INNER_STEPS):
            optimizer.zero_grad()
            cross_entropy(task_network(support.inputs)[0], support.labels[0]).backward()
            optimizer.step()
        torch.testing.assert_close(answers.adapted[task_index], task_network(query.inputs)[0])


def test_answer_with_only_padding_as_support_equals_zero_shot(smoke):
    job, data = smoke()
    network, tasks = build_float64_case(job, data, "grid_type")
    tasks.support.labels[0] = NO_EXAMPLE
    zero_shot, adapted = job.learner.answer(network, tasks)
    torch.testing.assert_close(adapted[0], zero_shot[0])
    assert not torch.allclose(adapted[1], zero_shot[1])


def test_untrained_maml_with_shuffled_labels_scores_by_similarity_to_support(smoke):
    job, data = smoke("protocol=nway")
    network = job.learner.network(data.examples["train"]["comm_type"], 5)
    tasks = get_first_tasks(data, "comm_type")
    support = layer_norm(network.embedder(tasks.support.inputs), [job.learner.embedding])
    query = layer_norm(network.embedder(tasks.query.inputs), [job.learner.embedding])
    assert (tasks.support.labels == torch.arange(5)).all()
    expected = job.learner.inner_lr * network.GAIN**2 / 5 * query @ support.mT
    torch.testing.assert_close(job.learner.answer(network, tasks).adapted.softmax(-1), expected.softmax(-1))


@pytest.mark.usefixtures("stub_figures", "share_cache")
@pytest.mark.parametrize(
    ("side", "target", "paper_accuracy"), [("grid", "grid_type", 0.73), ("comms", "comm_type", 0.84)]
)
def test_maml_on_images_exceeds_accuracy_in_paper(tmp_path, side, target, paper_accuracy):
    job = compose_job(
        f"experiment=paper_{side}",
        "dataset.encoding=image",
        f"output_dir={tmp_path}",
        "protocol.steps_per_epoch=250",
        "trainer.max_epochs=1",
        "protocol.tasks_per_step=16",
        "learner.lr=0.003",
    )
    assert job.run().metrics[f"{target}/accuracy"] > paper_accuracy


@pytest.mark.gpu
@pytest.mark.parametrize("target", TARGETS)
def test_meta_gradient_on_gpu_matches_cpu(smoke, target):
    job, data = smoke()
    episodes = next(iter(data.train_dataloader())).episodes[target]
    examples = data.examples["train"][target]
    network = job.learner.network(examples, None)
    gradients = []
    for device in map(torch.device, ("cpu", "cuda")):
        tasks = examples.to(device).gather_tasks(episodes)
        gradients.append(compute_meta_gradient(job.learner, network.to(device), tasks))
    torch.testing.assert_close(*gradients, check_device=False, atol=1e-4, rtol=1e-3)


def test_relabel_tasks_preserves_padding(smoke):
    _, tasks = build_float64_case(*smoke("dataset=grid"), "grid_type")
    tasks.support.labels[:, 1] = NO_EXAMPLE
    assert (relabel_tasks(tasks, 1.0).support.labels[:, 1] == NO_EXAMPLE).all()
