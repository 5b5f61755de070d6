"""`gridfd diagnose`."""

from argparse import Namespace
from functools import partial

from gridfd.api.records import diagnose, parse_hints
from gridfd.cli.console import print_result, print_written
from gridfd.diagnosis.pipeline.results import FailedInput
from gridfd.errors import InputError
from gridfd.report.pages.diagnosis_tables import format_csv, format_text_table


def main(options: Namespace) -> int:
    """Print the diagnoses, and return 1 if any record is unusable."""
    prints_csv = options.csv == "-"
    if options.json and prints_csv:
        raise InputError("--json and --csv would both print to stdout; use --csv FILE")
    results = diagnose(
        options.paths,
        options.model,
        parse_hints(options.voltages, options.currents, options.frequency, prefix="--"),
        lines=options.lines,
        encoding=options.encoding,
        csv=None if prints_csv else options.csv,
        html=options.html,
        on_result=partial(print_result, as_json=options.json),
    )
    assert isinstance(results, list)
    if options.html:
        print_written(options.html)
    if prints_csv:
        print(format_csv(results), end="")
    elif not options.json:
        print(format_text_table(results))
    return int(any(isinstance(result, FailedInput) for result in results))
