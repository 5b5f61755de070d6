"""Access a record's files through one interface, whether they are on disk or in a zip archive."""

import io
import lzma
import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from gridfd.errors import InputError
from gridfd.tabular.text import decode_text
from gridfd.utils.paths import check_file_size, find_path, get_unique_match, normalize_file_name, read_bytes

_ENCRYPTED_FLAG, _UTF8_NAME_FLAG = 0x1, 0x800


class DiskStorage:
    """The file system, with the interface of `ZipStorage`."""

    find_file = staticmethod(find_path)
    read_file = staticmethod(read_bytes)


class ZipStorage:
    """A zip archive, whose members have paths such as night.zip/bay3/fault.cfg."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _translate_zip_errors():
            self._zip_file = zipfile.ZipFile(_ReopeningFile(path))
        members = [member for member in self._zip_file.infolist() if member.filename[-1:] not in "/\\"]
        names = [name.replace("\\", "/").lstrip("/") for name in _decode_member_names(members)]
        self._members = {path / name: member for name, member in zip(names, members, strict=True)}
        self._paths_by_key = defaultdict(list)
        for member_path in self._members:
            self._paths_by_key[normalize_file_name(str(member_path))].append(member_path)

    def list_files(self, directory: Path) -> list[Path]:
        """Return the sorted paths of the members at any depth under `directory`."""
        depth = len(directory.parts)
        return sorted(path for path in self._members if path.parts[:-1][:depth] == directory.parts)

    def find_file(self, path: Path) -> Path | None:
        """Return the member that matches `path`, ignoring letter case and Unicode normalization, or None."""
        if path in self._members:
            return path
        return get_unique_match(self._paths_by_key.get(normalize_file_name(str(path)), []))

    def read_file(self, path: Path, max_size: int, byte_count: int = -1) -> bytes:
        """Decompress a member.

        Args:
            path: From `find_file` or `list_files`.
            max_size: The limit on the member's uncompressed size, in bytes.
            byte_count: The number of leading bytes to read, or -1 for all.

        Raises:
            InputError: The member is too large, encrypted or damaged.
        """
        member = self._members[path]
        check_file_size(path, member.file_size, max_size)
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise InputError("the zip has a password; extract it first")
        with _translate_zip_errors(), self._zip_file.open(member) as file:
            return file.read(member.file_size if byte_count < 0 else min(byte_count, member.file_size))


type Storage = DiskStorage | ZipStorage


def is_zip(path: Path) -> bool:
    """Return whether `path` ends in .zip, in any letter case."""
    return path.suffix.lower() == ".zip"


def open_storage(path: Path) -> Storage:
    """Open the zip archive at `path` or at one of its parents; without one, return the file system."""
    for ancestor in (path, *path.parents):
        if is_zip(ancestor) and ancestor.is_file():
            stat = ancestor.stat()
            return _open_archive(ancestor, (stat.st_ino, stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns))
    return DiskStorage()


@lru_cache(maxsize=4)
def _open_archive(path: Path, version: tuple[int, ...]) -> ZipStorage:
    """Cached by `version`, or each of a batch's thousands of members would list the archive again."""
    return ZipStorage(path)


class _ReopeningFile(io.RawIOBase):
    """A file that is open only during a read, so that a cached archive keeps no file descriptor."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._position = 0
        with path.open("rb") as file:
            self._size = file.seek(0, os.SEEK_END)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        with self._path.open("rb") as file:
            file.seek(self._position)
            byte_count = file.readinto(buffer)
        self._position += byte_count
        return byte_count


@contextmanager
def _translate_zip_errors() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise InputError(f"the zip's format cannot be read ({error}); extract it first") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OverflowError) as error:
        raise InputError(f"the zip is damaged ({str(error) or 'unexpected end of data':.100})") from None
    except OSError as error:
        if error.errno is not None:  # bzip2 reports corrupt data as an OSError without errno.
            raise
        raise InputError(f"the zip is damaged ({error})") from None


def _decode_member_names(members: list[zipfile.ZipInfo]) -> list[str]:
    """Windows and macOS do not declare the encoding of member names, and zipfile assumes cp437."""
    undeclared = [member.filename for member in members if not member.flag_bits & _UTF8_NAME_FLAG]
    garbled = [name for name in undeclared if not name.isascii()]
    decoded = decode_text("\n".join(garbled).encode("cp437", "replace")).split("\n")
    corrections = dict(zip(garbled, decoded, strict=True)) if len(decoded) == len(garbled) else {}
    return [corrections.get(member.filename, member.filename) for member in members]
