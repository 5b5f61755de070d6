"""Neural classifiers and embedders for each input layout, and the choice between them."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from gridfd.diagnosis.encodings import Inputs
from gridfd.diagnosis.networks.layers import Dense, Network, RowEncoder
from gridfd.diagnosis.networks.operations import apply_layer_norm, apply_relu, extract_patches
from gridfd.diagnosis.targets import TARGETS
from gridfd.diagnosis.tasks import Examples
from gridfd.grid.faults import LABELS, permute_labels

MASKED_LOGIT = -1e4  # finite, so that second derivatives are finite too
# The classes that are symmetric about phase A. Rotating the phases gives those of B and C.
PHASE_A_CLASSES = [LABELS.index(label) for label in ("AG", "BC", "BCG", "ABC", "none")]
_ROW_SUMMARY_SIZE = 4


def build_phase_class_matrix() -> Tensor:
    """Return the (3 phases x 5 classes, len(LABELS)) matrix that averages per-phase scores into logits."""
    class_indices = []
    for phase_order in ((0, 1, 2), (2, 0, 1), (1, 2, 0)):
        class_indices += [permute_labels(phase_order)[index] for index in PHASE_A_CLASSES]
    one_hot = torch.eye(len(LABELS))[class_indices]
    return one_hot / one_hot.sum(0)


class PhaseNetwork(Network):
    """Encodes each phase of each line end separately, and sums over the ends.

    If `output_count` is None, each phase scores its rotation of `PHASE_A_CLASSES`, so the network is
    exactly equivariant to phase permutations. Otherwise the head reads all three phases together.
    """

    phase_class_matrix: Tensor

    def __init__(self, sample: Inputs, width: int, depth: int, output_count: int | None, named: bool) -> None:
        super().__init__()
        self.named = named
        self.is_equivariant = output_count is None
        self.encoder = RowEncoder(sample, width, depth)
        self.register_buffer("phase_class_matrix", build_phase_class_matrix(), persistent=False)
        head_shape = (3 * width, output_count) if output_count else (width, len(PHASE_A_CLASSES))
        self.head = Dense(*head_shape, gain=0.1)

    def forward(self, inputs: Inputs) -> Tensor:
        hidden = (self.encoder(inputs) * inputs.present[..., None, None]).sum(-3)
        if self.is_equivariant:
            return self.head(hidden).flatten(-2) @ self.phase_class_matrix
        return self.head(hidden.flatten(-2))


class SiteNetwork(Network):
    """Shares its weights between sites, so it fits any topology and is equivariant to site permutations.

    If `class_count` is None, the sites are the classes. Otherwise each site scores each class, and the
    scores are pooled. With `has_no_fault_class`, class 0 has the constant logit 0.
    """

    def __init__(
        self, sample: Inputs, width: int, class_count: int | None, *, named: bool, has_no_fault_class: bool
    ) -> None:
        super().__init__()
        self.named, self.has_no_fault_class = named, has_no_fault_class
        self.pools_sites = class_count is not None
        self.encoder = RowEncoder(sample, width)
        self.head = Dense(width, 1 if class_count is None else class_count - has_no_fault_class, gain=0.1)

    def forward(self, inputs: Inputs) -> Tensor:
        scores = torch.where(inputs.present[..., None], self.head(self.encoder(inputs)), MASKED_LOGIT)
        logits = scores.logsumexp(-2) if self.pools_sites else scores[..., 0]
        return pad(logits, (1, 0)) if self.has_no_fault_class else logits


class ImageNetwork(Network):
    """Three 3 x 3 convolutions of stride 2 with layer normalisation, and a linear head."""

    def __init__(self, sample: Inputs, width: int, output_count: int, named: bool) -> None:
        super().__init__()
        self.named = named
        channel_pairs = pairwise([1, max(width // 2, 1), width, width])
        self.convolutions = nn.ModuleList(Dense(9 * inputs, outputs) for inputs, outputs in channel_pairs)
        pixel_count = math.prod(math.ceil(size / 8) for size in sample.rows.shape[-2:])
        self.head = Dense(pixel_count * width, output_count, gain=0.1)

    def forward(self, inputs: Inputs) -> Tensor:
        hidden = inputs.rows[..., None]  # (tasks, examples, rows, columns, channels)
        for convolution in self.convolutions:
            hidden = convolution(extract_patches(hidden))
            hidden = apply_relu(apply_layer_norm(hidden.flatten(2))).view_as(hidden)
        return self.head(hidden.flatten(2)) / math.sqrt(hidden.shape[-1])


class RowNetwork(Network):
    """Encodes all rows of an image with shared weights. The head has separate weights for each row."""

    def __init__(self, sample: Inputs, width: int, output_count: int, named: bool) -> None:
        super().__init__()
        self.named = named
        self.encoder = RowEncoder(sample, width)
        self.summary = Dense(width, _ROW_SUMMARY_SIZE)
        self.head = Dense(sample.rows.shape[-2] * _ROW_SUMMARY_SIZE, output_count, gain=0.1)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.summary(self.encoder(inputs)).flatten(2))


class SiteEmbedder(Network):
    """Embeds an incident by max-pooling each hidden unit over the sites."""

    def __init__(self, sample: Inputs, width: int, embedding_size: int) -> None:
        super().__init__()
        self.named = False
        self.encoder = RowEncoder(sample, width)
        self.head = Dense(width, embedding_size)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head((self.encoder(inputs) * inputs.present[..., None]).amax(-2))


class MatchingNetwork(Network):
    """A zero-initialised head on a normalised embedding, for labels that are shuffled between tasks.

    One gradient step sets each label's weights to the mean embedding of its support examples, so MAML
    starts as a nearest-mean classifier (Kao, Chiu and Chen, 2022).
    """

    # Scales the effect of a step by 100, so that one learning rate suits this head and a `SiteNetwork`.
    GAIN = 10

    def __init__(self, embedder: Network, embedding_size: int, label_count: int) -> None:
        super().__init__()
        self.named = False
        self.embedder = embedder
        self.head = Dense(embedding_size, label_count, gain=0)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(apply_layer_norm(self.embedder(inputs))) * self.GAIN


def build_classifier(examples: Examples, width: int, output_count: int | None, depth: int = 2) -> Network:
    """Build the network that suits the layout of `examples`.

    Args:
        examples: determine the layout, the input sizes and the classes.
        width: the number of hidden units or channels.
        output_count: the number of outputs that are not classes; None for one output per class.
        depth: the number of encoder layers of a `PhaseNetwork`.
    """
    sample = examples.inputs
    named = output_count is None
    if examples.has_site_classes:
        return SiteNetwork(sample, width, None, named=True, has_no_fault_class=True)
    output_count = output_count or examples.class_count
    if examples.layout == "phases":
        is_equivariant = named and examples.classes == LABELS
        return PhaseNetwork(sample, width, depth, None if is_equivariant else output_count, named)
    if examples.layout == "sites":
        has_no_fault_class = named and TARGETS[examples.target].side == "comms"
        return SiteNetwork(sample, width, output_count, named=named, has_no_fault_class=has_no_fault_class)
    network_class = RowNetwork if examples.layout == "rows" else ImageNetwork
    return network_class(sample, width, output_count, named)
