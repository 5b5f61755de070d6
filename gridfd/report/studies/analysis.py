"""The content of a study: its variants, and the estimates of its declared quantities."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isfinite, nan
from pathlib import Path
from statistics import stdev
from typing import NamedTuple

from gridfd.report.job_settings import CONFIG_GROUPS, FlatSettings, collect_settings, parse_number
from gridfd.report.jobs import load_job
from gridfd.report.statistics import Estimate, estimate_mean, subtract_by_seed
from gridfd.report.studies.declaration import CASE_KEY, StudyDeclaration, StudyQuantity, StudyView
from gridfd.report.studies.measures import MEASURES
from gridfd.report.variants import Variant, group_by_settings, merge_seeds

# A variant's CASE_KEY is displayed, and mentions command-line changes. This setting is the declared name.
_DECLARED_CASE_KEY = "case.declared"


class StudyJob(NamedTuple):
    """A job that a study requested. Identical jobs of several cases have one directory."""

    case: str
    replaced: str  # the overrides of its case that the command line changed
    overrides: FlatSettings  # from the command line, the case and the sweep
    directory: Path | None
    error: str | None


def group_in_display_order(variants: Iterable[Variant], keys: Sequence[str]) -> dict[tuple, list[Variant]]:
    """Group variants by some settings, and sort the groups: numbers ascending, then text in sweep order.

    Args:
        variants: the variants, in sweep order.
        keys: the keys to group by, the most significant first.
    """
    groups = group_by_settings(variants, keys)
    orders = [sorted(dict.fromkeys(values), key=parse_number) for values in zip(*groups, strict=True)]
    sorted_values = sorted(groups, key=lambda values: list(map(list.index, orders, values, strict=True)))
    return {values: groups[values] for values in sorted_values}


def _matches_filter(variant: Variant, where: Mapping[str, Sequence[str]]) -> bool:
    settings = variant.settings | {CASE_KEY: variant.settings[_DECLARED_CASE_KEY]}
    return all(settings.get(key, "null") in accepted for key, accepted in where.items())


def _find_swept_keys(jobs: Sequence[StudyJob], *, skip_missing: bool = False) -> list[str]:
    """Return the override keys that have several values, in sweep order."""
    swept_keys = []
    for key in dict.fromkeys(key for job in jobs for key in job.overrides):
        values = {job.overrides.get(key) for job in jobs}
        if len(values - {None} if skip_missing else values) > 1:
            swept_keys.append(key)
    return swept_keys


def _measure_seeds(variant: Variant, quantity: StudyQuantity) -> dict[int, float]:
    """Return each seed's value in the displayed unit, from the first of the metrics that it has."""
    values: dict[int, float] = {}
    for seed, run in variant.runs.items():
        for metric in quantity.metric:
            value = MEASURES[quantity.take](run, metric)
            if isfinite(value):
                values.setdefault(seed, quantity.scale * value)
    return values


def get_paper_value(variant: Variant | None, quantity: StudyQuantity) -> float:
    """Return the value that the paper reports, or NaN.

    Args:
        variant: the variant, or None for an empty cell.
        quantity: the quantity that lists the paper's values.
    """
    matches = [entry for entry in quantity.paper if variant and _matches_filter(variant, entry.where)]
    return matches[0].value if matches else nan


class StudyAnalysis:
    """A study's jobs as variants. The jobs of a variant are of one case, and differ only in their seed."""

    def __init__(self, declaration: StudyDeclaration, study_jobs: Sequence[StudyJob]) -> None:
        """Load the results and group them.

        Args:
            declaration: the study.
            study_jobs: its jobs, in sweep order.
        """
        self.declaration = declaration
        self._study_jobs = study_jobs
        directories = dict.fromkeys(job.directory for job in study_jobs if job.directory)
        stored_jobs = {directory: load_job(directory, directory.name) for directory in directories}
        job_settings = collect_settings(list(filter(None, stored_jobs.values())))
        all_swept_keys = _find_swept_keys(study_jobs)
        self.swept_keys = [key for key in all_swept_keys if key not in ("seed", "seeds")]
        self.failures: list[tuple[str, str]] = []  # (job description, error)
        memberships = []
        for case, replaced, overrides, directory, error in study_jobs:
            job = stored_jobs[directory] if directory else None
            if error or job is None or job.status != "ok":
                parts = [f"{key}={overrides[key]}" for key in all_swept_keys if key in overrides]
                description = " ".join([f"{case}:", *parts] if case else parts)
                error = error or (job.error if job else "it has no result")
                self.failures.append((description or "the job", error))
                continue
            # The config has each value in canonical form, but does not name every group's choice.
            choices = {key: value for key, value in overrides.items() if key in CONFIG_GROUPS}
            names = {CASE_KEY: f"{case} (but {replaced})" if replaced else case, _DECLARED_CASE_KEY: case}
            memberships.append((job, overrides | job_settings[job] | choices | names))
        self.variants = merge_seeds(memberships, [CASE_KEY, *self.swept_keys])

    def split_views[V: StudyView](self, views: Iterable[V]) -> Iterator[tuple[V, str, list[Variant]]]:
        """Yield the view, the title and the variants of each table or panel that `views` declare."""
        for view in views:
            matches = [variant for variant in self.variants if _matches_filter(variant, view.where)]
            for variants in group_in_display_order(matches, view.split).values():
                subtitle = self.declaration.describe_variant(variants[0], view.split)
                yield view, ": ".join(filter(None, [view.title, subtitle])), variants

    def find_extra_keys(self, variants: Sequence[Variant], shown_keys: tuple[str, ...]) -> tuple[str, ...]:
        """Return the swept keys that a view must add, so that no two variants share a cell or a point.

        Args:
            variants: the variants of the view.
            shown_keys: the keys that it already shows.
        """
        extra_keys: tuple[str, ...] = ()
        for key in self.swept_keys:
            groups = group_by_settings(variants, shown_keys + extra_keys).values()
            if any(len(group_by_settings(group, [key])) > 1 for group in groups):
                extra_keys += (key,)
        return extra_keys

    def estimate_quantity(self, variant: Variant, quantity: StudyQuantity) -> Estimate | None:
        """Estimate a quantity in its displayed unit, or return None if no seed has a value.

        Args:
            variant: the variant. A baseline has no difference, even if it is also in a second case.
            quantity: the quantity.
        """
        values = _measure_seeds(variant, quantity)
        if quantity.minus:
            baseline = self._find_baseline(variant, quantity.minus)
            if baseline is None or baseline.runs == variant.runs:
                return None
            values = subtract_by_seed(values, _measure_seeds(baseline, quantity))
        if quantity.summary == "spread":
            return Estimate(stdev(values.values()), nan, len(values), "") if len(values) > 1 else None
        if not values:
            return None
        estimate = estimate_mean(values)
        return estimate._replace(ci95=nan) if quantity.summary == "plain" else estimate

    def _find_baseline(self, variant: Variant, required: FlatSettings) -> Variant | None:
        """Return the variant that has the `required` settings and otherwise equals `variant`."""
        where = {key: [value] for key, value in required.items()}
        for candidate in filter(lambda other: _matches_filter(other, where), self.variants):
            case = candidate.settings[_DECLARED_CASE_KEY]
            case_jobs = [job for job in self._study_jobs if job.case == case]
            swept_in_case = _find_swept_keys(case_jobs, skip_missing=True)
            compared_keys = []
            for key in self.swept_keys:
                # A setting that the required case or group choice fixes is part of the measured difference.
                is_implied = CASE_KEY in required or key.partition(".")[0] in required
                if key not in required and (key in swept_in_case or not is_implied):
                    compared_keys.append(key)
            if candidate.get_settings(compared_keys) == variant.get_settings(compared_keys):
                return candidate
        return None
