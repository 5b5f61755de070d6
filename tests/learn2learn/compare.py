"""Compare the batched MAML engine with learn2learn. `make test-learn2learn` runs this file in its venv."""

import json
import subprocess
import sys

import pytest
import torch

from gridfd.diagnosis.targets import TARGETS
from tests.diagnosis.helpers import build_float64_case, compute_meta_gradient

IMAGE_OVERRIDES = [f"dataset.encoding=image learner.image_network={name}" for name in ("profiles", "plain")]


@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize("inner_steps", [1, 3])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("overrides", ["protocol=site", "protocol=nway", *IMAGE_OVERRIDES])
def test_meta_gradient_matches_learn2learn(smoke, overrides, target, inner_steps, first_order):
    job, data = smoke(
        *overrides.split(),
        f"learner.inner_steps={inner_steps}",
        f"learner.first_order={first_order}",
        "learner.inner_lr=0.05",
    )
    network, tasks = build_float64_case(job, data, target)
    reference_learner = job.learner.model_copy(update={"engine": "learn2learn"})
    expected = compute_meta_gradient(reference_learner, network, tasks)
    assert all(gradient.abs().max() > 1e-7 for gradient in expected)
    actual = compute_meta_gradient(job.learner, network, tasks)
    torch.testing.assert_close(actual, expected, atol=1e-11, rtol=1e-9)


def test_job_metrics_match_between_engines(tmp_path):
    overrides = ["experiment=smoke", "learner.engine=batched,learn2learn", f"output_dir={tmp_path}"]
    subprocess.run([sys.executable, "-m", "gridfd.run", *overrides, "-m"], check=True, capture_output=True)
    first, second = (json.loads(path.read_text())["metrics"] for path in tmp_path.glob("*/result.json"))
    assert first == pytest.approx(second, abs=0.02)
