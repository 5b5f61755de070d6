"""Mapping of alarm texts to alarm kinds (normalized texts) and to the alarms that gridfd knows."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from pathlib import Path

from gridfd.comms.alarms import Alarm
from gridfd.comms.table_input import select_encoding
from gridfd.errors import InputError, prefix_errors, quote_excerpt
from gridfd.tabular.tables import read_entries
from gridfd.tabular.text import normalize_name, normalize_whitespace
from gridfd.utils.type_checks import PathArgument, check_type

type AliasSource = PathArgument | Mapping[str, Alarm | str]

# These groupings are model-labelled. `_get_lookup_key` removes the rate from names such as STM1cLOS.
_VENDOR_NAMES = {
    Alarm.R_LOS: ("STM1cLOS", "STM16光物理接口 信号丢失(LOS)"),
    Alarm.R_LOF: ("STM1cLOF", "lossOfFrame"),
    Alarm.HP_RDI: ("VC4cRDI",),
    Alarm.LP_RDI: ("VC12cRDI", "VC3cRDI"),
    Alarm.ETH_LOS: ("LANLOS", "以太网物理接口(ETPI) 信号丢失(LOS)"),
    Alarm.BD_STATUS: ("REPLUNITMISS", "replaceableUnitMissing", "应安板未安装", "单板脱位"),
    Alarm.WRG_BD_TYPE: ("replaceableUnitTypeMismatch", "unexpected CP type", "illegal CP type", "板类型失配"),
    Alarm.POWER_FAIL: ("PWR", "powerProblem", "电源故障"),
    Alarm.NE_COMMU_BREAK: ("ReachabilityProblem", "网元断链"),
}
_LAYER_PATTERNS = {
    "VC-12": r"(vc|tu)[-_ ]?(12|11|3)c?(?!\d)",
    "VC-4": r"(vc|au)[-_ ]?4c?(?!\d)",
    "Ethernet": r"(gigabit|fast)?ethernet|eth|etpi|lan|[fgx]e|gbe|e[fg][st]\d",
    "STM": r"stm|sl[qd]?\d+|oc-?\d+",
}
# Channel layers are tested first, because a channel's location also names the port that carries it.
_LOS_BY_LAYER = {"Ethernet": Alarm.ETH_LOS, "STM": Alarm.R_LOS}
_AIS_BY_LAYER = {"VC-12": Alarm.TU_AIS, "VC-4": Alarm.AU_AIS, "STM": Alarm.MS_AIS}
_RDI_BY_LAYER = {"VC-12": Alarm.LP_RDI, "VC-4": Alarm.HP_RDI, "STM": Alarm.MS_RDI}
_GENERIC_CAUSES = {
    **dict.fromkeys(("lossofsignal", "los", "信号丢失", "信号丢失los"), _LOS_BY_LAYER),
    **dict.fromkeys(("ais", "alarmindicationsignal"), _AIS_BY_LAYER),
    **dict.fromkeys(("farendreceiverfailure", "ferf", "rdi"), _RDI_BY_LAYER),
}

_WORD = re.compile(r"[A-Za-z0-9]+|[^\W_A-Za-z0-9]+")
_NUMBER = re.compile(r"0x[0-9a-f]+|([-+]?\d+([.,]\d+)*)+")
_ID = re.compile(r"([a-z]{1,2}|alarm|alm|event|evt|error|err|code|type)?[-_#]?\d+([-_.]\d+)*|0x[0-9a-f]+")
_ALARM_CODE = re.compile(r"\S*(_|[a-z][A-Z]|[A-Z]{2}-?[A-Z]{2})\S*|.*[\u4e00-\u9fff].*")
_LOCATION_WORD = re.compile(r"on|at|in|slot|port|board|card|shelf|subrack|rack|unit|.*\d.*", re.IGNORECASE)
_DESCRIPTION_START = re.compile(r"\s*[(\[:]|\s+[-–—]\s")
_MAX_NAME_WORDS = 12  # this limit and the next bound the run time of prefix matching
_MAX_MATCHED_CHARACTERS = 300


@lru_cache(maxsize=1024)  # texts that name a port or a card have the same prefixes
def _get_lookup_key(text: str) -> str:
    """Normalize `text`, and remove its SDH rate and any punctuation that does not separate two digits."""
    key = re.sub(r"(?<!\d)[\W_]+|[\W_]++(?!\d)", "", normalize_name(text))
    return re.sub(r"^(stm|ms|au|tu)\d+c?", r"\1", key)


_CANONICAL_NAMES = {_get_lookup_key(alarm.name): alarm for alarm in Alarm}
_BUILT_IN_NAMES = dict(_CANONICAL_NAMES)
for _alarm, _names in _VENDOR_NAMES.items():
    _BUILT_IN_NAMES |= dict.fromkeys(map(_get_lookup_key, _names), _alarm)
for _cause, _alarms in _GENERIC_CAUSES.items():
    _BUILT_IN_NAMES |= {_get_lookup_key(_cause + layer): alarm for layer, alarm in _alarms.items()}


def get_alarm_kind(text: str) -> str:
    """Return the same string for texts that differ only in numbers, case, whitespace or character width.

    An ID keeps its number, and a text that contains the name of an `Alarm` becomes that name.
    """
    normalized = normalize_name(text)
    if _ID.fullmatch(normalized):
        return normalized.upper()
    alarm = _match_alarm(text, _CANONICAL_NAMES)
    return _NUMBER.sub("#", normalized) if alarm is None else alarm.name


def is_generic_cause(text: str) -> bool:
    """Return whether `text` identifies an alarm only together with the layer of its location."""
    return _get_lookup_key(text) in _GENERIC_CAUSES


def append_layer(text: str, location: str) -> str:
    """Qualify a generic cause, as in "lossOfSignal (Ethernet)". Other texts are returned unchanged.

    Args:
        text: the alarm text.
        location: the alarm's port or channel, which may name a layer.
    """
    for layer in _GENERIC_CAUSES.get(_get_lookup_key(text), {}):
        if re.search(rf"(?<![a-z])({_LAYER_PATTERNS[layer]})(?![a-z])", location, re.IGNORECASE):
            return f"{text} ({layer})"
    return text


class Vocabulary:
    """Resolves alarm texts by the user's `aliases` first, then by the built-in names."""

    def __init__(self, aliases: Mapping[str, Alarm] = {}) -> None:
        self._aliases = {_get_lookup_key(alias): alarm for alias, alarm in aliases.items()}
        alarms_by_kind = defaultdict(set)
        for alias, alarm in aliases.items():
            alarms_by_kind[get_alarm_kind(alias)].add(alarm)
        # An alias applies to its whole kind, unless aliases of that kind map to different alarms.
        self._kinds = {kind: min(alarms) for kind, alarms in alarms_by_kind.items() if len(alarms) == 1}

    def known(self, text: str) -> Alarm | None:
        """Return the alarm that `text` names, or None. A location or a description may follow the name."""
        alarm = _match_alarm(text, self._aliases)
        if alarm is None and self._kinds:
            kind = get_alarm_kind(text)
            alarm = None if kind in Alarm.__members__ else self._kinds.get(kind)
        return _match_alarm(text, _BUILT_IN_NAMES) if alarm is None else alarm


def read_aliases(path: AliasSource, encoding: str | None = None) -> dict[str, Alarm]:
    """Read the user's names for known alarms.

    Args:
        path: a table with the columns `alias` and `alarm`, or a mapping from alias to alarm or alarm name.
        encoding: text encoding, used unless the file is Unicode; detected by default.

    Raises:
        InputError: the table is malformed, names an unknown alarm or maps an alias to two alarms.
    """
    check_type("aliases", path, str | os.PathLike | Mapping, "a path or a mapping")
    if isinstance(path, Mapping):
        # `str` admits numeric alarm IDs as keys.
        entries = [("aliases", str(key), getattr(value, "name", str(value))) for key, value in path.items()]
    else:
        with prefix_errors(path):
            rows = read_entries(Path(path), ["alias", "alarm"], select_encoding(Path(path), encoding))
        entries = [(f"{path}: line {number}", row["alias"], row["alarm"]) for number, row in rows]
    aliases: dict[str, Alarm] = {}
    alarm_by_key: dict[str, Alarm] = {}
    for origin, alias, name in entries:
        with prefix_errors(origin):
            key = _get_lookup_key(alias)
            alarm = _BUILT_IN_NAMES.get(_get_lookup_key(name))
            if not key:
                raise InputError(f"alias is blank for alarm {quote_excerpt(name)}")
            if alarm is None:
                raise InputError(f"alarm {quote_excerpt(name)} is not one of {', '.join(Alarm.__members__)}")
            previous_alarm = alarm_by_key.setdefault(key, alarm)
            if previous_alarm != alarm:
                raise InputError(f"alias {quote_excerpt(alias)} is already mapped to {previous_alarm.name}")
            aliases[normalize_whitespace(alias)] = alarm
    return aliases


def _match_alarm(text: str, alarm_by_key: Mapping[str, Alarm]) -> Alarm | None:
    """Look up the whole `text`, then its prefixes that end at a word boundary, longest first."""
    if not alarm_by_key:
        return None
    if (key := _get_lookup_key(text)) in alarm_by_key:
        return alarm_by_key[key]
    text = unicodedata.normalize("NFKC", text).strip()[:_MAX_MATCHED_CHARACTERS]
    words = list(islice(_WORD.finditer(text), _MAX_NAME_WORDS))
    for word in reversed(words):
        name, suffix = text[: word.end()], text[word.end() :]
        key = _get_lookup_key(name)
        if key in alarm_by_key and _is_valid_suffix(name, suffix):
            return alarm_by_key[key]
    return None


def _is_valid_suffix(name: str, suffix: str) -> bool:
    """Return whether `suffix` only qualifies `name`, instead of forming a longer name or a sentence."""
    extends_name = re.match(r"[_-][A-Za-z]+(?![A-Za-z]*\d)", suffix)
    extends_number = name[-1].isdigit() and re.match(r"\S\d", suffix)
    if extends_name or extends_number:
        return False
    is_description = len(name) > 3 and _DESCRIPTION_START.match(suffix)  # "PS: call back" is no alarm
    if _ALARM_CODE.fullmatch(name) or is_description:
        return True
    return all(_LOCATION_WORD.fullmatch(word) for word in _WORD.findall(suffix))
