"""From an image cell to the numbers that a model takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from converter.errors import SampleError
from converter.process.features.settings import FeatureSettings, Triple
from converter.process.images import decode_rgb
from converter.process.images.cells import open_picture
from converter.process.images.geometry import Geometry, Size, Window, stored_window, turn, turn_size
from converter.process.images.picture import Colour, DecodedPixels, Pixels, as_rgb
from converter.process.images.resize import resize as simd_resize

Floats: TypeAlias = NDArray[np.float32]

_DECODE_MARGIN = 3
"""JPEG's scaled decoding is a coarser filter than the model's, so it stops this far above the target.
With no margin, ResNet-50's vector of a photograph can fall to a cosine of 0.97."""


class Preprocessing(Protocol):
    def __call__(self, cell: Any, background: Colour) -> Floats:
        """One input, channels first. Raises SampleError."""

    def to_json(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class StandardPreprocessing:
    """Resize, cut the centre and normalise, which is what nearly every model asks for.

    The defaults are the usual evaluation on ImageNet.
    """

    resize: int | Size = 256
    """The shorter side, or both sides."""
    crop: Size = (224, 224)
    resample: str = "bilinear"
    scale: float = 1 / 255
    mean: Triple = (0.485, 0.456, 0.406)
    std: Triple = (0.229, 0.224, 0.225)
    origin: str = "ImageNet's convention"

    def with_size(self, size: Size, crop_share: float | None = None) -> StandardPreprocessing:
        """For another input size. The crop keeps its share of the picture unless one is given."""
        if isinstance(self.resize, int):
            return replace(
                self, resize=int(max(size) / (crop_share or max(self.crop) / self.resize)), crop=size
            )
        height, width = (
            int(new / (crop_share or old / whole))
            for new, old, whole in zip(size, self.crop, self.resize, strict=True)
        )
        return replace(self, resize=(height, width), crop=size)

    def overridden(self, settings: FeatureSettings) -> StandardPreprocessing:
        if not settings.overrides:
            return self
        resized = self
        if settings.input_size or settings.crop_share:
            resized = self.with_size(settings.input_size or self.crop, settings.crop_share)
        origin = f"{self.origin}, with {' and '.join(settings.overrides)}"
        return replace(resized, mean=settings.mean or self.mean, std=settings.std or self.std, origin=origin)

    def __call__(self, cell: Any, background: Colour) -> Floats:
        picture = open_picture(cell)
        geometry, orientation = self._geometry(picture.size), picture.orientation
        least = (geometry.scaled[0] * _DECODE_MARGIN, geometry.scaled[1] * _DECODE_MARGIN)
        decoded = picture.reduced(background, turn_size(least, orientation))
        window = stored_window(geometry.window, orientation)
        fitted = turn(self._resized(decoded, window, turn_size(self.crop, orientation)), orientation)
        gain, shift = self._line
        rows = as_rgb(fitted).reshape(self.crop[0], -1) * gain
        rows += shift
        return rows.reshape(*self.crop, 3).transpose(2, 0, 1)

    def _resized(self, decoded: DecodedPixels, window: Window, size: Size) -> Pixels:
        """With the model's own filter: by SIMD where there is one, and otherwise by Pillow."""
        if self.resample in ("bicubic", "lanczos"):
            return simd_resize(decoded, window, size, sharp=self.resample == "lanczos")
        (height, width), (top, left, bottom, right) = decoded.extent, window
        box = (left * width, top * height, right * width, bottom * height)
        resample = Image.Resampling[self.resample.upper()]
        return np.asarray(Image.fromarray(decoded.pixels).resize(size[::-1], resample, box))

    def _geometry(self, source: Size) -> Geometry:
        """Rounded as transformers does, since a shift of one pixel changes the vector."""
        if isinstance(self.resize, int):
            shorter = min(source)
            scaled = (int(self.resize * source[0] / shorter), int(self.resize * source[1] / shorter))
        else:
            scaled = self.resize
        offset = (-((scaled[0] - self.crop[0]) // 2), -((scaled[1] - self.crop[1]) // 2))
        return Geometry(source, scaled, self.crop, offset)

    @cached_property
    def _line(self) -> tuple[Floats, Floats]:
        """Factors and summands for a whole row, which NumPy applies far faster than three at a time."""
        std = np.array(self.std)
        gain, shift = np.tile([self.scale / std, -np.array(self.mean) / std], self.crop[1]).astype(np.float32)
        return gain, shift

    def to_json(self) -> dict[str, Any]:
        return {
            name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()
        }

    def __str__(self) -> str:
        resize = f"shorter side {self.resize}" if isinstance(self.resize, int) else _sides(self.resize)
        steps = [f"resize to {resize} ({self.resample})"]
        if self.resize != self.crop:
            steps.append(f"centre crop {_sides(self.crop)}")
        mean, std = (",".join(f"{value:.4g}" for value in triple) for triple in (self.mean, self.std))
        steps += [f"RGB in 0..{self.scale * 255:.4g}", f"mean {mean}", f"std {std}"]
        return f"{', '.join(steps)}; from {self.origin}"


@dataclass(frozen=True)
class CustomPreprocessing:
    """A function of the full-size, upright PIL image."""

    function: Callable[[Image.Image], Any]
    description: str
    config: dict[str, Any] | None = None

    def __call__(self, cell: Any, background: Colour) -> Floats:
        image = Image.fromarray(decode_rgb(cell, background=background))
        try:
            return as_floats(self.function(image))
        except Exception as error:
            raise SampleError(f"preprocessing failed ({type(error).__name__}: {error})") from error

    def to_json(self) -> dict[str, Any]:
        return {"origin": self.description} | ({"config": self.config} if self.config else {})

    def __str__(self) -> str:
        return self.description


def as_floats(values: Any) -> Floats:
    """A NumPy array of its own from a tensor of any framework, which may reuse the tensor's memory."""
    if hasattr(values, "asnumpy"):
        values = values.asnumpy()
    elif hasattr(values, "detach"):
        values = values.detach().float().cpu().numpy()
    return np.array(values, dtype=np.float32)


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def noise(height: int, width: int) -> NDArray[np.uint8]:
    """A picture to try things on. Any shift, filter or order of channels changes it."""
    coarse = np.random.RandomState(0).randint(0, 256, (height // 4, width // 4, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.NEAREST))


def _sides(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
