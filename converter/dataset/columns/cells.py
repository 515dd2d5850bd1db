"""Plain values as the cells of their fields. A value that its field would change is an error."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from converter import storage
from converter.dataset.columns import pictures
from converter.dataset.columns.types import as_numbers
from converter.errors import SampleError
from converter.readers.python.snapshots import ImageFile, as_json, is_image_struct, is_pil, read_image
from converter.schema.batches import Column, MappedMask, as_list
from converter.schema.fields import Field

_EXACT_TYPES = {"class": int, "int": int, "float": float, "bool": bool, "text": str, "bytes": bytes}


def to_cells(field: Field, column: Column, fetch: Callable[[str], bytes] = read_image) -> list[Any]:
    """`fetch` reads an image that is given by its path."""
    exact = {type(None), SampleError, _EXACT_TYPES.get(field.type)}

    def cast(value: Any) -> Any:
        try:
            return value if type(value) in exact else _cell(field, value, fetch)
        except SampleError as error:
            return error.at(field=field.name)

    values = as_list(column)
    if field.type in ("image", "mask") and any(isinstance(value, (str, dict)) for value in values):
        return storage.gather(cast, values)
    return list(map(cast, values))


def looked_up(table: Mapping[Any, Any], value: Any) -> Any:
    if value not in table:
        raise SampleError(f"{value!r:.60} was not there when the source was opened", "Run again.")
    return table[value]


def _cell(field: Field, value: Any, fetch: Callable[[str], bytes]) -> Any:
    if field.type not in (*_EXACT_TYPES, "json", "image", "mask", "array", "ragged"):
        return value
    if field.type == "json":
        return as_json(value)
    if field.type == "text" and isinstance(value, str):
        return value
    if field.type in ("image", "mask"):
        return _picture(field, value, fetch)
    if field.type in ("array", "ragged"):
        return _array(field, value)
    if isinstance(value, ImageFile) and field.type in ("bytes", "text"):
        if (part := value.data if field.type == "bytes" else value.path) is not None:
            return part
    elif field.type == "class" and isinstance(value, str):
        return _class_id(field, value)
    elif field.type in ("class", "int", "float", "bool"):
        return _number(field, value)
    raise _misfit(field, value, "json")


def _misfit(field: Field, value: Any, better: str) -> SampleError:
    shown = repr(value)[:60] if isinstance(value, (str, int, float)) else f"a {type(value).__name__}"
    return SampleError(
        f"it holds {shown}, which the type {field.type} cannot hold exactly",
        f"Fix the sample, or give the type: schema={{{field.name!r}: {better!r}}}.",
    )


def _class_id(field: Field, name: str) -> int:
    if name not in (field.classes or ()):
        raise SampleError(
            f"{name!r} is not among the field's classes",
            f"List them in the schema, or keep the text and give fields=['{field.name}={field.name}:class'].",
        )
    return (field.classes or ()).index(name)


def _number(field: Field, value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if not isinstance(value, (int, float)):
        raise _misfit(field, value, "json")
    try:
        if (number := _EXACT_TYPES[field.type](value)) == value or (field.type == "float" and value != value):
            return number
    except (ValueError, OverflowError):
        pass
    raise _misfit(field, value, "float" if isinstance(value, float) else "json")


def _picture(field: Field, value: Any, fetch: Callable[[str], bytes]) -> Any:
    if is_image_struct(value):
        value = value["path"] if value["bytes"] is None else value["bytes"]
    if isinstance(value, (str, ImageFile)):
        return fetch(value) if isinstance(value, str) else value.data
    if value is None or isinstance(value, (bytes, MappedMask)) or is_pil(value):
        return value
    array = as_numbers(value)
    pixels = None if array is None else pictures.channels_last(array)
    if pixels is None:
        shape = f"the shape {array.shape}" if array is not None else f"a {type(value).__name__}"
        raise SampleError(
            f"{shape} does not fit the type {field.type}", "Give HxW, HxWxC or CxHxW pixels, or a file."
        )
    if field.type == "image" and pixels.dtype.kind == "f":
        pixels = pictures.undo_to_tensor(pixels)
        if pixels is None:
            raise SampleError(
                "its floats are not 8-bit pixels divided by 255, so an image would change them",
                f"To keep them, give schema={{{field.name!r}: 'array'}}; for an image, give 8-bit pixels.",
            )
    elif field.type == "image" and pixels.dtype.kind == "i" and 0 <= pixels.min() <= pixels.max() <= 255:
        pixels = pixels.astype(np.uint8)
    return np.ascontiguousarray(pixels)


def _array(field: Field, value: Any) -> Any:
    assert field.shape is not None
    if isinstance(value, (ImageFile, bytes)) or is_pil(value):
        return value.data if isinstance(value, ImageFile) else value
    array = as_numbers(value)
    if array is None:
        raise _misfit(field, value, "json")
    if field.type == "ragged" and array.shape == (0,):
        return np.empty([max(side, 0) for side in field.shape], field.dtype)
    if array.ndim != len(field.shape) or any(
        a not in (-1, b) for a, b in zip(field.shape, array.shape, strict=True)
    ):
        varying = Field(field.name, "ragged", field.dtype, (-1,) * max(array.ndim, 1))
        raise SampleError(
            f"it has the shape {array.shape}, and the field has {field.shape}",
            f"If shapes vary, give schema=[{varying.to_json()}].",
        )
    if array.dtype == field.dtype:
        return array
    with np.errstate(all="ignore"):
        cast = (array if np.dtype(field.dtype).kind == "c" else array.real).astype(field.dtype)
        if (
            np.array_equal(cast.astype(array.dtype), array, equal_nan=True)
            and ((cast < 0) == (array < 0)).all()
        ):
            return cast
    raise SampleError(
        f"it holds {array.dtype} values that {field.dtype} would change",
        f"Give schema=[{field.to_json() | {'dtype': array.dtype.name}}], or cast them yourself.",
    )
