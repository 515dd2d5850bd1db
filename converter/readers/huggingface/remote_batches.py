"""Some rows of an uncompressed Arrow stream that cannot be mapped, such as a saved dataset in a bucket.

pyarrow reads whole batches, and counts a stream's rows by reading them. Of a saved dataset with 474 MB of
photographs, pyarrow 27 alone fetched 485 MB to open it and 1,815 MB to convert it with 8 workers. This
fetches 4 MB and 478 MB.

pyarrow still does the parsing. It is handed a batch's header and a blank body, and the batch that it makes
of them shows which bytes of the body are needed.
"""

import io
import mmap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from typing_extensions import Self

from converter import storage
from converter.readers.huggingface import checks
from converter.readers.huggingface.shards import Piece, pick
from converter.schema.batches import Indices

FILE_MAGIC = b"ARROW1\0\0"
_MESSAGE_MARK = b"\xff\xff\xff\xff"
_END_MARK = _MESSAGE_MARK + bytes(4)
_READ_AHEAD = 4096
# Rows are fetched together with those between them, within these numbers of bytes.
_MOST_SKIPPED = 1 << 13
_MOST_FETCHED = 8 << 20


class _BlankStream(io.BytesIO):
    """Headers, and then a body of zeros, which takes memory only where it is filled in."""

    def __init__(self, headers: bytes) -> None:
        super().__init__(headers)
        self.body = pa.py_buffer(b"")

    def read_buffer(self, size: int) -> Any:
        if data := self.read(size):
            return pa.py_buffer(data)
        self.body = pa.py_buffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))
        return self.body


def _header(file: storage.RandomFile, start: int) -> bytes:
    data = file.read(start, min(_READ_AHEAD, file.size - start))
    size = 8 + int.from_bytes(data[4:8], "little")
    if not data.startswith(_MESSAGE_MARK) or start + size > file.size:
        raise ValueError("there is no Arrow message")
    return data[:size] if size <= len(data) else file.read(start, size)


class RemoteBatches:
    def __init__(self, file: storage.RandomFile) -> None:
        has_footer = file.read(0, len(FILE_MAGIC)) == FILE_MAGIC
        position = len(FILE_MAGIC) if has_footer else 0
        self._schema = _header(file, position)
        position += len(self._schema)
        self._headers: list[bytes] = []
        self._body_starts: list[int] = []
        self.counts: list[tuple[int, int]] = []
        """The rows and the bytes of each batch."""
        while (header := _header(file, position)) != _END_MARK:
            self._headers.append(header)
            batch, body = self.blank(-1)
            self._body_starts.append(position + len(header))
            self.counts.append((batch.num_rows, body.size))
            position += len(header) + body.size
            if not checks.lies_in(batch, body) or position > file.size:
                raise ValueError("a batch is compressed or cut short")
        if not has_footer and position + len(_END_MARK) != file.size:
            raise ValueError("the end marker is not at the end")

    @classmethod
    def find(cls, file: storage.RandomFile) -> Self | None:
        """None for a file that is compressed, damaged or laid out otherwise. pyarrow tells which."""
        try:
            return cls(file)
        except (pa.ArrowException, OSError, ValueError, OverflowError, StopIteration):
            return None

    def blank(self, number: int) -> tuple[Any, Any]:
        """A batch with the right lengths and no content, and the body that its buffers lie in."""
        stream = _BlankStream(self._schema + self._headers[number])
        batch = pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False)).read_next_batch()
        batch.validate()
        return batch, stream.body

    def pieces(
        self, file: storage.RandomFile, wanted: Iterable[tuple[int, Indices]], columns: Sequence[str]
    ) -> list[Piece]:
        """`wanted` has the number of each batch, and rows of it."""
        groups = []
        for number, rows in wanted:
            count, size = self.counts[number]
            skipped = (np.diff(rows) - 1) * (size // count)
            regions = (rows - rows[0]) * (size // count) // _MOST_FETCHED
            cuts = np.flatnonzero((skipped > _MOST_SKIPPED) | (np.diff(regions) > 0)) + 1
            groups += [(number, group) for group in np.split(rows, cuts)]
        return storage.gather(lambda group: self._fetch(file, *group, columns), groups)

    def _fetch(self, file: storage.RandomFile, number: int, rows: Indices, columns: Sequence[str]) -> Piece:
        batch, body = self.blank(number)
        content = memoryview(body).cast("B")

        def fill(buffer: Any, start: int, stop: int) -> None:
            if buffer is not None and start < min(stop, buffer.size):
                at, size = buffer.address - body.address + start, min(stop, buffer.size) - start
                content[at : at + size] = file.read(self._body_starts[number] + at, size)

        for name in columns:
            checks.check(batch.column(name)[rows[0] : rows[-1] + 1], fill)
        # Copied, so that the body's address space is given back.
        return {name: pa.concat_arrays([array]) for name, array in pick(batch, rows, columns).items()}
