"""Decision forests as torch modules, so that a model file holds tensors and inference needs no LightGBM."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from gridfd.diagnosis.encodings import Inputs
from gridfd.diagnosis.networks.classifiers import MASKED_LOGIT, build_phase_class_matrix
from gridfd.diagnosis.networks.layers import Network
from gridfd.diagnosis.tasks import Examples

_MAX_BATCH_ENTRIES = 2**18  # rows times trees; bounds the memory of a traversal


def _floor_to_float32(threshold: float) -> np.float32:
    """Round down, so that `feature > threshold` keeps its result for every float32 feature."""
    nearest = np.float32(threshold)
    return np.nextafter(nearest, -np.inf) if float(nearest) > threshold else nearest


class Forest(Network):
    """Complete binary trees whose leaf values are the parameters.

    This class evaluates one feature row per incident. A subclass may evaluate several with the same trees.
    """

    features: Tensor
    thresholds: Tensor

    def __init__(self, sample: Examples, output_count: int, round_count: int, depth: int) -> None:
        super().__init__()
        self.named = True
        self.output_count = output_count
        self.depth = depth
        self.layout = sample.layout
        tree_count = round_count * output_count
        self.register_buffer("features", torch.zeros(tree_count, 2**depth, dtype=torch.int64))
        self.register_buffer("thresholds", torch.zeros(tree_count, 2**depth))
        self.leaves = nn.Parameter(torch.zeros(tree_count * 2**depth))

    def extract_rows(self, inputs: Inputs) -> Tensor:
        """Return the feature rows without the context, (tasks, examples, rows, features)."""
        rows = inputs.rows
        if self.layout == "sites":
            rows = rows.masked_fill(~inputs.present[..., None], -torch.inf).amax(-2)
        return rows.flatten(2)[:, :, None]

    def compute_row_labels(self, labels: Tensor, inputs: Inputs) -> Tensor:
        """Return the training label of each row, (examples, rows), with -1 for padding.

        Args:
            labels: (examples,) class indices.
            inputs: of one task.
        """
        return labels[:, None]

    def compute_logits(self, scores: Tensor, inputs: Inputs) -> Tensor:
        """Combine the scores of each incident's rows into (tasks, examples, classes) logits.

        Args:
            scores: (tasks, examples, rows, outputs).
            inputs: those that the scores were computed from.
        """
        return scores[:, :, 0]

    def build_feature_table(self, inputs: Inputs) -> Tensor:
        """Return the result of `extract_rows` with the context appended to each row."""
        rows = self.extract_rows(inputs)
        return torch.cat([rows, inputs.context[:, :, None].expand(*rows.shape[:3], -1)], -1)

    def forward(self, inputs: Inputs) -> Tensor:
        table = self.build_feature_table(inputs)
        batches = table.flatten(0, 2).split(max(_MAX_BATCH_ENTRIES // len(self.features), 1))
        leaf_indices = torch.cat([self._find_leaves(batch) for batch in batches]).view(len(table), -1)
        values = self.leaves.expand(len(table), -1).gather(1, leaf_indices)
        return self.compute_logits(values.view(*table.shape[:3], -1, self.output_count).sum(-2), inputs)

    def _find_leaves(self, rows: Tensor) -> Tensor:
        """Return (rows, trees) indices into `leaves`. Node 1 is the root; node k has children 2k, 2k + 1."""
        tree_count, leaf_count = self.features.shape
        tree_offsets = leaf_count * torch.arange(tree_count, device=rows.device)
        node = torch.ones_like(tree_offsets).expand(len(rows), -1)
        for _ in range(self.depth):
            index = tree_offsets + node
            node = 2 * node + (rows.gather(1, self.features.take(index)) > self.thresholds.take(index))
        return tree_offsets + node - leaf_count

    @torch.no_grad()
    def load_trees(self, trees: list[dict[str, Any]]) -> None:
        """Copy the `tree_info` of LightGBM's `dump_model` into the buffers and the parameters."""
        features, thresholds = self.features.numpy(), self.thresholds.numpy()
        leaves = self.leaves.view(features.shape).numpy()

        def load_subtree(tree_index: int, node: int, subtree: dict[str, Any]) -> None:
            if "leaf_value" in subtree:
                # A shallow leaf sets all leaves below it.
                height = self.depth + 1 - node.bit_length()
                first_leaf = (node << height) - 2**self.depth
                leaves[tree_index, first_leaf : first_leaf + 2**height] = subtree["leaf_value"]
                return
            features[tree_index, node] = subtree["split_feature"]
            thresholds[tree_index, node] = _floor_to_float32(subtree["threshold"])
            load_subtree(tree_index, 2 * node, subtree["left_child"])
            load_subtree(tree_index, 2 * node + 1, subtree["right_child"])

        for tree_index, tree in enumerate(trees):
            load_subtree(tree_index, 1, tree["tree_structure"])


class SiteForest(Forest):
    """Evaluates one row per site, and predicts the log-odds that the site is the root cause."""

    def extract_rows(self, inputs: Inputs) -> Tensor:
        return inputs.rows

    def compute_row_labels(self, labels: Tensor, inputs: Inputs) -> Tensor:
        is_root = labels[:, None] == 1 + torch.arange(inputs.present.shape[-1])
        return torch.where(inputs.present[0], is_root.long(), -1)

    def compute_logits(self, scores: Tensor, inputs: Inputs) -> Tensor:
        return pad(torch.where(inputs.present, scores[..., 0], MASKED_LOGIT), (1, 0))


class PhaseForest(Forest):
    """Evaluates one row per phase, like `PhaseNetwork`. The last output is for all other classes."""

    def extract_rows(self, inputs: Inputs) -> Tensor:
        return inputs.rows.transpose(2, 3).flatten(3)

    def compute_row_labels(self, labels: Tensor, inputs: Inputs) -> Tensor:
        class_weights = build_phase_class_matrix().T[labels].unflatten(1, (3, -1))
        # The appended output is the maximum only if all class weights of the phase are zero.
        return pad(class_weights, (0, 1), value=1e-3).argmax(-1)

    def compute_logits(self, scores: Tensor, inputs: Inputs) -> Tensor:
        return scores.log_softmax(-1)[..., :-1].flatten(-2) @ build_phase_class_matrix().to(scores)
