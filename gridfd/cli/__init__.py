"""The `gridfd` command. Each subcommand is a module, imported only after the arguments are parsed."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn
lazy import logging

from gridfd.errors import SIGNAL_EXIT_OFFSET, InputError, escape_unprintable, format_error
from gridfd.utils.process import import_without_gc, install_progress_lock
lazy from gridfd.cli.arguments import parse_arguments

_BROKEN_PIPE_EXIT_CODE = 141  # 128 + SIGPIPE, as a shell reports it


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand and return the exit code: 1 if any input is unusable. A usage error exits with 2."""
    options = parse_arguments(arguments)
    try:
        return import_without_gc(f"gridfd.cli.{options.command}").main(options)
    except BrokenPipeError:
        return _BROKEN_PIPE_EXIT_CODE
    except (InputError, OSError, MemoryError) as error:
        message = format_error(error)
        if type(error) is MemoryError:
            message = f"the input of {options.command} is too large for the available memory"
        print(f"gridfd: {escape_unprintable(message)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return SIGNAL_EXIT_OFFSET + signal.SIGINT


def _configure_process() -> None:
    # Libraries can swallow or wrap KeyboardInterrupt, especially during imports. So SIGINT terminates
    # the process immediately, and `defer_signals` delays it while files are written.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # One record's matrices are too small to benefit from multithreading.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    install_progress_lock()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")

    class OneLineFormatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return escape_unprintable(f"gridfd: {record.getMessage()}")

    handler = logging.StreamHandler()
    handler.setFormatter(OneLineFormatter())
    # Suppress library warnings about caches and fonts.
    logging.basicConfig(level=logging.ERROR, handlers=[handler])
    logging.getLogger("gridfd").setLevel(logging.WARNING)


def run() -> NoReturn:
    """Entry point of the console script."""
    _configure_process()
    try:
        try:
            exit_code = main()
        except SystemExit as system_exit:
            exit_code = int(system_exit.code or 0)
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        exit_code = _BROKEN_PIPE_EXIT_CODE
    except OSError as error:
        print(f"gridfd: {format_error(error)}", file=sys.stderr)
        exit_code = 1
    # All files are closed. Skipping interpreter shutdown saves 0.3 s of torch teardown.
    os._exit(exit_code)
