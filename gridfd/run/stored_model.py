"""`checkpoint=PATH`: the job has the settings of a stored model, except those on the command line."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import hydra

from gridfd.diagnosis.checkpoint import NEWER_VERSION_HINT, build_from_settings, open_checkpoint
from gridfd.errors import InputError
from gridfd.run.arguments import get_override_key
from gridfd.utils.class_registry import GRIDFD_PREFIXES, get_class_name, get_import_path, is_class_key
from gridfd.utils.results import MODEL_FILE

_EVALUATION_GROUPS = ("dataset", "protocol")  # the command line may replace these
_GROUPS = ("fusion", "learner", "agent", *_EVALUATION_GROUPS)
_STORED_KEYS = ("seed", "seeds", *_GROUPS)


def apply_stored_model(
    composed: dict[str, Any], overrides: Sequence[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Merge the settings of the model that `checkpoint` names into a job's config.

    The file can name only a built-in class, or one that the command line names too. Its values never pass
    through Hydra, which would call any `_target_` in them.

    Args:
        composed: the config that Hydra composed.
        overrides: the command line.

    Returns:
        The merged config, and the object of each config group that comes from the file.
    """
    path = Path(str(composed["checkpoint"]))
    if path.is_dir():
        path /= MODEL_FILE
    stored = open_checkpoint(path, _read_settings)
    keys = list(map(get_override_key, overrides))
    config = {key: value for key, value in composed.items() if key not in _STORED_KEYS}
    config |= stored | {"checkpoint": str(path)}
    stored_groups = []
    for group in _GROUPS:
        if _is_group_replaced(path, group, stored, composed, keys):
            config[group] = dict(composed[group])
        elif group in stored:
            stored_groups.append(group)
    # A model reads one encoding, and the stored seed gives the test split that it was not trained on.
    for key in {"encoding", "seed"} & stored["dataset"].keys() & config["dataset"].keys():
        config["dataset"][key] = composed["seed"] if key == "seed" and key in keys else stored["dataset"][key]
    for key in keys:
        if key not in _GROUPS and key.partition(".")[0] in stored:
            _copy_value(key, composed, config)
    components = {}
    for group in stored_groups:
        component_class = hydra.utils.get_class(get_import_path(config[group]["_target_"]))
        components[group] = build_from_settings(component_class, group, config[group])
    return config, components


def _is_group_replaced(
    path: Path, group: str, stored: dict[str, Any], composed: dict[str, Any], keys: list[str]
) -> bool:
    """Return whether the command line replaces a stored group. Reject a group that cannot be used."""
    if group not in stored:
        if group in keys:
            raise InputError(f"{path}: the model was trained with no {group}; omit {group}=")
        return False
    target = stored[group]["_target_"]
    is_same_class = target == (composed.get(group) or {}).get("_target_")
    if group in _EVALUATION_GROUPS and (group in keys or (is_same_class and "experiment" in keys)):
        return True
    if not is_same_class and group in keys:
        raise InputError(f"{path}: the model's {group} is {get_class_name(target)}; omit {group}=")
    if not is_same_class and not is_class_key(target, group):
        hint = NEWER_VERSION_HINT if target.startswith(GRIDFD_PREFIXES) else f"; choose it with {group}="
        raise InputError(f"{path}: the model's {group} is {target!r}{hint}")
    return False


def _read_settings(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Return the stored settings. Malformed ones raise here, so that the file is reported as damaged."""
    settings = {key: value for key, value in checkpoint["config"].items() if key in _STORED_KEYS}
    settings = json.loads(json.dumps(settings))
    for group in {"dataset", *settings}.intersection(_GROUPS):
        settings[group]["_target_"] = str(settings[group]["_target_"])
    return settings


def _copy_value(dotted_key: str, source: dict[str, Any], destination: dict[str, Any]) -> None:
    name, _, subkey = dotted_key.partition(".")
    # A key that the command line deletes keeps its stored value.
    with suppress(KeyError):
        if subkey and isinstance(source[name], dict) and isinstance(destination.get(name), dict):
            _copy_value(subkey, source[name], destination[name])
        else:
            destination[name] = source[name]
