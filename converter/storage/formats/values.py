"""Stored values and keys: the same in a `.beton` and behind a record's image."""

import struct
import zlib
from typing import Any

import numpy as np

from converter.errors import SampleError
from converter.schema.fields import Field


def little_endian(field: Field) -> np.dtype[Any]:
    """The type in which a scalar or array field is stored."""
    return np.dtype(field.kind.scalar or field.dtype).newbyteorder("<")


def unpack_value(field: Field, data: bytes) -> Any:
    """The cell that a reader gives for one packed value; a SampleError if the bytes are damaged."""
    try:
        return field.kind.unpack(data)
    except (ValueError, KeyError, RecursionError, struct.error, zlib.error) as error:
        cause = f"the stored {field.type} is damaged ({error})"
        return SampleError(cause, "Copy or convert the file again.", field=field.name)


def pack_key(key: str) -> bytes:
    """UTF-8 that also carries a file name's undecodable bytes."""
    return key.encode("utf-8", "surrogatepass")


def unpack_key(data: bytes) -> str:
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return data.decode("utf-8", "replace")
