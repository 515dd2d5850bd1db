"""Telling which values are images or masks."""

import io
import re
import shlex
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.formats.signatures import image_suffix
from converter.readers.python.snapshots import ImageFile, is_pil

_IMAGE_WORDS = {"image", "img", "photo", "picture", "pixel", "frame", "rgb", "jpg", "jpeg", "png"}
_MASK_WORDS = {
    "mask",
    "segmentation",
    "seg",
    "segmap",
    "annotation",
    "label",
    "labelmap",
    "semantic",
    "trimap",
}
_MASK_WORDS |= {"panoptic", "instance", "gt", "target"}
MASK_MODES = ("1", "L", "P", "I", "I;16", "I;16B", "I;16L")


def _words(name: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)}


def named_like_image(name: str) -> bool:
    return bool(_words(name) & _IMAGE_WORDS)


def named_like_mask(name: str) -> bool:
    return bool(_words(name) & _MASK_WORDS)


def mask_warning(name: str) -> str:
    return (
        f"Field {name!r} is stored as an image, so resizing blends its values. If it is a segmentation "
        f"mask, give --field '*' --field {shlex.quote(f'{name}:mask')}."
    )


def is_image_struct(value: Any) -> bool:
    """Whether it is an image as `datasets` gives one that it has not decoded."""
    return isinstance(value, dict) and value.keys() == {"bytes", "path"}


def is_image_file(data: Any) -> bool:
    return isinstance(data, bytes) and image_suffix(data) is not None


def holds_ids(image: Any) -> bool:
    """Whether an image has one channel of whole numbers and was not compressed with loss."""
    if is_image_struct(image):
        image = image["bytes"]
    if isinstance(image, ImageFile):
        image = image.data
    if is_pil(image):
        return image.mode in MASK_MODES
    if not isinstance(image, bytes):
        return False
    from PIL import Image

    try:
        with Image.open(io.BytesIO(image)) as opened:
            return opened.mode in MASK_MODES and opened.format not in ("JPEG", "MPO", "WEBP", "AVIF")
    except Exception:  # Pillow's plugins raise all kinds; preparing the image reports it.
        return False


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
