"""The fine detail of pictures, which tells apart those of one layout, such as pages of text."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from converter.schema.batches import Indices

_COARSE, _FINE = 32, 64
DETAIL = np.dtype(
    [("coarse", "i1", _COARSE**2), ("fine", "i1", _FINE**2), ("is_large", "?"), ("width", "i4")]
)
"""How much each cell of a grey miniature differs from those around it, at two sizes."""

# Copies of photographs leave up to 0.25 of their detail unshared, and pages of other text 0.5 or more.
_UNSHARED = 0.3
# In levels of 255. Resizing, above all without antialiasing, moves a cell further than compression does.
_NOISE, _MOST_IF_SAME_SIZE, _MOST_IF_RESIZED = 3, 24, 34
# With fewer pixels to a cell, resizing and compression change it as much as another word does.
_LARGE = 3 * _FINE
_AT_ONCE = 256


def detail_of(pixels: NDArray[np.uint8]) -> NDArray[Any]:
    """One row of DETAIL."""
    grey, detail = Image.fromarray(pixels).convert("L"), np.zeros(1, DETAIL)
    detail["coarse"], detail["width"] = _high_pass(grey, _COARSE), grey.width
    if min(grey.size) >= _LARGE:
        detail["fine"], detail["is_large"] = _high_pass(grey, _FINE), True
    return detail


def _high_pass(grey: Image.Image, side: int) -> NDArray[Any]:
    cells = np.asarray(grey.resize((side, side), Image.Resampling.LANCZOS, reducing_gap=3), np.float32)
    padded = np.pad(cells, 1, "edge")
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    around = (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9
    return np.asarray(np.rint(cells - around).clip(-127, 127).ravel())


def agree(details: NDArray[Any], one: Indices, other: Indices) -> NDArray[np.bool_]:
    """For each pair, whether the detail agrees as a whole, and in large pictures also in every place."""
    same = np.zeros(len(one), bool)
    for start in range(0, len(one), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        same[part] = _mostly_shared(details["coarse"][one[part]], details["coarse"][other[part]])
        large = start + np.flatnonzero(
            same[part] & details["is_large"][one[part]] & details["is_large"][other[part]]
        )
        difference = details["fine"][one[large]].astype(np.int16) - details["fine"][other[large]]
        resized = details["width"][one[large]] != details["width"][other[large]]
        same[large] = np.abs(difference).max(axis=1) <= np.where(
            resized, _MOST_IF_RESIZED, _MOST_IF_SAME_SIZE
        )
    return same


def _mostly_shared(one: NDArray[np.int8], other: NDArray[np.int8]) -> NDArray[np.bool_]:
    a, b = one.astype(np.float32), other.astype(np.float32)
    return np.asarray(_energy(a - b) <= _UNSHARED * (_energy(a) + _energy(b)) + _NOISE**2 * a.shape[1])


def _energy(rows: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def sort_keys(details: NDArray[Any], layout: Indices) -> NDArray[np.uint64]:
    """64 bits that copies mostly share, from how each picture departs from the mean of its `layout`."""
    directions = np.random.RandomState(0).choice([-1.0, 1.0], (_COARSE**2, 64))
    starts = range(0, len(details), _AT_ONCE)
    along = np.concatenate([details["coarse"][start : start + _AT_ONCE] @ directions for start in starts])
    _, layout, sizes = np.unique(layout, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), 64))
    np.add.at(sums, layout, along)
    return np.packbits(along > (sums / sizes[:, None])[layout], axis=1).view(np.uint64).ravel()
