"""A reader's row as plain bytes: a checksum, a line of JSON, and the blobs that the line announces."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from converter.errors import SampleError

_PLAIN = (type(None), bool, int, float, str)


def pack_row(cells: Sequence[Any], position: int) -> bytes:
    """A row that would not come back exactly as it is gets no content."""
    blobs: list[bytes] = []
    try:
        line = json.dumps([cell if type(cell) in _PLAIN else _described(cell, blobs) for cell in cells])
        body = b"".join([line.encode(), b"\n", *blobs])
    except (TypeError, ValueError, RecursionError):
        body = b""
    return xxhash.xxh3_64_digest(body, position) + body


def unpack_row(data: bytes, position: int) -> list[Any] | None:
    """None for a row without content. Raises ValueError if it is damaged, or another position's."""
    if xxhash.xxh3_64_digest(memoryview(data)[8:], position) != data[:8]:
        raise ValueError("its checksum does not match")
    if len(data) == 8:
        return None
    at = data.index(b"\n", 8) + 1
    cells: list[Any] = json.loads(data[8:at])
    for place, cell in enumerate(cells):
        if type(cell) is list:
            kind, size, details = cell
            cells[place] = _restored(kind, details, data[at : at + size])
            at += size
    return cells


def _described(cell: Any, blobs: list[bytes]) -> tuple[str, int, Any]:
    if isinstance(cell, (bytes, bytearray, memoryview)):
        blobs.append(bytes(cell))
        return "bytes", len(blobs[-1]), None
    if (type(cell) is np.ndarray or isinstance(cell, np.generic)) and cell.dtype.kind in "biufc":
        blobs.append(cell.tobytes())
        return "array" if type(cell) is np.ndarray else "number", cell.nbytes, (cell.dtype.str, cell.shape)
    if isinstance(cell, SampleError):
        return "error", 0, (cell.cause, cell.remedy, cell.key, cell.field, cell.kind)
    if type(cell) in (list, dict) and repr(json.loads(json.dumps(cell))) == repr(cell):
        return "json", 0, cell
    raise TypeError


def _restored(kind: str, details: Any, blob: bytes) -> Any:
    if kind == "bytes":
        return blob
    if kind in ("array", "number"):
        array = np.frombuffer(blob, details[0]).reshape(details[1]).copy()
        return array if kind == "array" else array[()]
    if kind == "error":
        return SampleError(*details)
    return details
