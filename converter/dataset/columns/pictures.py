"""Telling which values are images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.readers.python.snapshots import ImageFile, is_image_struct, is_pil
from converter.storage.formats.signatures import has_image_suffix, image_suffix

# A float array this small is more likely a matrix than a picture.
_LEAST_SIDE = 8


def is_image_file(data: Any) -> bool:
    return isinstance(data, bytes) and image_suffix(data) is not None


def channels_last(array: NDArray[Any]) -> NDArray[Any] | None:
    """An array as HxW or HxWxC, from those or from CxHxW. None if no image has its shape."""
    if array.ndim == 3 and array.shape[2] not in (1, 3) and array.shape[0] in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    is_image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    return array if is_image and array.size else None


def undo_to_tensor(array: NDArray[Any]) -> NDArray[np.uint8] | None:
    """The 8-bit pixels that give exactly these floats when divided by 255, if there are such."""
    with np.errstate(all="ignore"):
        scaled = array * array.dtype.type(255)
        rounded = np.rint(scaled)
        # Multiplying by 1/255 and dividing by 255 differ in the last bit.
        exact = (np.abs(scaled - rounded) < 1e-4) & (rounded >= 0) & (rounded <= 255)
    return rounded.astype(np.uint8) if array.itemsize >= 4 and exact.all() else None


def is_grey_floats(value: Any) -> bool:
    """As an image they would come back with three channels."""
    pixels = channels_last(value) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else None
    return pixels is not None and pixels.ndim == 2


def is_picture(value: Any, expected: bool) -> bool:
    """`expected` lets grey arrays and floats count too, which as often are something else."""
    if not isinstance(value, np.ndarray):
        if is_image_struct(value):
            # `datasets` names a zipped image as zip://a.jpg::b.zip.
            return is_image_file(value["bytes"]) or has_image_suffix(str(value["path"]).partition("::")[0])
        return is_pil(value) or isinstance(value, ImageFile) or is_image_file(value)
    pixels = channels_last(value)
    if pixels is None or pixels.shape[2:] == (4,):
        return False
    if pixels.dtype == np.uint8:
        return pixels.ndim == 3 or (expected and min(pixels.shape) >= _LEAST_SIDE)
    plausible = (
        expected and value.ndim == 3 and value.dtype.kind == "f" and min(pixels.shape[:2]) >= _LEAST_SIDE
    )
    return plausible and undo_to_tensor(pixels) is not None
