"""Write samples of the stored formats: `python -m tests.stored.write DIRECTORY [NAME ...]`.

The gridfd on the Python path writes them, in its current format.
An existing sample is never overwritten, because it represents the files that users have.
"""

import contextlib
import io
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from gridfd import InputError, cli
from gridfd.run import compose_job

INPUTS = Path(__file__).resolve().with_name("inputs")
COMMANDS = {
    "diagnose": ["diagnose", INPUTS / "record.csv", "--json"],
    "locate": ["locate", INPUTS / "alarms.csv", "--topology", INPUTS / "topology.csv", "--json"],
}

_DATASET_SIZE = "dataset.installations={train:16,val:1,test:2} dataset.incidents_each=12"
_SITE = f"{_DATASET_SIZE} protocol.repeats=1"
_NWAY = f"{_DATASET_SIZE} dataset.incidents_each=36 protocol=nway protocol.ways=3 protocol.scored_tasks=8"
_NETWORK = (
    "learner.width={grid:4,comms:4} learner.lr=0.03 trainer.max_epochs=2 "
    "protocol.steps_per_epoch=40 protocol.tasks_per_step=8"
)
_TREES = "learner=boosting learner.rounds=3 learner.tree_depth=3 learner.shrinkage=0.5"
_ALARM_IMAGES = "dataset=comms dataset.encoding=image fusion=none"
_ONE_SHOT = "protocol.shots=1 protocol.queries=1 protocol.repeats=1"
USER_LEARNER = "learner=cnn learner._target_=tests.stored.inputs.user_learner.HalvedLoss"
_SENSING = "experiment=smoke dataset.agents=2 dataset.channels=4"
_DQN = f"agent=dqn {_SENSING} agent.hidden=[4]"
_MAAC = f"agent=maac {_SENSING} agent.hidden=[4]"
JOBS = {
    "coupled": f"{_SITE} {_NETWORK} fusion.rank=2",
    "coupled-cp": f"{_SITE} {_NETWORK} fusion=cp fusion.rank=2",
    "coupled-concat": f"{_SITE} {_NETWORK} fusion=concat",
    "coupled-image": f"{_SITE} {_NETWORK} dataset.encoding=image fusion=paper fusion.rank=2",
    "grid": f"dataset=grid {_SITE} {_NETWORK}",
    "detailed": f"dataset=grid dataset.encoding=detailed fusion=linear {_SITE} {_NETWORK}",
    "comms": f"dataset=comms learner=cnn fusion=none {_SITE} {_NETWORK}",
    "nway": f"dataset=grid {_NWAY} {_NETWORK}",
    "image": f"dataset=grid dataset.encoding=image learner=cnn {_SITE} {_NETWORK}",
    "alarm-image": f"{_ALARM_IMAGES} {_SITE} {_NETWORK} dataset.installations.test=8",
    "rule": f"dataset=grid learner=rule {_SITE}",
    "protonet": f"dataset=grid learner=protonet {_SITE} {_NETWORK}",
    "protonet-comms": f"dataset=comms learner=protonet {_SITE} {_NETWORK}",
    "protonet-nway": f"dataset=grid learner=protonet {_NWAY} {_NETWORK}",
    "boosting": f"dataset=grid {_SITE} {_TREES}",
    "boosting-comms": f"dataset=comms {_SITE} {_TREES}",
    "rule-comms": f"dataset=comms learner=rule {_SITE}",
    "records": f"dataset=records dataset.path=inputs/records dataset.train_on=records {_ONE_SHOT} "
    + _NETWORK,
    "alarms": f"dataset=alarms dataset.path=inputs/logs dataset.topology=inputs/topology.csv {_DATASET_SIZE} "
    + f"{_ONE_SHOT} {_NETWORK}",
    "table": f"dataset=table dataset.path=inputs/table.csv {_ONE_SHOT} {_NETWORK}",
    "user-learner": f"dataset=grid {USER_LEARNER} {_SITE} {_NETWORK}",
    "dqn": f"{_DQN} fusion=concat",
    "dqn-tucker": _DQN,
    "dqn-trace": f"{_DQN} fusion=mean dataset=trace dataset.path=inputs/trace.csv",
    "maac": f"{_MAAC} fusion=cp fusion.rank=2 seeds=2",
    "maac-attention": f"{_MAAC} fusion=none agent.critic=attention dataset.task=access",
    "bayes": f"agent=bayes {_SENSING}",
    # These two have no model.
    "scored": "checkpoint=samples/grid",
    "failed": f"dataset=grid {_SITE} {_NETWORK} learner.lr=1e30",
}
# By sample name: the job whose model is adapted, and the arguments of `gridfd adapt`.
ADAPTED_MODELS = {
    "adapted-records": ("grid", "demo/labels.csv"),
    "adapted-logs": ("comms", "demo/alarm-labels.csv --topology demo/topology.csv"),
}
_MODEL_DEPENDENT_KEYS = ("fault_type", "site", "confidence", "candidates", "types")


def run_gridfd(*arguments):
    """Return the command's exit status and standard output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return cli.main(list(map(str, arguments))), output.getvalue()


def get_answers(model_path, command):
    """Return the model-dependent keys of the command's output on `INPUTS`, or None if it fails."""
    status, output = run_gridfd(*COMMANDS[command], "--model", model_path)
    if status:
        return None
    answers = []
    for answer in map(json.loads, output.splitlines()):
        answers.append({key: answer[key] for key in _MODEL_DEPENDENT_KEYS if key in answer})
    return answers


def write_adapted_sample(sample):
    job_name, arguments = ADAPTED_MODELS[sample.name]
    base_model_path = sample.with_name(job_name) / "model.ckpt"
    sample.mkdir(parents=True)
    run_gridfd("example", "demo")
    run_gridfd("adapt", *arguments.split(), "--model", base_model_path, "-o", sample / "model.ckpt")


def write_job_sample(sample):
    job = compose_job(*JOBS[sample.name].split())
    job_directory = job.get_directory().path
    with pytest.raises(InputError) if sample.name == "failed" else contextlib.nullcontext():
        job.run()
    sample.mkdir(parents=True)
    for name in ("model.ckpt", "result.json", "metrics.csv", "predictions.csv"):
        with contextlib.suppress(FileNotFoundError):
            shutil.copy(job_directory / name, sample)
    # Remove this machine's directories from the traceback.
    result_path = sample / "result.json"
    result_path.write_text(re.sub(r'(?<=File \\")[^"]*/', "", result_path.read_text()))


def write_sample(sample):
    """Write the sample that the directory `sample` is named after, and its model's answers."""
    if sample.name in ADAPTED_MODELS:
        write_adapted_sample(sample)
    else:
        write_job_sample(sample)
    answers = {}
    for command in COMMANDS:
        if command_answers := get_answers(sample / "model.ckpt", command):
            answers[command] = command_answers
    if answers:
        (sample / "answers.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    directory = Path(sys.argv[1]).resolve()
    samples = [directory / name for name in sys.argv[2:] or [*JOBS, *ADAPTED_MODELS]]
    # Relative paths in a temporary directory, so that no sample names a path of this machine.
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        shutil.copytree(INPUTS, "inputs")
        Path("samples").symlink_to(directory)
        for sample in samples:
            if not sample.exists():
                write_sample(sample)
