"""A data file and its journal of receipts. A receipt is written only once its data is on the disk."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from converter.jobs.receipts import Receipt, Tally, read_receipts
from converter.schema.batches import Indices
from converter.storage.cores import deferred_interrupts
from converter.writers.base import DataLayout, PlacedSamples, restore_start

_FLUSH_SECONDS = 0.2
_BUFFERS_PER_CALL = 1024


class ChunkOffsets(NamedTuple):
    """Where a chunk's payloads belong."""

    file: str
    offsets: Indices

    def write(self, payloads: Sequence[bytes | memoryview]) -> None:
        """Any worker may call this, also one that was started before the file was made."""
        sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
        descriptor = os.open(self.file, os.O_WRONLY)
        try:
            for first, last in _stretches(self.offsets, sizes):
                size, offset = int(sizes[first:last].sum()), int(self.offsets[first])
                buffers = payloads[first:last]
                if len(buffers) > _BUFFERS_PER_CALL:
                    buffers = [b"".join(buffers)]
                written = os.pwritev(descriptor, buffers, offset)
                if written < size:
                    _write_all(descriptor, memoryview(b"".join(buffers))[written:], offset + written)
        finally:
            os.close(descriptor)


class Store:
    """A data file and its journal. It takes the chunks of consecutive positions, from `start` on.

    It keeps what an earlier run has left in it.
    """

    def __init__(self, folder: Path, plan: str, new_layout: Callable[[], DataLayout], start: int = 0) -> None:
        self.folder = folder.absolute()
        self.data, self.journal = self.folder / "data", self.folder / "receipts"
        self.plan, self.start = plan, start
        self.tally = Tally(start)
        self.layout = new_layout()
        self._new_layout = new_layout
        self._unflushed: list[bytes] = []
        self._journal_end = 0
        self._flusher: threading.Thread | None = None
        self._flushing = threading.Lock()
        self._closing = threading.Event()
        self._failure: OSError | None = None

    def __enter__(self) -> Store:
        return self.open()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.close()
        except OSError:
            if kind is None:
                raise

    def open(self) -> Store:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._data = os.open(self.data, os.O_RDWR | os.O_CREAT, 0o666)
        self._journal = os.open(self.journal, os.O_RDWR | os.O_CREAT, 0o666)
        self._data_end = self.layout.end
        if os.fstat(self._journal).st_size:
            restore_start(self.data)
            self._recover()
        self._cut_off_the_unfinished()
        return self

    def close(self) -> None:
        self._closing.set()
        try:
            if self._flusher:
                self._flusher.join()
            # On a full disk, this makes room for the last receipts.
            self._cut_off_the_unfinished()
            self.flush()
        finally:
            os.close(self._data)
            os.close(self._journal)

    def pause(self) -> None:
        """End the thread that flushes until the next commit, so that workers can be forked."""
        self._closing.set()
        if self._flusher:
            self._flusher.join()
        self._flusher = None
        self._closing.clear()
        self.flush()

    def can_place(self, receipt: Receipt) -> bool:
        return True

    def place(self, receipt: Receipt) -> ChunkOffsets:
        return ChunkOffsets(str(self.data), self.layout.place(receipt.sizes))

    def commit(self, receipt: Receipt, offsets: Indices) -> None:
        """Count the next chunk as done. Its payloads, and all before them, have been written."""
        if self._failure:
            raise self._failure
        assert receipt.start == self.tally.position
        if len(offsets):
            self._data_end = int(offsets[-1] + receipt.sizes[-1])
        self._unflushed.append(receipt.to_bytes(self.plan))
        self.tally.add(receipt)
        if self._flusher is None:
            # Started late, so that workers are forked from a process without threads.
            with deferred_interrupts():
                self._flusher = threading.Thread(target=self._flush_until_closed, name="flusher", daemon=True)
                self._flusher.start()

    def receipts(self) -> Iterator[Receipt]:
        with self.journal.open("rb") as journal:
            yield from read_receipts(journal, self.plan)

    def placed(self) -> Iterator[PlacedSamples]:
        """Where the samples lie. Raises if the journal no longer holds all that was committed."""
        layout, samples = self._new_layout(), 0
        for receipt in self.receipts():
            if len(receipt.sizes):
                samples += len(receipt.sizes)
                yield PlacedSamples(
                    layout.place(receipt.sizes), receipt.sizes, receipt.checksums, receipt.notes
                )
        if samples != self.tally.samples:
            raise OSError(f"{self.journal} was damaged while the conversion ran")

    def payloads(self) -> Iterator[tuple[Receipt, list[memoryview]]]:
        """Each receipt with its data, up to the first whose data is missing or damaged."""
        layout = self._new_layout()
        with self.data.open("rb") as data:
            for receipt in self.receipts():
                offsets = layout.place(receipt.sizes)
                payloads: list[memoryview] = []
                for first, last in _stretches(offsets, receipt.sizes):
                    data.seek(int(offsets[first]))
                    sizes = receipt.sizes[first:last]
                    payloads += cut(data.read(int(sizes.sum())), sizes)
                if not receipt.vouches_for(payloads):
                    return
                yield receipt, payloads

    def _recover(self) -> None:
        for receipt, _ in self.payloads():
            if receipt.start != self.tally.position:
                break
            self.layout.place(receipt.sizes)
            self.tally.add(receipt)
            self._journal_end += len(receipt.to_bytes(self.plan))
        self._data_end = self.layout.end

    def _cut_off_the_unfinished(self) -> None:
        os.ftruncate(self._journal, self._journal_end)
        os.ftruncate(self._data, self._data_end)

    def _flush_until_closed(self) -> None:
        # Flushing all along also keeps the disk busy while the workers compute.
        with contextlib.suppress(OSError):
            while not self._closing.wait(_FLUSH_SECONDS):
                self.flush()

    def flush(self) -> None:
        """Make all that is committed safe."""
        with self._flushing:
            # After a failed fsync, a second one can succeed although the data was lost.
            if self._failure:
                raise self._failure
            if not (count := len(self._unflushed)):
                return
            try:
                os.fsync(self._data)
                entries = b"".join(self._unflushed[:count])
                _write_all(self._journal, memoryview(entries), self._journal_end)
                self._journal_end += len(entries)
                del self._unflushed[:count]
                os.fsync(self._journal)
            except OSError as error:
                self._failure = error
                raise


def cut(data: bytes, sizes: Indices) -> list[memoryview]:
    """Payloads that lie end to end in `data`."""
    view = memoryview(data)
    return [view[start:stop] for start, stop in pairwise([0, *np.cumsum(sizes).tolist()])]


def _stretches(offsets: Indices, sizes: Indices) -> Iterator[tuple[int, int]]:
    """The ranges of samples that lie end to end."""
    if len(offsets):
        gaps = np.flatnonzero(offsets[1:] != (offsets + sizes)[:-1]) + 1
        yield from pairwise([0, *gaps.tolist(), len(offsets)])


def _write_all(descriptor: int, data: memoryview, offset: int) -> None:
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written
