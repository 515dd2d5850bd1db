"""From stored images and their placements to uint8 canvases, by the compiled kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.loaders._ffcv import kernels
from converter.loaders._ffcv.stored import DAMAGE_REMEDY, Storage, allocated_sizes, flat_memory, locate
from converter.loaders._framing import Placements
from converter.storage.formats.beton import RAW_MODE

Bytes = NDArray[np.uint8]


class Undecodable(SampleError):
    def __init__(self, row: int) -> None:
        super().__init__("the stored image cannot be decoded", DAMAGE_REMEDY)
        self.row = row


def canvas_bytes(views: Sequence[Placements]) -> int:
    return sum(3 * int(view.canvases.prod(axis=1).sum()) for view in views)


def decode_stored(storage: Storage, cells: Any, views: Sequence[Placements], output: Bytes) -> list[Bytes]:
    """For each view, (batch, height, width, 3) in the flat `output`."""
    images = np.empty(len(cells), kernels.IMAGE)
    images["size"] = allocated_sizes(storage, cells["data_ptr"])
    images["start"] = locate(storage, cells["data_ptr"], images["size"])
    for name in ("mode", "height", "width"):
        images[name] = cells[name]
    return _paint(flat_memory(storage), images, views, output)


def place_decoded(pixels: Bytes, placements: Placements, output: Bytes) -> None:
    """The same for a batch of decoded images."""
    images = np.empty(len(pixels), kernels.IMAGE)
    images[:] = (0, pixels[0].size, RAW_MODE, *pixels.shape[1:3])
    images["start"] = np.arange(len(pixels)) * pixels[0].size
    _paint(flat_memory((pixels,)), images, [placements], output)


def _paint(memory: Bytes, images: Any, views: Sequence[Placements], output: Bytes) -> list[Bytes]:
    canvases, batches, start = np.empty((len(images), len(views)), kernels.CANVAS), [], 0
    for column, view in zip(canvases.T, views, strict=True):
        rows, columns = view.canvases[0].tolist()
        size = 3 * rows * columns
        column["start"] = start + size * np.arange(len(images))
        column["rows"], column["columns"], column["flipped"] = rows, columns, view.flipped
        (column["height"], column["width"]), (column["top"], column["left"]) = view.scaled.T, view.offsets.T
        batches.append(output[start : start + size * len(images)].reshape(len(images), rows, columns, 3))
        start += size * len(images)
    good = np.empty(len(images), bool)
    # Images differ in cost, so threads take them one by one.
    with numba.parallel_chunksize(1):
        kernels.decode(memory, images, canvases, output, good)
    if not good.all():
        raise Undecodable(int(good.argmin()))
    return batches
