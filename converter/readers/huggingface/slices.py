"""Building an Arrow array from ranges of rows in uncompressed record batches."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from converter import storage
from converter.readers.huggingface.arrays import is_blob, is_list, offset_dtype, storage_type
from converter.records import Indices

_MOST_ITEMS = 2**31 - 1


class Tables(NamedTuple):
    """A row for each batch, and a column for each of its nodes or buffers."""

    lengths: Indices
    nulls: Indices
    offsets: Indices
    sizes: Indices


def footprint(kind: Any) -> tuple[int, int] | None:
    """How many nodes and buffers a column takes in a batch. None for a type that `Slicer` lacks."""
    kind = storage_type(kind)
    if is_list(kind) or pa.types.is_struct(kind) or pa.types.is_map(kind):
        children = [footprint(kind.field(index).type) for index in range(kind.num_fields)]
        known = [child for child in children if child]
        if len(known) < len(children):
            return None
        return 1 + sum(nodes for nodes, _ in known), kind.num_buffers + sum(buffers for _, buffers in known)
    if pa.types.is_null(kind):
        return 1, 0
    fixed = pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_fixed_size_binary(kind)
    return (1, kind.num_buffers) if fixed or is_blob(kind) else None


def _spread(starts: Indices, counts: Indices) -> Indices:
    """Every position in the ranges."""
    ends = np.cumsum(counts)
    positions: Indices = np.arange(ends[-1]) + np.repeat(starts - ends + counts, counts)
    return positions


class Slicer:
    """Walks one column's nodes and buffers in their stored order. Each range lies in one of `batches`."""

    def __init__(
        self, file: storage.RandomFile, tables: Tables, batches: Indices, node: int, buffer: int
    ) -> None:
        self._file, self._tables, self._batches = file, tables, batches
        self._node, self._buffer = node - 1, buffer - 1

    def array(self, kind: Any, starts: Indices, counts: Indices) -> Any:
        kind, length = storage_type(kind), int(counts.sum())
        self._node += 1
        room = self._tables.lengths[self._batches, self._node] - starts
        if (starts < 0).any() or (counts < 0).any() or (counts > room).any() or length > _MOST_ITEMS:
            raise ValueError("a list points outside its values")
        if pa.types.is_null(kind):
            return pa.Array.from_buffers(kind, length, [None], length)
        buffers, children = [self._validity(starts, counts)], []
        if pa.types.is_struct(kind):
            children = [self.array(field.type, starts, counts) for field in kind]
            kind = pa.struct(
                [field.with_type(child.type) for field, child in zip(kind, children, strict=True)]
            )
        elif pa.types.is_fixed_size_list(kind):
            children = [self.array(kind.value_type, starts * kind.list_size, counts * kind.list_size)]
            kind = pa.list_(children[0].type, kind.list_size)
        elif is_blob(kind):
            offsets, starts, counts = self._offsets(kind, starts, counts)
            buffers += [offsets, pa.py_buffer(self._bytes(starts, counts))]
            kind = pa.large_string() if kind in (pa.string(), pa.large_string()) else pa.large_binary()
        elif kind.num_fields:
            offsets, starts, counts = self._offsets(kind, starts, counts)
            children = [self.array(kind.field(0).type, starts, counts)]
            buffers.append(offsets)
            kind = pa.large_list(children[0].type)
        elif pa.types.is_boolean(kind):
            buffers.append(_packed(self._bits(starts, counts)))
        else:
            buffers.append(pa.py_buffer(self._bytes(starts * kind.byte_width, counts * kind.byte_width)))
        return pa.Array.from_buffers(kind, length, buffers, children=children or None)

    def _bytes(self, starts: Indices, sizes: Indices) -> bytes:
        """These ranges of the next buffer, end to end."""
        self._buffer += 1
        wanted = sizes != 0
        batches, starts, sizes = self._batches[wanted], starts[wanted], sizes[wanted]
        if ((starts < 0) | (sizes < 0) | (sizes > self._tables.sizes[batches, self._buffer] - starts)).any():
            raise ValueError("a value lies outside its buffer")
        if sizes.sum() > self._file.size + 16 * len(sizes):
            raise ValueError("values overlap")
        offsets = self._tables.offsets[batches, self._buffer] + starts
        if len(sizes) == 1:
            return self._file.read(int(offsets[0]), int(sizes[0]))
        return b"".join(self._file.read_ranges(offsets.tolist(), sizes.tolist()))

    def _bits(self, starts: Indices, counts: Indices) -> NDArray[np.uint8]:
        sizes = np.where(counts > 0, (starts + counts + 7) // 8 - starts // 8, 0)
        bits = np.unpackbits(np.frombuffer(self._bytes(starts // 8, sizes), np.uint8), bitorder="little")
        return bits[_spread(8 * (np.cumsum(sizes) - sizes) + starts % 8, counts)]

    def _validity(self, starts: Indices, counts: Indices) -> Any:
        # A batch with no nulls need not store the bits.
        stored = self._tables.nulls[self._batches, self._node] > 0
        if not stored.any():
            self._buffer += 1
            return None
        bits = self._bits(starts, counts * stored)
        valid = np.ones(int(counts.sum()), np.uint8)
        valid[np.repeat(stored, counts)] = bits
        return _packed(valid)

    def _offsets(self, kind: Any, starts: Indices, counts: Indices) -> tuple[Any, Indices, Indices]:
        """The offsets buffer of the joined ranges, and the ranges of the values that they point to."""
        dtype, filled = offset_dtype(kind), counts > 0
        stored = counts + filled
        data = self._bytes(starts * dtype.itemsize, stored * dtype.itemsize)
        marks = np.frombuffer(data, dtype).astype(np.int64)
        lasts = (np.cumsum(stored) - 1)[filled]
        steps = np.delete(np.diff(marks), lasts[:-1])
        if (marks < 0).any() or (steps < 0).any():
            raise ValueError("offsets run backwards")
        value_starts, value_counts = np.zeros_like(starts), np.zeros_like(counts)
        value_starts[filled] = marks[lasts - counts[filled]]
        value_counts[filled] = marks[lasts] - value_starts[filled]
        return pa.py_buffer(np.concatenate([[0], np.cumsum(steps)])), value_starts, value_counts


def _packed(bits: NDArray[np.uint8]) -> Any:
    return pa.py_buffer(np.packbits(bits, bitorder="little"))
