"""Whether a column beside an image holds masks. Its name raises the question, and its content settles it."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.dataset.detect.names import can_only_name_a_mask
from converter.readers.python.snapshots import ImageFile, is_image_struct, is_pil

_JUDGED = 4
_LEAST_SIDE = 8
_FEW_VALUES = 64
_MOSTLY = 0.8
_MOST_PIXELS = 1 << 25
_LOSSY_FORMATS = ("JPEG", "MPO", "WEBP", "AVIF")


class _Content(NamedTuple):
    is_exact_grey: bool
    """One channel of whole numbers, saved without loss."""
    has_regions: bool
    """Few values, or wide areas of one, unlike a photograph."""
    is_uniform: bool


class Verdict(NamedTuple):
    is_mask: bool
    evidence: str
    is_doubtful: bool = False


def judge(name: str, values: Sequence[Any], may_have_colours: bool) -> Verdict:
    """`values` are image files, PIL images or arrays."""
    contents = [content for content in map(_content, values[:_JUDGED]) if content]
    is_named = can_only_name_a_mask(name)
    has_regions = bool(contents) and all(each.has_regions for each in contents)
    if contents and all(each.is_exact_grey for each in contents):
        if has_regions or is_named:
            return Verdict(True, f"it is called {name!r}, and holds lossless grey or palette images")
        return Verdict(False, "it holds grey images with the many shades of a photograph")
    if may_have_colours and is_named:
        return Verdict(True, f"it is called {name!r}", is_doubtful=bool(contents) and not has_regions)
    has_regions = has_regions and not all(each.is_uniform for each in contents)
    if may_have_colours and has_regions:
        return Verdict(True, f"it is called {name!r}, and its images are areas of flat colour")
    if is_named or has_regions or not contents:
        return Verdict(False, "its images have colours, or were saved with loss", is_doubtful=True)
    return Verdict(False, "it holds photographs")


def _content(value: Any) -> _Content | None:
    try:
        pixels, is_lossy, has_palette = _pixels(value)
    except MemoryError:
        raise
    except Exception:  # Pillow's plugins raise all kinds; preparing the image reports it.
        return None
    if pixels.dtype.kind not in "biu" or not pixels.size:
        return None
    is_exact_grey = pixels.ndim == 2 and not is_lossy
    if pixels.ndim == 3:
        pixels = pixels.astype(np.int64) @ (256 ** np.arange(pixels.shape[2]))
    count = len(np.unique(pixels))
    same = (pixels[1:, 1:] == pixels[:-1, 1:]) & (pixels[1:, 1:] == pixels[1:, :-1])
    # An image would lose what goes beyond 8 bits, and a mask keeps it.
    are_ids = is_exact_grey and (has_palette or pixels.itemsize > 1)
    return _Content(is_exact_grey, are_ids or count <= _FEW_VALUES or same.mean() > _MOSTLY, count == 1)


def _pixels(value: Any) -> tuple[NDArray[Any], bool, bool]:
    """Also whether they were saved with loss, and whether they are places in a palette."""
    if is_image_struct(value):
        value = value["bytes"]
    if isinstance(value, np.ndarray):
        if value.ndim not in (2, 3) or min(value.shape[:2]) < _LEAST_SIDE or value.shape[2:] > (4,):
            raise ValueError("no image has this shape")
        return value, False, False
    if is_pil(value):
        return np.asarray(value), False, value.mode == "P"
    from PIL import Image

    with Image.open(io.BytesIO(value.data if isinstance(value, ImageFile) else value)) as image:
        # Too large to decode for a guess, so its mode has to do.
        small = Image.new(image.mode, (1, 1)) if image.width * image.height > _MOST_PIXELS else image
        return np.asarray(small), image.format in _LOSSY_FORMATS, image.mode == "P"
