"""What a few pictures show of their kind: masks or photographs, and whether namesakes show one scene."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.dataset.detect.names import can_only_name_a_mask, named_like_mask, names_depth
from converter.dataset.reading.folder import Folder

_JUDGED = 5
_MOST_PIXELS = 1 << 26
_SIDE_JUDGED = 512
_THUMBNAIL = (16, 16)
_LOSSY_FORMATS = ("JPEG", "MPO", "WEBP", "AVIF")
_FEW_VALUES = 64
_FEW_SHADES = 12
_LEAST_LIKENESS = 0.5
_LEAST_LEAD = 0.2


class Look(NamedTuple):
    size: tuple[int, int]
    is_flat: bool
    """Areas of a few values, unlike a photograph."""
    is_exact_grey: bool
    shades: int
    """How many coarse colours it takes to cover nearly all of it."""
    thumbnail: NDArray[Any]
    largest: int
    """Of its values below 255, which stands for no class."""


def looks(folder: Folder, files: Sequence[int]) -> list[Look | None]:
    return [folder.once(("look", file), lambda file=file: _look(folder, file)) for file in files]  # type: ignore[misc]


def _look(folder: Folder, file: int) -> Look | None:
    from PIL import Image

    folder.listing.look_up(folder.tree, np.array([file]))
    [data] = folder.listing.read(folder.tree, np.array([file]))
    try:
        with Image.open(io.BytesIO(data)) as image:
            size, is_lossy = image.size, image.format in _LOSSY_FORMATS
            if size[0] * size[1] > _MOST_PIXELS:
                return None
            image.draft(None, (2 * _SIDE_JUDGED, 2 * _SIDE_JUDGED))
            step = max(image.size) // _SIDE_JUDGED + 1
            pixels = np.asarray(image)
            grey = Image.fromarray(
                np.asarray(image.convert("L") if pixels.itemsize == 1 else pixels, np.float32)
            )
            return _judged(
                pixels, step, size, is_lossy, np.asarray(grey.resize(_THUMBNAIL, Image.Resampling.BOX))
            )
    except MemoryError:
        raise
    except Exception:  # Pillow's plugins raise all kinds; preparing the image reports it.
        return None


def _judged(
    pixels: NDArray[Any], step: int, size: tuple[int, int], is_lossy: bool, thumbnail: NDArray[Any]
) -> Look:
    def numbers(part: NDArray[Any], coarseness: int = 1) -> NDArray[Any]:
        part = part.astype(np.int64) // coarseness
        return part @ (256 ** np.arange(part.shape[2])) if part.ndim == 3 else part

    own = numbers(pixels[:-1:step, :-1:step])
    same = (own == numbers(pixels[1::step, :-1:step])) & (own == numbers(pixels[:-1:step, 1::step]))
    share = float(same.mean()) if same.size else 1.0
    counts = np.sort(np.unique(numbers(pixels[::step, ::step], 16), return_counts=True)[1])[::-1]
    shades = int(np.searchsorted(np.cumsum(counts), 0.97 * counts.sum())) + 1
    if is_lossy:
        is_flat = share > 0.6 and shades <= _FEW_SHADES
    else:
        is_flat = (
            (share > 0.5 and len(np.unique(own)) <= _FEW_VALUES) or share > 0.8 or len(np.unique(own)) <= 8
        )
    return Look(
        size,
        is_flat,
        pixels.ndim == 2 and not is_lossy and pixels.dtype.kind != "f",
        shades,
        thumbnail,
        int(own[own != 255].max(initial=0)),
    )


def spread(files: Any, count: int) -> list[int]:
    """Some from all over."""
    return [
        int(files[at]) for at in np.unique(np.linspace(0, len(files) - 1, min(count, len(files))).astype(int))
    ]


def are_flat(found: Sequence[Look | None]) -> bool:
    seen = [each for each in found if each]
    return 3 * sum(each.is_flat for each in seen) > 2 * len(seen)


def holds_masks(folder: Folder, name: str, files: NDArray[Any], images: NDArray[Any]) -> bool:
    """Whether a further field of pictures must not be blended or rounded."""
    if name == "mask":
        return True
    found = looks(folder, spread(files, _JUDGED))
    is_exact_grey = any(found) and all(each.is_exact_grey for each in found if each)
    if names_depth(name) or can_only_name_a_mask(name):
        return is_exact_grey or are_flat(found)
    if not named_like_mask(name) and are_flat(looks(folder, spread(images, _JUDGED))):
        # Drawings or scans, as the images themselves are.
        return False
    is_lossless_or_named = named_like_mask(name) or not any(
        each and each.shades > _FEW_SHADES for each in found
    )
    return are_flat(found) and (is_exact_grey or is_lossless_or_named)


def scale_between(pairs: Sequence[tuple[Look, Look]]) -> float | None:
    """How many times as large the first of each pair is, if that is the same for most."""
    ratios = [(one.size[0] / other.size[0], one.size[1] / other.size[1]) for one, other in pairs]
    usual = float(np.median(ratios))
    return usual if 2 * sum(np.allclose(each, usual, rtol=0.05) for each in ratios) > len(ratios) else None


def show_one_scene(pairs: Sequence[tuple[Look, Look]]) -> bool:
    """Whether namesakes are more alike than others are. Copies of one file are no pair."""
    if len(pairs) < 2 or all(np.array_equal(one.thumbnail, other.thumbnail) for one, other in pairs):
        return False
    sizes = [one.size for one, _ in pairs]
    if len(set(sizes)) > 2 and sizes == [other.size for _, other in pairs]:
        return True
    ours, theirs = (np.array([_normalised(pair[side].thumbnail) for pair in pairs]) for side in (0, 1))
    likeness = ours @ theirs.T
    # Of only a few, most may be alike by chance.
    namesakes = (np.median if len(pairs) > 3 else np.min)(np.diag(likeness))
    others = np.median(likeness[~np.eye(len(pairs), dtype=bool)])
    # Frames of one camera are all alike, and namesakes then are nearly the same.
    return bool(
        namesakes > _LEAST_LIKENESS and (namesakes > others + _LEAST_LEAD or 1 - namesakes < (1 - others) / 8)
    )


def _normalised(thumbnail: NDArray[Any]) -> NDArray[Any]:
    centred = thumbnail.ravel() - thumbnail.mean()
    return np.asarray(centred / (np.linalg.norm(centred) + 1e-6))
