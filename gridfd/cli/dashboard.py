"""`gridfd dashboard`."""

import signal
from argparse import Namespace

from gridfd.errors import escape_unprintable
from gridfd.report.dashboard import publish_dashboard


def main(options: Namespace) -> int:
    """Publish the wandb dashboard and print its URLs."""
    # Restore KeyboardInterrupt, so that wandb can stop its service process and delete its temporary files.
    if signal.getsignal(signal.SIGINT) is signal.SIG_DFL:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for name, url in publish_dashboard(options.entity, options.project).items():
        print(escape_unprintable(f"{name}: {url}"))
    return 0
