"""Read the lines file, which gives the length, impedances and stations of each transmission line."""

import cmath
import math
import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from pathlib import Path, PurePath

from gridfd.errors import InputError, prefix_errors, quote_excerpt
from gridfd.grid.hints import Hints, parse_channel_cells
from gridfd.tabular.tables import drop_missing_cells, parse_quantity, read_entries
from gridfd.tabular.text import normalize_name

_REQUIRED_COLUMNS = ("station_a", "length_km", ("z1_ohm", "z1", "x1_ohm"), ("z0_ohm", "z0", "x0_ohm"))
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d\d?)?"
_RECTANGULAR = re.compile(rf"\(?({_NUMBER})\+(?:[ji]\*?({_NUMBER})|({_NUMBER})[ji])\)?")
_POLAR = re.compile(rf"({_NUMBER})[@∠<]({_NUMBER})(?:deg|°)?")
_BOOLEANS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_MIN_OHM_PER_KM, _MAX_OHM_PER_KM = 0.02, 3.0  # From a large cable to a thin rural conductor.


@dataclass(frozen=True)
class LineEnd:
    """One terminal of a line.

    Attributes:
        station: The station name in a record's header, or a glob pattern for the record's path.
        hints: The channels that measure the line at this terminal.
    """

    station: str
    hints: Hints

    @cached_property
    def _pattern(self) -> str:
        return normalize_name(self.station).replace("\\", "/")

    def matches_record(self, station: str, file: str) -> bool:
        """Return whether a record was made at this terminal.

        Args:
            station: The station name in the record's header.
            file: The record's path. The pattern may match any number of its trailing components.
        """
        station, path_suffixes = _normalize_record_names(station, file)
        if "*" not in self._pattern and "?" not in self._pattern:
            return self._pattern == station or self._pattern in path_suffixes
        glob = self._pattern.replace("[", "[[]")
        return self._pattern == station or any(fnmatchcase(suffix, glob) for suffix in path_suffixes)


@lru_cache(maxsize=1)
def _normalize_record_names(station: str, file: str) -> tuple[str, list[str]]:
    """Return the station and every suffix of the path. Cached, as all terminals test one record in turn."""
    parts = [normalize_name(part) for part in PurePath(file).parts]
    return normalize_name(station), ["/".join(parts[start:]) for start in range(len(parts))]


@dataclass(frozen=True)
class LineSpec:
    """A transmission line, as the lines file describes it.

    Attributes:
        name: The value of the `line` column, or else the names of the stations.
        ends: Terminal A and, if the file gives it, terminal B.
        length_km: The length of the line.
        z1_ohm: The positive-sequence impedance of the whole line, in primary ohms.
        z0_ohm: The zero-sequence impedance of the whole line, in primary ohms.
        series_compensated: Whether the line has a series capacitor.
    """

    name: str
    ends: tuple[LineEnd, ...]
    length_km: float
    z1_ohm: complex
    z0_ohm: complex
    series_compensated: bool = False


def read_lines(path: str | os.PathLike[str], encoding: str | None = None) -> list[LineSpec]:
    """Read a table with one row for each transmission line.

    Args:
        path: A CSV file or a workbook.
        encoding: The encoding of a CSV file, or None to detect it.

    Raises:
        InputError: The table is missing, empty or malformed.
    """
    lines = []
    with prefix_errors(path):
        for line_number, cells in read_entries(Path(path), _REQUIRED_COLUMNS, encoding):
            with prefix_errors(f"line {line_number}"):
                lines.append(_parse_entry(drop_missing_cells(cells)))
        if not lines:
            raise InputError("the table lists no lines")
    return list(dict.fromkeys(lines))


def _parse_entry(cells: dict[str, str]) -> LineSpec:
    if "station_a" not in cells:
        raise InputError("station_a is blank")
    ends = []
    for suffix in ("_a", "_b"):
        if f"station{suffix}" in cells:
            voltages, currents = parse_channel_cells(cells, suffix)
            ends.append(LineEnd(cells[f"station{suffix}"], Hints(voltages, currents)))
    length_km = parse_quantity(cells, "length_km")
    z1_ohm = _parse_impedance(cells, sequence=1)
    if not _MIN_OHM_PER_KM * length_km <= abs(z1_ohm) <= _MAX_OHM_PER_KM * length_km:
        raise InputError(
            f"Z1 is {abs(z1_ohm):.3g} ohm for {length_km:g} km; expected the total in primary ohms"
        )
    compensated = cells.get("series_compensated", "no").lower()
    if compensated not in _BOOLEANS:
        raise InputError(f"series_compensated is {quote_excerpt(compensated)}; write yes or no")
    name = cells.get("line", " - ".join(end.station for end in ends))
    z0_ohm = _parse_impedance(cells, sequence=0)
    return LineSpec(name, tuple(ends), length_km, z1_ohm, z0_ohm, _BOOLEANS[compensated])


def _parse_impedance(cells: dict[str, str], sequence: int) -> complex:
    cell = cells.get(f"z{sequence}_ohm", cells.get(f"z{sequence}", ""))
    text = re.sub(r"(ω|ohms?)$", "", normalize_name(cell)).replace(",", ".")
    if not cell:
        z_ohm = complex(parse_quantity(cells, f"r{sequence}_ohm"), parse_quantity(cells, f"x{sequence}_ohm"))
    elif match := _RECTANGULAR.fullmatch(text):
        z_ohm = complex(float(match[1]), float(match[2] or match[3]))
    elif match := _POLAR.fullmatch(text):
        z_ohm = cmath.rect(float(match[1]), math.radians(float(match[2])))
    else:
        raise InputError(f"Z{sequence} is {quote_excerpt(cell)}; write it as 3.6+j52.4 or 52.5@86")
    if not (z_ohm.imag > 0 and z_ohm.real > -1e-9):
        raise InputError(f"Z{sequence} is {z_ohm:.3g} ohm; its angle must be above 0 and at most 90 degrees")
    return z_ohm
