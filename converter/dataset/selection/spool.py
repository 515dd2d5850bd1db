"""Random access to a source that can only be read in order, through a temporary file."""

from __future__ import annotations

import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from converter import storage
from converter.errors import OutputError, SampleError, UsageError
from converter.readers.base import Source
from converter.readers.wrappers import Picked
from converter.schema.batches import Batch, Indices, as_list

Reorder = Callable[[Source, Indices], Source]
"""Gives these samples, in this order, of a source that is slow to read out of order."""


def spooled(source: Source, order: Indices, scratch: str | None) -> Source:
    if len(order) == source.length:
        return Picked(Spool(source, scratch), order)
    needed = np.sort(order)
    return Picked(Spool(Picked(source, needed), scratch), np.searchsorted(needed, order))


class Spool(Source):
    """A temporary copy of a source, for random access. It holds up to 16 bytes a sample in memory.

    Cells may be any Python object, so they are pickled. That is safe because the file never has a name:
    nobody else can write to it, and it is deleted when the process ends.
    """

    def __init__(self, inner: Source, scratch: str | None) -> None:
        self._inner, self._scratch = inner, scratch
        self.format, self.schema = inner.format, inner.schema
        self._places = {name: place for place, name in enumerate(self.schema.names, 1)}
        bounds, estimates = array("q", [0]), array("q")
        try:
            if scratch:
                os.makedirs(scratch, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=scratch, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self._no_room(error) from error
        weakref.finalize(self, self._file.close)
        for batch in inner.stream(self.schema.names):
            columns = (as_list(batch.columns[name]) for name in self.schema.names)
            rows = list(map(_packed, zip(batch.keys, *columns, strict=True)))
            if inner.length is not None:
                # The borders of shards follow from these, and must be those of a job, which has no spool.
                estimates.extend(inner.estimated_bytes(len(estimates) + np.arange(len(rows))).tolist())
            bounds.extend((bounds[-1] + np.cumsum(list(map(len, rows)), dtype=np.int64)).tolist())
            self._append(b"".join(rows))
        self._bounds = np.frombuffer(bounds, np.int64)
        self._estimates = np.frombuffer(estimates, np.int64)
        self.length = len(bounds) - 1

    def _append(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[os.write(self._file.fileno(), rest) :]
        except OSError as error:
            raise self._no_room(error) from error

    def _no_room(self, error: OSError) -> OutputError:
        return OutputError(
            f"These options need a temporary copy of the source, which cannot be written in "
            f"{self._scratch or tempfile.gettempdir()}: {error.strerror or error}. Make room there."
        )

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        descriptor = self._file.fileno()
        spans = zip(self._sizes(indices).tolist(), self._bounds[indices].tolist(), strict=True)
        rows = [pickle.loads(os.pread(descriptor, size, offset)) for size, offset in spans]
        places = {name: self._places[name] for name in columns}
        return Batch(
            [row[0] for row in rows], {name: [row[at] for row in rows] for name, at in places.items()}
        )

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self._estimates[indices] if len(self._estimates) else self._sizes(indices)

    def _sizes(self, indices: Indices) -> Indices:
        sizes: Indices = self._bounds[indices + 1] - self._bounds[indices]
        return sizes

    def __reduce__(self) -> tuple[Any, ...]:
        if self._inner.length is None:
            raise UsageError(
                "A one-pass source cannot be sent to another process. Convert it to a file first."
            )
        return Spool, (self._inner, self._scratch)


def _packed(row: tuple[Any, ...]) -> bytes:
    try:
        return pickle.dumps(row, pickle.HIGHEST_PROTOCOL)
    except Exception:  # Pickling runs the cell's own code, such as a PIL image's decoder.
        return pickle.dumps(tuple(map(_packable, row)), pickle.HIGHEST_PROTOCOL)


def _packable(cell: Any) -> Any:
    if isinstance(cell, memoryview):
        return bytes(cell)
    try:
        pickle.dumps(cell, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        storage.check_surroundings(error)
        return SampleError(f"the value cannot be read ({error})", "Fix or remove it.")
    return cell
