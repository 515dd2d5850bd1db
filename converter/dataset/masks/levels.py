"""Masks that were saved with loss: the levels that they had, and their pixels without the noise."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.process.images.annotations import COLOUR, MaskError, code_name, codes_of
from converter.process.images.picture import Picture

# The side of a square, how much its pixels may vary, and how far from its level noise can take all of them.
_FLAT_AREAS = ((8, 6, 24), (3, 24, 64))
_ROUNDING = 8
_NOISE = 48
_LEAST_GAP = 32
_REMEDY = (
    "Use lossless masks, or list levels that lie far apart with --mask-classes FILE. To store them as "
    "pictures, give the field the type image."
)


def levels_of(pictures: Sequence[Picture], listed: Sequence[int]) -> list[int]:
    """The `listed` codes if the masks have those and noise cannot confuse them, and else two levels."""
    found: list[int] = []
    for picture in pictures:
        for means, reach in _flat_areas(_pixels(picture)):
            while len(found) <= 2 and len(means := means[_distances(means, found) > reach]):
                codes, counts = np.unique(codes_of(means), return_counts=True)
                found.append(_tidied(int(codes[counts.argmax()]), [*listed, 0, 255]))
    gaps = (np.abs(_rgb(one) - _rgb(other)).max() for one, other in itertools.combinations(listed, 2))
    if len(listed) > 1 and set(found) <= set(listed) and all(gap >= _LEAST_GAP for gap in gaps):
        return list(listed)
    if len(found) > 2:
        shown = ", ".join(map(code_name, found))
        raise MaskError(f"is saved with loss, and the masks have more than two levels ({shown})", _REMEDY)
    if len(found) == 2:
        return found
    # The marks are thin, or there are none in these masks.
    levels = found or [0]
    levels.append(0 if _rgb(levels[0]).mean() > 127 else 255)
    marked = [pixels for pixels in map(_pixels, pictures) if np.ptp(pixels, axis=(0, 1)).any()]
    if marked and all(_distances(pixels, levels[1:]).min() > _NOISE for pixels in marked):
        raise MaskError("is saved with loss, and its levels cannot be told from the noise", _REMEDY)
    return levels


def without_noise(picture: Picture, levels: Sequence[int]) -> NDArray[Any]:
    if not levels:
        raise MaskError("is saved with loss, unlike the other masks", "Replace it with a lossless one.")
    pixels = _pixels(picture)
    for means, reach in _flat_areas(pixels):
        if len(others := means[_distances(means, levels) > reach]):
            shown = ", ".join(map(code_name, levels[:8]))
            level = code_name(int(codes_of(others)[0]))
            raise MaskError(f"has an area of {level} beside the levels {shown}", _REMEDY)
    errors = np.stack([_errors(pixels, level) for level in levels])
    if len(levels) > 2:
        # The border between two areas may look like a third class, which must then have an area nearby.
        nearest = errors.argmin(axis=0)
        for place, error in enumerate(errors):
            is_near = _grown(~_grown(nearest != place, 1), 4)
            error[~is_near & (error > 3 * _ROUNDING**2)] += 1 << 20
    codes = np.array(levels, np.int32 if max(levels) >= COLOUR else np.uint8)
    return np.asarray(codes.take(errors.argmin(axis=0)))


def _pixels(picture: Picture) -> NDArray[np.uint8]:
    """With one or three channels."""
    return np.atleast_3d(picture.shown((0, 0, 0)))


def _rgb(code: int) -> NDArray[np.int32]:
    return np.array(
        [code >> 16 & 255, code >> 8 & 255, code & 255] if code >= COLOUR else [code] * 3, np.int32
    )


def _errors(pixels: NDArray[np.uint8], level: int) -> NDArray[np.int32]:
    squares = ((np.arange(256)[:, None] - _rgb(level)) ** 2).astype(np.int32)
    if pixels.shape[2] == 1:
        return np.asarray(squares.sum(axis=1, dtype=np.int32)[pixels[..., 0]])
    return np.asarray(sum(squares[:, channel][pixels[..., channel]] for channel in range(3)))


def _distances(colours: NDArray[Any], levels: Sequence[int]) -> NDArray[Any]:
    """From each colour to the nearest level, in the channel that differs most."""
    nearest = np.full(colours.shape[:-1], 256)
    for level in levels:
        nearest = np.minimum(nearest, np.abs(colours - _rgb(level)).max(axis=-1))
    return nearest


def _tidied(code: int, likely: Sequence[int]) -> int:
    """Even a flat area comes back a little off."""
    colour = _rgb(code)
    grey = [int(colour.mean())] * bool(np.ptp(colour) <= _ROUNDING)
    best = min(likely, key=lambda each: int(np.abs(colour - _rgb(each)).max()))
    return best if np.abs(colour - _rgb(best)).max() <= _ROUNDING else next(iter(grey), code)


def _flat_areas(pixels: NDArray[np.uint8]) -> Iterator[tuple[NDArray[np.uint8], int]]:
    """The colours of the squares that hardly vary, each with the reach of noise in such a square."""
    for side, spread, reach in _FLAT_AREAS:
        height, width = (length - length % side for length in pixels.shape[:2])
        rows = [pixels[start:height:side, :width] for start in range(side)]
        least, most = (
            extreme.reduce([strip[:, start::side] for start in range(side)])
            for extreme in (np.minimum, np.maximum)
            for strip in [extreme.reduce(rows)]
        )
        means = (least + (most - least) // 2)[((most - least) <= spread).all(axis=2)]
        yield np.broadcast_to(means, (len(means), 3)), reach


def _grown(area: NDArray[np.bool_], radius: int) -> NDArray[np.bool_]:
    for _ in range(radius):
        for turned in (False, True):
            before = area.T if turned else area
            after = before.copy(order="K")
            after[1:] |= before[:-1]
            after[:-1] |= before[1:]
            area = after.T if turned else after
    return area
