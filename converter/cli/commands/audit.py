from typing import Any

import click

import converter
from converter.cli.arguments import flags, json_option
from converter.cli.output import show
from converter.options import FILTER_OPTIONS, READING, names_in

_EXAMPLES = """\b
Examples:
  converter audit train.beton val.beton
  converter audit imagenet/ --json > audit.json
  converter audit imagenet/ --exclude-list drop.txt
"""


@click.command("audit", epilog=_EXAMPLES, short_help="Find duplicates, leaks, outliers, mean and deviation.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--exclude-list", metavar="FILE", help="Write the keys to leave out, for convert --exclude-keys."
)
@flags(*names_in(READING), *FILTER_OPTIONS, "seed")
@flags("workers")
@json_option
@flags("quiet")
def command(paths: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Decode every sample, and report what to know before training.

    That is the mean and deviation of each channel, class counts, size outliers, text lengths, exact and
    near duplicates, images under several labels, and leaks between the PATHs or their splits.
    """
    show(converter.audit(*paths, **options), as_json)
