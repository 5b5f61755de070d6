"""Transitions of a record's status channels. They are reported, but never used for classification."""

import re
from functools import lru_cache

import numpy as np

from gridfd.diagnosis.pipeline.results import StatusChange
from gridfd.grid.record import Record

MAX_CHANGE_COUNT = 1000

# In order of precedence. 79 and 52 are ANSI device numbers.
_KIND_PATTERNS = {
    "reclose": r"recl|(?<![a-z\d])79|\ba/?r\b|religa|reenganche|réencl|\bawe\b|апв|重合",
    "trip": r"trip|disparo|auslös|déclench|откл|跳闸|跳[abc]|トリップ",
    "breaker": r"breaker|\bbkr|(?<![a-z])cb|(?<![a-z\d])52|\bq[a]?\d|"
    "disjunt|disjonct|interruptor|schalter|рп[ов]|выкл|断路器|[合分跳]位",
}


def find_status_changes(record: Record) -> tuple[tuple[StatusChange, ...], int]:
    """Return up to `MAX_CHANGE_COUNT` changes in chronological order, and the total number of changes.

    If the limit is exceeded, changes of trip, breaker and reclose channels take priority.
    """
    channels = np.flatnonzero((record.status != record.status[:, :1]).any(1))
    states = record.status[channels]
    names = [record.status_names[channel] for channel in channels]
    kinds = [_infer_kind(name) for name in names]
    previous_samples, rows = np.nonzero((states[:, 1:] != states[:, :-1]).T)
    is_unknown = np.array([kind is None for kind in kinds], bool)[rows]
    selected = np.sort(is_unknown.argsort(kind="stable")[:MAX_CHANGE_COUNT])
    changes = []
    for sample, row in zip(previous_samples[selected] + 1, rows[selected], strict=True):
        time_s = round(float(record.time_s[sample]), 6)
        changes.append(StatusChange(time_s, names[row], bool(states[row, sample]), kinds[row]))
    return tuple(changes), len(rows)


@lru_cache(maxsize=4096)
def _infer_kind(channel_name: str) -> str | None:
    for kind, pattern in _KIND_PATTERNS.items():
        if re.search(pattern, channel_name.lower()):
            return kind
    return None
