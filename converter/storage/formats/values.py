"""Values as bytes: the same in a `.beton` and behind a record's image."""

import json
import math
import struct
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.schema.batches import Column
from converter.schema.fields import ARRAY_DTYPES, SCALAR_DTYPES, Field
from converter.schema.limits import MAX_DIMENSIONS, MAX_SAMPLE_BYTES

ARRAY_HEADER = struct.Struct("<cBB?")
"""NumPy kind, bytes an item, axes, and whether zlib packed the items. A u32 for each axis follows."""

_DTYPES = {(np.dtype(name).kind.encode(), np.dtype(name).itemsize): name for name in ARRAY_DTYPES}


def little_endian(field: Field) -> np.dtype[Any]:
    """The type in which a scalar or array field is stored."""
    return np.dtype(SCALAR_DTYPES.get(field.type) or field.dtype).newbyteorder("<")


def pack_column(field: Field, column: Column, *, compress_masks: bool = False) -> list[bytes]:
    """The bytes of each value in a prepared column."""
    if field.type in ("text", "json"):
        return [text.encode() + b"\0" for text in column]
    if field.type == "bytes":
        return list(column)
    if field.type == "image":
        return [image.data for image in column]
    if field.type in ("mask", "ragged"):
        return [pack_array(array, compress_masks and field.type == "mask") for array in column]
    data = np.asarray(column, dtype=little_endian(field)).tobytes()
    step = len(data) // max(len(column), 1)
    return [data[row * step : (row + 1) * step] for row in range(len(column))]


def unpack_value(field: Field, data: bytes) -> Any:
    """The cell that a reader gives for one packed value; a SampleError if the bytes are damaged."""
    try:
        if field.type in ("text", "json"):
            if data[-1:] != b"\0":
                raise ValueError("its closing NUL is missing")
            text = data[:-1].decode()
            return text if field.type == "text" else json.loads(text)
        if field.type in ("bytes", "image"):
            return data
        if field.type in ("mask", "ragged"):
            return unpack_array(data)
        items = np.frombuffer(data, little_endian(field))
        return items.reshape(field.shape or ()) if field.type == "array" else items.item()
    except (ValueError, KeyError, RecursionError, struct.error, zlib.error) as error:
        cause = f"the stored {field.type} is damaged ({error})"
        return SampleError(cause, "Copy or convert the file again.", field=field.name)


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


def pack_key(key: str) -> bytes:
    """UTF-8 that also carries a file name's undecodable bytes."""
    return key.encode("utf-8", "surrogatepass")


def unpack_key(data: bytes) -> str:
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return data.decode("utf-8", "replace")
