"""The simulated datasets, and the isolation of their splits."""

import numpy as np
import pytest
import torch

from gridfd.comms.alarms import Alarm, CommFault
from gridfd.diagnosis.datasets import CoupledDataset
from gridfd.grid.faults import LABELS
from gridfd.run import compose_job
from gridfd.utils.cache import Cache


class PerturbedDataset(CoupledDataset):
    """The coupled dataset with different waveforms, alarms and labels in `perturbed_splits`."""

    perturbed_splits: tuple[str, ...]

    def incidents(self, split, cache):
        original = CoupledDataset(**self.model_dump(exclude={"perturbed_splits"})).incidents(split, cache)
        if split not in self.perturbed_splits:
            return original
        return original._replace(
            labels={target: labels.flip(0).clamp_max(4) for target, labels in original.labels.items()},
            waveforms=original.waveforms.roll(17, -1),
            alarms=original.alarms[::3],
        )


def simulate_training_split(*overrides):
    return compose_job("dataset.installations.train=40", *overrides).dataset.incidents("train", Cache(None))


def test_fitted_state_depends_only_on_training_split(tmp_path):
    job = compose_job("experiment=smoke", f"output_dir={tmp_path}")

    def train_with_perturbation(*splits):
        dataset = PerturbedDataset(**dict(job.dataset), perturbed_splits=splits)
        directory, metrics = job.model_copy(update={"dataset": dataset}).run()
        checkpoint = torch.load(directory / "model.ckpt", weights_only=True)
        return checkpoint["fusion"] | checkpoint["state_dict"], metrics

    original_state, original_metrics = train_with_perturbation()
    state, metrics = train_with_perturbation("val", "test")
    assert metrics != original_metrics
    torch.testing.assert_close(state, original_state, atol=0, rtol=0)
    state, _ = train_with_perturbation("train")
    assert not any(torch.equal(state[name], original_state[name]) for name in original_state)


@pytest.mark.parametrize("coupling", [0, 1])
def test_coupled_dataset_correlates_networks_only_with_coupling(coupling):
    incidents = simulate_training_split(f"dataset.coupling={coupling}")
    is_disconnected = incidents.waveforms.isnan().all((2, 3))
    assert 20 < is_disconnected.sum() < 150
    assert not is_disconnected.all(1).any()
    has_fault = incidents.labels["comm_type"] != CommFault.NONE
    root_nearness = incidents.nearness[incidents.installation, incidents.labels["comm_site"] - 1]
    is_root_at_recorder = (root_nearness == 1) & has_fault[:, None]
    explained_fraction = is_root_at_recorder[is_disconnected].float().mean()

    has_supply_alarm = torch.tensor([Alarm.POWER_ABNORMAL in log.alarm for log, _ in incidents.iter_logs()])
    grid_labels = incidents.labels["grid_type"]
    three_phase_rate = has_supply_alarm[grid_labels == LABELS.index("ABC")].float().mean()
    no_fault_rate = has_supply_alarm[grid_labels == LABELS.index("none")].float().mean()
    if coupling:
        assert explained_fraction == 1
        assert three_phase_rate - no_fault_rate > 0.2
    else:
        assert explained_fraction < 0.2
        assert abs(three_phase_rate - no_fault_rate) < 0.15


def test_disabling_gaps_changes_no_other_data():
    lossy = simulate_training_split("dataset.installations.train=5")
    lossless = simulate_training_split("dataset.installations.train=5", "dataset.gaps=false")
    is_observed = lossy.waveforms.isfinite()
    assert lossless.waveforms.isfinite().all()
    assert 0.05 < 1 - is_observed.float().mean() < 0.25
    assert torch.equal(lossy.waveforms[is_observed], lossless.waveforms[is_observed])
    torch.testing.assert_close((lossy.labels, lossy.alarms), (lossless.labels, lossless.alarms))


def test_image_encoding_trains_on_full_site_range():
    incidents = simulate_training_split("dataset=comms", "dataset.encoding=image")
    assert incidents.labels["comm_site"].max() > 25


def test_paper_preset_has_30_sites_and_12_root_sites():
    incidents = simulate_training_split("dataset=comms", "dataset.preset=paper")
    assert incidents.adjacency.any(-1).sum(1).tolist() == [30] * 4
    assert incidents.labels["comm_site"].unique().tolist() == list(range(13))


@pytest.mark.parametrize("protocol", ["site", "nway"])
def test_evaluation_episodes_are_independent_of_learner_fusion_and_seed(smoke, protocol):
    _, default_data = smoke(f"protocol={protocol}")
    _, other_data = smoke(f"protocol={protocol}", "learner=cnn", "fusion=none", "seed=5", "dataset.seed=0")
    np.testing.assert_equal(default_data.evaluation_episodes, other_data.evaluation_episodes)
