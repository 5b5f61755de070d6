"""Command-line arguments, rewritten where Hydra would misinterpret them."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

_PACKAGE_DIR = Path(__file__).resolve().parents[1]
# A wheel has the configs inside the package; a checkout has them next to it.
CONF_DIR = _PACKAGE_DIR / "conf" if (_PACKAGE_DIR / "conf").is_dir() else _PACKAGE_DIR.parent / "conf"
MULTIRUN_FLAGS = ("-m", "--multirun")

# An override instead of a line in config.yaml, so that a user's own primary config gets it too.
_CALLBACK_OVERRIDE = "++hydra.callbacks.gridfd._target_=gridfd.run.sweep.SweepCallback"
_PATH_KEYS = ("output_dir", "checkpoint", "dataset.path", "dataset.topology", "dataset.aliases")
# With the plugin's defaults, a job would get no GPU and no requeue.
_ALIASES = {"hydra/launcher=submitit_slurm": "hydra/launcher=slurm"}
# A value with a comma or a function call, unless it is a list, a dict or a quoted string.
_SWEEP_PATTERN = re.compile(r"[^=]+=(?![\[{'\"].*[]}'\"]$).*[,(]")
_MAX_SWEEP_NAME_PARTS = 4


def get_override_key(override: str) -> str:
    """Return the key of `key=value`, without a `+` or `~` prefix."""
    return override.lstrip("+~").partition("=")[0]


def get_override_value(override: str) -> str:
    """Return the unparsed value of `key=value`."""
    return override.partition("=")[2]


def adapt_arguments(arguments: Sequence[str]) -> list[str]:
    """Return the command-line arguments to pass to Hydra."""
    adapted = []
    # Hydra accepts overrides on only one side of a flag, so -m goes last.
    for argument in sorted(arguments, key=MULTIRUN_FLAGS.__contains__):
        # Before a sweep, Hydra applies the other overrides to the default choices, which may lack their
        # keys. So `agent=dqn,maac` is preceded by `agent=dqn`, which the sweep then replaces.
        if first_choice := _get_first_choice(argument):
            adapted.append(first_choice)
        adapted.append(_ALIASES.get(argument) or quote_path_override(argument))
    # Shell completion takes no overrides. Otherwise the callback goes next to the first override.
    if "-sc" not in adapted and "--shell-completion" not in adapted:
        override_indices = (index for index, line in enumerate(adapted) if re.match(r"~|[^-].*=", line))
        adapted.insert(next(override_indices, 0), _CALLBACK_OVERRIDE)
    return adapted


def remove_first_choices(overrides: Sequence[str]) -> list[str]:
    """Remove the choices that `adapt_arguments` inserted. A search would treat them as fixed values."""
    pairs = zip(overrides, [*overrides[1:], ""], strict=False)
    return [override for override, next_override in pairs if override != _get_first_choice(next_override)]


def is_group_choice(argument: str) -> bool:
    """Return whether `argument` chooses an option of one of gridfd's config groups, as `fusion=cp` does."""
    return "=" in argument and (CONF_DIR / get_override_key(argument)).is_dir()


def _get_first_choice(argument: str) -> str | None:
    match = re.match(r"\w+=[\w./-]+(?=,)", argument)
    return match[0] if match and is_group_choice(argument) else None


def get_sweep_name(overrides: Sequence[str]) -> str:
    """Return a name from the experiment, the swept keys and a checksum. A rerun has the same name."""
    overrides = sorted(line for line in overrides if not line.lstrip("+").startswith(("hydra", "logger")))
    parts = [get_override_value(line) for line in overrides if line.startswith("experiment=")]
    parts += [get_override_key(line) for line in overrides if _SWEEP_PATTERN.match(line)]
    checksum = zlib.crc32(repr(overrides).encode())
    return "-".join(parts[:_MAX_SWEEP_NAME_PARTS] or ["run"]) + f"-{checksum:08x}"


def quote_value(text: str) -> str:
    """Return `text` as a string literal of Hydra's override grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def unquote_path_override(override: str) -> str:
    """Remove the quotes that `adapt_arguments` put around a path."""
    unquoted = override.replace("'", "")
    return unquoted if quote_path_override(unquoted) == override else override


def quote_path_override(argument: str) -> str:
    """Quote a path, or Hydra would reject non-Latin letters and parse 2024_01_05 as a number."""
    key, _, value = argument.partition("=")
    if key not in _PATH_KEYS or "," in value or value[:1] in ("", "'", '"') or value == "null":
        return argument
    return f"{key}={quote_value(str(Path(value).expanduser()))}"
