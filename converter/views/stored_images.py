"""What can be learnt of a view's image files without reading them whole: their sizes, and a piece of each."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from converter import storage
from converter.readers.base import Source
from converter.records import Indices
from converter.schema import SCALAR_DTYPES
from converter.views.sources import Joined, Shaped, Wrapper

UNKNOWN = -1
_PIECE = 512


class Stored(NamedTuple):
    """The images of one SOURCE."""

    reader: Source
    column: str | None
    sizes: Callable[[Indices], Indices] | None = None
    """Equal for identical files, or UNKNOWN."""
    pieces: Callable[[Indices, Indices], list[bytes]] | None = None
    """Given indices and their sizes, the bytes in the middle of each file."""


def stored_images(view: Source, name: str) -> list[Stored]:
    """For each SOURCE of the view, in order."""
    parts = view.parts if isinstance(view, Joined) else [view]
    columns = [
        (part.inner, part.column_of(name)) if isinstance(part, Shaped) else (part, name) for part in parts
    ]
    return [_stored(reader, column, alone=len(parts) == 1) for reader, column in columns]


def _stored(reader: Any, column: str | None, alone: bool) -> Stored:
    schema = reader.schema
    images = [field.name for field in schema.of_type("image")]
    # What `converter.open` gave may hide fields that its weights still count.
    if column is None or images != [column] or isinstance(reader, Wrapper):
        return Stored(reader, column)
    if reader.format == "beton" and hasattr(reader, "tables"):
        place = reader.tables.paged.index(schema.names.index(column))
        sizes, pieces = partial(_beton_sizes, reader, place), partial(_beton_pieces, reader, place)
        return Stored(reader, column, sizes, pieces)
    if hasattr(reader, "files") and hasattr(reader, "tree"):
        on_disk = os.path.isdir(reader.tree.location)
        return Stored(
            reader, column, partial(_file_sizes, reader), partial(_file_pieces, reader) if on_disk else None
        )
    if reader.format == "webdataset" and hasattr(reader, "index"):
        return Stored(reader, column, partial(_member_sizes, reader, column))
    bare = all(
        each.name == column or (each is schema.label and each.type in SCALAR_DTYPES) for each in schema
    )
    if alone and bare and reader.format in ("recordio", "beton"):
        # Such a record is its image and a header of one size. It compares with no other format's.
        return Stored(reader, column, reader.weights)
    return Stored(reader, column)


def _middles(sizes: Indices) -> tuple[Indices, Indices]:
    return sizes // 2, np.minimum(sizes - sizes // 2, _PIECE)


def _beton_sizes(reader: Any, place: int, indices: Indices) -> Indices:
    sizes: Indices = reader.tables.places(indices, reader.tables.rows(indices)).sizes[:, place]
    return sizes


def _beton_pieces(reader: Any, place: int, indices: Indices, sizes: Indices) -> list[bytes]:
    pointers = reader.tables.places(indices, reader.tables.rows(indices)).pointers[:, place]
    offsets, lengths = _middles(sizes)
    pieces: list[bytes] = reader.tables.file.read_ranges((pointers + offsets).tolist(), lengths.tolist())
    return pieces


def _file_sizes(reader: Any, indices: Indices) -> Indices:
    from converter.readers.imagefolder.source import FolderSource

    files = reader.files
    if isinstance(reader, FolderSource):
        own: Indices = files.columns["size"][indices]
        return own
    # A table's rows are not in the order of the files, but a row's key is its file's path.
    sizes = dict(zip(files.paths(np.arange(len(files))), files.columns["size"].tolist(), strict=True))
    return np.array([sizes.get(key, UNKNOWN) for key in reader.read(indices, []).keys], np.int64)


def _file_pieces(reader: Any, indices: Indices, sizes: Indices) -> list[bytes]:
    paths = (storage.join(reader.tree.location, key) for key in reader.read(indices, []).keys)
    offsets, lengths = _middles(sizes)
    return storage.gather(_file_piece, list(zip(paths, offsets.tolist(), lengths.tolist(), strict=True)))


def _file_piece(piece: tuple[str, int, int]) -> bytes:
    path, offset, length = piece
    try:
        with open(path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), length, offset)
    except OSError:
        # The conversion reports it.
        return b""


def _member_sizes(reader: Any, column: str, indices: Indices) -> Indices:
    sizes: Indices = np.maximum(reader.index.members[indices, reader._parts[column], 1], 0)
    return sizes
