"""Writing DEST as a folder of shards. Their borders depend on the plan alone, so every engine agrees."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from converter.errors import UsageError
from converter.formats.shards import SHARD_INDEX, Shard, pack_index
from converter.jobs.assembly import OneFile, check_not_empty, copy_chunks, finish, list_rejects
from converter.jobs.chunks import Task, make_chunk
from converter.jobs.plan import Plan
from converter.jobs.receipts import Receipt
from converter.jobs.store import Store
from converter.readers.base import Source
from converter.records import Batch, Indices
from converter.storage.writing import flush, write_file

MOST_SHARDS = 99_999
_TRIES = 256
_BLOCK = 1 << 18


def shard_bounds(plan: Plan) -> list[int]:
    """The first position of each shard, and the end of the last."""
    length, size = plan.source.length, plan.options.shard_size
    assert length
    if isinstance(size, str):
        return _bounds_by_size(plan, length, int(size.removesuffix("B")))
    _check_count(-(-length // (size or length)))
    return [*range(0, length, size or length), length]


def _check_count(count: int) -> None:
    if count > MOST_SHARDS:
        raise UsageError(f"That makes over {MOST_SHARDS:,} shards. Give a larger --shard-size.")


def _bounds_by_size(plan: Plan, length: int, limit: int) -> list[int]:
    predict = _size_model(plan, length)
    room = max(1, limit - plan.writer.table_bytes(0, 0))
    bounds, filled = [0], 0
    for start in range(0, length, _BLOCK):
        ends = filled + np.cumsum(predict(np.arange(start, min(start + _BLOCK, length), dtype=np.int64)))
        used = 0
        while (row := int(np.searchsorted(ends, used + room, side="right"))) < len(ends):
            # A sample that is larger than a shard gets one to itself.
            row += start + row == bounds[-1]
            bounds.append(start + row)
            _check_count(len(bounds) - 1)
            used = int(ends[row - 1]) if row else filled
        filled = int(ends[-1]) - used
    return bounds if bounds[-1] == length else [*bounds, length]


def _size_model(plan: Plan, length: int) -> Callable[[Indices], Indices]:
    """A sample's stored size as a line in its weight, fitted in whole numbers so that all machines agree."""
    count = min(length, _TRIES)
    jitter = np.random.RandomState(0).randint(0, length // count, count, dtype=np.int64)
    positions = np.arange(count) * length // count + jitter
    lenient = replace(plan, options=plan.options.replace(on_error="skip"))
    receipts = [make_chunk(lenient, Task(at, at + 1)).receipt for at in positions.tolist()]
    tables = plan.writer.table_bytes
    sizes = [
        int(each.sizes.sum()) + tables(len(each.sizes), len(each.notes)) - tables(0, 0) for each in receipts
    ]
    weights = plan.source.estimated_bytes(positions).clip(0).tolist()
    spread = count * sum(x * x for x in weights) - sum(weights) ** 2
    together = count * sum(x * y for x, y in zip(weights, sizes, strict=True)) - sum(weights) * sum(sizes)
    slope = max(0, together) / spread if spread else 0.0
    base = (sum(sizes) - slope * sum(weights)) / count
    least = max(1, min(sizes))
    return lambda indices: (
        np.ceil(base + slope * plan.source.estimated_bytes(indices)).clip(least).astype(np.int64)
    )


class ShardSet(OneFile):
    """Each shard is written in place and finished as soon as it is full."""

    def write(self) -> list[Path | None]:
        if self.plan.source.length is None:
            self._write_streamed_shards()
        else:
            bounds = self.filling.shard_bounds or shard_bounds(self.plan)
            self._write_shards(list(pairwise(bounds)))
        resumed = self.resumed
        self.recall()
        self.resumed = resumed
        check_not_empty(self.tally)
        rejects = list_rejects(self._receipts(), self.folder) if self.tally.skipped else None
        return [self._gather(), rejects]

    def _write_shards(self, ranges: list[tuple[int, int]]) -> None:
        self._forget_others(ranges)
        with self._progress(0) as show:
            is_checked = False
            for start, stop in ranges:
                store = self._shard_store(start, stop)
                if _mark(store).exists():
                    for receipt in store.receipts():
                        store.tally.add(receipt)
                    self._take_over(store)
                    continue
                with store:
                    self._take_over(store)
                    if not is_checked:
                        self.filling.check_space(self.plan, self.folder, store.tally.position)
                        is_checked = True
                    self.filling.fill(self.plan, store, stop, lambda tally: show(tally.position))
                self._finish(store)

    def _forget_others(self, ranges: list[tuple[int, int]]) -> None:
        for start, stop in set(self._ranges()).difference(ranges):
            shutil.rmtree(self._shard_store(start, stop).data.parent)

    def _write_streamed_shards(self) -> None:
        size = self.plan.options.shard_size
        if not isinstance(size, int):
            raise UsageError("An iterable's size is not known beforehand. Give shard_size in samples.")
        with self._streamed(replace(self.plan, source=_Cut(self.plan.source, size))) as part:
            for number, chunks in groupby(part.payloads(), lambda chunk: chunk[0].start // size):
                _check_count(number + 1)
                stop = min(part.tally.position, (number + 1) * size)
                with self._shard_store(number * size, stop) as store:
                    copy_chunks(chunks, store)
                self._finish(store)
            self._check_copied(part, sum(each.stop - each.start for each in self._receipts()))

    def _shard_store(self, start: int, stop: int) -> Store:
        folder = self.folder / "shards" / f"{start}-{stop}"
        folder.mkdir(parents=True, exist_ok=True)
        return self._store(folder, start, stop)

    def _ranges(self) -> list[tuple[int, int]]:
        names = (path.name.split("-") for path in self.folder.glob("shards/*-*"))
        return sorted((int(start), int(stop)) for start, stop in names)

    def _receipts(self) -> Iterator[Receipt]:
        for start, stop in self._ranges():
            yield from self._shard_store(start, stop).receipts()

    def _finish(self, store: Store) -> None:
        """A shard whose samples were all skipped has no files."""
        files = list(filter(None, finish(self.plan, store)[:-1])) if store.tally.samples else []
        for file in files:
            flush(file)
        size = files[0].stat().st_size if files else 0
        mark = {"files": [file.name for file in files], "samples": store.tally.samples, "bytes": size}
        write_file(_mark(store), json.dumps(mark).encode())

    def _gather(self) -> Path:
        """Move the shards' files into one folder. This can be repeated."""
        top = self.folder / "set"
        top.mkdir(exist_ok=True)
        paths = (_mark(self._shard_store(start, stop)) for start, stop in self._ranges())
        marks = [(path, mark) for path in paths if (mark := json.loads(path.read_bytes()))["files"]]
        stem, suffix = os.path.splitext(os.path.basename(self.plan.dest.rstrip("/")))
        shards = []
        for number, (path, mark) in enumerate(marks):
            name = f"{stem}-{number:05}-of-{len(marks):05}{suffix}"
            for file, target in zip(mark["files"], [name, *self.plan.writer.side_files(name)], strict=True):
                if not (top / target).exists():
                    os.replace(path.with_name(file), top / target)
            shards.append(Shard(name, mark["samples"], mark["bytes"]))
        (top / SHARD_INDEX).write_bytes(pack_index(self.plan.writer.format, shards))
        return top


def _mark(store: Store) -> Path:
    return store.data.with_name("finished.json")


class _Cut(Source):
    """A one-pass source none of whose batches crosses the border of a shard."""

    def __init__(self, source: Source, size: int) -> None:
        self._source, self._size = source, size
        self.schema, self.length, self.shareable = source.schema, None, source.shareable

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return self._source.read(indices, columns)

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self._source.estimated_bytes(indices)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        position = 0
        for batch in self._source.stream(columns):
            for start, stop in pairwise(
                [0, *range(-position % self._size, len(batch), self._size), len(batch)]
            ):
                yield batch.take(range(start, stop))
            position += len(batch)
