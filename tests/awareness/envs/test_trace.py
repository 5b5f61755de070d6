"""The game whose true states come from an alarm log."""

import pytest
import torch

from gridfd.awareness.envs.trace import fit_chain
from gridfd.awareness.game import GameSimulator
from gridfd.errors import InputError
from tests.awareness.helpers import CPU, evaluate_test_split

ALARM_ROWS = [
    "b,0,0",
    "a,35,",
    "a,40,95",
    "c,500,500",
    "a,1195,1195",
    "b,1100,1101",
    "z,1300,1300",
    *["z,1990,1990"] * 9,
]


@pytest.fixture
def build_trace_job(build_job, tmp_path):
    """A function that writes alarm rows to a new log, and composes a job that uses it."""

    def compose_trace_job(rows, overrides=""):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_text("\n".join(["device,start,end", *rows]))
        return build_job(f"dataset=trace dataset.path={path} dataset.slot_s=10 dataset.hold_s=20 {overrides}")

    return compose_trace_job


def test_trace_marks_device_faulty_in_slots_that_overlap_its_alarms(build_trace_job):
    healthy = build_trace_job(ALARM_ROWS, "dataset.channels=3").dataset.content()
    assert [len(healthy[split]) for split in ("train", "val", "test")] == [120, 30, 50]
    channels = torch.cat(list(healthy.values())).T
    faulty_slots = [(~channel).nonzero().flatten().tolist() for channel in channels]
    # Channels are sorted by their alarm count in the train split, in which `z` has no alarms.
    assert faulty_slots == [[3, 4, 5, 6, 7, 8, 9, 119, 120, 121], [0, 1, 110, 111], [50, 51]]


def test_alarms_after_train_split_affect_neither_train_states_nor_chain(build_trace_job):
    original = build_trace_job(ALARM_ROWS, "dataset.channels=2").dataset
    extended = build_trace_job([*ALARM_ROWS, *["c,1300,1700"] * 9, "b,1600,"], "dataset.channels=2").dataset
    assert torch.equal(original.content()["train"], extended.content()["train"])
    assert all(map(torch.equal, original.chain(), extended.chain(), strict=True))
    assert not torch.equal(original.content()["test"], extended.content()["test"])


def test_trace_is_replayed_in_whole_periods_with_new_readings(build_trace_job):
    job = build_trace_job(ALARM_ROWS, "dataset.channels=3 dataset.test_slots=120")
    batches = job.create_training().iter_evaluation_batches("test", CPU)
    assert sum(len(batch.healthy) for batch in batches) == 150
    simulator = GameSimulator(job.dataset, "train", [0], CPU)
    first, second = simulator(120), simulator(120)
    assert torch.equal(first.healthy, second.healthy)
    assert not torch.equal(first.readings, second.readings)


@pytest.mark.parametrize(
    ("rows", "overrides", "message"),
    [
        (ALARM_ROWS, "", r"dataset.channels \(32\) exceeds the 3 devices with training alarms"),
        ([*ALARM_ROWS, "a,20000,"], "dataset.channels=2", "the val split has only 0 alarms"),
        (ALARM_ROWS[:4], "", "the log spans 51 slots"),
        ([*ALARM_ROWS, "a,9000000000,"], "", "exceed the limit of 100,000,000; check for a wrong date"),
        (ALARM_ROWS, "dataset.test_share=0.9", r"test_share \(0.9\) \+ val_share \(0.15\) must be below 1"),
    ],
)
def test_trace_rejects_unusable_log(build_trace_job, rows, overrides, message):
    with pytest.raises(InputError, match=message):
        build_trace_job(rows, overrides).dataset.content()


def test_fit_chain_recovers_deterministic_durations():
    healthy = torch.tensor([False] * 3 + [True] * 6).repeat(200)[:, None]
    transition = fit_chain(healthy, max_age=4).transition[0]
    torch.testing.assert_close(transition.sum(1), torch.ones(8))
    # A fault lasts exactly three slots. A healthy period spends three slots in the oldest state.
    assert transition[:3, 4].tolist() == pytest.approx([0, 0, 1], abs=0.01)
    assert transition[4:, 0].tolist() == pytest.approx([0, 0, 0, 1 / 3], abs=0.01)


def test_fit_chain_recovers_markov_transition_matrix(build_job):
    game = build_job().dataset
    healthy = GameSimulator(game, "train", [0], CPU)(20000).healthy[:, 0, :2]
    transition = fit_chain(healthy, max_age=1).transition
    torch.testing.assert_close(transition, game.chain().transition[:2], atol=0.015, rtol=0)


def test_optimum_on_real_log_increases_with_readings_and_fusion(build_job, shared_data):
    path = shared_data / "alarms" / "pcic_24v"

    def compute_optimum(overrides):
        job = build_job(f"dataset=trace dataset.path={path} dataset.test_slots=2 {overrides}")
        rewards = evaluate_test_split(job.create_training()).optimum
        assert len(rewards) == 36 * 60  # the last quarter of six days, in minutes
        return rewards.mean()

    without_readings, unfused, fused = map(
        compute_optimum, ("dataset.loss=1", "fusion=none", "fusion=tensor")
    )
    assert without_readings + 0.4 < unfused < fused - 0.2
