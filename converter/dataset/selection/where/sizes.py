"""The sizes of images, from as few of their bytes as the source allows."""

from __future__ import annotations

from typing import Any

import numpy as np

from converter.dataset.selection.stored_images import by_source, stored_images
from converter.readers.base import Source
from converter.readers.wrappers import Picked
from converter.schema.batches import Column, Indices, for_each_value
from converter.storage.formats.image_size import size_in_head

# The second passes a camera's EXIF block, with its thumbnail.
_HEAD_BYTES = (2 << 10, 128 << 10)
_HEADS_AT_ONCE = 64


def sizes_of_cells(column: Column) -> list[Any]:
    """The upright height and width of each, or its null or error."""
    from converter.process.images import image_size

    def size(cell: Any) -> tuple[int, int]:
        return (isinstance(cell, bytes) and size_in_head(cell)) or image_size(cell)

    return list(for_each_value(size, column))


def read_sizes(view: Source, name: str, indices: Indices) -> list[Any]:
    sizes: list[Any] = [None] * len(indices)
    for part, rows, own in by_source(stored_images(view, name), indices):
        if not (part.files and part.files.pieces):
            continue
        lengths = part.files.sizes(own)
        for most in _HEAD_BYTES:
            left = np.flatnonzero([sizes[row] is None for row in rows.tolist()] & (lengths > 0))
            for start in range(0, len(left), _HEADS_AT_ONCE):
                some = left[start : start + _HEADS_AT_ONCE]
                heads = part.files.pieces(own[some], np.zeros_like(some), np.minimum(lengths[some], most))
                for row, head in zip(rows[some].tolist(), heads, strict=True):
                    sizes[row] = size_in_head(head)
    unknown = [row for row, size in enumerate(sizes) if size is None]
    batches = Picked(view, indices[unknown]).stream([name])
    for row, size in zip(
        unknown, (each for batch in batches for each in sizes_of_cells(batch.columns[name])), strict=True
    ):
        sizes[row] = size
    return sizes
