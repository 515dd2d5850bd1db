"""A batch's values in FFCV's storage. They are read by their exact size, into memory of their own."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.loaders._batch import StoredBatch
from converter.loaders._ffcv.files import BetonFiles, sizes_in
from converter.loaders._ffcv.kernels import find_plain
from converter.loaders._random import Draws
from converter.process.images.jpeg import check_jpeg
from converter.schema.batches import Column, Indices
from converter.schema.fields import Field
from converter.storage.formats import jpeg
from converter.storage.formats.values import unpack_value

Storage: TypeAlias = tuple[Any, ...]
"""FFCV's: the mapped file or the loaded pages, pointers, sizes, and with pages their slots."""

DAMAGE_REMEDY = "Copy or convert the file again; `converter verify --deep` lists what is damaged."


class BetonBatch(StoredBatch):
    def __init__(self, files: BetonFiles, storage: Storage, draws: Draws) -> None:
        super().__init__(draws)
        self._files, self.storage = files, storage

    def key(self, row: int) -> str:
        return self._files.key(int(self.indices[row]))

    def check(self) -> None:
        """Compare with their checksums the samples that are read for the first time."""
        rows = np.flatnonzero(self._files.is_unchecked[self.indices])
        spans, memory = self._files.spans[self.indices[rows]], flat_memory(self.storage)
        starts = locate(self.storage, spans["pointer"], spans["size"]).tolist()
        for row, start, (_, size, expected) in zip(rows.tolist(), starts, spans.tolist(), strict=True):
            if start < 0 or xxhash.xxh3_64_intdigest(memory[start : start + size].data) != expected:
                cause = "it is damaged: its bytes do not match their checksum"
                raise SampleError(cause, DAMAGE_REMEDY, self.key(row))
        self._files.is_unchecked[self.indices] = False

    def check_images(self, field: Field) -> None:
        """Look for the damage that the other loaders and a conversion find, once for each JPEG."""
        unseen = self._files.unseen_jpegs(field.name)
        rows = np.flatnonzero(unseen[self.indices])
        if not len(rows):
            return
        pointers = self.cells(field)["data_ptr"][rows]
        sizes = allocated_sizes(self.storage, pointers)
        memory, starts = flat_memory(self.storage), locate(self.storage, pointers, sizes)
        # On all cores, so that few are left for this one thread.
        find_plain(memory, starts, sizes, plain := np.empty(len(rows), bool))
        for row, start, size in np.column_stack([rows, starts, sizes])[~plain].tolist():
            data = memory[start : start + size].tobytes() if start >= 0 else b""
            try:
                # What is no JPEG at all fails in the decoder.
                if data.startswith(jpeg.SIGNATURE):
                    check_jpeg(data, jpeg.parse_jpeg(data))
            except SampleError as error:
                raise error.at(self.key(row), field.name) from None
        unseen[self.indices] = False

    def cells(self, field: Field) -> Any:
        return self._files.cells(field.name)[self.indices]

    def image_sizes(self, image: Field) -> Indices:
        return sizes_in(self.cells(image))

    def values(self, field: Field) -> Column:
        cells: NDArray[Any] = self.cells(field)
        if field.kind.scalar:
            return cells.astype(bool if field.type == "bool" else field.dtype or cells.dtype)
        if not field.kind.is_dense:
            spans = self._spans(field, cells["ptr"], cells["size"])
            return self.map(field, lambda span: _unpacked(field, span), spans)
        # Our float16 is stored as int16, and FFCV's writer takes big-endian arrays.
        is_big_endian = self._files.handler(field.name).dtype.byteorder == ">"
        dtype, shape = np.dtype(field.dtype).newbyteorder(">" if is_big_endian else "<"), field.shape or ()
        spans = self._spans(field, cells, np.full(len(cells), math.prod(shape) * dtype.itemsize))
        return np.concatenate(spans).view(dtype).reshape(-1, *shape).astype(field.dtype, copy=False)

    def _spans(self, field: Field, pointers: Any, sizes: Any) -> list[NDArray[np.uint8]]:
        memory, starts = flat_memory(self.storage), locate(self.storage, pointers, sizes)
        if starts.min() < 0:
            key = self.key(int(starts.argmin()))
            raise SampleError("its value lies outside the file", DAMAGE_REMEDY, key, field.name)
        return [
            memory[start : start + size] for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)
        ]


def _unpacked(field: Field, span: NDArray[np.uint8]) -> Any:
    value = unpack_value(field, span.tobytes())
    if isinstance(value, SampleError):
        raise value
    return np.array(value) if field.kind.is_array else value


def flat_memory(storage: Storage) -> NDArray[np.uint8]:
    memory = np.asarray(storage[0]).reshape(-1)
    # Always read-only, since numba compiles anew for an array that is not.
    memory.flags.writeable = False
    return memory


def locate(storage: Storage, pointers: Any, sizes: Any) -> Indices:
    """Where values start in `flat_memory`, or -1 for one that lies outside."""
    memory, starts, sizes = storage[0], pointers.astype(np.int64), sizes.astype(np.int64)
    sound = (starts >= 0) & (sizes >= 0)
    if memory.ndim == 2:
        slots, page_size = storage[-1], memory.shape[1]
        pages, within = np.divmod(starts, page_size)
        sound &= (pages < len(slots)) & (sizes <= page_size - within)
        starts = slots[np.where(sound, pages, 0)].astype(np.int64) * page_size + within
    return np.where(sound & (starts <= memory.size - sizes), starts, -1)


def allocated_sizes(storage: Storage, pointers: Any) -> Indices:
    """The sizes in the allocation table, which alone has those of images; 0 for an unknown pointer."""
    firsts, ends = (np.searchsorted(storage[1], pointers, side) for side in ("left", "right"))
    sizes: Indices = storage[2].take(firsts, mode="clip").astype(np.int64)
    # FFCV's writer gives an empty value the pointer of the next one.
    for row in np.flatnonzero(ends - firsts != 1):
        sizes[row] = storage[2][firsts[row] : ends[row]].astype(np.int64).max(initial=0)
    return sizes
