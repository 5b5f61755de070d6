"""Encodings with engineered features: phasor changes per phase, and alarm features per site."""

from itertools import groupby, islice

import torch
from pydantic import PositiveFloat
from torch import Tensor

from gridfd.comms.features.site_features import SITE_FEATURE_COUNT, compute_site_features, get_log_batch_size
from gridfd.diagnosis.encodings.inputs import Arrangement, Inputs, concatenate_fields, select_fields
from gridfd.diagnosis.incidents import Incidents
from gridfd.fusion.base import Evidence, Side
from gridfd.grid.features.detailed_features import compute_detailed_features
from gridfd.grid.features.phase_features import compute_phase_features
from gridfd.utils.settings import Settings

_WAVEFORM_BATCH_SIZE = 512  # incidents; bounds the memory of the phasor fits


def _encode_logs(incidents: Incidents, site_count: int, window_s: float) -> Tensor:
    """Return the alarm features, (n, `site_count`, features), with zeros for padding sites."""
    features = torch.zeros(len(incidents.event), site_count, SITE_FEATURE_COUNT)
    if incidents.alarms is None:
        return features
    batch_size = get_log_batch_size(site_count)
    installations = incidents.installation.tolist()
    items = incidents.iter_logs()
    # A batch must not span two installations, which have different topologies.
    for _, batch in groupby(range(len(features)), lambda index: (installations[index], index // batch_size)):
        indices = list(batch)
        logs, adjacencies = zip(*islice(items, len(indices)), strict=True)
        batch_features = torch.from_numpy(compute_site_features(logs, adjacencies[0], window_s))
        features[indices[0] : indices[-1] + 1, : len(adjacencies[0])] = batch_features
    return features


class PhysicalEncoding(Settings):
    """Phasor changes of the waveforms, and alarm features on the topology."""

    name: str
    version: int
    alarm_window_s: PositiveFloat

    _compute_grid_features = staticmethod(compute_phase_features)

    def encode(self, incidents: Incidents, completed: Tensor | None) -> Evidence:
        """Compute the features of each incident.

        Args:
            incidents: one split.
            completed: `incidents.waveforms` after `Fusion.complete`, or None if there are no waveforms.
        """
        evidence = Evidence(torch.ones(len(incidents.event), 1, dtype=torch.bool))
        if incidents.features is not None:
            # A table row is encoded as a network with one site.
            return evidence._replace(comms=incidents.features[:, None])
        if incidents.adjacency is not None:
            present = incidents.adjacency.any(-1)[incidents.installation]
            evidence = Evidence(present, comms=_encode_logs(incidents, present.shape[1], self.alarm_window_s))
        if completed is None or incidents.waveforms is None:
            return evidence
        observed_masks = map(torch.isfinite, incidents.waveforms.split(_WAVEFORM_BATCH_SIZE))
        batches = zip(completed.split(_WAVEFORM_BATCH_SIZE), observed_masks, strict=True)
        grid = torch.cat([self._compute_grid_features(batch, mask) for batch, mask in batches])
        if incidents.nearness is None:
            return evidence._replace(grid=grid, nearness=grid.new_ones(len(grid), 1, grid.shape[1]))
        return evidence._replace(grid=grid, nearness=incidents.nearness[incidents.installation])

    def arrange_inputs(self, view: Evidence, side: Side) -> Arrangement:
        """Use the features of `side` as rows, and a summary of the other network as context.

        Args:
            view: the result of `Fusion.view`.
            side: the network to diagnose.
        """
        empty = torch.zeros(*view.present.shape, 0)
        if side == "grid" and view.grid is not None and view.nearness is not None:
            site_weights = view.nearness.sum(-1, keepdim=True) / view.nearness.sum((1, 2), keepdim=True)
            site_features = torch.cat([empty, *select_fields(view, "comms", "code").values()], -1)
            inputs = Inputs(view.grid, view.grid.flatten(2).any(-1), (site_weights * site_features).sum(1))
            return "phases", inputs, {"grid": slice(None)}
        summaries = select_fields(view, "grid", "grid_factor", "comms_factor")
        if "grid" in summaries:
            # Average over the phases: the faulted phase is irrelevant to a communication site.
            summaries["grid"] = summaries["grid"].mean(2)
        context = torch.cat([empty[:, 0], *(summary.flatten(1) for summary in summaries.values())], -1)
        rows, column_slices = concatenate_fields(select_fields(view, "comms", "nearness", "code"))
        return "sites", Inputs(rows, view.present, context), column_slices


class DetailedEncoding(PhysicalEncoding):
    """Adds phase angles and waveform shape features."""

    _compute_grid_features = staticmethod(compute_detailed_features)
