"""Run the tutorials and the Python guide.

A `sh` block is executed, and a `text` block is its expected output, with `...` for omitted lines. Any other
block is a file, whose name precedes it.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
CODE_BLOCK = re.compile(r"(?:`([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DECIMAL = re.compile(r"[-+(]?(\d+\.\d+)\)?")


def parse_tokens(line, tolerance=None):
    """Split `line` into words and decimals. With `tolerance`, decimals compare approximately."""
    tokens = []
    for word in line.split():
        if not DECIMAL.fullmatch(word):
            tokens.append(word)
        elif tolerance is None:
            tokens.append(float(word.strip("()")))
        else:
            tokens.append(pytest.approx(float(word.strip("()")), abs=tolerance))
    return tokens


def assert_contains_lines(output, expected_text, tolerance):
    output_lines = iter(output.splitlines())
    for expected_line in expected_text.splitlines():
        if expected_line.strip() in ("", "..."):
            continue
        expected = parse_tokens(expected_line, tolerance)
        is_present = any(parse_tokens(line) == expected for line in output_lines)
        assert is_present, f"{expected_line}\nis not in\n{output}"


def run_shell(script, directory):
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    process = subprocess.run(
        ["sh", "-ec", f"exec 2>&1\n{script}"],
        cwd=directory,
        env=os.environ | {"PATH": search_path},
        stdout=subprocess.PIPE,
        text=True,
    )
    assert process.returncode == 0, process.stdout
    assert "Warning" not in process.stdout
    return process.stdout


def read_code_blocks(page):
    return CODE_BLOCK.findall((DOCS_DIRECTORY / page).read_text())


def run_tutorial(page, directory, tolerance):
    """Return the output of each `sh` block."""
    outputs = []
    for file_name, language, text in read_code_blocks(page):
        if language == "sh":
            outputs.append(run_shell(text, directory))
        elif language == "text":
            assert_contains_lines(outputs[-1], text, tolerance)
        else:
            assert file_name, f"no file name precedes this block:\n{text}"
            path = directory / file_name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    return outputs


def test_records_tutorial_prints_documented_output(tmp_path):
    shipped_model_output, *_ = run_tutorial("tutorials/records.md", tmp_path, tolerance=0.02)
    assert re.search(r"evolving-north.cfg +BG ", shipped_model_output)
    assert (tmp_path / "diagnosis.html").exists()


def test_alarms_tutorial_prints_documented_output(tmp_path):
    assert run_tutorial("tutorials/alarms.md", tmp_path, tolerance=0.02)
    assert (tmp_path / "incidents.html").exists()


def test_learner_tutorial_prints_documented_output(tmp_path):
    # Training results vary slightly between CPUs.
    report_output, fusion_output = run_tutorial("tutorials/learner.md", tmp_path, tolerance=1.5)
    gain, half_width = map(float, re.findall(r"#1 +3 +(\S+) \+- (\S+)", report_output)[0])
    assert abs(gain) <= half_width
    assert "feeders-zero_fill-focal-seed0" in fusion_output
    assert (tmp_path / "outputs/report.html").exists()


@pytest.mark.usefixtures("stub_figures")
def test_python_guide_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for _, language, text in read_code_blocks("guides/python.md"):
        if language == "sh":
            run_shell(text, tmp_path)
        else:
            exec(text, namespace)
    assert namespace["diagnosis"].fault_type == "AG"
    assert "comm_site" in capsys.readouterr().out
