"""HaLRTC on the Birmingham car park occupancy data, compared with published errors. `-s` prints them."""

import csv

import pytest
import scipy.io
import torch

from gridfd.tensor import halrtc

# RM masks random entries, and NM whole days.
CASES = [(pattern, rate) for pattern in ("RM", "NM") for rate in (0.1, 0.3, 0.5, 0.6, 0.7)]


@pytest.fixture(scope="module")
def published_errors(shared_data):
    errors = {}
    with (shared_data / "tensors" / "published.csv").open() as file:
        for row in csv.DictReader(file):
            errors[row["pattern"], float(row["rate"])] = {
                "mape": float(row["mape"]),
                "rmse": float(row["rmse"]),
            }
    return errors


@pytest.fixture(scope="module")
def compute_errors(shared_data):
    """A function that masks the data, completes it, and returns the errors on the masked entries."""

    def load_array(name):
        array = scipy.io.loadmat(shared_data / f"tensors/birmingham/{name}.mat")[name]
        return torch.tensor(array.astype(float))

    occupancy = load_array("tensor")
    is_recorded = occupancy > 0
    mask_noise = {"RM": load_array("random_tensor"), "NM": load_array("random_matrix")[..., None]}

    def evaluate_completion(pattern, rate, scale=1, dtype=torch.float32, **options):
        is_masked = mask_noise[pattern] <= rate
        is_scored = is_masked & is_recorded
        x = (occupancy * scale).masked_fill(is_masked | ~is_recorded, torch.nan).to(dtype)
        residuals = (halrtc(x, **options) / scale - occupancy)[is_scored]
        mape = (residuals.abs() / occupancy[is_scored]).mean().item()
        rmse = residuals.square().mean().sqrt().item()
        print(f"\n{pattern} {rate} scale={scale:g} {options}: MAPE {mape:.6g}, RMSE {rmse:.6g}", end=" ")
        return {"mape": mape, "rmse": rmse}

    return evaluate_completion


@pytest.mark.parametrize("case", CASES, ids=str)
def test_halrtc_with_published_settings_reproduces_published_errors(compute_errors, published_errors, case):
    errors = compute_errors(*case, dtype=torch.float64, rho=1e-5)
    assert errors == pytest.approx(published_errors[case], rel=1e-4)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_halrtc_with_defaults_matches_published_rmse_at_any_scale(
    compute_errors, published_errors, case, scale
):
    assert compute_errors(*case, scale=scale)["rmse"] == pytest.approx(
        published_errors[case]["rmse"], rel=0.05
    )


@pytest.mark.parametrize(("pattern", "max_rmse"), [("RM", 18), ("NM", 47)])
def test_halrtc_with_truncation_has_lower_rmse(compute_errors, pattern, max_rmse):
    assert compute_errors(pattern, 0.3, truncation=0.15)["rmse"] <= max_rmse


def test_halrtc_with_many_missing_days_needs_small_truncation(compute_errors, published_errors):
    small_truncation_rmse = compute_errors("NM", 0.6, truncation=0.05)["rmse"]
    large_truncation_rmse = compute_errors("NM", 0.6, truncation=0.15)["rmse"]
    assert small_truncation_rmse < published_errors["NM", 0.6]["rmse"] < large_truncation_rmse


def test_halrtc_with_threshold_above_all_singular_values_does_not_stop_early(
    compute_errors, published_errors
):
    errors = compute_errors("RM", 0.3, scale=0.1, rho=1e-5)
    assert errors["rmse"] == pytest.approx(published_errors["RM", 0.3]["rmse"], rel=0.05)
