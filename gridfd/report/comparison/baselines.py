"""Selection of baselines, and paired differences to them."""

import json
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gridfd.errors import InputError, quote_excerpt
from gridfd.report.job_settings import FlatSettings, format_value, get_value_order
from gridfd.report.jobs import StoredJob
from gridfd.report.predictions import PredictionColumns, read_predictions
from gridfd.report.statistics import Estimate, estimate_mean, subtract_by_seed
from gridfd.report.variants import ACCURACY_SUFFIX, Variant, is_primary_metric
from gridfd.utils.class_registry import get_class_key
from gridfd.utils.confidence_intervals import compute_ci_half_width

# Class keys, the simplest first. The Bayes filter is the agents' upper bound, so it is not listed.
_CLASSES_BY_SIMPLICITY = {
    "learner": ("rule", "boosting", "cnn", "protonet", "maml"),
    "agent": ("dqn", "maac"),
    "fusion": ("none", "own_readings", "concat", "all_readings", "mean_reading"),
}
_MAX_CHOICES_LENGTH = 160  # characters, in an error message


def parse_baseline_override(override: str, variants: Sequence[Variant]) -> tuple[str, str]:
    """Return the key and the canonical value of one argument of `--baseline`.

    Args:
        override: a `key=value` string.
        variants: all variants of finished jobs.

    Raises:
        InputError: `override` is malformed, or no variant has that setting.
    """
    key, separator, value = override.partition("=")
    if not separator:
        raise InputError(f"--baseline must be key=value, such as fusion=none; got {quote_excerpt(override)}")
    values = sorted({variant.settings.get(key, "null") for variant in variants}, key=get_value_order)
    if set(values) <= {"null"}:
        raise InputError(f"--baseline: no finished job has the config key {quote_excerpt(key)}")
    if value not in values:
        with suppress(ValueError):
            value = format_value(json.loads(value))
    if value not in values:
        choices = textwrap.shorten(", ".join(values), _MAX_CHOICES_LENGTH, placeholder=" ...")
        raise InputError(f"--baseline: no finished job has {quote_excerpt(override)}; choose from {choices}")
    return key, value


def select_baseline(variants: Sequence[Variant], required: FlatSettings) -> Variant | None:
    """Return the simplest variant that has the required settings, if any has them.

    Args:
        variants: variants with the same data and protocol.
        required: the settings given by `--baseline`.
    """
    matches = [variant for variant in variants if variant.get_settings(required) == tuple(required.values())]
    return min(matches, key=_get_simplicity_order, default=None)


def _get_simplicity_order(variant: Variant) -> tuple:
    """Return a sort key that ignores the scores, because the best of many variants is a biased baseline."""
    class_ranks = []
    for group, classes in _CLASSES_BY_SIMPLICITY.items():
        class_key = get_class_key(variant.settings.get(f"{group}._target_", ""))
        name = class_key.removeprefix(f"gridfd:{group}/")
        class_ranks.append(classes.index(name) if name in classes else len(classes))
    target_count = sum(map(is_primary_metric, variant.scores))
    oldest_ns = min(run.job.modified_ns for run in variant.runs.values())
    return -target_count, "checkpoint" in variant.settings, class_ranks, -len(variant.runs), oldest_ns


def have_different_inputs(variant: Variant, baseline: Variant) -> bool:
    """Return whether two variants are known to have read different data from the same path.

    Args:
        variant: the variant to compare.
        baseline: its baseline.
    """
    # The input digest includes the checkpoint, so it is only comparable for the same one.
    same_checkpoint = variant.settings.get("checkpoint") == baseline.settings.get("checkpoint")
    return same_checkpoint and len({variant.origin.inputs, baseline.origin.inputs} - {""}) > 1


def compute_differences(variant: Variant, baseline: Variant) -> dict[str, Estimate]:
    """Return the paired difference in each primary metric that both have for a common seed.

    Args:
        variant: the minuend.
        baseline: the subtrahend. With one common seed, an accuracy is paired by example.
    """
    estimates = {}
    for metric in filter(is_primary_metric, variant.scores):
        differences = subtract_by_seed(variant.get_values(metric), baseline.get_values(metric))
        if differences:
            estimates[metric] = estimate_mean(differences)
        if len(differences) == 1 and metric.endswith(ACCURACY_SUFFIX):
            (seed,) = differences
            target = metric.removesuffix(ACCURACY_SUFFIX)
            jobs = variant.runs[seed].job, baseline.runs[seed].job
            estimates[metric] = _pair_by_example(estimates[metric], target, *jobs)
    return estimates


@lru_cache(2)  # the baseline's and the current variant's
def _load_predictions(job: StoredJob) -> dict[str, PredictionColumns]:
    return job.read_output(read_predictions) or {}


def _pair_by_example(estimate: Estimate, target: str, job: StoredJob, baseline_job: StoredJob) -> Estimate:
    """Add an interval over the examples to `estimate`, if both jobs were tested on the same ones."""
    baseline = _load_predictions(baseline_job).get(target)
    columns = _load_predictions(job).get(target)
    if not baseline or not columns:
        return estimate
    if not all(np.array_equal(columns[name], baseline[name]) for name in ("incident", "truth")):
        return estimate
    # An incident's repeats are in one cluster, so their order is irrelevant.
    is_correct = columns["truth"] == columns["adapted"]
    differences = is_correct.astype(float) - (baseline["truth"] == baseline["adapted"])
    ci95 = compute_ci_half_width(differences, _index_cells(baseline_job, target, "incident"))
    paired = estimate._replace(ci95=ci95, basis="incidents")
    if "cluster" in baseline or "cluster" in columns:
        cluster = _index_cells(baseline_job if "cluster" in baseline else job, target, "cluster")
        # Take the wider interval, because a few clusters can agree by chance.
        ci95 = float(np.fmax(ci95, compute_ci_half_width(differences, cluster)))
        paired = estimate._replace(ci95=ci95, basis="clusters")
    return estimate if np.isnan(ci95) else paired


@lru_cache(16)  # sorting a baseline's columns for each variant would dominate the time
def _index_cells(job: StoredJob, target: str, column: str) -> NDArray:
    return np.unique(_load_predictions(job)[target][column], return_inverse=True)[1]
