"""Time each command and public function at its typical input size and at ten times that, in new processes.

python experiments/speed/wide.py [--quick] [--data ../shared/data] [FILTER ...]
"""

import argparse
import io
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np

from gridfd import InputError, cli, read_record
from gridfd.comms.alarms import Alarm
from gridfd.comms.simulation.example import build_example_files
from gridfd.grid.reading import find_records
from gridfd.grid.simulation.example import generate_example_records

# The workbook writer belongs to the tests, and the repository root is not on a script's import path.
sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.tabular.workbook_writer import write_workbook

# A child process inherits its parent's peak memory, so a small intermediate process starts the workload.
TIMER_SCRIPT = """import resource, subprocess, sys, time
start_s = time.perf_counter()
process = subprocess.run(sys.argv[1:], capture_output=True)
assert not process.returncode, process.stderr
print(time.perf_counter() - start_s, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)"""
SIMULATION_SCRIPT = """from gridfd.diagnosis.encodings import ENCODINGS
from gridfd.run import compose_job
from gridfd.utils.cache import Cache
dataset = compose_job(*{overrides}).dataset
splits = [dataset.incidents(split, Cache(None)) for split in ("train", "val", "test")]
evidence = [ENCODINGS[dataset.encoding].encode(incidents, incidents.waveforms) for incidents in splits]"""
SAMPLE_RATE_HZ = 6400
COLUMN_NAMES = ["time", "Va", "Vb", "Vc", "Ia", "Ib", "Ic"]

Workload = list[str] | str  # the arguments of `gridfd`, or Python code


class Benchmark(NamedTuple):
    """One row of the output table."""

    name: str
    size_template: str  # with a placeholder for `count`
    count: int | None  # the typical input size; None if the size is fixed
    prepare: Callable[[int], Workload]  # writes the input of that size into the working directory


def write_lines(file_name: str, *lines: str) -> str:
    Path(file_name).write_text("\n".join([*lines, ""]))
    return file_name


def generate_waveforms(duration_s: float, bay_count: int = 1, fault_count: int = 1) -> tuple[np.ndarray, ...]:
    """Return the times and the (6 x bays, samples) channels, with evenly spaced faults in the last bay."""
    time_s = np.arange(int(duration_s * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
    amplitudes = np.tile([[2e4]] * 3 + [[2e3]] * 3, (bay_count, len(time_s)))
    fault_period_s = duration_s / fault_count
    amplitudes[-3, abs(time_s % fault_period_s - fault_period_s / 2) < 0.05] = 3e4
    angle = 2 * np.pi * (50 * time_s - np.arange(6 * bay_count)[:, None] / 3)
    return time_s, amplitudes * np.cos(angle) + np.random.default_rng(0).normal(0, 9, amplitudes.shape)


def write_binary_record(duration_s: float, bay_count: int, fault_count: int = 1) -> str:
    _, analog = generate_waveforms(duration_s, bay_count, fault_count)
    channel_count, sample_count = analog.shape
    body = np.zeros(sample_count, [("number", "<u4"), ("timestamp", "<u4"), ("analog", "<i2", channel_count)])
    body["number"] = np.arange(sample_count) + 1
    body["analog"] = analog.T
    body.tofile("r.dat")
    lines = ["Long,1,1999", f"{channel_count},{channel_count}A,0D"]
    for index in range(channel_count):
        bay, channel = divmod(index, 6)
        unit = "V" if channel < 3 else "A"
        lines.append(f"{index + 1},Bay {bay} {COLUMN_NAMES[1 + channel]},,,{unit},1,0,0,-32767,32767,1,1,P")
    lines += [
        "50",
        "1",
        f"{SAMPLE_RATE_HZ},{sample_count}",
        *["13/01/2024,00:00:00.000000"] * 2,
        "BINARY",
        "1",
    ]
    return write_lines("r.cfg", *lines)


def write_timestamped_csv(row_count: int) -> str:
    time_s, analog = generate_waveforms(row_count / SAMPLE_RATE_HZ)
    timestamps = np.datetime64("2021-02-03T10:20:30") + (1e6 * time_s).round().astype("timedelta64[us]")
    rows = zip(timestamps.astype(str).tolist(), *analog.round(2).tolist(), strict=True)
    return write_lines("r.csv", ",".join(COLUMN_NAMES), *(",".join(map(str, row)) for row in rows))


@cache
def get_example_files() -> dict[str, bytes]:
    return generate_example_records() | build_example_files()


def write_labelled_examples(labels_name: str, count: int) -> list[str]:
    """Write a labels file of `count` rows, with as many copies of the example as needed. Return the files."""
    header, *example_rows = get_example_files()[labels_name].decode().splitlines()
    rows = []
    for index in range(count):
        copy_index, row_index = divmod(index, len(example_rows))
        if row_index == 0:
            Path(str(copy_index)).mkdir()
            for name, content in get_example_files().items():
                Path(str(copy_index), name).write_bytes(content)
        cells = zip(header.split(","), example_rows[row_index].split(","), strict=True)
        rows.append(
            [f"{copy_index}/{cell}" if column in ("file", "event") else cell for column, cell in cells]
        )
    write_lines(labels_name, header, *map(",".join, rows))
    return [row[0] for row in rows]


def prepare_diagnose(options: list[str], record_count: int) -> Workload:
    return ["diagnose", *write_labelled_examples("labels.csv", record_count), *options]


def prepare_workbooks(workbook_count: int) -> Workload:
    time_s, analog = generate_waveforms(1)
    workbook = write_workbook(
        Path("0.xlsx"), [COLUMN_NAMES, *np.vstack([time_s, analog.round(2)]).T.tolist()]
    )
    for index in range(1, workbook_count):
        Path(f"{index}.xlsx").write_bytes(workbook.read_bytes())
    return ["diagnose", ".", "--json"]


def prepare_diagnose_script(record_count: int) -> Workload:
    files = write_labelled_examples("labels.csv", record_count)
    return f"import gridfd\nfor file in {files}: gridfd.diagnose(gridfd.read_record(file))"


def prepare_read_script(file_name: str) -> Workload:
    return f"import gridfd; gridfd.read_record({file_name!r})"


def prepare_adapt(labels_name: str, options: list[str], example_count: int) -> Workload:
    write_labelled_examples(labels_name, example_count)
    return ["adapt", labels_name, "--output", "site.model", *options]


def prepare_locate(links: list, times: list, sites: list, alarms: list) -> Workload:
    write_lines("topology.csv", "source,target", *(f"{source},{target}" for source, target in links))
    rows = (f"{time},{site},{alarm}" for time, site, alarm in zip(times, sites, alarms, strict=True))
    return [
        "locate",
        write_lines("log.csv", "time,site,alarm", *rows),
        "--topology",
        "topology.csv",
        "--json",
    ]


def prepare_synthetic_log(alarm_count: int, site_count: int) -> Workload:
    """Write bursts of 50 known alarms, ten minutes apart, each on a few adjacent sites."""
    rng = np.random.default_rng(0)
    burst = np.arange(alarm_count) // 50
    sites = (
        rng.integers(site_count, size=alarm_count)[burst] + rng.integers(8, size=alarm_count)
    ) % site_count
    offsets_s = np.sort(600 * burst + rng.integers(30, size=alarm_count))
    times = np.datetime64("2024-01-13T00:00:00") + offsets_s.astype("timedelta64[s]")
    names = rng.choice([alarm.name for alarm in Alarm], alarm_count).tolist()
    links = list(nx.watts_strogatz_graph(site_count, 4, 0.1, 0).edges)
    return prepare_locate(links, times.astype(str).tolist(), sites.tolist(), names)


def prepare_pcic_log(directory: Path, use_known_names: bool, alarm_count: int) -> Workload:
    """Repeat the PCIC log. Its alarms are numbers, so the networks run only with `use_known_names`."""
    table = np.loadtxt(directory / "Alarm.csv", int, delimiter=",", skiprows=1, usecols=(0, 1, 2))
    alarm_ids, sites, start_s = np.resize(table, (alarm_count, 3)).T
    start_s += np.arange(alarm_count) // len(table) * (table[:, 2].max() + 1)
    adjacency = np.load(directory / "Topology.npy")
    isolated_sites = np.flatnonzero(~adjacency.any(0))
    links = [*np.argwhere(np.triu(adjacency)), *((site, "") for site in isolated_sites)]
    names = alarm_ids.tolist()
    if use_known_names:
        names = [Alarm(alarm_id % len(Alarm)).name for alarm_id in names]
    return prepare_locate(links, (1_700_000_000 + start_s).tolist(), sites.tolist(), names)


def prepare_simulation(overrides: list[str], incident_count: int) -> Workload:
    size_overrides = []
    for split, fraction in {"train": 0.75, "val": 0.1, "test": 0.15}.items():
        installation_count = max(round(fraction * incident_count / 24), 1)  # 24 is `dataset.incidents_each`
        size_overrides.append(f"dataset.installations.{split}={installation_count}")
    return SIMULATION_SCRIPT.format(overrides=overrides + size_overrides)


BENCHMARKS = [
    Benchmark("`gridfd --help`", "", None, lambda _: ["--help"]),
    Benchmark("`gridfd example`", "", None, lambda _: ["example", "demo"]),
    Benchmark("`gridfd diagnose`", "{} record", 1, partial(prepare_diagnose, [])),
    Benchmark("`gridfd diagnose --json`", "{} records", 45, partial(prepare_diagnose, ["--json"])),
    Benchmark(
        "`gridfd diagnose --lines --html`",
        "{} records",
        27,
        partial(prepare_diagnose, ["--lines", "0/lines.csv", "--html", "page.html"]),
    ),
    Benchmark(
        "`gridfd diagnose`, a long record",
        "{} s of 24 channels",
        30,
        lambda duration_s: ["diagnose", write_binary_record(duration_s, 4)],
    ),
    Benchmark(
        "`gridfd diagnose`, a wide record",
        "{} bays for 1 s",
        40,
        lambda bay_count: ["diagnose", write_binary_record(1, bay_count)],
    ),
    Benchmark(
        "`gridfd diagnose`, many faults",
        "{} faults, 2 s apart",
        20,
        lambda fault_count: ["diagnose", write_binary_record(2 * fault_count, 1, fault_count)],
    ),
    Benchmark("`gridfd diagnose`, a directory of workbooks", "{} of 6,400 rows", 5, prepare_workbooks),
    Benchmark("`gridfd.diagnose`", "{} records", 9, prepare_diagnose_script),
    Benchmark(
        "`gridfd.read_record`, binary",
        "{} s of 24 channels",
        30,
        lambda duration_s: prepare_read_script(write_binary_record(duration_s, 4)),
    ),
    Benchmark(
        "`gridfd.read_record`, CSV with clock times",
        "{} rows",
        100_000,
        lambda row_count: prepare_read_script(write_timestamped_csv(row_count)),
    ),
    Benchmark("`gridfd adapt`", "{} records", 18, partial(prepare_adapt, "labels.csv", [])),
    Benchmark(
        "`gridfd adapt --topology`",
        "{} logs",
        20,
        partial(prepare_adapt, "alarm-labels.csv", ["--topology", "0/topology.csv"]),
    ),
    Benchmark(
        "`gridfd locate`, a long log",
        "{} alarms at 200 sites",
        50_000,
        partial(prepare_synthetic_log, site_count=200),
    ),
    Benchmark(
        "`gridfd locate`, a large network",
        "{} sites, 10,000 alarms",
        2000,
        partial(prepare_synthetic_log, 10_000),
    ),
    Benchmark("Simulating and encoding `coupled`", "{} incidents", 9600, partial(prepare_simulation, [])),
    Benchmark(
        "Simulating and encoding `field`",
        "{} incidents",
        480,
        partial(prepare_simulation, ["dataset=grid", "dataset.preset=field", "dataset.encoding=detailed"]),
    ),
]


def find_readable_records(directory: Path) -> Iterator[str]:
    for path in find_records([directory]):
        with suppress(InputError):
            read_record(path)
            yield str(path)


def build_real_data_benchmarks(data_directory: Path) -> list[Benchmark]:
    def prepare_real_records(_: int) -> Workload:
        return ["diagnose", *find_readable_records(data_directory / "records")]

    prepare_pcic = partial(prepare_pcic_log, data_directory / "alarms" / "pcic_24v")
    return [
        Benchmark("`gridfd diagnose`, the real records", "", None, prepare_real_records),
        Benchmark("`gridfd locate`, PCIC as it is", "{} alarms", 64_598, partial(prepare_pcic, False)),
        Benchmark("`gridfd locate`, PCIC with known names", "{} alarms", 64_598, partial(prepare_pcic, True)),
    ]


def measure_in_new_process(workload: Workload) -> str:
    """Return the table cells for the seconds and the peak memory in GB."""
    arguments = ["-c", workload] if isinstance(workload, str) else ["-m", "gridfd", *workload]
    output = subprocess.check_output([sys.executable, "-c", TIMER_SCRIPT, sys.executable, *arguments])
    seconds, peak_gb = map(float, output.split())
    return f"{seconds:.1f} | {peak_gb:.2f}"


def run_smoke_test(workload: Workload) -> str:
    """Run `workload` in this process, which avoids importing torch for each one. Return the table cells."""
    stderr = io.StringIO()
    with redirect_stdout(io.StringIO()), redirect_stderr(stderr):
        try:
            status = exec(workload, {}) if isinstance(workload, str) else cli.main(workload)
        except SystemExit as error:
            status = error.code
    assert not status, stderr.getvalue()
    return "runs | "


def run_benchmark(benchmark: Benchmark, quick: bool) -> str:
    """Return the table row of `benchmark`."""
    counts = [benchmark.count, 10 * benchmark.count] if benchmark.count else [0]
    run_workload = measure_in_new_process
    if quick:
        counts, run_workload = [max(counts[0] // 100, 2)], run_smoke_test
    cells = [" | "] * 2
    for column, count in enumerate(counts):
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            cells[column] = run_workload(benchmark.prepare(count))
    size = benchmark.size_template.format(f"{benchmark.count or 0:,}")
    return f"| {benchmark.name} | {size} | {cells[0]} | {cells[1]} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="run only the benchmarks whose name contains one of these")
    parser.add_argument("--quick", action="store_true", help="smoke test with tiny inputs")
    parser.add_argument("--data", type=Path, help="directory of third-party records and logs to time too")
    options = parser.parse_args()
    benchmarks = BENCHMARKS + (build_real_data_benchmarks(options.data.resolve()) if options.data else [])
    print("| Entry | Usual size | Seconds | Peak GB | At ten times: seconds | Peak GB |")
    print("| --- | --- | --- | --- | --- | --- |")
    for benchmark in benchmarks:
        if not options.filters or any(text in benchmark.name for text in options.filters):
            print(run_benchmark(benchmark, options.quick), flush=True)


if __name__ == "__main__":
    main()
