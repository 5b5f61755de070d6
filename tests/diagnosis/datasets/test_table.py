"""`dataset=table`: parsing, grouping, splitting and scaling."""

import numpy as np
import pytest
import torch

from gridfd import InputError
from gridfd.diagnosis.datasets import SPLITS
from gridfd.diagnosis.datasets.table import TableDataset
from gridfd.diagnosis.episodes import NO_EXAMPLE, NWayProtocol, SiteProtocol
from gridfd.diagnosis.splitting import assign_splits
from gridfd.fusion import Concat, CpFusion, PaperFusion
from gridfd.run import compose_job
from gridfd.training.datamodule import IncidentDataModule

pytestmark = pytest.mark.usefixtures("stub_figures", "share_cache")
BATCH_SETTINGS = {"queries": 4, "tasks_per_step": 4, "steps_per_epoch": 1}
SITE_PROTOCOL = SiteProtocol(shots=5, folds=2, repeats=1, **BATCH_SETTINGS)
SMALL_TABLE = "label,a,b\nx,1,0\nx,1,0\nx,2,0\ny,0,\ny,0,\ny,0,3\n"
DEFAULT_SETTINGS = {
    "seed": 0,
    "text_encoding": None,
    "label_column": "label",
    "group_column": None,
    "leave_out": [],
    "group_by_pattern": False,
    "held_out": 0.2,
    "fold": 0,
    "train_on_val": False,
}


@pytest.fixture
def dataset_factory(tmp_path):
    def create_dataset(text, file_encoding="utf-8", **settings):
        path = tmp_path / "table.csv"
        path.write_text(text, file_encoding)
        return TableDataset(**DEFAULT_SETTINGS | {"path": path} | settings)

    return create_dataset


def generate_separable_table(class_count, group_count=15):
    """Return a table in which class k has its largest value in column k, and each group has two rows."""
    rng = np.random.default_rng(0)
    lines = [",".join(["label", "group", *(f"f{index}" for index in range(class_count))])]
    for label, group, _ in np.ndindex(class_count, group_count, 2):
        values = 1000 + rng.random(class_count) + 3 * np.eye(class_count)[label]
        cells = [f"{value:.4f}" for value in values]
        lines.append(",".join([f"Kind {label}", f"link {label}-{group}", *cells]))
    return "\n".join(lines)


def get_group_ids(dataset):
    """Return for each row the index of the first row of its group."""
    events = dataset.content().event.tolist()
    return [events.index(event) for event in events]


def test_content_parses_localised_table_and_drops_text_columns(dataset_factory, caplog):
    text = "Export\n;Störung;Höhe (m);Ort;b;Nr\n0;Kabel;1.200,5;Köln;n/a;7\n1; NONE ;-0,25;Bonn;3;8\n"
    rows = dataset_factory(text, "cp1252", label_column="Störung", leave_out=["NR"]).content()
    np.testing.assert_array_equal(rows.features, [[1200.5, np.nan], [-0.25, 3]])
    assert (rows.custom_classes, rows.names) == (["kabel", "none"], ["line 3", "line 4"])
    assert caplog.messages == ["ignoring text columns and unnamed columns: '', 'ort'"]


def test_content_groups_rows_by_duplicates_pattern_or_column(dataset_factory):
    assert get_group_ids(dataset_factory(SMALL_TABLE)) == [0, 0, 2, 3, 3, 5]
    assert get_group_ids(dataset_factory(SMALL_TABLE, group_by_pattern=True)) == [0, 0, 0, 3, 3, 5]
    grouped_table = "label,group,a,b\nx,p,1,0\nx,p,1,1\ny,q,2,2\ny,r,0,1\ny,s,0,1\n"
    assert get_group_ids(dataset_factory(grouped_table)) == [0, 0, 2, 3, 4]
    assert get_group_ids(dataset_factory(grouped_table, leave_out=["group"])) == [0, 1, 2, 3, 3]
    assert get_group_ids(dataset_factory(grouped_table, group_by_pattern=True)) == [0, 0, 0, 3, 3]
    assert get_group_ids(dataset_factory(SMALL_TABLE, group_column="A")) == [0, 0, 2, 3, 3, 3]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("label,a\n", {}, "has no rows"),
        (SMALL_TABLE, {"label_column": "kind"}, "no header row with the columns kind"),
        (SMALL_TABLE, {"group_column": "link"}, "label and link"),
        (SMALL_TABLE, {"group_column": "b"}, "line 5: 'b' is blank"),
        (SMALL_TABLE, {"leave_out": ["c"]}, "'c', which is not a column"),
        (SMALL_TABLE, {"leave_out": ["a", "b"]}, "no numeric column"),
        (SMALL_TABLE + ",1,1", {}, "line 8: 'label' is blank"),
        (SMALL_TABLE + "x,1O,1", {}, "line 8: 'a' is '1O', not a number"),
        (SMALL_TABLE + "x,1e999,1", {}, "line 8: 'a' is '1e999', not a number"),
        (SMALL_TABLE.replace("y", "X"), {}, "two classes are needed"),
        (SMALL_TABLE, {}, "4 events are too few for 5 folds"),
        (SMALL_TABLE, {"fold": 5}, "makes folds 0 to 4"),
        ("label,group,a\n" + "".join(f"{i % 2},{i},7\n" for i in range(9)), {}, "every feature is constant"),
    ],
)
def test_incidents_rejects_invalid_table_and_names_file(dataset_factory, text, settings, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        dataset_factory(text, **settings).incidents("train", None)


def test_assign_splits_folds_are_stratified_and_test_each_event_once():
    event, labels = np.arange(60) // 2, np.repeat([0, 1, 2], [30, 20, 10])
    splits_by_fold = np.stack([assign_splits(event, labels, 0.2, seed=3, fold=fold) for fold in range(5)])
    assert (splits_by_fold[:, ::2] == splits_by_fold[:, 1::2]).all()
    assert (np.sort(splits_by_fold, 0).T == [0, 0, 0, 1, 2]).all()
    assert [np.bincount(labels[splits == 2]).tolist() for splits in splits_by_fold] == [[6, 4, 2]] * 5


@pytest.mark.parametrize(("train_on_val", "sizes"), [(False, [54, 18, 18]), (True, [72, 18, 18])])
def test_incidents_excludes_test_groups_from_other_splits(dataset_factory, train_on_val, sizes):
    dataset = dataset_factory(generate_separable_table(3), train_on_val=train_on_val)
    train, val, test = (dataset.incidents(split, None).event for split in SPLITS)
    assert [len(train), len(val), len(test)] == sizes
    assert not torch.isin(test, torch.cat([train, val])).any()
    assert torch.isin(val, train).tolist() == [train_on_val] * len(val)


def test_scaling_uses_only_training_rows(dataset_factory):
    labels = np.arange(10) % 2
    splits = assign_splits(np.arange(10), labels, 0.2, seed=0, fold=0)
    cells = np.full(10, "5", object)
    cells[splits == 0] = ["0", "1", "2", "3", "4", ""]
    cells[splits == 2] = ["1000", ""]
    rows = (f"{labels[index]},{index},{cells[index]},{splits[index]}\n" for index in range(10))
    dataset = dataset_factory("label,group,a,constant in training\n" + "".join(rows))
    assert dataset.incidents("train", None).features[:, 0].tolist() == [0, 0.25, 0.5, 0.75, 1, 0.5]
    assert dataset.incidents("test", None).features.tolist() == [[1, 1, 0], [0.5, 0, 1]]


def test_incidents_warns_about_class_missing_from_training(dataset_factory, caplog):
    dataset_factory(generate_separable_table(3) + "\nA rare one,alone,1,2,3").incidents("train", None)
    assert "the training split has no row of 'a rare one'" in caplog.text


def test_scaling_clips_outliers(dataset_factory):
    rows = (f"{index % 2},{99999 if index % 10 == 0 else index}\n" for index in range(100))
    dataset = dataset_factory("label,a\n" + "".join(rows), train_on_val=True)
    assert dataset.incidents("train", None).features[:, 0].median() == pytest.approx(0.55, abs=0.15)


@pytest.mark.parametrize(
    "protocol", [SITE_PROTOCOL, NWayProtocol(ways=8, shots=2, scored_tasks=20, **BATCH_SETTINGS)]
)
def test_episodes_have_disjoint_support_and_query_groups(dataset_factory, protocol):
    data = IncidentDataModule(dataset_factory(generate_separable_table(8)), Concat(), protocol, seed=0)
    data.setup()
    rng = np.random.default_rng(0)
    episodes_by_split = {
        "train": protocol.sample_training_episodes(data.incidents["train"], "comm_type", 100, rng),
        "test": data.evaluation_episodes["test"]["comm_type"],
    }
    for split, episodes in episodes_by_split.items():
        event = data.incidents[split].event.numpy()
        assert (episodes.support != NO_EXAMPLE).mean() > 0.9
        for support, query in zip(episodes.support, episodes.query, strict=True):
            assert set(event[support[support != NO_EXAMPLE]]).isdisjoint(event[query[query != NO_EXAMPLE]])


@pytest.mark.parametrize("fusion_class", [CpFusion, PaperFusion])
def test_data_module_rejects_factorising_fusion_for_table(dataset_factory, fusion_class):
    with pytest.raises(InputError, match="fusion: a table has no two networks"):
        IncidentDataModule(
            dataset_factory(SMALL_TABLE), fusion_class(rank=2, max_iter=2), SITE_PROTOCOL, seed=0
        )


@pytest.mark.parametrize("overrides", ["learner=cnn", "learner=maml protocol=nway protocol.ways=3"])
def test_job_learns_separable_classes(dataset_factory, tmp_path, overrides):
    job = compose_job(
        "dataset=table",
        "experiment=smoke",
        f"dataset.path={dataset_factory(generate_separable_table(3)).path}",
        f"output_dir={tmp_path}",
        "protocol.steps_per_epoch=30",
        "trainer=cpu",
        *overrides.split(),
    )
    directory, metrics = job.run()
    assert metrics["comm_type/accuracy"] > 0.95
    assert ",kind 2," in (directory / "predictions.csv").read_text()


def test_microwave_table_has_541_pattern_groups(dataset_factory, shared_data):
    path = next((shared_data / "alarms" / "microwave").glob("*.csv"))
    rows = dataset_factory("", path=path, group_by_pattern=True).content()
    assert rows.features.shape == (1669, 164)
    assert rows.labels["comm_type"].bincount().tolist() == [515, 611, 207, 336]
    assert len(rows.event.unique()) == 541


def test_content_skips_units_and_footer_and_normalises_labels(dataset_factory):
    header = "label,T (+),T (-)\n,°C,°C\n"
    footer = "Total,9,12\nExported today\n"
    rows = dataset_factory(f"{header}Cable,1,2\nｃａｂｌｅ.,3,4\ntotal loss,5,6\n{footer}").content()
    assert rows.custom_classes == ["cable", "total loss"]
    assert rows.features.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert get_group_ids(dataset_factory("label,group,a\nx,Link 4,1\nx,link 4,2\ny,link 5,3\n")) == [0, 0, 2]


def test_content_warns_about_ambiguous_decimal_mark(dataset_factory, caplog):
    dataset_factory("label;a\nx;900\ny;1.200\n").content()
    assert caplog.messages[0].startswith("'1.200' is read as 1.2;")


def test_content_rejects_table_above_cell_limit(dataset_factory):
    with pytest.raises(InputError, match="20,000,000 cells"):
        dataset_factory("label" + ",a" * 5000 + "\nx,1" * 5000).content()
