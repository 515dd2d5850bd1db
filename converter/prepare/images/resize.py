"""Antialiased resizing with SIMD convolutions."""

import threading

import numpy as np
from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer

from converter.prepare.images.geometry import Size, Window
from converter.prepare.images.picture import Decoded, Pixels, packed

# A resizer holds scratch memory, so each thread has its own.
_local = threading.local()
_LANCZOS = ResizeAlg.convolution(FilterType.lanczos3)
_CUBIC = ResizeAlg.convolution(FilterType.catmull_rom)


def resize(decoded: Decoded, window: Window, size: Size, *, sharp: bool, trim: bool = False) -> Pixels:
    """`sharp` picks Lanczos, which takes half as long again as the cubic filter.

    `trim` copies only the pixels near the window. That can round differently, so conversions do without.
    """
    pixels, (height, width) = decoded
    kind = PixelType.U8 if pixels.ndim == 2 else PixelType.U8x3
    top, left = window.top * height, window.left * width
    rows, columns = window.bottom * height - top, window.right * width - left
    if trim:
        near_rows, near_columns = _reach(top, rows, size[0]), _reach(left, columns, size[1])
        pixels, top, left = pixels[near_rows, near_columns], top - near_rows.start, left - near_columns.start
        rows, columns = min(rows, pixels.shape[0] - top), min(columns, pixels.shape[1] - left)
    box = CropBox(left, top, columns, rows)
    source = ImageData(pixels.shape[1], pixels.shape[0], kind, _bytes_of(pixels))
    target = ImageData(size[1], size[0], kind)
    if not hasattr(_local, "resizer"):
        _local.resizer = Resizer()
    _local.resizer.resize(source, target, ResizeOptions(_LANCZOS if sharp else _CUBIC, crop_box=box))
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(size + pixels.shape[2:])


def _reach(start: float, length: float, resized: int) -> slice:
    """Along one axis, the pixels that the filters read."""
    margin = 3 * max(length / resized, 1) + 1
    return slice(max(int(start - margin), 0), int(start + length + margin) + 1)


def _bytes_of(pixels: Pixels) -> bytes:
    # `packed` would copy a part of the columns once more.
    return (pixels if pixels.strides[1:] == (3, 1) else packed(pixels)).tobytes()
