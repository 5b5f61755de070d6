import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from omegaconf import OmegaConf
from scipy import stats

from gridfd.report.studies.declaration import CASE_KEY, CURVE_AXIS_LABELS
from gridfd.run import sweep
from gridfd.run.job_builder import build_job
from tests.run.helpers import assert_rejected_before_training
from tests.run.studies import STUDIES

pytestmark = pytest.mark.usefixtures("stub_figures", "share_cache")

LEARNER_OVERRIDES = [
    "seed=0",
    "trainer.max_epochs=2",
    "protocol.steps_per_epoch=1",
    "protocol.tasks_per_step=2",
]
NWAY_OVERRIDES = [*LEARNER_OVERRIDES, "protocol.scored_tasks=4"]
SHOTS_OVERRIDES = [
    *LEARNER_OVERRIDES,
    "dataset.installations={train:4,val:2,test:2}",
    "learner=maml,cnn",
    "protocol.shots=1",
]
AGENT_OVERRIDES = [
    "seeds=2",
    "agent.slots=40",
    "trainer.max_epochs=2",
    "dataset.val_slots=20",
    "dataset.test_slots=20",
]
# The overrides that shrink each study. A new study needs an entry.
SMOKE_OVERRIDES = {
    "agents": [*AGENT_OVERRIDES, "dataset.agents=2", "dataset.channels=4", "dataset.accuracy=0.8"],
    "fusion_gain": [
        *NWAY_OVERRIDES,
        "dataset.encoding=physical",
        "dataset.telemetry.sample_loss=0.4",
        "fusion=none,linear",
    ],
    "paper_comms": [*NWAY_OVERRIDES, "learner=maml,cnn,rule", "dataset.encoding=physical"],
    "paper_fusion": [*NWAY_OVERRIDES, "fusion=none,cp", "dataset.encoding=physical"],
    "paper_grid": [*NWAY_OVERRIDES, "dataset.encoding=image"],
    "paper_settings": [*NWAY_OVERRIDES, "learner.lr=0.01"],
    "shots": SHOTS_OVERRIDES,
    "shots_records": [*SHOTS_OVERRIDES, "dataset.path=site"],
    "tucker": [*AGENT_OVERRIDES, "fusion.ranks=[1,2,2]"],
}

CUSTOM_PAGE_PATH = Path("outputs/studies/custom.md")
CUSTOM_STUDY = """
# @package _global_
defaults:
  - override /agent: dqn
agent: {slots: 20}
dataset: {channels: 4, val_slots: 20, test_slots: 50}
trainer: {max_epochs: 2}
hydra:
  sweeper:
    params: {seed: "0,1,2"}
_study:
  title: Does it help?
  cases:
    shared: {fusion: "none,mean"}
    again: {fusion: mean}
    small: {fusion: cp, fusion.rank: 1}
  words: {fusion=mean: averaged}
  quantities:
    reward: {label: Reward, metric: reward/mean, digits: 3, paper: [{where: {fusion: none}, value: 7.5}]}
    gain: {label: Gain, metric: reward/mean, digits: 3, minus: {fusion: none}}
    spread: {label: Spread, metric: reward/mean, digits: 3, summary: spread}
    curve: {label: Average, metric: reward/val_mean, digits: 3, take: average}
  tables:
    - {title: Rewards, rows: [case, fusion], columns: [reward, gain, spread, curve]}
  panels:
    - {title: Dots, y: reward, x: fusion}
    - {title: Curves, y: curve, x: step, series: fusion}
"""


@pytest.fixture
def study_runner(run_command, tmp_path):
    """A function that runs CUSTOM_STUDY from a user's config directory, with `old` replaced by `new`."""

    def run_custom_study(*arguments, old="", new="", **options):
        config_directory = tmp_path / "user_conf"
        (config_directory / "experiment").mkdir(parents=True, exist_ok=True)
        (config_directory / "experiment" / "custom.yaml").write_text(CUSTOM_STUDY.lstrip().replace(old, new))
        return run_command("experiment=custom", *arguments, "--config-dir", str(config_directory), **options)

    return run_custom_study


@pytest.fixture
def sweep_planner(run_command, monkeypatch):
    """A function that returns a command line's experiment plans and job requests, without running them."""

    def plan_sweep(*arguments):
        captured = []

        def capture_requests(runner, requests, *_, **__):
            captured.extend([runner.plans, requests])
            raise KeyboardInterrupt

        monkeypatch.setattr(sweep.SweepRunner, "_run_requests", capture_requests)
        command = run_command(*arguments)
        assert captured, command.stderr
        return captured

    return plan_sweep


def read_table_rows(page_path=CUSTOM_PAGE_PATH):
    """Return the cells of all Markdown tables, including each header and its rule."""
    rows = []
    for line in Path(page_path).read_text().splitlines():
        if line.startswith("|"):
            rows.append([cell.strip(" *") for cell in line[1:-1].split("|")])
    return rows


def format_interval(values, sign=""):
    half_width = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{np.mean(values):{sign}z.3f} ± {half_width:.3f}".replace("-", "−")


def collect_referenced_keys(declaration):
    keys = set()
    for table in declaration.tables:
        keys.update(table.rows, table.across, table.split, table.where)
    for panel in declaration.panels:
        keys.update([panel.x], panel.series, panel.dashes, panel.split, panel.where)
    for quantity in declaration.quantities.values():
        keys.update(quantity.minus)
    return keys - {CASE_KEY, *CURVE_AXIS_LABELS}


@pytest.mark.parametrize("name", STUDIES)
def test_shipped_study_with_smoke_overrides_writes_page_and_figure(run_command, request, name):
    if name == "shots_records":
        request.getfixturevalue("records_directory")
    command = run_command(f"experiment={name}", "-m", *SMOKE_OVERRIDES[name])
    assert command.exit_code == 0, command.stderr
    assert "Warning" not in command.stderr
    page_path, figure_path = f"outputs/studies/{name}.md", f"outputs/studies/{name}.png"
    assert command.stdout.split()[-2:] == [page_path, figure_path]
    assert len(read_table_rows(page_path)) > 2
    assert imread(figure_path).std() > 0


@pytest.mark.parametrize("name", STUDIES)
def test_shipped_study_has_valid_jobs_with_all_referenced_keys(sweep_planner, name):
    overrides = ["dataset.path=site"] if name == "shots_records" else []
    (plan,), requests = sweep_planner(f"experiment={name}", *overrides, "-m")
    jobs = [build_job(request) for request in requests]
    seeds = {job.seed + offset for job in jobs for offset in range(getattr(job, "seeds", 1))}
    assert len(seeds) >= 3
    assert not any("_study" in job.config for job in jobs)
    for key in collect_referenced_keys(plan.declaration):
        assert any(OmegaConf.select(request.config, key) is not None for request in requests), key
    for view in (*plan.declaration.tables, *plan.declaration.panels):
        assert set(view.where.get(CASE_KEY, ())) <= {job.case for job in plan.jobs}


@pytest.mark.parametrize("name", ["paper_grid", "paper_comms"])
def test_paper_study_sweeps_only_learner_encoding_and_seed(sweep_planner, name):
    _, requests = sweep_planner(f"experiment={name}", "-m", "learner=maml", "seed=3,4")
    combinations = sorted((request.config.dataset.encoding, request.config.seed) for request in requests)
    assert combinations == [("image", 3), ("image", 4), ("physical", 3), ("physical", 4)]
    assert {request.choices["learner"] for request in requests} == {"maml"}


def test_command_with_several_studies_plans_all_their_jobs(sweep_planner):
    plans, requests = sweep_planner("experiment=paper_grid,tucker,smoke", "seed=0", "-m")
    assert [len(plan.jobs) for plan in plans] == [10, 12, 1]
    assert [request.choices["dataset"] for request in requests] == ["grid"] * 10 + ["sensing"] * 12 + [
        "coupled"
    ]


def test_study_table_matches_job_results_and_is_reproduced_by_rerun(study_runner):
    command = study_runner("-m")
    assert command.exit_code == 0, command.stderr
    # Three of the twelve requested jobs are duplicates.
    assert len(command.results) == 9
    assert "had finished before" not in command.stderr
    rewards, curve_means = defaultdict(list), defaultdict(list)
    for directory, result in sorted(command.results.items(), key=lambda item: item[1]["config"]["seed"]):
        fusion = result["origin"]["choices"]["fusion"]
        rewards[fusion].append(result["metrics"]["reward/mean"])
        curves = np.genfromtxt(directory / "metrics.csv", delimiter=",", names=True)
        curve_means[fusion].append(np.nanmean(curves["rewardval_mean"]))

    def build_expected_row(case, fusion, label):
        gain = format_interval(np.subtract(rewards[fusion], rewards["none"]), "+")
        paper_value, gain = ("7.5", "") if fusion == "none" else ("", gain)
        spread = f"{np.std(rewards[fusion], ddof=1):.3f}"
        reward, curve_mean = format_interval(rewards[fusion]), format_interval(curve_means[fusion])
        return [case, label, reward, paper_value, gain, spread, curve_mean]

    assert read_table_rows()[2:] == [
        build_expected_row("shared", "none", "no fusion"),
        build_expected_row("shared", "mean", "averaged"),
        build_expected_row("again", "mean", "averaged"),
        build_expected_row("small", "cp", "CP code alone"),
    ]
    page = CUSTOM_PAGE_PATH.read_text()
    shutil.rmtree("outputs/studies")
    rerun = study_runner("-m")
    assert "9 of 9 jobs had finished before" in rerun.stderr
    assert (rerun.stdout, CUSTOM_PAGE_PATH.read_text()) == (command.stdout, page)


def test_command_line_choice_replaces_case_settings_and_appears_in_case_name(study_runner):
    command = study_runner("seed=5", "fusion=mean", "-m")
    assert [result["config"]["seed"] for result in command.results.values()] == [5]
    rows = read_table_rows()
    assert [row[0] for row in rows[2:]] == ["shared", "again", "small (but fusion=mean)"]
    assert "±" not in "".join(map("".join, rows))


def test_extra_swept_key_adds_rows_that_are_paired_separately(study_runner):
    command = study_runner("seed=0", "fusion=none,mean", "dataset.accuracy=0.6,0.9", "-m")
    rewards = {}
    for result in command.results.values():
        fusion, accuracy = result["origin"]["choices"]["fusion"], result["config"]["dataset"]["accuracy"]
        rewards[fusion, accuracy] = result["metrics"]["reward/mean"]
    expected = {}
    for accuracy in (0.6, 0.9):
        gain = rewards["mean", accuracy] - rewards["none", accuracy]
        expected[str(accuracy)] = f"{gain:+z.3f}".replace("-", "−")
    header, _, *rows = read_table_rows()
    assert {
        row[2]: row[header.index("Gain")] for row in rows if row[:2] == ["shared", "averaged"]
    } == expected


def test_baseline_in_two_cases_has_no_difference_in_either(study_runner):
    study_runner("seed=0", "-m", old="again: {fusion: mean}", new="again: {fusion: none}")
    header, _, *rows = read_table_rows()
    assert [row[header.index("Gain")] for row in rows if row[1] == "no fusion"] == ["", ""]


def test_study_with_failed_job_names_it_and_tabulates_the_others(study_runner):
    command = study_runner("seed=0", "-m", old="fusion.rank: 1", new="fusion.rank: 0")
    assert command.exit_code == 1
    for text in (command.stdout, CUSTOM_PAGE_PATH.read_text()):
        assert "`small: fusion=cp fusion.rank=0`: fusion.rank: input should be greater" in text
    assert [row[0] for row in read_table_rows()[2:]] == ["shared", "shared", "again"]


def test_study_without_finished_job_writes_nothing(study_runner):
    command = study_runner("agent.lr=-1", "-m")
    assert (command.exit_code, command.stdout, command.stderr.count("\n")) == (1, "", 1)
    assert not Path("outputs/studies").exists()


def test_study_without_multirun_runs_one_job(study_runner):
    command = study_runner()
    assert [result["config"]["agent"]["slots"] for result in command.results.values()] == [20]
    assert not Path("outputs/studies").exists()


def test_study_with_joblib_launcher_writes_complete_table(study_runner):
    command = study_runner(
        "seed=0", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "-m", new_process=True
    )
    assert (command.exit_code, len(command.results), len(read_table_rows())) == (0, 3, 2 + 4)


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("y: reward", "y: rewards", "_study.panels: unknown name 'rewards'; choose from reward, gain"),
        ("take: average", "take: mean", "_study.quantities: unknown name 'mean'; choose from result"),
        ("rows: [case", "row: [case", "_study.tables.0.rows: a value is needed"),
        ("again: {fusion: mean}", "again: [fusion=mean]", "_study.cases.again: write its overrides as"),
        ("fusion.rank: 1", "fusion.rang: 1", "fusion.rang: there is no such setting"),
    ],
)
def test_invalid_study_prints_one_line_before_training(study_runner, old, new, expected_message):
    command = study_runner("-m", old=old, new=new)
    assert_rejected_before_training(command, expected_message)
