"""A source over shards, whether they are files or a live dataset's tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from converter.readers.base import Source, Untyped
from converter.readers.huggingface import arrays
from converter.readers.huggingface.cells import ImagePaths, files_with_paths, to_cells
from converter.readers.huggingface.description import Description
from converter.readers.huggingface.shards import ArrowShard, bounds_of, reading, runs
from converter.schema.batches import Batch, Column, Indices, as_list, concatenate
from converter.schema.class_lists import renumber
from converter.schema.fields import Schema
from converter.schema.manifest import Manifest
from converter.storage.formats.parquet import unescape_key

# What holding a cell as a Python object adds.
_CELL_BYTES = 32


class ArrowSource(Source):
    """Reads the rows of Arrow or Parquet shards."""

    format = "huggingface"
    length: int

    def __init__(self, described: Description, paths: ImagePaths) -> None:
        self.described, self._paths = described, paths
        self.schema = Schema.from_json(described.fields)
        self.is_interpreted = described.key_column is not None
        self.untyped = {
            name: Untyped(declared=self.schema[name] if self.schema[name].type == "bytes" else None)
            for name in described.untyped
        }
        self.cheap_to_shuffle = described.seeks
        self.warnings = list(described.warnings)
        self.manifest = Manifest.from_bytes(described.manifest.encode(), "") if described.manifest else None
        self._shard_bounds = bounds_of([sum(rows) for rows in described.rows])
        rows, sizes = (
            np.array([n for each in part for n in each], np.int64)
            for part in (described.rows, described.sizes)
        )
        self._chunk_bounds = bounds_of(rows)
        stored = np.maximum(sizes // np.maximum(rows, 1), described.least_row_bytes)
        self._row_bytes: Indices = stored + _CELL_BYTES * len(self.schema)
        self.length = int(self._shard_bounds[-1])

    def shard(self, number: int) -> ArrowShard:
        raise NotImplementedError

    def fetch_image(self, path: str) -> bytes:
        return self._paths(path)

    def rows_of(self, indices: Indices) -> Indices:
        """Where the samples lie in the shards."""
        return indices

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self._row_bytes[np.searchsorted(self._chunk_bounds, self.rows_of(indices), side="right") - 1]

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        indices = np.asarray(indices, np.int64)
        if len(indices) and not 0 <= indices.min() <= indices.max() < self.length:
            raise IndexError(f"there are only {self.length} samples")
        key_column = self.described.key_column
        names = list(dict.fromkeys([*columns, key_column] if key_column else columns))
        rows, order = self.rows_of(indices), None
        if (np.diff(rows) <= 0).any():
            rows, order = np.unique(rows, return_inverse=True)
        parts: dict[str, list[Column]] = {name: [] for name in names}
        for number, wanted in runs(self._shard_bounds, rows) if names else ():
            shard = self.shard(number)
            with reading(shard.name):
                for piece in shard.pieces(wanted, names):
                    for name in names:
                        parts[name].append(self._cells(number, name, piece[name]))
        cells = {name: _in_order(concatenate(parts[name]), order) for name in names}
        keys = (
            _stored_keys(cells.pop(key_column), indices) if key_column else list(map(str, indices.tolist()))
        )
        return Batch(keys, cells)

    def _cells(self, shard: int, name: str, array: Any) -> Column:
        if name == self.described.key_column:
            return arrays.blobs(array)
        if name in self.described.untyped and self.schema[name].type == "json":
            return files_with_paths(array)
        cells = to_cells(self.schema[name], array, self.described.json_features.get(name), self._paths)
        places = self.described.renumbered[shard].get(name) if self.described.renumbered else None
        if places is None:
            return cells
        return [renumber(cell, places) for cell in as_list(cells)]


def _stored_keys(cells: Column, indices: Indices) -> list[str]:
    pairs = zip(cells, indices.tolist(), strict=True)
    return [unescape_key(key) if isinstance(key, str) else str(index) for key, index in pairs]


def _in_order(whole: Column, order: Indices | None) -> Column:
    if order is None:
        return whole
    return whole[order] if isinstance(whole, np.ndarray) else [whole[row] for row in order.tolist()]
