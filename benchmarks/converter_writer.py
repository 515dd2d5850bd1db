"""A user's program that gives its own code to `converter.convert`. Prints that call's seconds alone."""

import argparse
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.cropping import QUALITY, Crops, crop
from converter import convert

_AS_JPEG = {"image_format": "jpeg", "quality": QUALITY}


def crop_sample(sample: Mapping[str, Any]) -> dict[str, Any]:
    return {**sample, "image": crop(Image.fromarray(sample["image"]))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("dest")
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--job", required=True, choices=["dataset", "parallel", "map", "field", "copy"])
    arguments = parser.parse_args()
    options = {
        "dataset": _AS_JPEG,
        "parallel": _AS_JPEG | {"parallel": True},
        "map": _AS_JPEG | {"map": crop_sample},
        "field": {"map": lambda sample: {**sample, "x": 1}},
        "copy": {},
    }[arguments.job]
    source = Crops(arguments.source) if arguments.job in ("dataset", "parallel") else arguments.source
    started = time.perf_counter()
    convert(source, arguments.dest, workers=arguments.workers, quiet=True, **options)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
