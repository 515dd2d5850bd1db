"""A folder of shards, as `--shard-size` writes it, read as one dataset."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from converter import readers, storage
from converter.errors import DataError
from converter.formats.manifest import fingerprint
from converter.formats.shards import SHARD_INDEX, parse_index
from converter.limits import MAX_MANIFEST_BYTES
from converter.options import Options
from converter.readers.base import Source
from converter.records import Batch, Column, Indices

_MOST_OPEN = 256
"""An open shard holds a file descriptor, of which a process often may have 1,024."""


def splits(origin: str, options: Options) -> list[str]:
    return []


def open_source(origin: str, options: Options, listing: bytes | None = None) -> ShardSet:
    return ShardSet(origin, options)


class ShardSet(Source):
    """Shards are opened when they are first read."""

    length: int

    def __init__(self, folder: str, options: Options) -> None:
        folder = storage.absolute(folder)
        index = storage.join(folder, SHARD_INDEX)
        self._listed = parse_index(storage.read_file(index, MAX_MANIFEST_BYTES), index)
        self._options = Options(allow_outside_paths=options.allow_outside_paths)
        self._opened: dict[int, Source] = {}
        self.shards = [storage.join(folder, shard.name) for shard in self._listed]
        """The location of each shard, in order."""
        found = {entry.name: entry for entry in storage.scan(folder)}
        for shard, location in zip(self._listed, self.shards, strict=True):
            if shard.name not in found:
                raise DataError(f"The shard {location} is missing. Copy or convert the whole set again.")
            if found[shard.name].size != shard.bytes:
                raise _foreign(location, f"it has {found[shard.name].size:,} bytes, not {shard.bytes:,}")

        first = readers.open_source(self.shards[0], self._options)
        self.format, self.schema, self.warnings = first.format, first.schema, first.warnings
        self.cheap_to_shuffle = first.cheap_to_shuffle and len(self.shards) <= _MOST_OPEN
        self._opened[0] = self._checked(0, first)
        self._starts = np.cumsum([0, *(shard.samples for shard in self._listed)], dtype=np.int64)
        self.length = int(self._starts[-1])
        self.paths = (folder,)
        self.manifest = first.manifest and replace(first.manifest, samples=self.length, layout={})
        versions = [found[shard.name].version for shard in self._listed]
        self.fingerprint = fingerprint([self._listed, first.fingerprint, versions])

    def shard(self, number: int) -> Source:
        source = self._opened.get(number)
        if source is None:
            source = self._checked(number, readers.open_source(self.shards[number], self._options))
            for oldest in list(self._opened)[: 1 - _MOST_OPEN]:
                self._opened.pop(oldest, None)
            self._opened[number] = source
        return source

    def _checked(self, number: int, source: Source) -> Source:
        if source.length != self._listed[number].samples or source.schema != self.schema:
            raise _foreign(self.shards[number], "its fields or its number of samples differ")
        return source

    def _by_shard(self, indices: Indices) -> Iterator[tuple[Source, Indices, Indices]]:
        """Each shard that is concerned, with the rows of `indices` that lie in it and their places there."""
        numbers = np.searchsorted(self._starts, indices, side="right") - 1
        order = np.argsort(numbers, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            number = int(numbers[rows[0]]) if len(rows) else 0
            yield self.shard(number), rows, indices[rows] - self._starts[number]

    def estimated_bytes(self, indices: Indices) -> Indices:
        weights = np.empty(len(indices), np.int64)
        for shard, rows, places in self._by_shard(indices):
            weights[rows] = shard.estimated_bytes(places)
        return weights

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        read = [(rows, shard.read(places, columns)) for shard, rows, places in self._by_shard(indices)]
        batches = [batch for _, batch in read]
        if len(batches) == 1:
            return batches[0]
        joined = Batch(
            [key for batch in batches for key in batch.keys],
            {name: _end_to_end([batch.columns[name] for batch in batches]) for name in columns},
        )
        return joined.take(np.argsort(np.concatenate([rows for rows, _ in read])))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": {}}


def _end_to_end(columns: list[Column]) -> Column:
    if all(isinstance(column, np.ndarray) for column in columns):
        return np.concatenate(columns)
    plain = (each.tolist() if isinstance(each, np.ndarray) and each.ndim == 1 else each for each in columns)
    return [cell for column in plain for cell in column]


def _foreign(location: str, cause: str) -> DataError:
    return DataError(f"The shard {location} is damaged or from another set: {cause}. Copy the set again.")
