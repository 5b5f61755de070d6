"""`gridfd adapt`."""

from argparse import Namespace

from gridfd.api.adaptation import adapt
from gridfd.cli.arguments import LOG_OPTIONS
from gridfd.cli.console import format_command, print_warning
from gridfd.errors import escape_unprintable


def main(options: Namespace) -> int:
    """Write the adapted model, print its accuracy, and return 1 if any labelled file was skipped."""
    keywords = {name: getattr(options, name) for name in ("model", "encoding", "topology", *LOG_OPTIONS)}
    result = adapt(options.labels, options.output, on_warning=print_warning, **keywords)
    if options.topology:
        print(f"{len(result.correct_before)} labelled log(s)")
        command = format_command("locate", "LOG", "--topology", options.topology, "--model", options.output)
    else:
        print(f"{len(result.correct_before)} labelled record(s) of {result.event_count} event(s)")
        command = format_command("diagnose", "PATH", "--model", options.output)
    print(f"Accuracy before adapting: {_format_accuracy(result.correct_before)}")
    if result.correct_after is None:
        print("Accuracy after adapting: unknown; cross-validation requires at least two events")
    else:
        print(f"Accuracy after adapting:  {_format_accuracy(result.correct_after)}, {result.validation}")
        if sum(result.correct_after) < sum(result.correct_before):
            print("Adapting reduced the accuracy. Check the labels before you use this model.")
    print(f"Wrote {escape_unprintable(str(options.output))}; use it with {command}")
    return int(bool(result.errors))


def _format_accuracy(is_correct: list[bool]) -> str:
    return f"{sum(is_correct) / len(is_correct):.1%} ({sum(is_correct)} of {len(is_correct)})"
