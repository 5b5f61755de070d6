"""Diagnose one incident from its records and its alarm log, with a model trained on `dataset=coupled`."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse.csgraph import shortest_path

from gridfd.comms.features.site_features import reject_image_encoding
from gridfd.comms.storms import SitedLog
from gridfd.diagnosis.checkpoint import TrainedModel, open_checkpoint
from gridfd.diagnosis.incidents import Incidents, Installation
from gridfd.diagnosis.model import load_model
from gridfd.diagnosis.pipeline.results import FailedInput
from gridfd.diagnosis.pipeline.stages import diagnose_records
from gridfd.diagnosis.targets import TARGETS
from gridfd.errors import InputError
from gridfd.grid.record import Record
from gridfd.grid.window import SAMPLES

type IncidentPrediction = dict[str, tuple[str | None, float]]


def diagnose_incident(
    model: str | os.PathLike[str], records: dict[str, Record | None], log: SitedLog
) -> IncidentPrediction:
    """Predict the grid fault, the communication fault and its root site.

    Args:
        model: Path of a job's model.ckpt.
        records: The records of the line's two terminals, keyed by site name; None for a missing record.
        log: The incident's alarms, matched to the topology.

    Returns:
        The predicted class and its probability, for `grid_type`, `comm_type` and `comm_site`.

    Raises:
        InputError: `model` is not a fused model, or `records` does not name two sites of the topology.
    """
    sites = log.topology.find_sites(records)
    if len(sites) != 2 or sites.min() < 0 or sites[0] == sites[1]:
        raise InputError(f"the keys of records must be two different sites of the topology: {list(records)}")
    links = log.topology.link_matrices
    adjacency = links.to_dense()
    hop_counts = shortest_path(links.undirected, unweighted=True, indices=sites).T
    installation = Installation(
        labels={"comm_site": np.zeros(1)},
        waveforms=np.array([[_extract_fault_window(site, record) for site, record in records.items()]]),
        logs=[log.single_incident.to_alarm_log()],
        adjacency=adjacency,
        nearness=0.5**hop_counts,  # halved with each hop, as in the training data
    )
    incidents = Incidents.gather([installation])
    return open_checkpoint(model, lambda stored: _predict_targets(stored, incidents, log.topology.sites))


def _extract_fault_window(site: str, record: Record | None) -> NDArray:
    """Return the (6, SAMPLES) window of the first fault; all NaN if the record is missing or has no data."""
    if record is not None:
        (result,) = diagnose_records([(site, record)], load_model())
        if isinstance(result, FailedInput):
            raise InputError(f"records[{site!r}]: {result.error}")
        if result.evidence:
            return result.evidence.window
    return np.full((6, SAMPLES), np.nan)


def _predict_targets(
    checkpoint: dict[str, Any], incidents: Incidents, sites: Sequence[str]
) -> IncidentPrediction:
    model = TrainedModel(checkpoint, tuple(TARGETS), "coupled")
    reject_image_encoding(model.encoding.name)
    assert incidents.waveforms is not None
    evidence = model.encoding.encode(incidents, model.fusion.complete(incidents.waveforms))
    prediction: IncidentPrediction = {}
    for target, (_, classes) in TARGETS.items():
        examples = model.build_examples(evidence, target)
        with torch.no_grad():
            logits = model.load_network(examples)(examples.inputs)[0, 0]
        probability, label = logits.softmax(-1).max(0)
        class_names: Sequence[str | None] = classes or [None, *sites]
        prediction[target] = class_names[int(label)], round(float(probability), 3)
    return prediction
