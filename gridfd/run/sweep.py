"""The layer between any sweeper and any launcher. It skips finished jobs and recovers from dead workers."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict

from gridfd.errors import INTERRUPTED, InputError
from gridfd.run.arguments import get_sweep_name, remove_first_choices
from gridfd.run.composer import JobComposer
from gridfd.run.errors import USER_ERRORS, convert_user_errors
from gridfd.run.job_builder import JobRequest, build_job, get_rejected_job_directory, import_jobs
from gridfd.run.job_runner import JobOutcome, run_job
from gridfd.run.launchers import LauncherAdapter
from gridfd.run.studies import ExperimentPlan, plan_studies
from gridfd.utils.process import override_log_levels
lazy from gridfd.report.studies.document import StudyOutput
lazy from gridfd.training.jobs.directory import JobDirectory
lazy from gridfd.training.signals import raise_on_signals
lazy from gridfd.utils.results import compute_validation_score

# Optuna logs the creation of its study, and the missing score of each failed job.
_OPTUNA_LOG_LEVELS = dict.fromkeys(["optuna", "hydra_plugins.hydra_optuna_sweeper"], logging.CRITICAL)


class SweepJob:
    """The state of one job, which has the position `index` in its sweep."""

    def __init__(self, overrides: Sequence[str], index: int = 0) -> None:
        self.overrides = overrides
        self.index = index
        self.outcome = JobOutcome()
        self.directory: JobDirectory | None = None
        self.is_in_study_report = False
        self._previous_result_mtime_ns: int | None = None

    @property
    def has_ended(self) -> bool:
        return self.outcome.metrics is not None or self.outcome.error is not None

    @property
    def has_output(self) -> bool:
        return self.outcome.directory is not None and self.outcome.directory.exists()

    @property
    def score(self) -> float | None:
        score = compute_validation_score(self.outcome.metrics or {})
        return None if math.isnan(score) else score

    def prepare_launch(self, request: JobRequest, content_digests: dict[str, str]) -> None:
        """Find the job's directory, and set its outcome if it is invalid or has finished.

        Args:
            request: the composed job.
            content_digests: see `TrainingJob.get_directory`.
        """
        try:
            self.directory = build_job(request).get_directory(content_digests)
        except InputError as error:
            self.outcome = JobOutcome.from_error(error)
            with suppress(*USER_ERRORS):
                self.directory = get_rejected_job_directory(request)
        except Exception:
            # The config may need values that only a launched job has. If not, it fails again there.
            pass
        else:
            result = self.directory.reuse_result()
            self._previous_result_mtime_ns = self.directory.get_result_mtime_ns()
            if result and self.directory.logger.is_job_logged(self.directory.path):
                self.outcome = JobOutcome(self.directory.path, result.metrics, was_skipped=True)

    def read_outcome(self) -> None:
        """Read the outcome from the job's directory, if the launcher has not returned one."""
        directory = self.directory
        if self.has_ended or directory is None or (result := directory.read_result()) is None:
            return
        is_new_result = directory.get_result_mtime_ns() != self._previous_result_mtime_ns
        if directory.read_finished_result():
            self.outcome = JobOutcome(directory.path, result.metrics)
        elif is_new_result and result.error not in (None, INTERRUPTED):
            self.outcome = JobOutcome(directory.path, error=result.error)

    def record_failure(self) -> None:
        """Write the error of a job that could not write it itself, so that the report lists the job."""
        if self.directory is not None and self.outcome.error:
            with suppress(OSError), self.directory.create_lock():
                if not self.directory.read_finished_result():
                    self.directory.begin_attempt()
                    self.directory.record_failure(self.outcome.error, self.outcome.traceback)
                self.outcome = self.outcome._replace(directory=self.directory.path)


class SweepCallback(Callback):
    """Makes the sweeper use gridfd's launcher plugin, which delegates to the `SweepRunner`."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        with open_dict(config.hydra.launcher):
            config.hydra.launcher.wrapped_target = config.hydra.launcher._target_
            config.hydra.launcher._target_ = "hydra_plugins.gridfd_launcher.SweepLauncher"


class SweepRunner:
    """Hydra's task function for a single job, and the sweeper's launcher in a sweep."""

    def __init__(self) -> None:
        self.jobs: list[SweepJob] = []
        self.study_outputs: list[StudyOutput] = []
        self.is_search = False
        self._exit_stack = ExitStack()

    def execute(self, start_hydra: Callable[[SweepRunner, list[str]], None], arguments: list[str]) -> None:
        """Run the jobs of a command line. An error of the whole command raises `InputError`.

        Args:
            start_hydra: starts Hydra with this task function and `arguments`.
            arguments: the result of `adapt_arguments`.
        """
        try:
            with convert_user_errors(arguments), self._exit_stack:
                start_hydra(self, arguments)
        except InputError:
            raise
        except ValueError as error:
            # Optuna raises this for an unsuccessful or invalid search.
            if "No trials are completed" in str(error):
                raise InputError(f"hydra.sweeper: none of {len(self.jobs)} trials has a score") from error
            if self.is_search and not self.jobs:
                raise InputError(f"hydra.sweeper: {error}") from error
            raise

    def __call__(self, config: DictConfig) -> None:
        job = SweepJob(list(HydraConfig.get().overrides.task))
        job.outcome = run_job(config, get_sweep_name(job.overrides))
        self.jobs.append(job)

    def setup(self, context: HydraContext, config: DictConfig) -> None:
        """Create the launcher that the user chose, and plan the studies.

        Args:
            context: the sweeper's context. Its config loader is replaced by a `JobComposer`.
            config: the sweep's config.
        """
        with open_dict(config.hydra.launcher):
            config.hydra.launcher._target_ = config.hydra.launcher.pop("wrapped_target")
        overrides = remove_first_choices(cast(list[str], OmegaConf.to_container(config.hydra.overrides.task)))
        config.hydra.overrides.task = overrides
        self._overrides = overrides
        sweep_name = get_sweep_name(overrides)
        self.is_search = config.hydra.runtime.choices["hydra/sweeper"] != "basic"
        self._exit_stack.enter_context(override_log_levels(_OPTUNA_LOG_LEVELS))
        # The launcher gets a copy of the context, which keeps Hydra's own config loader.
        task_function = partial(run_job, sweep_name=sweep_name)
        launcher = Plugins.instance().instantiate_launcher(replace(context), task_function, config)
        self._launcher = LauncherAdapter(launcher)
        self.plans = [] if self.is_search else plan_studies(config, overrides, context.config_loader)
        self._composer = JobComposer(context.config_loader, config, sweep_name)
        context.config_loader = self._composer  # type: ignore[assignment]

    def launch(self, job_overrides: Sequence[Sequence[str]], first_index: int) -> list[JobReturn]:
        """Run a batch of the sweeper's jobs, and return the validation score of each, or None if it failed.

        Args:
            job_overrides: the overrides of each job.
            first_index: the index of the first of them in the sweep.
        """
        # The sweeper does not know the cases of a study, so the plans replace all its batches.
        if self.plans:
            if first_index == 0:
                self._run_plans(self.plans)
            return []
        job_returns = []
        for job in self._run_requests(self._compose_requests(job_overrides), first_index):
            job_returns.append(JobReturn(job.overrides, status=JobStatus.COMPLETED))
            job_returns[-1].return_value = job.score
        return job_returns

    def _compose_requests(self, job_overrides: Iterable[Sequence[str]]) -> list[JobRequest]:
        requests = list(map(self._composer.compose_request, job_overrides))
        if not requests:
            raise InputError(f"the sweep has no jobs: a range in {self._overrides} is empty")
        return requests

    def _run_plans(self, plans: list[ExperimentPlan]) -> None:
        import_jobs()
        requests = []
        for plan in plans:
            requests += self._compose_requests(job.overrides for job in plan.jobs)
            if plan.is_study:
                plan.read_declaration(requests[-len(plan.jobs)].config)
        remaining_jobs = iter(self._run_requests(requests, 0))
        for plan in plans:
            jobs = list(itertools.islice(remaining_jobs, len(plan.jobs)))
            if plan.is_study and any(job.outcome.metrics for job in jobs):
                self.study_outputs.append(plan.write_report([job.outcome for job in jobs]))
                for job in jobs:
                    job.is_in_study_report = True

    def _run_requests(self, requests: list[JobRequest], first_index: int) -> list[SweepJob]:
        """Return a job for each request. In a study, identical requests get the same job."""
        trainers = [request.to_dict(resolve=False)["trainer"] for request in requests]
        self._launcher.check_trainers(trainers)
        import_jobs()
        self._launcher.set_worker_count(trainers[0], len(requests))
        content_digests: dict[str, str] = {}
        jobs_by_key: dict[object, SweepJob] = {}
        requested_jobs = []
        for index, request in enumerate(requests, first_index):
            job = SweepJob(request.overrides, index)
            job.prepare_launch(request, content_digests)
            key = job.directory.path if self.plans and job.directory else index
            requested_jobs.append(jobs_by_key.setdefault(key, job))
        requests.clear()  # Their configs use a lot of memory.
        jobs = list(jobs_by_key.values())
        self.jobs += jobs
        try:
            with raise_on_signals():
                self._launch_jobs([job for job in jobs if not job.has_ended])
        finally:
            for job in jobs:
                job.read_outcome()
        # A sweep in which every job was rejected leaves no directories.
        if any(job.has_output for job in self.jobs):
            for job in jobs:
                if not job.has_output:
                    job.record_failure()
        return requested_jobs

    def _launch_jobs(self, jobs: list[SweepJob]) -> None:
        while jobs:
            try:
                outcomes = self._launcher.launch_jobs([job.overrides for job in jobs], jobs[0].index)
            except Exception as error:
                jobs = self._recover_jobs(jobs, error)
            else:
                for job, outcome in zip(jobs, outcomes, strict=True):
                    job.outcome = outcome
                return

    def _recover_jobs(self, jobs: list[SweepJob], error: Exception) -> list[SweepJob]:
        """Return the jobs to launch again. A launcher aborts when the process of one job dies."""
        have_all_run = self._launcher.wait_after_error(error)
        for job in jobs:
            job.read_outcome()
        pending_jobs = [job for job in jobs if not job.has_ended]
        if have_all_run or len(jobs) == 1:
            message = f"the job's process died ({type(error).__name__}): a kill, a crash, or a resource limit"
            for job in pending_jobs:
                job.outcome = JobOutcome.from_error(error)._replace(error=message, is_bug=False)
                job.record_failure()
            return []
        # Any job that was running may be the cause, so each is launched alone.
        running_jobs = [job for job in pending_jobs if job.directory and job.directory.has_open_attempt()]
        for job in running_jobs or pending_jobs[:1]:
            self._launch_jobs([job])
        return [job for job in pending_jobs if not job.has_ended]
