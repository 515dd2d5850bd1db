import click

import converter
from converter.cli.arguments import json_option
from converter.cli.output import show

_EXAMPLES = """\b
Examples:
  converter doctor
  converter doctor ffcv --json
"""


@click.command("doctor", epilog=_EXAMPLES, short_help="Show which frameworks work, and how to fix them.")
@click.argument("frameworks", nargs=-1, metavar="[FRAMEWORK]...")
@json_option
@click.pass_context
def command(context: click.Context, frameworks: tuple[str, ...], as_json: bool) -> None:
    """Try ffcv, gluon, torch and tokenizers, and print the command that fixes each that fails.

    Converting needs none of them, so the exit status is 1 only if a FRAMEWORK that you name fails.
    """
    diagnosis = converter.doctor(frameworks)
    show(diagnosis, as_json)
    if frameworks and not diagnosis.ok:
        context.exit(1)
