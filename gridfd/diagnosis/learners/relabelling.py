"""Task augmentation that makes the support set informative.

If labels have the same meaning in all installations, MAML learns to ignore its support set. In a relabelled
task some fault categories map to other labels, so the network must follow the support set for those and
keep its prediction for the rest.
"""

from functools import cache

import torch
from torch import Tensor

from gridfd.diagnosis.episodes import NO_EXAMPLE
from gridfd.diagnosis.tasks import Tasks
from gridfd.grid.faults import LABELS

# One fault category per item, in its three phase rotations.
_CATEGORIES = ("AG BG CG", "BC AC AB", "BCG ACG ABG", "ABC ABC ABC", "none none none")
_FIRST_BALANCED_CATEGORY = 3
_SINGLE_CATEGORY_PROBABILITY = 0.3  # that a support set keeps only its first example's category
_ROTATION_PROBABILITY = 0.3  # that a relabelled task rotates all phases, as miswiring would
_SUBSTITUTION_PROBABILITY = 0.5  # otherwise, that a category in the support set maps to another


@cache
def _get_lookup_tables(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return the label by (category, rotation), the category by label, and the rotation by label."""
    labels = torch.tensor([list(map(LABELS.index, names.split())) for names in _CATEGORIES])
    category, rotation = torch.stack([labels.eq(label).nonzero()[0] for label in range(len(LABELS))]).T
    return labels.to(device), category.to(device), rotation.to(device)


def relabel_tasks(tasks: Tasks, fraction: float) -> Tasks:
    """Remap the labels of some tasks, and reduce some support sets to one fault category.

    Args:
        tasks: with labels that index `LABELS`.
        fraction: the probability that a task's labels are remapped.
    """
    support_labels = tasks.support.labels.clamp_min(0)
    task_count = len(support_labels)
    category_count = len(_CATEGORIES)
    device = support_labels.device
    label_table, category, rotation = _get_lookup_tables(device)
    categories = torch.arange(category_count, device=device)

    def sample_mask(probability: float, column_count: int = 1) -> Tensor:
        return torch.rand(task_count, column_count, device=device) < probability

    def sample_integers(low: int, high: int, column_count: int) -> Tensor:
        return torch.randint(low, high, (task_count, column_count), device=device)

    support_category = category[support_labels]
    is_dropped = sample_mask(_SINGLE_CATEGORY_PROBABILITY) & (support_category != support_category[:, :1])
    is_dropped |= tasks.support.labels == NO_EXAMPLE
    is_in_support = ((support_category[..., None] == categories) & ~is_dropped[..., None]).any(1)
    is_relabelled = sample_mask(fraction)
    is_rotated = is_relabelled & sample_mask(_ROTATION_PROBABILITY)
    is_substituted = sample_mask(_SUBSTITUTION_PROBABILITY, category_count)
    is_substituted &= is_relabelled & ~is_rotated & is_in_support
    substitute = (categories + sample_integers(1, category_count, category_count)) % category_count
    # A balanced waveform identifies no phase, so it can only map to the other balanced category.
    substitute[:, _FIRST_BALANCED_CATEGORY:] = categories[_FIRST_BALANCED_CATEGORY:].flip(0)
    task_shift = sample_integers(1, 3, 1)
    shift = torch.where(is_rotated, task_shift, is_substituted * sample_integers(0, 3, category_count))
    new_category = torch.where(is_substituted, substitute, categories)[:, category]
    label_map = label_table[new_category, (rotation + shift[:, category]) % 3]  # (tasks, len(LABELS))
    new_labels = label_map.gather(1, support_labels).masked_fill(is_dropped, NO_EXAMPLE)
    query = tasks.query._replace(labels=label_map.gather(1, tasks.query.labels))
    return Tasks(tasks.support._replace(labels=new_labels), query, None)
