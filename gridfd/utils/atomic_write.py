"""Atomic writes and temporary directories. The next process deletes the files that a killed one left."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

lazy from filelock import FileLock

_TEMPORARY_PREFIX = ".draft-"
# The part of the name that a temporary file and its lock file have in common.
_TEMPORARY_STEM = re.compile(re.escape(_TEMPORARY_PREFIX) + "[0-9a-f]{32}")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path next to `path`, and rename it to `path` if the block raises no exception."""
    with _reserve_temporary_path(path.parent, path.suffix) as temporary_path:
        try:
            yield temporary_path
            # Without fsync, a power failure could leave an empty file under the new name.
            with temporary_path.open("rb+") as file:
                os.fsync(file)
            temporary_path.replace(path)
        except OSError as error:
            if error.errno and error.filename in (None, str(temporary_path)):
                error.filename = str(path)
            raise


def write_text_atomically(path: Path, text: str) -> None:
    """Replace a file's content, or leave it unchanged if the write fails.

    Args:
        path: the file.
        text: its new content, which is encoded as UTF-8.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a temporary directory. If the process is killed, the next call deletes the directory."""
    with _reserve_temporary_path(Path(tempfile.gettempdir())) as directory:
        directory.mkdir(mode=0o700)
        yield directory


@contextmanager
def _reserve_temporary_path(directory: Path, suffix: str = "") -> Iterator[Path]:
    """Yield a new path in `directory` that is locked during the block, and deleted after it."""
    remove_orphaned_files(directory)
    stem = directory / f"{_TEMPORARY_PREFIX}{uuid.uuid4().hex}"
    temporary_path, lock_path = Path(f"{stem}-data{suffix}"), Path(f"{stem}.lock")
    with ExitStack() as stack:
        # A file system without locks is safe too: `remove_orphaned_files` skips what it cannot lock.
        with suppress(OSError):
            directory.stat()  # FileLock would create a missing directory.
            stack.enter_context(FileLock(lock_path))
        stack.callback(_delete_paths, temporary_path, lock_path)
        yield temporary_path


def remove_orphaned_files(directory: Path) -> None:
    """Delete the temporary files of killed processes. Those of running processes are locked, and stay."""
    for path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
        if stem := _TEMPORARY_STEM.match(path.name):
            lock_path = directory / f"{stem[0]}.lock"
            # filelock's Timeout is an OSError too.
            with suppress(OSError), FileLock(lock_path, blocking=False):
                _delete_paths(path, lock_path)


def _delete_paths(*paths: Path) -> None:
    """Delete a lock file before its release, or another process could hold a lock on a deleted file."""
    for path in paths:
        with suppress(OSError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
