"""Short-circuit fault types, and their mapping under a permutation of the phases."""

import re
from collections.abc import Sequence

import numpy as np

from gridfd.errors import InputError, quote_excerpt

LABELS = ("AG", "BG", "CG", "AB", "BC", "AC", "ABG", "BCG", "ACG", "ABC", "none")
NO_FAULT = LABELS.index("none")
FAULTED_PHASES = np.array([("A" in label, "B" in label, "C" in label) for label in LABELS])  # (labels, 3)


def parse_label(text: str) -> str:
    """Normalize a fault type in any case or phase order ("cag", "A-N", "ABCG") to a member of `LABELS`.

    Raises:
        InputError: `text` is not a fault type.
    """
    letters = re.sub(r"[\s_-]", "", text).upper()
    if letters in ("NONE", "NOFAULT"):
        return "none"
    letters = re.sub("[NE]", "G", letters)  # neutral and earth mean ground
    label = "".join(sorted(letters)).replace("ABCG", "ABC")
    if label not in LABELS:
        raise InputError(f"{quote_excerpt(text)} is not a fault type; use one of {', '.join(LABELS)}")
    return label


def permute_labels(order: Sequence[int]) -> list[int]:
    """Return the new index of each label when new phase `k` is old phase `order[k]`."""
    translation = str.maketrans("".join("ABC"[phase] for phase in order), "ABC")
    return [LABELS.index(parse_label(label.translate(translation))) for label in LABELS]
