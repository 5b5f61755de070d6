"""Benchmark reading large COMTRADE records against the `comtrade` package, and reading waveform tables.

.venv/bin/python experiments/speed/reading.py [--quick]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import comtrade
import numpy as np

from gridfd import read_record

# The writers are in the tests package, and a script's sys.path lacks the repository root.
sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.grid.reading.comtrade_writer import write_comtrade
from tests.tabular.workbook_writer import write_workbook

SAMPLE_COUNT, REPEAT_COUNT = (4_000, 1) if "--quick" in sys.argv else (200_000, 3)
ANALOG_COUNT, STATUS_COUNT = 24, 32
TABLE_HEADER = ["time", "Va", "Vb", "Vc", "Ia", "Ib", "Ic"]

rng = np.random.default_rng(0)
time_s = np.arange(SAMPLE_COUNT) / 10_000
analog = 1000 * np.sin(2 * np.pi * 50 * time_s + rng.uniform(0, 7, (ANALOG_COUNT, 1)))
analog = (analog + rng.normal(size=analog.shape)).round(3)
status = time_s > rng.uniform(0, time_s[-1], (STATUS_COUNT, 1))


def time_readers(*readers):
    """Return each reader's median duration in seconds, and its result.

    The runs are interleaved, so that background load affects all readers equally.
    """
    durations_s = [[] for _ in readers]
    results = [None] * len(readers)
    for _ in range(REPEAT_COUNT):
        for index, reader in enumerate(readers):
            results[index] = None  # Free the previous result outside the timed section.
            start_s = time.perf_counter()
            results[index] = reader()
            durations_s[index].append(time.perf_counter() - start_s)
    return list(map(statistics.median, durations_s)), results


def benchmark_comtrade(directory, body_format):
    """Check that both readers agree on a record, and print their durations as a table row.

    Args:
        directory: Receives the record's files.
        body_format: The COMTRADE body format.
    """
    path = directory / "r.cfg"
    write_comtrade(path, time_s, analog, status=status, revision=2013, body_format=body_format)
    (reference_s, gridfd_s), (expected, record) = time_readers(
        lambda: comtrade.load(str(path), use_double_precision=True), lambda: read_record(path)
    )
    np.testing.assert_allclose(record.analog, expected.analog, rtol=1e-12)
    np.testing.assert_allclose(record.time_s, expected.time, atol=1e-12)
    np.testing.assert_array_equal(record.status, expected.status)
    size_mb = path.with_suffix(".dat").stat().st_size / 1e6
    timings = f"{1e3 * reference_s:.0f} | {1e3 * gridfd_s:.1f} | {reference_s / gridfd_s:.1f}x"
    print(f"| {body_format} | {size_mb:.1f} | {timings} |", flush=True)


def format_csv(times, values):
    """Format a waveform table, with a blank cell for NaN.

    Args:
        times: Shape (samples,).
        values: Shape (6, samples).
    """
    rows = [TABLE_HEADER, *zip(times, *values.tolist(), strict=True)]
    text = "".join(",".join(map(str, row)) + "\r\n" for row in rows)
    return text.replace("nan", "")


def write_tables(directory):
    """Write each variant of a table of six channels, and yield its name, its path and its values."""
    values = analog[:6]
    values_with_gaps = np.where(rng.random(values.shape) < 0.01, np.nan, values)
    timestamps = np.datetime64("2021-02-03T10:20:30") + (1e6 * time_s).round().astype("timedelta64[us]")
    plain_text = format_csv(time_s, values)
    for name, text, expected in [
        ("CSV", plain_text, values),
        ("CSV with blank cells", format_csv(time_s, values_with_gaps), values_with_gaps),
        ("CSV with decimal commas", plain_text.replace(",", ";").replace(".", ","), values),
        ("CSV with clock times", format_csv(timestamps, values), values),
    ]:
        (directory / "r.csv").write_text(text, newline="")
        yield name, directory / "r.csv", expected
    rows = [TABLE_HEADER, *np.vstack([time_s, values]).T.tolist()]
    yield "Excel", write_workbook(directory / "r.xlsx", rows), values


def benchmark_table(name, path, expected):
    """Check the values read from a table, and print the duration as a table row.

    Args:
        name: The label of the row.
        path: The table's file.
        expected: The analog values, shape (6, samples).
    """
    (duration_s,), (record,) = time_readers(lambda: read_record(path))
    np.testing.assert_array_equal(record.analog, expected)
    np.testing.assert_allclose(record.time_s, time_s, atol=1e-9)
    size_mb = path.stat().st_size / 1e6
    print(
        f"| {name} | {size_mb:.1f} | {1e3 * duration_s:.0f} | {1e3 * duration_s / size_mb:.1f} |", flush=True
    )


with tempfile.TemporaryDirectory() as temporary_directory:
    print(f"{SAMPLE_COUNT} samples of {ANALOG_COUNT} analog and {STATUS_COUNT} status channels\n")
    print("| Body | MB | comtrade, ms | gridfd, ms | Speed-up |\n| --- | --- | --- | --- | --- |")
    for body_format in ("ASCII", "BINARY", "BINARY32", "FLOAT32"):
        benchmark_comtrade(Path(temporary_directory), body_format)
    print("\n| Table of six channels | MB | ms | ms per MB |\n| --- | --- | --- | --- |")
    for name, path, expected in write_tables(Path(temporary_directory)):
        benchmark_table(name, path, expected)
