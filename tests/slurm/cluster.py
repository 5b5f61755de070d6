"""Sweeps on a real one-node Slurm cluster. `make test-slurm` runs this file, which takes several minutes."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

from gridfd.utils.results import read_curves, read_result

PROJECT_ROOT = Path(__file__).resolve().parents[2]
SLURM = "hydra/launcher=submitit_slurm"
ONE_CPU = "hydra.launcher.cpus_per_task=1"
# With a longer limit, submitit would interpret an early timeout signal as a preemption.
SHORT_TIME_LIMIT = "hydra.launcher.timeout_min=10"
SMALL_JOB = ("experiment=smoke", "dataset=comms")
EPOCH_COUNT = 250  # a preempted job continues for some seconds, and must not finish in that time
LONG_JOB = (*SMALL_JOB, "trainer=cpu", f"trainer.max_epochs={EPOCH_COUNT}")
TIMEOUT_S = 180


def get_command_output(*command):
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=TIMEOUT_S)
    return process.stdout.strip()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {TIMEOUT_S} s"
        time.sleep(0.1)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    script = PROJECT_ROOT / "scripts" / "slurm-cluster.sh"
    # The paths of pytest's temporary directories are too long for a socket.
    with tempfile.TemporaryDirectory(prefix="slurm-") as directory, pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("SLURM", "SBATCH", "SQUEUE", "CUDA")):
                patch.delenv(name)
        patch.setenv("SLURM_CONF", get_command_output(script, "start", directory))
        patch.setenv("PYTHONPATH", str(PROJECT_ROOT))
        patch.setenv("OMP_NUM_THREADS", "1")
        yield
        get_command_output(script, "stop", directory)


class SweepProcess:
    """A running `python -m gridfd.run ... -m`, with `directory` as its working directory."""

    def __init__(self, directory, overrides):
        directory.mkdir(exist_ok=True)
        self.output_directory = directory / "outputs"
        self.stdout, self.stderr = directory / "stdout", directory / "stderr"
        with self.stdout.open("w") as stdout, self.stderr.open("w") as stderr:
            command = [sys.executable, "-m", "gridfd.run", *overrides, "-m"]
            self.process = subprocess.Popen(command, cwd=directory, stdout=stdout, stderr=stderr)

    def wait_for_exit(self, exit_code=0):
        assert self.process.wait(TIMEOUT_S) == exit_code, self.stderr.read_text()
        return self

    def count_epochs(self):
        epochs = set()
        for directory in self.list_job_directories():
            epochs.update(row["epoch"] for row in read_curves(directory))
        return len(epochs)

    def wait_for_training(self):
        wait_until(lambda: self.count_epochs() >= 3 or self.process.poll() is not None)
        assert self.process.poll() is None, self.stderr.read_text()
        return self

    def list_job_directories(self):
        return sorted(path.parent for path in self.output_directory.glob("*/config.yaml"))

    def read_results(self):
        return [read_result(directory) for directory in self.list_job_directories()]

    def read_metrics_and_curves(self):
        (directory,) = self.list_job_directories()
        return read_result(directory).metrics, read_curves(directory)

    def read_job_logs(self):
        return "".join(path.read_text() for path in self.output_directory.rglob("*_log.err"))


@pytest.fixture
def start_sweep(tmp_path):
    """A function that starts a sweep. Its process and its Slurm jobs are stopped after the test."""
    sweeps = []

    def start_process(*overrides, directory_name="sweep"):
        sweeps.append(SweepProcess(tmp_path / directory_name, overrides))
        return sweeps[-1]

    yield start_process
    for sweep in sweeps:
        sweep.process.kill()
        sweep.process.wait()
    for job_id in list_queued_jobs():
        get_command_output("scancel", job_id)
    wait_until(lambda: not list_queued_jobs())


def list_queued_jobs(*filters):
    return get_command_output("squeue", "--noheader", "--array", "--format=%i", *filters).split()


def get_next_job_id():
    return re.search(r"NEXT_JOB_ID\s*= (\d+)", get_command_output("scontrol", "show", "config"))[1]


def query_accounting(job_id, field):
    """Return one value for each job of an array, and for each time that it was queued."""
    output = get_command_output("sacct", "-nPX", "--duplicates", f"--jobs={job_id}", f"--format={field}")
    return output.splitlines()


def list_running_tasks():
    """Return the PID and the environment of each task that this cluster is running, ordered by rank."""
    environments = {}
    for pid in re.findall(r"(?m)^\s*(\d+)", get_command_output("scontrol", "listpids")):
        with suppress(OSError):
            if Path(f"/proc/{pid}/exe").samefile(sys.executable):
                assignments = Path(f"/proc/{pid}/environ").read_text().split("\0")
                environments[int(pid)] = dict(line.partition("=")[::2] for line in assignments)
    return sorted(environments.items(), key=lambda task: task[1]["SLURM_PROCID"])


def preempt_job(job_id):
    get_command_output("sbatch", "--partition=high", "--exclusive", "--output=/dev/null", "--wrap=true")


def signal_timeout(job_id):
    get_command_output("scancel", "--signal=USR2", job_id)


def assert_job_resumes(sweep, interrupt_job):
    (job_id,) = list_queued_jobs()
    interrupt_job(job_id)
    epoch_counts = []

    def has_exited():
        epoch_counts.append(sweep.count_epochs())
        return sweep.process.poll() is not None

    wait_until(has_exited)
    sweep.wait_for_exit()
    (epoch,) = re.findall(r"resuming after epoch (\d+)", sweep.read_job_logs())
    assert 3 <= int(epoch) < EPOCH_COUNT
    assert epoch_counts == sorted(epoch_counts), "the job restarted from its first epoch"
    # The same job ID ran twice, so Slurm requeued the job and gridfd did not submit another.
    assert len(query_accounting(job_id, "State")) == 2


def test_sweep_prints_table_and_rerun_submits_no_job(start_sweep):
    overrides = SLURM, *SMALL_JOB, "trainer=cpu", "seed=0,1"
    job_id = get_next_job_id()
    sweep = start_sweep(*overrides).wait_for_exit()
    table = sweep.stdout.read_text()
    assert [result.status for result in sweep.read_results()] == ["ok", "ok"]
    assert all(directory.name in table for directory in sweep.list_job_directories())
    assert ["gpu" in resources for resources in query_accounting(job_id, "AllocTRES")] == [False, False]

    job_id = get_next_job_id()
    assert start_sweep(*overrides).wait_for_exit().stdout.read_text() == table
    assert get_next_job_id() == job_id


def test_each_job_gets_separate_gpu_and_one_thread_per_cpu(start_sweep, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    sweep = start_sweep(SLURM, *SMALL_JOB, "seed=0,1")
    wait_until(lambda: len(list_queued_jobs("--states=running")) == 2 and len(list_running_tasks()) == 2)
    allocations = {(env["CUDA_VISIBLE_DEVICES"], env["OMP_NUM_THREADS"]) for _, env in list_running_tasks()}
    assert allocations == {("0", "2"), ("1", "2")}
    sweep.wait_for_exit()


@pytest.fixture(scope="module")
def uninterrupted_outputs(cluster, tmp_path_factory):
    sweep = SweepProcess(tmp_path_factory.mktemp("uninterrupted"), LONG_JOB)
    return sweep.wait_for_exit().read_metrics_and_curves()


@pytest.mark.parametrize("interrupt_job", [preempt_job, signal_timeout])
def test_requeued_job_matches_uninterrupted_job(start_sweep, uninterrupted_outputs, interrupt_job):
    sweep = start_sweep(SLURM, ONE_CPU, SHORT_TIME_LIMIT, *LONG_JOB).wait_for_training()
    assert_job_resumes(sweep, interrupt_job)
    assert sweep.read_metrics_and_curves() == uninterrupted_outputs


def test_job_with_too_many_timeouts_fails_without_traceback(start_sweep):
    sweep = start_sweep(SLURM, ONE_CPU, SHORT_TIME_LIMIT, "hydra.launcher.max_num_timeout=0", *LONG_JOB)
    sweep.wait_for_training()
    signal_timeout(*list_queued_jobs())
    (line,) = sweep.wait_for_exit(exit_code=1).stderr.read_text().splitlines()
    assert "timed-out too many times" in line


def test_killed_job_is_marked_failed_and_pending_jobs_finish(start_sweep):
    sequential = "hydra.launcher.array_parallelism=1"
    sweep = start_sweep(
        SLURM, ONE_CPU, sequential, *SMALL_JOB, "trainer=cpu", "trainer.max_epochs=1000,2,150"
    )
    sweep.wait_for_training()
    (killed_directory,) = sweep.list_job_directories()
    ((pid, _),) = list_running_tasks()
    assert len(list_queued_jobs("--states=pending")) == 2
    os.kill(pid, signal.SIGKILL)

    sweep.wait_for_exit(exit_code=1)
    statuses = {result.config["trainer"]["max_epochs"]: result.status for result in sweep.read_results()}
    assert statuses == {1000: "failed", 2: "ok", 150: "ok"}
    (line,) = [line for line in sweep.stdout.read_text().splitlines() if "failed" in line]
    assert killed_directory.name in line and "the job's process died" in line
    assert "Traceback" not in sweep.stderr.read_text()


def test_job_with_two_tasks_resumes_and_matches_spawned_job(start_sweep):
    overrides = *SMALL_JOB, "trainer=cpu", "trainer.devices=2", "trainer.max_epochs=60"
    sweep = start_sweep(SLURM, ONE_CPU, *overrides).wait_for_training()
    assert [env["SLURM_PROCID"] for _, env in list_running_tasks()] == ["0", "1"]
    assert_job_resumes(sweep, signal_timeout)
    spawned_sweep = start_sweep(*overrides, directory_name="spawned").wait_for_exit()
    assert sweep.read_metrics_and_curves() == spawned_sweep.read_metrics_and_curves()


@pytest.mark.parametrize("rank", [0, 1])
def test_job_fails_if_one_task_is_killed(start_sweep, rank):
    sweep = start_sweep(SLURM, ONE_CPU, *LONG_JOB, "trainer.devices=2").wait_for_training()
    pid, _ = list_running_tasks()[rank]
    os.kill(pid, signal.SIGKILL)
    assert [result.status for result in sweep.wait_for_exit(exit_code=1).read_results()] == ["failed"]


def test_sweep_waits_for_suspended_job(start_sweep):
    sweep = start_sweep(SLURM, ONE_CPU, *SMALL_JOB, "trainer=cpu", "trainer.max_epochs=60")
    sweep.wait_for_training()
    (job_id,) = list_queued_jobs()
    get_command_output("scontrol", "suspend", job_id)
    # Long enough for submitit to poll sacct, and then to stop waiting for the result file.
    time.sleep(35)
    get_command_output("scontrol", "resume", job_id)
    sweep.wait_for_exit()


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("hydra.launcher.partition=nowhere", "invalid partition specified: nowhere"),
        ("trainer.devices=auto", "trainer.devices: on Slurm it must be a number"),
        ("trainer.devices=1,2", "trainer.devices: on Slurm, start a separate sweep"),
        ("trainer=cpu,default", "trainer.accelerator: on Slurm, start a separate sweep"),
    ],
)
def test_invalid_slurm_sweep_prints_one_line(start_sweep, override, expected_message):
    sweep = start_sweep(SLURM, *SMALL_JOB, override, "seed=0,1").wait_for_exit(exit_code=1)
    (line,) = sweep.stderr.read_text().splitlines()
    assert line.startswith("gridfd: ") and expected_message in line
    assert not sweep.stdout.read_text() and not list_queued_jobs()
