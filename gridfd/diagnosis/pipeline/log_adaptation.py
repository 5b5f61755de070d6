"""Cross-validation of an alarm model on a network's labelled logs."""

from collections.abc import Sequence

import numpy as np

from gridfd.comms.root_cause.indicators import AlarmIncident
from gridfd.diagnosis.pipeline.alarm_model import AlarmModel
from gridfd.diagnosis.pipeline.log_diagnosis import build_incident_diagnosis
from gridfd.diagnosis.pipeline.results import UNSURE
from gridfd.diagnosis.splitting import cross_validate

MAX_LOG_FOLDS = 10  # bounds the run time


def cross_validate_logs(
    model: AlarmModel, incidents: Sequence[AlarmIncident], fold_count: int = MAX_LOG_FOLDS
) -> list[bool] | None:
    """Return whether each incident is diagnosed correctly after fitting on the other folds.

    Args:
        model: the model to adapt.
        incidents: labelled incidents. With only one, the result is None.
        fold_count: incident `i` is in fold `i % fold_count`.
    """
    return cross_validate(
        np.arange(len(incidents)) % fold_count,
        lambda indices: model.fit_ranker([incidents[index] for index in indices], {}),
        lambda index, adapted_model: is_diagnosis_correct(incidents[index], adapted_model),
    )


def is_diagnosis_correct(incident: AlarmIncident, model: AlarmModel) -> bool:
    """Return whether `model` finds the root site of `incident` and, if it is labelled, its fault type."""
    diagnosis = build_incident_diagnosis(incident, model)
    expected_site = None if incident.root is None else incident.log.topology.sites[incident.root]
    is_type_correct = diagnosis.fault_type != UNSURE and incident.label in (None, diagnosis.fault_type)
    return diagnosis.site == expected_site and is_type_correct
