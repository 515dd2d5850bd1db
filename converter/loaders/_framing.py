"""The crop, padding and flip of each image. All loaders decide them here, and all annotations follow."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.loaders._arguments import RATIO, SCALE
from converter.loaders._random import CROP_DRAWS, DRAWS_PER_VIEW, FLIP_DRAW, Draws
from converter.process.images import Geometry, plan_geometry
from converter.process.images.geometry import Size
from converter.schema.batches import Indices


class Placement(NamedTuple):
    geometry: Geometry
    flipped: bool
    """Whether the canvas is then mirrored."""


@dataclass(frozen=True)
class Placements:
    """The parts of a `Geometry` as arrays, with a row of height and width for each image."""

    sources: Indices
    scaled: Indices
    canvases: Indices
    offsets: Indices
    flipped: NDArray[np.bool_]

    def __iter__(self) -> Iterator[Placement]:
        parts = (
            map(tuple, part.tolist()) for part in (self.sources, self.scaled, self.canvases, self.offsets)
        )
        return map(Placement, map(Geometry, *parts), self.flipped.tolist())

    def geometry(self) -> NDArray[np.float32]:
        """For each image: the x and y of its scale, of its offset, and of its stored size.

        A stored point comes to lie at `point * scale + offset`. A flip makes the scale of x negative.
        """
        scales, offsets = self.scaled / self.sources, self.offsets.astype(np.float64)
        scales[self.flipped, 1] *= -1
        offsets[self.flipped, 1] = (self.canvases - offsets)[self.flipped, 1]
        return np.stack([scales, offsets, self.sources], axis=1)[..., ::-1].astype(np.float32)


@dataclass(frozen=True)
class Framing:
    """How images of any size come to lie on a canvas."""

    size: Size | None
    """None gives each image a canvas of its own size."""
    fit: str
    crop_ratio: float = 1.0
    scale: tuple[float, float] = SCALE
    ratio: tuple[float, float] = RATIO
    flip: float = 0.0
    seed: int = 0
    view: int = 0
    """Each view of an image has random numbers of its own."""

    @property
    def is_random(self) -> bool:
        return self.fit == "random" or 0 < self.flip < 1

    @property
    def changes_nothing(self) -> bool:
        return self.size is None and self.fit != "random" and self.crop_ratio == 1 and not self.flip

    def place(self, sources: Indices, draws: Draws) -> Placements:
        """`sources` has the height and width of each image."""
        canvases = sources if self.size is None else np.broadcast_to(self.size, sources.shape)
        if self.fit == "random":
            corners, crops = self._random_crops(sources, self._uniform(draws, CROP_DRAWS))
            scaled = _rounded(sources * canvases / crops)
            offsets = -np.minimum(_rounded(corners * canvases / crops), scaled - canvases)
        else:
            sizes = map(tuple, sources.tolist())
            fixed = np.array([_centred(size, self.size or size, self.fit, self.crop_ratio) for size in sizes])
            scaled, offsets = fixed[:, :2], fixed[:, 2:]
        flipped = np.zeros(len(sources), bool)
        if self.flip:
            flipped = self._uniform(draws, FLIP_DRAW) < self.flip
        return Placements(sources, scaled, canvases, offsets, flipped)

    def _uniform(self, draws: Draws, choices: Any) -> NDArray[np.float64]:
        return draws.uniform(self.seed, choices + self.view * DRAWS_PER_VIEW)

    def _random_crops(self, sources: Indices, draws: NDArray[np.float64]) -> tuple[Indices, Indices]:
        """Corners and sizes, drawn as in torchvision: the first attempt that fits, or else the centre."""
        (least, most), (narrowest, widest) = self.scale, self.ratio
        areas = sources.prod(axis=1, keepdims=True) * (least + (most - least) * draws[..., 0])
        ratios = narrowest * (widest / narrowest) ** draws[..., 1]
        attempts = _rounded(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=2)))
        fits: Any = ((attempts > 0) & (attempts <= sources[:, None])).all(axis=2)
        first = np.arange(len(sources)), fits.argmax(axis=1)
        found = fits[first][:, None]

        largest = np.clip(_rounded(sources[:, ::-1] * [1 / narrowest, widest]), 1, sources)
        crops = np.where(found, attempts[first], largest)
        corners = np.where(found, (sources - crops + 1) * draws[first][:, 2:], (sources - crops) // 2)
        return corners.astype(np.int64), crops


def _rounded(values: NDArray[Any]) -> Indices:
    return np.asarray(np.rint(values), np.int64)


@lru_cache(maxsize=1 << 14)
def _centred(source: Size, canvas: Size, fit: str, crop_ratio: float) -> tuple[int, int, int, int]:
    """The scaled height and width of an image, and the row and column of its corner on the canvas."""
    if fit == "letterbox":
        factor = min(canvas[0] / source[0], canvas[1] / source[1])
        height, width = (max(int(side * factor + 0.5), 1) for side in source)
    else:
        wider = round(canvas[0] / crop_ratio), round(canvas[1] / crop_ratio)
        height, width = plan_geometry(*source, size=wider, fit=fit).scaled
    return height, width, int((canvas[0] - height) / 2), int((canvas[1] - width) / 2)
