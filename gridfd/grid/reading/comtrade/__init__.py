"""Read COMTRADE records (IEEE C37.111), revisions 1991, 1999 and 2013."""

import re
from pathlib import Path

from gridfd.errors import InputError
from gridfd.grid.reading.archives import Storage
from gridfd.grid.reading.comtrade.body import compute_max_body_size, parse_body
from gridfd.grid.reading.comtrade.header import parse_header
from gridfd.grid.reading.comtrade.timing import compute_sample_times
from gridfd.grid.record import MAX_RECORD_BYTES, Record

SUFFIXES = (".cfg", ".dat", ".cff")
MAX_HEADER_BYTES = 4 * 2**20
_CFF_SECTION = re.compile(rb"--- *file type: *(CFG|INF|HDR|DAT)[^\r\n]{0,80}(?:\r*\n|\r)", re.IGNORECASE)


def read_comtrade(path: Path, storage: Storage, encoding: str | None) -> Record:
    """Read a COMTRADE record.

    Args:
        path: A .cff file, or either file of a .cfg and .dat pair.
        storage: The storage that contains `path`.
        encoding: The encoding of the header, or None to detect it.
    """
    if path.suffix.lower() == ".cff":
        header_bytes, body = _split_cff_sections(storage.read_file(path, MAX_RECORD_BYTES))
        if len(header_bytes) > MAX_HEADER_BYTES:
            raise InputError(f"the header has {len(header_bytes)} bytes; the limit is {MAX_HEADER_BYTES}")
        header = parse_header(header_bytes, encoding)
    else:
        header_path = find_companion_file(path, storage, ".cfg")
        header = parse_header(storage.read_file(header_path, MAX_HEADER_BYTES), encoding)
        body_path = find_companion_file(path, storage, ".dat")
        body = storage.read_file(body_path, MAX_RECORD_BYTES, compute_max_body_size(header))
    timestamps, analog, status = parse_body(body, header)
    return Record(
        station=header.station,
        start_time=header.start_time,
        time_s=compute_sample_times(timestamps, header),
        names=tuple(channel.name for channel in header.analog_channels),
        units=tuple(channel.unit for channel in header.analog_channels),
        phases=tuple(channel.phase for channel in header.analog_channels),
        analog=analog,
        status=status,
        status_names=header.status_names,
        frequency_hz=header.frequency_hz,
    )


def find_companion_file(path: Path, storage: Storage, suffix: str) -> Path:
    """Find another file of the same record, in any letter case.

    Args:
        path: Any file of the record.
        storage: The storage that contains `path`.
        suffix: The lower-case suffix of the file to find.

    Raises:
        InputError: There is no such file.
    """
    if path.suffix.lower() == suffix:
        return path
    expected = path.with_suffix(suffix.upper() if path.suffix.isupper() else suffix)
    companion = storage.find_file(expected)
    if companion is None:
        raise InputError(f"there is no {expected.name} in the same directory")
    return companion


def _split_cff_sections(content: bytes) -> tuple[bytes, bytes]:
    """Return the header and the body of a .cff file."""
    header = previous = None
    for section in _CFF_SECTION.finditer(content):
        if previous and previous[1].upper() == b"CFG":
            header = content[previous.end() : section.start()]
        if section[1].upper() == b"DAT" and header is not None:
            return header, content[section.end() :]
        previous = section
    missing_section = "DAT" if previous else "CFG"
    raise InputError(f"found no '--- file type: {missing_section} ---' line in ASCII")
