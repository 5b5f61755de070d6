"""Write output files atomically, overwriting only earlier output of the same type."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gridfd.errors import InputError, prefix_errors
from gridfd.utils.atomic_write import write_atomically, write_text_atomically

_MANIFEST_NAME = ".written"
_MANIFEST_HEADER = "The files that gridfd wrote here, and may replace:"
_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def defer_signals() -> Iterator[None]:
    """Delay SIGINT, SIGTERM and SIGHUP until the block ends, so that related files are all written."""
    received: list[int] = []
    previous_handlers = {}

    def record_signal(number: int, _frame: object) -> None:
        received.append(number)

    # Only the main thread can set signal handlers, and only it is interrupted by them.
    if threading.current_thread() is threading.main_thread():
        for stop_signal in _STOP_SIGNALS:
            previous_handlers[stop_signal] = signal.signal(stop_signal, record_signal)
    try:
        yield
    finally:
        for stop_signal, handler in previous_handlers.items():
            signal.signal(stop_signal, handler)
        if received:
            signal.raise_signal(received[0])


def write_files(files: Mapping[Path, bytes]) -> None:
    """Write each file atomically, deferring signals until all are written."""
    with defer_signals():
        for path, content in files.items():
            with prefix_errors(path), write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)


def write_html(path: Path, html: str) -> None:
    """Write `html` to `path` as UTF-8, replacing surrogates from undecodable file names."""
    write_files({path: html.encode(errors="replace")})


def write_directory(directory: Path, files: Mapping[str, bytes]) -> None:
    """Replace the files that an earlier call wrote, as listed in a manifest. Other files are preserved.

    Args:
        directory: Created if missing.
        files: Content by file name.

    Raises:
        InputError: A name in `files` belongs to an existing file that the manifest does not list.
    """
    manifest_path = directory / _MANIFEST_NAME
    _create_directory(directory)
    check_output_path(manifest_path, make_prefix_check(_MANIFEST_HEADER))
    with prefix_errors(directory):
        manifest = manifest_path.read_text("utf-8", "replace").splitlines() if manifest_path.exists() else []
        previous_names = {path.name for path in directory.iterdir() if path.name in manifest}
    for name in files:
        check_output_path(directory / name, lambda path: path.name in previous_names)
    with defer_signals():
        # Update the manifest first, so that the next call may replace the files of a failed call.
        _write_manifest(manifest_path, previous_names | files.keys())
        write_files({directory / name: content for name, content in files.items()})
        for name in previous_names - files.keys():
            (directory / name).unlink()
        _write_manifest(manifest_path, files)


def write_missing_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write those `files`, given as content by name, that do not exist in `directory`.

    Raises:
        InputError: One of the files exists with different content. Nothing is written in that case.
    """
    missing_files = {}
    with prefix_errors(directory):
        for name, content in files.items():
            path = directory / name
            if not os.path.lexists(path):
                missing_files[path] = content
            elif not path.is_file() or path.stat().st_size != len(content) or path.read_bytes() != content:
                raise InputError(f"{name} exists with different content; choose an empty directory")
    _create_directory(directory)
    write_files(missing_files)


def _write_manifest(path: Path, names: Iterable[str]) -> None:
    with prefix_errors(path):
        write_text_atomically(path, "\n".join([_MANIFEST_HEADER, *sorted(names), ""]))


def _create_directory(directory: Path) -> None:
    with prefix_errors(directory):
        if directory.exists() and not directory.is_dir():
            raise InputError("the path exists and is not a directory; choose another name")
        directory.mkdir(parents=True, exist_ok=True)


def check_output_path(
    path: Path, is_replaceable: Callable[[Path], bool], inputs: Iterable[object] = ()
) -> None:
    """Validate an output path before any work is done.

    Args:
        path: The file to be written.
        is_replaceable: Returns whether an existing file is earlier output of the same type.
        inputs: The operation's inputs. Those that are not paths are ignored.

    Raises:
        InputError: `path` is not writable, is an input, or contains other data.
    """
    input_paths = [Path(value) for value in inputs if isinstance(value, str | os.PathLike)]
    with prefix_errors(path):
        if not path.parent.is_dir():
            raise InputError(f"directory {path.parent} does not exist")
        if not os.access(path.parent, os.W_OK):
            raise InputError(f"directory {path.parent} is not writable")
        if not path.exists():
            return
        if any(_is_same_file(path, input_path) for input_path in input_paths):
            raise InputError("the file is an input, not an earlier output; choose another name")
        # An empty file usually comes from `mktemp`, but next to the inputs it may be a truncated input.
        is_near_input = any(_belongs_to_input(path, input_path) for input_path in input_paths)
        is_placeholder = path.stat().st_size == 0 and not is_near_input
        if not (path.is_file() and (is_placeholder or is_replaceable(path))):
            raise InputError("the file exists and is not an earlier output of this type; choose another name")


def make_prefix_check(prefix: str) -> Callable[[Path], bool]:
    """Return a predicate that is true for text files that start with `prefix`."""

    def has_prefix(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(len(prefix)) == prefix

    return has_prefix


def _is_same_file(path: Path, other_path: Path) -> bool:
    with suppress(OSError):
        return path.samefile(other_path)
    return False


def _belongs_to_input(path: Path, input_path: Path) -> bool:
    """Check whether `path` is inside the input directory, or is the input's companion (.dat of a .cfg)."""
    if path.stem.lower() == input_path.stem.lower() and _is_same_file(path.parent, input_path.parent):
        return True
    return any(_is_same_file(parent, input_path) for parent in path.resolve().parents)
