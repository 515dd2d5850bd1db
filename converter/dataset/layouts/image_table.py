"""The table that a layout makes: a row for each image file, and any further columns."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from converter import storage
from converter.dataset.columns.requests import Requests
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.listing import NO_CAPTION, Listing
from converter.dataset.layouts.matching import Found, Unlisted
from converter.dataset.layouts.walk import caption_path
from converter.errors import DataError, SampleError, quote_names
from converter.options import Options
from converter.readers.base import UNKNOWN_SIZE, ImageFiles
from converter.readers.tables.source import TableSource
from converter.readers.tables.table import Cells
from converter.schema.batches import Batch, Indices, for_each_value
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.schema.manifest import fingerprint
from converter.storage.text import EncodingError, decode_text
from converter.storage.trees.base import Tree
from converter.storage.trees.folders import LocalTree


@dataclass
class Files:
    """A column of files, whose cells are their bytes."""

    tree: Tree
    listing: Listing
    listed: Indices | None = None
    """Each row's place in the listing, or -1. None if the rows are the listing's."""
    others: dict[int, Unlisted | SampleError] = field(default_factory=dict)
    """By row, for those that are neither listed nor blank."""

    @classmethod
    def of(cls, tree: Tree, listing: Listing, found: Sequence[Found]) -> Files:
        listed = np.array([each if isinstance(each, int) else -1 for each in found], np.int64)
        others = ((row, found[row]) for row in np.flatnonzero(listed < 0).tolist())
        return cls(
            tree,
            listing,
            listed,
            {row: each for row, each in others if isinstance(each, (Unlisted, SampleError))},
        )

    def __len__(self) -> int:
        return len(self.listing if self.listed is None else self.listed)

    def places(self, rows: Indices) -> Indices:
        return rows if self.listed is None else self.listed[rows]

    def keys(self, rows: Indices) -> list[str]:
        places = self.places(rows)
        keys = self.listing.paths(places[places >= 0])
        for at in np.flatnonzero(places < 0).tolist():
            other = self.others[int(rows[at])]
            if isinstance(other, SampleError):
                keys.insert(at, str(other.key))
            else:
                keys.insert(
                    at, os.path.relpath(other.path, self.tree.location) if other.place is None else other.path
                )
        return keys

    def take(self, rows: Indices) -> list[Any]:
        places, files = self.places(rows), self.listing
        known = places[places >= 0]
        cells: list[Any] = self.tree.read(
            files.paths(known), files.column("size", known), files.column("place", known)
        )
        rest = np.flatnonzero(places < 0)
        for at, cell in zip(rest.tolist(), storage.gather(self._other, rows[rest].tolist()), strict=True):
            cells.insert(at, cell)
        return cells

    def _other(self, row: int) -> bytes | SampleError | None:
        file = self.others.get(row)
        if not isinstance(file, Unlisted):
            return file
        if file.place is None:
            return storage.read_files([file.path], [file.size])[0]
        return self.tree.read([file.path], [file.size], [file.place])[0]

    def sizes(self, rows: Indices) -> Indices:
        places = self.places(rows)
        sizes = np.full(len(rows), UNKNOWN_SIZE, np.int64)
        sizes[places >= 0] = self.listing.columns["size"][places[places >= 0]]
        for at in np.flatnonzero(places < 0).tolist():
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
class ByFolder:
    """A column with one value for each folder of images."""

    images: Files
    values: list[Any]

    def take(self, rows: Indices) -> list[Any]:
        places = self.images.places(rows)
        pairs = zip(places.tolist(), self.images.listing.folder_of(places).tolist(), strict=True)
        return [self.values[folder] if place >= 0 else None for place, folder in pairs]


@dataclass
class Captions:
    """The text of the `.txt` beside each image."""

    images: Files
    encoding: str | None

    def sizes(self, rows: Indices) -> Indices:
        """With NO_CAPTION where there is none."""
        places = self.images.places(rows)
        return np.where(places < 0, 0, self.images.listing.columns["caption_size"][places]) + NO_CAPTION

    def take(self, rows: Indices) -> list[Any]:
        sizes, files = self.sizes(rows), self.images.listing
        present = np.flatnonzero(sizes != NO_CAPTION)
        places = self.images.places(rows)[present]
        paths = list(map(caption_path, files.paths(places), files.column("caption_form", places)))
        read = self.images.tree.read(paths, sizes[present].tolist(), files.column("caption_place", places))
        captions: list[Any] = [None] * len(rows)
        for at, path, data in zip(present.tolist(), paths, read, strict=True):
            captions[at] = data if isinstance(data, SampleError) else self._text(data, path)
        return captions

    def _text(self, data: bytes, path: str) -> str | SampleError:
        try:
            text = decode_text(data, path, self.encoding)
        except EncodingError:
            raise
        except DataError as error:
            return SampleError(str(error))
        return text.replace("\r\n", "\n").replace("\r", "\n").strip()


class ImageTable(TableSource):
    """Make it once the layout has read its files, so that the fingerprint covers them."""

    warnings: list[str]
    decisions: list[Decision]

    def __init__(self, folder: Folder, images: Files, name: str = "image") -> None:
        super().__init__(len(images), images.keys)
        self.images, self._image_name = images, name
        self._from_image: dict[str, Callable[[int, Any], Any]] = {}
        self.add(name, Field(name, "image"), images)
        self.paths = (folder.tree.location,)
        self.warnings, self.decisions = [*images.listing.warnings, *folder.warnings], []
        self.ignored_files = images.listing.ignored_files
        self.fingerprint = fingerprint([images.listing.fingerprint, folder.split, folder.digests])

    def add_from_image(self, field: Field, make: Callable[[int, Any], Any]) -> None:
        """A column whose cells are made from their row and its image file, as boxes that need its size."""
        self.add(field.name, field, Cells.of(()))
        self._from_image[field.name] = make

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
        sizes = self.images.listing.columns["size"]
        sizes = sizes[:: len(sizes) // 100_000 + 1]
        return int(sizes[sizes > 0].mean()) if (sizes > 0).any() else 0

    def add_captions(self, options: Options) -> None:
        files = self.images.listing
        if "caption_size" not in files.columns:
            return
        bare = np.flatnonzero(files.columns["caption_size"] == 0)
        captioned, requests = len(files) - len(bare), Requests(options)
        # One stray notes.txt beside notes.png does not make a dataset of captions.
        if 2 * captioned < len(files) and not requests.names("text") and not requests.fills("text"):
            self.ignored_files += captioned
            if captioned:
                self.warnings.append(
                    f"Only {captioned:,} of {len(files):,} images have a .txt beside them, so no captions "
                    "were read. To read them, and give the other images an empty one, add: --fill text="
                )
            return
        self.add("text", Field("text", "text"), Captions(self.images, options.encoding))
        evidence = f"{captioned:,} of {len(files):,} images have one"
        self.decisions.append(
            Decision("The .txt files are captions", evidence, "--field image", obvious=True)
        )
        if len(bare):
            names = quote_names(files.paths(bare[:3]), len(bare))
            self.warnings.append(f"Images without a .txt caption have a null text: {names}.")

    def image_files(self, column: str) -> ImageFiles | None:
        files = self.columns[column]
        if not isinstance(files, Files):
            return None
        return ImageFiles(files.sizes, files.pieces if isinstance(files.tree, LocalTree) else None)

    def listing(self) -> bytes:
        return self.images.listing.to_bytes()


def _from_pair(make: Callable[[int, Any], Any], pair: tuple[int, Any]) -> Any:
    return make(*pair)
