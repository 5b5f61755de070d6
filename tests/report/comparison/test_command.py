import csv
import shutil
import subprocess
import sys

import pytest

from gridfd.cli import main
from gridfd.report.comparison import document

SPECIAL_TEXT = r"=<script>alert(1)</script> $\nosuch$ 5% _&#{"  # needs escaping in every output format
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def run_report(*arguments):
    return main(["report", *map(str, arguments)])


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def sweep_directory(job_factory, tmp_path):
    """Learners, agents and a failed job, with SPECIAL_TEXT in every field that a user controls."""
    curves = [
        {
            "epoch": epoch,
            "step": epoch,
            "grid_type/train_loss": 1 / (epoch + 1),
            "grid_type/val_accuracy": 0.5,
        }
        for epoch in (0, 1)
    ]
    predictions = [("grid_type", 0, SPECIAL_TEXT, "故障", "故障", 0)]
    for seed, (unfused, fused) in enumerate([(0.70, 0.80), (0.72, 0.83), (0.74, 0.86)]):
        job_factory("none", "cnn", seed, unfused, curves=curves, settings={"note": "plain"})
        settings = {"note": SPECIAL_TEXT}
        job_factory("tensor", "maml", seed, fused, curves=curves, predictions=predictions, settings=settings)
    job_factory(
        "none", "dqn", 0, 8.5, curves=[{"step": 5, "reward/train_mean": 8, "reward/train_optimum": 9}]
    )
    job_factory("cp", status="failed", traceback=f"Traceback\nValueError: {SPECIAL_TEXT}")
    return tmp_path


def test_report_writes_tables_and_figures(sweep_directory, capsys):
    assert run_report(sweep_directory) == 0
    stdout = capsys.readouterr().out
    assert "8 jobs: 7 compared as 3 variants, 1 failed" in stdout
    assert "83.0 +- 7.5" in stdout
    files_directory = sweep_directory / "report_files"
    (row,) = read_csv_rows(files_directory / "learners-differences.csv")
    assert (float(row["mean"]), row["baseline"], row["note"]) == (
        pytest.approx(0.11),
        "2",
        f"'{SPECIAL_TEXT}",
    )
    assert len(read_csv_rows(files_directory / "learners-seeds.csv")) == 6
    assert read_csv_rows(files_directory / "left-out.csv")[0]["why"] == f"ValueError: {SPECIAL_TEXT}"
    latex = (files_directory / "learners-differences.tex").read_text()
    assert r"\$\textbackslash{}nosuch\$ 5\% \_\&\#\{ & \#2 & 3 & \textbf{+11.0 $\pm$ 2.5} \\" in latex
    figures = {path.stem for path in files_directory.glob("*.pdf") if path.read_bytes().startswith(b"%PDF")}
    learner_figures = {f"learners-{name}" for name in ("scores", "differences", "curves", "confusion-1")}
    assert figures == learner_figures | {"agents-scores", "agents-curves"}


def test_latex_comment_escapes_newline_in_setting(job_factory, tmp_path):
    job_factory("none", settings={"note": "a\n\\input{b}\x1b"})
    job_factory("tensor")
    run_report(tmp_path)
    latex = (tmp_path / "report_files" / "learners-differences.tex").read_text()
    assert "\x1b" not in latex
    assert [line[0] for line in latex.splitlines() if r"\input" in line] == ["%"]


def test_page_in_browser_is_self_contained_and_shows_text_literally(sweep_directory):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium_path = shutil.which("chromium")
    if chromium_path is None:
        pytest.skip("chromium is not on PATH")
    run_report(sweep_directory)
    shutil.rmtree(sweep_directory / "report_files")
    page_url = (sweep_directory / "report.html").as_uri()
    requested_urls, console_messages = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium_path, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 420, "height": 800})
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto(page_url)
        assert (requested_urls, console_messages, page.locator("script").count()) == ([page_url], [], 0)
        first_row = page.locator("#learners-scores tbody tr").first.locator("td").all_inner_texts()
        assert first_row == ["1", "tensor", "maml", SPECIAL_TEXT, "3", "83.0 ± 7.5", "83.0 ± 7.5"]
        assert page.locator("#learners-differences b").inner_text() == "+11.0 ± 2.5"
        assert "8.500 ± 0.250*" in page.locator("#agents-scores").inner_text()
        assert page.locator(".matrix tbody th").all_inner_texts() == [SPECIAL_TEXT, "故障"]
        curves = page.locator("#learners-curves-figure svg")
        assert curves.bounding_box()["height"] > 100
        assert r"$\nosuch$" in curves.text_content()
        assert page.evaluate("document.documentElement.scrollWidth") <= 420
        page.get_by_role("link", name="Failed").click()
        assert page.locator("pre").is_hidden()
        page.get_by_text("Traceback of").click()
        assert page.locator("pre").inner_text().splitlines() == ["Traceback", f"ValueError: {SPECIAL_TEXT}"]
        browser.close()


def test_variants_over_limit_are_counted_on_page_and_kept_in_csv(job_factory, tmp_path, monkeypatch):
    monkeypatch.setitem(document.VARIANT_LIMITS, "rows", 3)
    monkeypatch.setitem(document.VARIANT_LIMITS, "intervals", 2)
    for index in range(1, 7):
        job_factory(accuracy=index / 10, settings={"learner.lr": index / 7})
    run_report(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "(3 of 6 variants" in page
    assert "Drawn for 2 of 6 variants" in page
    assert [index for index in range(1, 7) if f">{index / 7:.4g}<" in page] == [1, 5, 6]
    rows = read_csv_rows(tmp_path / "report_files" / "learners-differences.csv")
    assert [float(row["learner.lr"]) for row in rows] == [index / 7 for index in range(6, 1, -1)]


def test_second_report_replaces_only_files_of_first(job_factory, tmp_path):
    job_directory = job_factory()
    job_factory(status="failed", seed=1)
    page_path, files_directory = tmp_path / "night.html", tmp_path / "night_files"
    run_report(tmp_path, "-o", page_path)
    assert (files_directory / "learners-scores.pdf").exists()
    (files_directory / "user.pdf").write_text("user content")
    shutil.rmtree(job_directory)
    assert run_report(tmp_path, "-o", page_path) == 0
    assert {path.name for path in files_directory.glob("[!.]*")} == {"left-out.csv", "user.pdf"}
    assert "1 failed" in page_path.read_text()


@pytest.mark.parametrize("existing_name", ["report.html", "report_files", "report_files/left-out.csv"])
def test_report_does_not_overwrite_unrelated_file(job_factory, tmp_path, capsys, existing_name):
    job_factory(status="failed")
    existing_path = tmp_path / existing_name
    existing_path.parent.mkdir(exist_ok=True)
    existing_path.write_text("user content")
    assert run_report(tmp_path) == 1
    assert "choose another name" in capsys.readouterr().err
    assert existing_path.read_text() == "user content"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("absent", "no such directory"),
        ("job1/config.yaml", "not a directory"),
        ("empty", "empty: no jobs found"),
        (". -o absent/page.html", "directory absent does not exist"),
        (". --baseline none", "must be key=value"),
        (". --baseline fuson=none", "no finished job has the config key 'fuson'"),
        (". --baseline fusion=cp", "'fusion=cp'; choose from none"),
    ],
)
def test_report_with_invalid_argument_prints_one_line(
    job_factory, tmp_path, monkeypatch, capsys, arguments, expected_message
):
    job_factory()
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    assert run_report(*arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line
    assert not list(tmp_path.rglob("report*"))


def test_report_does_not_import_training_libraries(job_factory):
    for fusion in ("none", "tensor"):
        directory = job_factory(fusion, predictions=[("grid_type", 0, "AG", "AG", "AG", 0)])
    script = "import sys, gridfd.cli as cli; assert not cli.main(sys.argv[1:]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, "report", directory.parent], text=True)
    assert not {"pytorch_lightning", "hydra", "omegaconf", "wandb", "pandas"} & set(output.split())
