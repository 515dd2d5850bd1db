from typing import Any

import click

import converter
from converter.cli.arguments import flags, json_option
from converter.cli.output import show
from converter.options import FILTER_OPTIONS, READING, names_in

_EXAMPLES = """\b
Examples:
  converter inspect train.beton
  converter inspect imagenet/ --split val
  converter inspect xrays/ --labels xrays.csv --json
"""


@click.command("inspect", epilog=_EXAMPLES, short_help="Show what a dataset holds, and how to load it.")
@click.argument("path")
@flags(*names_in(READING), *FILTER_OPTIONS, "seed")
@json_option
def command(path: str, as_json: bool, **options: Any) -> None:
    """Show the fields, counts, classes and image sizes of PATH, and the code that loads it.

    PATH is anything that convert reads. Only a few of its samples are read.
    """
    show(converter.inspect(path, **options), as_json)
