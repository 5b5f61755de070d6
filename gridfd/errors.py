"""The exception for invalid input, and the formatting of error messages."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = "interrupted"  # the error of a job that a signal stopped
SIGNAL_EXIT_OFFSET = 128  # by shell convention, the exit code after a signal is this plus its number

_MAX_EXCERPT_LENGTH = 40


class InputError(ValueError):
    """A file, setting or argument is invalid. The message is one line that names the cause."""


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Convert input, file system and memory errors to an `InputError` that starts with `location`."""
    try:
        yield
    except InputError as error:
        raise InputError(" ".join(f"{location}: {error}".splitlines())) from None
    except OSError as error:
        raise InputError(f"{location}: {error.strerror}") from error
    except MemoryError as error:
        raise InputError(f"{location}: too large for the available memory") from error


def quote_excerpt(text: str) -> str:
    """Return the start of `text` as a quoted, single-line string for an error message."""
    if len(text) > _MAX_EXCERPT_LENGTH:
        text = text[:_MAX_EXCERPT_LENGTH] + "..."
    return repr(text)


def escape_unprintable(text: str) -> str:
    """Escape the control characters in `text`, so that a file's content cannot control the terminal."""
    # U+3000 is the ideographic space of Chinese and Japanese names.
    return "".join(char if char.isprintable() or char == "\u3000" else ascii(char)[1:-1] for char in text)


def is_interruption(error: BaseException) -> bool:
    """Return whether `error` was caused by Ctrl-C, SIGTERM, or a requeue by submitit."""
    if isinstance(error, SystemExit):
        # submitit exits with -1 after a requeue, and Lightning converts KeyboardInterrupt to SystemExit.
        is_terminated = error.code in (SIGNAL_EXIT_OFFSET + signal.SIGTERM, -1)
        return is_terminated or isinstance(error.__context__, KeyboardInterrupt)
    return isinstance(error, KeyboardInterrupt)


def format_error(error: BaseException) -> str:
    """Return a one-line message for any exception. It includes the type of an unexpected one."""
    if is_interruption(error):
        return INTERRUPTED
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    first_line = str(error).strip().partition("\n")[0]
    if isinstance(error, InputError):
        return first_line
    return f"{type(error).__name__}: {first_line}".removesuffix(": ")
