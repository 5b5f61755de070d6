"""After any interruption, a rerun of a sweep gives the outputs of an uninterrupted one."""

import errno
import itertools
import os
import random
import resource
import signal
import time
from functools import partial

import pytest

from gridfd.run import compose_job
from gridfd.training.resume import RESUME_FILE, ResumeCheckpoint
from tests.run.helpers import read_results
from tests.run.processes import read_log, read_outputs, run_in_child, start_command, wait_for_exit_code

pytestmark = pytest.mark.usefixtures("stub_figures")

SMALL_JOB = "experiment=smoke", "trainer=cpu", "trainer.max_epochs=3"
SWEEPS = {
    "learners": (*SMALL_JOB, "dataset=grid", "learner=maml,cnn", "-m"),
    "agents": (*SMALL_JOB, "agent=dqn,maac", "agent.replay_slots=40", "dataset.loss=0.2", "seeds=2", "-m"),
}


@pytest.fixture(scope="module", params=SWEEPS)
def sweep_arguments(request):
    return SWEEPS[request.param]


@pytest.fixture(scope="module")
def expected_outputs(sweep_arguments, tmp_path_factory):
    """The outputs of the sweep when it is not interrupted."""
    directory = tmp_path_factory.mktemp("uninterrupted") / "outputs"
    assert run_in_child(directory, *sweep_arguments) == 0
    assert len(read_outputs(directory)) == 2
    return read_outputs(directory)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "outputs"


def inject_fault_at_write(write_number, fault):
    """Call `fault` in the atomic write with this number, before the temporary file is renamed."""
    write_numbers, fsync = itertools.count(1), os.fsync
    os.fsync = lambda file: fault() if next(write_numbers) == write_number else fsync(file)


def kill_process():
    signal.raise_signal(signal.SIGKILL)


def simulate_full_disk():
    def raise_enospc(file):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    os.fsync = raise_enospc
    raise_enospc(None)


def kill_after_checkpoint(epoch_count):
    save_checkpoint = ResumeCheckpoint.on_train_epoch_end

    def save_and_kill(self, trainer, module):
        save_checkpoint(self, trainer, module)
        if trainer.current_epoch + 1 == epoch_count:
            kill_process()

    ResumeCheckpoint.on_train_epoch_end = save_and_kill


def test_sweep_killed_at_each_write_resumes(sweep_arguments, expected_outputs, output_directory):
    for write_number in itertools.count(2):
        setup = partial(inject_fault_at_write, write_number, kill_process)
        exit_code = run_in_child(output_directory, *sweep_arguments, setup=setup)
        if exit_code == 0:
            break
        assert exit_code == -signal.SIGKILL
    assert read_outputs(output_directory) == expected_outputs
    assert "resuming after epoch" in read_log(output_directory)
    assert not list(output_directory.rglob(".draft*"))


def test_sweep_killed_at_random_times_resumes(sweep_arguments, expected_outputs, output_directory):
    rng = random.Random(0)
    for _ in range(4):
        process = start_command(output_directory, *sweep_arguments)
        process.join(rng.uniform(0.4, 1.2))
        process.kill()
        process.join()
    assert run_in_child(output_directory, *sweep_arguments) == 0
    assert read_outputs(output_directory) == expected_outputs


def test_sweep_on_full_disk_prints_error_and_resumes(sweep_arguments, expected_outputs, output_directory):
    # With this limit, the kernel rejects a write in the middle of a file.
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (20_000, 20_000))
    assert run_in_child(output_directory, *sweep_arguments, setup=limit_file_size) == 1
    fill_disk = partial(inject_fault_at_write, 10, simulate_full_disk)
    assert run_in_child(output_directory, *sweep_arguments, setup=fill_disk) == 1
    log = read_log(output_directory)
    assert ": File too large\n" in log and ": No space left on device\n" in log
    assert "Traceback" not in log
    assert run_in_child(output_directory, *sweep_arguments) == 0
    assert read_outputs(output_directory) == expected_outputs


def test_sweep_recomputes_corrupt_files(sweep_arguments, expected_outputs, output_directory):
    run_in_child(output_directory, *sweep_arguments, setup=partial(kill_after_checkpoint, 2))
    (checkpoint_path,) = output_directory.glob(f"*/{RESUME_FILE}")
    for path in (checkpoint_path, *output_directory.glob("cache/*.pt")):
        content = path.read_bytes()
        offset = len(content) // 2
        path.write_bytes(content[:offset] + bytes(range(256)) + content[offset + 256 :])
    (checkpoint_path.parent / "result.json").write_text('{"format_version": 1, "status": "ok", "con')
    assert run_in_child(output_directory, *sweep_arguments) == 0
    assert read_outputs(output_directory) == expected_outputs
    assert f"{checkpoint_path} is damaged, so the job starts over" in read_log(output_directory)


def test_concurrent_sweeps_run_each_job_once(sweep_arguments, expected_outputs, output_directory):
    processes = [start_command(output_directory, *sweep_arguments) for _ in range(2)]
    assert list(map(wait_for_exit_code, processes)) == [0, 0]
    assert read_outputs(output_directory) == expected_outputs
    progress_bar_count = read_log(output_directory).count(":   0%|")
    assert progress_bar_count == 2


@pytest.mark.parametrize(
    "overrides",
    [
        "dataset=grid learner.relabelled_share=0.5 +trainer.accumulate_grad_batches=2 "
        "+trainer.val_check_interval=2",
        "dataset=comms +trainer.check_val_every_n_epoch=2 protocol=nway protocol.scored_tasks=10",
        "agent=maac agent.critic=attention dataset.task=access dataset.coupling=0.5",
        "agent=bayes",
    ],
)
def test_job_that_fails_after_every_epoch_resumes(run_command, monkeypatch, tmp_path, caplog, overrides):
    arguments = *SMALL_JOB, *overrides.split()
    assert run_command(*arguments, output_dir="uninterrupted").exit_code == 0
    save_checkpoint = ResumeCheckpoint.on_train_epoch_end

    def save_and_raise(*hook_arguments):
        save_checkpoint(*hook_arguments)
        raise RuntimeError("a transient error")

    with monkeypatch.context() as patch:
        patch.setattr(ResumeCheckpoint, "on_train_epoch_end", save_and_raise)
        assert [run_command(*arguments).exit_code for _ in range(3)] == [1, 1, 1]
    assert run_command(*arguments).exit_code == 0
    assert "resuming after epoch 3" in caplog.text
    assert read_outputs(tmp_path / "outputs") == read_outputs(tmp_path / "uninterrupted")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize(
    "overrides",
    ["dataset=comms trainer.max_epochs=2000", "agent=bayes trainer.max_epochs=1 dataset.test_slots=10000000"],
    ids=["during training", "during evaluation"],
)
def test_job_stopped_by_signal_is_marked_interrupted(output_directory, overrides, signal_number):
    arguments = "experiment=smoke", *overrides.split(), "seed=0,1", "-m"
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    process = start_command(output_directory, *arguments, setup=restore_sigint)
    while process.is_alive() and not list(output_directory.glob("*/metrics.csv")):
        time.sleep(0.05)
    time.sleep(0.2)
    os.kill(process.pid, signal_number)
    assert wait_for_exit_code(process) == 128 + signal_number
    (result,) = read_results(output_directory).values()
    assert (result["status"], result["error"]) == ("failed", "interrupted")
    assert "Traceback" not in read_log(output_directory)


def test_result_is_reused_only_by_same_code(run_command, monkeypatch):
    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in directory.iterdir()}

    arguments = *SMALL_JOB, "agent=bayes"
    (directory,) = run_command(*arguments, "-m").results
    expected_times = get_modification_times()
    assert "1 of 1 jobs had finished before" in run_command(*arguments).stderr
    assert compose_job(*arguments).run().directory.resolve() == directory
    monkeypatch.setattr("gridfd.utils.fingerprint._digest_package_source", lambda: b"after an edit")
    assert len(run_command(*arguments).results) == 2
    assert get_modification_times() == expected_times
