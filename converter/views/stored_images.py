"""What each SOURCE of a view can tell of its image files without reading them whole."""

from __future__ import annotations

from typing import NamedTuple

from converter.readers.base import ImageFiles, Source
from converter.schema import SCALAR_DTYPES
from converter.views.sources import Joined, Shaped, Wrapper


class Stored(NamedTuple):
    """The images of one SOURCE."""

    reader: Source
    column: str | None
    files: ImageFiles | None


def stored_images(view: Source, name: str) -> list[Stored]:
    """For each SOURCE of the view, in order."""
    parts = view.parts if isinstance(view, Joined) else [view]
    columns = [
        (part.inner, part.column_of(name)) if isinstance(part, Shaped) else (part, name) for part in parts
    ]
    return [Stored(reader, column, _files(reader, column, len(parts) == 1)) for reader, column in columns]


def _files(reader: Source, column: str | None, alone: bool) -> ImageFiles | None:
    schema = reader.schema
    images = [field.name for field in schema.of_type("image")]
    # What `converter.open` gave may hide fields that its weights still count.
    if column is None or images != [column] or isinstance(reader, Wrapper):
        return None
    if files := reader.image_files(column):
        return files
    bare = all(
        each.name == column or (each is schema.label and each.type in SCALAR_DTYPES) for each in schema
    )
    # Such a record is its image and a header of one size. It compares with no other format's.
    return (
        ImageFiles(reader.estimated_bytes)
        if alone and bare and reader.format in ("recordio", "beton")
        else None
    )
