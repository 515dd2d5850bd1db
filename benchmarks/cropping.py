"""A user's own code, which every tool is given: a folder Dataset, and a crop and resize with Pillow."""

from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.inputs import jpegs_in

QUALITY = 90


def crop(image: Image.Image) -> Image.Image:
    """The central square, at 256 pixels."""
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    return image.crop((left, top, left + side, top + side)).resize((256, 256), Image.Resampling.BILINEAR)


class Folder:
    def __init__(self, folder: Path) -> None:
        self.paths = jpegs_in(folder)
        self.labels = {name: label for label, name in enumerate(sorted({p.parent.name for p in self.paths}))}

    def __len__(self) -> int:
        return len(self.paths)

    def label(self, index: int) -> int:
        return self.labels[self.paths[index].parent.name]

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return Image.open(self.paths[index]).convert("RGB"), self.label(index)


class Crops(Folder):
    def __getitem__(self, index: int) -> tuple[Any, int]:
        image, label = super().__getitem__(index)
        return crop(image), label
