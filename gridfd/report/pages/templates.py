"""Rendering of the HTML pages. They are self-contained, run no script, and escape all inserted text."""

from typing import Any

lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from gridfd.errors import escape_unprintable


def _escape_string(value: Any) -> Any:
    # Markup is a subclass of str, and must pass unchanged.
    return escape_unprintable(value) if type(value) is str else value


def get_page_header(command: str) -> str:
    """Return the first lines of a command's page, which identify a file that it may overwrite."""
    return f"<!DOCTYPE html>\n<!-- gridfd {command} -->"


def render_page(command: str, **values: Any) -> str:
    """Render the page of a command.

    Args:
        command: the command, whose template is `<command>.html` in this package.
        **values: the template's variables.
    """
    environment = Environment(
        loader=PackageLoader("gridfd.report", "pages"),
        autoescape=True,
        finalize=_escape_string,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    body = environment.get_template(f"{command}.html").render(values)
    return f"{get_page_header(command)}\n{body}"
