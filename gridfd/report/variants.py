"""Grouping of jobs into variants. A variant is the set of jobs that differ only in their seed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf, isfinite, nan

from gridfd.report.job_settings import DATA_SEED_KEY, FlatSettings, mark_data_seed
from gridfd.report.jobs import VALIDATION_METRIC, SeedResult, StoredJob
from gridfd.report.statistics import BandBounds, CurveBand, Estimate, compute_band, estimate_mean
from gridfd.utils.results import JobOrigin

REWARD_METRIC = "reward/mean"
ACCURACY_SUFFIX = "/accuracy"

type Membership = tuple[StoredJob, FlatSettings]  # a job, and the settings of a variant that it is in


def is_primary_metric(metric: str) -> bool:
    """Return whether `metric` is the test reward or a test accuracy."""
    return metric == REWARD_METRIC or metric.endswith(ACCURACY_SUFFIX)


@dataclass(eq=False)
class Variant:
    """One combination of settings, with the result of each seed."""

    settings: FlatSettings
    runs: dict[int, SeedResult] = field(default_factory=dict)  # sorted by seed
    number: int = 0  # identifies the variant in tables and figures

    @property
    def origin(self) -> JobOrigin:
        """The code and input digests, which all seeds have in common."""
        return next(iter(self.runs.values())).job.result.origin

    def get_settings(self, keys: Iterable[str]) -> tuple[str, ...]:
        """Return the values of `keys`, with "null" for a missing one."""
        return tuple(self.settings.get(key, "null") for key in keys)

    def get_values(self, metric: str) -> dict[int, float]:
        """Return the finite values of `metric`, by seed."""
        values = {seed: run.metrics.get(metric, nan) for seed, run in self.runs.items()}
        return {seed: value for seed, value in values.items() if isfinite(value)}

    def aggregate_curves(self, names: Sequence[str], bounds: BandBounds, scale: int = 1) -> CurveBand | None:
        """Average a curve over the seeds, or return None if it was not logged.

        Args:
            names: alternative names of the curve. Each seed contributes the first that it logged.
            bounds: whether the band spans the seeds' range or the 95% interval of their mean.
            scale: a factor for the values, such as 100 for percent.
        """
        return compute_band((run.get_curve(*names) for run in self.runs.values()), bounds, scale)

    @cached_property
    def scores(self) -> dict[str, Estimate]:
        """The estimate of each metric. A single seed's primary metric has its job's interval."""
        scores = {}
        for metric in dict.fromkeys(name for run in self.runs.values() for name in run.metrics):
            values = self.get_values(metric)
            if not values or metric.endswith("/ci95"):
                continue
            scores[metric] = estimate_mean(values)
            job_ci95 = self.runs[min(values)].metrics.get(f"{metric.rpartition('/')[0]}/ci95")
            if len(values) == 1 and is_primary_metric(metric) and job_ci95 is not None:
                scores[metric] = scores[metric]._replace(ci95=job_ci95, basis="job")
        return scores

    @property
    def validation_score(self) -> float:
        """The mean validation score, or minus infinity if there is none."""
        return self.scores[VALIDATION_METRIC].mean if VALIDATION_METRIC in self.scores else -inf


def group_by_settings(variants: Iterable[Variant], keys: Sequence[str]) -> dict[tuple, list[Variant]]:
    """Group variants by their values of some settings, in the order of first occurrence.

    Args:
        variants: the variants to group.
        keys: the keys to group by.
    """
    groups = defaultdict(list)
    for variant in variants:
        groups[variant.get_settings(keys)].append(variant)
    return groups


def merge_seeds(memberships: Iterable[Membership], keys: Sequence[str] = ()) -> list[Variant]:
    """Merge jobs with equal settings into variants. Of several jobs with one seed, the first is used.

    Args:
        memberships: finished jobs, each with its settings.
        keys: the settings that must be equal; by default, all.
    """
    variants: dict[frozenset, Variant] = {}
    for job, settings in memberships:
        identity = frozenset((key, settings.get(key, "null")) for key in keys or settings)
        variant = variants.setdefault(identity, Variant(settings))
        variant.runs = job.runs | variant.runs
    for variant in variants.values():
        variant.runs = dict(sorted(variant.runs.items()))
    return list(variants.values())


def group_variants(
    job_settings: Mapping[StoredJob, FlatSettings],
) -> tuple[list[Variant], dict[StoredJob, str]]:
    """Group finished jobs of any age into variants, each with the code and inputs of its newest job.

    Returns:
        The variants, and the reason for each job that is in none.
    """
    memberships = list(_iter_memberships(job_settings))
    memberships.sort(key=lambda membership: (-membership[0].modified_ns, membership[0].name))
    newest_origins: dict[frozenset, JobOrigin] = {}
    compatible = []
    reasons = {}
    for job, settings in memberships:
        origin = job.result.origin
        newest = newest_origins.setdefault(frozenset(settings.items()), origin)
        if origin.inputs != newest.inputs and origin.code and newest.code:
            reasons[job] = "a newer job with its settings read other input files"
        elif origin.get_digests() != newest.get_digests():
            reasons[job] = "a newer job with its settings ran other code"
        else:
            reasons[job] = "a newer job has its settings and seed"  # removed below if the job is used
            compatible.append((job, settings))
    variants = merge_seeds(compatible)
    used_jobs = {run.job for variant in variants for run in variant.runs.values()}
    return variants, {job: reason for job, reason in reasons.items() if job not in used_jobs}


def _iter_memberships(job_settings: Mapping[StoredJob, FlatSettings]) -> Iterator[Membership]:
    """Decide for each job whether its `dataset.seed` follows its seed or is fixed.

    Seed 0 of `dataset.seed=0 seed=0,1,2` fits both cases, so the other jobs decide. If both sweeps were
    run, the job belongs to both variants.
    """
    # Each job's variant, under either assumption.
    if_fixed = {job: frozenset(settings.items()) for job, settings in job_settings.items()}
    marked_settings = {job: mark_data_seed(settings, job.seed) for job, settings in job_settings.items()}
    if_following = {job: frozenset(settings.items()) for job, settings in marked_settings.items()}
    fixed_jobs = {job for job in job_settings if if_following[job] == if_fixed[job]}
    fixed_variants = {if_fixed[job] for job in fixed_jobs}
    fixed_seeds = {job_settings[job].get(DATA_SEED_KEY) for job in fixed_jobs}
    following_jobs = {job for job in job_settings.keys() - fixed_jobs if str(job.seed) not in fixed_seeds}
    following_variants = {if_following[job] for job in following_jobs}
    for job, settings in job_settings.items():
        follows_seed = if_following[job] in following_variants
        if follows_seed:
            yield job, marked_settings[job]
        if not follows_seed or if_fixed[job] in fixed_variants:
            yield job, settings
