"""Time `gridfd report` from a cold start on 1,000 synthetic jobs of full size.

python experiments/speed/report.py
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gridfd.diagnosis.targets import TARGETS
from gridfd.run import compose_job
from gridfd.utils.results import PREDICTIONS_FILE, JobOrigin, JobResult, write_config, write_curves

INSTALLATION_COUNT = 60
INCIDENTS_PER_INSTALLATION = 24
PREDICTIONS_PER_INCIDENT = 3
EPOCH_COUNT = 20
DISTINCT_PREDICTION_FILE_COUNT = 7
ACCURACY = 0.8


def generate_predictions(rng: np.random.Generator) -> bytes:
    """Return a predictions file with fixed true labels and random predictions."""
    lines = ["target,incident,truth,zero_shot,adapted,cluster"]
    incidents = np.arange(INSTALLATION_COUNT * INCIDENTS_PER_INSTALLATION).repeat(PREDICTIONS_PER_INCIDENT)
    for target, (_, classes) in TARGETS.items():
        class_names = np.array(classes or ["none", *(f"site {index}" for index in range(100))])
        true_labels = class_names[incidents % len(class_names)]
        shape = (2, len(true_labels))  # zero-shot and adapted
        predictions = np.where(rng.random(shape) < ACCURACY, true_labels, rng.choice(class_names, shape))
        rows = zip(incidents, true_labels, *predictions, incidents // INCIDENTS_PER_INSTALLATION, strict=True)
        lines += [",".join(map(str, (target, *row))) for row in rows]
    return "\r\n".join([*lines, ""]).encode("utf-8-sig")


def generate_metrics(rng: np.random.Generator, names: list[str], low: float, high: float) -> dict[str, float]:
    """Return a uniform random value in [low, high) for each target and each of `names`."""
    return {f"{target}/{name}": rng.uniform(low, high) for target in TARGETS for name in names}


def write_jobs(output_directory: Path, variant_count: int, seed_count: int) -> None:
    """Write one finished job per variant and seed into `output_directory`."""
    rng = np.random.default_rng(0)
    default_config = compose_job().config
    prediction_files = [generate_predictions(rng) for _ in range(DISTINCT_PREDICTION_FILE_COUNT)]
    for job_index, (variant, seed) in enumerate(np.ndindex(variant_count, seed_count)):
        job_directory = output_directory / f"job-{job_index}"
        job_directory.mkdir()
        config = default_config | {
            "seed": seed,
            "dataset": default_config["dataset"] | {"seed": seed},
            "learner": default_config["learner"] | {"lr": 0.1 / (variant + 1)},
        }
        write_config(job_directory, config)
        metrics = generate_metrics(
            rng, ["accuracy", "zero_shot_accuracy", "val_accuracy", "macro_f1"], 0.7, 0.9
        )
        metrics |= {f"{target}/ci95": 0.02 for target in TARGETS}
        JobResult(status="ok", config=config, metrics=metrics, origin=JobOrigin(code="0")).write_json(
            job_directory
        )
        curves = []
        for epoch in range(EPOCH_COUNT):
            for names in (["train_loss"], ["val_accuracy", "val_zero_shot_accuracy"]):
                curves.append({"epoch": epoch, "step": 100 * epoch} | generate_metrics(rng, names, 0.5, 1))
        write_curves(job_directory, curves)
        (job_directory / PREDICTIONS_FILE).write_bytes(prediction_files[job_index % len(prediction_files)])


def read_clocks() -> np.ndarray:
    """Return the wall-clock time and the child processes' CPU time, in seconds."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter(), usage.ru_utime + usage.ru_stime])


def time_report(output_directory: Path) -> np.ndarray:
    """Run `gridfd report` and return its wall-clock and CPU seconds."""
    start_s = read_clocks()
    subprocess.run(
        [sys.executable, "-m", "gridfd", "report", output_directory], check=True, capture_output=True
    )
    return read_clocks() - start_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="number of runs to take the median of")
    repeat_count = parser.parse_args().repeats
    print("| Variants | Seeds | Seconds | CPU seconds |\n| --- | --- | --- | --- |")
    for variant_count, seed_count in ((10, 100), (1000, 1)):
        with tempfile.TemporaryDirectory() as directory:
            write_jobs(Path(directory), variant_count, seed_count)
            wall_s, cpu_s = np.median([time_report(Path(directory)) for _ in range(repeat_count)], 0)
        print(f"| {variant_count:,} | {seed_count} | {wall_s:.1f} | {cpu_s:.1f} |", flush=True)


if __name__ == "__main__":
    main()
