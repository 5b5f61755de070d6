"""The content of a comparison: variants, their differences to baselines, and excluded jobs."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from gridfd.errors import InputError
from gridfd.report import job_settings
from gridfd.report.comparison import baselines
from gridfd.report.job_settings import FlatSettings, get_value_order, is_setup_key, round_value
from gridfd.report.jobs import StoredJob, find_jobs
from gridfd.report.statistics import Estimate
from gridfd.report.tables import format_count
from gridfd.report.variants import Variant, group_by_settings, group_variants, is_primary_metric

_METHOD_GROUPS = ("fusion", "learner", "agent")
_MAX_LISTED_READ_ERRORS = 5
_BASELINE_RANK = 0.5  # between the best variant of a setup and the second best


class VariantFamily:
    """The variants of either the learners or the agents, ordered by setup and then by validation score.

    A setup is a combination of data and protocol. Only variants of one setup are paired.
    """

    def __init__(self, name: str, variants: Sequence[Variant], baseline_settings: FlatSettings) -> None:
        """Order the variants, and pair each with its baseline.

        Args:
            name: "learners" or "agents".
            variants: at least one variant.
            baseline_settings: the settings given by `--baseline`.
        """
        self.name = name
        self.is_learner = name == "learners"  # if so, scores are accuracies and displayed in percent
        all_settings = [variant.settings for variant in variants]
        self.keys = job_settings.list_keys(all_settings)
        self.varying_keys = job_settings.find_varying_keys(all_settings)
        setup_keys = list(filter(is_setup_key, self.keys))
        variants = sorted(variants, key=self._get_variant_order)
        self.setups = list(group_by_settings(variants, setup_keys).values())
        self.variants = list(chain.from_iterable(self.setups))
        metrics = chain.from_iterable(variant.scores for variant in self.variants)
        self.primary_metrics = list(filter(is_primary_metric, dict.fromkeys(metrics)))

        self.baselines: dict[Variant, Variant] = {}  # a baseline maps to itself
        self.differences: dict[Variant, dict[str, Estimate]] = {}
        self.unpaired_reasons: list[str] = []  # one per unpaired variant
        # A learner's setting, such as learner=cnn, does not constrain the agents' baseline.
        required = {key: value for key, value in baseline_settings.items() if key in self.keys}
        for setup in self.setups:
            baseline = baselines.select_baseline(setup, required)
            for variant in setup:
                self._pair_variant(variant, baseline)

    def _get_variant_order(self, variant: Variant) -> tuple:
        orders = {key: get_value_order(variant.settings.get(key, "")) for key in self.varying_keys}
        setup_orders = [order for key, order in orders.items() if is_setup_key(key)]
        return setup_orders, -variant.validation_score, list(orders.values())

    def _pair_variant(self, variant: Variant, baseline: Variant | None) -> None:
        if baseline is None:
            self.unpaired_reasons.append("no job on the same data and protocol matches --baseline")
            return
        self.baselines[variant] = baseline
        if variant is baseline:
            return
        if baselines.have_different_inputs(variant, baseline):
            self.unpaired_reasons.append("the baseline read other input files")
        elif differences := baselines.compute_differences(variant, baseline):
            self.differences[variant] = differences
        else:
            self.unpaired_reasons.append("no seed in common with the baseline")

    @property
    def shared_settings(self) -> FlatSettings:
        """The settings that are equal in all variants."""
        shared = dict(set.intersection(*(set(variant.settings.items()) for variant in self.variants)))
        return {key: shared[key] for key in self.keys if key in shared}

    @property
    def label_keys(self) -> list[str]:
        """The keys that name a variant: those that vary or, if none does, the method's config groups."""
        return self.varying_keys or [key for key in _METHOD_GROUPS if key in self.shared_settings]

    @property
    def code_version_count(self) -> int:
        """The number of distinct versions of gridfd's code among the variants."""
        return len({variant.origin.code for variant in self.variants})

    def select_top(self, count: int) -> list[Variant]:
        """Return `count` variants in table order: each setup's best, then baselines, then the next best."""
        priorities = {}
        for setup in self.setups:
            for rank, variant in enumerate(setup):
                is_baseline = self.baselines.get(variant) is variant
                priority = min(rank, _BASELINE_RANK) if is_baseline else rank
                priorities[variant] = priority, -variant.validation_score
        selected = sorted(priorities, key=priorities.__getitem__)[:count]
        return sorted(selected, key=lambda variant: variant.number)

    def format_label(self, variant: Variant) -> str:
        """Return a label such as "2: maml, lr=0.01". A key loses its group if it stays unambiguous."""
        short_keys = {key: key.split(".", 1)[-1] for key in self.label_keys}
        usage_counts = Counter([*short_keys.values(), "seed"])
        parts = []
        for key, short_key in short_keys.items():
            if key in variant.settings:
                value = variant.settings[key]
                name = short_key if usage_counts[short_key] == 1 else key
                parts.append(value if key in job_settings.CONFIG_GROUPS else f"{name}={round_value(value)}")
        return f"{variant.number}: {', '.join(parts)}"


class ExcludedJob(NamedTuple):
    """A job that contributes to no estimate."""

    job: StoredJob
    status: str
    reason: str
    settings: str  # the overrides that distinguish it from the other jobs


class JobComparison:
    """The comparison of all jobs in a directory."""

    def __init__(self, root: Path, baseline: Sequence[str] = ()) -> None:
        """Load the jobs, group them into variants, and pair those with their baselines.

        Args:
            root: a directory with jobs at any depth.
            baseline: overrides that the baselines must have, such as `fusion=none`.

        Raises:
            InputError: `root` contains no job, or no finished job matches `baseline`.
        """
        self.root = root
        self.jobs = find_jobs(root)
        if not self.jobs:
            raise InputError(f"{root}: no jobs found; expected an output_dir of python -m gridfd.run")
        self._job_settings = job_settings.collect_settings(self.jobs)
        finished = {job: settings for job, settings in self._job_settings.items() if job.status == "ok"}
        variants, self._superseded_reasons = group_variants(finished)
        required = dict(baselines.parse_baseline_override(override, variants) for override in baseline)
        members: dict[str, list[Variant]] = {"learners": [], "agents": []}
        for variant in variants:
            members["agents" if "agent" in variant.settings else "learners"].append(variant)
        self.families = [VariantFamily(name, members[name], required) for name in members if members[name]]
        if required and not any(family.baselines for family in self.families):
            raise InputError(f"--baseline: no finished job has all of {' '.join(baseline)}")
        self.variants = list(chain.from_iterable(family.variants for family in self.families))
        for number, variant in enumerate(self.variants, 1):
            variant.number = number

    @cached_property
    def excluded_jobs(self) -> list[ExcludedJob]:
        """The failed, unfinished and unreadable jobs, followed by the superseded ones."""
        jobs = [job for job in self.jobs if job.status != "ok"]
        jobs += sorted(self._superseded_reasons, key=lambda job: job.name)
        if not jobs:
            return []
        settings = {job: job_settings.mark_data_seed(self._job_settings[job], job.seed) for job in self.jobs}
        varying_keys = job_settings.find_varying_keys(list(settings.values()), skip_unknown=True)
        # Retries of a job have the same identity.
        identities = {job: (job.seed, frozenset(settings[job].items())) for job in self.jobs}
        oldest_first = sorted(self.jobs, key=lambda job: job.modified_ns)
        last_success_ns = {identities[job]: job.modified_ns for job in oldest_first if job.status == "ok"}
        excluded = []
        for job in jobs:
            reason = self._superseded_reasons.get(job)
            if not reason and job.modified_ns < last_success_ns.get(identities[job], 0):
                reason = f"{job.status}, and later succeeded: {job.error}"
            keys = [key for key in varying_keys if key in settings[job]]
            overrides = [f"{key}={round_value(settings[job][key])}" for key in keys]
            if job.seed is not None:
                overrides.append(f"seed={job.seed}")
            status = "superseded" if reason else job.status
            excluded.append(ExcludedJob(job, status, reason or job.error, " ".join(overrides)))
        return sorted(excluded, key=lambda entry: entry.status == "superseded")

    @property
    def summary(self) -> str:
        """One line with the number of jobs of each status."""
        compared_count = len(self.jobs) - len(self.excluded_jobs)
        parts = [f"{compared_count:,} compared as {format_count(len(self.variants), 'variant')}"]
        status_counts = Counter(entry.status for entry in self.excluded_jobs)
        parts += [f"{count:,} {status}" for status, count in sorted(status_counts.items())]
        return f"{format_count(len(self.jobs), 'job')}: {', '.join(parts)}"

    @property
    def warnings(self) -> list[str]:
        """Caveats on the numbers, including the files that could not be read so far."""
        warnings = []
        for reason, count in Counter(self._superseded_reasons.values()).items():
            warnings.append(f"Left out {format_count(count, 'job')}: {reason}.")
        unpaired_counts: Counter[str] = Counter()
        for family in self.families:
            unpaired_counts.update(family.unpaired_reasons)
            if family.code_version_count > 1:
                warnings.append(
                    f"The {family.name}' variants ran {family.code_version_count} versions of gridfd's code, "
                    "so a difference may be due to the code. See the column `code`."
                )
        for reason, count in unpaired_counts.items():
            warnings.append(f"No difference for {format_count(count, 'variant')}: {reason}.")
        errors = [f"{job.name}: {error}" for job in self.jobs for error in dict.fromkeys(job.read_errors)]
        if unlisted := errors[_MAX_LISTED_READ_ERRORS:]:
            errors[_MAX_LISTED_READ_ERRORS:] = [format_count(len(unlisted), "more unreadable file")]
        return warnings + [f"Not used: {error}." for error in errors]
