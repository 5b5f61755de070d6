"""`gridfd report`."""

from argparse import Namespace

from gridfd.api import output_files
from gridfd.cli.console import print_warning, print_written
from gridfd.errors import InputError, prefix_errors
from gridfd.report.comparison import document
from gridfd.report.comparison.analysis import JobComparison


def main(options: Namespace) -> int:
    """Write and print the report. Failed jobs are part of it, so they do not affect the exit code."""
    directory = options.directory
    with prefix_errors(directory):
        if not directory.is_dir():
            raise InputError("not a directory" if directory.exists() else "no such directory")
    page_path = options.output or directory / "report.html"
    output_files.check_output_path(page_path, output_files.make_prefix_check(document.PAGE_HEADER))
    asset_directory = page_path.with_name(f"{page_path.stem}_files")
    comparison = JobComparison(directory, options.baseline)
    html, files = document.render_report(comparison, asset_directory.name)
    with output_files.defer_signals():
        output_files.write_directory(asset_directory, files)
        output_files.write_html(page_path, html)
    print_written(page_path)
    for warning in comparison.warnings:
        print_warning(warning)
    print(document.format_report_text(comparison))
    return 0
