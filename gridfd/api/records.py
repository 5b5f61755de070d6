"""`gridfd.diagnose`."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import cast

from gridfd.api import output_files
from gridfd.api.output_files import check_output_path, make_prefix_check
from gridfd.diagnosis.batch import RecordSource, discover_records
from gridfd.diagnosis.checkpoint import TrainedModel
from gridfd.diagnosis.model import GridModel, load_model
from gridfd.diagnosis.pipeline.results import Diagnosis, FailedInput, RecordResult, ResultList
from gridfd.diagnosis.pipeline.stages import diagnose_records
from gridfd.errors import InputError
from gridfd.grid.hints import Hints, parse_channels
from gridfd.grid.lines import LineSpec, read_lines
from gridfd.grid.reading.archives import is_zip
from gridfd.grid.record import Record
from gridfd.utils import type_checks
from gridfd.utils.type_checks import PathArgument, check_type
lazy from gridfd.report.pages.diagnose import PAGE_HEADER, render_diagnosis_page
lazy from gridfd.report.pages.diagnosis_tables import format_csv


def diagnose(
    records: RecordSource | Iterable[RecordSource],
    model: TrainedModel | PathArgument | None = None,
    hints: Hints | None = None,
    *,
    lines: Iterable[LineSpec] | PathArgument | None = None,
    voltages: str | None = None,
    currents: str | None = None,
    frequency: float | None = None,
    encoding: str | None = None,
    csv: PathArgument | None = None,
    html: PathArgument | None = None,
    on_result: Callable[[RecordResult], None] | None = None,
) -> Diagnosis | ResultList[RecordResult]:
    """Classify, time, measure and locate the faults in records, as `gridfd diagnose` does.

    Args:
        records: A `Record`; the path of a record file, zip archive or directory; or several of these.
        model: A loaded model or its path. Defaults to the shipped model.
        hints: Parsed values for `voltages`, `currents` and `frequency`, used where those are None.
        lines: The path of a lines table, or the result of `read_lines`. Required for distances.
        voltages: Voltage channels by name or zero-based index, such as "Va,Vb,Vc", or "none".
        currents: Current channels, in the same format. "IAW+IAX" is a sum, and "-" a missing phase.
        frequency: Nominal line frequency in Hz.
        encoding: Text encoding of the records; detected if None.
        csv: Path of a CSV table to write.
        html: Path of an HTML page to write.
        on_result: Called with each result as soon as it is available.

    Returns:
        A `Diagnosis` for one `Record` or the path of one record file. Otherwise a `ResultList`, in
        which an unusable record is a `FailedInput`. Both have a `to_dataframe` method.

    Raises:
        InputError: An argument is invalid, no records were found, or the single record is unusable.
    """
    sources: list[RecordSource] = type_checks.list_inputs(
        "records", records, Record | str | os.PathLike, "a path or a Record"
    )
    returns_one = not type_checks.is_batch(records) and not _is_container(sources[0])
    check_type("hints", hints, Hints | None, "a Hints object")
    type_checks.check_optional_strings(encoding=encoding)
    type_checks.check_optional_callbacks(on_result=on_result)
    _check_outputs(csv, html, [*sources, lines, model])
    hints = parse_hints(voltages, currents, frequency).with_defaults(hints or Hints())
    line_specs = _resolve_lines(lines)
    model = resolve_grid_model(model)

    results = ResultList[RecordResult]()
    for result in diagnose_records(discover_records(sources), model, hints, line_specs, encoding):
        if on_result:
            on_result(result)
        if isinstance(result, Diagnosis) and not (html or returns_one):
            result = result.strip_evidence()
        results.append(result)
    if not results:
        raise InputError(f"found no records in {', '.join(map(str, sources)) or 'the empty list'}")

    if csv:
        # Excel needs the byte-order mark to recognize UTF-8.
        output_files.write_files({Path(csv): format_csv(results).encode("utf-8-sig")})
    if html:
        output_files.write_html(Path(html), render_diagnosis_page(results))
    if returns_one and len(results) == 1:
        return _unwrap_result(results[0], sources[0])
    return results


def parse_hints(
    voltages: str | None, currents: str | None, frequency: float | None, prefix: str = ""
) -> Hints:
    """Parse these arguments of `diagnose`. Error messages put `prefix` before the argument's name."""
    type_checks.check_optional_strings(voltages=voltages, currents=currents)
    check_type("frequency", frequency, Real | None, "a number")
    voltage_channels = None if voltages is None else parse_channels(voltages, f"{prefix}voltages")
    current_channels = None if currents is None else parse_channels(currents, f"{prefix}currents")
    return Hints(voltage_channels, current_channels, frequency)


def resolve_grid_model(model: TrainedModel | PathArgument | None) -> GridModel:
    """Return `model` if it is loaded, the shipped model for None, or else the model at that path."""
    if model is None or isinstance(model, str | os.PathLike):
        return load_model(model)
    check_type("model", model, GridModel, "a path or a GridModel to diagnose records")
    return cast(GridModel, model)


def _resolve_lines(lines: Iterable[LineSpec] | PathArgument | None) -> list[LineSpec]:
    if lines is None:
        return []
    if isinstance(lines, str | os.PathLike):
        return list(read_lines(lines))
    return type_checks.list_inputs("lines", lines, LineSpec, "one path or the result of read_lines")


def _check_outputs(csv: PathArgument | None, html: PathArgument | None, inputs: list[object]) -> None:
    type_checks.check_optional_paths(csv=csv, html=html)
    if csv:
        check_output_path(Path(csv), make_prefix_check(format_csv([])), inputs)
    if html:
        check_output_path(Path(html), make_prefix_check(PAGE_HEADER), inputs)
    if csv and html and os.path.realpath(csv) == os.path.realpath(html):
        raise InputError(f"csv and html must be different files, got {csv} for both")


def _is_container(source: RecordSource) -> bool:
    return not isinstance(source, Record) and (Path(source).is_dir() or is_zip(Path(source)))


def _unwrap_result(result: RecordResult, source: RecordSource) -> Diagnosis:
    """Raise the error of a `FailedInput`. A loaded record has no file name."""
    is_loaded = isinstance(source, Record)
    if isinstance(result, FailedInput):
        raise InputError(result.error if is_loaded else f"{result.file}: {result.error}")
    return replace(result, file=None) if is_loaded else result
