"""Saving and loading tensors, with checks for oversized and corrupt files."""

import io
import os
import pickle
import struct
import warnings
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import torch

from gridfd.errors import InputError
from gridfd.utils.atomic_write import write_atomically
from gridfd.utils.fingerprint import compute_code_digest

CHECKPOINT_FORMAT = 2
MAX_MODEL_BYTES = 256 * 2**20

# The exceptions that loading a corrupt file, or using its content, can raise.
_DECODING_ERRORS = (pickle.UnpicklingError, struct.error, zipfile.BadZipFile, zlib.error, EOFError, OSError)
_CONTENT_ERRORS = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
CORRUPTION_ERRORS = _DECODING_ERRORS + _CONTENT_ERRORS


def load_verified_checkpoint(file: BinaryIO) -> Any:
    """Load the tensors and plain values of a model file, after checking its size and checksums.

    torch's files are zip archives. It unpacks whatever size they declare, and ignores their checksums.

    Raises:
        InputError: the file is too large, or fails a checksum. Other corruption raises one of
            `CORRUPTION_ERRORS`.
    """
    _check_model_size(file.seek(0, os.SEEK_END))
    # torch gets a new archive of the verified members, because it reads header fields without a checksum.
    verified_file = io.BytesIO()
    with zipfile.ZipFile(file) as archive, zipfile.ZipFile(verified_file, "w") as verified_archive:
        _check_model_size(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise zipfile.BadZipFile(f"torch cannot read compression method {member.compress_type}")
            try:
                verified_archive.writestr(member.filename, archive.read(member))
            except zipfile.BadZipFile:
                raise InputError(
                    f"it is damaged: a checksum does not match in {member.filename!r:.80}; "
                    "restore the file or train the model again"
                ) from None
    verified_file.seek(0)
    return torch.load(verified_file, "cpu", weights_only=True)


def _check_model_size(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise InputError(f"the unpacked model has {size} bytes; the limit is {MAX_MODEL_BYTES // 2**20} MiB")


def save_tensors(path: Path, value: Any) -> None:
    """Write a file atomically with `torch.save`.

    Args:
        path: the file.
        value: tensors and plain values.
    """
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        try:
            torch.save(value, file)
        except RuntimeError as error:
            # On a full disk, torch's failure to close the archive replaces the OSError.
            raise error.__context__ or error from None


def save_with_digest(path: Path, value: Any) -> None:
    """Save a value for `load_with_digest`. torch itself does not detect a changed byte.

    Args:
        path: the file.
        value: tensors and plain values.
    """
    save_tensors(path, {"digest": compute_code_digest(value), "result": value})


def load_with_digest(path: Path) -> Any:
    """Return the saved value, or None if the file is missing, corrupt, or from other gridfd code."""
    with suppress(*CORRUPTION_ERRORS), warnings.catch_warnings(action="ignore"):
        content = torch.load(path, "cpu", weights_only=True)
        if content["digest"] == compute_code_digest(content["result"]):
            return content["result"]
    return None
