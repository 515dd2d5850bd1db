"""Operations on images: the decoders, BorderPad, and the step to float32 tensors."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from ffcv.fields.decoders import SimpleRGBImageDecoder
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.operation import Operation
from numpy.typing import NDArray

from converter.errors import UsageError
from converter.loaders._arguments import Normalize, Size, channel_scaling, checked_size
from converter.loaders._ffcv.kernels import decode, locate, locate_pixels, place, to_planes
from converter.loaders._ffcv.operation import BadSample, Epochal, shared_with_training, thin
from converter.prepare.images import Geometry, plan_geometry

_BYTE = np.dtype("u1")


@dataclass(frozen=True)
class Framing:
    """How images of any size come to lie on a canvas of one size."""

    size: tuple[int, int]
    fit: str
    crop_ratio: float = 1.0
    bounds: tuple[float, ...] = ()
    """For random crops: the least and most area, and the least and most width over height."""
    flip: float = 0.0
    seed: int = 0

    def row(self, height: int, width: int) -> tuple[int, ...]:
        """The fixed part of a placement."""
        rows, columns = self.size
        wider = (round(rows / self.crop_ratio), round(columns / self.crop_ratio))
        geometry = plan_geometry(height, width, size=wider, fit=self.fit)
        if wider == self.size:
            return (*geometry.scaled, *geometry.offset)
        height, width = geometry.scaled
        return height, width, -((height - rows) // 2), -((width - columns) // 2)

    def rules(self, cells: Any) -> tuple[Any, ...]:
        """What the kernel `place` needs for these images."""
        cells = cells[:0] if self.bounds else cells
        heights, widths = (np.maximum(cells[side], 1).astype(np.int64) for side in ("height", "width"))
        sizes = np.unique(heights << 16 | widths)
        table = np.array([self.row(*divmod(size, 1 << 16)) for size in sizes.tolist()], np.int64).reshape(
            -1, 4
        )
        return sizes, table, np.array(self.bounds, np.float64), *self.size, self.flip, self.seed


class FramingDecoder(Epochal, SimpleRGBImageDecoder):  # type: ignore[misc]
    """Decodes, resizes, crops or pads, and flips in one pass. It reserves memory for the canvases alone."""

    def __init__(self, framing: Framing, name: str = "") -> None:
        super().__init__()
        self._framing, self._name = framing, name
        self._ruled: Any = None

    def accept_globals(self, metadata: Any, memory_read: Any) -> None:
        super().accept_globals(metadata, memory_read)
        # FFCV calls this before every pass, with a new view of the same rows.
        if self._ruled is None or self._ruled.__array_interface__ != metadata.__array_interface__:
            self._ruled, self._rules = metadata, self._framing.rules(metadata)

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        shape = (*self._framing.size, 3)
        state = replace(previous_state, jit_mode=True, shape=shape, dtype=_BYTE)
        return state, (AllocationQuery(shape, _BYTE), self.epoch_buffer())

    def generate_code(self) -> Callable[..., Any]:
        sizes, table, bounds, rows, columns, flip, seed = self._rules
        name = self._name

        def decoder(indices: Any, memory: Any, cells: Any, storage: Any) -> Any:
            canvases, epoch = memory
            placements = place(
                indices, cells, (sizes, table, bounds, rows, columns, flip, seed), epoch.shape[-1]
            )
            damaged = decode(locate(indices, cells, storage), placements, canvases)
            if damaged >= 0:
                raise BadSample(indices[damaged], name)
            return canvases

        return thin(decoder)

    def geometries(self, indices: Any, epoch: int) -> list[tuple[Geometry, bool]]:
        """What happens to these samples' images in an epoch, and whether they are then mirrored."""
        cells = self.metadata[indices]
        placements = place(indices, self.metadata, self._rules, epoch).tolist()
        sources = zip(cells["height"].tolist(), cells["width"].tolist(), strict=True)
        return [
            (Geometry(source, (height, width), self._framing.size, (top, left)), bool(flipped))
            for source, (height, width, top, left, flipped) in zip(sources, placements, strict=True)
        ]


class PadDecoder(FramingDecoder):
    """A decoder that centres each image on a black canvas, shrinking one that is too large.

    It gives uint8 (batch, height, width, 3), as FFCV's own decoders do.
    """

    def __init__(self, size: Size) -> None:
        super().__init__(Framing(checked_size(size), "pad"))


class BorderPad(Operation):  # type: ignore[misc]
    """Centres decoded images on a black canvas, shrinking them if they are too large.

    It takes uint8 arrays, so it stands anywhere before NormalizeImage and ToTensor.
    """

    def __init__(self, size: Size) -> None:
        super().__init__()
        self._framing = Framing(checked_size(size), "pad")

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        if not previous_state.jit_mode or not _holds_pixels(previous_state):
            raise UsageError(
                "BorderPad takes uint8 images as the decoder gives them. "
                "Put it before NormalizeImage, ToTensor and any torch module."
            )
        height, width, _ = map(int, previous_state.shape)
        self._placement = np.array([*self._framing.row(height, width), 0], np.int64)
        shape = (*self._framing.size, 3)
        return replace(previous_state, shape=shape), AllocationQuery(shape, _BYTE)

    def generate_code(self) -> Callable[..., Any]:
        placement = self._placement

        def border_pad(images: Any, canvases: Any) -> Any:
            pixels = np.ascontiguousarray(images)
            placements = np.empty((len(pixels), len(placement)), np.int64)
            for row in range(len(pixels)):
                for part in range(len(placement)):
                    placements[row, part] = placement[part]
            decode(locate_pixels(pixels), placements, canvases)
            return canvases[: len(pixels)]  # The last use of `pixels`, which keeps them alive until here.

        return thin(border_pad)


class ToFloatImage(Operation):  # type: ignore[misc]
    """uint8 arrays to normalised float32 NCHW tensors, which the caller may keep."""

    def __init__(self, normalize: Normalize, device: torch.device) -> None:
        super().__init__()
        self._shift, self._divisor = channel_scaling(normalize)
        self._table = (np.arange(256, dtype=np.float32) - self._shift[:, 0]) / self._divisor[:, 0]
        self._device = device
        self._free: list[NDArray[np.float32]] = []

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        if not _holds_pixels(previous_state):
            raise UsageError(
                "FFCV operations in `operations` must give uint8 images. Leave out NormalizeImage, ToTensor, "
                "ToTorchImage and ToDevice, and use normalize= and device= instead."
            )
        height, width, _ = previous_state.shape
        changes = {"shape": (3, height, width), "dtype": torch.float32, "device": self._device}
        return replace(previous_state, jit_mode=False, **changes), None

    def generate_code(self) -> Callable[..., Any]:
        return self._on_cpu if self._device.type == "cpu" else self._on_device

    def _on_cpu(self, images: Any, _: Any) -> torch.Tensor:
        count, height, width, _ = images.shape
        planes = self._borrow(images.size).reshape(count, 3, -1)
        to_planes(np.ascontiguousarray(images).reshape(count, -1, 3), self._table, planes)
        return torch.from_numpy(planes.reshape(count, 3, height, width))

    def _on_device(self, images: Any, _: Any) -> torch.Tensor:
        """The bytes travel, which are a quarter of the floats."""
        pixels = torch.from_numpy(np.ascontiguousarray(images)).to(self._device).permute(0, 3, 1, 2)
        shift, divisor = (torch.from_numpy(part).to(self._device) for part in (self._shift, self._divisor))
        planes = pixels.to(torch.float32, memory_format=torch.contiguous_format)
        return shared_with_training(planes.sub_(shift).div_(divisor))

    def _borrow(self, size: int) -> NDArray[np.float32]:
        """Memory that is used again once nothing refers to it. New pages cost more than filling them."""
        try:
            store = self._free.pop()
        except IndexError:
            store = np.empty(size, np.float32)
        store = store if len(store) >= size else np.empty(size, np.float32)
        # Through a memoryview, so that every view of the loan refers to it and not to the store.
        loan = np.frombuffer(store.data, np.float32, size)
        weakref.finalize(loan, _give_back, self._free, store)
        return loan


def _give_back(free: list[NDArray[np.float32]], store: NDArray[np.float32]) -> None:
    if len(free) < 6:
        free.append(store)


def _holds_pixels(state: Any) -> bool:
    is_bytes = not isinstance(state.dtype, torch.dtype) and np.dtype(state.dtype) == _BYTE
    return is_bytes and len(state.shape) == 3 and state.shape[2] == 3
