import numpy as np
import pytest

from gridfd.diagnosis.targets import TARGETS
from gridfd.errors import InputError
from gridfd.report.predictions import compute_confusions, read_predictions

HEADER = b"target,incident,truth,zero_shot,adapted\n"


def read_confusions(directory):
    return compute_confusions([read_predictions(directory)])


def test_confusion_includes_absent_classes_in_known_order(tmp_path, predictions_writer):
    predictions_writer(tmp_path, [("grid_type", 0, "none", "AG", "BG"), ("grid_type", 1, "AG", "BG", "AG")])
    counts, true_labels, predicted_labels = read_confusions(tmp_path)["grid_type"]
    assert true_labels == predicted_labels == TARGETS["grid_type"].classes
    nonzero_cells = {(true_labels[row], predicted_labels[column]) for row, column in np.argwhere(counts)}
    assert nonzero_cells == {("none", "BG"), ("AG", "AG")}


def test_confusion_of_sites_counts_root_and_other_site(tmp_path, predictions_writer):
    pairs = [("none", "none"), ("none", "site 0"), ("site 1", "site 12"), *[("site 0", "site 0")] * 3]
    rows = [("comm_site", index, truth, "none", adapted) for index, (truth, adapted) in enumerate(pairs)]
    predictions_writer(tmp_path, rows)
    assert read_confusions(tmp_path)["comm_site"].counts.tolist() == [[1, 0, 1], [0, 3, 1]]


@pytest.mark.parametrize("last_label", ["故障", 'z, "quoted"\nline'])
def test_confusion_restores_custom_labels_in_natural_order(tmp_path, predictions_writer, last_label):
    labels = ("'tis", "=1+1", "type 2", "type 10", last_label)
    predictions_writer(tmp_path, [("comm_type", 0, label, label, labels[1]) for label in reversed(labels)])
    counts, true_labels, _ = read_confusions(tmp_path)["comm_type"]
    assert true_labels == labels
    assert counts.sum(0).tolist() == [0, 5, 0, 0, 0]


@pytest.mark.parametrize("column_count", [5, 6])
@pytest.mark.parametrize("line_ending", [b"\r\n", b"\n"])
@pytest.mark.parametrize("special_label", ["é", "a,b"])
def test_read_predictions_returns_written_rows(
    tmp_path, predictions_writer, column_count, line_ending, special_label
):
    rng = np.random.default_rng(0)
    labels = ["A", "AB", "a much longer label", "", special_label]
    rows = []
    for index in range(120):
        row = rng.choice(["one", "other"]), index, *rng.choice(labels, 3), index // 9
        rows.append(list(map(str, row[:column_count])))
    predictions_writer(tmp_path, rows)
    path = tmp_path / "predictions.csv"
    path.write_bytes(path.read_bytes().replace(b"\r\n", line_ending))
    for target in ("one", "other"):
        columns = read_predictions(tmp_path)[target]
        expected_rows = [row for row in rows if row[0] == target]
        indices = {"incident": 1, "truth": 2, "adapted": 4, "cluster": 5}
        assert list(columns) == [name for name, index in indices.items() if index < column_count]
        for name in columns:
            actual = [cell.decode().strip('"') for cell in columns[name]]
            assert actual == [row[indices[name]] for row in expected_rows]


def test_read_predictions_without_file_or_rows_is_empty(tmp_path):
    assert read_confusions(tmp_path) == {}
    (tmp_path / "predictions.csv").write_bytes(HEADER)
    assert read_confusions(tmp_path) == read_predictions(tmp_path) == {}


@pytest.mark.parametrize(
    "content",
    [b"", b"a,b\n1,2\n", b"\xff\xfe\n", HEADER + b"grid_type,0,A", HEADER + b"a,0,A\n", HEADER + b'a,"0\n'],
)
def test_read_predictions_rejects_corrupt_file(tmp_path, content):
    (tmp_path / "predictions.csv").write_bytes(content)
    with pytest.raises(InputError, match=r"predictions\.csv is corrupt: ."):
        read_predictions(tmp_path)
