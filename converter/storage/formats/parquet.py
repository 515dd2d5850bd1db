"""How fields lie in a Parquet file that converter writes, so that `datasets` opens it too."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from converter.schema.fields import Field, Schema

MANIFEST_KEY = b"converter"
"""In the file's metadata."""

IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])

# Parquet's strings are UTF-8, and a file name may not be. NUL, which no name holds, marks an escape.
_NEEDS_ESCAPE = re.compile("[\0\ud800-\udfff]")
_ESCAPE = re.compile("\0([0-9a-f]{4})")


def key_column(schema: Schema) -> str:
    name = "__key__"
    while name in schema:
        name += "_"
    return name


def escape_key(key: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda match: f"\0{ord(match[0]):04x}", key)


def unescape_key(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text) if "\0" in text else text


def holds_numbers(field: Field) -> bool:
    return field.kind.is_dense or field.kind.is_array


def stored_items(field: Field) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """The dtype and shape of a field of numbers. A complex number is a pair of floats."""
    if field.kind.scalar:
        return np.dtype(field.kind.scalar), ()
    dtype, shape = np.dtype(field.dtype), field.shape or ()
    return (np.dtype(f"f{dtype.itemsize // 2}"), (*shape, 2)) if dtype.kind == "c" else (dtype, shape)


def from_numpy(numbers: NDArray[Any]) -> Any:
    """A flat Arrow array. `pyarrow.array` would import pandas."""
    data = np.packbits(numbers, bitorder="little") if numbers.dtype == bool else np.ascontiguousarray(numbers)
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, pa.py_buffer(data)])


def arrow_type(field: Field) -> Any:
    if field.kind.is_picture:
        return IMAGE
    if not holds_numbers(field):
        return pa.string() if field.kind.is_text else pa.binary()
    dtype, shape = stored_items(field)
    kind = pa.from_numpy_dtype(dtype)
    for side in reversed(shape):
        kind = pa.list_(kind, side)
    return kind


def arrow_schema(schema: Schema, keys: str) -> Any:
    return pa.schema([*((field.name, arrow_type(field)) for field in schema), (keys, pa.string())])
