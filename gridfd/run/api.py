"""The Python equivalents of `python -m gridfd.run`: `run_experiment` and `compose_job`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
lazy import pandas as pd

from gridfd.errors import InputError
from gridfd.run.arguments import MULTIRUN_FLAGS, adapt_arguments, quote_path_override, quote_value
from gridfd.run.errors import convert_user_errors
from gridfd.run.hydra_internals import start_application
from gridfd.run.job_builder import JobRequest, build_job, initialize_hydra
from gridfd.run.job_runner import JobOutcome
from gridfd.run.sweep import SweepRunner
from gridfd.utils.process import freeze_objects
from gridfd.utils.type_checks import check_optional_paths, check_type
lazy from gridfd.training.jobs import TrainingJob


@dataclass(frozen=True)
class ExperimentResults:
    """The results of `run_experiment`.

    Attributes:
        jobs: the `overrides`, `directory`, `metrics` and `error` of each job, in the order of the sweep.
            `metrics` is None for a job that failed, and `error` is None for one that succeeded.
        study_files: the pages and figures that the experiment's studies wrote.
    """

    jobs: list[JobOutcome]
    study_files: list[Path]

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per job: a column for each override, `directory`, `error`, and each metric."""
        parser = OverridesParser.create()
        rows = []
        for job in self.jobs:
            overrides = parser.parse_overrides(list(job.overrides))
            row = {override.key_or_group: override.value() for override in overrides}
            rows.append({**row, "directory": job.directory, "error": job.error, **(job.metrics or {})})
        return pd.DataFrame(rows)


def run_experiment(
    *overrides: str, multirun: bool = False, config_dir: str | os.PathLike[str] | None = None
) -> ExperimentResults:
    """Run one job or a sweep, as `python -m gridfd.run` does. Finished jobs are skipped, others resume.

    Calls from several threads run one at a time. For parallel jobs, use `"hydra/launcher=joblib"`.

    Args:
        *overrides: command-line overrides, such as `"learner=cnn"` or `"seed=0,1,2"`.
        multirun: the flag `-m`, which is also accepted among `overrides`.
            It is implied if an override has several values, so it is needed only to
            run a whole study, or to send a single job to a launcher.
        config_dir: a directory with further configs, as with `--config-dir`.

    Returns:
        The outcome of each job. If only some jobs fail, they are returned with their `error`.

    Raises:
        InputError: an override is invalid, or every job failed because of its settings or input files.
        RuntimeError: every job failed, and one with an unexpected exception. The message has its traceback.
    """
    _check_override_types(overrides)
    check_optional_paths(config_dir=config_dir)
    multirun = multirun or any(flag in overrides for flag in MULTIRUN_FLAGS)
    arguments = adapt_arguments([line for line in overrides if line not in MULTIRUN_FLAGS])
    if config_dir is not None:
        if not Path(config_dir).is_dir():
            raise InputError(f"config_dir: {config_dir} is not a directory")
        arguments.append(f"hydra.searchpath=[{quote_value(f'file://{Path(config_dir).resolve()}')}]")
    runner = SweepRunner()
    with initialize_hydra(), freeze_objects():
        runner.execute(partial(_start_hydra, multirun=multirun), arguments)
    jobs = [job.outcome._replace(overrides=job.overrides) for job in runner.jobs]
    if all(job.error for job in jobs):
        failure = max(jobs, key=lambda job: job.is_bug)
        if failure.is_bug:
            raise RuntimeError(f"{failure.error}\n\n{failure.traceback}")
        raise InputError(failure.error)
    return ExperimentResults(jobs, [path for _, paths in runner.study_outputs for path in paths])


def _start_hydra(runner: SweepRunner, arguments: list[str], *, multirun: bool) -> None:
    loader = GlobalHydra.instance().config_loader()
    overrides = OverridesParser.create(config_loader=loader).parse_overrides(arguments)
    is_sweep = multirun or any(override.is_sweep_override() for override in overrides)
    # A config can ask for a sweep too, as `experiment=tune` does.
    is_sweep = is_sweep or hydra.compose("config", arguments, True).hydra.mode == RunMode.MULTIRUN
    start_application(runner, arguments, is_sweep=is_sweep)


def compose_job(*overrides: str) -> TrainingJob:
    """Build one job without running it.

    Args:
        *overrides: command-line overrides, such as `"fusion=concat"`.

    Returns:
        The job. Its `run()` returns its directory and its metrics, and its attributes, such as `dataset`,
        `fusion` and `learner`, are plain objects that do not need Hydra.

    Raises:
        InputError: an override is malformed, or has an unknown key or an invalid value.
    """
    _check_override_types(overrides)
    with initialize_hydra(), convert_user_errors(overrides):
        config = hydra.compose("config", list(map(quote_path_override, overrides)), return_hydra_config=True)
        return build_job(JobRequest.from_config(config))


def _check_override_types(overrides: Sequence[object]) -> None:
    for index, override in enumerate(overrides):
        check_type(f"overrides[{index}]", override, str, "a 'key=value' string")
