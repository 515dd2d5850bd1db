import sys
from typing import Any

import click

import converter
from converter.cli.arguments import flags, json_option
from converter.cli.output import show
from converter.options import READING, SAMPLES, names_in

_EXAMPLES = """\b
Examples:
  converter verify train.beton
  converter verify downloaded.rec --deep
  converter verify 'train-{0..2}.rec'
  converter verify train.beton --source photos/
  converter verify xrays.beton --source xrays/ --labels xrays.csv
"""


@click.command("verify", epilog=_EXAMPLES, short_help="Check a dataset, and name its damaged samples.")
@click.argument("path")
@click.argument("more_paths", metavar="[PATH]...", nargs=-1)
@click.option("--deep", is_flag=True, help="Decode every image as well.")
@click.option(
    "--source", "sources", metavar="SOURCE", multiple=True, help="Compare with what it was made from."
)
@flags("workers")
@flags(*names_in(READING, SAMPLES))
@json_option
@flags("quiet")
def command(
    path: str, more_paths: tuple[str, ...], sources: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Check the structure and checksums of each PATH. The exit status is 1 if anything is wrong.

    Each shard of a set, and each file of a brace pattern, is checked as a single file is.

    With --source, the options that choose fields and samples apply to SOURCE. Those that PATH records need
    not be given again, which is all but --labels and sometimes --keys.
    """
    result = converter.verify([path, *more_paths], source=list(sources) or None, **options)
    show(result, as_json)
    sys.exit(0 if result.ok else 1)
