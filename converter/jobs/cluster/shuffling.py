"""Shuffling a source that can only be read in order, such as Parquet, for all the tasks of a job at once.

The source is cut into blocks, and each block is copied into the job folder by whichever task claims it.
A copy holds the block's rows in the order of the plan, and after them their offsets. The rows of a part so
lie together in each copy, and no task reads those of another.
"""

from __future__ import annotations

import math
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from converter import storage
from converter.errors import DataError
from converter.jobs.cluster.rows import pack_row, unpack_row
from converter.jobs.parts import Span
from converter.readers.base import Source
from converter.readers.wrappers import Picked
from converter.schema.batches import Batch, Indices, as_list
from converter.storage.writing import create_once, flush, remove, upload

BLOCK_BYTES = 256 << 20
# A task that has claimed a block is taken for dead after this time, plus that for the block at this rate.
PATIENCE_SECONDS = 10.0
_SLOW_BYTES_A_SECOND = 5e6
_MOST_BLOCKS = 4096
_ROWS_WEIGHED = 64
_ROWS_AT_ONCE = 1 << 22


class Shuffled(Picked):
    """Outside the span that `prepare` was given, samples come from the source itself, however slowly."""

    def __init__(self, inner: Source, order: Indices) -> None:
        super().__init__(inner, order)
        rows = inner.length or 1
        row_bytes = float(inner.estimated_bytes(np.arange(_ROWS_WEIGHED) * rows // _ROWS_WEIGHED).mean())
        self.copy_bytes = row_bytes * len(order)
        self._block_rows = math.ceil(rows / min(_MOST_BLOCKS, max(1, self.copy_bytes // BLOCK_BYTES)))
        self._blocks = math.ceil(rows / self._block_rows)
        self._span = Span(0, 0)

    def prepare(self, folder: str, span: Span, threads: int) -> None:
        """Help to copy the source into `folder`, wait for the rest, and look up the samples of `span`."""
        self._folder = folder
        self._copy_all(threads, first=span.start * self._blocks // len(self._order))
        self._locate(span)

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        if not columns or not self._is_located(indices):
            return super().read(indices, columns)
        rows: list[list[object]] = [[]] * len(indices)
        blocks = self._order[indices] // self._block_rows
        by_block = np.argsort(blocks, kind="stable")
        groups = np.split(by_block, np.flatnonzero(np.diff(blocks[by_block])) + 1)
        for group, found in zip(
            groups, storage.gather(lambda some: self._rows_at(indices[some]), groups), strict=True
        ):
            for row, cells in zip(group.tolist(), found, strict=True):
                rows[row] = cells
        places = {name: place for place, name in enumerate(self.schema.names, 1)}
        return Batch(
            [str(row[0]) for row in rows], {name: [row[places[name]] for row in rows] for name in columns}
        )

    def estimated_bytes(self, indices: Indices) -> Indices:
        if self._is_located(indices):
            return self._sizes[indices - self._span.start]
        return super().estimated_bytes(indices)

    def _is_located(self, indices: Indices) -> bool:
        return len(indices) > 0 and self._span.start <= indices.min() and indices.max() < self._span.stop

    def _location(self, block: int) -> str:
        return storage.join(self._folder, self._name(block))

    def _name(self, block: int) -> str:
        return f"{block}-of-{self._blocks}"

    def _copy_all(self, threads: int, first: int) -> None:
        patience = PATIENCE_SECONDS + self.copy_bytes / self._blocks / _SLOW_BYTES_A_SECOND
        seen_since: dict[tuple[int, int], float] = {}
        with ThreadPoolExecutor(threads) as pool:
            while True:
                asked, names = time.monotonic(), _names_in(self._folder)
                claims = _next_claims(names)
                blocks = (block % self._blocks for block in range(first, first + self._blocks))
                missing = [
                    (block, claims[self._name(block)]) for block in blocks if self._name(block) not in names
                ]
                if not missing:
                    return
                free = [
                    each
                    for each in missing
                    if not each[1] or asked - seen_since.setdefault(each, asked) > patience
                ]
                if not free:
                    time.sleep(max(0.1, 5 * (time.monotonic() - asked)))
                list(pool.map(lambda each: self._claim_and_copy(*each), free[:threads]))

    def _claim_and_copy(self, block: int, earlier_claims: int) -> None:
        """Should two tasks both get the claim, they write the same bytes."""
        claim = f"{self._location(block)}.{earlier_claims}.claim"
        if create_once(claim):
            try:
                self._copy(block)
            except BaseException:
                with suppress(OSError):
                    remove(claim)
                raise

    def _copy(self, block: int) -> None:
        location = self._location(block)
        is_remote = storage.is_url(location)
        with tempfile.TemporaryDirectory(prefix=".", dir=None if is_remote else self._folder) as scratch:
            path = Path(scratch, "block")
            with tempfile.TemporaryFile(dir=scratch) as unsorted, path.open("wb") as file:
                self._write_block(block, unsorted, file)
            if is_remote:
                upload(path, location)
            elif not os.path.exists(location):
                flush(path)
                os.replace(path, location)

    def _write_block(self, block: int, unsorted: IO[bytes], file: IO[bytes]) -> None:
        first, order = block * self._block_rows, self._order
        positions = np.flatnonzero((order >= first) & (order < first + self._block_rows))
        positions = positions[np.argsort(order[positions])]
        sizes, done = np.empty(len(positions), np.int64), 0
        for batch in Picked(self.inner, order[positions]).stream(self.schema.names):
            packed = list(map(pack_row, self._cells_of(batch), positions[done : done + len(batch)].tolist()))
            sizes[done : done + len(batch)] = list(map(len, packed))
            unsorted.writelines(packed)
            done += len(batch)
        unsorted.flush()
        by_position, offsets = np.argsort(positions), np.cumsum(sizes) - sizes
        for size, offset in zip(sizes[by_position].tolist(), offsets[by_position].tolist(), strict=True):
            file.write(os.pread(unsorted.fileno(), size, offset))
        file.write(np.concatenate([[0], np.cumsum(sizes[by_position])]).astype("<i8").tobytes())

    def _cells_of(self, batch: Batch) -> list[list[object]]:
        columns = (as_list(batch.columns[name]) for name in self.schema.names)
        return list(map(list, zip(batch.keys, *columns, strict=True)))

    def _rows_in_blocks(self, order: Indices) -> Indices:
        counts = np.zeros(self._blocks, np.int64)
        for start in range(0, len(order), _ROWS_AT_ONCE):
            counts += np.bincount(
                order[start : start + _ROWS_AT_ONCE] // self._block_rows, None, self._blocks
            )
        return counts

    def _locate(self, span: Span) -> None:
        own = self._order[span.start : span.stop]
        within, after = self._rows_in_blocks(own), self._rows_in_blocks(self._order[span.stop :])
        self._files: dict[int, storage.RandomFile] = {}

        def bounds_in(block: int) -> Indices:
            file = self._files[block] = storage.RandomFile(self._location(block))
            offset = file.size - 8 * int(within[block] + after[block] + 1)
            bounds = (
                np.frombuffer(file.read(offset, 8 * int(within[block] + 1)), "<i8") if offset >= 0 else None
            )
            if bounds is None or bounds[0] < 0 or (np.diff(bounds) < 8).any() or bounds[-1] > file.size:
                raise self._damaged(block)
            return bounds

        found = storage.gather(bounds_in, np.flatnonzero(within).tolist())
        by_block = np.argsort(own // self._block_rows, kind="stable")
        self._offsets, self._sizes = np.empty((2, len(own)), np.int64)
        self._offsets[by_block] = np.concatenate([bounds[:-1] for bounds in found])
        self._sizes[by_block] = np.concatenate([np.diff(bounds) for bounds in found])
        self._span = span

    def _rows_at(self, positions: Indices) -> list[list[object]]:
        """They all come from one block."""
        block, places = int(self._order[positions[0]] // self._block_rows), positions - self._span.start
        packed = self._files[block].read_ranges(self._offsets[places].tolist(), self._sizes[places].tolist())
        try:
            rows = list(map(unpack_row, packed, positions.tolist()))
        except ValueError:
            raise self._damaged(block) from None
        uncopied = positions[[row is None for row in rows]]
        again = iter(self._cells_of(super().read(uncopied, self.schema.names)) if len(uncopied) else [])
        return [row or next(again) for row in rows]

    def _damaged(self, block: int) -> DataError:
        remove(self._location(block))
        remove(f"{self._location(block)}.0.claim")
        return DataError(f"{self._location(block)} was damaged. Run this part again, which makes it anew.")


class Shuffling:
    """Takes the place of a local run's spool in a job's plan, and records each source that needed it."""

    def __init__(self) -> None:
        self.sources: list[Shuffled] = []

    def __call__(self, source: Source, order: Indices) -> Source:
        self.sources.append(Shuffled(source, order))
        return self.sources[-1]


def _next_claims(names: set[str]) -> Counter[str]:
    """For each block, the number of its next claim."""
    claims = Counter[str]()
    for match in filter(None, (re.fullmatch(r"(.+)\.(\d+)\.claim", name) for name in names)):
        claims[match[1]] = max(claims[match[1]], int(match[2]) + 1)
    return claims


def _names_in(folder: str) -> set[str]:
    try:
        return (
            {entry.name for entry in storage.scan(folder)}
            if storage.is_url(folder)
            else set(os.listdir(folder))
        )
    except FileNotFoundError:
        return set()
