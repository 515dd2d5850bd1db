"""Parquet files, decoded a few megabytes at a time however large their row groups are."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from converter import storage
from converter.readers.huggingface.arrays import odd_lists
from converter.readers.huggingface.shards import FileShard, Piece, damaged
from converter.records import Indices

_BATCH_BYTES = 1 << 21
_MOST_BATCH_ROWS = 1 << 14
_FIRST_BATCH_ROWS = 16


class _Stream(io.RawIOBase):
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


class ParquetShard(FileShard):
    seeks = False

    def __init__(self, file: storage.RandomFile) -> None:
        super().__init__(file)
        self._metadata = None
        opened = self._open(file, 0)
        self._metadata, self.schema = opened.metadata, opened.schema_arrow
        self._paths = opened.reader.column_paths
        groups = [self._metadata.row_group(index) for index in range(self._metadata.num_row_groups)]
        self.rows = np.array([group.num_rows for group in groups], np.int64)
        self.sizes = np.array([group.total_byte_size for group in groups], np.int64).clip(0)
        if ((self.rows < 0) | (self.rows > 2**40)).any() or self.rows.sum() != self._metadata.num_rows:
            raise damaged(self.name, "its row counts disagree")

    def _open(self, file: storage.RandomFile, buffer_size: int) -> Any:
        return pq.ParquetFile(
            _Stream(file) if storage.is_url(self.name) else pa.OSFile(self.name),
            metadata=self._metadata,
            buffer_size=buffer_size,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def pieces(self, rows: Indices, columns: Sequence[str]) -> Iterator[Piece]:
        return self.decoded_pieces(rows, columns)

    def decode(self, chunk: int, columns: Sequence[str]) -> Iterator[Any]:
        leaves = self._leaves(columns)
        read_ahead = (32 << 20) // max(len(leaves), 4) if storage.is_url(self.name) else 0
        reader = self._open(self.file(), max(read_ahead, 1 << 14)).reader
        stored = -(-int(self.sizes[chunk]) // int(self.rows[chunk]))
        for batch in reader.iter_batches(_FIRST_BATCH_ROWS, [chunk], leaves, use_threads=False):
            # Repeated values are stored once, so only decoded rows show how large the next will be.
            row_bytes = max(stored, batch.get_total_buffer_size() // max(batch.num_rows, 1), 1)
            rows = min(_BATCH_BYTES // row_bytes, 8 * batch.num_rows, _MOST_BATCH_ROWS)
            reader.set_batch_size(max(rows, 1))
            yield batch

    def _leaves(self, columns: Sequence[str]) -> list[int]:
        # By number, because pyarrow reads a dot in a name as a step into a struct.
        wanted = set(columns)
        return [index for index, path in enumerate(self._paths) if path[0] in wanted]

    def may_hold(self, column: str, items: int) -> bool:
        assert self._metadata is not None
        leaf = self._leaves([column])[0]
        for index, rows in enumerate(self.rows.tolist()):
            chunk = self._metadata.row_group(index).column(leaf)
            nulls = chunk.statistics.null_count if chunk.is_stats_set else None
            if nulls == 0 or not rows:
                if chunk.num_values != rows * items:
                    return False
            # The counts do not tell a null list from an empty one.
            elif any(odd_lists(batch.column(column), items) for batch in self.decode(index, [column])):
                return False
        return True
