"""One-line messages for the errors of Hydra and OmegaConf."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gridfd.errors import InputError, format_error
from gridfd.run.arguments import CONF_DIR, is_group_choice
lazy from gridfd.utils.settings import walk_config

# The errors that a user's input or machine can cause. Any other is a bug, and its traceback is shown.
USER_ERRORS = (InputError, HydraException, OmegaConfBaseException, OSError)

_MIN_KEY_SIMILARITY = 0.7  # difflib's ratio, above which a known key is suggested for an unknown one


@contextmanager
def convert_user_errors(arguments: Sequence[str]) -> Iterator[None]:
    """Convert the errors that the command-line `arguments` cause to a one-line `InputError`."""
    try:
        yield
    except USER_ERRORS as error:
        raise InputError(describe_error(error)) from error
    except ValueError as error:
        # Hydra raises this for `learner=null`, without the name of the group.
        if "Config group override" not in str(error):
            raise
        choices = " ".join(filter(is_group_choice, arguments))
        raise InputError(f"a config group needs one of its choices, by name; check {choices}") from error


def describe_error(error: BaseException) -> str:
    """Return a one-line message for any exception, without Hydra's additional lines of advice."""
    if not isinstance(error, HydraException | OmegaConfBaseException):
        return format_error(error)
    if isinstance(error, MissingConfigException) and error.missing_cfg_file == "hydra/sweeper/optuna":
        return "hydra/sweeper=optuna is not installed; run pip install '.[tune]' in gridfd's directory"
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, choice = error.missing_cfg_file.rpartition("/")
        return f"{group}: there is no {choice!r}; choose from {', '.join(error.options)}"
    if isinstance(error, OverrideParseException):
        return f"{error.override}: write key=value, or \"key='value'\" for spaces and special characters"
    message = str(error).strip().partition("\n")[0]
    if "${trainer.devices}" in message:
        return "trainer.devices: on Slurm it must be a number, the count of devices on each node"
    if match := re.match(r"Could not override '(.+?)'", message):
        return _describe_unknown_key(match[1])
    return f"{message}; add -m to sweep over them" if message.startswith("Ambiguous value") else message


def _describe_unknown_key(key: str) -> str:
    known_keys = {path.name for path in CONF_DIR.iterdir() if path.is_dir()}
    for path in CONF_DIR.rglob("*.yaml"):
        is_global = path.parent == CONF_DIR or path.read_text().startswith("# @package _global_")
        prefix = "" if is_global else f"{path.parent.name}."
        known_keys.update(dict(walk_config(OmegaConf.to_container(OmegaConf.load(path)), prefix)))
    if key in known_keys:
        # The top-level keys that only some jobs have come from the dataset's file.
        group = key.partition(".")[0] if "." in key else "dataset"
        return f"{key}: the chosen {group} has no such setting"
    if matches := get_close_matches(key, known_keys, n=1, cutoff=_MIN_KEY_SIMILARITY):
        return f"{key}: there is no such setting; did you mean {matches[0]}?"
    return f"{key}: there is no such setting"
