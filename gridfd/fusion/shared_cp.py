"""Fusions that fit one CP model of the joint tensor D[i, j, k] = S[k, i] C[k, j] to all incidents."""

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn.functional import pad

from gridfd.fusion.base import Evidence, Fusion, FusionState, Side
from gridfd.fusion.completion import HankelCompletion
from gridfd.tensor import joint_cp_als, joint_cp_code
from gridfd.tensor.cp import draw_initial_factors

_STATE_KEYS = ("a", "b", "centre", "spread")  # in model files: both factors, and the code's mean and std
_MIN_RELATIVE_STD = 1e-6  # of the largest; standardising must not amplify a constant component's noise


def _append_ones(matrix: Tensor) -> Tensor:
    """Append a column of ones, without which a site with no alarms would zero its row of S. NaN becomes 0."""
    return pad(matrix, (0, 1), value=1.0).nan_to_num_(0.0)


def _build_sources_and_mixing(evidence: Evidence) -> tuple[Tensor, Tensor | None]:
    """Return S in the factored form of `joint_cp_als`: an incident has many sites but only two line ends."""
    if evidence.grid is None or evidence.nearness is None:
        return _append_ones(evidence.to_matrices()[0]).flatten(0, 1), None
    end_features = evidence.grid.flatten(2)
    sources = pad(end_features, (0, 1, 0, 1))
    # A NaN at one end propagates to all rows of S.
    sources[..., :-1].masked_fill_(end_features.isnan().any(1, keepdim=True), 0).nan_to_num_()
    sources[:, -1, -1] = 1
    return sources.flatten(0, 1), _append_ones(evidence.nearness)


class CpFusion(Fusion):
    """Each classifier receives only the standardised CP code, without completion."""

    rank: PositiveInt
    max_iter: PositiveInt

    def fit(self, training: Evidence) -> FusionState:
        site_mask = training.present.flatten()
        sources, mixing = _build_sources_and_mixing(training)
        comms = _append_ones(training._replace(grid=None, nearness=None).to_matrices()[1]).flatten(0, 1)
        # A padding site gets a slice of zeros, which does not affect any ALS update.
        comms.masked_fill_(~site_mask[:, None], 0)
        shape = (sources.shape[1], comms.shape[1], int(site_mask.sum()))
        *initial_factors, site_factor = draw_initial_factors(shape, self.rank)
        code = comms.new_zeros(len(comms), self.rank)
        code.masked_scatter_(site_mask[:, None], site_factor.to(comms))
        grid_factor, comms_factor, code = joint_cp_als(
            sources, comms, self.rank, mixing=mixing, max_iter=self.max_iter, init=[*initial_factors, code]
        )
        std, mean = torch.std_mean(code[site_mask], 0)
        std = std.clamp_min(_MIN_RELATIVE_STD * std.max() + 1e-30)
        return dict(zip(_STATE_KEYS, (grid_factor, comms_factor, mean, std), strict=True))

    def join(self, evidence: Evidence, fitted: FusionState) -> Evidence:
        device = evidence.present.device
        grid_factor, comms_factor, mean, std = (fitted[key].to(device) for key in _STATE_KEYS)
        entry_count = evidence.present.shape[1] * (len(grid_factor) + len(comms_factor))
        codes = []
        for batch in evidence.split_batches(entry_count):
            grid, comms = map(_append_ones, batch.to_matrices())
            codes.append(joint_cp_code(grid, comms, grid_factor, comms_factor))
        return evidence._replace(code=(torch.cat(codes) - mean).div_(std).mul_(evidence.present[..., None]))

    def view(self, joined: Evidence, side: Side) -> Evidence:
        return Evidence(joined.present, code=joined.code)


class TensorFusion(CpFusion):
    """Completes the waveforms, keeps S and C unchanged, and adds the CP code if the dataset has both."""

    rank: NonNegativeInt  # 0 omits the code
    completion: HankelCompletion

    def complete(self, waveforms: Tensor) -> Tensor:
        return self.completion(waveforms)

    def fit(self, training: Evidence) -> FusionState:
        has_both_networks = training.grid is not None and training.comms is not None
        return super().fit(training) if has_both_networks and self.rank else {}

    def join(self, evidence: Evidence, fitted: FusionState) -> Evidence:
        return super().join(evidence, fitted) if fitted else evidence

    def view(self, joined: Evidence, side: Side) -> Evidence:
        return joined
