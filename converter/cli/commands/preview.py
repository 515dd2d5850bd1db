from typing import Any

import click

import converter
from converter.cli.arguments import flags
from converter.cli.output import say
from converter.errors import counted
from converter.options import FILTER_OPTIONS, READING, names_in

_EXAMPLES = """\b
Examples:
  converter preview train.beton train.html
  converter preview train.rec sheet.png --samples 24 --seed 1
"""


@click.command("preview", epilog=_EXAMPLES, short_help="Draw a sample of a dataset as a page or a picture.")
@click.argument("path")
@click.argument("out", metavar="OUT.png|OUT.html")
@click.option("--samples", metavar="N", type=int, default=60, help="How many to show. Default: 60.")
@click.option("--seed", metavar="SEED", type=int, help="Chooses the samples. Default: 0.")
@click.option("--overwrite", is_flag=True, help="Replace OUT even if it is not an earlier preview.")
@flags(*names_in(READING), *FILTER_OPTIONS)
def command(path: str, out: str, **options: Any) -> None:
    """Show images from PATH with their labels, captions, boxes and masks.

    The page is one self-contained file, with a filter by class and plots of class balance and image sizes.
    """
    shown = converter.preview(path, out, **options).keys
    say(f"Wrote {counted(len(shown), 'sample')} to {out}")
