"""The model behind `gridfd locate`: neural networks for known alarms, and a ranker fitted to one network."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray

from gridfd.comms.alarms import FAULT_NAMES, Alarm, AlarmLog
from gridfd.comms.features import site_features
from gridfd.comms.root_cause.indicators import AlarmIncident, NetworkPrediction
from gridfd.comms.root_cause.ranker import RootCauseRanker
from gridfd.comms.storms import UNKNOWN_ALARM, AlarmStorm, SitedLog
from gridfd.comms.topology import LinkMatrices
from gridfd.diagnosis.checkpoint import TrainedModel, open_checkpoint
from gridfd.fusion import Evidence
from gridfd.utils.type_checks import PathArgument, check_type

SHIPPED_ALARM_MODEL = Path(__file__).parents[1] / "comms.model"

_TARGETS = ("comm_type", "comm_site")
_MAX_LOG_ODDS = 30  # the probability is already 1 to 13 digits; prevents overflow


class RootCausePosterior(NamedTuple):
    """The probabilities of an incident's root site and fault type."""

    no_fault: float
    sites: NDArray  # (sites,)
    types: NDArray  # (sites, types), given the root site
    type_names: Sequence[str]


def _build_evidence(features: Sequence[NDArray]) -> Evidence:
    """Pad one (sites, features) array per incident to the largest site count."""
    site_counts = np.array([len(array) for array in features])
    is_present = np.arange(site_counts.max()) < site_counts[:, None]
    padded = np.zeros((*is_present.shape, site_features.SITE_FEATURE_COUNT), np.float32)
    padded[is_present] = np.concatenate(features)
    return Evidence(torch.from_numpy(is_present), comms=torch.from_numpy(padded))


class AlarmModel(TrainedModel):
    """A trained model of communication faults.

    Attributes:
        ranker: the network-specific ranker of an adapted model, else None.
        aliases: the alarm aliases that the model was adapted with.
    """

    def __init__(self, checkpoint: dict[str, Any]) -> None:
        super().__init__(checkpoint, _TARGETS, "comms, or alarms with typed labels")
        site_features.reject_image_encoding(self.encoding.name)
        assert self.encoding.alarm_window_s is not None
        self._alarm_window_s = self.encoding.alarm_window_s
        sample = _build_evidence([np.zeros((2, site_features.SITE_FEATURE_COUNT), np.float32)])
        self._networks = {name: self.load_network(self.build_examples(sample, name)) for name in _TARGETS}
        self.ranker = RootCauseRanker.from_state(checkpoint["habits"]) if "habits" in checkpoint else None
        self.aliases = {alias: Alarm[name] for alias, name in checkpoint.get("aliases", {}).items()}

    def predict_incidents(self, log: SitedLog, storms: Sequence[AlarmStorm]) -> Iterator[AlarmIncident]:
        """Run the neural networks on the known alarms of each storm, in batches.

        Args:
            log: the log that contains the storms.
            storms: the alarms of each incident.
        """
        for batch in batched(storms, site_features.get_log_batch_size(len(log.topology.sites)), strict=False):
            site_odds, type_probabilities = self._predict_batch(batch, log.topology.link_matrices)
            for storm, odds, probabilities in zip(batch, site_odds, type_probabilities, strict=True):
                yield AlarmIncident(log, storm, NetworkPrediction(odds, probabilities))

    @torch.inference_mode()
    def _predict_batch(self, storms: Sequence[AlarmStorm], links: LinkMatrices) -> tuple[NDArray, NDArray]:
        """Return the fields of `NetworkPrediction`, each with a leading axis of storms."""
        logs = [storm.to_alarm_log() for storm in storms]
        # Two hops, because a neighbor's features depend on its degree.
        region, region_links = links.extract_neighborhood(np.concatenate([log.site for log in logs]), hops=2)
        logs = [AlarmLog(log.time_s, region.searchsorted(log.site), log.alarm) for log in logs]
        features = site_features.compute_site_features(logs, region_links.undirected, self._alarm_window_s)
        # Sites without evidence are excluded: the small odds of thousands of them would add up to a fault.
        is_candidate = site_features.has_alarm_evidence(features)
        site_odds = np.zeros((len(storms), links.undirected.shape[0]))
        type_count = len(FAULT_NAMES) - 1
        type_probabilities = np.full((len(storms), type_count), 1 / type_count)
        rows = np.flatnonzero(is_candidate.any(1))
        if len(rows):
            evidence = _build_evidence([features[row, is_candidate[row]] for row in rows])
            logits = [self._compute_logits(evidence, target) for target in _TARGETS]
            type_logits, site_logits = logits
            # Column 0 is "no fault". The two networks' log odds of a fault are averaged.
            fault_log_odds = torch.stack([scores[:, 1:].logsumexp(1) - scores[:, 0] for scores in logits])
            mean_log_odds = fault_log_odds.mean(0).clamp(max=_MAX_LOG_ODDS)
            candidate_odds = (site_logits[:, 1:].log_softmax(1) + mean_log_odds[:, None]).exp()
            storm_indices, site_indices = is_candidate.nonzero()
            site_odds[storm_indices, region[site_indices]] = candidate_odds[evidence.present].numpy()
            type_probabilities[rows] = type_logits[:, 1:].softmax(1).numpy()
        return site_odds, type_probabilities

    def _compute_logits(self, evidence: Evidence, target: str) -> torch.Tensor:
        return self._networks[target](self.build_examples(evidence, target).inputs)[0].double()

    def compute_posterior(self, incident: AlarmIncident) -> RootCausePosterior:
        """Compute the posterior of `incident`, with the ranker if the model has one."""
        if self.ranker is None:
            odds, types = incident.prediction
            types = np.broadcast_to(types, (len(odds), len(types)))
        else:
            odds, types = self.ranker.score_sites(incident)
        type_names = self.ranker.types if self.ranker else FAULT_NAMES[1:]
        normalizer = 1 + odds.sum()
        return RootCausePosterior(float(1 / normalizer), odds / normalizer, types, type_names)

    def find_unknown_alarms(self, log: SitedLog, storm: AlarmStorm) -> NDArray:
        """Return an (alarms,) mask of the alarms that neither the networks nor the ranker know.

        Args:
            log: the log that contains `storm`.
            storm: the alarms to test.
        """
        ranker_kinds = self.ranker.kind_indices if self.ranker else {}
        kinds, kind_index = np.unique(storm.kind, return_inverse=True)
        is_unseen_kind = np.array([log.kinds[kind] not in ranker_kinds for kind in kinds], bool)
        return (storm.alarm == UNKNOWN_ALARM) & is_unseen_kind[kind_index]

    def fit_ranker(self, incidents: Sequence[AlarmIncident], aliases: Mapping[str, Alarm]) -> AlarmModel:
        """Return a copy of this model with a new ranker, which replaces any previous one.

        Args:
            incidents: labelled incidents.
            aliases: the alarm aliases to store in the model.
        """
        ranker = RootCauseRanker.fit(incidents)
        # Model files can contain tensors, but not NumPy arrays.
        tensors = {key: torch.from_numpy(array) for key, array in ranker.to_arrays().items()}
        state = {"kinds": ranker.kinds, "types": ranker.types, **tensors}
        names = {alias: alarm.name for alias, alarm in aliases.items()}
        return AlarmModel(self.checkpoint | {"habits": state, "adapted_on": len(incidents), "aliases": names})


def load_alarm_model(model: PathArgument | TrainedModel | None = None) -> AlarmModel:
    """Load an alarm model.

    Args:
        model: a file from `gridfd adapt --topology` or a job's model.ckpt; None for the shipped model.
            An `AlarmModel` is returned unchanged.

    Raises:
        InputError: the file is missing, corrupted, of a newer format or not an alarm model.
    """
    if model is None or isinstance(model, str | os.PathLike):
        return open_checkpoint(model or SHIPPED_ALARM_MODEL, AlarmModel)
    check_type("model", model, AlarmModel, "a path or an AlarmModel to diagnose alarm logs")
    return cast(AlarmModel, model)
