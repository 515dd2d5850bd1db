import os
from importlib import import_module
from typing import Any

import click

import converter
from converter.cli.arguments import GroupedCommand, flags, json_option, with_paths
from converter.cli.output import show
from converter.options import OPTIONS

_EXAMPLES = """\b
Examples:
  converter convert photos/ train.beton
  converter convert photos/ train.rec --min-side 256 --shuffle 0
  converter convert imagenet/ 'out/{split}.beton' --max-side 500
  converter convert captions/ train.beton --field image --field text=caption
  converter convert xrays/ train.beton --labels xrays.csv --size 600 --fit pad
  converter convert s3://bucket/photos train.beton --shard-size 10GB --engine slurm --cpus 8
  converter convert job.toml
"""


@click.command(
    "convert",
    cls=GroupedCommand,
    epilog=_EXAMPLES,
    short_help="Convert a dataset to .beton, .rec or another format.",
)
@click.argument("paths", metavar="SOURCE... DEST | JOB.toml", nargs=-1, required=True)
@flags(*OPTIONS)
@json_option
def command(paths: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Convert each SOURCE into DEST, whose suffix chooses the format.

    A SOURCE is a folder, zip or tar of images (class folders, COCO, VOC, YOLO and more), a .rec, a
    .beton, a table, a Hugging Face folder or hf://owner/name. {split} in DEST writes every split. DEST
    appears only when it is complete, and after an interruption the same command goes on where it stopped.
    """
    _import_numpy_without_threads()
    show(converter.convert(**with_paths(paths, options)), as_json)


def _import_numpy_without_threads() -> None:
    """Converting multiplies no matrices, and OpenBLAS would start a spinning thread for each core."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]
