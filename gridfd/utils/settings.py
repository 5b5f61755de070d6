"""Validated settings. A class declares the types and ranges; the YAML files in `conf/` hold the values."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gridfd.errors import InputError
lazy from gridfd.utils.user_code import register_plugin

UnitInterval = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32, strict=True)]


class Settings(BaseModel):
    """Immutable keyword arguments. An unknown name or an invalid value raises `InputError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Snapshot the source now, because later edits to the file do not change the running code.
        if not cls.__module__.startswith("gridfd."):
            register_plugin(cls.__module__)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(_format_validation_error(error)) from None


def _format_validation_error(error: ValidationError) -> str:
    details = error.errors()[0]
    key = ".".join(map(str, details["loc"]))
    match details["type"]:
        case "value_error":
            # The message of a validator, or of nested settings, starts with the rest of the key.
            return f"{key}.{details['ctx']['error']}".removeprefix(".")
        case "extra_forbidden":
            return f"{key}: there is no such setting"
        case "missing":
            return f"{key}: a value is needed"
    return f"{key}: {details['msg'].lower()}, not {details['input']!r}"


def walk_config(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each item of a config, at every depth.

    Args:
        node: nested dicts and lists. The items of a list have their indices as keys.
        prefix: text to put before each key.
    """
    if isinstance(node, list):
        node = dict(enumerate(node))
    if isinstance(node, dict):
        for name, value in node.items():
            yield f"{prefix}{name}", value
            yield from walk_config(value, f"{prefix}{name}.")
