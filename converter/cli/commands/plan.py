from typing import Any

import click

import converter
from converter.cli.arguments import GroupedCommand, flags, json_option, with_paths
from converter.cli.output import show
from converter.options import PLAN_OPTIONS

_EXAMPLES = """\b
Examples:
  converter plan imagenet/ 'out/{split}.beton' --job job/ --parts 100 --max-side 500
  converter work job/ --part 0        # and 1 to 99, on any machines
  converter assemble job/
"""


@click.command(
    "plan", cls=GroupedCommand, epilog=_EXAMPLES, short_help="Cut a conversion into parts for many machines."
)
@click.argument("paths", metavar="SOURCE... DEST | JOB.toml", nargs=-1, required=True)
@flags(*PLAN_OPTIONS)
@json_option
def command(paths: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """List each SOURCE once, and write the job folder that `work` and `assemble` take.

    A repeated call keeps the finished parts, unless the source or an option has changed.
    """
    show(converter.plan(**with_paths(paths, options)), as_json)
