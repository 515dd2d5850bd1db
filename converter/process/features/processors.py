"""Reading the preprocessing from the configuration of a Hugging Face image processor."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from converter.errors import UsageError
from converter.process.features.preprocessing import StandardPreprocessing
from converter.process.features.settings import FeatureSettings

CONFIG_FILE = "preprocessor_config.json"

# Processors known to do only the standard steps, and whether a bare number is the shorter side for them.
_PLAIN_PROCESSORS = {
    **dict.fromkeys(("Bit", "CLIP", "ConvNext", "MobileNetV1", "MobileNetV2"), True),
    **dict.fromkeys(("Beit", "Blip", "DeiT", "DINOv3ViT", "Siglip", "ViT"), False),
}
_CONVNEXT_STRETCHES_FROM = 384


def from_config(config: Mapping[str, Any]) -> StandardPreprocessing | None:
    """The standard steps that `config` describes, or None if it describes others."""
    try:
        return _read(config)
    except (KeyError, TypeError, ValueError, ZeroDivisionError, OverflowError):
        return None


def beside(model_file: Path, settings: FeatureSettings) -> StandardPreprocessing | None:
    """From a configuration beside an exported model, or above its `onnx` folder as on the Hub."""
    folder = model_file.absolute().parent
    places = [folder, folder.parent] if folder.name == "onnx" else [folder]
    path = next((place / CONFIG_FILE for place in places if (place / CONFIG_FILE).is_file()), None)
    if path is None or settings.preprocess:
        return None
    try:
        config = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"{path} is not a JSON object ({error}). Fix or remove it.") from None
    standard = from_config(config) if _family(config) in _PLAIN_PROCESSORS else None
    if standard is None and not (settings.input_size and settings.mean and settings.std):
        raise UsageError(
            f"{path} describes steps that converter cannot follow without the model's own code. Give "
            "--input-size, --mean and --std, or from Python a function as preprocess."
        )
    return standard and replace(standard, origin=CONFIG_FILE)


def _family(config: Mapping[str, Any]) -> str:
    name = config.get("image_processor_type") or config.get("feature_extractor_type")
    return re.sub("(ImageProcessor|FeatureExtractor).*", "", str(name))


def _read(config: Mapping[str, Any]) -> StandardPreprocessing | None:
    family, size = _family(config), config["size"]
    resize: int | tuple[int, int]
    if isinstance(size, int):
        resize = size if _PLAIN_PROCESSORS.get(family) else (size, size)
    elif size.keys() == {"shortest_edge"}:
        resize = int(size["shortest_edge"])
    else:
        resize = _pair(size)
    if family == "ConvNext" and isinstance(resize, int):
        crop = (resize, resize)
        share = config.get("crop_pct") or 224 / 256
        resize = int(resize / share) if resize < _CONVNEXT_STRETCHES_FROM else crop
    else:
        crop = _pair(config["crop_size"]) if config.get("do_center_crop") else _pair(size)
    height, width = _pair(resize)
    if not config.get("do_resize", True) or not (0 < crop[0] <= height and 0 < crop[1] <= width):
        return None
    normalised = config.get("do_normalize", True)
    mean = _three(config["image_mean"] if normalised else 0)
    std = _three(config["image_std"] if normalised else 1)
    scale = float(config.get("rescale_factor", 1 / 255)) if config.get("do_rescale", True) else 1.0
    resample = Image.Resampling(config["resample"]).name.lower()
    return StandardPreprocessing(resize, crop, resample, scale, mean, std, "the model's configuration")


def _pair(size: Any) -> tuple[int, int]:
    if isinstance(size, Mapping):
        size = (size["height"], size["width"])
    height, width = (size, size) if isinstance(size, int) else size
    return int(height), int(width)


def _three(values: Any) -> tuple[float, float, float]:
    red, green, blue = [values] * 3 if isinstance(values, (int, float)) else values
    return float(red), float(green), float(blue)
