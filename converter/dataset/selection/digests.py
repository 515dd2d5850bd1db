"""Hashes that are equal where samples' values are, whichever reader gave them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from converter.errors import SampleError
from converter.process.values import coerce, is_image
from converter.schema.batches import Batch, Column, MappedMask, as_list
from converter.schema.fields import Field


def digests(batch: Batch, fields: Sequence[Field], split: str | None = None) -> Iterator[bytes]:
    """16 bytes for each sample. `split` sets apart unreadable samples whose keys are the same."""
    columns = [_exact_cells(field, batch.columns[field.name]) for field in fields]
    for row, key in enumerate(batch.keys):
        digest = xxhash.xxh3_128()
        for column in columns:
            # What cannot be read is nobody's duplicate, and stays to be reported.
            data = content((split, key) if isinstance(column[row], SampleError) else column[row])
            digest.update(len(data).to_bytes(8, "little"))
            digest.update(data)
        yield digest.digest()


def _exact_cells(field: Field, column: Column) -> list[Any]:
    """Cells that are equal if their values are, whichever reader gave them."""
    cells = as_list(column)
    if field.kind.is_picture or any(map(is_image, cells)):
        return [
            SampleError("it is null") if cell is None and field.type == "image" else cell for cell in cells
        ]
    exact = coerce(field, column)
    values = list(as_list(exact.column))
    if field.kind.is_opaque:
        values = [each if row in exact.errors else field.kind.pack(each) for row, each in enumerate(values)]
    for row, error in exact.errors.items():
        values[row] = None if cells[row] is None else error
    return values


def content(cell: Any) -> bytes:
    cell = cell.original if isinstance(cell, MappedMask) else cell
    if isinstance(cell, (bytes, bytearray, memoryview)):
        return bytes(cell)
    if hasattr(cell, "getbands"):
        form = f"{cell.mode}{cell.size}{cell.getpalette()}{cell.info.get('transparency', '')}"
        return form.encode() + bytes(cell.tobytes())
    if isinstance(cell, np.ndarray):
        return f"{cell.dtype}{cell.shape}".encode() + cell.tobytes()
    return ascii(cell).encode()
