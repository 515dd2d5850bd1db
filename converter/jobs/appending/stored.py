"""A finished file, taken apart into the chunks from which its writer made it. No image is decoded."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import xxhash

from converter import storage
from converter.dataset.opening import open_source
from converter.errors import DataError, SampleError, printable
from converter.jobs.appending.npy import NpySource
from converter.jobs.chunks import INPUT_BUDGET
from converter.jobs.receipts import Receipt, checksums_of
from converter.options import Options
from converter.process.values import coerce
from converter.readers.base import Source
from converter.readers.beton import BetonSource
from converter.readers.recordio import RecordIOSource
from converter.readers.wrappers import Wrapper
from converter.schema.batches import Indices, StoredImage
from converter.storage.formats import beton, recordio, tar
from converter.storage.formats.values import pack_key
from converter.writers.base import Encoded, Writer
from converter.writers.recordio import RecordIOWriter

_MOST_SAMPLES = 16_384


class StoredFile(ABC):
    source: Source

    def __init__(self, location: str) -> None:
        self.location = location

    def continue_with(self, writer: Writer) -> None:
        """Make `writer` go on where this file ends."""
        return

    def chunks(self, writer: Writer, start: int) -> Iterator[tuple[Receipt, list[bytes]]]:
        """The samples from `start` on. Their receipts take up no position of the plan."""
        length = self.source.length or 0
        self._check_tables()
        while start < length:
            indices = np.arange(start, min(start + _MOST_SAMPLES, length), dtype=np.int64)
            indices = indices[: self.source.count_within(indices, INPUT_BUDGET)]
            payloads, notes = self._encoded(writer, indices)
            sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
            receipt = Receipt(0, 0, sizes, checksums_of(payloads), notes, {}, [], None)
            self._check_samples(indices, receipt)
            yield receipt, payloads
            start += len(indices)

    @abstractmethod
    def _encoded(self, writer: Writer, indices: Indices) -> Encoded: ...

    def _check_tables(self) -> None:
        """The new file gets new checksums, which must not vouch for old damage."""
        return

    def _check_samples(self, indices: Indices, receipt: Receipt) -> None:
        return

    def _damaged(self, cause: str) -> DataError:
        return DataError(
            f"{self.location} is damaged, so nothing is added to it: {printable(cause)}. "
            "Check it with converter verify, and copy or convert it again."
        )


class _Beton(StoredFile):
    source: BetonSource

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.source = BetonSource(location)

    def _check_tables(self) -> None:
        tables = self.source.tables
        for name in tables.sections:
            if not tables.is_intact(name):
                raise self._damaged(f"its table '{name}' does not match its checksum")

    def _encoded(self, writer: Writer, indices: Indices) -> Encoded:
        tables = self.source.tables
        rows = tables.rows(indices)
        if tables.paged:
            pointers, sizes, _ = tables.places(indices, rows)
            lengths = np.maximum(sizes, 1).sum(axis=1)
            payloads = tables.file.read_ranges(pointers[:, 0].tolist(), lengths.tolist())
        else:
            sizes, payloads = np.zeros((len(indices), 1), np.int64), [b"\0"] * len(indices)
        keys = list(map(pack_key, tables.keys(indices)))
        numbers = np.concatenate([sizes.ravel(), list(map(len, keys))]).astype("<u4")
        return Encoded(payloads, b"".join([rows.tobytes(), numbers.tobytes(), *keys]))

    def _check_samples(self, indices: Indices, receipt: Receipt) -> None:
        tables = self.source.tables
        wrong = receipt.checksums ^ beton.row_checksums(tables.rows(indices)) != tables.checksums(indices)
        if wrong.any():
            raise self._damaged(f"the sample '{tables.keys(indices[wrong])[0]}' does not match its checksum")


class _RecordIO(StoredFile):
    """Each record keeps its own checksum."""

    source: RecordIOSource

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.source = RecordIOSource(location)

    def continue_with(self, writer: Writer) -> None:
        assert isinstance(writer, RecordIOWriter)
        heads = self.source.records.heads
        writer.first_id = int(heads["id"].max()) + 1
        start, end = int(self.source.records.starts[0]), int(self.source.records.ends[0])
        body = recordio.unframe(self.source.file.read(start, end - start), recordio.HEADER.size) or b""
        writer.match_headers(np.frombuffer(body, "<f4", min(int(heads["count"][0]), len(body) // 4)))

    def _check_tables(self) -> None:
        source = self.source
        assert source.manifest
        if not source.records.sound.all():
            raise self._damaged("some of its records cannot be read")
        for suffix in (".idx", ".lst"):
            if not source.is_as_written(suffix, source.manifest):
                raise self._damaged(f"{recordio.side_file(self.location, suffix)} is missing or was edited")
        self._lines = storage.read_file(source.side_files[".lst"])
        self._line_starts = np.append(0, np.flatnonzero(np.frombuffer(self._lines, np.uint8) == 10) + 1)

    def _encoded(self, writer: Writer, indices: Indices) -> Encoded:
        records = self.source.records.take(indices)
        payloads = self.source.file.read_ranges(
            records.starts.tolist(), (records.ends - records.starts).tolist()
        )
        numbers = np.array([records.heads["id"], records.heads["id2"]], "<u8")
        lines = self._lines[self._line_starts[indices[0]] : self._line_starts[indices[-1] + 1]]
        return Encoded(payloads, numbers.tobytes() + lines)


class _Npy(StoredFile):
    source: NpySource

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.source = NpySource(location)

    def _check_tables(self) -> None:
        source, found = self.source, xxhash.xxh3_64()
        assert source.manifest
        for batch in source.stream([source.array.name]):
            found.update(checksums_of([row.tobytes() for row in batch.columns[source.array.name]]).tobytes())
        if found.hexdigest() != source.manifest.layout["rows"]:
            raise self._damaged("its rows do not match their checksum")
        self._fields = source.lines("fields")

    def _encoded(self, writer: Writer, indices: Indices) -> Encoded:
        notes = b"".join(self.source.key_lines[index] + self._fields[index] for index in indices.tolist())
        return Encoded(self.source.rows(indices), notes)


class _WebDataset(StoredFile):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.source = reader = open_source(location, Options(from_="webdataset"))
        while isinstance(reader, Wrapper):
            reader = reader.inner
        members: Indices = vars(reader)["index"].members
        ends = -(-members.sum(axis=2).max(axis=1) // tar.BLOCK) * tar.BLOCK
        self._starts = np.append(tar.BLOCK, ends)
        self._file = storage.RandomFile(location)

    def continue_with(self, writer: Writer) -> None:
        last = next(tar.members(self._file, int(self._starts[-2])))
        writer.first_id = int(last.name.partition(".")[0]) + 1

    def _encoded(self, writer: Writer, indices: Indices) -> Encoded:
        starts = self._starts[indices]
        payloads = self._file.read_ranges(starts.tolist(), (self._starts[indices + 1] - starts).tolist())
        keys = self.source.read(indices, []).keys
        return Encoded(payloads, "".join(json.dumps(key) + "\n" for key in keys).encode())


class _Parquet(StoredFile):
    """Its columns are turned back into samples. Images and masks stay the files that they are."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.source = open_source(location, Options(from_="parquet"))

    def _encoded(self, writer: Writer, indices: Indices) -> Encoded:
        batch = self.source.read(indices, self.source.schema.names)
        for field in self.source.schema:
            column = batch.columns[field.name]
            if field.kind.is_picture:
                errors = {row: cell for row, cell in enumerate(column) if isinstance(cell, SampleError)}
                # The writer takes only the bytes.
                batch.columns[field.name] = [StoredImage("png", 0, 0, cell) for cell in column]
            else:
                coerced = coerce(field, column)
                batch.columns[field.name], errors = coerced.column, coerced.errors
            for row, error in errors.items():
                raise self._damaged(f"in the sample '{batch.keys[row]}', {error.cause}")
        return writer.encode(batch, indices)


STORED_FILES: dict[str, type[StoredFile]] = {
    "beton": _Beton,
    "recordio": _RecordIO,
    "npy": _Npy,
    "webdataset": _WebDataset,
    "parquet": _Parquet,
}
"""The formats that can be appended to."""
