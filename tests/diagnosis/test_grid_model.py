import numpy as np
import pytest
import torch

from gridfd.diagnosis.model import SHIPPED_GRID_MODEL_PATH, GridModel
from gridfd.run import compose_job
from tests.diagnosis.helpers import assert_trained_with


def test_grid_model_loads_checkpoint_without_newer_settings():
    config = compose_job("dataset=grid", "learner.width.grid=32").config
    for key in ("depth", "final_loop", "relabelled_share"):
        del config["learner"][key]
    del config["fusion"]["completion"]["extrapolate"]
    state_dict = {}
    for layer, shape in {"encoder.first": (79, 32), "encoder.second": (32, 32), "head": (32, 5)}.items():
        state_dict[f"networks.grid_type.{layer}.weight"] = torch.zeros(shape)
        state_dict[f"networks.grid_type.{layer}.bias"] = torch.zeros(1, shape[1])

    model = GridModel({"format_version": 1, "config": config, "fusion": {}, "state_dict": state_dict})
    _, probabilities = model.classify_windows(np.ones((1, 6, 100)))
    assert probabilities == pytest.approx(1 / 11)


def test_shipped_grid_model_is_small_and_matches_its_experiment():
    assert SHIPPED_GRID_MODEL_PATH.stat().st_size <= 2e6
    assert_trained_with(SHIPPED_GRID_MODEL_PATH, "experiment=shipped_grid")
