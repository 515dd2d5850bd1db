import click

import converter
from converter.cli.arguments import flags, json_option
from converter.cli.output import show


@click.command("assemble", short_help="Join the finished parts of a job into its DEST.")
@click.argument("job", metavar="DIR")
@click.option("--overwrite", is_flag=True, help="Replace DEST if it exists.")
@json_option
@flags("quiet")
def command(job: str, overwrite: bool, as_json: bool, quiet: bool) -> None:
    """Join the parts of the job in DIR into its DEST, and free them.

    Missing, stale and damaged parts are refused by number. It is safe to interrupt and to repeat.
    """
    show(converter.assemble(job, overwrite=overwrite, quiet=quiet), as_json)
