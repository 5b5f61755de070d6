"""The schema of an experiment file's `_study` key, except for its cases."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, model_validator

from gridfd.errors import InputError
from gridfd.report.job_settings import format_value
from gridfd.report.variants import Variant
from gridfd.utils.settings import Settings
lazy from gridfd.report.studies.measures import MEASURES
lazy from gridfd.report.studies.pictures import PICTURES

CASE_KEY = "case"  # used like a config key, whose values are the names of the cases
CURVE_AXIS_LABELS = {"epoch": "Epoch", "step": "Slots trained"}


def _format_values(value: Any) -> list[str]:
    return list(map(format_value, value if isinstance(value, list) else [value]))


SettingValue = Annotated[str, BeforeValidator(format_value)]
Strings = Annotated[tuple[str, ...], BeforeValidator(_format_values)]  # in YAML, a scalar or a list
VariantFilter = dict[str, Strings]  # the accepted values of each key


class PaperValue(Settings):
    """A value that a paper reports for the variants that match `where`, in the displayed unit."""

    where: VariantFilter = Field(default_factory=dict)
    value: float


class StudyQuantity(Settings):
    """One number per seed or, if plotted over `epoch` or `step`, one curve per seed."""

    label: str
    metric: Strings  # of result.json, or a column of metrics.csv; of several, the first that a job has
    take: str = "result"  # a key of `MEASURES`
    minus: dict[str, SettingValue] = Field(default_factory=dict)  # the settings of the baseline
    summary: Literal["mean", "plain", "spread"] = "mean"  # with interval, without, or standard deviation
    percent: bool = False
    digits: Annotated[int, Field(ge=0, le=8)] = 1
    paper: tuple[PaperValue, ...] = ()

    @property
    def scale(self) -> int:
        """The factor from the metric's unit to the displayed unit."""
        return 100 if self.percent else 1


class StudyView(Settings):
    """A table or a panel of the variants that match `where`, repeated for each value of `split`."""

    title: str
    where: VariantFilter = Field(default_factory=dict)
    split: Strings = ()


class TableView(StudyView):
    """A table with a row for each value of the keys `rows`."""

    rows: Strings
    columns: Annotated[Strings, Field(min_length=1)]  # quantities
    across: Strings = ()  # keys; the columns are repeated for each value
    caption: str = ""


class PanelView(StudyView):
    """A plot of the quantity `y` over `x`, which is a key, `epoch` or `step`."""

    y: str
    x: str
    x_as: str = ""  # a quantity that gives the coordinate of each value of `x`
    series: Strings = ()  # keys that select the colour
    dashes: Strings = ()  # keys that select the line style
    ceiling: str = ""  # a quantity, drawn as a dotted line
    log_x: bool = False


class StudyDeclaration(Settings):
    """The quantities of a study, and the tables and panels that show them."""

    title: str
    caption: str = ""
    words: dict[str, str] = Field(default_factory=dict)  # the label of a `key` or a `key=value`
    quantities: dict[str, StudyQuantity]
    tables: tuple[TableView, ...]
    pictures: tuple[str, ...] = ()  # keys of `PICTURES`, each a row above the panels
    panels: Annotated[tuple[PanelView, ...], Field(min_length=1)]
    panels_per_row: Annotated[int, Field(ge=1, le=8)] = 2

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        plotted = [name for panel in self.panels for name in (panel.y, panel.x_as, panel.ceiling) if name]
        for key, names, valid_names in (
            ("quantities", [quantity.take for quantity in self.quantities.values()], MEASURES),
            ("tables", [name for table in self.tables for name in table.columns], self.quantities),
            ("panels", plotted, self.quantities),
            ("pictures", self.pictures, PICTURES),
        ):
            if unknown := [name for name in names if name not in valid_names]:
                raise InputError(f"{key}: unknown name {unknown[0]!r}; choose from {', '.join(valid_names)}")
        return self

    def get_label(self, key: str, value: str | None = None) -> str:
        """Return the label from `words` or `words.yaml`, and otherwise the key or the value itself.

        Args:
            key: a config key.
            value: one of its values, or None for the label of the key.
        """
        labels = _load_default_labels() | self.words
        return labels.get(key, key) if value is None else labels.get(f"{key}={value}", value)

    def describe_variant(self, variant: Variant, keys: Sequence[str]) -> str:
        """Describe settings in one phrase, in which a value without a label is preceded by its key.

        Args:
            variant: the variant whose settings are described.
            keys: the config keys to include.
        """
        parts = []
        for key, value in zip(keys, variant.get_settings(keys), strict=True):
            label = self.get_label(key, value)
            parts.append(label if label != value or key == CASE_KEY else f"{self.get_label(key)} = {value}")
        return ", ".join(filter(None, parts))


@cache
def _load_default_labels() -> dict[str, str]:
    return yaml.safe_load(Path(__file__).with_name("words.yaml").read_text(encoding="utf-8"))
