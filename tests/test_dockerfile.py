"""Static checks of the Dockerfile. `make test-dockerfile` replays its install steps."""

import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

from hatchling.builders.wheel import WheelBuilder

from scripts.replay_dockerfile import PROJECT, parse_instructions, replay_copy


def test_dockerfile_passes_hadolint():
    hadolint = Path(sys.executable).with_name("hadolint")
    process = subprocess.run([hadolint, PROJECT / "Dockerfile"], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "")


def test_dockerfile_copies_all_wheel_sources(tmp_path):
    def list_wheel_files(source):
        (wheel_path,) = WheelBuilder(str(source)).build(
            directory=str(tmp_path / "dist"), versions=["standard"]
        )
        with ZipFile(wheel_path) as archive:
            return set(archive.namelist())

    for keyword, arguments in parse_instructions():
        if keyword == "COPY":
            replay_copy(arguments, tmp_path / "source")
    assert list_wheel_files(tmp_path / "source") == list_wheel_files(PROJECT)


def test_dockerfile_copies_scripts_before_running_them(tmp_path):
    script_paths = set()
    for keyword, arguments in parse_instructions():
        if keyword == "COPY":
            replay_copy(arguments, tmp_path)
        elif keyword == "RUN":
            script_paths |= {word for word in arguments.split() if word.startswith("scripts/")}
            assert all((tmp_path / name).is_file() for name in {"constraints.txt", *script_paths}), arguments
    assert script_paths


def test_dockerfile_sets_non_root_user():
    users = [arguments for keyword, arguments in parse_instructions() if keyword == "USER"]
    assert int(users[-1]) != 0
