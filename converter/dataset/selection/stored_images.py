"""What each SOURCE of a view can tell of its image files without reading them whole."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from converter.dataset.selection.objects import KeptBoxes
from converter.dataset.sources import JoinedSources, Shaped
from converter.readers.base import ImageFiles, Source
from converter.schema.batches import Indices


class SourceImages(NamedTuple):
    """The images of one SOURCE."""

    reader: Source
    column: str | None
    files: ImageFiles | None


def stored_images(view: Source, name: str) -> list[SourceImages]:
    """For each SOURCE of the view, in order."""
    view = view.inner if isinstance(view, KeptBoxes) else view
    parts = view.parts if isinstance(view, JoinedSources) else [view]
    columns = [
        (part.inner, part.column_of(name)) if isinstance(part, Shaped) else (part, name) for part in parts
    ]
    return [
        SourceImages(reader, column, files_of(reader, column, len(parts) == 1)) for reader, column in columns
    ]


def by_source(parts: list[SourceImages], indices: Indices) -> Iterator[tuple[SourceImages, Indices, Indices]]:
    """Each SOURCE that is concerned, with the rows of `indices` that lie in it and their places there."""
    start = 0
    for part in parts:
        end = start + (part.reader.length or 0)
        rows = np.flatnonzero((start <= indices) & (indices < end))
        if len(rows):
            yield part, rows, indices[rows] - start
        start = end


def files_of(reader: Source, column: str | None, alone: bool) -> ImageFiles | None:
    files = reader.image_files(column) if column and reader.schema[column].type == "image" else None
    return None if files and files.includes_header and not alone else files
