"""Stable keys of gridfd's classes, which replace their import paths in stored files.

A key has the form `gridfd:GROUP/NAME` and never changes. A user's class keeps its import path.
"""

from collections.abc import Callable
from typing import Any

GRIDFD_PREFIXES = ("gridfd:", "gridfd.")  # of a key, and of an import path

# Every `_target_` in conf/, spelt as it is there. When a class moves, only its path changes.
CLASS_PATHS = {
    "gridfd:agent/bayes": "gridfd.awareness.agents.Bayes",
    "gridfd:agent/dqn": "gridfd.awareness.agents.dqn.Dqn",
    "gridfd:agent/maac": "gridfd.awareness.agents.maac.Maac",
    "gridfd:dataset/alarms": "gridfd.diagnosis.datasets.alarm_logs.AlarmLogDataset",
    "gridfd:dataset/comms": "gridfd.diagnosis.datasets.CommsDataset",
    "gridfd:dataset/coupled": "gridfd.diagnosis.datasets.CoupledDataset",
    "gridfd:dataset/grid": "gridfd.diagnosis.datasets.GridDataset",
    "gridfd:dataset/records": "gridfd.diagnosis.datasets.records.RecordsDataset",
    "gridfd:dataset/sensing": "gridfd.awareness.game.Sensing",
    "gridfd:dataset/table": "gridfd.diagnosis.datasets.table.TableDataset",
    "gridfd:dataset/trace": "gridfd.awareness.envs.trace.Trace",
    "gridfd:fusion/all_readings": "gridfd.awareness.fusion.AllReadings",
    "gridfd:fusion/concat": "gridfd.fusion.Concat",
    "gridfd:fusion/cp": "gridfd.fusion.CpFusion",
    "gridfd:fusion/cp_window": "gridfd.awareness.fusion.CpWindow",
    "gridfd:fusion/linear": "gridfd.fusion.Interpolation",
    "gridfd:fusion/mean_reading": "gridfd.awareness.fusion.MeanReading",
    "gridfd:fusion/none": "gridfd.fusion.NoFusion",
    "gridfd:fusion/own_readings": "gridfd.awareness.fusion.OwnReadings",
    "gridfd:fusion/paper": "gridfd.fusion.PaperFusion",
    "gridfd:fusion/tensor": "gridfd.fusion.TensorFusion",
    "gridfd:fusion/tucker_window": "gridfd.awareness.fusion.TuckerWindow",
    "gridfd:learner/boosting": "gridfd.diagnosis.learners.boosting.BoostingLearner",
    "gridfd:learner/cnn": "gridfd.diagnosis.learners.Cnn",
    "gridfd:learner/maml": "gridfd.diagnosis.learners.Maml",
    "gridfd:learner/protonet": "gridfd.diagnosis.learners.prototypes.Protonet",
    "gridfd:learner/rule": "gridfd.diagnosis.learners.rule.RuleLearner",
    "gridfd:logger/csv": "gridfd.training.loggers.base.JobLogger",
    "gridfd:logger/wandb": "gridfd.training.loggers.wandb_logger.WandbJobLogger",
    "gridfd:protocol/nway": "gridfd.diagnosis.episodes.NWayProtocol",
    "gridfd:protocol/site": "gridfd.diagnosis.episodes.SiteProtocol",
    "gridfd:trainer/lightning": "pytorch_lightning.Trainer",
}

# The import paths in files of format version 1. This table never changes.
VERSION_1_KEYS = {
    "gridfd.awareness.agents.Bayes": "gridfd:agent/bayes",
    "gridfd.awareness.dqn.Dqn": "gridfd:agent/dqn",
    "gridfd.awareness.maac.Maac": "gridfd:agent/maac",
    "gridfd.diagnosis.alarm_logs.AlarmLogs": "gridfd:dataset/alarms",
    "gridfd.diagnosis.datasets.Comms": "gridfd:dataset/comms",
    "gridfd.diagnosis.datasets.Coupled": "gridfd:dataset/coupled",
    "gridfd.diagnosis.datasets.Grid": "gridfd:dataset/grid",
    "gridfd.diagnosis.records.Records": "gridfd:dataset/records",
    "gridfd.awareness.game.Sensing": "gridfd:dataset/sensing",
    "gridfd.diagnosis.table.Table": "gridfd:dataset/table",
    "gridfd.awareness.trace.Trace": "gridfd:dataset/trace",
    "gridfd.awareness.fusion.AllReadings": "gridfd:fusion/all_readings",
    "gridfd.fusion.Concat": "gridfd:fusion/concat",
    "gridfd.fusion.CpFusion": "gridfd:fusion/cp",
    "gridfd.awareness.fusion.CpWindow": "gridfd:fusion/cp_window",
    "gridfd.fusion.Interpolation": "gridfd:fusion/linear",
    "gridfd.awareness.fusion.MeanReading": "gridfd:fusion/mean_reading",
    "gridfd.fusion.NoFusion": "gridfd:fusion/none",
    "gridfd.awareness.fusion.OwnReadings": "gridfd:fusion/own_readings",
    "gridfd.fusion.PaperFusion": "gridfd:fusion/paper",
    "gridfd.fusion.TensorFusion": "gridfd:fusion/tensor",
    "gridfd.awareness.fusion.TuckerWindow": "gridfd:fusion/tucker_window",
    "gridfd.diagnosis.boosting.Boosting": "gridfd:learner/boosting",
    "gridfd.diagnosis.learners.Cnn": "gridfd:learner/cnn",
    "gridfd.diagnosis.learners.Maml": "gridfd:learner/maml",
    "gridfd.diagnosis.prototypes.Protonet": "gridfd:learner/protonet",
    "gridfd.diagnosis.rule.Rule": "gridfd:learner/rule",
    "gridfd.report.tracking.Tracker": "gridfd:logger/csv",
    "gridfd.report.wandb_run.WandbTracker": "gridfd:logger/wandb",
    "gridfd.diagnosis.episodes.NWayProtocol": "gridfd:protocol/nway",
    "gridfd.diagnosis.episodes.SiteProtocol": "gridfd:protocol/site",
}
_KEYS_BY_PATH = VERSION_1_KEYS | {path: key for key, path in CLASS_PATHS.items()}


def get_class_key(target: str) -> str:
    """Return the key for a current or version 1 import path. Any other `target` is returned unchanged."""
    return _KEYS_BY_PATH.get(target, target)


def get_import_path(target: str) -> str:
    """Return the current path for a key or a version 1 path. Any other `target` is returned unchanged."""
    return CLASS_PATHS.get(get_class_key(target), target)


def get_class_name(target: str) -> str:
    """Return the unqualified class name for a key or an import path, for display."""
    return get_import_path(target).rpartition(".")[2]


def is_class_key(target: str, group: str) -> bool:
    """Return whether a stored file may name `target`. Without this check, a file could import any module.

    Args:
        target: the value of a `_target_`.
        group: the config group in which it occurs, such as "learner".
    """
    return target in CLASS_PATHS and target.startswith(f"gridfd:{group}/")


def to_stable_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `config` with keys for gridfd's classes. This also migrates a config of version 1."""
    return _map_targets(config, get_class_key)


def to_import_paths(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `config` with the current import paths of gridfd's classes, for Hydra."""
    return _map_targets(config, get_import_path)


def _map_targets(node: Any, convert: Callable[[str], str]) -> Any:
    if isinstance(node, list):
        return [_map_targets(child, convert) for child in node]
    if not isinstance(node, dict):
        return node
    converted = {name: _map_targets(child, convert) for name, child in node.items()}
    if isinstance(node.get("_target_"), str):
        converted["_target_"] = convert(node["_target_"])
    return converted
