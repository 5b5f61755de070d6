"""Conversion of a composed config to a job of validated objects."""

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import InstantiationException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf, open_dict

from gridfd.errors import InputError
from gridfd.run.arguments import CONF_DIR
from gridfd.utils.class_registry import get_class_name, get_import_path, to_import_paths, to_stable_keys
from gridfd.utils.process import import_without_gc, install_progress_lock
lazy from gridfd.run.stored_model import apply_stored_model
lazy from gridfd.training.jobs import AwarenessJob, DiagnosisJob, TrainingJob
lazy from gridfd.training.jobs.directory import JobDirectory
lazy from gridfd.utils.results import JobOrigin
lazy from gridfd.utils.settings import walk_config

TITLE_GROUPS = ("dataset", "fusion", "learner", "agent")  # their choices are in the name of a job's directory

_HYDRA_LOCK = threading.RLock()  # Hydra's state is global to the process


class JobRequest(NamedTuple):
    """One job as Hydra composed it, without the `hydra` node."""

    config: DictConfig
    overrides: Sequence[str]
    choices: dict[str, str]
    sweep_name: str = ""

    @classmethod
    def from_config(cls, config: DictConfig, sweep_name: str = "", hydra_node: Any = None) -> JobRequest:
        """Create the request for a composed config.

        Args:
            config: the job's config.
            sweep_name: the name of its sweep.
            hydra_node: its `hydra` node. By default, that node is removed from `config`.
        """
        hydra_node = hydra_node or config.hydra
        all_choices = hydra_node.runtime.choices
        choices = {group: all_choices[group] for group in TITLE_GROUPS if all_choices.get(group)}
        request = cls(config, list(hydra_node.overrides.task), choices, sweep_name)
        with open_dict(config):
            config.pop("hydra", None)
        return request

    def to_dict(self, *, resolve: bool = True) -> dict[str, Any]:
        """Return the config in plain values, with stable class keys. `resolve` expands interpolations."""
        values = cast(dict[str, Any], OmegaConf.to_container(self.config, resolve=resolve))
        if values["checkpoint"] is None:
            del values["checkpoint"]
        # A key that starts with an underscore only holds values for interpolations.
        return to_stable_keys({key: value for key, value in values.items() if not key.startswith("_")})


def import_jobs() -> None:
    """Import torch and Lightning. This is done late, so that --help and config errors are fast."""
    import_without_gc("gridfd.training.jobs")
    install_progress_lock()


@contextmanager
def initialize_hydra() -> Iterator[None]:
    """Make Hydra's compose API read gridfd's configs, and restore the caller's Hydra state afterwards."""
    with _HYDRA_LOCK, ExitStack() as stack:
        stack.callback(GlobalHydra.set_instance, copy.copy(GlobalHydra.instance()))
        stack.callback(VersionBase.set_instance, copy.copy(VersionBase.instance()))
        GlobalHydra.instance().clear()
        hydra.initialize_config_dir(str(CONF_DIR), version_base="1.3")
        yield


def build_job(request: JobRequest) -> TrainingJob:
    """Instantiate and validate the objects of a job. An invalid setting raises `InputError`."""
    # A group of the wrong job type would otherwise be reported as a failed interpolation.
    unresolved_config = request.to_dict(resolve=False)
    if "checkpoint" not in unresolved_config:
        _get_job_class(unresolved_config)
    config = request.to_dict()
    choices = request.choices
    components: dict[str, Any] = {}
    if "checkpoint" in config:
        config, components = apply_stored_model(config, request.overrides)
        choices = {group: name for group, name in choices.items() if f"{group}={name}" in request.overrides}
    job_class = _get_job_class(config)
    if missing_keys := sorted(key for key, value in walk_config(config) if value == "???"):
        raise InputError(f"{missing_keys[0]}: a value is needed; add {missing_keys[0]}=... to the command")
    fields = {group: components.get(group) or _instantiate_group(group, config[group]) for group in config}
    origin = JobOrigin(choices=choices, sweep=request.sweep_name)
    return job_class(**{"config": config, "origin": origin, **fields})


def get_rejected_job_directory(request: JobRequest) -> JobDirectory:
    """Return the directory for a job that could not be built, or whose files could not be read."""
    config = request.to_dict()
    origin = JobOrigin(choices=request.choices, sweep=request.sweep_name)
    return JobDirectory(config, origin, _instantiate_group("logger", config["logger"]))


def _instantiate_group(group: str, node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    try:
        return hydra.utils.instantiate(to_import_paths(node), _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__
        message = f"{group}.{cause}" if isinstance(cause, InputError) else f"{group}: {error}"
        raise InputError(message.partition("\n")[0]) from error


def _get_job_class(config: dict[str, Any]) -> type[TrainingJob]:
    """Return the type of job, and reject a component that belongs to the other type."""
    # An experiment may hold settings for an agent without choosing one.
    has_agent = "_target_" in (config.get("agent") or {})
    job_class, other_class = (AwarenessJob, DiagnosisJob) if has_agent else (DiagnosisJob, AwarenessJob)
    needed, chosen = ("a learner", "an agent") if has_agent else ("an agent", "a learner")
    for group in ("learner", "dataset", "fusion", "protocol"):
        if group not in config or group not in other_class.model_fields:
            continue
        if group not in job_class.model_fields:
            raise InputError(f"{group}: a job with an agent takes no {group}; omit agent= or {group}=")
        if _targets_subclass(config[group], other_class.model_fields[group].annotation):
            class_name = get_class_name(config[group]["_target_"])
            raise InputError(f"{group}: {class_name} needs {needed}, and this job has {chosen}")
    return job_class


def _targets_subclass(node: Any, base_class: Any) -> bool:
    try:
        return issubclass(hydra.utils.get_object(get_import_path(node["_target_"])), base_class)
    except ImportError, KeyError, TypeError, ValueError:
        return False  # Instantiation reports the error.
