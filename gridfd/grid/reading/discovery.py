"""Find the records in directories and zip archives."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from gridfd.errors import InputError
from gridfd.grid.reading import comtrade, waveform_table
from gridfd.grid.reading.archives import DiskStorage, Storage, ZipStorage, is_zip, open_storage
from gridfd.grid.reading.waveform_table.sheets import may_contain_waveforms

_CFG_COMPANION_SUFFIXES = (".dat", ".hdr", ".inf")


class RecordCandidate(NamedTuple):
    """A path that may be a record.

    Attributes:
        path: The record's main file.
        deferred_check: "workbook" if the file must be parsed to detect waveforms; "zip" for an explicitly
            given archive, which is listed only if it contains no record.
        storage: The storage from which a deferred workbook is read.
    """

    path: Path
    deferred_check: Literal["workbook", "zip"] | None = None
    storage: Storage = DiskStorage()


def find_records(paths: Iterable[Path]) -> list[Path]:
    """Return one path for each record in `paths`, which are files, directories and zip archives.

    Missing, damaged and unreadable entries are listed too, so that `read_record` reports their errors.
    """
    return list(select_records(find_candidates(paths)))


def find_candidates(paths: Iterable[Path]) -> list[RecordCandidate]:
    """Run the fast stage of `find_records`, which parses no workbook."""
    visited: set[Path] = set()
    return [candidate for path in paths for candidate in _walk_path(Path(path), visited, is_explicit=True)]


def select_records(candidates: Iterable[RecordCandidate]) -> Iterator[Path]:
    """Run the deferred checks and drop duplicates.

    A workbook is parsed only once if the caller reads each record before it requests the next.
    """
    yielded_keys = set()
    previous_path = Path()
    for path, deferred_check, storage in candidates:
        if deferred_check == "zip" and previous_path.is_relative_to(path):
            continue
        key = _get_record_key(path)
        if key not in yielded_keys:
            if deferred_check == "workbook" and not may_contain_waveforms(path, storage):
                continue
            yielded_keys.add(key)
            yield path
        previous_path = path


def find_only_record(path: Path, archive: ZipStorage) -> Path:
    """Return the only record in an archive or in one of its directories.

    Args:
        path: The archive's path, or a directory in it.
        archive: The opened archive.

    Raises:
        InputError: There is no record under `path`, or more than one.
    """
    records = list(select_records(_walk_archive(path, archive)))
    if not records:
        raise InputError("the zip contains no record" if path == archive.path else "no such file in the zip")
    if len(records) > 1:
        raise InputError(f"contains {len(records)} records; specify one, as in {records[0]}")
    return records[0]


def _walk_path(path: Path, visited: set[Path], is_explicit: bool) -> Iterator[RecordCandidate]:
    """An explicitly given file is always a candidate, whatever its suffix and content."""
    try:
        if path.is_dir():
            if path.resolve() not in visited:
                visited.add(path.resolve())
                for entry in sorted(path.iterdir()):
                    if not _is_hidden(entry.name):
                        yield from _walk_path(entry, visited, is_explicit=False)
            return
        storage = open_storage(path) if is_explicit or is_zip(path) else DiskStorage()
        if isinstance(storage, ZipStorage) and storage.find_file(path) is None:
            yield from _walk_archive(path, storage)
            if is_explicit:
                yield RecordCandidate(path, "zip")
        elif is_explicit:
            yield RecordCandidate(_get_main_file(path, storage))
        else:
            yield from _inspect_file(path, storage)
    except InputError, OSError:
        yield RecordCandidate(path)


def _walk_archive(directory: Path, archive: ZipStorage) -> list[RecordCandidate]:
    candidates: list[RecordCandidate] = []
    for path in archive.list_files(directory):
        if not any(map(_is_hidden, path.parts[len(directory.parts) :])):
            candidates.extend(_inspect_file(path, archive))
    return list(dict.fromkeys(candidates))


def _inspect_file(path: Path, storage: Storage) -> Iterator[RecordCandidate]:
    """Yield the file's candidate, unless its suffix or its first rows rule it out."""
    suffix = path.suffix.lower()
    if suffix in waveform_table.WORKBOOK_SUFFIXES:
        yield RecordCandidate(path, "workbook", storage)
    elif suffix in waveform_table.SUFFIXES and may_contain_waveforms(path, storage):
        yield RecordCandidate(path)
    elif suffix in comtrade.SUFFIXES or is_zip(path):
        yield RecordCandidate(_get_main_file(path, storage))


def _is_hidden(name: str) -> bool:
    return (name.startswith((".", "~$")) and name != "..") or name.upper() == "__MACOSX"


def _get_main_file(path: Path, storage: Storage) -> Path:
    """Return the file that represents the record: the .cfg file of a COMTRADE pair."""
    with suppress(InputError):
        if isinstance(storage, ZipStorage):
            path = storage.find_file(path) or path
        if path.suffix.lower() in _CFG_COMPANION_SUFFIXES:
            return comtrade.find_companion_file(path, storage, ".cfg")
    return path


def _get_record_key(path: Path) -> tuple[str, str]:
    """Resolve only the directory: the companion file of a symbolic link is next to the link."""
    try:
        return os.path.realpath(path.parent), path.name
    except OSError, ValueError:
        return str(path.parent), path.name
