"""Algorithm 2 of the fault-diagnosis paper, as printed."""

import torch
from pydantic import PositiveInt
from torch import Tensor
from tqdm import tqdm

from gridfd.fusion.base import Evidence, Fusion, FusionState
from gridfd.tensor import cp_als, halrtc, joint_cp_als
from gridfd.tensor.chunks import compute_batch_size


class PaperFusion(Fusion):
    """Completes and factorises each incident's D[i, j, k] = S[k, i] C[k, j], and returns only the factors.

    The product loses data: a site without alarms multiplies its row of S by zero. The paper's zero
    padding affects neither step, so it is omitted.
    """

    rank: PositiveInt
    max_iter: PositiveInt

    def join(self, evidence: Evidence, fitted: FusionState) -> Evidence:
        first_incident = Evidence._make(None if tensor is None else tensor[:1] for tensor in evidence)
        entry_count = sum(matrix.numel() for matrix in first_incident.to_matrices())
        batches = evidence.split_batches(entry_count)
        progress = tqdm(batches, "Factorising incidents", leave=False, disable=None)
        batch_factors = [self._factorise_batch(batch) for batch in progress]
        grid_factor, comms_factor, code = map(torch.cat, zip(*batch_factors, strict=True))
        return Evidence(evidence.present, code=code, grid_factor=grid_factor, comms_factor=comms_factor)

    def _factorise_batch(self, evidence: Evidence) -> list[Tensor]:
        # A column of ones replaces a network that the dataset lacks.
        ones = evidence.present[..., None].float()
        grid, comms = (matrix if matrix.shape[-1] else ones for matrix in evidence.to_matrices())
        factors = joint_cp_als(grid.nan_to_num(0.0), comms, self.rank, batch_dims=1, max_iter=self.max_iter)
        incomplete_indices = grid.isnan().any((1, 2)).nonzero()[:, 0]
        if not len(incomplete_indices):
            return factors
        batch_size = compute_batch_size(grid.shape[1:].numel() * comms.shape[2], grid.device)
        for batch in incomplete_indices.split(batch_size):
            joint_tensor = torch.einsum("nki,nkj->nijk", grid[batch], comms[batch])
            completed = halrtc(joint_tensor, batch_dims=1, max_iter=self.max_iter)
            batch_factors = cp_als(completed, self.rank, batch_dims=1, max_iter=self.max_iter)
            for factor, batch_factor in zip(factors, batch_factors, strict=True):
                factor[batch] = batch_factor
        return factors
