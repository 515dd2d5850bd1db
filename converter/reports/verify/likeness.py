"""Whether a stored value is what its source's value should have become."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import printable
from converter.process.images import decode_rgb, image_size, load_fitted
from converter.schema.batches import StoredImage

# In levels of 255, averaged over a block. Releases of the codec and the resizer differ by less.
_SAME_RECIPE, _BLOCK = 3, 8
# Other writers resize without antialiasing and compress as they like, so only the picture's layout is held.
_OTHER_RECIPE, _GRID = 16, 8


def image_difference(stored: Any, expected: StoredImage, is_exact: bool) -> str | None:
    """`expected` is what converting the source gives now. `is_exact`: no resizer or encoder touched it."""
    if expected.data == (stored.tobytes() if isinstance(stored, np.ndarray) else stored) and (
        isinstance(stored, bytes) or stored.shape[:2] == (expected.height, expected.width)
    ):
        return None
    pixels, size = decode_rgb(stored), (expected.height, expected.width)
    if pixels.shape[:2] != size:
        return f"it is {pixels.shape[0]}x{pixels.shape[1]}, and the source gives {size[0]}x{size[1]}"
    if expected.encoding == "raw":
        wanted = np.frombuffer(expected.data, np.uint8).reshape(*size, 3)
    else:
        wanted = decode_rgb(expected.data)
    error = np.maximum(pixels, wanted) - np.minimum(pixels, wanted)
    if not error.any() or (not is_exact and _block_means(error, _BLOCK, _BLOCK).max() <= _SAME_RECIPE):
        return None
    return "its pixels differ from the source's"


def foreign_image_difference(stored: Any, original: Any) -> str | None:
    """For a file that does not record how it was made: the source may be scaled, squeezed or cropped."""
    if isinstance(original, bytes) and isinstance(stored, bytes) and stored == original:
        return None
    pixels = decode_rgb(stored, pixel_range="own")
    height, width = pixels.shape[:2]
    block = max(height // _GRID, 4), max(width // _GRID, 4)
    means = _block_means(pixels, *block)
    for fit in ("stretch",) if image_size(original) == (height, width) else ("stretch", "crop"):
        wanted = _block_means(load_fitted(original, (height, width), fit)[0], *block)
        if np.abs(means - wanted).max() <= _OTHER_RECIPE:
            return None
    return "it shows another picture than the source's"


def _block_means(pixels: NDArray[np.uint8], height: int, width: int) -> NDArray[np.float64]:
    """The last block of each row and column takes in what is left over."""
    sums: NDArray[Any] = pixels
    counts = []
    for axis, side in enumerate((height, width)):
        starts = np.arange(max(pixels.shape[axis] // side, 1)) * side
        sums = np.add.reduceat(sums, starts, axis=axis, dtype=np.uint32 if axis == 0 else np.uint64)
        counts.append(np.diff(starts, append=pixels.shape[axis]))
    means: NDArray[np.float64] = sums / np.outer(*counts)[..., None]
    return means


def value_difference(stored: Any, expected: Any) -> str | None:
    if isinstance(stored, (str, bytes)) or isinstance(expected, (str, bytes)):
        is_same = type(stored) is type(expected) and stored == expected
    else:
        is_empty = np.size(stored) == np.size(expected) == 0
        is_same = is_empty or np.array_equal(stored, expected, equal_nan=True)
    return None if is_same else f"it is {_shown(stored)}, and the source gives {_shown(expected)}"


def _shown(value: Any) -> str:
    if isinstance(value, (np.ndarray, np.generic)):
        if value.size > 16:
            return f"an array of shape {value.shape} that sums to {value.sum():g}"
        value = value.tolist()
    text = printable(repr(value[:100] if isinstance(value, (str, bytes)) else value))
    return text if len(text) <= 80 else text[:77] + "..."
