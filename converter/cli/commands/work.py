import click

import converter
from converter.cli.arguments import flags, json_option
from converter.cli.output import show


@click.command("work", short_help="Do one part of a planned job.")
@click.argument("job", metavar="DIR")
@click.option("--part", metavar="I", type=int, help="From 0. Default: the index of this task in its array.")
@click.option("--workers", metavar="N", type=int, help="Default: as planned, or the CPUs that this may use.")
@json_option
@flags("quiet")
def command(job: str, part: int | None, workers: int | None, as_json: bool, quiet: bool) -> None:
    """Do one part of the job in DIR, going on where an earlier attempt stopped.

    Without --part it reads SLURM_ARRAY_TASK_ID, JOB_COMPLETION_INDEX (Kubernetes) or
    AWS_BATCH_JOB_ARRAY_INDEX.
    """
    show(converter.work(job, part, workers=workers, quiet=quiet), as_json)
