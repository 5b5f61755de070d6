"""The learners that MAML is compared with: prototypes, boosted trees and rules."""

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from gridfd.comms.alarms import Alarm, CommFault
from gridfd.comms.features.site_features import compute_fault_state_image, compute_site_features
from gridfd.diagnosis.encodings import Inputs
from gridfd.diagnosis.episodes import NO_EXAMPLE
from gridfd.diagnosis.learners import BoostingLearner
from gridfd.diagnosis.model import load_model
from gridfd.diagnosis.networks import PreprocessedNetwork
from gridfd.diagnosis.networks.forests import Forest
from gridfd.diagnosis.targets import TARGETS
from gridfd.diagnosis.tasks import Examples
from gridfd.errors import InputError
from gridfd.grid.faults import permute_labels
from gridfd.run import compose_job
from gridfd.utils.cache import Cache
from tests.diagnosis.helpers import RING_ADJACENCY, build_alarm_log, build_float64_case

pytestmark = pytest.mark.usefixtures("stub_figures", "share_cache")
FLAPPING_ALARMS = [(time_s, 3, Alarm.ETH_LOS) for time_s in (20.0, 200.0, 500.0)]


@pytest.mark.parametrize("target", ["grid_type", "comm_type"])
def test_protonet_with_shuffled_labels_scores_by_distance_to_label_means(smoke, target):
    job, data = smoke("learner=protonet", "protocol=nway", "protocol.shots=2", "protocol.ways=3")
    network, tasks = build_float64_case(job, data, target)
    support = normalize(network(tasks.support.inputs), dim=-1)
    query = normalize(network(tasks.query.inputs), dim=-1)
    logits = job.learner.answer(network, tasks).adapted
    for task_index, labels in enumerate(tasks.support.labels):
        means = torch.stack([support[task_index, labels == label].mean(0) for label in range(3)])
        expected = -job.learner.sharpness * torch.cdist(query[task_index], means) ** 2
        torch.testing.assert_close(logits[task_index].softmax(-1), expected.softmax(-1))


@pytest.mark.parametrize("target", TARGETS)
def test_protonet_prior_prototypes_match_classifier_until_support_moves_them(smoke, target):
    job, data = smoke("learner=protonet")
    network, tasks = build_float64_case(job, data, target)
    tasks.support.labels[0] = NO_EXAMPLE
    zero_shot, adapted = job.learner.answer(network, tasks)
    assert adapted[0].argmax(-1).equal(zero_shot[0].argmax(-1))

    # A support example moves the prototype of its class towards itself.
    with_support = tasks._replace(query=tasks.support)
    padding = tasks.support._replace(labels=torch.full_like(tasks.support.labels, NO_EXAMPLE))
    baseline_logits = job.learner.answer(network, with_support._replace(support=padding)).adapted
    logit_gain = job.learner.answer(network, with_support).adapted - baseline_logits
    assert logit_gain[1].gather(-1, tasks.support.labels[1, :, None]).sum() > 0


@pytest.mark.parametrize("encoding", ["physical", "image"])
@pytest.mark.parametrize("target", TARGETS)
def test_forest_logits_match_lightgbm_scores(smoke, monkeypatch, encoding, target):
    job, data = smoke(
        "learner=boosting", "learner.rounds=8", "learner.leaf_rows=3", f"dataset.encoding={encoding}"
    )
    boosters, train_booster = [], BoostingLearner._train_booster

    def record_booster(*arguments):
        boosters.append(train_booster(*arguments))
        return boosters[0]

    monkeypatch.setattr(BoostingLearner, "_train_booster", record_booster)
    network = job.learner.network(data.examples["train"][target], None)
    job.learner.fit(network, data.examples["train"][target])
    inputs = data.examples["test"][target].inputs.select(None)
    forest, forest_inputs = network, inputs
    if isinstance(network, PreprocessedNetwork):
        forest, forest_inputs = network.body, network.transform_inputs(inputs)
    table = forest.build_feature_table(forest_inputs)
    scores = torch.tensor(boosters[0].predict(table.flatten(0, 2).numpy(), raw_score=True)).float()
    assert scores.std() > 0.1
    expected = forest.compute_logits(scores.view(*table.shape[:3], -1), forest_inputs)
    torch.testing.assert_close(network(inputs), expected)


@pytest.mark.parametrize(
    ("feature", "threshold", "expected_leaf"),
    [(1.0, 1 - 2**-25, 1), (1.0, 1.0, 0), (1.0, 1 + 2**-26, 0), (-1.0, -1 - 2**-26, 1), (-1.0, -1.0, 0)],
)
def test_forest_splits_between_adjacent_float32_values(feature, threshold, expected_leaf):
    inputs = Inputs(torch.full((1, 1, 1), feature), torch.ones(1, 1, dtype=torch.bool), torch.zeros(1, 0))
    forest = Forest(Examples("comm_type", "rows", inputs, {}, None, None), 1, round_count=1, depth=1)
    leaves = {"left_child": {"leaf_value": 0.0}, "right_child": {"leaf_value": 1.0}}
    forest.load_trees([{"tree_structure": {"split_feature": 0, "threshold": threshold, **leaves}}])
    assert forest(inputs.select(None)).item() == expected_leaf


def test_phase_forest_is_equivariant_to_phase_rotation(smoke):
    job, data = smoke("learner=boosting", "learner.rounds=20", "dataset=grid")
    training = data.examples["train"]["grid_type"]
    network = job.learner.network(training, None)
    job.learner.fit(network, training)
    inputs, phase_order = training.inputs.select(None), (1, 2, 0)
    assert (network(inputs)[0].argmax(-1) == training.labels).float().mean() > 0.9
    rotated_logits = network(inputs._replace(rows=inputs.rows[..., phase_order, :]))
    torch.testing.assert_close(rotated_logits[..., permute_labels(phase_order)], network(inputs))


@pytest.mark.parametrize("layout", ["sites", "image"])
@pytest.mark.parametrize(
    ("rows", "fault", "site"),
    [
        (FLAPPING_ALARMS, CommFault.NONE, None),
        ([*FLAPPING_ALARMS, (100.0, 9, Alarm.ETH_LOS)], CommFault.ETHERNET_PORT, 9),
        ([(100.0, 9, Alarm.ETH_LOS), (101.0, 20, Alarm.BD_STATUS)], CommFault.BOARD_MISSING, 20),
        ([(100.0, 1, Alarm.R_LOS), (101.0, 2, Alarm.WRG_BD_TYPE)], CommFault.WRONG_BOARD, 2),
        ([(100.0, 1, Alarm.NE_NOT_LOGIN), (101.0, 2, Alarm.GNE_CONNECT_FAIL)], CommFault.POWER_LOSS, 2),
        ([(-5000.0, 4, Alarm.BD_STATUS), (100.0, 5, Alarm.TU_AIS)], CommFault.NONE, None),
    ],
)
def test_rule_selects_recent_root_alarm_with_highest_priority(layout, rows, fault, site):
    log, rule = build_alarm_log(*rows), compose_job("learner=rule").learner
    if layout == "image":
        features = compute_fault_state_image(log, RING_ADJACENCY)
    else:
        features = compute_site_features([log], RING_ADJACENCY)[0]
    inputs = Inputs(torch.tensor(features)[None], torch.ones(1, 30, dtype=torch.bool), torch.zeros(1, 0))
    for target, expected in (("comm_type", fault), ("comm_site", 0 if site is None else site + 1)):
        examples = Examples(target, layout, inputs, {"comms": slice(None)}, None, TARGETS[target].classes)
        assert rule.network(examples, None)(inputs.select(None)).argmax() == expected


def test_rule_rejects_fusion_without_original_features(smoke):
    job, data = smoke("learner=rule", "fusion=cp")
    with pytest.raises(InputError, match="a fusion other than cp or paper"):
        job.learner.network(data.examples["val"]["comm_type"], None)


@pytest.mark.parametrize("learner", ["boosting", "protonet"])
def test_baseline_model_keeps_adaptation_after_saving(tmp_path, learner):
    job = compose_job("experiment=smoke", "dataset=grid", f"learner={learner}", f"output_dir={tmp_path}")
    model = load_model(job.run().directory / "model.ckpt")
    windows = job.dataset.incidents("test", Cache(None)).waveforms[:4, 0].numpy()
    support = model.build_support_set(windows, np.zeros(4, int))
    model.adapt_weights(support).save(str(tmp_path / "site.model"))
    _, original = model.classify_windows(windows)
    _, adapted = load_model(tmp_path / "site.model").classify_windows(windows)
    assert np.log(adapted[:, 0]).sum() > np.log(original[:, 0]).sum()
