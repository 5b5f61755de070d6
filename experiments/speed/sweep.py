"""Measure a sweep of 100 smoke jobs: its memory over time, its cache entries, and the time to rerun it."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

OVERRIDES = ["experiment=smoke", "fusion=none,concat,cp,tensor,paper", "learner=cnn,maml", "seed=range(10)"]
JOBS_PER_INTERVAL = 20
INTERVAL_COUNT = 5
POLL_INTERVAL_S = 0.2
RERUN_COUNT = 3
DISCARD_OUTPUT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def read_resident_mb(pid: int) -> float:
    """Return the resident memory of a process. Linux only."""
    page_count = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return page_count * 4096 / 1e6


def count_files(directory: Path, pattern: str) -> int:
    """Count the files in `directory` that match the glob `pattern`."""
    return len(list(directory.glob(pattern)))


def measure_sweep(output_directory: Path) -> None:
    """Run the sweep into `output_directory`, rerun it, and print the measurements."""
    command = [sys.executable, "-m", "gridfd.run", f"output_dir={output_directory}", *OVERRIDES, "-m"]
    peaks_mb = [0.0] * INTERVAL_COUNT
    start_s = time.perf_counter()
    with subprocess.Popen(command, **DISCARD_OUTPUT) as process:
        while process.poll() is None:
            finished_count = count_files(output_directory, "*/result.json")
            interval = min(finished_count // JOBS_PER_INTERVAL, INTERVAL_COUNT - 1)
            peaks_mb[interval] = max(peaks_mb[interval], read_resident_mb(process.pid))
            time.sleep(POLL_INTERVAL_S)
    assert process.returncode == 0
    print(f"{count_files(output_directory, '*/result.json')} jobs in {time.perf_counter() - start_s:.0f} s")
    print(f"Peak memory per {JOBS_PER_INTERVAL} jobs (MB):", *(f"{peak_mb:.0f}" for peak_mb in peaks_mb))
    for prefix in ("incidents", "fused"):
        print(f"Cache entries of {prefix}: {count_files(output_directory, f'cache/{prefix}-*.pt')}")
    for _ in range(RERUN_COUNT):
        start_s = time.perf_counter()
        subprocess.run(command, check=True, **DISCARD_OUTPUT)
        print(f"Rerun: {time.perf_counter() - start_s:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        measure_sweep(Path(directory))
