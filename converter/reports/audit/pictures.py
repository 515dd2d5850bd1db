"""What an audit keeps of each picture. Small ones share their calls, which cost more than their pixels."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from PIL import Image

_SMALL, _HASHED, _MINIATURE = 32, 8, 8
_REDUCING_GAP = 3
_LANCZOS = Image.Resampling.LANCZOS
_COSINES = np.cos(np.pi * np.outer(np.arange(_HASHED), np.arange(_SMALL) + 0.5) / _SMALL)
"""The lowest frequencies of the discrete cosine transform."""
TRAITS = np.dtype(
    [
        ("digest", "V16"),
        ("hash", "u8"),
        ("height", "i4"),
        ("width", "i4"),
        ("miniature", "u1", _MINIATURE * _MINIATURE * 3),
    ]
)
"""Of a sample's main image. Without one, only `digest` is set, from its texts."""


class Pictures:
    """Takes RGB pictures one by one, and keeps no large one."""

    def __init__(self) -> None:
        self._histogram = np.zeros(3 * 256, np.int64)
        self._exact: list[tuple[bytes, int, int]] = []
        self._small: list[NDArray[np.uint8]] = []
        self._squares: dict[int, list[int]] = defaultdict(list)
        """By their side, the rows of `_small` that are yet to be counted and resized."""

    def add(self, pixels: NDArray[np.uint8]) -> None:
        height, width = pixels.shape[:2]
        self._exact.append((xxhash.xxh3_128_digest(pixels.data, width), height, width))
        # Pillow reduces larger pictures first, and may resize others down before across.
        if height == width < 2 * _REDUCING_GAP * _SMALL:
            self._squares[width].append(len(self._small))
        else:
            image = self._counted(pixels)
            pixels = np.asarray(image.resize((_SMALL, _SMALL), _LANCZOS, reducing_gap=_REDUCING_GAP))
        self._small.append(pixels)

    def finish(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """A row of TRAITS for each picture, and how often each level of each channel occurs."""
        traits = np.zeros(len(self._exact), TRAITS)
        for rows in self._squares.values():
            for row, small in zip(rows, self._resized([self._small[row] for row in rows]), strict=True):
                self._small[row] = small
        if len(traits):
            traits["digest"], traits["height"], traits["width"] = zip(*self._exact, strict=True)
            column = Image.fromarray(np.concatenate(self._small))
            traits["miniature"] = np.asarray(column.reduce(_SMALL // _MINIATURE)).reshape(len(traits), -1)
            traits["hash"] = _hashes(np.asarray(column.convert("L")).reshape(-1, _SMALL, _SMALL))
        return traits, self._histogram

    def _counted(self, pixels: NDArray[np.uint8]) -> Image.Image:
        image = Image.fromarray(pixels)
        self._histogram += np.fromiter(image.histogram(), np.int64, len(self._histogram))
        return image

    def _resized(self, squares: list[NDArray[np.uint8]]) -> list[NDArray[np.uint8]]:
        """Across as one column of pictures and then down as one row, so that none bleeds into the next."""
        count, side = len(squares), len(squares[0])
        column = self._counted(np.concatenate(squares)).resize((_SMALL, count * side), _LANCZOS)
        row = Image.fromarray(np.hstack(list(np.asarray(column).reshape(count, side, _SMALL, 3))))
        small = np.asarray(row.resize((count * _SMALL, _SMALL), _LANCZOS))
        return list(small.reshape(_SMALL, count, _SMALL, 3).swapaxes(0, 1))


def _hashes(grey: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """pHash: a bit for each low frequency, set if it is above the median."""
    # Flat and mirrored pictures have coefficients that tie, which rounding errors must not tell apart.
    low = np.round(_COSINES @ grey @ _COSINES.T, 6).reshape(len(grey), -1)
    bits = low > np.median(low, axis=1, keepdims=True)
    return np.packbits(bits, axis=1).view(np.uint64).ravel()
