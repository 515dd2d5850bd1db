"""Samples from a `.beton`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.readers.base import ImageFiles, Source
from converter.readers.beton.file import BetonFile, Places
from converter.schema.batches import Batch, Column, Indices
from converter.schema.manifest import fingerprint
from converter.storage.formats import beton
from converter.storage.formats.values import unpack_value

_REMEDY = "Copy or convert the file again."
# No stored value is padded by more, so a wider gap is a damaged pointer.
_WIDEST_PADDING = 4096


class BetonSource(Source):
    format = "beton"
    length: int

    def __init__(self, location: str) -> None:
        self.tables = tables = BetonFile(location)
        self.schema, self.length, self.manifest = tables.schema, tables.samples, tables.manifest
        self.paths = (tables.file.location,)
        self._positions = {name: position for position, name in enumerate(self.schema.names)}
        self.stored_names = {name: tables.stored[position].name for name, position in self._positions.items()}
        """Each field's name in FFCV's `pipelines`."""
        content = tables.manifest.to_bytes() if tables.manifest else tables.head
        version = None if tables.manifest else tables.file.version
        self.fingerprint = fingerprint([xxhash.xxh3_128_hexdigest(content), tables.file.size, version])
        if len(set(self.stored_names.values())) < len(self.schema):
            self.warnings = [
                f"FFCV cut two field names of {location} to the same 16 bytes, so its own Loader misreads "
                f"the file. Here the fields are {', '.join(map(repr, self.schema.names))}."
            ]

    def estimated_bytes(self, indices: Indices) -> Indices:
        rows = self.tables.rows(indices)
        weights: Indices = self.tables.places(indices, rows).sizes.sum(axis=1) + rows.shape[1]
        return weights

    def image_files(self, column: str) -> ImageFiles:
        tables = self.tables
        place = tables.paged.index(self._positions[column])

        def sizes(indices: Indices) -> Indices:
            return tables.places(indices, tables.rows(indices)).sizes[:, place]

        def pieces(indices: Indices, offsets: Indices, lengths: Indices) -> list[bytes]:
            pointers = tables.places(indices, tables.rows(indices)).pointers[:, place]
            return tables.file.read_ranges((pointers + offsets).tolist(), lengths.tolist())

        return ImageFiles(sizes, pieces)

    def image_sizes(self, column: str, indices: Indices) -> Indices:
        """The heights and widths that the rows state."""
        cells = self.tables.cells(self.tables.rows(indices), self._positions[column])
        return np.stack([cells["height"], cells["width"]], axis=1, dtype=np.int64).clip(min=1)

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        tables = self.tables
        keys = tables.keys(indices)
        if not columns:
            return Batch(keys, {})
        rows = tables.rows(indices)
        positions = [self._positions[name] for name in columns]
        wanted = set(positions).intersection(tables.paged)
        values: dict[int, list[bytes]] = {}
        faults: dict[int, str] = {}
        if wanted or not tables.paged:
            places = tables.places(indices, rows)
            if self.manifest and len(wanted) == len(tables.paged):
                values, mismatches = self._read_checked(indices, rows, places)
                faults = dict.fromkeys(mismatches, "its bytes do not match their checksum")
            else:
                values = self._read_unchecked(places, sorted(wanted))
            for row in np.flatnonzero(~places.sound).tolist():
                faults[row] = "the file's tables disagree about where its bytes lie"
        batch = Batch(keys, {})
        for name, position in zip(columns, positions, strict=True):
            column = self._column(position, rows, values.get(position), faults)
            if faults:
                column = column.tolist() if isinstance(column, np.ndarray) else column
                for row, cause in faults.items():
                    column[row] = SampleError(f"it is damaged: {cause}", _REMEDY, keys[row])
            batch.columns[name] = column
        return batch

    def _read_unchecked(self, places: Places, positions: list[int]) -> dict[int, list[bytes]]:
        columns = [self.tables.paged.index(position) for position in positions]
        data = self.tables.file.read_ranges(
            places.pointers[:, columns].ravel().tolist(), places.sizes[:, columns].ravel().tolist()
        )
        return {position: data[turn :: len(positions)] for turn, position in enumerate(positions)}

    def _read_checked(
        self, indices: Indices, rows: NDArray[np.uint8], places: Places
    ) -> tuple[dict[int, list[bytes]], list[int]]:
        """Whole samples, and the rows that do not match their checksums."""
        pointers, sizes, sound = places
        if self.tables.paged:
            starts = pointers.min(axis=1)
            spans = (pointers + np.maximum(sizes, 1)).max(axis=1) - starts
            spans *= sound & (spans <= sizes.sum(axis=1) + _WIDEST_PADDING * sizes.shape[1])
            data = self.tables.file.read_ranges(starts.tolist(), spans.tolist())
        else:
            data = [b"\0"] * len(indices)
        found = np.fromiter(map(xxhash.xxh3_64_intdigest, data), np.uint64, len(data))
        mismatches = np.flatnonzero(found ^ beton.row_checksums(rows) != self.tables.checksums(indices))
        values = {}
        for column, position in enumerate(self.tables.paged):
            cuts = zip(data, (pointers[:, column] - starts).tolist(), sizes[:, column].tolist(), strict=True)
            values[position] = [sample[start : start + size] for sample, start, size in cuts]
        return values, mismatches.tolist()

    def _column(
        self, position: int, rows: NDArray[np.uint8], values: list[bytes] | None, faults: dict[int, str]
    ) -> Column:
        field, stored = self.schema[position], self.tables.stored[position]
        cells = self.tables.cells(rows, position)
        if values is None:
            return cells != 0 if field.type == "bool" else cells.copy()
        if field.type == "image":
            images: list[Any] = list(values)
            for row in np.flatnonzero(cells["mode"] == beton.RAW_MODE).tolist():
                if row not in faults:
                    shape = (cells["height"][row], cells["width"][row], 3)
                    images[row] = np.frombuffer(values[row], np.uint8).reshape(shape)
            return images
        if stored.dtype is None:
            return [None if row in faults else unpack_value(field, value) for row, value in enumerate(values)]
        sound = [value for row, value in enumerate(values) if row not in faults]
        # Our float16 is stored as int16, and FFCV's writer takes big-endian arrays.
        dtype = np.dtype(field.dtype).newbyteorder(">" if stored.dtype.byteorder == ">" else "<")
        items = np.frombuffer(bytearray().join(sound), dtype).astype(field.dtype, copy=False)
        arrays = items.reshape(len(sound), *field.shape or ())
        if not faults:
            return arrays
        remaining = iter(arrays)
        return [None if row in faults else next(remaining) for row in range(len(values))]
