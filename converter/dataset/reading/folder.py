"""A tree that is being read, with its list of files."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import xxhash

from converter import storage
from converter.dataset.columns.tables import MAX_TABLE_BYTES, read_table_file
from converter.dataset.reading.listing import Listing
from converter.dataset.reading.options import is_outside
from converter.errors import DataError, printable
from converter.options import Options
from converter.storage.text import decode_text
from converter.storage.trees.base import Tree

Found = TypeVar("Found")


@dataclass
class Folder:
    """A path may also be the whole location of a file outside the tree."""

    tree: Tree
    listing: Listing
    options: Options
    checksums: dict[str, str] = field(default_factory=dict)
    """Of the files that were read whole, by path."""
    _kept: dict[Any, Any] = field(default_factory=dict)

    def once(self, key: Any, find: Callable[[], Found]) -> Found:
        """So that detection and each split do not repeat one piece of work."""
        if key not in self._kept:
            self._kept[key] = find()
        found: Found = self._kept[key]
        return found

    def name(self, path: str) -> str:
        return printable(path) if is_outside(path) else self.tree.name(path)

    def open(self, path: str) -> storage.RandomFile:
        file = self.listing.find(path)
        if file is None:
            return storage.RandomFile(path) if is_outside(path) else self.tree.open(path)
        listing = self.listing
        listing.look_up(self.tree, np.array([file]))
        if listing.sizes[file] < 0:
            raise DataError(f"Cannot read {self.name(path)}: it is missing, or no regular file. Restore it.")
        offset = int(listing.offsets[file]) if len(listing.offsets) else 0
        return self.tree.open_listed(path, (int(listing.sizes[file]), 0, offset))

    def ends(self, path: str, count: int) -> bytes:
        """A file's first and last bytes, to judge it by."""
        file = self.open(path)
        if file.size <= 2 * count:
            return file.read(0, file.size)
        return file.read(0, count) + b"\n" + file.read(file.size - count, count)

    def read(self, path: str) -> bytes:
        if is_outside(path):
            data = read_table_file(path)
        elif (file := self.open(path)).size > MAX_TABLE_BYTES:
            raise DataError(f"{self.name(path)} is past the limit of {MAX_TABLE_BYTES:,} bytes. Split it.")
        else:
            data = file.read(0, file.size)
        self.checksums[path] = xxhash.xxh3_128_hexdigest(data)
        return data

    def utf8(self, path: str) -> bytes:
        """For JSON so large that a second copy counts. ASCII, as Python writes it, is UTF-8 already."""
        data = self.read(path)
        is_ready = data.startswith(b'{"') and data[-8:].rstrip().endswith(b"}") and data.isascii()
        return data if is_ready else decode_text(data, self.name(path), self.options.encoding).encode()

    def text(self, path: str) -> str:
        return decode_text(self.read(path), self.name(path), self.options.encoding)
