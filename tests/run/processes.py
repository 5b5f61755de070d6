"""The command line in a child process. A fork server saves the seconds that its imports take."""

import gc
import json
import multiprocessing
import os
import sys

import pytest

from gridfd.run import main
from tests.figure_stubs import stub_job_figures

TIMEOUT_S = 240

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(
    ["gridfd.training.jobs", "gridfd.run", "torch._dynamo", "matplotlib.backends.backend_agg", "pytest"]
)


def _run_main(output_directory, arguments, setup):
    gc.freeze()  # as the command does after its imports
    log_descriptor = os.open(output_directory.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for descriptor in (1, 2):
        os.dup2(log_descriptor, descriptor)
    stub_job_figures(pytest.MonkeyPatch())
    if setup:
        setup()
    sys.argv[1:] = [f"output_dir={output_directory}", *arguments]
    sys.exit(main())


def start_command(output_directory, *arguments, setup=None):
    """Start the command and return its process. `setup` is called in that process first."""
    process = _FORK_SERVER.Process(target=_run_main, args=(output_directory, arguments, setup))
    process.start()
    return process


def wait_for_exit_code(process):
    process.join(TIMEOUT_S)
    process.kill()
    return process.exitcode


def run_in_child(output_directory, *arguments, setup=None):
    """Run the command and return its exit code."""
    return wait_for_exit_code(start_command(output_directory, *arguments, setup=setup))


def read_log(output_directory):
    return output_directory.with_suffix(".log").read_text()


def read_outputs(output_directory):
    """Return the outputs of each job that must not depend on interruptions."""
    outputs = {}
    for directory in output_directory.glob("*-seed*"):
        outputs[directory.name] = {
            "metrics": json.loads((directory / "result.json").read_text())["metrics"],
            "files": sorted(path.name for path in directory.iterdir()),
            "tables": {path.name: path.read_text() for path in directory.glob("*.csv")},
        }
    return outputs
