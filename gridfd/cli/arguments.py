"""Argument parsing and help text of the `gridfd` command."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from gridfd.errors import escape_unprintable

# The options of `locate` and `adapt` that are passed to the alarm log reader.
LOG_OPTIONS = ("aliases", "date_order", "site_column", "alarm_column", "time_column")

# `gridfd --help` shows the first example of each command.
_EXAMPLES = {
    "example": ["demo"],
    "diagnose": [
        "demo --lines demo/lines.csv --html",
        "demo --csv faults.csv",
        "demo/clash-north.cfg --currents Ia,Ib,Ic --json",
    ],
    "locate": [
        "demo/alarms.csv --topology demo/topology.csv --html",
        "demo/incident-1.csv demo/incident-3.csv --topology demo/topology.csv --json",
    ],
    "adapt": [
        "demo/labels.csv -o site.model",
        "demo/alarm-labels.csv --topology demo/topology.csv -o network.model",
    ],
    "report": ["outputs", "outputs --baseline fusion=none learner=cnn -o study.html"],
    "dashboard": ["--project gridfd", "--project relays --entity my-team"],
}

type _AddArgument = Callable[..., object]


class _OneLineErrorParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {escape_unprintable(message)}; see {self.prog} --help\n")


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Parse `arguments`, or `sys.argv` if None. Exits with 0 after `--help`, and 2 after a usage error."""
    parser = _build_parser()
    options = parser.parse_args(arguments)
    if options.command == "adapt" and not options.topology:
        for name in LOG_OPTIONS:
            if getattr(options, name):
                parser.error(f"--{name.replace('_', '-')} applies only to alarm logs, which need --topology")
    return options


def _build_parser() -> argparse.ArgumentParser:
    first_examples = _format_examples([f"{name} {examples[0]}" for name, examples in _EXAMPLES.items()])
    parser = _OneLineErrorParser(
        prog="gridfd",
        description="Diagnose power grid faults from recorder files, and network faults from alarm logs.",
        epilog=f"{first_examples}\n\nSee also gridfd COMMAND --help and python -m gridfd.run --help.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add_command = partial(_add_command, subparsers.add_parser)

    add = add_command("diagnose", "classify, time and measure the fault in each record")
    add("paths", nargs="+", type=Path, metavar="PATH", help="COMTRADE, CSV, Excel or zip files; directories")
    add("--lines", type=Path, metavar="FILE", help="table of line parameters, required for distances")
    add("--voltages", metavar="A,B,C", help="voltage channels by name or zero-based index, or none")
    add("--currents", metavar="A,B,C", help="current channels; IAW+IAX is a sum, and - a missing phase")
    add("--frequency", type=float, metavar="HZ", help="nominal line frequency")
    add("--csv", nargs="?", const="-", metavar="FILE", help="print a CSV table, or write it to FILE")
    _add_output_options(add, "diagnosis.html", "waveforms")
    _add_input_options(add)

    add = add_command("locate", "find the root site and the fault type of each incident in an alarm log")
    add("logs", nargs="+", type=Path, metavar="LOG", help="CSV, TSV or Excel exports")
    _add_output_options(add, "incidents.html", "topology")
    _add_input_options(add)
    _add_log_options(add, requires_topology=True)

    add = add_command("adapt", "adapt a model to a few labelled records or, with --topology, alarm logs")
    labels_help = "table of file,label for records, or file,site[,label] for logs"
    add("labels", type=Path, metavar="LABELS", help=labels_help)
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help="model file to write")
    _add_input_options(add)
    _add_log_options(add, requires_topology=False)

    add = add_command("report", "compare experiment jobs in an HTML page, tables and figures")
    add("directory", type=Path, metavar="DIR", help="output_dir of the jobs")
    add("-o", "--output", type=Path, metavar="FILE", help="page to write (default: DIR/report.html)")
    baseline_help = "method to compare with, such as fusion=none learner=cnn (default: the simplest one)"
    add("--baseline", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=baseline_help)

    add = add_command("dashboard", "publish the dashboard for runs logged with logger=wandb")
    add("--project", default="gridfd", help="value of logger.project (default: gridfd)")
    add("--entity", help="wandb team or user (default: your account)")

    add = add_command("example", "write simulated example records and alarm logs")
    add("directory", type=Path, metavar="DIR", help="created if missing; no file is overwritten")
    return parser


def _add_command(add_parser: Callable[..., argparse.ArgumentParser], name: str, summary: str) -> _AddArgument:
    """Add a subcommand and return its `add_argument` method."""
    parser = add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog=_format_examples([f"{name} {example}" for example in _EXAMPLES[name]]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    return parser.add_argument


def _add_output_options(add: _AddArgument, default_page: str, page_content: str) -> None:
    html_help = f"also write a page with the {page_content} (default: {default_page})"
    add("--html", nargs="?", const=default_page, metavar="FILE", help=html_help)
    add("--json", action="store_true", help="print one JSON object per line")


def _add_input_options(add: _AddArgument) -> None:
    add("--model", type=Path, help="model file (default: the shipped model)")
    add("--encoding", type=_parse_encoding, metavar="NAME", help="such as cp1251 (default: detected)")


def _add_log_options(add: _AddArgument, requires_topology: bool) -> None:
    topology_help = "table of source,target, GraphML or node-link JSON"
    add("--topology", type=Path, required=requires_topology, metavar="FILE", help=topology_help)
    add("--aliases", type=Path, metavar="FILE", help="table of alias,alarm with custom alarm names")
    add("--date-order", choices=("dmy", "mdy"), help="order of day and month in ambiguous dates")
    for column in ("site", "alarm", "time"):
        add(f"--{column}-column", metavar="NAME", help=f"name of the {column} column (default: detected)")


def _format_examples(command_lines: list[str]) -> str:
    return "\n  gridfd ".join(["examples:", *command_lines])


def _parse_encoding(name: str) -> str:
    try:
        b"a".decode(name, "ignore")
    except LookupError, ValueError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a known text encoding") from None
    return name
