"""Pixels as the bytes that a target stores."""

import struct

import numpy as np
from numpy.typing import NDArray

from converter.process.images.picture import Pixels, as_rgb, packed
from converter.schema.batches import Encoding, StoredImage
from converter.storage.formats.png import GREY, RGB, pack_png

_BMP_HEADER = struct.Struct("<2sI4xIIiiHH24x")
_FILTER_UP = 2
# Above this quality, halved colour resolution would be the main loss.
_BEST_SUBSAMPLED_QUALITY = 95


def encode(pixels: Pixels, encoding: Encoding, quality: int) -> StoredImage:
    pixels = packed(pixels)
    if encoding == "jpeg":
        return encode_jpeg(pixels, quality)
    if encoding == "png":
        data = _png(pixels)
    elif encoding == "bmp":
        data = _bmp(as_rgb(pixels))
    else:
        data = as_rgb(pixels).tobytes()
    return StoredImage(encoding, pixels.shape[1], pixels.shape[0], data)


def encode_jpeg(pixels: NDArray[np.uint8], quality: int) -> StoredImage:
    """`pixels` are contiguous, and grey, RGB or RGBX."""
    import simplejpeg

    if pixels.ndim == 2:
        data = simplejpeg.encode_jpeg(pixels.reshape(*pixels.shape, 1), quality, "GRAY", "Gray")
    else:
        subsampling = "420" if quality <= _BEST_SUBSAMPLED_QUALITY else "444"
        data = simplejpeg.encode_jpeg(pixels, quality, "RGB" if pixels.shape[2] == 3 else "RGBX", subsampling)
    return StoredImage("jpeg", pixels.shape[1], pixels.shape[0], data)


def _png(pixels: Pixels) -> bytes:
    import imagecodecs

    # One fixed filter and libdeflate: five times as fast as libpng or Pillow, for a few percent in size.
    rows = pixels.reshape(len(pixels), -1)
    filtered = np.empty((rows.shape[0], 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _FILTER_UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    stream = bytes(imagecodecs.deflate_encode(filtered.tobytes(), 1))
    return pack_png(pixels.shape[0], pixels.shape[1], GREY if pixels.ndim == 2 else RGB, stream)


def _bmp(pixels: Pixels) -> bytes:
    height, width = pixels.shape[:2]
    rows = np.zeros((height, (width * 3 + 3) // 4 * 4), np.uint8)
    for channel in range(3):
        rows[:, channel : width * 3 : 3] = pixels[::-1, :, 2 - channel]
    start = _BMP_HEADER.size
    return _BMP_HEADER.pack(b"BM", start + rows.size, start, 40, width, height, 1, 24) + rows.tobytes()
