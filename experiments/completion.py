"""Compare Hankel completion settings with simple imputation, on gaps in validation waveforms.

python experiments/completion.py [--quick]
"""

import sys
import time
from functools import partial

import numpy as np
import torch

from gridfd.diagnosis.datasets.telemetry import TelemetryLoss
from gridfd.fusion import Interpolation
from gridfd.run import compose_job
from gridfd.utils.cache import Cache

MISSING_FRACTION = 0.3
SETTING_OVERRIDES = [
    *({"truncation": fraction} for fraction in (0.0, 0.1, 0.3)),
    *({"window": window} for window in (10, 20, 40)),
    *({"alpha": alpha} for alpha in ((1, 1, 1), (1, 1, 0), (0, 1, 1))),
    {"rho_growth": 1.05, "max_iter": 200},
]


def add_gaps(waveforms):
    """Return one copy of (records, 6, samples) `waveforms` per gap pattern, by description."""
    rng = np.random.default_rng(0)
    burst_only = TelemetryLoss(**dict.fromkeys(TelemetryLoss.model_fields, 0))
    is_missing = rng.random(waveforms.shape) < MISSING_FRACTION
    arrays = {
        f"{MISSING_FRACTION:.0%} of values": np.where(is_missing, np.nan, waveforms),
        f"{MISSING_FRACTION:.0%} of frames": np.where(is_missing[:, :1], np.nan, waveforms),
        "a burst": burst_only.drop_samples(waveforms.numpy(), True, rng),
    }
    return {pattern: torch.from_numpy(array) for pattern, array in arrays.items()}


def sum_per_quantity(values):
    """Sum (records, 6, samples) over phases and samples, to (records, 2) for voltage and current."""
    return values.unflatten(1, (2, 3)).sum((2, 3))


def compute_relative_error(completed, expected, is_missing):
    """Return the RMS error in the gaps relative to the signal's RMS, averaged over records and quantities."""
    mean_squared_error = sum_per_quantity((completed - expected) ** 2) / sum_per_quantity(is_missing)
    mean_square = sum_per_quantity(expected**2) / expected[0, :3].numel()
    return (mean_squared_error / mean_square).sqrt().mean().item()


def build_methods(default_completion, overrides):
    """Return the imputation functions to compare, by row title."""
    methods = {
        "zeros": partial(torch.nan_to_num, nan=0.0),
        "linear interpolation": Interpolation().complete,
        "**default**": default_completion,
    }
    for override in overrides:
        variant = default_completion.model_copy(update=override)
        if variant != default_completion:
            title = " ".join(f"`{key}={value}`" for key, value in override.items())
            methods[title] = variant
    return methods


def main():
    is_quick = "--quick" in sys.argv
    installation_count = 1 if is_quick else 20
    job = compose_job("dataset=grid", "dataset.gaps=false", f"dataset.installations.val={installation_count}")
    expected = job.dataset.incidents("val", Cache(None)).waveforms[:, 0]
    inputs = add_gaps(expected)
    methods = build_methods(job.fusion.completion, SETTING_OVERRIDES[:1] if is_quick else SETTING_OVERRIDES)

    print(f"| Fill | {' | '.join(inputs)} | ms a window |")
    print("|" + " --- |" * (len(inputs) + 2))
    for title, complete in methods.items():
        start_s = time.perf_counter()
        errors = [
            compute_relative_error(complete(tensor), expected, tensor.isnan()) for tensor in inputs.values()
        ]
        ms_per_window = 1e3 * (time.perf_counter() - start_s) / len(inputs) / len(expected)
        error_cells = " | ".join(f"{error:.3f}" for error in errors)
        print(f"| {title} | {error_cells} | {ms_per_window:.1f} |", flush=True)


if __name__ == "__main__":
    main()
