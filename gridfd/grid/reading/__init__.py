"""Find disturbance records, and read them from COMTRADE files, tables and zip archives."""

import os
from pathlib import Path

from gridfd.errors import InputError, prefix_errors
from gridfd.grid.reading import comtrade, waveform_table
from gridfd.grid.reading.archives import ZipStorage, is_zip, open_storage
from gridfd.grid.reading.discovery import find_candidates, find_only_record, find_records, select_records
from gridfd.grid.record import Record
from gridfd.utils.type_checks import check_optional_strings, check_type

__all__ = ["find_candidates", "find_records", "read_record", "select_records"]


def read_record(path: str | os.PathLike[str], encoding: str | None = None) -> Record:
    """Read a COMTRADE record or a table of waveforms.

    Args:
        path: A .cff file, either file of a .cfg and .dat pair, a CSV file or a workbook; any of these
            inside a zip, as in night.zip/fault.cfg; or a zip that contains exactly one record.
        encoding: The encoding of the header or the table, or None to detect it.

    Raises:
        InputError: The record is missing, damaged, ambiguous or too large, or an argument has the wrong type.
    """
    check_type("path", path, str | os.PathLike, "a path")
    check_optional_strings(encoding=encoding)
    path = Path(path)
    with prefix_errors(path):
        storage = open_storage(path)
        if isinstance(storage, ZipStorage):
            path = storage.find_file(path) or find_only_record(path, storage)
        elif path.is_dir():
            os.scandir(path).close()  # A permission error is the more useful message.
            raise InputError("is a directory, not a record")
        elif not path.exists():
            raise InputError("no such file")
    with prefix_errors(path):
        if path.suffix.lower() in comtrade.SUFFIXES:
            return comtrade.read_comtrade(path, storage, encoding)
        if path.suffix.lower() in waveform_table.SUFFIXES:
            return waveform_table.read_waveform_table(path, storage, encoding)
        if is_zip(path):
            raise InputError("a zip inside a zip is not supported; extract the outer one first")
        suffixes = " ".join((*comtrade.SUFFIXES, *waveform_table.SUFFIXES))
        raise InputError(f"not a record; expected a name ending in one of {suffixes} .zip")
