"""The default job at full size."""

from gridfd.diagnosis.targets import TARGETS


def test_default_job_reaches_minimum_accuracy(run_command):
    (result,) = run_command("fusion=tensor", "learner=maml", "-m").results.values()
    for target, min_accuracy in zip(TARGETS, (0.98, 0.93, 0.93), strict=True):
        assert result["metrics"][f"{target}/accuracy"] >= min_accuracy
        assert result["metrics"][f"{target}/zero_shot_accuracy"] >= min_accuracy
