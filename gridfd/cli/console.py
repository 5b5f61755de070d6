"""Terminal output shared by the subcommands."""

import json
import os
import shlex
import sys
lazy import subprocess

from tqdm import tqdm

from gridfd.errors import escape_unprintable
lazy from gridfd.diagnosis.pipeline.results import FailedInput, SerializableResult


def print_warning(message: str) -> None:
    """Print one line to stderr without corrupting a progress bar."""
    tqdm.write(escape_unprintable(f"gridfd: {message}"), sys.stderr)


def print_written(path: object) -> None:
    """Report on stderr that `path` was written."""
    print(escape_unprintable(f"Wrote {path}"), file=sys.stderr)


def print_result(result: SerializableResult, as_json: bool) -> None:
    """Print `result` as a line of JSON if `as_json` is set. Otherwise print only the error of a failure."""
    if as_json:
        # One write and a flush, so that an interrupt leaves no partial line.
        with tqdm.external_write_mode():
            print(json.dumps(result.as_dict(), allow_nan=False) + "\n", end="", flush=True)
    elif isinstance(result, FailedInput):
        print_warning(f"{result.file}: {result.error}")


def format_command(*arguments: object) -> str:
    """Return a `gridfd` command line, quoted for the platform's shell."""
    join_arguments = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return escape_unprintable(join_arguments(["gridfd", *map(str, arguments)]))
