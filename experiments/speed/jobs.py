"""Time complete runs of `python -m gridfd.run`, including startup, each with an empty cache."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import parse_options

JOBS = [
    "fusion=tensor learner=maml",
    "agent=dqn",
    "agent=maac",
    "agent=maac seeds=8",
    # Ten times as many incidents as the default job.
    "dataset.installations={train:3000,val:400,test:600} trainer.max_epochs=2",
]
GPU_ONLY_JOBS = [f"agent={agent} seeds=8 agent.slots=120000" for agent in ("dqn", "maac")]
QUICK_JOB = "agent=dqn experiment=smoke"


def format_throughput(progress_output: str, config: dict) -> str:
    """Extract the mean rate, which the final progress bar shows. For agents, convert it to slots."""
    step_count, rate, unit = re.findall(r"/(\d+) \[[^,]*, +([\d.]+)(step/s|s/step)", progress_output)[-1]
    steps_per_second = float(rate) if unit == "step/s" else 1 / float(rate)
    if "agent" in config:
        return f"{steps_per_second * config['agent']['slots'] / int(step_count):,.0f} slots a second"
    return f"{steps_per_second:,.0f} steps a second"


def measure_job(overrides: str, accelerator: str) -> str:
    """Run one job with the given `overrides` on `accelerator`, and return its Markdown table row."""
    with tempfile.TemporaryDirectory() as output_directory:
        command = [sys.executable, "-m", "gridfd.run", f"output_dir={output_directory}", *overrides.split()]
        command.append(f"trainer.accelerator={accelerator}")
        start_s = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        progress_output = process.stderr.read()
        _, wait_status, usage = os.wait4(process.pid, 0)
        elapsed_s = time.perf_counter() - start_s
        assert wait_status == 0, progress_output
        result_path = next(Path(output_directory).glob("*/result.json"))
        config = json.loads(result_path.read_text())["config"]
    throughput = format_throughput(progress_output, config)
    return f"| `{overrides}` | {elapsed_s:.0f} | {usage.ru_maxrss / 1e6:.1f} | {throughput} |"


def main() -> None:
    options = parse_options(__doc__)
    jobs = JOBS + GPU_ONLY_JOBS if options.device.type == "cuda" else JOBS
    if options.quick:
        jobs = [QUICK_JOB]
    print("| Job | Seconds | Peak memory, GB | While training, with validation |\n| --- | --- | --- | --- |")
    for overrides in jobs:
        print(measure_job(overrides, options.device.type), flush=True)


if __name__ == "__main__":
    main()
