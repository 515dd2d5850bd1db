from typing import Any

import click

import converter
from converter.cli.arguments import flags, json_option, switch, together, valued
from converter.cli.output import show
from converter.options import OPTIONS, flag
from converter.process.features.settings import SETTINGS

_EXAMPLES = """\b
Examples:
  converter features photos/ photos.npy --model facebook/dinov2-small --l2
  converter features train.rec train.parquet --model model.onnx --float16
  converter features train.rec train.beton --model resnet50_v1 --keep-images
  converter features photos/ maps.npy --model microsoft/resnet-50 --layer encoder.stages.2 --pool max
  converter features photos/ latents.beton --model vae.onnx --mean 0.5 --std 0.5 --pool none
"""


def _model_flag(name: str) -> Any:
    kind, metavar, text = SETTINGS[name]
    if kind.flag_type is bool:
        return switch(flag(name), text)
    return valued(flag(name), metavar or "", text, kind.flag_type, required=name == "model")


@click.command("features", epilog=_EXAMPLES, short_help="Compute one vector for each image with a model.")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("dest")
@together(*(_model_flag(name) for name, setting in SETTINGS.items() if setting.metavar is not None))
@flags(*OPTIONS)
@json_option
def command(sources: tuple[str, ...], dest: str, as_json: bool, **options: Any) -> None:
    """Write one vector for each image of SOURCE to DEST: a .npy, .parquet, .beton or .rec.

    The model is a Hugging Face name or folder, an .onnx file, an exported Gluon model (NAME-symbol.json)
    or a name from Gluon's model zoo. Images are preprocessed as the model asks. Labels, captions and
    other fields are carried along.
    """
    show(converter.extract_features(list(sources), dest, **options), as_json)
