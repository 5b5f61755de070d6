"""Job configs as flat `key=value` settings, and the keys that vary among jobs."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Any

from gridfd.report.jobs import StoredJob
from gridfd.utils.class_registry import get_class_name
from gridfd.utils.results import OUTPUT_CONFIG_KEYS

type FlatSettings = dict[str, str]  # as on the command line, without null values

CONFIG_GROUPS = ("dataset", "protocol", "fusion", "learner", "agent")
DATA_SEED_KEY = "dataset.seed"
SAME_AS_SEED = "seed"  # the value of DATA_SEED_KEY if it follows the job's seed

_DEVICE_KEYS = ("accelerator", "devices", "num_nodes", "strategy", "_target_", "_partial_")
_IGNORED_KEYS = {"seed", "seeds", *OUTPUT_CONFIG_KEYS, *(f"trainer.{key}" for key in _DEVICE_KEYS)}
_PROBLEM_KEYS = ("dataset", "protocol", "dataset.task")  # the defaults of every group can depend on these
_TRAINING_KEYS = ("protocol.steps_per_epoch", "protocol.tasks_per_step")  # no effect on the test tasks
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")
_LONG_DECIMAL = re.compile(r"-?\d+\.\d{7,}(e[-+]\d+)?")


def format_value(value: Any) -> str:
    """Format a config value canonically, so that equal values such as 1 and 1.0 give equal strings."""
    if isinstance(value, list):
        return f"[{','.join(map(format_value, value))}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def round_value(value: str) -> str:
    """Round a long decimal, as a hyperparameter search draws them, to four significant digits."""
    return f"{float(value):.4g}" if _LONG_DECIMAL.fullmatch(value) else value


def parse_number(value: str) -> float:
    """Return a setting's value as a number, or infinity for text, which thus sorts after all numbers."""
    return float(value) if _NUMBER.fullmatch(value) else inf


def get_value_order(value: str) -> tuple[float, str]:
    """Return the sort key of a setting's value: numbers ascending, then text alphabetically."""
    return parse_number(value), value


def list_keys(all_settings: Iterable[FlatSettings]) -> list[str]:
    """Return the keys that occur in any of the settings, sorted by config group and then alphabetically."""
    return sorted(set().union(*all_settings), key=_get_key_order)


def _get_key_order(key: str) -> tuple[int, str]:
    group = key.partition(".")[0]
    return CONFIG_GROUPS.index(group) if group in CONFIG_GROUPS else len(CONFIG_GROUPS), key


def is_setup_key(key: str) -> bool:
    """Return whether `key` determines the test tasks, so that jobs which differ in it cannot be paired."""
    return key.partition(".")[0] in ("dataset", "protocol") and key not in _TRAINING_KEYS


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> FlatSettings:
    """Return the settings that distinguish variants, by dotted key.

    Args:
        config: a job's config, or a node of it.
        prefix: the dotted path of that node, with a trailing dot.
    """
    settings: FlatSettings = {}
    for name, value in config.items():
        key = f"{prefix}{name}"
        # A job that scores a checkpoint does not train.
        if value is None or key in _IGNORED_KEYS or (key == "trainer" and config.get("checkpoint")):
            continue
        if isinstance(value, dict):
            settings |= flatten_config(value, f"{key}.")
        else:
            settings[key] = format_value(value)
    return settings


def mark_data_seed(settings: FlatSettings, seed: int | None) -> FlatSettings:
    """Return `settings` with `dataset.seed` replaced by SAME_AS_SEED if it equals the job's seed.

    Args:
        settings: a job's settings. Those of a failed job can be unresolved.
        seed: that job's seed.
    """
    if settings.get(DATA_SEED_KEY) in (str(seed), "${seed}"):
        return settings | {DATA_SEED_KEY: SAME_AS_SEED}
    return settings


def collect_settings(jobs: Sequence[StoredJob]) -> dict[StoredJob, FlatSettings]:
    """Return each job's settings, including its choice for each config group.

    A result without recorded choices takes the choice of another job with that class, or the class name.
    """
    settings_by_job = {job: flatten_config(job.result.config) for job in jobs}
    choice_by_class = {}
    for job, settings in settings_by_job.items():
        for group, choice in job.result.origin.choices.items():
            choice_by_class[settings.get(f"{group}._target_")] = choice
    for job, settings in settings_by_job.items():
        for group in CONFIG_GROUPS:
            if target := settings.get(f"{group}._target_"):
                fallback = choice_by_class.get(target, get_class_name(target))
                settings[group] = job.result.origin.choices.get(group, fallback)
    return settings_by_job


def find_varying_keys(all_settings: Sequence[FlatSettings], *, skip_unknown: bool = False) -> list[str]:
    """Return the sorted keys whose values differ for a reason other than the choice of a config group.

    Args:
        all_settings: the settings of each job or variant.
        skip_unknown: whether a missing or unresolved value is ignored, instead of counting as different.
    """
    return [key for key in list_keys(all_settings) if _is_varying(key, all_settings, skip_unknown)]


def _is_varying(key: str, all_settings: Sequence[FlatSettings], skip_unknown: bool) -> bool:
    group = key.partition(".")[0] if "." in key else ""
    context_keys = {group, *_PROBLEM_KEYS} - {key} if group in CONFIG_GROUPS else ()
    value_by_context: dict[tuple, str | None] = {}
    for settings in all_settings:
        value = settings.get(key)
        is_unknown = value is None or "${" in value
        if (skip_unknown and is_unknown) or (group == "trainer" and "checkpoint" in settings):
            continue
        context = tuple(map(settings.get, context_keys))
        if value_by_context.setdefault(context, value) != value:
            return True
    return False
