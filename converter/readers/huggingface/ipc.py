"""Arrow IPC files and streams.

pyarrow reads only whole record batches, which in an image dataset have 100 MB, or maps the file, which
remote storage cannot. So we note where each batch keeps its buffers, and fetch just the rows asked for.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from converter import storage
from converter.readers.huggingface.shards import FileShard, Piece, bounds_of, damaged
from converter.readers.huggingface.slices import Slicer, Tables, footprint
from converter.records import Indices

FILE_MAGIC = b"ARROW1\0\0"
_CONTINUATION = b"\xff\xff\xff\xff"
_SCHEMA, _DICTIONARY, _BATCH = 1, 2, 3
_MAX_HEADER_BYTES = 1 << 28
_READ_AHEAD = 4096


class _Message(NamedTuple):
    kind: int
    start: int
    body: int
    stop: int
    rows: int = 0
    nodes: bytes = b""
    buffers: bytes = b""
    compressed: bool = False


class IpcShard(FileShard):
    def __init__(self, file: storage.RandomFile) -> None:
        super().__init__(file)
        try:
            messages = list(_messages(file))
        except struct.error:
            raise damaged(self.name, "a batch's header is malformed") from None
        if not messages or messages[0].kind != _SCHEMA:
            raise damaged(self.name, "it does not begin with an Arrow schema")
        self._head = file.read(messages[0].start, messages[0].stop - messages[0].start)
        self.schema = pa.ipc.open_stream(self._head).schema
        self._dictionaries = [message for message in messages if message.kind == _DICTIONARY]
        self._batches = batches = [message for message in messages if message.kind == _BATCH]
        self.rows = np.array([batch.rows for batch in batches], np.int64)
        self.sizes = np.array([batch.stop - batch.body for batch in batches], np.int64)
        if ((self.rows < 0) | (self.rows > 2**31)).any():
            raise damaged(self.name, "a batch has an impossible number of rows")
        self._bounds = bounds_of(self.rows)
        footprints = [footprint(field.type) for field in self.schema]
        known = [each for each in footprints if each]
        self.seeks = len(known) == len(footprints) and not any(batch.compressed for batch in batches)
        if self.seeks:
            firsts = np.cumsum([(0, 0), *known], axis=0).tolist()
            self._firsts = dict(zip(self.schema.names, firsts, strict=False))
            self._tables = self._checked_tables(*firsts[-1])

    def _checked_tables(self, node_count: int, buffer_count: int) -> Tables:
        batches = self._batches
        if any(
            (len(each.nodes), len(each.buffers)) != (16 * node_count, 16 * buffer_count) for each in batches
        ):
            raise damaged(self.name, "a batch does not match the schema")
        nodes = np.frombuffer(b"".join(each.nodes for each in batches), "<i8")
        buffers = np.frombuffer(b"".join(each.buffers for each in batches), "<i8")
        nodes, buffers = (
            nodes.reshape(len(batches), node_count, 2),
            buffers.reshape(len(batches), buffer_count, 2),
        )
        offsets, sizes = buffers[:, :, 0], buffers[:, :, 1]
        if (nodes < 0).any() or (buffers < 0).any() or (sizes > self.sizes[:, None] - offsets).any():
            raise damaged(self.name, "a buffer lies outside its batch")
        if any((nodes[:, node, 0] != self.rows).any() for node, _ in self._firsts.values()):
            raise damaged(self.name, "the columns of a batch differ in length")
        bodies = np.array([each.body for each in batches], np.int64)
        return Tables(nodes[:, :, 0], nodes[:, :, 1], offsets + bodies[:, None], sizes)

    def pieces(self, rows: Indices, columns: Sequence[str]) -> Iterator[Piece]:
        if not self.seeks:
            yield from self.decoded_pieces(rows, columns)
            return
        batches = np.searchsorted(self._bounds, rows, side="right") - 1
        firsts = np.flatnonzero((np.diff(rows, prepend=-2) != 1) | (np.diff(batches, prepend=-1) != 0))
        batches, counts = batches[firsts], np.diff(firsts, append=len(rows))
        starts, file = rows[firsts] - self._bounds[batches], self.file()
        yield {
            name: Slicer(file, self._tables, batches, *self._firsts[name]).array(
                self.schema.field(name).type, starts, counts
            )
            for name in columns
        }

    def decode(self, chunk: int, columns: Sequence[str]) -> Iterator[object]:
        file, wanted = self.file(), self._batches[chunk]
        needed = [message for message in self._dictionaries if message.start < wanted.start] + [wanted]
        stream = b"".join([self._head, *(file.read(each.start, each.stop - each.start) for each in needed)])
        options = pa.ipc.IpcReadOptions(use_threads=False)
        batch = pa.ipc.open_stream(stream, options=options).read_next_batch()
        batch.validate(full=True)
        return iter([batch])

    def may_hold(self, column: str, items: int) -> bool:
        if not self.seeks:
            return True
        first = self._firsts[column][0]
        last = first + (footprint(self.schema.field(column).type) or (1, 0))[0] - 1
        filled = self.rows - self._tables.nulls[:, first]
        return bool((self._tables.lengths[:, last] == filled * items).all())


def _messages(file: storage.RandomFile) -> Iterator[_Message]:
    ahead = file.read(0, min(file.size, 72))
    has_footer = ahead.startswith(FILE_MAGIC)
    if has_footer and file.read(file.size - 6, 6) != FILE_MAGIC[:6]:
        raise damaged(file.location, "its footer is missing")
    position = max(ahead.find(_CONTINUATION), 8) if has_footer else 0
    while True:
        ahead = file.read(position, min(file.size - position, _READ_AHEAD))
        prefix = 8 if ahead.startswith(_CONTINUATION) else 4
        if len(ahead) < prefix:
            raise damaged(file.location, "its end marker is missing")
        size = int.from_bytes(ahead[prefix - 4 : prefix], "little")
        if size == 0 and (has_footer or position + prefix == file.size):
            return
        if not 0 < size <= _MAX_HEADER_BYTES:
            raise damaged(file.location, f"there is no Arrow message at byte {position:,}")
        header = ahead[prefix:] if prefix + size <= len(ahead) else file.read(position + prefix, size)
        message = _parse(header[:size], position, position + prefix + size)
        if not message.body <= message.stop <= file.size:
            raise damaged(file.location, f"a batch ends at byte {message.stop:,} of {file.size:,}")
        if message.kind not in ((_DICTIONARY, _BATCH) if position > 64 else (_SCHEMA, _DICTIONARY, _BATCH)):
            raise damaged(file.location, f"the message at byte {position:,} is no batch")
        yield message
        position = message.stop


def _parse(header: bytes, start: int, body: int) -> _Message:
    """The slots are those of `Message` and `RecordBatch` in Arrow's Message.fbs."""
    _, kind_at, content_at, size_at = _slots(header, _follow(header, 0))
    kind, stop = _number(header, "<B", kind_at), body + _number(header, "<q", size_at)
    if kind != _BATCH:
        return _Message(kind, start, body, stop)
    rows_at, nodes_at, buffers_at, compression_at = _slots(header, _follow(header, content_at))
    nodes, buffers = _pairs(header, nodes_at), _pairs(header, buffers_at)
    return _Message(
        kind, start, body, stop, _number(header, "<q", rows_at), nodes, buffers, compression_at > 0
    )


def _slots(data: bytes, table: int) -> list[int]:
    """Where the first four fields of a FlatBuffers table lie; 0 for one that is absent."""
    directory = table - struct.unpack_from("<i", data, table)[0]
    count = min(struct.unpack_from("<H", data, directory)[0] // 2 - 2, 4)
    offsets = struct.unpack_from(f"<{count}H", data, directory + 4)
    return [offset and table + offset for offset in offsets] + [0] * (4 - count)


def _follow(data: bytes, at: int) -> int:
    return at + int(struct.unpack_from("<I", data, at)[0])


def _number(data: bytes, layout: str, at: int) -> int:
    return int(struct.unpack_from(layout, data, at)[0]) if at else 0


def _pairs(data: bytes, at: int) -> bytes:
    vector = at and _follow(data, at)
    return data[vector + 4 : vector + 4 + 16 * _number(data, "<I", vector)]
