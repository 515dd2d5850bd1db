"""The compiled work on a batch of images: decoding, resizing and normalising, without the GIL.

numba keeps a compiled function until its own file changes. So touch this one after changing what it imports.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numba import prange

from converter.loaders._ffcv import native
from converter.loaders._ffcv.native import kernel
from converter.loaders._ffcv.vectors import blend_pixel
from converter.storage.formats.beton import JPEG_MODE

Array: TypeAlias = Any

IMAGE = np.dtype([(name, np.int64) for name in ("start", "size", "mode", "height", "width")])
"""A stored image, and where it lies in memory."""
CANVAS = np.dtype(
    [(name, np.int64) for name in ("start", "rows", "columns", "height", "width", "top", "left", "flipped")]
)
"""Where a canvas lies in the output and its size; then the scaled image's size and its corner there."""

_FEW_TAPS = 3
"""The pixels along an axis that one pixel covers, when it is shrunk by half at most."""
_RGB = 0
_BASELINE_FRAME, _SCAN, _END = 0xC0, 0xDA, 0xD9
# An empty sector covers one whole stretch, and a suspicious gap between two 0xFF this many.
_STRETCH, _STRETCHES_OF_A_GAP = 256, 13
# The starts of the libjpeg warnings after which the whole image has been decoded, as Pillow also does.
_HARMLESS = np.array([list(text) for text in (b"Invalid SOS", b"Warning: un", b"Unknown Ado")], "u1")
# This one goes on with the number of bytes that were left over. All else that is called corrupt is damage.
_LEFT_OVER = np.array([list(b"Corrupt JPEG data: %d" % digit) for digit in range(1, 10)], "u1")
# numba vectorises a loop only if its indices cannot be negative.
_unsigned: Any = np.uint64
# Its arithmetic on signed and unsigned 64-bit numbers together gives floats.
_signed: Any = np.int64


@kernel()
def _filter(source: int, step: int, scaled: int, offset: int, canvas: int, available: int) -> Any:
    """Along one axis, for each visible pixel: the first decoded pixel that it covers, and their weights.

    Shrinking averages the covered area, which is antialiased. Enlarging interpolates linearly.
    """
    pitch = source / (step * scaled)
    width = max(pitch, 1.0)
    taps = min(math.ceil(width) + 1, available)
    visible, cut = min(scaled, canvas), max(-offset, 0)
    firsts, weights = np.empty(visible, np.int64), np.zeros((visible, max(taps, _FEW_TAPS)), np.float32)
    for pixel in range(visible):
        start = (cut + pixel + 0.5) * pitch - width / 2
        start, end = max(start, 0.0), min(start + width, available)
        firsts[pixel] = first = min(int(start), available - taps)
        for tap in range(taps):
            covered = min(end, first + tap + 1.0) - max(start, first + tap)
            weights[pixel, tap] = max(covered, 0.0) / (end - start)
    return firsts, weights


@kernel()
def _blend_rows(pixels: Array, start: int, stride: int, weights: Array, blended: Array) -> None:
    # A row without weight may not exist, so the first stands in for it.
    first = pixels[start:]
    second = pixels[start + stride :] if weights[1] else first
    third = pixels[start + 2 * stride :] if weights[2] else first
    one, two, three = weights[0], weights[1], weights[2]
    for at in range(_unsigned(len(blended))):
        blended[at] = one * first[at] + two * second[at] + three * third[at]
    for tap in range(_FEW_TAPS, len(weights)):
        row, weight = pixels[start + tap * stride :], weights[tap]
        for at in range(_unsigned(len(blended) if weight else 0)):
            blended[at] += weight * row[at]


@kernel()
def _blend_columns(row: Array, firsts: Array, weights: Array, line: Array) -> None:
    # With a constant, the compiler unrolls the loop over the taps.
    if weights.shape[1] == _FEW_TAPS:
        for pixel in range(len(firsts)):
            blend_pixel(row, firsts[pixel], weights, pixel, _FEW_TAPS, line)
    else:
        for pixel in range(len(firsts)):
            blend_pixel(row, firsts[pixel], weights, pixel, weights.shape[1], line)


@kernel()
def _copy(source: Array, target: Array, count: int) -> None:
    """Far faster than numba's assignment of slices."""
    for at in range(_unsigned(count)):
        target[at] = source[at]


@kernel()
def _paint(pixels: Array, image: Array, step: int, canvas: Array, output: Array) -> None:
    """Resize RGB pixels, which are the first rows of an image at 1/`step`, and lay them on a canvas."""
    decoded_columns = -(-image.width // step)
    stride = 3 * decoded_columns
    ys, y_weights = _filter(image.height, step, canvas.height, canvas.top, canvas.rows, len(pixels) // stride)
    xs, x_weights = _filter(image.width, step, canvas.width, canvas.left, canvas.columns, decoded_columns)
    lines = output[canvas.start : canvas.start + 3 * canvas.rows * canvas.columns].reshape(canvas.rows, -1)
    if len(ys) < canvas.rows or len(xs) < canvas.columns:
        lines[:] = 0
    top, left, first_x = max(canvas.top, 0), max(canvas.left, 0), xs[0]
    if (canvas.height, canvas.width, canvas.flipped) == (image.height, image.width, 0):
        for y in range(len(ys)):
            source = pixels[(y - min(canvas.top, 0)) * stride - 3 * min(canvas.left, 0) :]
            _copy(source, lines[top + y, 3 * left :], 3 * len(xs))
        return
    span = xs[-1] - first_x + x_weights.shape[1]
    blended, line = np.zeros(3 * span + 1, np.float32), np.empty(3 * len(xs) + 1, np.uint8)
    existing = blended[: 3 * min(span, decoded_columns - first_x)]
    xs -= first_x
    if canvas.flipped:
        xs, x_weights, left = xs[::-1].copy(), x_weights[::-1].copy(), canvas.columns - left - len(xs)
    for y in range(len(ys)):
        _blend_rows(pixels, ys[y] * stride + 3 * first_x, stride, y_weights[y], existing)
        _blend_columns(blended, xs, x_weights, line)
        _copy(line, lines[top + y, 3 * left :], 3 * len(xs))


@kernel()
def _state_height(jpeg: Array, height: int) -> bool:
    """Write a smaller height into a baseline JPEG's header, so that decoding ends there."""
    position = 2
    while position + 6 < len(jpeg) and jpeg[position] == 0xFF and jpeg[position + 1] != _SCAN:
        if jpeg[position + 1] == _BASELINE_FRAME:
            jpeg[position + 5], jpeg[position + 6] = height >> 8, height & 0xFF
            return True
        position += 2 + 256 * _signed(jpeg[position + 2]) + _signed(jpeg[position + 3])
    return False


@kernel()
def _is_plain(jpeg: Array) -> bool:
    """Whether it is one scan in which `looks_damaged` would find nothing. In doubt it is not."""
    at, end = 2, len(jpeg) - 2
    is_scan = False
    while not is_scan and at + 3 < end and jpeg[at] == 0xFF:
        is_scan = jpeg[at + 1] == _SCAN
        at += 2 + 256 * _signed(jpeg[at + 2]) + _signed(jpeg[at + 3])
    if not is_scan or jpeg[end] != 0xFF or jpeg[end + 1] != _END:
        return False
    without_ff = 0
    for start in range(at, end, _STRETCH):
        stretch, following = jpeg[start : min(start + _STRETCH, end)], jpeg[start + 1 :]
        bits, ffs, markers = 0, 0, 0
        for place in range(_unsigned(len(stretch))):
            bits |= stretch[place]
            ffs |= stretch[place] == 0xFF
            markers |= (stretch[place] == 0xFF) & (following[place] != 0)
        without_ff = 0 if ffs else without_ff + 1
        if markers or not bits or without_ff >= _STRETCHES_OF_A_GAP:
            return False
    return True


@kernel(parallel=True)
def find_plain(memory: Array, starts: Array, sizes: Array, plain: Array) -> None:
    for row in prange(len(starts)):
        plain[row] = starts[row] >= 0 and _is_plain(memory[starts[row] : starts[row] + sizes[row]])


@kernel()
def _has_size(jpeg: Array, height: int, width: int) -> bool:
    handle, header = native.open_decompressor(), np.zeros(4, np.int32)
    at = _signed(header.ctypes.data)
    native.read_header(handle, jpeg.ctypes.data, len(jpeg), at, at + 4, at + 8, at + 12)
    native.close_decompressor(handle)
    return bool(header[0] == width and header[1] == height)


@kernel()
def _decompress(jpeg: Array, rows: int, columns: int, pixels: Array) -> bool:
    handle = native.open_decompressor()
    good = (
        native.decompress(handle, jpeg.ctypes.data, len(jpeg), pixels.ctypes.data, columns, 0, rows, _RGB, 0)
        == 0
    )
    if not good:
        message = native.last_message(handle)
        for start in _HARMLESS:
            good |= native.compare_text(message, start.ctypes.data, len(start)) == 0
        for start in _LEFT_OVER:
            good |= native.compare_text(message, start.ctypes.data, len(start)) == 0
    native.close_decompressor(handle)
    # numba frees an array after its last use, which taking its address is not meant to be.
    return bool(good and len(jpeg) and len(pixels))


@kernel()
def _decode(memory: Array, image: Array, canvases: Array, output: Array) -> bool:
    """Decode an image once, as small and as far down as its canvases allow, and paint them all."""
    height, width = image.height, image.width
    if min(image.start + 1, image.size, height, width) <= 0:
        return False
    stored = memory[image.start : image.start + image.size]
    if image.mode != JPEG_MODE:
        if image.size >= 3 * height * width:
            for canvas in canvases:
                _paint(stored[: 3 * height * width], image, 1, canvas, output)
        return bool(image.size >= 3 * height * width)
    if not _has_size(stored, height, width):
        return False
    # TurboJPEG takes the largest scale that fits, and for a few pixels that may not be ours.
    step, bottom = 8 if min(height, width) >= 64 else 1, 0.0
    for canvas in canvases:
        while step > 1 and (height < step * canvas.height or width < step * canvas.width):
            step //= 2
        bottom = max(bottom, (canvas.rows - canvas.top) / canvas.height)
    # The filter reaches a row further, and the colours of that row depend on two more.
    needed = math.ceil(bottom * height) + 4 * step
    jpeg = np.empty(len(stored), np.uint8)
    _copy(stored, jpeg, len(stored))
    rows = -(-(needed if needed < height and _state_height(jpeg, needed) else height) // step)
    columns = -(-width // step)
    pixels = np.empty(3 * rows * columns, np.uint8)
    if not _decompress(jpeg, rows, columns, pixels):
        return False
    for canvas in canvases:
        _paint(pixels, image, step, canvas, output)
    return True


@kernel(parallel=True)
def decode(memory: Array, images: Array, canvases: Array, output: Array, good: Array) -> None:
    """Paint each image's row of canvases. `good` tells which images could be decoded."""
    for row in prange(len(images)):
        good[row] = _decode(memory, images[row], canvases[row], output)


@kernel(parallel=True)
def look_up(pixels: Array, table: Array, channels_last: bool, output: Array) -> None:
    """Pass RGB bytes through a table for each channel. Both arrays have one flat row for each image."""
    one, two, three, count = _unsigned(1), _unsigned(2), _unsigned(3), _unsigned(pixels.shape[1] // 3)
    pixel_stride, channel_stride = (three, one) if channels_last else (one, count)
    for row in prange(len(pixels)):
        source, target = pixels[row], output[row]
        for pixel in range(count):
            at, to = three * pixel, pixel * pixel_stride
            target[to] = table[0, source[at]]
            target[to + channel_stride] = table[1, source[at + one]]
            target[to + two * channel_stride] = table[2, source[at + two]]
