"""Stable class keys, and the migration from the import paths of format version 1."""

import json
import pkgutil
import re
from pathlib import Path

import pytest
import torch

from gridfd.diagnosis.checkpoint import open_checkpoint
from gridfd.diagnosis.datasets import GridDataset
from gridfd.diagnosis.model import SHIPPED_GRID_MODEL_PATH
from gridfd.run import CONF_DIR, compose_job
from gridfd.utils import class_registry
from gridfd.utils.class_registry import CLASS_PATHS, VERSION_1_KEYS, to_import_paths, to_stable_keys
from gridfd.utils.results import read_result

STORED = Path(__file__).parents[1] / "stored"
USER_LEARNER_PATH = "tests.stored.inputs.user_learner.HalvedLoss"
# Version 1 files that predate `logger=csv` name Lightning's logger. No stored logger is ever instantiated.
LEGACY_LOGGER_PATH = "pytorch_lightning.loggers.CSVLogger"


def get_targets(config):
    return {node["_target_"] for node in config.values() if isinstance(node, dict)}


def test_registry_has_exactly_the_targets_in_conf():
    targets = set()
    for path in CONF_DIR.rglob("*.yaml"):
        targets.update(re.findall(r"_target_: *([\w.]+)", path.read_text()))
    assert sorted(targets) == sorted(CLASS_PATHS.values())


def test_every_key_resolves_to_a_class():
    for key, path in CLASS_PATHS.items():
        assert re.fullmatch(r"gridfd:[a-z]+/[a-z_]+", key)
        assert isinstance(pkgutil.resolve_name(path), type)


def test_every_version_1_path_maps_to_a_current_key():
    assert set(VERSION_1_KEYS.values()) <= CLASS_PATHS.keys()
    assert to_stable_keys({"_target_": "gridfd.diagnosis.rule.Rule"}) == {"_target_": "gridfd:learner/rule"}


def test_conversions_handle_nested_targets_and_keep_user_paths():
    def build_config(target):
        return {"dataset": {"_target_": "lab.Mixture", "sources": [{"_target_": target}], "name": "os.mkdir"}}

    version_1_config = build_config("gridfd.diagnosis.table.Table")
    assert to_stable_keys(version_1_config) == build_config("gridfd:dataset/table")
    assert to_import_paths(version_1_config) == build_config(CLASS_PATHS["gridfd:dataset/table"])
    assert to_stable_keys(to_import_paths(version_1_config)) == build_config("gridfd:dataset/table")
    assert version_1_config == build_config("gridfd.diagnosis.table.Table")


def test_opening_stored_files_migrates_every_gridfd_class():
    model_paths = [*STORED.glob("*/*/model.ckpt"), *SHIPPED_GRID_MODEL_PATH.parent.glob("*.model")]
    configs = [open_checkpoint(path, dict)["config"] for path in model_paths]
    configs += [read_result(path.parent).config for path in STORED.glob("*/*/result.json")]
    targets = set().union(*map(get_targets, configs))
    assert targets - CLASS_PATHS.keys() == {USER_LEARNER_PATH, LEGACY_LOGGER_PATH}


@pytest.mark.usefixtures("stub_figures", "share_cache")
def test_job_stores_version_2_with_keys_and_user_paths(tmp_path):
    overrides = "experiment=smoke", "dataset=grid", "learner=cnn", f"learner._target_={USER_LEARNER_PATH}"
    directory, _ = compose_job(*overrides, f"output_dir={tmp_path}").run()
    checkpoint = torch.load(directory / "model.ckpt", weights_only=True)
    for content in (checkpoint, json.loads((directory / "result.json").read_text())):
        assert content["format_version"] == 2
        assert get_targets(content["config"]) - CLASS_PATHS.keys() == {USER_LEARNER_PATH}


def test_version_1_path_in_user_config_gives_same_job():
    job = compose_job("dataset=grid", "dataset._target_=gridfd.diagnosis.datasets.Grid")
    assert type(job.dataset) is GridDataset
    assert job.get_directory().path == compose_job("dataset=grid").get_directory().path


def test_job_directory_is_independent_of_import_path(monkeypatch):
    expected = compose_job("learner=maml").get_directory().path
    moved_path = "gridfd.diagnosis.learners.maml.Maml"
    monkeypatch.setitem(CLASS_PATHS, "gridfd:learner/maml", moved_path)
    monkeypatch.setitem(class_registry._KEYS_BY_PATH, moved_path, "gridfd:learner/maml")
    assert compose_job("learner=maml", f"learner._target_={moved_path}").get_directory().path == expected
