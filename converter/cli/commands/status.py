import click

import converter
from converter.cli.arguments import json_option
from converter.cli.output import show


@click.command("status", short_help="Show how far a planned job has come.")
@click.argument("job", metavar="DIR")
@json_option
def command(job: str, as_json: bool) -> None:
    """Show which parts of the job in DIR are done, and why any have failed."""
    show(converter.status(job), as_json)
