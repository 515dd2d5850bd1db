from typing import Any

import click

import converter
from converter.cli.arguments import flags, json_option, switch, together, valued
from converter.cli.output import show
from converter.options import OPTIONS

_EXAMPLES = """\b
Examples:
  converter features photos/ photos.npy --model facebook/dinov2-small --l2
  converter features train.rec train.parquet --model model.onnx --float16
  converter features train.rec train.beton --model resnet50_v1 --keep-images
  converter features photos/ maps.npy --model microsoft/resnet-50 --layer encoder.stages.2 --pool max
"""

_model_options = together(
    valued("--model", "NAME_OR_PATH", "The pretrained model.", required=True),
    valued("--layer", "NAME", "An inner output; a wrong name lists them. Default: the pooled embedding."),
    valued("--pool", "auto|mean|max|cls|flatten", "How a map or a row of tokens becomes one vector."),
    switch("--l2", "Scale each vector to length 1."),
    switch("--float16", "Store the vectors as float16."),
    switch("--keep-images", "Store the images too. --size and the like apply to these."),
    valued("--batch-size", "N", "Images in each forward pass. Default: to suit the device.", int),
    valued("--device", "auto|cpu|cuda[:N]|mps", "Default: a GPU when there is one."),
    valued("--input-size", "HxW", "The size that the model sees. Default: its own."),
    valued("--crop-share", "P", "The share of the resized image that the centre crop keeps.", float),
    valued("--mean", "R,G,B", "Subtracted from the pixels. Default: the model's own."),
    valued("--std", "R,G,B", "Divides the pixels then. Default: the model's own."),
    valued("--weights", "FILE", "The .params file of a Gluon model."),
    switch("--trust-remote-code", "Run the code that comes with a Hugging Face model."),
    switch("--allow-pickle", "Load a Hugging Face model that has no safetensors."),
)


@click.command("features", epilog=_EXAMPLES, short_help="Compute one vector for each image with a model.")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("dest")
@_model_options
@flags(*OPTIONS)
@json_option
def command(sources: tuple[str, ...], dest: str, as_json: bool, **options: Any) -> None:
    """Write one vector for each image of SOURCE to DEST: a .npy, .parquet, .beton or .rec.

    The model is a Hugging Face name or folder, an .onnx file, an exported Gluon model (NAME-symbol.json)
    or a name from Gluon's model zoo. Images are preprocessed as the model asks. Labels, captions and
    other fields are carried along.
    """
    show(converter.extract_features(list(sources), dest, **options), as_json)
