"""The reader of the table that labels each alarm log with its root site and fault type."""

from pathlib import Path
from typing import NamedTuple

from gridfd.comms.alarms import FAULT_NAMES
from gridfd.comms.table_input import normalize_label, select_encoding
from gridfd.comms.topology import Topology
from gridfd.errors import InputError, prefix_errors, quote_excerpt
from gridfd.tabular.tables import normalize_column_name, read_entries
from gridfd.tabular.text import MISSING_VALUES
from gridfd.utils.paths import resolve_listed_file, resolve_table_path
from gridfd.utils.type_checks import PathArgument

_NO_FAULT = FAULT_NAMES[0]
_LABEL_COLUMNS = ("label", "fault_type", "faulttype", "fault", "type")


class LogLabel(NamedTuple):
    """The ground truth of one log."""

    path: Path
    site: int | None  # index in the topology; None for no fault
    label: str | None  # one of `FAULT_NAMES`, or a user-defined fault type


def read_log_labels(path: PathArgument, topology: Topology, encoding: str | None = None) -> list[LogLabel]:
    """Read a table with the columns `file`, `site` and optionally `label`.

    Args:
        path: the table, or a directory that contains labels.csv.
        topology: the network whose sites the table names.
        encoding: text encoding, used unless the file is Unicode; detected by default.

    Raises:
        InputError: the table is missing, empty or malformed, or names a site that is not in `topology`.
    """
    path = resolve_table_path(Path(path), "labels.csv")
    labels: dict[Path, LogLabel] = {}
    with prefix_errors(path):
        for line_number, cells in read_entries(path, ("file", "site"), select_encoding(path, encoding)):
            with prefix_errors(f"line {line_number}"):
                label = _parse_label(next((cells[name] for name in _LABEL_COLUMNS if name in cells), ""))
                site = _parse_site(cells["site"], label, topology)
                log_path = resolve_listed_file(path.parent, cells["file"])
                entry = LogLabel(log_path, site, _NO_FAULT if site is None else label)
                if labels.setdefault(log_path, entry) != entry:
                    raise InputError(f"{log_path.name} is already listed with a different site or label")
        if not labels:
            raise InputError("the table lists no logs")
    return list(labels.values())


def _parse_label(text: str) -> str | None:
    """Normalize a label. "F3", "board missing" and "F3: Board missing" are the same label."""
    label = normalize_label(text)
    for fault_name in FAULT_NAMES:
        spellings = (fault_name, *fault_name.split(" ", 1))
        if normalize_column_name(label) in map(normalize_column_name, spellings):
            return fault_name
    return None if label in MISSING_VALUES else label


def _parse_site(name: str, label: str | None, topology: Topology) -> int | None:
    """Return the index of site `name`, or None for no fault. Check that it is consistent with `label`."""
    site = topology.find_site(name)
    if site >= 0:
        if label == _NO_FAULT:
            raise InputError(f"site must be none for label {label!r}, got {quote_excerpt(name)}")
        return site
    is_no_fault = name.lower() == "none" or (name.lower() in MISSING_VALUES and label == _NO_FAULT)
    if not is_no_fault:
        suggestions = topology.suggest_names([name])[name]
        hint = f"did you mean {quote_excerpt(suggestions[0])}?" if suggestions else "write none for no fault"
        raise InputError(f"the topology has no site {quote_excerpt(name)}; {hint}")
    if label in FAULT_NAMES[1:]:
        raise InputError(f"label {label!r} requires a site, got {quote_excerpt(name)}")
    return None
