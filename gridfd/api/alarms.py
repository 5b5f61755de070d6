"""`gridfd.locate`: the root causes of the incidents in alarm logs."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import cast

from gridfd.api.output_files import check_output_path, make_prefix_check, write_html
from gridfd.comms.export import LogFormat, LogSource, check_log_source, get_log_name
from gridfd.comms.topology_file import TopologySource
from gridfd.comms.vocabulary import AliasSource
from gridfd.diagnosis.checkpoint import TrainedModel
from gridfd.diagnosis.pipeline.log_diagnosis import IncidentDiagnosis
from gridfd.diagnosis.pipeline.log_pipeline import LogPipeline
from gridfd.diagnosis.pipeline.results import FailedInput, ResultList
from gridfd.errors import InputError
from gridfd.report.pages.locate import PAGE_HEADER, render_incident_page
from gridfd.tabular.timestamps import DateOrder
from gridfd.utils.type_checks import PathArgument, check_optional_callbacks, check_optional_paths, is_batch


def locate(
    logs: LogSource | Iterable[LogSource],
    topology: TopologySource,
    *,
    model: TrainedModel | PathArgument | None = None,
    aliases: AliasSource | None = None,
    site_column: str | None = None,
    alarm_column: str | None = None,
    time_column: str | None = None,
    date_order: DateOrder | None = None,
    encoding: str | None = None,
    html: PathArgument | None = None,
    on_result: Callable[[IncidentDiagnosis | FailedInput], None] | None = None,
    on_warning: Callable[[str], None] | None = None,
) -> ResultList[IncidentDiagnosis | FailedInput]:
    """Split alarm logs into incidents, and find the root site and the fault type of each.

    Example:
        >>> incidents = gridfd.locate("demo/alarms.csv", "demo/topology.csv")
        >>> incidents.to_dataframe()[["start", "site", "fault_type", "confidence"]]

    Args:
        logs: one log or an iterable of logs. A log is a path, a DataFrame or the result of `read_alarms`.
        topology: a path, a NetworkX graph or the result of `read_topology`.
        model: a model file or a loaded model; by default, the shipped model.
        aliases: a table with the columns `alias` and `alarm`, or a mapping from alias to alarm name.
        site_column: name of the logs' site column; by default, the common names are tried.
        alarm_column: name of the alarm column, likewise.
        time_column: name of the time column, likewise.
        date_order: "dmy" or "mdy", for dates that are ambiguous.
        encoding: text encoding of the files; detected by default.
        html: path of a page to write, which draws each incident on the topology.
        on_result: called with each item of the result as soon as its log is processed.
        on_warning: called with each warning about unmatched sites or unknown alarms; by default, they
            are logged.

    Returns:
        One `IncidentDiagnosis` per incident, including those without a fault. If `logs` is an iterable,
        an unreadable log gives one `FailedInput`. `to_dataframe()` has the keys of `--json` as columns.

    Raises:
        InputError: an argument is invalid, `logs` is empty, or a single log is unreadable.
    """
    is_single_log = not is_batch(logs)
    sources = [logs] if is_single_log else list(cast(Iterable[LogSource], logs))
    if not sources:
        raise InputError("logs is empty; expected at least one log")
    for index, source in enumerate(sources):
        check_log_source("logs" if is_single_log else f"logs[{index}]", source)
    check_optional_paths(html=html)
    check_optional_callbacks(on_result=on_result, on_warning=on_warning)
    if html:
        check_output_path(Path(html), make_prefix_check(PAGE_HEADER), [*sources, topology, aliases, model])
    log_format = LogFormat(site_column, alarm_column, time_column, date_order, encoding)
    pipeline = LogPipeline(topology, model, aliases, on_warning, log_format)
    results: ResultList[IncidentDiagnosis | FailedInput] = ResultList()
    for source in sources:
        first_index = len(results)
        try:
            results += pipeline.diagnose_log(source)
        except InputError as error:
            if is_single_log:
                raise
            results.append(FailedInput.from_error(get_log_name(source), error))
        if on_result:
            for result in results[first_index:]:
                on_result(result)
    diagnoses = [result for result in results if isinstance(result, IncidentDiagnosis)]
    if html and diagnoses:
        write_html(Path(html), render_incident_page(diagnoses, pipeline.topology))
    return results
