"""Fast composition of the configs of a sweep's jobs."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gridfd.run.job_builder import JobRequest


class JobComposer:
    """A proxy for Hydra's config loader, which takes much longer to compose a job than it takes to skip one.

    Hydra composes the files once for each choice of config groups. Values are then set in a copy.

    Args:
        loader: Hydra's config loader.
        sweep_config: the config of the whole sweep.
        sweep_name: the name that each job records.
    """

    def __init__(self, loader: ConfigLoader, sweep_config: DictConfig, sweep_name: str) -> None:
        self._loader = loader
        self._sweep_config = sweep_config
        self._sweep_name = sweep_name
        self._parse_override = cache(OverridesParser.create().parse_override)
        self._compose_base = cache(self._compose_with_hydra)
        self._list_choices = cache(self._list_group_options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> None:
        """Skip the sweeper's validation. `SweepRunner` composes a whole batch before it launches a job."""

    def compose_request(self, overrides: Sequence[str]) -> JobRequest:
        """Return the job that Hydra would compose for `overrides`, or raise Hydra's error."""
        with suppress(HydraException, OmegaConfBaseException):
            return self._compose_from_base(overrides)
        return self._compose_with_hydra(*overrides)

    def _compose_from_base(self, overrides: Sequence[str]) -> JobRequest:
        assignments = [line for line in overrides if self._is_assignment(self._parse_override(line))]
        base = self._compose_base(*(line for line in overrides if line not in assignments))
        config = copy.deepcopy(base.config)
        for override in map(self._parse_override, assignments):
            key = override.key_or_group
            if override.is_add() and OmegaConf.select(config, key) is not None:
                raise HydraException(f"{override.input_line}: the key exists")
            is_new_key = override.is_add() or override.is_force_add()
            OmegaConf.update(config, key, override.value(), force_add=is_new_key)
        return base._replace(config=config, overrides=list(overrides))

    def _compose_with_hydra(self, *overrides: str) -> JobRequest:
        config = self._loader.load_sweep_config(self._sweep_config, list(overrides))
        return JobRequest.from_config(config, self._sweep_name)

    def _is_assignment(self, override: Override) -> bool:
        if override.is_delete() or override.package is not None:
            return False
        return isinstance(override.value(), dict) or not self._list_choices(override.key_or_group)

    def _list_group_options(self, group: str) -> list[str]:
        # The primary config and the `hydra` overrides can extend the search path.
        config_name = self._sweep_config.hydra.job.config_name
        overrides = list(self._sweep_config.hydra.overrides.hydra)
        return self._loader.get_group_options(group, config_name=config_name, overrides=overrides)
