"""A `.npy` that converter wrote, with its keys and manifest. An ordinary reading sees only the array."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import xxhash

from converter import storage
from converter.errors import DataError
from converter.readers.base import Source
from converter.schema.batches import Batch, Indices
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.schema.manifest import Manifest
from converter.storage.formats.recordio import unescape_key
from converter.storage.formats.values import little_endian
from converter.writers.npy import NpyWriter


class NpySource(Source):
    """Of the fields, only the array can be read."""

    format = "npy"
    length: int

    def __init__(self, location: str) -> None:
        keys, fields, described = NpyWriter.side_files(location)
        if not storage.exists(described):
            return
        self.manifest = Manifest.from_bytes(storage.read_file(described, MAX_MANIFEST_BYTES), described)
        self.schema, self.length, self._layout = (
            self.manifest.schema,
            self.manifest.samples,
            self.manifest.layout,
        )
        self._sides = {"keys": keys, "fields": fields}
        self.array = self.schema[self._layout["array"]]
        self._file = storage.RandomFile(location)
        self._row_bytes = int(np.prod(self.array.shape or ())) * little_endian(self.array).itemsize
        self._start = self._layout["bytes"] - self.length * self._row_bytes
        if self._file.size != self._layout["bytes"]:
            raise DataError(f"{described} does not match {location}. Copy both again, or convert again.")
        self.key_lines = self.lines("keys")

    def lines(self, side: str) -> list[bytes]:
        """Of the file of `keys` or of `fields`."""
        path = self._sides[side]
        data = storage.read_file(path) if storage.exists(path) else b""
        if xxhash.xxh3_64_hexdigest(data) != self._layout[side]:
            raise DataError(f"{path} is missing or was edited. Copy it again, or convert again.")
        return data.splitlines(keepends=True)

    def rows(self, indices: Indices) -> list[bytes]:
        starts = self._start + indices * self._row_bytes
        return self._file.read_ranges(starts.tolist(), [self._row_bytes] * len(indices))

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        batch = Batch([unescape_key(self.key_lines[index][:-1].decode()) for index in indices.tolist()], {})
        if self.array.name in columns:
            items = np.frombuffer(b"".join(self.rows(indices)), little_endian(self.array))
            batch.columns[self.array.name] = items.reshape(len(indices), *self.array.shape or ())
        return batch

    def estimated_bytes(self, indices: Indices) -> Indices:
        return np.full(len(indices), self._row_bytes, np.int64)
