"""Writes a `.beton` that the stock FFCV Loader reads."""

import copy
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.schema.batches import Batch, Column, ImageEncodings, Indices
from converter.schema.fields import Field, Schema
from converter.schema.manifest import Manifest
from converter.storage.formats import beton
from converter.storage.formats.values import pack_key
from converter.writers.base import DataLayout, Encoded, PlacedSamples, Writer, keep_start

_FIRST_PAGE = 8 << 20
# A page's unused end is about half a sample, so pages grow to hold eight. FFCV's QUASI_RANDOM keeps
# two pages for each sample of a batch in memory, so past this size they grow only as far as they must.
_ROOMY_PAGE = 32 << 20
_SAMPLES_PER_PAGE = 8


class PagedLayout(DataLayout):
    """Keeps each sample within one page.

    The page size doubles when a large sample comes. What lies within one page also lies within one of
    twice the size, so earlier samples stay where they are and the largest need not be known beforehand.
    """

    def __init__(self, start: int) -> None:
        super().__init__(start)
        self.start, self.page = start, _FIRST_PAGE

    def place(self, sizes: Indices) -> Indices:
        wanted = np.maximum(sizes, np.minimum(sizes * _SAMPLES_PER_PAGE, _ROOMY_PAGE))
        offsets = np.empty_like(sizes)
        done = 0
        while done < len(sizes):
            while self.page < wanted[done]:
                self.page *= 2
            room = self.page - self.end % self.page
            fits = (np.cumsum(sizes[done:]) <= room) & (wanted[done:] <= self.page)
            count = len(fits) if fits.all() else int(fits.argmin())
            if count == 0:
                self.end += room
            offsets[done : done + count] = super().place(sizes[done : done + count])
            done += count
        return offsets


class BetonWriter(Writer):
    format = "beton"
    encodings = ImageEncodings(lossless="raw", uncompressed="raw")
    needs_shuffling = True

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self._names = beton.stored_names(schema.names)
        self._row = beton.row_dtype([beton.kind_of(field) for field in schema])
        self._paged = {f"f{n}": field for n, field in enumerate(schema) if not field.kind.scalar}
        # FFCV fails with os_cache=False on samples that own no bytes, so scalars alone get an empty value.
        self._values = max(1, len(self._paged))
        renamed = [f"{a!r} as {b!r}" for a, b in zip(schema.names, self._names, strict=True) if a != b]
        if renamed:
            self.warnings.append(
                f"FFCV takes names of up to {beton.NAME_BYTES} ASCII characters, so its own Loader knows "
                f"{', '.join(renamed)}. converter keeps the full names. "
                "To choose others, give --field '*' --field NAME=COLUMN."
            )

    def layout(self, planned: int) -> DataLayout:
        return PagedLayout(beton.rows_offset(len(self.schema)) + planned * self._row.itemsize)

    def table_bytes(self, samples: int, notes_bytes: int) -> int:
        rows_and_keys = notes_bytes - samples * 4 * (self._values + 1)
        per_sample = 16 + self._values * beton.ALLOCATION.itemsize
        manifest = Manifest(self.format, samples, self.schema).to_bytes()
        return (
            beton.rows_offset(len(self.schema)) + rows_and_keys + samples * per_sample + len(manifest) + 500
        )

    def encode(self, batch: Batch, positions: Indices) -> Encoded:
        rows = np.zeros(len(batch), self._row)
        pieces = [
            _fill_cells(rows[f"f{n}"], field, batch.columns[field.name], self.compress_masks)
            for n, field in enumerate(self.schema)
        ]
        values = [piece for piece in pieces if piece is not None] or [[b""] * len(batch)]
        sizes = np.array([list(map(len, piece)) for piece in values], dtype="<u4").T
        if not sizes.all():
            # FFCV finds a value's size by its pointer, so an empty value needs a byte of its own.
            values = [[value or b"\0" for value in piece] for piece in values]
        payloads = values[0] if len(values) == 1 else list(map(b"".join, zip(*values, strict=True)))
        keys = list(map(pack_key, batch.keys))
        key_sizes = np.array(list(map(len, keys)), dtype="<u4")
        return Encoded(
            payloads, b"".join([rows.view(np.uint8).tobytes(), sizes.tobytes(), key_sizes.tobytes(), *keys])
        )

    def finish(
        self,
        data: Path,
        layout: DataLayout,
        placed: Callable[[], Iterator[PlacedSamples]],
        manifest: Manifest,
        dest: str,
    ) -> list[Path]:
        assert isinstance(layout, PagedLayout)
        rows_end = beton.rows_offset(len(self.schema)) + manifest.samples * self._row.itemsize
        if rows_end > layout.start:
            layout, placed = _moved_behind(rows_end, data, layout, placed)
        with ExitStack() as stack:
            file = stack.enter_context(data.open("r+b"))
            file.truncate(layout.end)
            file.seek(beton.rows_offset(len(self.schema)))
            tables = {
                name: _SectionWriter(
                    stack.enter_context(tempfile.SpooledTemporaryFile(1 << 22, dir=str(data.parent)))
                )
                for name in ("keys", "key_ends", "checksums", "allocations")
            }
            rows = _SectionWriter(file)
            first_sample = 0
            for run in placed():
                self._tabulate(run, first_sample, rows, tables)
                first_sample += len(run.sizes)

            sections = {"rows": rows.described(beton.rows_offset(len(self.schema)))}
            file.seek(layout.end)
            for name in ("keys", "key_ends", "checksums"):
                sections[name] = tables[name].described(file.tell())
                tables[name].copy_to(file)
            head = self._write_manifest(file, layout.page, manifest, sections, tables["allocations"])
            tables["allocations"].copy_to(file)
            file.seek(0)
            file.write(head)
        return [data]

    def _tabulate(
        self,
        run: PlacedSamples,
        first_sample: int,
        rows: "_SectionWriter",
        tables: dict[str, "_SectionWriter"],
    ) -> None:
        count = len(run.sizes)
        bounds = np.cumsum([count * self._row.itemsize, count * self._values * 4, count * 4])
        row_bytes, sizes, key_sizes, keys = np.split(np.frombuffer(bytearray(run.notes), np.uint8), bounds)
        sizes = sizes.view("<u4").reshape(count, self._values).astype(np.int64)
        taken = np.maximum(sizes, 1)
        pointers = run.offsets[:, None] + np.cumsum(taken, axis=1) - taken
        for value, cell in enumerate(self._paged):
            cells = row_bytes.view(self._row)[cell]
            (cells["pointer"] if cells.dtype.names else cells)[:] = pointers[:, value]

        allocations = np.empty(sizes.shape, beton.ALLOCATION)
        allocations["sample"] = np.arange(first_sample, first_sample + count)[:, None]
        allocations["pointer"], allocations["size"] = pointers, sizes
        checksums = run.checksums ^ beton.row_checksums(row_bytes.reshape(count, self._row.itemsize))
        rows.write(row_bytes)
        tables["key_ends"].write(tables["keys"].size + np.cumsum(key_sizes.view("<u4"), dtype="<i8"))
        tables["keys"].write(keys)
        tables["checksums"].write(checksums.astype("<u8"))
        tables["allocations"].write(allocations)

    def _write_manifest(
        self,
        file: IO[bytes],
        page: int,
        manifest: Manifest,
        sections: dict[str, Any],
        allocations: "_SectionWriter",
    ) -> bytes:
        """Write the manifest and footer, and return the file's head, whose checksum they hold."""
        descriptors = b"".join(map(beton.pack_descriptor, self.schema, self._names))
        # The manifest states the offset at which it ends, so its length has to settle first.
        length = 0
        while True:
            table_offset = file.tell() + length + beton.FOOTER.size
            head = beton.HEADER.pack(beton.VERSION, len(self.schema), page, manifest.samples, table_offset)
            head += descriptors
            sections["head"] = [0, len(head), xxhash.xxh3_64_hexdigest(head)]
            sections["allocations"] = allocations.described(table_offset)
            text = replace(manifest, layout={"names": self._names, "sections": sections}).to_bytes()
            if len(text) == length:
                file.write(text + beton.FOOTER.pack(length, beton.FOOTER_MAGIC))
                return head
            length = len(text)


def _moved_behind(
    rows_end: int, data: Path, layout: PagedLayout, placed: Callable[[], Iterator[PlacedSamples]]
) -> tuple[PagedLayout, Callable[[], Iterator[PlacedSamples]]]:
    """Make room for more rows than were planned, by moving the samples that lie there to the end."""
    longer, moved = copy.copy(layout), []
    longer.end = max(layout.end, rows_end)
    with data.open("r+b") as file:
        keep_start(data, file.read(rows_end))
        for run in takewhile(lambda run: run.offsets[0] < rows_end, placed()):
            count = int(np.searchsorted(run.offsets, rows_end))
            moved.append(np.concatenate([longer.place(run.sizes[:count]), run.offsets[count:]]))
            for old, new, size in zip(run.offsets[:count], moved[-1], run.sizes, strict=False):
                file.seek(old)
                payload = file.read(size)
                file.seek(new)
                file.write(payload)

    def placed_anew() -> Iterator[PlacedSamples]:
        for number, run in enumerate(placed()):
            yield replace(run, offsets=moved[number]) if number < len(moved) else run

    return longer, placed_anew


def _fill_cells(
    cells: NDArray[Any], field: Field, column: Column, compress_masks: bool
) -> list[bytes] | None:
    """Fill in all of a field's cells but their pointers, and return the bytes that those will point to."""
    if field.kind.scalar:
        cells[:] = column
        return None
    if field.type == "image":
        encodings, cells["width"], cells["height"], images = zip(*column, strict=True)
        cells["mode"] = [{"jpeg": beton.JPEG_MODE, "raw": beton.RAW_MODE}[encoding] for encoding in encodings]
        return list(images)
    values = field.kind.pack_column(column, compress_masks=compress_masks)
    if not field.kind.is_dense:
        cells["size"] = list(map(len, values))
    return values


class _SectionWriter:
    """A table that is measured and checksummed as it is written."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._hash = xxhash.xxh3_64()
        self.size = 0

    def write(self, array: NDArray[Any]) -> None:
        data = array.tobytes()
        self._file.write(data)
        self._hash.update(data)
        self.size += len(data)

    def described(self, offset: int) -> list[Any]:
        return [offset, self.size, self._hash.hexdigest()]

    def copy_to(self, file: IO[bytes]) -> None:
        self._file.seek(0)
        shutil.copyfileobj(self._file, file, 1 << 20)
