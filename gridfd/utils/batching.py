"""Batching of named tuples whose arrays have the same first axis."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple


def map_fields[Rows: NamedTuple](function: Callable[[Any], Any], rows: Rows) -> Rows:
    """Return a copy of a named tuple with `function` applied to each field that is not None.

    Args:
        function: takes the value of a field, and returns its new value.
        rows: the named tuple.
    """
    return rows._make(None if field is None else function(field) for field in rows)


def split_rows[Rows: NamedTuple](rows: Rows, batch_size: int) -> list[Rows]:
    """Split a named tuple of arrays into batches along their first axis.

    Args:
        rows: arrays of equal length. Any field except the first may be None, and stays None.
        batch_size: the maximum number of rows in a batch.
    """
    starts = range(0, len(rows[0]), batch_size)
    return [map_fields(itemgetter(slice(start, start + batch_size)), rows) for start in starts]
