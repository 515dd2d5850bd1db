"""A field's type, from some of its values."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.formats.signatures import has_image_suffix
from converter.readers.python import pictures
from converter.readers.python.snapshots import ImageFile, is_pil
from converter.schema import Field, FieldType

_SCALARS: Sequence[tuple[set[type], FieldType]] = (
    ({bool}, "bool"),
    ({bool, int}, "int"),
    ({bool, int, float}, "float"),
    ({str}, "text"),
)
# A float array this small is more likely a matrix than a picture.
_LEAST_SIDE = 8


def infer_field(name: str, values: Sequence[Any], beside_image: bool, warnings: list[str]) -> Field:
    """`values` are snapshots. `beside_image` says that another field is an image."""
    values = [value for value in values if value is not None and not isinstance(value, SampleError)]
    if not values:
        return Field(name, "image" if pictures.named_like_image(name) else "json")
    if beside_image and pictures.named_like_mask(name) and all(map(could_be_mask, values)):
        return Field(name, "mask")
    if _are_images(name, values):
        if any(isinstance(value, np.ndarray) and value.dtype.kind == "f" for value in values):
            warnings.append(
                f"Field {name!r} holds 8-bit pixels divided by 255, as from ToTensor. It is stored as an "
                "image, and converter's loaders give the same floats back."
            )
        if beside_image and pictures.named_like_mask(name):
            warnings.append(pictures.mask_warning(name))
        return Field(name, "image")
    kinds = {type(value) for value in values}
    names_files = kinds == {str} and all(map(has_image_suffix, values))
    if names_files and (pictures.named_like_image(name) or (not beside_image and os.path.isfile(values[0]))):
        warnings.append(
            f"Field {name!r} holds file names, which are stored as text. To store the images, give Path "
            f"objects or schema={{{name!r}: 'image'}}."
        )
    for allowed, kind in _SCALARS:
        if kinds <= allowed:
            too_big = any(type(value) is int and not -(2**63) <= value < 2**63 for value in values)
            return Field(name, "json" if too_big else kind)
    if kinds == {bytes}:
        return Field(name, "bytes")
    field = _array_field(name, values) if kinds <= {list, np.ndarray} else None
    if field and name == "image" and len(field.shape or ()) in (2, 3):
        warnings.append(
            f"Field 'image' is not 8-bit grey or RGB, so it is stored exactly, as {field.dtype} arrays, and "
            "image options pass it by. For a smaller file, leave out transforms such as Normalize."
        )
    return field or Field(name, "json")


def could_be_mask(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biu" and value.ndim == 2 and min(value.shape) >= _LEAST_SIDE
    return pictures.holds_ids(value)


def is_picture(value: Any, expected: bool) -> bool:
    """`expected` lets grey arrays and floats count too, which as often are something else."""
    if not isinstance(value, np.ndarray):
        if pictures.is_image_struct(value):
            return pictures.is_image_file(value["bytes"]) or has_image_suffix(str(value["path"]))
        return is_pil(value) or isinstance(value, ImageFile) or pictures.is_image_file(value)
    pixels = pictures.channels_last(value)
    if pixels is None or pixels.shape[2:] == (4,):
        return False
    if pixels.dtype == np.uint8:
        return pixels.ndim == 3 or (expected and min(pixels.shape) >= _LEAST_SIDE)
    plausible = (
        expected and value.ndim == 3 and value.dtype.kind == "f" and min(pixels.shape[:2]) >= _LEAST_SIDE
    )
    return plausible and pictures.undo_to_tensor(pixels) is not None


def _are_images(name: str, values: Sequence[Any]) -> bool:
    expected = pictures.named_like_image(name)
    found = [is_picture(value, expected) for value in values]
    # One damaged file must not turn a column of images into bytes.
    damaged = [isinstance(value, bytes) or pictures.is_image_struct(value) for value in values]
    return all(map(max, found, damaged)) and sum(found) >= (1 if expected else len(found) / 2)


def as_numbers(value: Any) -> NDArray[Any] | None:
    """A snapshot as an array, if it is a regular block of numbers that an array holds exactly."""
    if isinstance(value, np.ndarray):
        return value
    try:
        array = np.array(value)
    except (ValueError, TypeError, OverflowError):
        return None
    if array.dtype.kind == "f" and (np.abs(array) > 2**53).any() and (array != np.array(value, object)).any():
        return None
    return array if array.dtype.kind in "biufc" else None


def _array_field(name: str, values: Sequence[Any]) -> Field | None:
    arrays = [array for array in map(as_numbers, values) if array is not None]
    if len(arrays) < len(values):
        return None
    filled = [array for array in arrays if array.size] or arrays
    dtype = np.result_type(*{array.dtype for array in filled}).name
    if len({array.shape for array in arrays}) == 1 and arrays[0].size:
        return Field(name, "array", dtype, arrays[0].shape)
    if any(isinstance(value, list) for value in values) or len({array.ndim for array in filled}) > 1:
        return None
    axes = zip(*(array.shape for array in filled), strict=True)
    shape = [(sides[0] or -1) if len(set(sides)) == 1 else -1 for sides in axes]
    return Field(name, "ragged", dtype, tuple(shape) if -1 in shape else (-1, *shape[1:]))
