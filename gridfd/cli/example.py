"""`gridfd example`."""

from argparse import Namespace

from gridfd.api.output_files import write_missing_files
from gridfd.cli.console import format_command
from gridfd.comms.simulation.example import build_example_files
from gridfd.errors import escape_unprintable
from gridfd.grid.simulation.example import generate_example_records


def main(options: Namespace) -> int:
    """Write the example files and print commands that use them."""
    directory = options.directory
    write_missing_files(directory, generate_example_records() | build_example_files())
    name = escape_unprintable(str(directory))
    print(f"Wrote simulated records and alarm logs, with their labels, line and topology, to {name}. Try:")
    print(" ", format_command("diagnose", directory, "--lines", directory / "lines.csv"))
    print(" ", format_command("locate", directory / "alarms.csv", "--topology", directory / "topology.csv"))
    return 0
