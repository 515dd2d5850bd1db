"""FFCV's `.beton`, version 2, and the block in which ours carry their manifest.

header | field descriptors | a row for each sample | data pages | keys | key ends | checksums |
manifest | footer | allocation table

FFCV never looks between the pages and the allocation table. The manifest's `layout` has
`names` (the stored field names) and `sections`: `[offset, size, xxh3-64 hex]` for each of `head`
(header and descriptors), `rows`, `keys`, `key_ends`, `checksums` and `allocations`.
"""

import json
import re
import struct
import unicodedata
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.schema.fields import Field
from converter.storage.formats.values import little_endian

VERSION = 2
HEADER = struct.Struct("<HHIQQ")
"""Version, fields, page size, samples, offset of the allocation table."""
DESCRIPTOR = struct.Struct("<B16s1024s")
"""Type id, name, arguments."""
ARRAY_ARGUMENTS = struct.Struct("<32QQ")
"""Shape padded with zeros, and the length of the JSON dtype description that follows."""
ALLOCATION = np.dtype([("sample", "<u8"), ("pointer", "<u8"), ("size", "<u8")])
FOOTER = struct.Struct("<Q16s")
"""The manifest's length and FOOTER_MAGIC. It ends where the allocation table starts."""
FOOTER_MAGIC = b"converter.beton\0"
NAME_BYTES = 16
JPEG_MODE, RAW_MODE = 0, 1


class FfcvType(IntEnum):
    FLOAT = 0
    INT = 1
    IMAGE = 2
    BYTES = 3
    ARRAY = 4
    JSON = 5
    TENSOR = 6
    CUSTOM = 255


_SPAN = np.dtype([("pointer", "<u8"), ("size", "<u8")])
_CELLS: dict[FfcvType, np.dtype[Any]] = {
    FfcvType.FLOAT: np.dtype("<f8"),
    FfcvType.INT: np.dtype("<i8"),
    FfcvType.IMAGE: np.dtype([("mode", "u1"), ("width", "<u2"), ("height", "<u2"), ("pointer", "<u8")]),
    FfcvType.BYTES: _SPAN,
    FfcvType.JSON: _SPAN,
    FfcvType.ARRAY: np.dtype("<u8"),
    FfcvType.TENSOR: np.dtype("<u8"),
}


def kind_of(field: Field) -> FfcvType:
    return FfcvType[field.kind.ffcv_field]


def row_dtype(kinds: Sequence[FfcvType]) -> np.dtype[Any]:
    """A sample's row, with cells `f0`, `f1`, ... aligned as FFCV aligns them."""
    return np.dtype([(f"f{position}", _CELLS[kind]) for position, kind in enumerate(kinds)], align=True)


def rows_offset(fields: int) -> int:
    return HEADER.size + fields * DESCRIPTOR.size


def stored_dtype(field: Field) -> np.dtype[Any]:
    """An array's type as FFCV sees it. float16 hangs its Loader, so those bits pass as int16."""
    return np.dtype("<i2") if field.dtype == "float16" else little_endian(field)


def pack_descriptor(field: Field, stored_name: str) -> bytes:
    arguments = b""
    if kind_of(field) == FfcvType.ARRAY and field.shape:
        description = json.dumps(stored_dtype(field).descr).encode()
        shape = field.shape + (0,) * (32 - len(field.shape))
        arguments = ARRAY_ARGUMENTS.pack(*shape, len(description)) + description
    return DESCRIPTOR.pack(kind_of(field), stored_name.encode("ascii"), arguments)


def stored_names(names: Sequence[str]) -> list[str]:
    """Unique ASCII names that FFCV reads back whole. A name that fits is never changed."""
    fitting = {name for name in names if re.fullmatch(f"[ -~]{{1,{NAME_BYTES}}}", name)}
    taken = set(fitting)
    stored = []
    for name in names:
        candidate = name
        if name not in fitting:
            plain = re.sub("[^ -~]", "", unicodedata.normalize("NFKD", name)).strip() or "field"
            candidate, number = plain[:NAME_BYTES], 1
            while candidate in taken:
                number += 1
                candidate = f"{plain[: NAME_BYTES - 1 - len(str(number))]}_{number}"
            taken.add(candidate)
        stored.append(candidate)
    return stored


def row_checksums(rows: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """A checksum for each line of row bytes. Odd weights make every change of one byte show.

    A sample's stored checksum is this XOR the xxh3-64 of its data: the bytes from its first
    value to the end of its last, where an empty value takes one zero byte.
    """
    weights = np.cumprod(np.full(rows.shape[1], 0x9E3779B97F4A7C15, dtype=np.uint64))
    return np.asarray(rows @ weights, dtype=np.uint64)
