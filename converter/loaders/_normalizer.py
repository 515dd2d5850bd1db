"""From uint8 canvases to normalised NCHW tensors, which the caller may keep."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from converter.errors import UsageError
from converter.loaders._arguments import Arguments, channel_scaling
from converter.loaders._pixels import to_planes
from converter.process.images.picture import Pixels, as_rgb, packed

Canvases: TypeAlias = Sequence[Pixels] | Pixels
"""The images of a batch, all of one size."""
Empty: TypeAlias = Callable[[tuple[int, ...], torch.dtype], torch.Tensor]

_DTYPES = ("float32", "float16", "bfloat16", "float64", "uint8")


class Normalizer:
    def __init__(self, arguments: Arguments, device: torch.device) -> None:
        self.dtype, self._device = _checked_dtype(arguments.dtype), device
        self.channels_last = bool(arguments.channels_last)
        self.shift, self.divisor = channel_scaling(arguments.normalize)
        if self.dtype == torch.uint8:
            if arguments.normalize is not None:
                raise UsageError("dtype=uint8 gives the pixels from 0 to 255. Leave out normalize, or dtype.")
            self.divisor = np.ones_like(self.divisor)

    def on_cpu(self, canvases: Canvases, empty: Empty) -> torch.Tensor:
        count, (height, width) = len(canvases), canvases[0].shape[:2]
        if self.channels_last:
            images = empty((count, height, width, 3), self.dtype).permute(0, 3, 1, 2)
        else:
            images = empty((count, 3, height, width), self.dtype)
        self.fill(canvases, images)
        return images

    def fill(self, canvases: Canvases, images: torch.Tensor) -> None:
        """One image at a time, which stays in the processor's cache."""
        is_direct = self.dtype == torch.float32 and not self.channels_last
        scratch = torch.empty(images.shape[1:], dtype=torch.float32, device="cpu")
        for pixels, image in zip(canvases, images, strict=True):
            to_planes(pixels, (image if is_direct else scratch).numpy(), self.shift, self.divisor)
            if not is_direct:
                image.copy_(scratch)

    def packed(self, canvases: Canvases, empty: Empty) -> torch.Tensor:
        """For `on_device`: the bytes travel, which are a quarter of the floats."""
        batch = empty((len(canvases), *canvases[0].shape[:2], 3), torch.uint8)
        np.stack([packed(as_rgb(pixels)) for pixels in canvases], out=batch.numpy())
        return batch

    def on_device(self, batch: torch.Tensor) -> torch.Tensor:
        """The copy blocks, so the bytes can be reused."""
        pixels = batch.to(self._device).permute(0, 3, 1, 2)
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        shift, divisor = (torch.from_numpy(each).to(self._device) for each in (self.shift, self.divisor))
        return pixels.to(torch.float32, memory_format=layout).sub_(shift).div_(divisor).to(self.dtype)


def _checked_dtype(dtype: Any) -> torch.dtype:
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.") if dtype is not None else "float32"
    if name not in _DTYPES:
        raise UsageError(f"dtype cannot be {dtype!r}: choose from {', '.join(_DTYPES)}.")
    found: torch.dtype = getattr(torch, name)
    return found
