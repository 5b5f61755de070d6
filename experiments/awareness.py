"""Print the agents' result tables. Each cell is the mean test reward of one job with three seeds.

python experiments/awareness.py access|fusion|trace [--quick] [overrides]
"""

import itertools
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import torch

from gridfd.run import compose_job


class TableSpec(NamedTuple):
    """The heading of the first column, and the overrides of each row and each column by label."""

    heading: str
    rows: dict[str, str]
    columns: dict[str, str]


def combine_overrides(first, second):
    """Return the Cartesian product of `first` and `second`, which both map labels to overrides."""
    label_pairs = itertools.product(first, second)
    return {f"{left}, {right}": f"{first[left]} {second[right]}" for left, right in label_pairs}


def append_override(overrides_by_label, override):
    return {label: f"{overrides} {override}" for label, overrides in overrides_by_label.items()}


AGENTS = {"DQN": "agent=dqn", "MAAC": "agent=maac", "filter": "agent=bayes"}
ACCESS_AGENTS = AGENTS | {"MAAC with attention": "agent=maac agent.critic=attention"}
FUSIONS = {f"`{name}`": f"fusion={name}" for name in ("none", "concat", "mean", "cp", "tensor")}
ACCESS_FUSIONS = {label: FUSIONS[label] for label in ("`none`", "`tensor`")}
TRACE_FUSIONS = FUSIONS | {"No readings": "fusion=none dataset.loss=1"}
GAMES = {"default": "", "30% lost": "dataset.loss=0.3", "coupling 0.8": "dataset.coupling=0.8"}
TABLES = {
    "access": TableSpec("Agent", append_override(ACCESS_AGENTS, "dataset.task=access"), ACCESS_FUSIONS),
    "fusion": TableSpec("Game, agent", combine_overrides(GAMES, AGENTS), FUSIONS),
    "trace": TableSpec("Agent", append_override(AGENTS, "dataset=trace"), TRACE_FUSIONS),
}


def compute_cell(table_name, overrides):
    """Run the job with `overrides`, and format its rewards for the table `table_name`."""
    metrics = compose_job("seeds=3", *overrides).run().metrics
    text = f"{metrics['reward/mean']:.3f} ± {metrics['reward/ci95']:.3f}"
    if table_name == "access":
        text += f" ({metrics['reward/train_mean']:.2f})"
    return text


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_table(table_name, *arguments):
    """Run the jobs of the table `table_name` with the command-line `arguments`, and print it as Markdown."""
    heading, rows, columns = TABLES[table_name]
    if "--quick" in arguments:
        rows, columns = dict(itertools.islice(rows.items(), 1)), dict(itertools.islice(columns.items(), 1))
    common_overrides = ["experiment=smoke" if argument == "--quick" else argument for argument in arguments]
    jobs = []
    for row, column in itertools.product(rows.values(), columns.values()):
        jobs.append([*row.split(), *column.split(), *common_overrides])
    print_row([heading, *columns])
    print_row(["---"] * (1 + len(columns)))
    with ProcessPoolExecutor(initializer=torch.set_num_threads, initargs=[1]) as pool:
        cells = pool.map(compute_cell, itertools.repeat(table_name), jobs)
        for label in rows:
            print_row([label, *itertools.islice(cells, len(columns))])


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TABLES:
        sys.exit(__doc__)
    print_table(*sys.argv[1:])
