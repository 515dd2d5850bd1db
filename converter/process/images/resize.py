"""Antialiased resizing with SIMD convolutions."""

import threading

import numpy as np

from converter.process.images.geometry import Size, Window
from converter.process.images.picture import DecodedPixels, Pixels, packed

try:
    import cykooz_resizer as simd
except ModuleNotFoundError:
    simd = None

# A resizer holds scratch memory, so each thread has its own.
_local = threading.local()
_NUDGE = 1e-5
"""In pixels: too little to see, and far more than a float's error."""


def resize(decoded: DecodedPixels, window: Window, size: Size, *, sharp: bool, trim: bool = False) -> Pixels:
    """`sharp` picks Lanczos, which takes half as long again as the cubic filter.

    `trim` copies only the pixels near the window. That can round differently, so conversions do without.
    """
    pixels, (height, width) = decoded
    top, left = window.top * height, window.left * width
    rows, columns = window.bottom * height - top, window.right * width - left
    if trim:
        near_rows, near_columns = _reach(top, rows, size[0]), _reach(left, columns, size[1])
        pixels, top, left = pixels[near_rows, near_columns], top - near_rows.start, left - near_columns.start
        rows, columns = min(rows, pixels.shape[0] - top), min(columns, pixels.shape[1] - left)
    if simd is None:
        return _with_pillow(pixels, (left, top, left + columns, top + rows), size, sharp)
    if not sharp and _ends_on_a_zero(left, columns, size[1], pixels.shape[1]):
        left, columns = left + _NUDGE, columns - 2 * _NUDGE
    kind = simd.PixelType.U8 if pixels.ndim == 2 else simd.PixelType.U8x3
    source = simd.ImageData(pixels.shape[1], pixels.shape[0], kind, _bytes_of(pixels))
    target = simd.ImageData(size[1], size[0], kind)
    if not hasattr(_local, "resizer"):
        _local.resizer = simd.Resizer()
    method = simd.ResizeAlg.convolution(simd.FilterType.lanczos3 if sharp else simd.FilterType.catmull_rom)
    box = simd.CropBox(left, top, columns, rows)
    _local.resizer.resize(source, target, simd.ResizeOptions(method, crop_box=box))
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(size + pixels.shape[2:])


def _with_pillow(pixels: Pixels, box: tuple[float, float, float, float], size: Size, sharp: bool) -> Pixels:
    """The same filters, for machines for which cykooz.resizer has no wheel."""
    from PIL import Image

    method = Image.Resampling.LANCZOS if sharp else Image.Resampling.BICUBIC
    return np.asarray(Image.fromarray(pixels).resize((size[1], size[0]), method, box))


def _ends_on_a_zero(left: float, columns: float, resized: int, width: int) -> bool:
    """Whether the outermost column that the first or last new pixel reads has a cubic weight of exactly 0.

    cykooz.resizer then leaves that column out of its scratch image, although the next pixel needs it. It
    crashes on the left, and gives wrong pixels on the right.
    """
    step = columns / resized
    if step == 1 and left % 1 == 0:
        return False  # The columns are only copied.
    for margin in (left, width - left - columns):
        zero = margin + step / 2 - 0.5 - max(step, 1)
        column = round(zero)
        if abs(zero - column) < 1e-7 and (column == 0 or (column > 0 and step < 1 + 1e-7)):
            return True
    return False


def _reach(start: float, length: float, resized: int) -> slice:
    """Along one axis, the pixels that the filters read."""
    margin = 3 * max(length / resized, 1) + 1
    return slice(max(int(start - margin), 0), int(start + length + margin) + 1)


def _bytes_of(pixels: Pixels) -> bytes:
    # `packed` would copy a part of the columns once more.
    return (pixels if pixels.strides[1:] == (3, 1) else packed(pixels)).tobytes()
