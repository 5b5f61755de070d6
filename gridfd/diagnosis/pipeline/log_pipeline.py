"""The stages from an alarm log to the diagnoses of its incidents."""

import logging
import os
from collections.abc import Callable

import numpy as np

from gridfd.comms.export import LogFormat, LogSource, get_log_name, read_alarms
from gridfd.comms.root_cause.indicators import AlarmIncident
from gridfd.comms.storms import SitedLog
from gridfd.comms.topology_file import TopologySource, read_topology
from gridfd.comms.vocabulary import AliasSource, Vocabulary, read_aliases
from gridfd.diagnosis.checkpoint import TrainedModel
from gridfd.diagnosis.pipeline.alarm_model import load_alarm_model
from gridfd.diagnosis.pipeline.log_diagnosis import IncidentDiagnosis, build_incident_diagnosis
from gridfd.errors import InputError, prefix_errors, quote_excerpt
from gridfd.utils.type_checks import PathArgument

_MAX_LISTED_SITES = 10  # in a warning
_MAX_LISTED_ALARMS = 3


class LogPipeline:
    """Reads and diagnoses the alarm logs of one network.

    Args:
        topology: passed to `read_topology`.
        model: passed to `load_alarm_model`.
        aliases: passed to `read_aliases`. They extend and override the model's aliases.
        on_warning: receives each warning; by default, warnings are logged.
        log_format: the options of `read_alarms`. Its encoding also applies to the other files.
    """

    def __init__(
        self,
        topology: TopologySource,
        model: PathArgument | TrainedModel | None = None,
        aliases: AliasSource | None = None,
        on_warning: Callable[[str], None] | None = None,
        log_format: LogFormat | None = None,
    ) -> None:
        self.log_format = log_format or LogFormat()
        self.topology = read_topology(topology, self.log_format.encoding)
        self.model = load_alarm_model(model)
        user_aliases = {} if aliases is None else read_aliases(aliases, self.log_format.encoding)
        self.aliases = self.model.aliases | user_aliases
        self.on_warning = on_warning or logging.getLogger(__name__).warning
        self._vocabulary = Vocabulary(self.aliases)

    def diagnose_log(self, source: LogSource) -> list[IncidentDiagnosis]:
        """Run all stages on one log, and return the diagnosis of each incident in time order."""
        name = get_log_name(source)
        file = name if isinstance(source, str | os.PathLike) else None
        log = self.read_log(source)
        self._report_unknown_alarms(log, name)
        with prefix_errors(name):
            root_only_kinds = self.model.ranker.get_root_only_kinds() if self.model.ranker else ()
            storms = log.split_incidents(root_only_kinds)
            incidents = self.model.predict_incidents(log, storms)
            return [build_incident_diagnosis(incident, self.model, file) for incident in incidents]

    def read_labelled_incident(self, source: LogSource, root: int | None, label: str | None) -> AlarmIncident:
        """Read a log as one incident.

        Args:
            source: the log.
            root: index of the true root site; None for no fault.
            label: the true fault type, if known.
        """
        log = self.read_log(source)
        (incident,) = self.model.predict_incidents(log, [log.single_incident])
        return incident._replace(root=root, label=label)

    def read_log(self, source: LogSource) -> SitedLog:
        """Read a log and match its sites. Warn about unmatched sites, or raise `InputError` if all are."""
        log = SitedLog(read_alarms(source, **vars(self.log_format)), self.topology, self._vocabulary)
        if not log.unmatched_sites:
            return log
        name = get_log_name(source)
        descriptions = []
        for site, suggestions in self.topology.suggest_names(log.unmatched_sites[:_MAX_LISTED_SITES]).items():
            hint = f" (did you mean {' or '.join(map(quote_excerpt, suggestions))}?)" if suggestions else ""
            descriptions.append(quote_excerpt(site) + hint)
        if not len(log.matched_alarms.site):
            raise InputError(f"{name}: none of the log's sites is in the topology, such as {descriptions[0]}")
        if len(log.unmatched_sites) > _MAX_LISTED_SITES:
            descriptions.append(f"and {len(log.unmatched_sites) - _MAX_LISTED_SITES} more")
        self.on_warning(f"{name}: ignored alarms at sites not in the topology: {', '.join(descriptions)}")
        return log

    def _report_unknown_alarms(self, log: SitedLog, log_name: str) -> None:
        """Warn about the alarms that the model does not know, quoting the most frequent kinds."""
        alarms = log.matched_alarms
        is_unknown = self.model.find_unknown_alarms(log, alarms)
        if not is_unknown.any():
            return
        _, first_rows, counts = np.unique(alarms.kind[is_unknown], return_index=True, return_counts=True)
        top_rows = first_rows[np.argsort(-counts, kind="stable")[:_MAX_LISTED_ALARMS]]
        top_texts = alarms.text[is_unknown][top_rows]
        examples = ", ".join(quote_excerpt(log.export.texts[text]) for text in top_texts)
        self.on_warning(
            f"{log_name}: the model does not know {counts.sum()} of the {len(alarms.site)} alarms, "
            f"such as {examples}; teach it with gridfd adapt --topology, or give --aliases"
        )
