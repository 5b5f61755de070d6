import itertools
from math import isnan

import numpy as np
import pytest
from scipy import stats

from gridfd.errors import InputError
from gridfd.report.comparison.analysis import JobComparison
from gridfd.report.comparison.document import sum_confusions

ACCURACY = "grid_type/accuracy"


def find_variant(comparison, **settings):
    """Return the only variant with these settings. A double underscore stands for a dot."""
    expected = {key.replace("__", "."): value for key, value in settings.items()}
    (match,) = [variant for variant in comparison.variants if expected.items() <= variant.settings.items()]
    return match


def find_difference(comparison, **settings):
    return comparison.families[0].differences[find_variant(comparison, **settings)][ACCURACY]


def assert_interval_equals(estimate, scipy_result):
    bounds = estimate.mean - estimate.ci95, estimate.mean + estimate.ci95
    assert bounds == pytest.approx(tuple(scipy_result.confidence_interval()))


def write_job_with_predictions(job_factory, fusion, is_correct, column_count=6, first_incident=0):
    """`is_correct` has shape (installations, incidents, repeats)."""
    rows = []
    for installation, incident, repeat in np.ndindex(is_correct.shape):
        incident_index = first_incident + installation * is_correct.shape[1] + incident
        adapted = "AG" if is_correct[installation, incident, repeat] else "BG"
        rows.append(("grid_type", incident_index, "AG", "AG", adapted, installation)[:column_count])
    return job_factory(fusion, accuracy=is_correct.mean(), predictions=rows)


def list_baseline_methods(directory, *overrides):
    methods = []
    for family in JobComparison(directory, overrides).families:
        for baseline in set(family.baselines.values()):
            settings = baseline.settings
            methods.append((settings["fusion"], settings.get("learner") or settings["agent"]))
    return methods


def test_varying_keys_exclude_devices_and_defaults_of_a_choice(job_factory, tmp_path):
    for fusion, learner, seed in itertools.product(("none", "tensor", "cp"), ("cnn", "maml"), (0, 1)):
        job_factory(fusion, learner, seed, settings={"trainer.devices": seed + 1, "logger.name": str(seed)})
    job_factory("none", "maml", protocol="nway", settings={"learner.inner_lr": 0.3})
    (family,) = JobComparison(tmp_path).families
    assert family.varying_keys == ["protocol", "fusion", "learner"]
    assert sorted(len(variant.runs) for variant in family.variants) == [1] + 6 * [2]


def test_varying_keys_include_setting_correlated_with_another_group(job_factory, tmp_path):
    job_factory("none", settings={"learner.lr": 0.1})
    job_factory("tensor", settings={"learner.lr": 1, "trainer.gradient_clip_val": 1})
    job_factory("tensor", seed=1, settings={"learner.lr": 1.0, "trainer.gradient_clip_val": 1})
    (family,) = JobComparison(tmp_path).families
    assert family.varying_keys == ["fusion", "learner.lr", "trainer.gradient_clip_val"]
    assert len(family.variants) == 2


def test_varying_keys_ignore_trainer_of_checkpoint_job(job_factory, tmp_path):
    job_factory()
    job_factory(settings={"checkpoint": "model.ckpt", "trainer.max_epochs": 7})
    assert JobComparison(tmp_path).families[0].varying_keys == ["checkpoint"]
    job_factory(settings={"trainer.max_epochs": 3})
    assert JobComparison(tmp_path).families[0].varying_keys == ["checkpoint", "trainer.max_epochs"]


def test_result_without_origin_is_named_by_other_jobs_or_class(job_factory, tmp_path):
    job_factory("none", code=None)
    job_factory("tensor", code=None)
    job_factory("tensor", "maml")
    comparison = JobComparison(tmp_path)
    fusions = sorted(variant.settings["fusion"] for variant in comparison.variants)
    assert fusions == ["NoFusion", "tensor", "tensor"]
    assert "2 versions of gridfd's code" in comparison.warnings[0]


@pytest.mark.parametrize(
    ("seed_pairs", "expected"),
    [
        ([(0, 0), (1, 1)], {"seed": [0, 1]}),
        ([(0, 0), (0, 1), (0, 2)], {"0": [0, 1, 2]}),
        ([(0, 0), (0, 1), (1, 0), (1, 1)], {"0": [0, 1], "1": [0, 1]}),
        ([(0, 0), (0, 1), (1, 1)], {"0": [0, 1], "seed": [0, 1]}),
    ],
)
def test_data_seed_splits_variants_unless_it_follows_seed(job_factory, tmp_path, seed_pairs, expected):
    for data_seed, seed in seed_pairs:
        job_factory(seed=seed, settings={"dataset.seed": data_seed})
    variants = JobComparison(tmp_path).variants
    assert {variant.settings["dataset.seed"]: list(variant.runs) for variant in variants} == expected


def test_intervals_over_seeds_match_scipy(job_factory, tmp_path):
    unfused, fused = np.random.default_rng(0).uniform(0.6, 0.9, (2, 5))
    for seed in range(4):
        job_factory("none", "cnn", seed, unfused[seed])
        job_factory("tensor", "maml", 4 - seed, fused[4 - seed])
    comparison = JobComparison(tmp_path)
    score = find_variant(comparison, fusion="none").scores[ACCURACY]
    assert_interval_equals(score, stats.ttest_1samp(unfused[:4], 0))
    difference = find_difference(comparison, fusion="tensor")
    assert_interval_equals(difference, stats.ttest_rel(fused[1:4], unfused[1:4]))
    assert (difference.seed_count, difference.basis) == (3, "seeds")


def test_score_of_single_seed_uses_job_interval(job_factory):
    (variant,) = JobComparison(job_factory(accuracy=0.7)).variants
    assert variant.scores[ACCURACY] == (0.7, 0.03, 1, "job")


@pytest.mark.parametrize(
    ("column_counts", "cluster_axes", "basis"),
    [((6, 6), (1, 2), "clusters"), ((5, 6), (1, 2), "clusters"), ((5, 5), 2, "incidents")],
)
def test_difference_of_single_seed_is_paired_by_example(
    job_factory, tmp_path, column_counts, cluster_axes, basis
):
    rng = np.random.default_rng(0)
    unfused, fused = rng.random((2, 12, 8, 3)) < rng.random((2, 12, 1, 1))
    write_job_with_predictions(job_factory, "none", unfused, column_counts[0])
    write_job_with_predictions(job_factory, "tensor", fused, column_counts[1])
    difference = find_difference(JobComparison(tmp_path), fusion="tensor")
    # With clusters of equal size, the cluster-robust interval is the t interval of their means.
    expected = stats.ttest_rel(fused.mean(cluster_axes).ravel(), unfused.mean(cluster_axes).ravel())
    assert_interval_equals(difference, expected)
    assert difference.basis == basis


def test_difference_with_identical_clusters_uses_incident_interval(job_factory, tmp_path):
    fused = np.tile([True, False, False, True], (2, 1))[..., None]
    write_job_with_predictions(job_factory, "none", np.zeros_like(fused))
    write_job_with_predictions(job_factory, "tensor", fused)
    difference = find_difference(JobComparison(tmp_path), fusion="tensor")
    assert_interval_equals(difference, stats.ttest_1samp(fused.ravel() * 1.0, 0))


def test_difference_with_other_examples_or_corrupt_predictions_has_no_interval(job_factory, tmp_path):
    is_correct = np.random.default_rng(0).random((4, 4, 1)) < 0.5
    write_job_with_predictions(job_factory, "none", is_correct)
    write_job_with_predictions(job_factory, "tensor", ~is_correct, first_incident=1)
    directory = write_job_with_predictions(job_factory, "cp", ~is_correct)
    (directory / "predictions.csv").write_text("cut")
    comparison = JobComparison(tmp_path)
    assert isnan(find_difference(comparison, fusion="tensor").ci95)
    assert isnan(find_difference(comparison, fusion="cp").ci95)
    assert comparison.warnings == ["Not used: job3: predictions.csv is corrupt: the last line is truncated."]


def test_pairing_requires_same_setup_inputs_and_seed(job_factory, tmp_path):
    job_factory("tensor", accuracy=0.9, settings={"protocol.steps_per_epoch": 7})
    job_factory("none", accuracy=0.8, inputs="a")
    job_factory("cp", accuracy=0.8, inputs="b")
    job_factory("tensor", accuracy=0.6, settings={"dataset.gaps": False})
    job_factory("none", accuracy=0.3, settings={"dataset.gaps": False})
    job_factory("cp", seed=1, settings={"dataset.gaps": False})
    job_factory("cp", settings={"protocol.shots": 1})
    comparison = JobComparison(tmp_path)
    assert len(comparison.families[0].differences) == 2
    assert find_difference(comparison, fusion="tensor", dataset__gaps="true").mean == pytest.approx(0.1)
    assert find_difference(comparison, fusion="tensor", dataset__gaps="false").mean == pytest.approx(0.3)
    warnings = " ".join(comparison.warnings)
    assert "other input files" in warnings
    assert "no seed in common" in warnings


def test_baseline_is_simplest_variant_matching_overrides(job_factory, tmp_path):
    for fusion, learner in itertools.product(("tensor", "none"), ("maml", "cnn")):
        job_factory(fusion, learner, settings={"learner.lr": 0.001 if fusion == "tensor" else 0.01})
    job_factory("none", "maac")
    job_factory("none", "dqn")
    assert list_baseline_methods(tmp_path) == [("none", "cnn"), ("none", "dqn")]
    assert list_baseline_methods(tmp_path, "learner=maml", "agent=maac") == [
        ("none", "maml"),
        ("none", "maac"),
    ]
    assert list_baseline_methods(tmp_path, "learner.lr=1e-3") == [("tensor", "cnn"), ("none", "dqn")]
    with pytest.raises(InputError, match="has all of"):
        list_baseline_methods(tmp_path, "fusion=tensor", "learner.lr=0.01")


def test_baseline_prefers_rule_then_boosting_to_older_networks(job_factory, tmp_path):
    job_factory("none", "cnn")
    for learner in ("boosting", "rule"):
        job_factory("none", learner)
        assert list_baseline_methods(tmp_path) == [("none", learner)]


def test_variant_excludes_repeated_seed_and_older_code_or_inputs(job_factory, tmp_path):
    job_factory(seed=5, accuracy=0.1, code="old")
    job_factory(seed=6, accuracy=0.1, inputs="other")
    job_factory(seed=0, accuracy=0.1)
    job_factory(seed=0, accuracy=0.7)
    job_factory(seed=1, accuracy=0.9)
    comparison = JobComparison(tmp_path)
    assert find_variant(comparison).get_values(ACCURACY) == {0: 0.7, 1: 0.9}
    assert [entry.reason.split()[-1] for entry in comparison.excluded_jobs] == ["code", "files", "seed"]
    assert len(comparison.warnings) == 3


def test_agent_job_with_several_seeds_counts_each_seed(job_factory, tmp_path):
    for rewards in ({0: 8.0, 1: 1.0}, {1: 8.5, 2: 9.5, 3: 10.0}):
        metrics = {f"seed{seed}/reward/mean": reward for seed, reward in rewards.items()}
        row = {f"seed{seed}/reward/val_mean": reward for seed, reward in rewards.items()}
        row |= {"step": 9, "reward/val_mean": -1}
        job_factory(
            "none", "dqn", min(rewards), metrics=metrics, settings={"seeds": len(rewards)}, curves=[row]
        )
    variant = find_variant(JobComparison(tmp_path))
    assert_interval_equals(variant.scores["reward/mean"], stats.ttest_1samp([8, 8.5, 9.5, 10], 0))
    assert np.ravel(variant.aggregate_curves(["reward/val_mean"], "range")).tolist() == [9, 9, 8, 10]


def test_excluded_jobs_list_status_reason_and_settings(job_factory, tmp_path):
    failure = {"status": "failed", "traceback": "Traceback\n  File\nValueError: bad\n"}
    job_factory(**failure, settings={"dataset.seed": "${seed}"})
    job_factory().rename(tmp_path / "fixed")
    job_factory("cp", **failure, error="out of memory")
    job_factory("tensor", **failure).rename(tmp_path / "fixed-not")
    (job_factory("tensor", seed=3) / "result.json").unlink()
    (job_factory() / "result.json").write_text("{")
    (job_factory() / "result.json").write_text('{"format_version": 99}')
    (tmp_path / "a" / "b").mkdir(parents=True)
    job_factory(seed=1).rename(tmp_path / "a" / "b" / "nested")
    (tmp_path / "a" / "config.yaml").write_text("another: program")
    (tmp_path / "a" / "cycle").symlink_to(tmp_path)
    comparison = JobComparison(tmp_path)
    assert list(find_variant(comparison).runs) == [0, 1]
    assert [(job.name, *details) for job, *details in comparison.excluded_jobs] == [
        ("fixed-not", "failed", "ValueError: bad", "fusion=tensor seed=0"),
        ("job3", "failed", "out of memory", "fusion=cp seed=0"),
        ("job5", "unfinished", "still running, or killed", "fusion=tensor seed=3"),
        ("job6", "unreadable", "result.json is damaged, or not one of gridfd's", ""),
        ("job7", "unreadable", "result.json was written by a newer gridfd; upgrade to open it", ""),
        ("job1", "superseded", "failed, and later succeeded: ValueError: bad", "fusion=none seed=0"),
    ]


def test_sum_confusions_adds_counts_of_all_seeds(job_factory, tmp_path):
    for seed, adapted in enumerate(("AG", "BG", "BG")):
        job_factory(seed=seed, predictions=[("grid_type", 0, "AG", "CG", adapted)])
    seed_count, confusions = sum_confusions(find_variant(JobComparison(tmp_path)))
    assert (seed_count, confusions["grid_type"].counts[0, :3].tolist()) == (3, [1, 2, 0])
