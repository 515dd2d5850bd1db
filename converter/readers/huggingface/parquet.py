"""Parquet files, decoded a few megabytes at a time however large their row groups are."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from converter import storage
from converter.readers.base import LEAST_BATCH_BYTES_OF_A_COLUMN
from converter.readers.huggingface import arrays, checks
from converter.readers.huggingface.pages import LEAST_VALUE_BYTES, PagedColumn, is_paged
from converter.readers.huggingface.shards import ArrowFile, FileShard, Piece, bounds_of, damaged, kept, runs
from converter.schema.batches import Indices
from converter.storage.formats.parquet import from_numpy

_BATCH_BYTES = 1 << 20
_MOST_BATCH_ROWS = 1 << 14
_FIRST_BATCH_ROWS = 16


class _ReadAttempted(Exception):
    pass


class _Unreadable(ArrowFile):
    def read(self, size: int = -1) -> bytes:
        raise _ReadAttempted


def _is_blob_leaf(schema: Any, path: list[str]) -> bool:
    """Whether it is a column of bytes or text, or the bytes of a struct such as an image."""
    if path[1:] not in ([], ["bytes"]) or schema.get_field_index(path[0]) < 0:
        return False
    kind = schema.field(path[0]).type
    if len(path) == 1:
        return arrays.is_blob(kind)
    is_struct = pa.types.is_struct(kind) and kind.num_fields > 1
    return is_struct and kind.field("bytes").type in (pa.binary(), pa.large_binary())


class ParquetShard(FileShard):
    seeks = False

    def __init__(self, file: storage.RandomFile) -> None:
        super().__init__(file)
        self._metadata: Any = None
        self._chunks: dict[tuple[int, int], Any] = {}
        opened = self._open(file, 0)
        self._metadata, self.schema = opened.metadata, opened.schema_arrow
        self._is_simple = all(checks.is_simple(each.type) for each in self.schema)
        self._paths = opened.reader.column_paths
        self._blob_leaves = {
            path[0]: leaf for leaf, path in enumerate(self._paths) if _is_blob_leaf(self.schema, path)
        }
        groups = [self._metadata.row_group(index) for index in range(self._metadata.num_row_groups)]
        self.rows = np.array([group.num_rows for group in groups], np.int64)
        self.sizes = np.array([group.total_byte_size for group in groups], np.int64).clip(0)
        if ((self.rows < 0) | (self.rows > 2**40)).any() or self.rows.sum() != self._metadata.num_rows:
            raise damaged(self.name, "its row counts disagree")

    def _open(self, file: storage.RandomFile, buffer_size: int) -> Any:
        return pq.ParquetFile(
            ArrowFile(file) if storage.is_url(self.name) else pa.OSFile(self.name),
            metadata=self._metadata,
            buffer_size=buffer_size,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def pieces(self, rows: Indices, columns: Sequence[str]) -> Iterator[Piece]:
        bounds = bounds_of(self.rows)
        for chunk, wanted in runs(bounds, rows):
            paged = {name: leaf for name, leaf in self._paged(chunk).items() if name in columns}
            others = [name for name in columns if name not in paged or len(self._paths[paged[name]]) > 1]
            for piece in self.decoded_pieces(wanted + bounds[chunk], others) if others else [{}]:
                count = len(piece[others[0]]) if others else len(wanted)
                for name, leaf in paged.items():
                    piece[name] = self._with_paged(chunk, leaf, wanted[:count], piece.get(name))
                wanted = wanted[count:]
                yield piece

    def _paged(self, chunk: int) -> dict[str, int]:
        """The columns whose large values `PagedColumn` reads in place of pyarrow, and their leaves."""
        if self.sizes[chunk] < LEAST_VALUE_BYTES * int(self.rows[chunk]):
            return {}
        return {name: leaf for name, leaf in self._blob_leaves.items() if is_paged(self._chunk(chunk, leaf))}

    def _chunk(self, group: int, leaf: int) -> Any:
        """The metadata of a column chunk."""
        if (group, leaf) not in self._chunks:
            # Asked for damaged metadata directly, pyarrow aborts the process. About to read, it raises.
            with suppress(_ReadAttempted):
                source = _Unreadable(self.file())
                blind = pq.ParquetFile(source, metadata=self._metadata, buffer_size=1, pre_buffer=False)
                blind.reader.read_row_group(group, [leaf], use_threads=False)
            self._chunks[group, leaf] = self._metadata.row_group(group).column(leaf)
        return self._chunks[group, leaf]

    def _with_paged(self, chunk: int, leaf: int, rows: Indices, siblings: Any) -> Any:
        place, columns = vars(kept).get("paged", (None, {}))
        if place != (os.getpid(), self, chunk):
            kept.paged = _, columns = (os.getpid(), self, chunk), {}
        column = columns.pop(leaf, None) or PagedColumn(
            self.file(),
            self._chunk(chunk, leaf),
            self._metadata.schema.column(leaf).max_definition_level,
        )
        kind = self.schema.field(self._paths[leaf][0]).type
        values = arrays.from_blobs([column[row] for row in rows.tolist()], arrays.is_text(kind))
        columns[leaf] = column
        if siblings is None:
            return values
        members = {each.name: values if each.name == "bytes" else siblings.field(each.name) for each in kind}
        mask = from_numpy(arrays.nulls(siblings))
        return pa.StructArray.from_arrays(list(members.values()), list(members), mask=mask)

    def decode(self, chunk: int, columns: Sequence[str]) -> Iterator[Any]:
        paged = self._paged(chunk).values()
        leaves = [leaf for leaf in self._leaves(columns) if leaf not in paged]
        size = int(self.sizes[chunk]) - sum(
            self._chunk(chunk, leaf).total_uncompressed_size for leaf in paged
        )
        stored = size // int(self.rows[chunk])
        read_ahead = (32 << 20) // max(len(leaves), 4) if storage.is_url(self.name) else 0
        reader = self._open(self.file(), max(read_ahead, 1 << 14)).reader
        budget = max(_BATCH_BYTES, LEAST_BATCH_BYTES_OF_A_COLUMN // 4 * len(leaves))
        for batch in reader.iter_batches(_FIRST_BATCH_ROWS, [chunk], leaves, use_threads=False):
            if not self._is_simple:
                # Each batch comes with the whole dictionary, which must not count as the size of its rows.
                batch = pa.RecordBatch.from_arrays(
                    list(map(arrays.simplified, batch.columns)), batch.schema.names
                )
            # Repeated values are stored once, so only decoded rows show how large the next will be.
            row_bytes = max(stored, batch.get_total_buffer_size() // max(batch.num_rows, 1), 1)
            rows = min(budget // row_bytes, 8 * batch.num_rows, _MOST_BATCH_ROWS)
            reader.set_batch_size(max(rows, 1))
            yield batch

    def _leaves(self, columns: Sequence[str]) -> list[int]:
        # By number, because pyarrow reads a dot in a name as a step into a struct.
        wanted = set(columns)
        return [index for index, path in enumerate(self._paths) if path[0] in wanted]

    def may_hold(self, column: str, items: int) -> bool:
        leaf = self._leaves([column])[0]
        for index, rows in enumerate(self.rows.tolist()):
            # A null or empty list counts as one value, so where the count leaves a doubt the lists decide.
            if not rows or (items > 1 and self._chunk(index, leaf).num_values == rows * items):
                continue
            if any(arrays.odd_lists(batch.column(column), items) for batch in self.decode(index, [column])):
                return False
        return True
