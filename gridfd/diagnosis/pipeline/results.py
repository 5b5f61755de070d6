"""Result types of the pipelines and of the top-level functions."""

from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from numpy.typing import NDArray
lazy import pandas as pd

from gridfd.errors import InputError
from gridfd.grid.analysis.measurements import FaultDirection, FaultSegment

UNSURE = "unsure"


class SerializableResult:
    """Base class of the dataclasses that `--json` prints."""

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return dict(vars(self))

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row, with the keys and values of `--json` as columns."""
        return ResultList([self]).to_dataframe()


class ResultList[Result: SerializableResult](list[Result]):
    """A list of results that converts to a DataFrame."""

    def to_dataframe(self) -> pd.DataFrame:
        """Return one row per result, with the keys and values of `--json` as columns."""
        return pd.DataFrame([result.as_dict() for result in self])


@dataclass(frozen=True)
class FailedInput(SerializableResult):
    """An input file that could not be processed, with the one-line error message."""

    file: str
    error: str

    @classmethod
    def from_error(cls, file: str, error: InputError) -> FailedInput:
        """Wrap `error`, removing the `file` prefix from its message."""
        return cls(file, str(error).removeprefix(f"{file}: "))


@dataclass(frozen=True, kw_only=True)
class DiagnosedFault:
    """The type and measurements of one fault. A quantity that cannot be measured is None.

    Attributes:
        fault_type: One of `gridfd.grid.faults.LABELS`, or "unsure".
        confidence: Probability of the most likely type.
        reason: Why `fault_type` is "unsure".
        candidates: Probabilities of up to three of the most likely types.
        inception_s: Inception time, relative to the record's first sample.
        inception_time: Inception time by the recorder's clock.
        duration_s: Time from inception to clearing.
        direction: "forward" or "reverse", relative to the current transformers' polarity.
        peak_current_a: Peak current per phase.
        rms_current_a: Maximum one-cycle RMS current per phase.
        sag_depth: Voltage sag in per unit; 0.3 is a sag to 70%.
        sequence: Symmetrical components V0 to I2, each with `rms` and `angle_deg`.
    """

    fault_type: str
    confidence: float
    reason: str | None = None
    candidates: dict[str, float] = field(default_factory=dict)
    inception_s: float | None = None
    inception_time: datetime | None = None
    duration_s: float | None = None
    direction: FaultDirection | None = None
    peak_current_a: dict[str, float | None] | None = None
    rms_current_a: dict[str, float | None] | None = None
    sag_depth: float | None = None
    sequence: dict[str, dict[str, float]] | None = None


@dataclass(frozen=True, kw_only=True)
class LaterFault(DiagnosedFault):
    """A subsequent fault. Its `relation` to the previous one is "evolved", "closed onto" or "new"."""

    relation: str


@dataclass(frozen=True)
class StatusChange:
    """A status channel's transition. `kind` is "trip", "breaker" or "reclose", inferred from `name`."""

    time_s: float
    name: str
    state: bool
    kind: str | None


class WaveformEvidence(NamedTuple):
    """The waveforms behind a diagnosis, for plotting and fault location."""

    window: NDArray  # (6, SAMPLES), NaN for gaps
    completed_window: NDArray  # (6, SAMPLES), after tensor completion
    window_time_s: NDArray
    overview: NDArray  # (6, points), the envelope of the entire record
    overview_time_s: NDArray
    segment: FaultSegment | None
    stayed_in_service: bool  # the bay still carried load after the fault was cleared


@dataclass(frozen=True, kw_only=True)
class Diagnosis(DiagnosedFault, SerializableResult):
    """The diagnosis of one record. The inherited attributes describe its first fault.

    Attributes:
        file: Path or name of the record; None for a single loaded `Record`.
        station: Station name in the record's header.
        frequency_hz: Measured line frequency.
        rotation: Phase rotation, "ABC" or "ACB".
        voltage_channels: Names of the voltage channels used, per phase.
        current_channels: Names of the current channels used, per phase.
        line: Name of the matching line in the lines table.
        distance_km: Distance to the fault from this record's terminal.
        distance_range_km: Lower and upper bound of the distance.
        paired_with: File of the remote terminal, if the distance is two-ended.
        distance_note: Why there is no distance, or a caveat about it.
        later_faults: Subsequent faults, in chronological order.
        status_changes: Transitions of the status channels, in chronological order.
        notes: Warnings about data quality.
        evidence: Waveforms for plotting; omitted from `as_dict` and from comparisons.
    """

    file: str | None = None
    station: str = ""
    frequency_hz: float | None = None
    rotation: str | None = None
    voltage_channels: tuple[str | None, ...] | None = None
    current_channels: tuple[str | None, ...] | None = None
    line: str | None = None
    distance_km: float | None = None
    distance_range_km: tuple[float, float] | None = None
    paired_with: str | None = None
    distance_note: str | None = None
    later_faults: tuple[LaterFault, ...] = ()
    status_changes: tuple[StatusChange, ...] = ()
    notes: tuple[str, ...] = ()
    evidence: WaveformEvidence | None = field(default=None, repr=False, compare=False)

    def strip_evidence(self) -> Diagnosis:
        """Return a copy without `evidence`, which accounts for most of the memory."""
        return replace(self, evidence=None)

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {"file": self.file} | asdict(self.strip_evidence(), dict_factory=_serialize_fields)


type RecordResult = Diagnosis | FailedInput


def _serialize_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(fields)
    values.pop("evidence", None)
    if values.get("inception_time"):
        values["inception_time"] = values["inception_time"].isoformat(timespec="microseconds")
    return values
