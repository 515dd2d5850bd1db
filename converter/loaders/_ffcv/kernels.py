"""The compiled work on a batch: finding, placing, decoding and scaling images.

A placement is a Geometry as a row of numbers: scaled height and width, the row and column of the
picture's corner on the canvas, and whether the canvas is then mirrored.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numba import prange

from converter.formats.beton import JPEG_MODE
from converter.loaders._ffcv import native
from converter.loaders._ffcv.native import kernel

Array: TypeAlias = Any

FLIP_DRAW, BLANK_DRAW, _CROP_DRAWS = 0, 1, 2
_RGB = 0
# In numba, arithmetic that mixes signed and unsigned 64-bit numbers gives floats.
_whole: Any = np.int64
# The starts of the libjpeg warnings after which the whole image has been decoded, as Pillow also does.
_HARMLESS = np.array(
    [list(text) for text in (b"Corrupt JPE", b"Invalid SOS", b"Warning: un", b"Unknown Ado")], "u1"
)


@kernel()
def uniform(seed: int, epoch: int, index: int, draw: int) -> float:
    """A number in [0, 1) that depends on its arguments alone, not on threads or batches (SplitMix64)."""
    state = np.uint64(0)
    for part in (seed, epoch, index, draw):
        state += np.uint64(part) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return float(state >> np.uint64(11)) / 2.0**53


@kernel()
def _random_box(height: int, width: int, bounds: Array, seed: int, epoch: int, index: int) -> Any:
    """Top, left, rows and columns, drawn as in torchvision. `bounds` holds the ranges of area and ratio."""
    least, most, narrowest, widest = bounds[0], bounds[1], bounds[2], bounds[3]
    for draw in range(_CROP_DRAWS, _CROP_DRAWS + 40, 4):
        area = height * width * (least + (most - least) * uniform(seed, epoch, index, draw))
        ratio = narrowest * (widest / narrowest) ** uniform(seed, epoch, index, draw + 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            top = int((height - rows + 1) * uniform(seed, epoch, index, draw + 2))
            left = int((width - columns + 1) * uniform(seed, epoch, index, draw + 3))
            return top, left, rows, columns
    rows, columns = min(height, max(round(width / narrowest), 1)), min(width, max(round(height * widest), 1))
    return (height - rows) // 2, (width - columns) // 2, rows, columns


@kernel()
def place(indices: Array, cells: Array, rules: Any, epoch: int) -> Array:
    """Each sample's placement: a random crop if there are `bounds`, else the table's row for its size."""
    sizes, table, bounds, rows, columns, flip, seed = rules
    placements = np.zeros((len(indices), 5), np.int64)
    for row in range(len(indices)):
        index = _whole(indices[row])
        height, width = max(_whole(cells[index]["height"]), 1), max(_whole(cells[index]["width"]), 1)
        placement = placements[row]
        if len(bounds):
            top, left, box_rows, box_columns = _random_box(height, width, bounds, seed, epoch, index)
            placement[0], placement[1] = round(height * rows / box_rows), round(width * columns / box_columns)
            placement[2] = -min(round(top * rows / box_rows), placement[0] - rows)
            placement[3] = -min(round(left * columns / box_columns), placement[1] - columns)
        else:
            found = _first_at_least(sizes, height << 16 | width)
            for part in range(4):
                placement[part] = table[found, part]
        placement[4] = uniform(seed, epoch, index, FLIP_DRAW) < flip
    return placements


@kernel()
def _first_at_least(ordered: Array, value: Any) -> int:
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if _whole(ordered[middle]) < value else (low, middle)
    return low


@kernel()
def locate(indices: Array, cells: Array, storage: Any) -> Array:
    """Address, bytes, mode, height and width of each image. Bytes are 0 if it lies outside the storage.

    `storage` is FFCV's: the mapped file or the loaded pages, pointers, sizes, and with pages their slots.
    """
    memory, pointers, sizes, slots = storage[0], storage[1], storage[2], storage[-1]
    page = memory.shape[-1]
    images = np.zeros((len(indices), 5), np.int64)
    for row in range(len(indices)):
        cell = cells[indices[row]]
        pointer = start = _whole(cell["data_ptr"])
        size, found = 0, _first_at_least(pointers, pointer)
        # FFCV's writer gives an empty value the pointer of the next one.
        while found < len(pointers) and _whole(pointers[found]) == pointer:
            size, found = max(size, _whole(sizes[found])), found + 1
        if memory.ndim == 2:
            loaded = 0 <= pointer // page < len(slots) and pointer % page + size <= page
            start = _whole(slots[pointer // page]) * page + pointer % page if loaded else _whole(-1)
        image = images[row]
        image[0] = _whole(memory.ctypes.data) + start
        image[1] = size if 0 <= start <= memory.size - size else 0
        image[2], image[3], image[4] = cell["mode"], cell["height"], cell["width"]
    return images


@kernel()
def _cover(scaled: int, offset: int, canvas: int, source: int, step: int) -> Any:
    """Along one axis of a picture decoded at 1/`step`: the whole pixels that cover its visible part,
    their length once resized, how much of that comes before the visible part, and that part's length.
    """
    cut, visible = max(-offset, 0), min(scaled, canvas)
    first = cut * source // (scaled * step)
    last = -(-(cut + visible) * source // (scaled * step))
    start = min(round(first * step * scaled / source), cut)
    end = max(round(last * step * scaled / source), cut + visible)
    return first, last, end - start, cut - start, visible


@kernel()
def _paint(address: int, height: int, width: int, step: int, placement: Array, canvas: Array) -> None:
    """Resize the RGB pixels at `address`, which have 1/`step` of this size, and lay them on the canvas."""
    rows, columns = canvas.shape[0], canvas.shape[1]
    y0, y1, new_height, skip_y, visible_rows = _cover(placement[0], placement[2], rows, height, step)
    x0, x1, new_width, skip_x, visible_columns = _cover(placement[1], placement[3], columns, width, step)
    top, left = max(placement[2], 0), max(placement[3], 0)
    resized = np.empty((new_height, new_width * 3), np.uint8)
    height, width = -(-height // step), -(-width // step)
    native.resize_area(0, address, height, width, y0, y1, x0, x1, resized.ctypes.data, new_height, new_width)
    lines = canvas.reshape(rows, columns * 3)
    if visible_rows < rows or visible_columns < columns:
        lines[:] = 0
    for y in range(visible_rows):
        source, line = resized[skip_y + y, 3 * skip_x :], lines[top + y]
        if placement[4]:
            for x in range(visible_columns):
                to = 3 * (columns - 1 - left - x)
                line[to], line[to + 1], line[to + 2] = source[3 * x], source[3 * x + 1], source[3 * x + 2]
        else:
            native.copy_bytes(source.ctypes.data, line[3 * left :].ctypes.data, 3 * visible_columns)
    _keep(resized)


@kernel()
def _keep(array: Array) -> int:
    """numba frees an array after its last use, which taking its address is not meant to be."""
    return len(array)


@kernel()
def _decode(image: Array, placement: Array, canvas: Array) -> bool:
    address, size, mode, height, width = image[0], image[1], image[2], image[3], image[4]
    if min(size, height, width) == 0:
        return False
    if mode != JPEG_MODE:
        if size >= height * width * 3:
            _paint(address, height, width, 1, placement, canvas)
        return bool(size >= height * width * 3)
    step = 1
    while step < 8 and height >= 2 * step * placement[0] and width >= 2 * step * placement[1]:
        step *= 2
    # TurboJPEG takes the largest scale that fits, and for a few pixels that may not be ours.
    step = step if min(height, width) >= 64 else 1
    rows, columns = -(-height // step), -(-width // step)
    handle, header = native.open_decompressor(), np.zeros(4, np.int32)
    at = _whole(header.ctypes.data)
    native.read_header(handle, address, size, at, at + 4, at + 8, at + 12)
    native.close_decompressor(handle)
    if header[0] != width or header[1] != height:
        return False
    handle, pixels = native.open_decompressor(), np.empty(rows * columns * 3, np.uint8)
    good = native.decompress(handle, address, size, pixels.ctypes.data, columns, 0, rows, _RGB, 0) == 0
    if not good:
        message = native.last_message(handle)
        for start in _HARMLESS:
            good |= native.compare_text(message, start.ctypes.data, len(start)) == 0
    native.close_decompressor(handle)
    if good:
        _paint(_whole(pixels.ctypes.data), height, width, step, placement, canvas)
    _keep(pixels)
    return bool(good)


@kernel(parallel=True)
def decode(images: Array, placements: Array, canvases: Array) -> int:
    """Fill a canvas from each located image. Gives the row of the first that is damaged, or -1."""
    good = np.empty(len(images), np.bool_)
    for row in prange(len(images)):
        good[row] = _decode(images[row], placements[row], canvases[row])
    for row in range(len(images)):
        if not good[row]:
            return row
    return -1


@kernel()
def locate_pixels(pixels: Array) -> Array:
    """What `locate` gives, for a contiguous batch of decoded images."""
    images = np.zeros((len(pixels), 5), np.int64)
    for row in range(len(pixels)):
        image = images[row]
        image[0], image[1], image[2] = pixels[row].ctypes.data, pixels[row].size, JPEG_MODE + 1
        image[3], image[4] = pixels.shape[1], pixels.shape[2]
    return images


@kernel(parallel=True)
def to_planes(pixels: Array, table: Array, planes: Array) -> None:
    """uint8 (batch, pixels, 3) to float32 (batch, 3, pixels), through a table for each channel."""
    for row in prange(len(pixels)):
        for channel in range(3):
            source, values, plane = pixels[row], table[channel], planes[row, channel]
            for position in range(len(plane)):
                plane[position] = values[source[position, channel]]
