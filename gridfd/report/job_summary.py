"""The table that is printed after a job or a sweep."""

from collections.abc import Iterable, Iterator, Mapping

from gridfd.diagnosis.targets import TARGETS
from gridfd.errors import escape_unprintable
from gridfd.report.cells import align_columns

_LEARNER_HEADER = ("job", "target", "accuracy %", "no example %", "macro F1")
_AGENT_HEADER = ("job", "reward", "optimum", "% of it")


def format_job_summary(jobs: Iterable[tuple[str, Mapping[str, float] | str]]) -> str:
    """Format one row per agent job, and one per target of a learner job.

    Args:
        jobs: each job's name, with its metrics or the reason why it has none.
    """
    learner_rows: list[tuple[str, ...]] = []
    agent_rows, unscored = [], []
    for job_name, metrics in jobs:
        name = escape_unprintable(job_name)
        if isinstance(metrics, str):
            unscored.append((name, escape_unprintable(metrics)))
        elif "reward/mean" in metrics:
            agent_rows.append(_format_agent_row(name, metrics))
        else:
            learner_rows.extend(_format_learner_rows(name, metrics))
    tables = (_LEARNER_HEADER, learner_rows, "<<>>>"), (_AGENT_HEADER, agent_rows, "<>>>")
    blocks = [align_columns([header, *rows], alignments) for header, rows, alignments in tables if rows]
    blocks = blocks or [["job"]]
    # A reason is too long for a column, so it follows the name unaligned.
    name_width = max(len(row[0]) for row in (*(agent_rows or learner_rows), *unscored))
    blocks[-1] += [f"{name:{name_width}}  {reason}" for name, reason in unscored]
    return "\n\n".join(map("\n".join, blocks))


def _format_learner_rows(name: str, metrics: Mapping[str, float]) -> Iterator[tuple[str, ...]]:
    for target in TARGETS:
        if f"{target}/accuracy" in metrics:
            accuracy = f"{100 * metrics[f'{target}/accuracy']:.1f} +- {100 * metrics[f'{target}/ci95']:.1f}"
            zero_shot_accuracy = f"{100 * metrics[f'{target}/zero_shot_accuracy']:.1f}"
            yield name, target, accuracy, zero_shot_accuracy, f"{metrics[f'{target}/macro_f1']:.3f}"
            name = ""  # only the first row names the job


def _format_agent_row(name: str, metrics: Mapping[str, float]) -> tuple[str, ...]:
    mean, optimum = metrics["reward/mean"], metrics["reward/optimum"]
    percent_of_optimum = f"{100 * mean / optimum:.1f}" if optimum > 0 else "-"
    return name, f"{mean:.3f} +- {metrics['reward/ci95']:.3f}", f"{optimum:.3f}", percent_of_optimum
