"""The command line: parse the arguments, run the jobs, and print their table."""

import os
import signal
import sys
from collections.abc import Sequence
from string import Template

import hydra
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from gridfd.errors import SIGNAL_EXIT_OFFSET, InputError, escape_unprintable
from gridfd.run.arguments import CONF_DIR, adapt_arguments, get_override_key
from gridfd.run.job_builder import TITLE_GROUPS, JobRequest, initialize_hydra
from gridfd.run.sweep import SweepJob, SweepRunner
from gridfd.utils.process import override_environment
lazy from gridfd.report.job_summary import format_job_summary

_HELP_GROUPS = sorted([*TITLE_GROUPS, "experiment", "logger", "protocol", "trainer"])


def main() -> int:
    """Run the jobs that the command line describes, print their table, and return the exit code."""
    sys.argv[1:] = adapt_arguments(sys.argv[1:])
    runner = SweepRunner()
    error_message = None
    try:
        runner.execute(_start_hydra, sys.argv[1:])
    except InputError as error:
        error_message = str(error)
    except KeyboardInterrupt:
        return SIGNAL_EXIT_OFFSET + signal.SIGINT
    finally:
        _print_summary(runner, error_message)
    return 1 if error_message or any(job.outcome.error for job in runner.jobs) else 0


def _start_hydra(runner: SweepRunner, arguments: list[str]) -> None:
    flags = [argument for argument in arguments if argument.startswith("-")]
    if flags in (["-h"], ["--help"]):
        _print_help([argument for argument in arguments if argument not in flags])
        return
    # With this variable, Hydra raises its errors instead of printing them.
    with override_environment({"HYDRA_FULL_ERROR": "1"}):
        hydra.main(str(CONF_DIR), "config", version_base="1.3")(runner)()


def _print_help(overrides: list[str]) -> None:
    """Print Hydra's help page. Hydra itself takes most of a second to list all the config groups."""
    with initialize_hydra():
        config = hydra.compose("config", overrides, return_hydra_config=True)
        loader = GlobalHydra.instance().config_loader()
    groups = "".join(f"{group}: {', '.join(loader.get_group_options(group))}\n" for group in _HELP_GROUPS)
    template = Template(config.hydra.help.template)
    job_config = JobRequest.from_config(config).config
    print(template.safe_substitute(APP_CONFIG_GROUPS=groups, CONFIG=OmegaConf.to_yaml(job_config)))


def _print_message(message: str) -> None:
    print(f"gridfd: {escape_unprintable(message)}", file=sys.stderr)


def _print_summary(runner: SweepRunner, error_message: str | None) -> None:
    # The jobs of a sweep often have the same error, which is printed once.
    failures = {job.outcome.error: job.outcome for job in runner.jobs if job.outcome.error}
    for message, outcome in failures.items():
        if outcome.is_bug:
            print(outcome.traceback, end="", file=sys.stderr)
        _print_message(message)
    if error_message:
        _print_message(error_message)
    # Of the processes that torchrun or srun starts, only rank 0 prints the results.
    if os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) != "0":
        return
    if skipped_count := sum(job.outcome.was_skipped for job in runner.jobs):
        _print_message(f"{skipped_count} of {len(runner.jobs)} jobs had finished before, and were skipped")
    table_jobs = [job for job in runner.jobs if not job.is_in_study_report]
    if any(job.has_output for job in table_jobs):
        _print_table(table_jobs, show_best=runner.is_search)
    for text, paths in runner.study_outputs:
        print(text, "", *(escape_unprintable(str(path)) for path in paths), "", sep="\n")


def _print_table(jobs: Sequence[SweepJob], *, show_best: bool) -> None:
    common_overrides = set.intersection(*(set(job.overrides) for job in jobs))
    rows = []
    for job in jobs:
        status = f"failed: {job.outcome.error}" if job.outcome.error else "unfinished"
        rows.append((_format_title(job, common_overrides), job.outcome.metrics or status))
    print(format_job_summary(rows))
    scored_jobs = [job for job in jobs if job.score is not None]
    if show_best and scored_jobs:
        best_job = max(scored_jobs, key=lambda job: job.score or 0)
        print(f"\nBest validation score, {best_job.score:.4f}: {_format_title(best_job, common_overrides)}")


def _format_title(job: SweepJob, common_overrides: set[str]) -> str:
    """Return the job's directory, and the overrides that distinguish it and are not in that name."""
    parts = [line for line in job.overrides if line not in common_overrides]
    path = job.outcome.directory or (job.directory and job.directory.path)
    if path:
        parts = [line for line in parts if get_override_key(line) not in (*TITLE_GROUPS, "seed")]
        parts.insert(0, str(path))
    return escape_unprintable(" ".join(parts))
