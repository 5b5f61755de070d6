"""`make bench`: time gridfd against reference implementations, and update the tables in docs/results.md.

Pass script names to run only those. Only the columns of the current device, CPU or GPU, are updated.
"""

import json
import platform
import re
import subprocess
import sys
from pathlib import Path

import torch

from gridfd.utils.atomic_write import write_text_atomically

ROOT = Path(__file__).resolve().parents[2]
PAGE_PATH = ROOT / "docs" / "results.md"
# The scripts that print rows of the peer table, each with the virtual environment that has its peer.
PEER_SCRIPTS = {
    "maml": ".venv-learn2learn",
    "cp_als": ".venv",
    "halrtc": ".venv",
    "agents": ".venv",
    "benchmarl_peer": ".venv-benchmarl",
}
# The scripts that print a complete table. `wide` does not use a GPU.
TABLE_SCRIPTS = ("jobs", "wide")
HEADER = ["Work", "Peer", "CPU: peer, gridfd", "Speed-up", "Goal", "GPU: peer, gridfd", "Speed-up", "Goal"]
CPU_COLUMN, GPU_COLUMN = 2, 5  # the first of each device's three columns
UNMEASURED_CELLS = ["not measured", "", ""]


def run_script(name: str) -> str:
    """Run a benchmark script in its virtual environment and return its stdout."""
    print(f"Running {name}.py", file=sys.stderr)
    python = ROOT / PEER_SCRIPTS.get(name, ".venv") / "bin" / "python"
    process = subprocess.run([python, Path(__file__).with_name(f"{name}.py")], capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{process.stderr}\n{name}.py failed with exit code {process.returncode}")
    return process.stdout


def format_duration(seconds: float) -> str:
    """Format with three significant digits, in s, ms or µs."""
    value, unit = seconds, "s"
    for smaller_unit in ("ms", "µs"):
        if value < 1:
            value, unit = value * 1e3, smaller_unit
    rounded = float(f"{value:.3g}")
    return f"{rounded:g} {unit}"


def update_peer_table(table: str, measurements: list[dict], on_gpu: bool) -> str:
    """Return the Markdown `table` with one device's cells replaced.

    Args:
        table: The existing table; may be empty.
        measurements: Objects printed by `harness.print_result_row`.
        on_gpu: Whether they were measured on a GPU.
    """
    rows = {}
    for line in table.splitlines()[2:]:
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        rows[cells[0], cells[1]] = cells
    for measurement in measurements:
        key = measurement["work"], measurement["peer"]
        cells = rows.setdefault(key, [*key, *UNMEASURED_CELLS, *UNMEASURED_CELLS])
        cpu_goal, gpu_goal = measurement["goals"]
        cells[CPU_COLUMN + 2] = f"{cpu_goal}x" if cpu_goal else ""
        cells[GPU_COLUMN + 2] = f"{gpu_goal}x" if gpu_goal else ""

        column, goal = (GPU_COLUMN, gpu_goal) if on_gpu else (CPU_COLUMN, cpu_goal)
        speedup = measurement["peer_s"] / measurement["gridfd_s"]
        cells[column] = (
            f"{format_duration(measurement['peer_s'])}, {format_duration(measurement['gridfd_s'])}"
        )
        cells[column + 1] = f"**{speedup:.1f}x**"
        if goal and speedup < goal:
            cells[column + 1] += ", missed"
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (HEADER, ["---"] * len(HEADER), *rows.values()))


def compile_section_pattern(name: str) -> re.Pattern[str]:
    """Return a pattern for the text between `<!-- name -->` and `<!-- end -->`."""
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=\n<!-- end -->)", re.DOTALL)


def describe_hardware() -> str:
    """Return the GPU's name, or the CPU's name and core count."""
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    cpuinfo_path = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo_path.read_text()) if cpuinfo_path.exists() else None
    cpu_name = match[1] if match else platform.processor()
    return f"{torch.get_num_threads()} cores of {cpu_name}"


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device = "GPU" if on_gpu else "CPU"
    known_scripts = [*PEER_SCRIPTS, *TABLE_SCRIPTS]
    scripts = sys.argv[1:] or [name for name in known_scripts if not (on_gpu and name == "wide")]
    unknown_scripts = set(scripts) - set(known_scripts)
    if unknown_scripts:
        sys.exit(f"Unknown script {min(unknown_scripts)!r}; choose from {', '.join(known_scripts)}")

    peer_section = compile_section_pattern("peers")
    torch_version = torch.__version__.partition("+")[0]
    for script in scripts:
        output = run_script(script)
        page = PAGE_PATH.read_text(encoding="utf-8")
        sections = {device: f"{device}: {describe_hardware()}, with torch {torch_version}."}
        if script in PEER_SCRIPTS:
            measurements = [json.loads(line) for line in output.splitlines()]
            sections["peers"] = update_peer_table(peer_section.search(page)[0], measurements, on_gpu)
        else:
            sections[f"{script} on {device}"] = output.strip()
        for name, text in sections.items():
            page = compile_section_pattern(name).sub(lambda _, text=text: text, page)
        write_text_atomically(PAGE_PATH, page)
    print(peer_section.search(page)[0])


if __name__ == "__main__":
    main()
