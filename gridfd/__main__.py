"""`python -m gridfd`, equivalent to the `gridfd` command."""

from gridfd.cli import run

run()
