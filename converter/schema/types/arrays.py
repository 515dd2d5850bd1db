"""The types whose value is an array of numbers."""

from __future__ import annotations

import io
import math
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError, field_option
from converter.schema.batches import Column
from converter.schema.limits import MAX_DIMENSIONS, MAX_SAMPLE_BYTES
from converter.schema.numbers import to_array
from converter.schema.types.base import Coerced, FieldType, Move
from converter.schema.types.scalars import Numbers

ARRAY_DTYPES = frozenset(
    ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)

ARRAY_HEADER = struct.Struct("<cBB?")
"""NumPy kind, bytes an item, axes, and whether zlib packed the items. A u32 for each axis follows."""

_DTYPES = {(np.dtype(name).kind.encode(), np.dtype(name).itemsize): name for name in ARRAY_DTYPES}


class Array(Numbers):
    """All values have the field's shape."""

    name, is_array, ffcv_field, suffix = "array", True, "ARRAY", "npy"

    def value(self, prepared: Any) -> Any:
        # A reader's may be read-only, or the user's own.
        return np.array(prepared)

    def parse_fill(self, text: str) -> Any:
        cell = self.parse(text)
        return (
            to_array(cell, self.exact_dtype)[0]
            if isinstance(cell, (int, float))
            else super().parse_fill(text)
        )

    def to_file(self, value: Any) -> bytes:
        file = io.BytesIO()
        np.save(file, np.ascontiguousarray(value), allow_pickle=False)
        return file.getvalue()

    def to_json(self, column: Column) -> list[Any]:
        is_complex = self.dtype.kind == "c"
        return [(np.stack([each.real, each.imag], -1) if is_complex else each).tolist() for each in column]

    def from_json(self, value: Any) -> NDArray[Any]:
        if not np.size(value):
            return self.empty()
        if self.dtype.kind == "c":
            return np.array(value, np.float64).view(np.complex128)[..., 0].astype(self.exact_dtype)
        array = np.array(value, self.exact_dtype)
        if array.dtype.kind != "f" and array.tolist() != value:
            raise ValueError("the type would change it")
        return array

    def empty(self) -> NDArray[Any]:
        return np.empty([max(side, 0) for side in self.shape], self.exact_dtype)

    @property
    def lies_on_image(self) -> bool:
        return bool(self.field.boxes or self.field.points)

    def follow(self, value: Any, move: Move) -> Any:
        """Boxes are moved together with the fields that have a value for each, since a crop may drop some."""
        return move.points(value) if self.field.points else value


class Ragged(Array):
    """The sides that are -1 in the field's shape vary."""

    name, is_dense, ffcv_field = "ragged", False, "BYTES"

    def blank(self) -> bytes:
        return b""

    def for_null(self, result: Coerced, row: int, fill: Any) -> Any:
        if np.ndim(fill):
            return FieldType.for_null(self, result, row, fill)
        result.errors[row] = self.null_error(example="[]")
        return self.blank()

    def check_column(self, result: Coerced, kinds: set[type], fill: Any) -> None:
        field = self.field
        forms = {(each.dtype, each.shape) for each in result.column} if kinds == {np.ndarray} else None
        if (
            fill is not None
            or not forms
            or not all(dtype == field.dtype and self._fits(shape) for dtype, shape in forms)
        ):
            result.convert_each(
                lambda row, cell: self._array(cell, None if np.ndim(fill) else fill, result, row)
            )
        if field.classes is not None and field.follows and not field.boxes:
            result.convert_each(lambda _, labels: self._box_labels(labels))

    def _fits(self, shape: tuple[int, ...]) -> bool:
        sides = self.shape
        return len(shape) == len(sides) and all(
            side in (-1, had) for side, had in zip(sides, shape, strict=True)
        )

    def _array(self, cell: Any, fill: Any, result: Coerced, row: int) -> NDArray[Any]:
        array, nulls = to_array(cell, np.dtype(self.field.dtype))
        if array.shape == (0,) and self.shape[0] == -1:
            return self.empty()
        if not self._fits(array.shape):
            raise SampleError(
                f"it has the shape {array.shape}, which does not fit {str(self.field).rpartition(': ')[2]}",
                f"Correct it, or store the field with {field_option(self.field.name, 'json')}.",
            )
        if nulls is None and fill is None:
            return array
        settled: NDArray[Any] = self.settle_nulls(
            array[None], None if nulls is None else nulls[None], fill, result, row
        )[0]
        return settled

    def _box_labels(self, labels: NDArray[Any]) -> NDArray[Any]:
        count = len(self.field.classes or ())
        for label in labels.tolist() if labels.ndim == 1 else ():
            if not -1 <= label < count:
                raise self.class_error(label)
        return labels

    def pack(self, value: Any) -> bytes:
        return pack_array(value)

    def pack_column(self, column: Column, compress_masks: bool = False) -> list[bytes]:
        return list(map(pack_array, column))

    def unpack(self, data: bytes) -> NDArray[Any]:
        return unpack_array(data)


def pack_array(array: NDArray[Any], compress: bool = False) -> bytes:
    items = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    header = ARRAY_HEADER.pack(array.dtype.kind.encode(), array.itemsize, array.ndim, compress)
    return (
        header
        + struct.pack(f"<{array.ndim}I", *array.shape)
        + (zlib.compress(items, 1) if compress else items)
    )


def unpack_array(data: bytes) -> NDArray[Any]:
    kind, itemsize, axes, compressed = ARRAY_HEADER.unpack_from(data)
    dtype = np.dtype(_DTYPES[kind, itemsize]).newbyteorder("<")
    shape = struct.unpack_from(f"<{axes}I", data, ARRAY_HEADER.size)
    size = math.prod(shape) * itemsize
    if axes > MAX_DIMENSIONS or size > MAX_SAMPLE_BYTES:
        raise ValueError(f"the shape {shape} is past the limit")
    items = data[ARRAY_HEADER.size + 4 * axes :]
    if compressed:
        items = zlib.decompressobj().decompress(items, size + 1)
    return np.frombuffer(items, dtype).reshape(shape)
