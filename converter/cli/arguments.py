"""Flags that several commands share. Each passes the keyword of its name; `Options.parse` checks it."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

import converter

Command = TypeVar("Command", bound=Callable[..., Any])


def valued(names: str, metavar: str, text: str, kind: type = str, **more: Any) -> Any:
    return click.option(*names.split(), metavar=metavar, type=kind, help=text, **more)


def switch(names: str, text: str) -> Any:
    return click.option(*names.split(), is_flag=True, help=text)


def together(*options: Any) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _can_skip(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    context.meta["can_skip"] = True
    return value


def with_paths(paths: tuple[str, ...], flags: dict[str, Any]) -> dict[str, Any]:
    """The keywords for SOURCE... DEST, or for a job file, whose options the flags override."""
    if len(paths) > 1:
        return {"source": list(paths[:-1]), "dest": paths[-1], **flags}
    if not paths[0].lower().endswith(".toml"):
        raise click.UsageError("Missing argument 'DEST'.")
    given = {name: value for name, value in flags.items() if value is not False and value not in (None, ())}
    return converter.read_job_file(paths[0]) | given


json_option = together(switch("--json as_json", "Print one JSON object on standard output."))
quiet_option = together(switch("--quiet -q", "Show no progress."))

read_options = together(
    valued("--from from_", "FORMAT", "The source's format. Default: detected by content."),
    valued("--split", "NAME", "The split to read."),
    valued("--config", "NAME", "The configuration of a Hugging Face dataset."),
    valued("--labels", "TABLE", "A CSV, TSV, JSON Lines, Parquet or .lst table for the images in SOURCE."),
    switch("--allow-outside-paths", "Let a dataset's paths reach outside its folder."),
    valued("--field fields", "NAME=COLUMN[:TYPE]", "Choose, order, rename and retype fields.", multiple=True),
    switch("--no-labels", "Read no label."),
    valued("--classes", "FILE|numeric", "The class list, from a text file or dataset; or folders' numbers."),
)

sample_options = together(
    valued("--constant constants", "NAME=VALUE", "Add a constant field.", multiple=True),
    valued("--source-field", "NAME", "Add a field with the position of each sample's SOURCE."),
    valued("--fill", "NAME=VALUE", "The value that stands in for a field's nulls.", multiple=True),
    valued("--keep-class keep_classes", "NAME", "Keep only the classes named.", multiple=True),
    valued("--keys", "FILE", "Keep only the samples whose keys are listed."),
    switch("--drop-duplicates", "Keep the first of identical samples."),
    valued("--val-share", "P", "Split by class into train and val; put {split} in DEST.", float),
    valued("--shuffle", "SEED", "Store the samples in a seeded random order.", int),
    valued("--limit", "N", "Keep the first N samples of that order.", int),
    valued("--seed", "SEED", "For --val-share and --jpeg-share. Default: 0.", int),
)

prepare_options = together(
    valued("--max-side", "N", "Shrink so that the longer side is N. Never enlarges.", int),
    valued("--min-side", "N", "Shrink so that the shorter side is N. Never enlarges.", int),
    valued("--size", "HxW", "One fixed size; 224 is square."),
    valued("--fit", "crop|pad|stretch", "How an image reaches --size. Default: crop."),
    valued("--image-format", "auto|jpeg|png|raw", "auto keeps JPEGs that fit, and lossless images lossless."),
    valued("--quality", "Q", "Of the JPEGs that are encoded. Default: 90.", int),
    switch("--reencode", "Recompress even the JPEGs that fit."),
    valued("--jpeg-share", "P", "Store this share as JPEG, and the rest uncompressed.", float),
    valued("--background", "COLOUR", "What shows through transparency. Default: white."),
    valued("--check", "structure|decode", "How far a copied JPEG is checked. Default: structure."),
    valued("--tokenizer", "NAME_OR_PATH", "Store F_ids and F_len beside each text field F."),
    valued("--max-tokens", "N", "The length of F_ids.", int),
)

job_options = together(
    valued("--job", "DIR", "The job folder, which all machines can reach. Default: hidden, beside DEST."),
    valued("--parts", "N", "How many parts the job has. Default: by the size of the source.", int),
)

engine_options = together(
    valued("--engine", "local|slurm|dask", "Where the parts run. Default: local."),
    valued("--scheduler", "ADDRESS", "Dask: the scheduler."),
    valued("--partition", "NAME", "Slurm: the partition."),
    valued("--account", "NAME", "Slurm: the account."),
    valued("--time", "LIMIT", "Slurm: the time limit of each task."),
    valued("--memory", "SIZE", "Slurm: the memory of each task."),
    valued("--cpus", "N", "Slurm: the CPUs of each task.", int),
    valued("--sbatch", "FLAGS", "Slurm: further flags for sbatch.", multiple=True),
    switch("--detach", "Slurm: submit, and do not wait."),
)

output_options = together(
    valued("--to", "FORMAT", "The target's format. Default: by the suffix of DEST."),
    valued("--shard-size", "N|SIZE", "Make DEST a folder of shards of N samples, or of about 10GB, say."),
    valued("--on-error", "stop|skip", "skip lists bad samples in DEST.rejects.jsonl.", callback=_can_skip),
    valued("--workers", "N", "Default: the CPUs that this process may use.", int),
    switch("--overwrite", "Replace DEST if it exists."),
)

run_options = together(
    output_options,
    switch("--dry-run", "Show the fields, warnings, size and time. Write nothing."),
    engine_options,
    job_options,
)

plan_options = together(read_options, sample_options, prepare_options, output_options, job_options)
convert_options = together(read_options, sample_options, prepare_options, run_options)
