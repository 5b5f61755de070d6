"""Fixtures for all tests. They import gridfd when they are used, so that a light test starts quickly."""

import gc
import subprocess
import sys
from pathlib import Path

import pytest
lazy import torch

from tests.figure_stubs import stub_job_figures

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_collection_finish():
    """Exclude the imported objects from the garbage collection after each job, as the command line does."""
    gc.freeze()


def pytest_unconfigure():
    """Prevent Triton from reporting frozen objects as leaks."""
    gc.unfreeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(scope="session")
def shared_data():
    """The directory of third-party data that is not distributed with the project."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the directory ../shared/data is missing")
    return SHARED_DATA


@pytest.fixture(scope="session")
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def smoke(cache_dir):
    """A function that returns the `experiment=smoke` job for some overrides, and its DataModule."""
    from gridfd.run import compose_job
    from gridfd.training.datamodule import IncidentDataModule

    def build_smoke_job(*overrides):
        job = compose_job("experiment=smoke", *overrides)
        data = IncidentDataModule(job.dataset, job.fusion, job.protocol, job.seed, cache_dir)
        data.setup()
        return job, data

    return build_smoke_job


@pytest.fixture
def imitate_graphs(monkeypatch):
    """A function that installs and returns a recorder, which replays steps on the CPU like a CUDA graph."""
    from tests.fake_cuda_graphs import FakeCudaRecorder

    def install_recorder(**options):
        recorder = FakeCudaRecorder(**options)
        monkeypatch.setattr("gridfd.graphs.RECORDER", recorder)
        return recorder

    return install_recorder


@pytest.fixture
def stub_figures(monkeypatch):
    """Replace the figures of jobs by stubs, in tests that do not assert on them."""
    stub_job_figures(monkeypatch)


@pytest.fixture
def share_cache(monkeypatch, cache_dir):
    """Make jobs use the session's cache, in tests that do not assert on it."""
    monkeypatch.setattr("gridfd.training.jobs.diagnosis.get_cache_directory", lambda config: cache_dir)


@pytest.fixture
def run_command(tmp_path, monkeypatch, capfd):
    """A function that runs `python -m gridfd.run` in an empty directory; by default in this process."""
    from gridfd.run import main
    from tests.run.helpers import CommandResult, read_results

    monkeypatch.chdir(tmp_path)

    def run_main(*arguments, output_dir="outputs", new_process=False):
        arguments = [f"output_dir={output_dir}", *arguments]
        if new_process:
            exit_code = subprocess.call([sys.executable, "-m", "gridfd.run", *arguments])
        else:
            monkeypatch.setattr(sys, "argv", ["gridfd.run", *arguments])
            exit_code = main()
        return CommandResult(exit_code, *capfd.readouterr(), read_results(tmp_path / output_dir))

    return run_main


@pytest.fixture
def records_directory(tmp_path):
    """A directory with 24 simulated COMTRADE records and their `labels.csv`."""
    import numpy as np

    from gridfd.grid.faults import LABELS
    from gridfd.grid.simulation import presets, transient
    from tests.grid.reading.comtrade_writer import write_comtrade

    directory = tmp_path / "site"
    directory.mkdir()
    scenarios = presets.draw_wide_scenarios(2, 12, np.random.default_rng(99))
    signals = transient.simulate_transients(scenarios.line, scenarios.event, 5, 5)[:, 0]
    time_s = np.arange(signals.shape[-1]) / 6400
    rows = ["file,label,onset_s,v_channels,i_channels"]
    for index, label_index in enumerate(scenarios.labels):
        # The leading "=" checks that file names are escaped in spreadsheets.
        file_name, label = f"={index}.cfg", LABELS[label_index]
        write_comtrade(directory / file_name, time_s, signals[index], frequency_hz=50)
        onset_s = "" if label == "none" else 0.1
        rows.append(f"{file_name},{label},{onset_s},0;1;2,3;4;5")
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory
