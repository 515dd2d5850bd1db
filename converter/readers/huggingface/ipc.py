"""Arrow IPC files and streams. A local one is mapped into memory, so only the rows in hand are touched."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from converter import storage
from converter.readers.huggingface import arrays, checks
from converter.readers.huggingface.mappings import map_file, release_pages
from converter.readers.huggingface.remote_batches import FILE_MAGIC, RemoteBatches
from converter.readers.huggingface.shards import ArrowFile, FileShard, Piece, bounds_of, damaged, pick, runs
from converter.schema.batches import Indices

_REGION_BYTES = 2 << 20
"""Touching one byte of a mapping may bring this much into the process."""
_REGIONS_HELD = 16


class IpcShard(FileShard):
    """Read from a mapping if it can be, else by byte range, else a whole batch at a time."""

    def __init__(self, file: storage.RandomFile) -> None:
        super().__init__(file)
        self._is_stream = file.read(0, min(file.size, len(FILE_MAGIC))) != FILE_MAGIC
        self._starts: list[int] = []
        """Where each batch of a stream begins, with the dictionaries that precede it."""
        self._bring_dictionaries: list[int] = []
        mapping = None if storage.is_url(self.name) else map_file(self.name)
        self.schema = self._open(self._source(mapping)).schema
        is_simple = all(checks.is_simple(each.type) for each in self.schema)
        self._remote_batches = RemoteBatches.find(file) if mapping is None and is_simple else None
        self._is_mapped = mapping is not None and self._lies_in(mapping)
        self.seeks = is_simple and (self._is_mapped or self._remote_batches is not None)
        counts = self._remote_batches.counts if self._remote_batches else list(self._count(mapping))
        self.rows, self.sizes = np.array(counts, np.int64).reshape(-1, 2).T
        if ((self.rows < 0) | (self.rows > 2**31)).any():
            raise damaged(self.name, "a batch has an impossible number of rows")
        self._bounds = bounds_of(self.rows)

    def _source(self, mapping: Any) -> Any:
        return ArrowFile(self.file()) if mapping is None else pa.BufferReader(mapping)

    def _open(self, source: Any, columns: list[int] | None = None) -> Any:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=columns)
        return (pa.ipc.open_stream if self._is_stream else pa.ipc.open_file)(source, options=options)

    def _in_order(self, reader: Any) -> Iterator[Any]:
        return iter(reader) if self._is_stream else map(reader.get_batch, range(reader.num_record_batches))

    def _lies_in(self, mapping: Any) -> bool:
        """Whether the file is uncompressed, as its first rows show."""
        batches = self._in_order(self._open(pa.BufferReader(mapping)))
        return all(checks.lies_in(batch, mapping) for batch in islice(filter(len, batches), 1))

    def _count(self, mapping: Any) -> Iterator[tuple[int, int]]:
        """The rows and the bytes of each batch."""
        source, size = self._source(mapping), self.stamp[0]
        # Where reading costs something, one column tells the rows, and a column of numbers costs least.
        numbers = [place for place, each in enumerate(self.schema) if pa.types.is_primitive(each.type)]
        reader = self._open(source, None if self._is_mapped else numbers[:1] or [0])
        start, dictionaries = source.tell(), 0
        for number, batch in enumerate(self._in_order(reader)):
            if self._is_stream:
                self._starts.append(start)
                if reader.stats.num_dictionary_batches > dictionaries:
                    self._bring_dictionaries.append(number)
                stored = source.tell() - start
                start, dictionaries = source.tell(), reader.stats.num_dictionary_batches
            else:
                stored = (
                    batch.get_total_buffer_size() if self._is_mapped else size // reader.num_record_batches
                )
            yield batch.num_rows, stored
            release_pages(mapping)
        # pyarrow takes a stream that is cut off between two batches for a whole one.
        if self._is_stream and not (
            start < source.tell() == size and self.file().read(size - 4, 4) == bytes(4)
        ):
            raise damaged(self.name, "it does not end with an end marker")

    def _batch_reader(self, mapping: Any) -> Callable[[int], Any]:
        """A function that gives batches by number, which must not fall from one call to the next."""
        source = self._source(mapping)
        reader, waiting = self._open(source), deque(self._bring_dictionaries)

        @lru_cache(maxsize=1)
        def batch_at(number: int) -> Any:
            if self._is_stream:
                while waiting and waiting[0] <= number:
                    if (earlier := waiting.popleft()) < number:
                        source.seek(self._starts[earlier])
                        reader.read_next_batch()
                source.seek(self._starts[number])
            batch = reader.read_next_batch() if self._is_stream else reader.get_batch(number)
            batch.validate()
            return batch

        return batch_at

    def _mapping(self) -> Any:
        """Made anew for each read, because the number of a process's mappings is limited too."""
        self.file()
        return map_file(self.name)

    def pieces(self, rows: Indices, columns: Sequence[str]) -> Iterator[Piece]:
        if self._remote_batches:
            yield from self._remote_batches.pieces(self.file(), runs(self._bounds, rows), columns)
        elif not self._is_mapped:
            yield from self.decoded_pieces(rows, columns)
        else:
            mapping = self._mapping()
            batch_at = self._batch_reader(mapping)
            is_scattered = self.seeks and rows[-1] - rows[0] >= len(rows)
            for step in self._steps(rows, _REGIONS_HELD if self.seeks else 1):
                if is_scattered:
                    yield self._joined(batch_at, step, columns)
                else:
                    for number, wanted in runs(self._bounds, step):
                        yield _checked_pick(batch_at(number), wanted, columns)
                release_pages(mapping)

    def _steps(self, rows: Indices, most_regions: int) -> list[Indices]:
        """`rows` in groups that each touch only so many regions of the file."""
        regions = np.interp(rows, self._bounds, bounds_of(self.sizes)) // _REGION_BYTES
        firsts = np.flatnonzero(np.diff(regions)) + 1
        return np.split(rows, firsts[most_regions - 1 :: most_regions])

    def _joined(self, batch_at: Callable[[int], Any], rows: Indices, columns: Sequence[str]) -> Piece:
        """Scattered rows as one piece, which is faster than many. pyarrow checks the ranges that it joins."""
        numbers = np.searchsorted(self._bounds, rows, side="right") - 1
        firsts = np.flatnonzero((np.diff(rows, prepend=-2) != 1) | (np.diff(numbers, prepend=-1) != 0))
        numbers, counts = numbers[firsts], np.diff(firsts, append=len(rows))
        batches = {number: batch_at(number).select(columns) for number in np.unique(numbers).tolist()}
        spans = zip(
            numbers.tolist(), (rows[firsts] - self._bounds[numbers]).tolist(), counts.tolist(), strict=True
        )
        joined = pa.concat_batches([batches[number].slice(start, count) for number, start, count in spans])
        return _checked_pick(joined, np.arange(len(rows)), columns)

    def decode(self, chunk: int, columns: Sequence[str]) -> Iterator[Any]:
        batch = self._batch_reader(None)(chunk)
        for name in columns:
            checks.check(batch.column(name))
        return iter([batch])

    def may_hold(self, column: str, items: int) -> bool:
        numbers = range(len(self.rows))
        mapping = self._mapping() if self._is_mapped else None
        batches: Iterator[Any]
        if self._remote_batches:
            batches = (self._remote_batches.blank(number)[0] for number in numbers)
        elif self._is_mapped:
            batches = map(self._batch_reader(mapping), numbers)
        else:
            return True
        for batch in batches:
            lists = batch.column(column)
            if arrays.innermost_length(lists) != (len(lists) - lists.null_count) * items:
                return False
            release_pages(mapping)
        return True


def _checked_pick(batch: Any, rows: Indices, columns: Sequence[str]) -> Piece:
    for name in columns:
        checks.check(batch.column(name)[rows[0] : rows[-1] + 1])
    return pick(batch, rows, columns)
