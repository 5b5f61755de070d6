"""Expansion of an experiment that declares a study into its jobs, and the study's report."""

import itertools
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from gridfd.errors import InputError
from gridfd.run.arguments import get_override_key, get_override_value, unquote_path_override
from gridfd.run.job_runner import JobOutcome
lazy from gridfd.report.studies.analysis import StudyJob
lazy from gridfd.report.studies.declaration import StudyDeclaration
lazy from gridfd.report.studies.document import StudyOutput, write_study
lazy from gridfd.utils.results import OUTPUT_CONFIG_KEYS

STUDY_KEY = "_study"


class PlannedJob(NamedTuple):
    """One job of an experiment."""

    overrides: list[str]
    case: str
    replaced: str  # the overrides by which the command line has changed the case


class ExperimentPlan:
    """The jobs of one choice of `experiment`. It is a study if its config has the key `_study`.

    Args:
        name: the choice.
        config: the sweep's config, composed with that choice.
        overrides: the command line, with that choice alone.
        parser: parses overrides, and expands `glob`.
    """

    def __init__(
        self, name: str, config: DictConfig, overrides: Sequence[str], parser: OverridesParser
    ) -> None:
        self.name = name
        self.is_study = STUDY_KEY in config
        self._overrides = overrides
        self._parser = parser
        params = _format_overrides(config.hydra.sweeper.get("params"), "hydra.sweeper.params")
        cases = OmegaConf.select(config, f"{STUDY_KEY}.cases") or {"": {}}
        if not isinstance(cases, Mapping):
            raise InputError(f"{STUDY_KEY}.cases must map each case's name to its overrides, not {cases}")
        self.jobs: list[PlannedJob] = []
        for case, node in cases.items():
            case_lines = _format_overrides(node, f"{STUDY_KEY}.cases.{case}")
            self.jobs += self._plan_case(str(case), case_lines, params)

    def _expand_override(self, line: str) -> list[str]:
        """Return one override for each value that `line` sweeps over."""
        override = self._parser.parse_override(line)
        if not override.is_sweep_override():
            return [f"{override.get_key_element()}={override.get_value_element_as_str()}"]
        if not override.is_discrete_sweep():
            raise InputError(f"{line}: a study needs a list of values, not a continuous interval")
        return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]

    def _plan_case(self, case: str, case_lines: list[str], params: list[str]) -> Iterable[PlannedJob]:
        """The command line takes precedence over the case, and the case over the sweeper's params."""
        command_keys = set(map(get_override_key, self._overrides))
        case_values = {get_override_key(line): self._expand_override(line) for line in case_lines}
        lines_by_key = {get_override_key(line): line for line in [*params, *case_lines, *self._overrides]}
        jobs = {}
        for lines in itertools.product(*map(self._expand_override, lines_by_key.values())):
            job = dict(zip(lines_by_key, lines, strict=True))
            replaced = {key: line for key, line in job.items() if line not in case_values.get(key, [line])}
            # A case's `fusion.rank` does not apply once the command line has replaced its `fusion`.
            stale_prefixes = tuple(f"{key}." for key in replaced)
            overrides = [job[key] for key in job if key in command_keys or not key.startswith(stale_prefixes)]
            jobs[tuple(overrides)] = PlannedJob(overrides, case, " ".join(replaced.values()))
        return jobs.values()

    def read_declaration(self, job_config: DictConfig) -> None:
        """Validate the study's declaration in the config of its first job, before any job runs."""
        fields = cast(dict[str, Any], OmegaConf.to_container(job_config[STUDY_KEY], resolve=True))
        fields.pop("cases", None)
        try:
            self.declaration = StudyDeclaration(**fields)
        except InputError as error:
            raise InputError(f"{STUDY_KEY}.{error}") from None
        self._path_stem = Path(job_config.output_dir) / "studies" / self.name.replace("/", "_")

    def write_report(self, outcomes: Sequence[JobOutcome]) -> StudyOutput:
        """Write the study's page and figure from the `outcomes` of `jobs`, in the same order."""
        study_jobs = []
        for job, outcome in zip(self.jobs, outcomes, strict=True):
            values = {get_override_key(line): get_override_value(line) for line in job.overrides}
            study_jobs.append(StudyJob(job.case, job.replaced, values, outcome.directory, outcome.error))
        command = ["python", "-m", "gridfd.run"]
        for line in self._overrides:
            if get_override_key(line).partition(".")[0] not in OUTPUT_CONFIG_KEYS:
                command.append(unquote_path_override(line))
        return write_study(self.declaration, study_jobs, shlex.join([*command, "-m"]), self._path_stem)


def _format_overrides(node: Any, node_key: str) -> list[str]:
    node = node or {}
    if not isinstance(node, Mapping) or any(isinstance(value, Mapping) for value in node.values()):
        raise InputError(f"{node_key}: write its overrides as dotted.key: value, not {node}")
    return [f"{key}={'null' if value is None else value}" for key, value in node.items()]


def plan_studies(config: DictConfig, overrides: Sequence[str], loader: ConfigLoader) -> list[ExperimentPlan]:
    """Return a plan for each experiment on the command line, or an empty list if none is a study.

    Args:
        config: the sweep's config.
        overrides: the command line.
        loader: Hydra's config loader.
    """
    experiment_lines = [line for line in overrides if get_override_key(line) == "experiment"]
    if not experiment_lines:
        return []
    parser = OverridesParser.create(config_loader=loader)
    choice = parser.parse_override(experiment_lines[-1])
    if not choice.is_sweep_override():
        name = get_override_value(experiment_lines[-1])
        return [ExperimentPlan(name, config, overrides, parser)] if STUDY_KEY in config else []
    other_lines = [line for line in overrides if line not in experiment_lines]
    plans = []
    for name in choice.sweep_string_iterator():
        experiment_config = loader.load_sweep_config(config, [f"experiment={name}"])
        plans.append(ExperimentPlan(name, experiment_config, [f"experiment={name}", *other_lines], parser))
    return plans if any(plan.is_study for plan in plans) else []
