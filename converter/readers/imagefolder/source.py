"""A folder's images as samples, with the label from its class folder and the caption from beside it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from converter.errors import DataError, SampleError
from converter.options import Options
from converter.readers.base import ImageFiles, Source
from converter.readers.imagefolder.listing import NO_CAPTION, Listing
from converter.readers.imagefolder.pieces import listed_images
from converter.readers.imagefolder.trees import Tree
from converter.readers.imagefolder.walk import caption_path
from converter.readers.tables.requests import Requests
from converter.readers.tables.text import decode_text
from converter.records import Batch, Column, Indices
from converter.schema import Field, Schema
from converter.wording import some


class FolderSource(Source):
    format = "imagefolder"

    def __init__(self, tree: Tree, files: Listing, options: Options) -> None:
        self.tree, self.files = tree, files
        self.length = len(files)
        self.fingerprint = files.fingerprint
        self.paths = (tree.location,)
        self.warnings = list(files.warnings)
        self.ignored_files = files.ignored_files

        fields = [Field("image", "image")]
        if files.classes is not None:
            fields.append(Field("label", "class", classes=tuple(files.classes)))
            labels = {name: label for label, name in enumerate(files.classes)}
            depth = 1 if options.split else 0
            self._labels = np.array([labels[folder.split("/")[depth]] for folder in files.folders], np.int64)
        if "caption_size" in files.columns and self._takes_captions(options):
            fields.append(Field("text", "text"))
        self.schema = Schema(fields)

    def _takes_captions(self, options: Options) -> bool:
        bare = np.flatnonzero(self.files.columns["caption_size"] == 0)
        if len(bare) == 0:
            return True
        captioned = len(self.files) - len(bare)
        # One stray notes.txt beside notes.png does not make a dataset of captions.
        requests = Requests(options)
        if 2 * captioned >= len(self.files) or requests.names("text") or requests.fills("text"):
            names = some(self.files.paths(bare[:3]), len(bare))
            note = f"Images without a .txt caption have a null text: {names}."
            self.warnings = [*self.warnings, note]
            return True
        self.ignored_files += captioned
        if captioned:
            note = (
                f"Only {captioned:,} of {len(self.files):,} images have a .txt beside them, so no captions "
                "were read. To read them, and give the other images an empty one, add: --fill text="
            )
            self.warnings = [*self.warnings, note]
        return False

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        files = self.files
        keys = files.paths(indices)
        cells: dict[str, Column] = {}
        for name in columns:
            if name == "image":
                cells[name] = self.tree.read(
                    keys, files.column("size", indices), files.column("place", indices)
                )
            elif name == "label":
                cells[name] = self._labels[files.folder_of(indices)]
            else:
                cells[name] = self._captions(keys, indices)
        return Batch(keys, cells)

    def _captions(self, keys: list[str], indices: Indices) -> list[Any]:
        sizes, places, forms = (
            self.files.column(f"caption_{name}", indices) for name in ("size", "place", "form")
        )
        rows = [row for row, size in enumerate(sizes) if size]
        paths = [caption_path(keys[row], forms[row]) for row in rows]
        read = self.tree.read(paths, [sizes[row] + NO_CAPTION for row in rows], [places[row] for row in rows])
        captions: list[Any] = [None] * len(keys)
        for row, path, data in zip(rows, paths, read, strict=True):
            captions[row] = data if isinstance(data, SampleError) else _caption(data, path)
        return captions

    def estimated_bytes(self, indices: Indices) -> Indices:
        weights: Indices = np.maximum(self.files.columns["size"][indices], 0)
        if "caption_size" in self.files.columns:
            weights += self.files.columns["caption_size"][indices]
        return weights

    def image_files(self, column: str) -> ImageFiles:
        return listed_images(self.tree, self.files, lambda indices: indices)

    def listing(self) -> bytes:
        return self.files.to_bytes()


def _caption(data: bytes, path: str) -> str | SampleError:
    try:
        return decode_text(data, path).replace("\r\n", "\n").replace("\r", "\n").strip()
    except DataError as error:
        return SampleError(str(error))
