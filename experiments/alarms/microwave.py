"""Classify the failure types of microwave links from their alarms, in five folds grouped by alarm pattern.

python experiments/alarms/microwave.py TABLE.csv [--seeds N] [--only all-rows|few-shot] [overrides]
"""

import argparse
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import numpy as np
import torch
lazy from sklearn.ensemble import RandomForestClassifier

from gridfd.diagnosis.scoring import compute_macro_f1
from gridfd.run import compose_job
from gridfd.tabular.tables import read_entries
from gridfd.training.datamodule import IncidentDataModule
from gridfd.utils.confidence_intervals import compute_ci_half_width

TARGET, FOLD_COUNT = "comm_type", 5
# Zero-shot: like the forest, the network gets no example from the test fold.
ALL_ROWS = ["learner=cnn", "protocol.shots=0", "protocol.queries=10", "protocol.repeats=1"]
FEW_SHOT = ["learner=maml", "protocol=nway", "protocol.ways=4", "protocol.queries=5"]
FEW_SHOT += ["protocol.tasks_per_step=8", "protocol.scored_tasks=200"]


def compose_fold_jobs(seed, overrides):
    """Compose one job per fold."""
    common = ["dataset=table", "dataset.group_by_pattern=true", "dataset.train_on_val=true", "trainer=cpu"]
    common += ["+trainer.check_val_every_n_epoch=20", f"seed={seed}"]
    return [compose_job(*common, f"dataset.fold={fold}", *overrides) for fold in range(FOLD_COUNT)]


def get_alarm_patterns(job, incidents):
    """Return an (incidents, alarms) array that is 1 where the alarm was active, else 0."""
    all_incidents = job.dataset.content()
    row_by_name = {name: row for row, name in enumerate(all_incidents.names)}
    rows = [row_by_name[name] for name in incidents.names]
    return (all_incidents.features[rows] > 0).double().numpy()


def predict_with_network(job):
    """Run `job`, and return the true and the predicted class of each test row."""
    rows = read_entries(job.run().directory / "predictions.csv", ["truth", "zero_shot"])
    classes = job.dataset.content().custom_classes
    labels = [classes.index(cells["truth"]) for _, cells in rows]
    predictions = [classes.index(cells["zero_shot"]) for _, cells in rows]
    return labels, predictions


def predict_with_forest(job):
    """Fit a random forest on the splits of `job`, and return the true and the predicted test classes."""
    train, test = job.dataset.incidents("train", None), job.dataset.incidents("test", None)
    forest = RandomForestClassifier(random_state=job.seed)
    forest.fit(get_alarm_patterns(job, train), train.labels[TARGET])
    return test.labels[TARGET].numpy(), forest.predict(get_alarm_patterns(job, test))


def score_pooled_folds(predict, fold_jobs):
    """Return the macro-F1 and the accuracy of `predict` over the test rows of all folds."""
    labels, predictions = np.concatenate([predict(job) for job in fold_jobs], 1)
    return compute_macro_f1(labels, predictions), np.mean(labels == predictions)


def compute_centroid_accuracy(job):
    """Score the nearest centroid on the test episodes of `job`. A tie of n classes counts as 1/n."""
    datamodule = IncidentDataModule(job.dataset, job.fusion, job.protocol, job.seed)
    datamodule.setup()
    episodes = datamodule.evaluation_episodes["test"][TARGET]
    patterns = get_alarm_patterns(job, datamodule.incidents["test"])
    ways, shots = job.protocol.ways, job.protocol.shots
    # Sums instead of means keep the arithmetic exact, so that ties are detected.
    class_sums = patterns[episodes.support].reshape(len(episodes.support), 1, ways, shots, -1).sum(3)
    distances = np.square(shots * patterns[episodes.query][:, :, None] - class_sums).sum(-1)
    is_nearest = distances == distances.min(-1, keepdims=True)
    one_hot_labels = np.eye(ways).repeat(job.protocol.queries, 0)
    return np.mean((is_nearest * one_hot_labels).sum(-1) / is_nearest.sum(-1))


def score_few_shot(fold_jobs):
    """Return the accuracies of the learner and of the nearest centroid, averaged over the folds."""
    scores = [(job.run().metrics[f"{TARGET}/accuracy"], compute_centroid_accuracy(job)) for job in fold_jobs]
    return np.mean(scores, 0)


def print_row(name, scores_by_seed):
    """Print each column's mean over the seeds, with its 95% interval."""
    columns = np.transpose(scores_by_seed)
    cells = [f"{column.mean():.3f} ± {compute_ci_half_width(column):.3f}" for column in columns]
    print(f"| {' | '.join([name, *cells])} |", flush=True)


def print_all_rows_table(seed_count, overrides):
    """Compare the network with a random forest, both trained on all training rows."""
    jobs_by_seed = [compose_fold_jobs(seed, [*ALL_ROWS, *overrides]) for seed in range(seed_count)]
    print("| Model | Macro-F1 | Accuracy |\n| --- | --- | --- |")
    network_scores = np.array([score_pooled_folds(predict_with_network, jobs) for jobs in jobs_by_seed])
    print_row("`learner=cnn`", network_scores)
    if find_spec("sklearn") is None:
        print("\nInstall scikit-learn for the random forest.")
        return
    forest_scores = np.array([score_pooled_folds(predict_with_forest, jobs) for jobs in jobs_by_seed])
    print_row("Random forest", forest_scores)
    print_row("Difference, seed by seed", network_scores - forest_scores)


def print_few_shot_table(seed_count, overrides):
    """Compare MAML with the nearest centroid, at one and five shots."""
    print("| 4-way accuracy | `learner=maml` | Nearest centroid |\n| --- | --- | --- |")
    for shots in (1, 5):
        job_overrides = [*FEW_SHOT, f"protocol.shots={shots}", *overrides]
        scores = [score_few_shot(compose_fold_jobs(seed, job_overrides)) for seed in range(seed_count)]
        print_row(f"{shots}-shot", scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("table")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, default=5, choices=range(2, 101), metavar="N")
    parser.add_argument("--only", choices=["all-rows", "few-shot"])
    arguments = parser.parse_intermixed_args()
    torch.set_num_threads(1)
    with TemporaryDirectory() as directory:
        overrides = [f"dataset.path='{arguments.table}'", f"output_dir='{directory}'", *arguments.overrides]
        for name, print_table in {"all-rows": print_all_rows_table, "few-shot": print_few_shot_table}.items():
            if arguments.only in (None, name):
                print_table(arguments.seeds, overrides)
                print()


if __name__ == "__main__":
    main()
