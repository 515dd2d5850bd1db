"""Printing. Whatever came from a dataset is made harmless to a terminal on its way out."""

import json
import sys
from typing import Any, NoReturn

import click

from converter.errors import printable


def print_json(content: Any) -> None:
    click.echo(json.dumps(content), click.get_current_context().meta.get("stdout"))


def say(text: object = "", *, err: bool = False) -> None:
    click.echo("\n".join(map(printable, str(text).split("\n"))), err=err)


def warn(text: object) -> None:
    say(f"warning: {printable(text)}", err=True)


def show(result: Any, as_json: bool) -> None:
    """Print a result of the library, which has `to_json` and reads well as a string."""
    if as_json:
        print_json(result.to_json())
    else:
        say(result)


def fail(message: str, status: int) -> NoReturn:
    say(f"error: {message}", err=True)
    sys.exit(status)
