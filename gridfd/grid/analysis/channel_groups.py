"""Grouping of a record's analog channels into three-phase voltages and currents."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridfd.grid.record import parse_unit

# For each of the phases A, B and C, the indices of the analog channels to sum; empty if not recorded.
PhaseChannels = tuple[tuple[int, ...], ...]
type _Quantities = dict[int, str | None]  # by channel index
type _Matches = Iterator[tuple[Sequence[int | None], str]]  # the channel of each phase, and the name stem

_CYRILLIC_TO_LATIN = str.maketrans("авс", "abc")
# A scheme lists the designators of the three phases.
_LETTER_SCHEMES = ["a b c", "r s t", "u v w", "r y b", "a б b", "a b v"]
_COLOUR_SCHEMES = ["red yellow blue", "red white blue"]
_DIGIT_SCHEMES = ["1 2 3", "4 5 6", "0 4 8"]
_LINE_TO_LINE_SCHEMES = [
    *("ab bc ca", "a-b b-c c-a", "a_b b_c c_a", "ry yb br", "r-y y-b b-r", "rs st tr", "r-s s-t t-r"),
    *("uv vw wu", "12 23 31", "21 32 13", "1-2 2-3 3-1"),
    *("l1l2 l2l3 l3l1", "l1-l2 l2-l3 l3-l1", "l1_l2 l2_l3 l3_l1"),
]
_WORD_START = r"(?:^|[\W_])"
_QUANTITY_PATTERNS = [
    ("A", re.compile("curr|strom|corrente|corriente|courant|amps|ток|电流|電流|전류")),
    ("V", re.compile("volt|spannung|tensi[oó]|tensão|напряж|电压|電壓|電圧|전압")),
    ("A", re.compile(rf"{_WORD_START}i(?:[abcrstuvwyl\d]|[\W_]|$)")),
    ("V", re.compile(rf"{_WORD_START}[uv](?:[abcrstuvwyl\d]|[\W_]|$)")),
]
_OTHER_UNITS = re.compile(r"[kmкм]?(?:hz|гц|wh?|вт|va|varh?|ва|вар|ohms?|ω|ом)|deg\w*|°c?|rad|град|m?s")
_DERIVED_OR_REMOTE_NAMES = re.compile(
    r"(?<![a-z])(?:mag(?:nitude)?|ang(?:le)?|rem(?:ote)?|i?diff(?:erential)?|i?bias|restr(?:aint)?|harm(?:onic)?)"
    rf"(?![a-z])|{_WORD_START}(?:delta ?[iuv]|(?:d[iv]z?|tw[iv])[abc]|[iv][abc]r$)"
    "|对侧|同步|差动|差流|расч|диф|торм".translate(_CYRILLIC_TO_LATIN)
)
_MIN_BALANCED_RATIO, _MAX_BALANCED_ERROR_RAD = 0.6, 0.4  # smallest to largest phase; deviation from 120°


class ChannelGroup(NamedTuple):
    """The channels of one three-phase voltage or current.

    Attributes:
        quantity: "V", "A", or None if neither the unit nor the name identifies it.
        channels: Channel indices by phase.
        name_stem: The channel name without its phase designator.
        is_line_to_line: Whether the channels are AB, BC and CA.
        is_local: False for values that a relay derived or received from the remote terminal.
    """

    quantity: str | None
    channels: PhaseChannels
    name_stem: str = ""
    is_line_to_line: bool = False
    is_local: bool = True

    @property
    def channel_indices(self) -> list[int]:
        """The channels of all three phases."""
        return list(chain.from_iterable(self.channels))


EMPTY_GROUP = ChannelGroup(None, ((), (), ()))


class ChannelGrouping(NamedTuple):
    """The groups found by name, and the index and quantity of each remaining candidate channel."""

    groups: tuple[ChannelGroup, ...]
    ungrouped: tuple[tuple[int, str | None], ...]


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).lower().translate(_CYRILLIC_TO_LATIN).split())


def _infer_quantity(name: str) -> str | None:
    spellings = " ".join(name.lower().split()), _normalize_name(name)
    matches = (quantity for quantity, pattern in _QUANTITY_PATTERNS if any(map(pattern.search, spellings)))
    return next(matches, None)


@lru_cache(maxsize=64)
def group_channels_by_name(names: tuple, units: tuple, phases: tuple) -> ChannelGrouping:
    """Group channels by their names and phase fields, applying the most reliable rule first.

    Groups with a missing phase come last, and exclude I1 with I2, which are usually sequence components.
    With two breakers, the line current is the sum of two inputs (W and X in SEL relays): that sum is added
    as another group.

    Args:
        names: `Record.names`.
        units: `Record.units`.
        phases: `Record.phases`.
    """
    labels = list(map(_normalize_name, names))
    phase_fields = list(map(_normalize_name, phases))
    groups: list[ChannelGroup] = []
    ungrouped: _Quantities = {}
    for index, (name, unit) in enumerate(zip(names, units, strict=True)):
        if not _OTHER_UNITS.fullmatch(unit.lower()):
            ungrouped[index] = parse_unit(unit)[0] or _infer_quantity(name)

    def add_groups(matches: _Matches, is_line_to_line: bool = False) -> None:
        for indices, stem in matches:
            recorded = [index for index in indices if index is not None]
            if all(index in ungrouped for index in recorded):
                channels = tuple(() if index is None else (index,) for index in indices)
                is_local = not _DERIVED_OR_REMOTE_NAMES.search(labels[recorded[0]])
                groups.append(ChannelGroup(ungrouped[recorded[0]], channels, stem, is_line_to_line, is_local))
                for index in recorded:
                    del ungrouped[index]

    non_currents = {index: quantity for index, quantity in ungrouped.items() if quantity != "A"}
    add_groups(_match_similar(labels, non_currents, _LINE_TO_LINE_SCHEMES), is_line_to_line=True)
    add_groups(_match_similar(phase_fields, non_currents, _LINE_TO_LINE_SCHEMES), is_line_to_line=True)
    add_groups(_match_similar(labels, ungrouped, _LETTER_SCHEMES + _COLOUR_SCHEMES))
    add_groups(_match_adjacent([re.sub(r"\d+", "", label) for label in labels], ungrouped, _LETTER_SCHEMES))
    add_groups(_match_adjacent(phase_fields, ungrouped, _LETTER_SCHEMES))
    add_groups(_match_adjacent(phase_fields, ungrouped, ["1 2 3"]))
    identified = {index: quantity for index, quantity in ungrouped.items() if _infer_quantity(names[index])}
    add_groups(_match_similar(labels, identified, _DIGIT_SCHEMES))
    voltages: _Quantities = {index: "V" for index in ungrouped if ungrouped[index] == "V"}
    add_groups(_match_similar(labels, voltages, _LINE_TO_LINE_SCHEMES, min_phases=2), is_line_to_line=True)
    add_groups(_match_similar(labels, ungrouped, ["a b c", "l1 l2 l3", "i1 none i3"], min_phases=2))

    currents = {group.name_stem: group.channels for group in groups if group.quantity == "A"}
    if "i w" in currents and "i x" in currents:
        breaker_pairs = zip(currents["i w"], currents["i x"], strict=True)
        groups.append(ChannelGroup("A", tuple(first + second for first, second in breaker_pairs)))
    return ChannelGrouping(tuple(groups), tuple(ungrouped.items()))


def _match_similar(labels: list, quantities: _Quantities, schemes: list, min_phases: int = 3) -> _Matches:
    """Match channels whose labels differ only in one phase designator. Bays may have identical labels."""
    for scheme in schemes:
        by_context: dict[tuple, list[list[int]]] = defaultdict(lambda: [[], [], []])
        for index, quantity in quantities.items():
            label = labels[index]
            for phase, designator in enumerate(scheme.split()):
                for match in re.finditer(designator, label):
                    by_context[label[: match.start()], label[match.end() :], quantity][phase].append(index)
        for (prefix, suffix, _), by_phase in sorted(by_context.items(), key=lambda item: len(item[0][0])):
            bay_count = sorted(map(len, by_phase))[3 - min_phases]
            for bay in range(bay_count):
                indices = [channels[bay] if bay < len(channels) else None for channels in by_phase]
                yield indices, f"{prefix} {suffix}"


def _list_adjacent_triples(quantities: _Quantities) -> list[list[int]]:
    """List every three consecutive channels of the same quantity."""
    triples = []
    for quantity in ("V", "A", None):
        indices = [index for index in quantities if quantities[index] == quantity]
        triples += [indices[start : start + 3] for start in range(len(indices) - 2)]
    return triples


def _match_adjacent(labels: list, quantities: _Quantities, schemes: list) -> _Matches:
    """Match adjacent channels whose labels differ only in the phase letter, at one or more positions."""
    for indices in _list_adjacent_triples(quantities):
        triple = [labels[index] for index in indices]
        differences = {letters for letters in zip(*triple, strict=False) if len(set(letters)) > 1}
        if len(set(map(len, triple))) == 1 and len(differences) == 1:
            letters = differences.pop()
            for scheme in map(str.split, schemes):
                if set(letters) == set(scheme):
                    yield [indices[letters.index(letter)] for letter in scheme], ""


def find_balanced_groups(quantities: _Quantities, phasors: NDArray) -> Iterator[ChannelGroup]:
    """Yield groups of adjacent channels that are a balanced three-phase set for two consecutive cycles.

    Args:
        quantities: Quantity of each ungrouped channel, by index.
        phasors: (channels, cycles), of all channels.
    """
    grouped: set[int] = set()
    for indices in _list_adjacent_triples(quantities):
        triple = np.nan_to_num(phasors[indices])
        separations_rad = abs(np.angle(triple * triple[[1, 2, 0]].conj()))
        is_balanced = abs(triple).min(0) > _MIN_BALANCED_RATIO * abs(triple).max(0)
        is_balanced &= (abs(separations_rad - 2 * np.pi / 3) < _MAX_BALANCED_ERROR_RAD).all(0)
        if grouped.isdisjoint(indices) and (is_balanced[1:] & is_balanced[:-1]).any():
            grouped.update(indices)
            yield ChannelGroup(quantities[indices[0]], tuple((index,) for index in indices))
