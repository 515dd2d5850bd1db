"""The files in which a dataset's samples lie, and reading the samples from local copies of them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from converter import storage
from converter.dataset.opening import open_source
from converter.dataset.selection.where.sizes import read_sizes
from converter.dataset.sources import Head
from converter.errors import DataError, SampleError
from converter.options import Options
from converter.readers.base import Source
from converter.readers.beton import BetonSource
from converter.readers.shard_set import ShardSet, stem_of
from converter.readers.wrappers import Concatenation, Picked, Wrapper
from converter.schema.batches import Batch, Indices
from converter.storage.cache import Copy, Original
from converter.storage.http import is_http

COPIES: ContextVar[Mapping[int, Copy]] = ContextVar("copies")
"""By shard, the copies that may be read now."""


class Shards(Concatenation):
    """Stands in for a set of shards, or for a single file. What has no sound copy is read where it lies."""

    def __init__(self, stored: Source) -> None:
        self._stored, self.format, self.schema = stored, stored.format, stored.schema
        self._open: Callable[[str], Source]
        if isinstance(stored, ShardSet):
            self.lengths, self._open = stored.lengths, stored.open_shard
        else:
            self.lengths, self._open = [stored.length or 0], partial(open_source, options=Options())
        super().__init__(self.lengths)
        self.is_remote = storage.is_url(stored.paths[0])
        self._opened: dict[Copy, Source | None] = {}

    def originals(self) -> list[list[Original]]:
        """Each shard's file, and then its side files."""
        if isinstance(self._stored, ShardSet):
            return self._stored.files()
        files = map(storage.RandomFile, self._stored.paths)
        return [[Original(file.location, file.size, file.version) for file in files]]

    def numbers(self, positions: Indices) -> Indices:
        return np.searchsorted(self._starts[1:-1], positions, side="right")

    def part(self, number: int) -> Source:
        return self._stored.part(number) if isinstance(self._stored, ShardSet) else self._stored

    def read_part(self, number: int, indices: Indices, columns: Sequence[str]) -> Batch:
        copies = COPIES.get({})
        batch = self._read_copy(copies, number, indices, columns) if number in copies else None
        return self.part(number).read(indices, columns) if batch is None else batch

    def _read_copy(
        self, copies: Mapping[int, Copy], number: int, indices: Indices, columns: Sequence[str]
    ) -> Batch | None:
        own = copies[number]
        try:
            if own not in self._opened:
                in_use = set(copies.values())
                kept = {each: source for each, source in list(self._opened.items()) if each in in_use}
                self._opened = kept | {own: self._open(own.path)}
            source = self._opened.get(own)
            if source is None:
                return None
            if source.length == self.lengths[number] and self.schema.extends(source.schema):
                batch = source.read(indices, columns)
                listed = (cells for cells in batch.columns.values() if isinstance(cells, list))
                if not any(isinstance(cell, SampleError) for cells in listed for cell in cells):
                    return batch
        except DataError:
            pass
        # The original then tells whose fault it is.
        own.distrust()
        self._opened[own] = None
        return None

    def image_sizes(self, name: str, positions: Indices) -> Indices | None:
        """From the tables or the images' headers. None if that leaves some unknown."""
        sizes = np.empty((len(positions), 2), np.int64)

        def find(share: tuple[int, Indices, Indices]) -> bool:
            number, rows, own = share
            part = self.part(number)
            if isinstance(reader := layers(part)[-1], BetonSource):
                sizes[rows] = reader.image_sizes(name, own)
                return True
            found = read_sizes(part, name, own)
            if is_known := all(isinstance(size, tuple) for size in found):
                sizes[rows] = np.reshape(found, (-1, 2))
            return is_known

        return sizes if all(storage.gather(find, list(self._by_part(positions)))) else None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": {}}


def with_shards(source: Source) -> tuple[Source, Shards | None]:
    """The same source over `Shards`, if its samples lie in a set of shards or in one converted file."""
    *wrappers, stored = layers(source)
    if not isinstance(stored, ShardSet) and not _is_one_file(stored):
        return source, None
    if any(each.length != each.inner.length and not isinstance(each, (Picked, Head)) for each in wrappers):
        return source, None
    shards = Shards(stored)
    inner: Source = shards
    for wrapper in map(copy.copy, reversed(wrappers)):
        wrapper.inner, inner = inner, wrapper
    return inner, shards


def stored_positions(source: Source, indices: Indices) -> Indices:
    """Where the samples of a source from `with_shards` lie in its shards."""
    for layer in layers(source):
        indices = layer.inner_indices(indices) if isinstance(layer, Picked) else indices
    return indices


def _is_one_file(stored: Source) -> bool:
    """With its side files. Only a converted one reads the same without the options it was opened with."""
    paths, is_converted = stored.paths, stored.manifest is not None or stored.format == "beton"
    if not is_converted or len(set(map(stem_of, paths))) != 1:
        return False
    return not is_http(paths[0]) and not storage.is_folder(paths[0])


def layers(source: Source) -> list[Any]:
    return [source, *layers(source.inner)] if isinstance(source, Wrapper) else [source]
