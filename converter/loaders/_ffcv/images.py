"""From uint8 canvases to normalised NCHW tensors, which the caller may keep."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from converter.errors import UsageError
from converter.loaders._arguments import Arguments, channel_scaling
from converter.loaders._buffers import Buffers
from converter.loaders._ffcv.canvases import Bytes
from converter.loaders._ffcv.kernels import look_up

_DTYPES = ("float32", "float16", "bfloat16", "float64", "uint8")


class Normalizer:
    def __init__(self, arguments: Arguments, device: torch.device) -> None:
        self.dtype, self._device = _checked_dtype(arguments["dtype"]), device
        self._channels_last = bool(arguments["channels_last"])
        self._shift, self._divisor = map(torch.from_numpy, channel_scaling(arguments["normalize"]))
        if self.dtype == torch.uint8:
            if arguments["normalize"] is not None:
                raise UsageError("dtype=uint8 gives the pixels from 0 to 255. Leave out normalize, or dtype.")
            self._divisor = torch.ones(3, 1, 1)
        table = ((torch.arange(256.0) - self._shift[:, 0]) / self._divisor[:, 0]).to(self.dtype)
        # The kernel only moves the values, so it takes them as whole numbers. numba has no float16.
        self._table = table.view(torch.uint8).numpy().view(f"u{self.dtype.itemsize}")
        self._buffers = Buffers()

    def __call__(self, canvases: Bytes) -> torch.Tensor:
        canvases = np.ascontiguousarray(canvases)
        return self.on_cpu(canvases) if self._device.type == "cpu" else self.on_device(canvases)

    def on_cpu(self, canvases: Bytes) -> torch.Tensor:
        count, height, width, _ = canvases.shape
        memory = self._buffers.borrow(canvases.size * self.dtype.itemsize)
        output = memory.view(self._table.dtype).reshape(count, -1)
        look_up(canvases.reshape(count, -1), self._table, self._channels_last, output)
        images = torch.from_numpy(memory).view(self.dtype)
        if self._channels_last:
            return images.view(canvases.shape).permute(0, 3, 1, 2)
        return images.view(count, 3, height, width)

    def on_device(self, canvases: Bytes) -> torch.Tensor:
        """The bytes travel, which are a quarter of the floats. The copy blocks, so they can be reused."""
        pixels = torch.from_numpy(canvases).to(self._device).permute(0, 3, 1, 2)
        layout = torch.channels_last if self._channels_last else torch.contiguous_format
        images = pixels.to(torch.float32, memory_format=layout)
        return images.sub_(self._shift.to(self._device)).div_(self._divisor.to(self._device)).to(self.dtype)


def _checked_dtype(dtype: Any) -> torch.dtype:
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.") if dtype is not None else "float32"
    if name not in _DTYPES:
        raise UsageError(f"dtype cannot be {dtype!r}: choose from {', '.join(_DTYPES)}.")
    found: torch.dtype = getattr(torch, name)
    return found
