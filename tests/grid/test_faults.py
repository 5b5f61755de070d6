import pytest

from gridfd import InputError
from gridfd.grid.faults import LABELS, parse_label, permute_labels


def test_permute_labels_maps_old_phase_b_to_new_phase_a():
    permuted = [LABELS[index] for index in permute_labels((1, 2, 0))]
    assert permuted == ["CG", "AG", "BG", "AC", "AB", "BC", "ACG", "ABG", "BCG", "ABC", "none"]


@pytest.mark.parametrize(
    ("text", "expected"), [("cag", "ACG"), ("B-N", "BG"), ("ABCG", "ABC"), ("No fault", "none")]
)
def test_parse_label_normalizes_spelling(text, expected):
    assert parse_label(text) == expected


def test_parse_label_rejects_unknown_fault_type():
    with pytest.raises(InputError, match="'A' is not a fault type"):
        parse_label("A")
