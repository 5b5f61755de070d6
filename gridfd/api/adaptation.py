"""`gridfd.adapt`."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from tqdm import tqdm
lazy import pandas as pd

from gridfd.api.output_files import check_output_path, defer_signals
from gridfd.api.records import resolve_grid_model
from gridfd.diagnosis.checkpoint import TrainedModel, open_checkpoint
from gridfd.diagnosis.model import GridModel
from gridfd.errors import InputError
from gridfd.utils import type_checks
from gridfd.utils.type_checks import PathArgument
lazy from gridfd.comms.export import LogFormat
lazy from gridfd.comms.labels import read_log_labels
lazy from gridfd.comms.topology_file import TopologySource
lazy from gridfd.comms.vocabulary import AliasSource
lazy from gridfd.diagnosis.pipeline import log_adaptation, record_examples
lazy from gridfd.diagnosis.pipeline.log_pipeline import LogPipeline
lazy from gridfd.grid.labels import LabelledRecord, read_labels
lazy from gridfd.tabular.timestamps import DateOrder


@dataclass(frozen=True)
class AdaptationResult:
    """An adapted model and its cross-validation results.

    Attributes:
        model: Pass it as `model=` to `diagnose` or, if adapted to alarm logs, to `locate`.
        correct_before: For each usable file, whether the initial model predicts its label.
        correct_after: The same after adapting on the other folds; None if there is only one fold.
        validation: The cross-validation scheme, such as "leave-one-event-out".
        errors: One message per labelled file that was skipped.
        event_count: Number of distinct events in the records; None for alarm logs.
    """

    model: TrainedModel
    correct_before: list[bool]
    correct_after: list[bool] | None
    validation: str
    errors: list[str]
    event_count: int | None = None

    def to_dataframe(self) -> pd.DataFrame:
        """Return `correct_before` and `correct_after`, with one row per usable file."""
        return pd.DataFrame({"correct_before": self.correct_before, "correct_after": self.correct_after})


def adapt(
    labels: PathArgument | Iterable[LabelledRecord],
    output: PathArgument | None = None,
    *,
    model: TrainedModel | PathArgument | None = None,
    encoding: str | None = None,
    topology: TopologySource | None = None,
    aliases: AliasSource | None = None,
    site_column: str | None = None,
    alarm_column: str | None = None,
    time_column: str | None = None,
    date_order: DateOrder | None = None,
    on_warning: Callable[[str], None] | None = None,
) -> AdaptationResult:
    """Adapt a model to labelled records or, with `topology`, alarm logs, as `gridfd adapt` does.

    Args:
        labels: Path of a table with columns file,label for records, or file,site[,label] for logs.
            For records, the output of `read_labels` is also accepted.
        output: Path to save the adapted model to.
        model: The initial model or its path. Defaults to the shipped model.
        encoding: Text encoding of the files; detected if None.
        topology: The network's topology or its path.
        aliases: Custom names for known alarms, or the path of a table with columns alias,alarm.
        site_column: Name of the logs' site column; by default, the common names are tried.
        alarm_column: Name of the alarm column, likewise.
        time_column: Name of the time column, likewise.
        date_order: "dmy" or "mdy", for dates that are ambiguous.
        on_warning: Called with each warning, such as the error of a skipped file. By default,
            warnings are logged.

    Returns:
        The adapted model, and the accuracy before and after adapting.

    Raises:
        InputError: An argument is invalid, or no labelled file is usable.
    """
    type_checks.check_optional_callbacks(on_warning=on_warning)
    on_warning = on_warning or logging.getLogger(__name__).warning
    log_format = LogFormat(site_column, alarm_column, time_column, date_order, encoding)
    type_checks.check_optional_paths(output=output)
    if output:
        inputs = [labels, topology, aliases, model]
        check_output_path(Path(output), lambda path: _is_adapted_model(path, topology is not None), inputs)
    if topology is None:
        for name, value in {"aliases": aliases, **vars(log_format)}.items():
            if value is not None and name != "encoding":
                raise InputError(f"{name}={value!r:.40} applies only to alarm logs, which require topology")
        result = _adapt_grid_model(labels, resolve_grid_model(model), encoding, on_warning)
    else:
        type_checks.check_type("labels", labels, str | os.PathLike, "a path for alarm logs")
        pipeline = LogPipeline(topology, model, aliases, on_warning, log_format)
        result = _adapt_alarm_model(cast(PathArgument, labels), pipeline)
    if output:
        with defer_signals():
            result.model.save(Path(output))
    return result


def _is_adapted_model(path: Path, uses_logs: bool) -> bool:
    """Check whether `path` is a model adapted to the same type of input."""
    try:
        stored_keys = open_checkpoint(path, set)
    except InputError:
        return False
    return "adapted_on" in stored_keys and ("habits" in stored_keys) == uses_logs


def _read_examples[Row, Example](
    rows: Sequence[Row], read_example: Callable[[Row], Example], on_warning: Callable[[str], None]
) -> tuple[list[Example], list[str]]:
    """Return the example of each usable row, and the error message of each other row."""
    examples, errors = [], []
    for row in tqdm(rows, "Reading", unit="file", leave=False, delay=0.5, disable=None):
        try:
            examples.append(read_example(row))
        except InputError as error:
            errors.append(str(error))
            on_warning(str(error))
    if not examples:
        raise InputError(f"labels lists {len(rows)} files, and none is usable")
    return examples, errors


def _describe_validation(unit: str, unit_count: int, max_folds: int) -> str:
    return f"leave-one-{unit}-out" if unit_count <= max_folds else f"in {max_folds} folds"


def _adapt_alarm_model(labels: PathArgument, pipeline: LogPipeline) -> AdaptationResult:
    rows = read_log_labels(labels, pipeline.topology, pipeline.log_format.encoding)
    incidents, errors = _read_examples(
        rows, lambda row: pipeline.read_labelled_incident(*row), pipeline.on_warning
    )
    correct_before = [log_adaptation.is_diagnosis_correct(incident, pipeline.model) for incident in incidents]
    correct_after = log_adaptation.cross_validate_logs(pipeline.model, incidents)
    validation = _describe_validation("log", len(incidents), log_adaptation.MAX_LOG_FOLDS)
    adapted_model = pipeline.model.fit_ranker(incidents, pipeline.aliases)
    return AdaptationResult(adapted_model, correct_before, correct_after, validation, errors)


def _adapt_grid_model(
    labels: PathArgument | Iterable[LabelledRecord],
    model: GridModel,
    encoding: str | None,
    on_warning: Callable[[str], None],
) -> AdaptationResult:
    model = model.copy_with_cache()
    if isinstance(labels, str | os.PathLike):
        rows = read_labels(labels)
    else:
        rows = type_checks.list_inputs(
            "labels", labels, LabelledRecord, "one path or the result of read_labels"
        )
    examples, errors = _read_examples(
        rows, lambda row: record_examples.RecordExample.from_labelled_record(row, model, encoding), on_warning
    )
    event_count = len({example.event for example in examples})
    correct_before = [example.is_classified_correctly(model) for example in examples]
    correct_after = record_examples.cross_validate_records(model, examples)
    validation = _describe_validation("event", event_count, record_examples.MAX_FOLDS)
    # Reload the model to drop its cache, which would grow with every later diagnosis.
    adapted_model = GridModel(record_examples.adapt_to_records(model, examples).checkpoint)
    return AdaptationResult(adapted_model, correct_before, correct_after, validation, errors, event_count)
