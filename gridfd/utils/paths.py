"""File lookup that ignores letter case and Unicode normalization, and reading with a size limit."""

import time
import unicodedata
from functools import lru_cache
from pathlib import Path

from gridfd.errors import InputError, prefix_errors

_MAX_MTIME_RESOLUTION_S = 2  # that of FAT, the coarsest of the common file systems


def find_path(path: Path) -> Path | None:
    """Return `path`, or else the existing path that differs only in case or normalization, or None."""
    if path.exists():
        return path
    directory = find_path(path.parent) if path.name else None
    if directory is None or not directory.is_dir():
        return None
    if (directory / path.name).exists():
        return directory / path.name
    status = directory.stat()
    # A directory that has just changed can change again without a new timestamp, so it is not cached.
    is_cacheable = time.time() - status.st_mtime > _MAX_MTIME_RESOLUTION_S
    index_directory = _index_directory if is_cacheable else _index_directory.__wrapped__
    index = index_directory(directory, (status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns))
    return get_unique_match(index.get(normalize_file_name(path.name), []))


# Without the cache, each of thousands of .cfg files would list the directory to find its .DAT file.
@lru_cache(maxsize=8)
def _index_directory(directory: Path, version: tuple[int, ...]) -> dict[str, list[Path]]:
    """Group the entries of `directory` by normalized name. `version` is only a part of the cache key."""
    index: dict[str, list[Path]] = {}
    for entry in directory.iterdir():
        index.setdefault(normalize_file_name(entry.name), []).append(entry)
    return index


def get_unique_match(matches: list[Path]) -> Path | None:
    """Return the only path in `matches`, or None if it is empty. Several paths raise `InputError`."""
    if len(matches) > 1:
        raise InputError(f"file names {min(matches).name} and {max(matches).name} are ambiguous; rename one")
    return matches[0] if matches else None


def normalize_file_name(name: str) -> str:
    """Return `name` case-folded and in Unicode normal form NFD."""
    return unicodedata.normalize("NFD", name).casefold()


def resolve_listed_file(directory: Path, file_name: str) -> Path:
    """Return the absolute path of a file that a table lists.

    Args:
        directory: the directory of the table.
        file_name: the cell's text, with either path separator. It may name a member of a zip archive.

    Raises:
        InputError: `file_name` is blank, or there is no such file.
    """
    if not file_name:
        raise InputError("the file name is blank")
    listed_path = directory / file_name.replace("\\", "/")
    # A member of an archive is looked up later, when the record is read.
    archives = (path for path in listed_path.parents if path.suffix.lower() == ".zip" and not path.is_dir())
    outer_path = next(archives, listed_path)
    path = find_path(outer_path)
    if path is None or not path.is_file():
        hint = "" if file_name.isascii() else "; if the name is decoded wrongly, save the table as UTF-8"
        raise InputError(f"there is no file {file_name!r} in {directory}{hint}")
    # Resolve only the directory: the companion files of a symbolic link are next to the link.
    return path.parent.resolve() / path.name / listed_path.relative_to(outer_path)


def resolve_table_path(path: Path, default_name: str) -> Path:
    """Return the path of a table that is given as a file or as its directory.

    Args:
        path: a file, which is returned unchanged, or a directory.
        default_name: the name of the table in a directory.

    Raises:
        InputError: the directory has no such table.
    """
    with prefix_errors(path):
        table_path = find_path(path / default_name) if path.is_dir() else path
        if table_path is None:
            raise InputError(f"the directory contains no {default_name}")
        return table_path


def read_bytes(path: Path, max_size: int, byte_count: int = -1) -> bytes:
    """Read a regular file.

    Args:
        path: the file.
        max_size: the size limit of the whole file, in bytes.
        byte_count: how many bytes to read from its start, or -1 for all.

    Raises:
        InputError: `path` is not a regular file, or exceeds `max_size`.
    """
    if not path.is_file():
        raise InputError("not a file" if path.exists() else "no such file")
    size = path.stat().st_size
    check_file_size(path, size, max_size)
    with path.open("rb") as file:
        return file.read(min(byte_count, size))


def check_file_size(path: Path, size: int, max_size: int) -> None:
    """Raise `InputError` if a file is too large.

    Args:
        path: the file or archive member, for the message.
        size: its size in bytes.
        max_size: the limit in bytes.
    """
    if size > max_size:
        raise InputError(f"{path.name} has {size} bytes; the limit is {max_size // 2**20} MiB")
