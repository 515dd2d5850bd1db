"""The table that a reading makes: a row for each sample, and columns that read its files."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter import storage
from converter.dataset.reading.listing import Listing
from converter.dataset.reading.paths import Unlisted
from converter.errors import DataError, SampleError
from converter.readers.base import UNKNOWN_SIZE, ImageFiles
from converter.readers.tables.source import TableSource
from converter.readers.tables.table import Cells
from converter.readers.tables.xml import xml_as_json
from converter.schema.batches import Batch, Indices, for_each_value
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.storage.text import EncodingError, decode_text
from converter.storage.trees.base import Tree
from converter.storage.trees.folders import LocalTree


@dataclass
class FileColumn:
    """A column of files, whose cells are their bytes."""

    tree: Tree
    listing: Listing
    listed: NDArray[Any]
    """Each row's file in the listing, or -1."""
    others: dict[int, Unlisted | SampleError] = field(default_factory=dict)
    """By row, for those that are neither listed nor blank."""
    blank: SampleError | None = None
    """The cell of a row that has no file."""

    def __len__(self) -> int:
        return len(self.listed)

    @classmethod
    def joined(cls, parts: Sequence[FileColumn]) -> FileColumn:
        starts = np.cumsum([0, *map(len, parts)]).tolist()
        pairs = zip(starts, parts, strict=False)
        others = {start + row: each for start, part in pairs for row, each in part.others.items()}
        return cls(parts[0].tree, parts[0].listing, np.concatenate([part.listed for part in parts]), others)

    def at(self, rows: Indices) -> FileColumn:
        """-1 stands for a row without a file."""
        kept = np.flatnonzero(np.isin(rows, list(self.others))).tolist()
        others = {at: self.others[int(rows[at])] for at in kept}
        return FileColumn(self.tree, self.listing, np.append(self.listed, -1)[rows], others, self.blank)

    def checksum(self) -> list[Any]:
        """This also finds their sizes."""
        unlisted = [(each.size, each.version) for each in self.others.values() if isinstance(each, Unlisted)]
        listed = self.listed if self.listed.min(initial=0) >= 0 else self.listed[self.listed >= 0]
        return [self.listing.look_up(self.tree, listed), unlisted]

    def keys(self, rows: Indices) -> list[str]:
        files = self.listed[rows]
        keys = self.listing.paths(files[files >= 0])
        for at in np.flatnonzero(files < 0).tolist():
            other = self.others.get(int(rows[at]))
            if isinstance(other, Unlisted):
                is_outside = other.offset is None
                keys.insert(at, os.path.relpath(other.path, self.tree.location) if is_outside else other.path)
            else:
                keys.insert(at, str(other and other.key))
        return keys

    def take(self, rows: Indices) -> list[Any]:
        files = self.listed[rows]
        cells = self.listing.read(self.tree, files[files >= 0])
        rest = np.flatnonzero(files < 0)
        for at, cell in zip(rest.tolist(), storage.gather(self._other, rows[rest].tolist()), strict=True):
            cells.insert(at, cell)
        return cells

    def _other(self, row: int) -> bytes | SampleError | None:
        file = self.others.get(row, self.blank)
        if not isinstance(file, Unlisted):
            return file
        if file.offset is None:
            return storage.read_files([file.path], [file.size])[0]
        return self.tree.read([file.path], [file.size], [file.offset])[0]

    def sizes(self, rows: Indices) -> Indices:
        files = self.listed[rows]
        sizes = np.full(len(rows), UNKNOWN_SIZE, np.int64)
        sizes[files >= 0] = self.listing.sizes[files[files >= 0]]
        for at in np.flatnonzero(files < 0).tolist():
            sizes[at] = getattr(self.others.get(int(rows[at])), "size", UNKNOWN_SIZE)
        return np.maximum(sizes, UNKNOWN_SIZE)

    def pieces(self, rows: Indices, offsets: Indices, lengths: Indices) -> list[bytes]:
        paths = (storage.join(self.tree.location, path) for path in self.keys(rows))
        return storage.gather(_piece, list(zip(paths, offsets.tolist(), lengths.tolist(), strict=True)))


def _piece(piece: tuple[str, int, int]) -> bytes:
    path, offset, length = piece
    try:
        with open(path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), length, offset)
    except OSError:
        # The conversion reports it.
        return b""


@dataclass
class DecodedFiles:
    """A column of files whose cells are their text, their JSON or their array."""

    files: FileColumn
    type: str
    encoding: str | None
    images: FileColumn | None = None
    """If given, a file may be a link out of the tree only where its image is one too."""

    def sizes(self, rows: Indices) -> Indices:
        return self.files.sizes(rows)

    def take(self, rows: Indices) -> list[Any]:
        found = zip(rows.tolist(), self.files.take(rows), self.files.keys(rows), strict=True)
        return [self._cell(row, data, path) if isinstance(data, bytes) else data for row, data, path in found]

    def _leads_outside(self, path: str) -> bool:
        top = self.files.tree.location
        return not os.path.realpath(os.path.join(top, path)).startswith(
            os.path.join(os.path.realpath(top), "")
        )

    def _cell(self, row: int, data: bytes, path: str) -> Any:
        is_foreign = self.images is not None and self._leads_outside(path)
        if is_foreign and self.images and not self._leads_outside(self.images.keys(np.array([row]))[0]):
            return SampleError(
                f"{path} is a link that leads outside the dataset's folder",
                "If you trust the dataset, give --allow-outside-paths.",
            )
        try:
            if self.type == "bytes":
                return data
            if self.type == "array":
                return np.load(io.BytesIO(data), allow_pickle=False)
            text = decode_text(data, path, self.encoding)
            if self.type == "json":
                return xml_as_json(text) if text.lstrip()[:1] == "<" else json.loads(text)
            return text.replace("\r\n", "\n").replace("\r", "\n").strip()
        except EncodingError:
            raise
        except DataError as error:
            return SampleError(str(error))
        except (ValueError, EOFError, RecursionError, MemoryError) as error:
            return SampleError(f"{path} is not valid ({error})", "Fix or remove it.")


class ImageTable(TableSource):
    warnings: list[str]
    decisions: list[Decision]

    def __init__(self, images: FileColumn, name: str) -> None:
        super().__init__(len(images), images.keys)
        self.images, self._image_name = images, name
        self._from_image: dict[str, Callable[[int, Any], Any]] = {}
        self.add(name, Field(name, "image"), images)
        self.paths, self.warnings, self.decisions = (images.tree.location,), [], []
        self.save: Callable[[], dict[str, Any]] = dict
        self.saved: dict[str, Any] = {}
        """With what `save` gives: all that the workers of a job need beside the list of files."""

    def add_from_image(self, field: Field, make: Callable[[int, Any], Any]) -> None:
        """A column whose cells are made from their row and its image file, as boxes that need its size."""
        self.add(field.name, field, Cells.of(()))
        self._from_image[field.name] = make

    def rename_image(self, field: Field) -> None:
        del self.columns[self._image_name], self._fields[self._image_name]
        self._image_name = field.name
        self.add(field.name, field, self.images)

    def free_name(self, name: str) -> str:
        while name in self.columns:
            name += "_"
        return name

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        made = [name for name in columns if name in self._from_image]
        if not made:
            return super().read(indices, columns)
        batch = super().read(indices, list({self._image_name, *columns}.difference(made)))
        pairs = list(zip(indices.tolist(), batch.columns[self._image_name], strict=True))
        for name in made:
            batch.columns[name] = for_each_value(partial(_from_pair, self._from_image[name]), pairs)
        return batch.only(columns)

    def estimated_bytes(self, indices: Indices) -> Indices:
        sizes, unknown = super().estimated_bytes(indices), self.images.sizes(indices) == UNKNOWN_SIZE
        if unknown.any():
            sizes[unknown] += self._usual_size
        return sizes

    @cached_property
    def _usual_size(self) -> int:
        sizes = self.images.sizes(np.arange(0, self.length, self.length // 100_000 + 1))
        return int(sizes[sizes > 0].mean()) if (sizes > 0).any() else 0

    def image_files(self, column: str) -> ImageFiles | None:
        files = self.columns[column]
        if not isinstance(files, FileColumn):
            return None
        return ImageFiles(files.sizes, files.pieces if isinstance(files.tree, LocalTree) else None)

    def listing(self) -> bytes:
        return self.images.listing.to_bytes(self.saved | {"engine": self.save()})


def _from_pair(make: Callable[[int, Any], Any], pair: tuple[int, Any]) -> Any:
    return make(*pair)
