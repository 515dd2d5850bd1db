"""A run of rows in Arrow's types, wherever they lie."""

import io
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from converter import storage
from converter.errors import ConverterError, DataError
from converter.readers.huggingface import arrays
from converter.schema.batches import Indices
from converter.storage.formats.parquet import from_numpy

Piece = dict[str, Any]
"""An Arrow array for each column, all for the same rows."""


class ArrowShard(ABC):
    """Rows in chunks: the record batches of an Arrow file, or the row groups of a Parquet file."""

    name: str
    schema: Any
    rows: Indices
    """In each chunk."""
    sizes: Indices
    """The bytes of each chunk."""
    seeks: bool = True
    """Whether a row can be read without decoding its neighbours."""

    @abstractmethod
    def pieces(self, rows: Indices, columns: Sequence[str]) -> Iterator[Piece]:
        """`rows`, which rise strictly, in one or more pieces."""

    @abstractmethod
    def may_hold(self, column: str, items: int) -> bool:
        """False if the counts on record show that not all the column's lists have `items` numbers."""


def runs(bounds: Indices, rows: Indices) -> Iterator[tuple[int, Indices]]:
    """Each stretch between `bounds` that the sorted `rows` touch, and those rows counted from its start."""
    done = 0
    while done < len(rows):
        which = int(np.searchsorted(bounds, rows[done], side="right")) - 1
        stop = int(np.searchsorted(rows, bounds[which + 1]))
        yield which, rows[done:stop] - bounds[which]
        done = stop


def bounds_of(counts: Sequence[int] | Indices) -> Indices:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def pick(batch: Any, rows: Indices, columns: Sequence[str]) -> Piece:
    first, count = int(rows[0]), int(rows[-1] - rows[0]) + 1
    spans = {name: batch.column(name).slice(first, count) for name in columns}
    if count > len(rows):
        spans = {name: _take(span, rows - first) for name, span in spans.items()}
    return {name: arrays.simplified(span) for name, span in spans.items()}


def _take(array: Any, rows: Indices) -> Any:
    try:
        return arrays.without_views(array).take(from_numpy(rows))
    except pa.ArrowNotImplementedError:
        return pa.concat_arrays([array.slice(row, 1) for row in rows.tolist()])


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report whatever pyarrow makes of a damaged file as a DataError."""
    try:
        yield
    except ConverterError:
        raise
    except pa.ArrowNotImplementedError as error:
        raise DataError(
            f"{name} is damaged, or holds what pyarrow cannot read ({ascii(str(error)[:200])[1:-1]}). "
            "Save its columns in more common types, or upgrade pyarrow."
        ) from error
    except (pa.ArrowException, OSError, ValueError, LookupError, ArithmeticError, MemoryError) as error:
        raise damaged(name, str(error).strip().rstrip(".")[:200] or type(error).__name__) from error


def damaged(name: str, cause: str) -> DataError:
    return DataError(f"{name} is damaged or cut short ({ascii(cause)[1:-1]}). Copy or download it again.")


class ArrowFile(io.RawIOBase):
    """A file object for pyarrow. fsspec's own would be shared with forked workers, connections and all."""

    def __init__(self, file: storage.RandomFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._file.size - self._position
        data = self._file.read(self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data


class FileShard(ArrowShard):
    """Holds no descriptor between reads, because a dataset may have more files than a process can open."""

    def __init__(self, file: storage.RandomFile) -> None:
        self.name = file.location
        self.stamp = file.size, file.version
        self._remote = file if storage.is_url(self.name) else None

    def file(self) -> storage.RandomFile:
        file = self._remote or storage.RandomFile(self.name)
        if (file.size, file.version) != self.stamp:
            raise DataError(
                f"{self.name} has changed since it was opened. Run again once nothing writes to it."
            )
        return file

    def decode(self, chunk: int, columns: Sequence[str]) -> Iterator[Any]:
        """The record batches of one chunk, in order."""
        raise NotImplementedError

    def decoded_pieces(self, rows: Indices, columns: Sequence[str]) -> Iterator[Piece]:
        for chunk, wanted in runs(bounds_of(self.rows), rows):
            # Taken out while in use, so that one that failed is never used again.
            cursor: _Cursor | None = vars(kept).pop("cursor", None)
            place = (os.getpid(), self, chunk, tuple(columns))
            if cursor is None or cursor.place != place or wanted[0] < cursor.start:
                cursor = _Cursor(place, self.decode(chunk, columns))
            while len(wanted):
                while wanted[0] >= cursor.stop:
                    cursor.batch = None
                    cursor.batch = next(cursor.batches, None)
                    if cursor.batch is None:
                        raise damaged(self.name, "it has fewer rows than it states")
                    cursor.start, cursor.stop = cursor.stop, cursor.stop + cursor.batch.num_rows
                count = int(np.searchsorted(wanted, cursor.stop))
                yield pick(cursor.batch, wanted[:count] - cursor.start, columns)
                wanted = wanted[count:]
            if cursor.stop == self.rows[chunk]:
                cursor.batches = iter(())
            kept.cursor = cursor


@dataclass
class _Cursor:
    """Where a thread has got to in a chunk. A worker's reads move forward, so it decodes each chunk once."""

    place: tuple[Any, ...]
    batches: Iterator[Any]
    batch: Any = None
    start: int = 0
    stop: int = 0


kept = threading.local()
"""What each thread has decoded, for its next read."""


def drop_cursor() -> None:
    """Free what this thread has decoded, so that forked workers do not inherit it."""
    vars(kept).clear()
    pa.default_memory_pool().release_unused()
