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


def resize(decoded: Decoded, window: Window, size: Size, *, sharp: bool) -> Pixels:
    """`sharp` picks Lanczos, which takes half as long again as the cubic filter."""
    pixels, (height, width) = decoded
    kind = PixelType.U8 if pixels.ndim == 2 else PixelType.U8x3
    top, left = window.top * height, window.left * width
    box = CropBox(left, top, window.right * width - left, window.bottom * height - top)
    source = ImageData(pixels.shape[1], pixels.shape[0], kind, packed(pixels).tobytes())
    target = ImageData(size[1], size[0], kind)
    if not hasattr(_local, "resizer"):
        _local.resizer = Resizer()
    _local.resizer.resize(source, target, ResizeOptions(_LANCZOS if sharp else _CUBIC, crop_box=box))
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(size + pixels.shape[2:])
