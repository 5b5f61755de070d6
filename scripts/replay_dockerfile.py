"""Replay the Dockerfile without a Docker engine, then run a job as Apptainer would.

It builds with learn2learn in a temporary directory, and this interpreter replaces the base image.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from string import Template

PROJECT = Path(__file__).resolve().parents[1]
UNPRIVILEGED_UID = 54321  # a uid without an account


def parse_instructions() -> Iterator[tuple[str, str]]:
    """Yield each Dockerfile instruction as (keyword, arguments)."""
    text = re.sub(r"(?m)^\s*#.*\n", "", (PROJECT / "Dockerfile").read_text())
    for line in filter(None, re.sub(r"\\\n\s*", "", text).splitlines()):
        keyword, _, arguments = line.partition(" ")
        yield keyword, arguments


def replay_copy(arguments: str, workdir: Path) -> None:
    """Replay a COPY instruction, restricted to the paths that .dockerignore allows."""
    *sources, target = arguments.split()
    allowed = re.findall(r"(?m)^!(.+)", (PROJECT / ".dockerignore").read_text())
    (workdir / target).mkdir(parents=True, exist_ok=True)
    for source in sources:
        if not any(map(Path(source).is_relative_to, allowed)):
            raise FileNotFoundError(f".dockerignore hides {source}")
        if (PROJECT / source).is_dir():
            caches = shutil.ignore_patterns("__pycache__")
            shutil.copytree(PROJECT / source, workdir / target, ignore=caches, dirs_exist_ok=True)
        else:
            shutil.copy(PROJECT / source, workdir / target)


def build_image(root: Path, build_args: dict[str, str]) -> dict[str, str]:
    """Install under `root` the image's /opt and /home, and return the image's ENV."""
    base = root / "base"
    base.mkdir()
    (base / "python").symlink_to(Path(sys.executable).resolve())
    env = {"PATH": f"{base}:{os.defpath}"}
    # The host's environment configures pip's index.
    args = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    workdir = root
    for keyword, original_arguments in parse_instructions():
        arguments = re.sub(r"(?<![\w/])(?=/(opt|home)/)", str(root), original_arguments)
        if keyword in ("FROM", "USER", "VOLUME", "CMD") or arguments.startswith("useradd"):
            print(f"NOT REPLAYED: {keyword} {original_arguments}")
        elif keyword == "ARG":
            name, _, default = arguments.partition("=")
            args[name] = build_args.get(name, default)
        elif keyword == "ENV":
            env |= dict(Template(pair).substitute(env).split("=", 1) for pair in shlex.split(arguments))
        elif keyword == "WORKDIR":
            workdir = workdir / arguments
            if not workdir.is_relative_to(root):
                sys.exit(f"WORKDIR {original_arguments}: only paths under /opt and /home are supported")
            workdir.mkdir(parents=True, exist_ok=True)
        elif keyword == "COPY":
            replay_copy(arguments, workdir)
        elif keyword == "RUN":
            print(f"RUN {original_arguments}")
            subprocess.run(
                arguments, shell=True, check=True, cwd=workdir, env=args | env | {"PIP_QUIET": "1"}
            )
        else:
            sys.exit(f"{keyword}: unsupported Dockerfile instruction")
    return env


def run_smoke_test(image: Path, home: Path, env: dict[str, str]) -> None:
    """Run jobs from the read-only installation, as a non-root user with a separate home directory."""
    subprocess.run(["chmod", "-R", "a-w", image], check=True)
    project_directory = home / "project"
    project_directory.mkdir(parents=True)
    user = {}
    if os.geteuid() == 0:
        user = {"user": UNPRIVILEGED_UID, "group": UNPRIVILEGED_UID, "extra_groups": []}
        for directory in (home, project_directory):
            os.chown(directory, UNPRIVILEGED_UID, UNPRIVILEGED_UID)
    env = env | {"HOME": str(home), "OMP_NUM_THREADS": "1"}
    for command in (
        "python -m gridfd.run experiment=smoke learner.engine=batched,learn2learn -m",
        "test $(find outputs -name result.json | wc -l) = 2",
        "gridfd example demo && gridfd diagnose demo --lines demo/lines.csv --html",
    ):
        print(f"$ {command}")
        subprocess.run(command, shell=True, check=True, cwd=project_directory, env=env, **user)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default="", help="the Dockerfile's TORCH argument, such as cpu")
    build_args = {"TORCH": parser.parse_args().torch, "LEARN2LEARN": "1"}
    python = Path(sys.executable).resolve()
    if os.geteuid() == 0 and not all(directory.stat().st_mode & 0o001 for directory in python.parents):
        sys.exit(f"Only root can run {python}; choose another, as in PYTHON=/usr/bin/python3")
    sys.stdout.reconfigure(line_buffering=True)
    os.umask(0o022)  # Docker's
    with tempfile.TemporaryDirectory(prefix="gridfd-image-") as directory:
        Path(directory).chmod(0o755)
        image = Path(directory, "image")
        image.mkdir()
        try:
            env = build_image(image, build_args)
            run_smoke_test(image, Path(directory, "home"), env)
        except subprocess.CalledProcessError as error:
            sys.exit(str(error))
    print("The replay passed.")


if __name__ == "__main__":
    main()
