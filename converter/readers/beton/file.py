"""The tables of a `.beton`. They stay on disk, and only the entries that are asked for are read."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter import storage
from converter.errors import DataError
from converter.readers.beton.fields import foreign_schema, parse_descriptors
from converter.schema.batches import Indices
from converter.schema.limits import MAX_FIELDS, MAX_MANIFEST_BYTES, MAX_SAMPLE_BYTES
from converter.schema.manifest import Manifest
from converter.storage.formats import beton
from converter.storage.formats.beton import FfcvType
from converter.storage.formats.values import unpack_key

_U64 = np.dtype("<u8")
_SECTIONS = ("head", "rows", "keys", "key_ends", "checksums", "allocations")
_LIST_OF_SECTIONS = b'\n  "sections": {\n   "'
_MANIFEST_END_BYTES = 4096
_CHUNK_BYTES = 4 << 20
_LONGEST_KEY = 1 << 20


class Section(NamedTuple):
    offset: int
    size: int
    checksum: str


class Places(NamedTuple):
    """Where values lie: a line for each sample, and a column for each field that is in the pages."""

    pointers: Indices
    sizes: Indices
    sound: NDArray[np.bool_]
    """False for a sample whose tables contradict the file. Its pointers and sizes are then zero."""


class BetonFile:
    def __init__(self, location: str) -> None:
        self.location = location
        self.file = storage.RandomFile(location)
        fields = self._read_header()
        self.rows_offset = beton.rows_offset(fields)
        self.head = self.file.read(0, self.rows_offset)
        self.sections: dict[str, Section] = {}
        self.manifest = self._read_manifest()
        self.has_keys = self.manifest is not None
        self.stored = parse_descriptors(self.head[beton.HEADER.size :], location)
        self.schema = self.manifest.schema if self.manifest else foreign_schema(self.stored, location)
        self.row_dtype = beton.row_dtype([field.kind for field in self.stored])
        self.paged = [position for position, field in enumerate(self.stored) if field.in_pages]
        """The positions of the fields whose values lie in the pages."""
        self.data_start = self.rows_offset + self.samples * self.row_dtype.itemsize
        self._first_allocations: Indices | None = None
        self._check_tables()

    def _read_header(self) -> int:
        if self.file.size < beton.HEADER.size:
            raise self.damaged(f"it has only {self.file.size} bytes")
        header: tuple[int, ...] = beton.HEADER.unpack(self.file.read(0, beton.HEADER.size))
        version, fields, self.page_size, self.samples, self.allocations_offset = header
        if version != beton.VERSION:
            raise DataError(
                f"{self.location} is not a .beton of version {beton.VERSION}: it starts with version "
                f"{version}. Check the path, or write the file again with a current FFCV."
            )
        if not 0 < fields <= MAX_FIELDS:
            raise self.damaged(f"it claims {fields:,} fields, and 1 to {MAX_FIELDS:,} can be read")
        if not self.page_size:
            raise self.damaged("its page size is 0")
        if not self.allocations_offset:
            raise DataError(
                f"{self.location} is half-written: FFCV's writer was stopped, or is still running, so the "
                f"tables of its {self.samples:,} samples are missing. Write it again."
            )
        if self.allocations_offset > self.file.size:
            raise self.damaged(f"it needs {self.allocations_offset:,} bytes and has {self.file.size:,}")
        return fields

    def _read_manifest(self) -> Manifest | None:
        footer_offset = self.allocations_offset - beton.FOOTER.size
        if footer_offset < self.rows_offset:
            return None
        length, magic = beton.FOOTER.unpack(self.file.read(footer_offset, beton.FOOTER.size))
        # A file of ours with a scratched mark must not pass for FFCV's, which has no checksums.
        wrong = sum(a != b for a, b in zip(magic, beton.FOOTER_MAGIC, strict=True))
        if wrong > 4 and not self._ends_in_a_manifest():
            return None
        if wrong or length > min(footer_offset - self.rows_offset, MAX_MANIFEST_BYTES):
            raise self.damaged("the footer of its manifest is wrong")
        manifest = Manifest.from_bytes(self.file.read(footer_offset - length, length), self.location)
        try:
            for name in _SECTIONS:
                offset, size, checksum = manifest.layout["sections"][name]
                self.sections[name] = Section(int(offset), int(size), str(checksum))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise self.damaged("its manifest does not list its tables") from error
        if xxhash.xxh3_64_hexdigest(self.head) != self.sections["head"].checksum:
            raise self.damaged("its header does not match its checksum")
        return manifest

    def _ends_in_a_manifest(self) -> bool:
        """Whether one's last lines lie before the allocation table, and are not part of a stored value."""
        start = max(self.allocations_offset - _MANIFEST_END_BYTES, self.rows_offset)
        found = self.file.read(start, self.allocations_offset - start).rfind(_LIST_OF_SECTIONS)
        if found < 0:
            return False
        entry = beton.ALLOCATION.itemsize
        size = (self.file.size - self.allocations_offset) // entry * entry
        tables = (
            np.frombuffer(chunk, beton.ALLOCATION)
            for chunk in self.chunks(self.allocations_offset, size, entry)
        )
        return all((table["pointer"] + table["size"] <= start + found).all() for table in tables)

    def _check_tables(self) -> None:
        if self.data_start > self.allocations_offset:
            raise self.damaged(f"it has no room for the {self.samples:,} samples that it claims")
        found = self.file.size - self.allocations_offset
        # In ours, a sample of numbers alone owns one empty value.
        values = max(len(self.paged), 1 if self.manifest else 0)
        needed = self.samples * values * beton.ALLOCATION.itemsize
        if found != needed:
            raise self.damaged(f"its allocation table has {found:,} bytes and should have {needed:,}")
        if self.manifest is None:
            return
        described = [
            (beton.kind_of(field), beton.stored_dtype(field), field.shape)
            if beton.kind_of(field) == beton.FfcvType.ARRAY
            else (beton.kind_of(field), None, None)
            for field in self.schema
        ]
        if (
            self.manifest.samples != self.samples
            or described != [field[1:] for field in self.stored]
            or any(
                not 0 <= start <= start + size <= self.file.size for start, size, _ in self.sections.values()
            )
            or {self.sections[name].size for name in ("key_ends", "checksums")} != {8 * self.samples}
        ):
            raise self.damaged("its manifest describes another file")

    def damaged(self, cause: str) -> DataError:
        return DataError(f"{self.location} is cut short or damaged: {cause}. Copy or convert it again.")

    def is_intact(self, table: str) -> bool:
        section, found = self.sections[table], xxhash.xxh3_64()
        for chunk in self.chunks(section.offset, section.size):
            found.update(chunk)
        return found.hexdigest() == section.checksum

    def rows(self, indices: Indices) -> NDArray[np.uint8]:
        """The bytes of each sample's row, padding included. View them with `cells`."""
        return self._entries(self.rows_offset, self.row_dtype.itemsize, indices)

    def cells(self, rows: NDArray[np.uint8], position: int) -> NDArray[Any]:
        return rows.view(self.row_dtype)[:, 0][f"f{position}"]

    def checksums(self, indices: Indices) -> NDArray[np.uint64]:
        return self._entries(self.sections["checksums"].offset, 8, indices).view(_U64)[:, 0]

    def keys(self, indices: Indices) -> list[str]:
        if not self.has_keys:
            return list(map(str, indices.tolist()))
        section = self.sections["keys"]
        table = self.sections["key_ends"].offset
        # A key starts where the one before it ends.
        starts = self._entries(table - 8, 8, indices).view("<i8")[:, 0] * (indices > 0)
        ends = self._entries(table, 8, indices).view("<i8")[:, 0]
        sound = (starts >= 0) & (starts <= ends) & (ends <= section.size) & (ends - starts <= _LONGEST_KEY)
        if not sound.all():
            raise self.damaged(f"the key of sample {indices[~sound][0]} lies outside the table of keys")
        packed = self.file.read_ranges((section.offset + starts).tolist(), (ends - starts).tolist())
        return list(map(unpack_key, packed))

    def places(self, indices: Indices, rows: NDArray[np.uint8]) -> Places:
        """From the rows and the allocation table, which must agree. Only the latter has a JPEG's size."""
        allocations = self._allocations(indices)
        pointers, sizes = allocations["pointer"].astype(np.int64), allocations["size"].astype(np.int64)
        agree = allocations["sample"].astype(np.int64) == indices[:, None]
        for column, position in enumerate(self.paged):
            cells, field, size = self.cells(rows, position), self.stored[position], sizes[:, column]
            if field.dtype is not None:
                pointer, fits = cells, size == math.prod(field.shape or ()) * field.dtype.itemsize
            elif field.kind == FfcvType.IMAGE:
                raw_size = 3 * cells["width"].astype(np.int64) * cells["height"]
                pointer, mode = cells["pointer"], cells["mode"]
                fits = (mode == beton.JPEG_MODE) | (
                    (mode == beton.RAW_MODE) & (size == raw_size) & (size > 0)
                )
            else:
                pointer, fits = cells["pointer"], size == cells["size"].astype(np.int64)
            agree[:, column] &= fits & (pointer.astype(np.int64) == pointers[:, column])
        agree &= (sizes >= 0) & (sizes <= MAX_SAMPLE_BYTES)
        agree &= (pointers >= self.data_start) & (pointers <= self.allocations_offset - sizes)
        sound = agree.all(axis=1) & (sizes.sum(axis=1) <= min(MAX_SAMPLE_BYTES, self.file.size))
        return Places(pointers * sound[:, None], sizes * sound[:, None], sound)

    def _allocations(self, indices: Indices) -> NDArray[Any]:
        """A sample's entries are neighbours. FFCV's workers list their samples one worker after another."""
        if not self.paged:
            return np.zeros((len(indices), 0), beton.ALLOCATION)
        size = len(self.paged) * beton.ALLOCATION.itemsize
        if self._first_allocations is None:
            entries = self._entries(self.allocations_offset, size, indices).view(beton.ALLOCATION)
            if self.manifest or (entries["sample"][:, 0].astype(np.int64) == indices).all():
                return entries
            self._first_allocations = self._find_allocations(size)
        found = self._first_allocations[indices]
        return self._entries(self.allocations_offset, size, found).view(beton.ALLOCATION)

    def _find_allocations(self, size: int) -> Indices:
        found, done = np.zeros(self.samples, np.int64), 0
        for chunk in self.chunks(self.allocations_offset, self.samples * size, size):
            samples = np.frombuffer(chunk, beton.ALLOCATION)["sample"][:: len(self.paged)]
            known = np.flatnonzero(samples < self.samples)
            found[samples[known].astype(np.int64)] = done + known
            done += len(samples)
        return found

    def chunks(self, offset: int, size: int, unit: int = 1) -> Iterator[bytes]:
        """A range of the file in pieces of a few megabytes, each a multiple of `unit`."""
        step = max(_CHUNK_BYTES // unit, 1) * unit
        for start in range(0, size, step):
            yield self.file.read(offset + start, min(step, size - start))

    def _entries(self, offset: int, size: int, indices: Indices) -> NDArray[np.uint8]:
        """Entries of `size` bytes from the table at `offset`, in one read for each run of neighbours."""
        if not len(indices):
            return np.zeros((0, size), np.uint8)
        first, last = int(indices[0]), int(indices[-1])
        if last - first == len(indices) - 1 and (last - first < 2 or (np.diff(indices) == 1).all()):
            data = self.file.read(offset + first * size, len(indices) * size)
            return np.frombuffer(bytearray(data), np.uint8).reshape(-1, size)
        wanted, inverse = np.unique(indices, return_inverse=True)
        opens_run = np.concatenate([[True], np.diff(wanted) > max(512 // size, 1)])
        run = np.cumsum(opens_run) - 1
        firsts = wanted[opens_run]
        counts = wanted[np.concatenate([opens_run[1:], [True]])] - firsts + 1
        data = b"".join(self.file.read_ranges((offset + firsts * size).tolist(), (counts * size).tolist()))
        lines = (np.cumsum(counts) - counts - firsts)[run] + wanted
        entries: NDArray[np.uint8] = np.frombuffer(data, np.uint8).reshape(-1, size)[lines[inverse]]
        return entries
