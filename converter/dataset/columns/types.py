"""A field's type, from some of its values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.columns import pictures
from converter.dataset.detect.names import named_like_image
from converter.readers.python.snapshots import is_image_struct
from converter.schema.fields import Field
from converter.schema.types import type_of_value

_SCALARS: Sequence[tuple[set[type], str]] = (
    ({bool}, "bool"),
    ({bool, int}, "int"),
    ({bool, int, float}, "float"),
    ({str}, "text"),
)


def infer_field(name: str, values: Sequence[Any]) -> Field:
    """`values` hold no nulls."""
    if not values:
        return Field(name, "image" if named_like_image(name) else "json")
    if own := type_of_value(values[0]):
        return Field(name, own)
    if _are_images(name, values):
        return Field(name, "image")
    kinds = {type(value) for value in values}
    for allowed, kind in _SCALARS:
        if kinds <= allowed:
            too_big = any(type(value) is int and not -(2**63) <= value < 2**63 for value in values)
            return Field(name, "json" if too_big else kind)
    if kinds == {bytes}:
        return Field(name, "bytes")
    return as_array_field(name, values) if kinds <= {list, np.ndarray} else Field(name, "json")


def with_declared(inferred: Field, declared: Field | None) -> Field:
    """What a source declares holds, unless the values tell more: image files, and lists of one length."""
    if declared is None or (declared.type in ("image", "bytes") and inferred.type == "image"):
        return inferred
    if declared.type == "class" and inferred.type not in ("int", "json"):
        return inferred
    if declared.type == "json" and declared.dtype:
        return (
            replace(inferred, dtype=declared.dtype)
            if inferred.type == "array"
            else Field(declared.name, "json")
        )
    return declared


def _are_images(name: str, values: Sequence[Any]) -> bool:
    if all(map(pictures.is_grey_floats, values)):
        return False
    expected = named_like_image(name)
    found = [pictures.is_picture(value, expected) for value in values]
    # One damaged file must not turn a column of images into bytes.
    damaged = [isinstance(value, bytes) or is_image_struct(value) for value in values]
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


def as_array_field(name: str, values: Sequence[Any]) -> Field:
    """An `array` or a `ragged` if the values allow it, and else a `json`."""
    arrays = [array for array in map(as_numbers, values) if array is not None]
    if len(arrays) < len(values):
        return Field(name, "json")
    filled = [array for array in arrays if array.size] or arrays
    dtype = np.result_type(*{array.dtype for array in filled}).name
    if len({array.shape for array in arrays}) == 1 and arrays[0].size:
        return Field(name, "array", dtype, arrays[0].shape)
    if any(isinstance(value, list) for value in values) or len({array.ndim for array in filled}) > 1:
        return Field(name, "json")
    axes = zip(*(array.shape for array in filled), strict=True)
    shape = [(sides[0] or -1) if len(set(sides)) == 1 else -1 for sides in axes]
    return Field(name, "ragged", dtype, tuple(shape) if -1 in shape else (-1, *shape[1:]))
