"""User-specified channels and line frequency, which override automatic detection."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain

from gridfd.errors import InputError, quote_excerpt
from gridfd.grid.analysis.channel_groups import PhaseChannels
from gridfd.grid.record import MAX_FREQUENCY_HZ, MIN_FREQUENCY_HZ, Record, parse_unit
from gridfd.tabular.text import normalize_name

# For each of the phases A, B and C, the names or 0-based indices of the channels that are summed.
ChannelSelection = tuple[tuple[int | str, ...], ...]
ABSENT_CHANNELS: ChannelSelection = ((), (), ())
# An empty term, or a number that cannot be a channel index.
_INVALID_TERM = re.compile(r"|-?[\d.]*[.]\d*|-\d+|\d{10,}")


@dataclass(frozen=True)
class Hints:
    """Properties of a record that the user specifies. A field that is None is detected from the record.

    Attributes:
        voltage_channels: From `parse_channels`.
        current_channels: From `parse_channels`.
        frequency_hz: The nominal line frequency, from 10 to 1000.
    """

    voltage_channels: ChannelSelection | None = None
    current_channels: ChannelSelection | None = None
    frequency_hz: float | None = None

    def __post_init__(self) -> None:
        if self.frequency_hz is not None and not MIN_FREQUENCY_HZ <= self.frequency_hz <= MAX_FREQUENCY_HZ:
            limits = f"{MIN_FREQUENCY_HZ} to {MAX_FREQUENCY_HZ}"
            raise InputError(f"the line frequency is {self.frequency_hz:g} Hz; it must be from {limits}")
        if self.voltage_channels == self.current_channels == ABSENT_CHANNELS:
            raise InputError("the voltage channels and the current channels cannot both be 'none'")

    def with_defaults(self, defaults: Hints) -> Hints:
        """Return a copy in which each field that is None is taken from `defaults`."""
        return Hints(
            self.voltage_channels or defaults.voltage_channels,
            self.current_channels or defaults.current_channels,
            self.frequency_hz or defaults.frequency_hz,
        )


def parse_channels(text: str, option_name: str) -> ChannelSelection:
    """Parse the channels of the phases A, B and C.

    Args:
        text: Indices from 0 ("0;1;2"), names ("IA,IB,IC"), sums ("0+3;1+4;2+5"), "-" for one missing
            phase ("IA,-,IC"), or "none".
        option_name: The option or column that `text` comes from, for error messages.

    Raises:
        InputError: `text` is malformed, or names a channel twice.
    """
    if text.strip().lower() == "none":
        return ABSENT_CHANNELS
    compact = "+".join(term.strip() for term in text.split("+"))
    separator = "[;,]" if re.search("[;,]", compact) else r"\s+"
    phases = [phase.strip() for phase in re.split(separator, compact)]
    phase_terms = [[] if phase == "-" else phase.split("+") for phase in phases]
    terms = list(chain.from_iterable(phase_terms))
    if len(phases) != 3 or phases.count("-") > 1 or any(map(_INVALID_TERM.fullmatch, terms)):
        raise InputError(
            f"{option_name} is {quote_excerpt(text)}; write it as 0;1;2 or IA;IB;IC or 0+3;1+4;2+5"
        )
    if len(set(terms)) < len(terms):
        raise InputError(f"{option_name} is {quote_excerpt(text)}, which names a channel twice")
    channels = {term: int(term) if term.isdecimal() else term for term in terms}
    return tuple(tuple(map(channels.__getitem__, phase)) for phase in phase_terms)


def parse_channel_cells(cells: dict[str, str], suffix: str = "") -> list[ChannelSelection | None]:
    """Parse the v_channels and i_channels cells of a table entry; an absent cell gives None.

    Args:
        cells: The entry's non-missing cells, by column name.
        suffix: Appended to both column names, as in v_channels_a.
    """
    columns = f"v_channels{suffix}", f"i_channels{suffix}"
    return [parse_channels(cells[column], column) if column in cells else None for column in columns]


def resolve_channels(selection: ChannelSelection, record: Record, quantity: str) -> PhaseChannels:
    """Convert a selection to indices of the record's analog channels.

    Args:
        selection: From `parse_channels`.
        record: The record whose channels are selected.
        quantity: "V" for voltages, or "A" for currents.

    Raises:
        InputError: A channel is unknown, ambiguous or repeated, or has the unit of the other quantity.
    """
    option_name = "v_channels" if quantity == "V" else "i_channels"
    terms = list(chain.from_iterable(selection))
    indices = {term: _find_channel_index(term, record, option_name) for term in terms}
    if len(set(indices.values())) < len(terms):
        raise InputError(f"{option_name} names a channel twice: {terms}")
    units = [record.units[index] for index in indices.values()]
    base_units = {parse_unit(unit)[0] for unit in units} - {None}
    if len(base_units) > 1:
        raise InputError(f"{option_name} mixes voltages and currents (units {units}); indices start at 0")
    if base_units - {quantity}:
        other_quantity = "currents" if quantity == "V" else "voltages"
        raise InputError(f"{option_name} names {other_quantity} (units {units})")
    return tuple(tuple(map(indices.__getitem__, phase)) for phase in selection)


def _find_channel_index(term: int | str, record: Record, option_name: str) -> int:
    if isinstance(term, int):
        if term >= len(record.names):
            raise InputError(
                f"{option_name} names channel {term}, but the record has {len(record.names)} analog "
                "channels, indexed from 0"
            )
        return term
    key = normalize_name(term)
    matches = [index for index, name in enumerate(record.names) if normalize_name(name) == key]
    if len(matches) > 1:
        raise InputError(f"{option_name}: {quote_excerpt(term)} matches channels {matches[:2]}; use indices")
    if not matches:
        suggestions = get_close_matches(term, record.names, 1)
        hint = f"; did you mean {quote_excerpt(suggestions[0])}?" if suggestions else ""
        raise InputError(f"{option_name}: the record has no channel {quote_excerpt(term)}{hint}")
    return matches[0]
