"""The datasets of an HDF5 file, read by rows."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from converter import storage
from converter.errors import DataError, SampleError, printable, require
from converter.schema.batches import Column, Indices, concatenate
from converter.schema.limits import MAX_SAMPLE_BYTES
from converter.storage.formats.signatures import HEAD_BYTES, image_kind
from converter.storage.random_file import RandomFile, stream_of

MAGIC = b"\x89HDF\r\n\x1a\n"

# h5py has no error class of its own.
_DAMAGE = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError, MemoryError)
_MOST_CACHED = 256 << 20
_MOST_DATASETS = 256
_ROWS_PROBED = 8
_ENDS_IN_NO_ZERO = ("JPEG", "PNG", "GIF")


@contextmanager
def _reading(file: RandomFile) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DataError(
            f"{printable(file.location)} is cut short, damaged or no HDF5 file ({printable(error)}). "
            "Download it again."
        ) from error


def _open(file: RandomFile, cached_bytes: int = 0) -> Any:
    """Through a stream of ours, which reaches buckets and archives, takes no lock, and survives a fork."""
    h5py = require("h5py", "hdf5", "Reading HDF5")
    return h5py.File(stream_of(file), "r", rdcc_nbytes=cached_bytes, rdcc_nslots=100_003)


def _one_for_each_sample(file: RandomFile) -> DataError:
    return DataError(
        f"{printable(file.location)} has a dataset for each sample, and converter reads datasets with a row "
        "for each. See the recipe 'HDF5 with a dataset for each sample' in docs/recipes.md."
    )


def datasets_in(file: RandomFile) -> tuple[dict[str, Hdf5Array], dict[str, list[str]]]:
    """The datasets by their paths, and the attributes that are lists of text by their names."""
    h5py = require("h5py", "hdf5", "Reading HDF5")
    found: dict[str, Hdf5Array] = {}
    lists: dict[str, list[str]] = {}

    links: dict[str, Any] = {}

    def note_link(path: str, link: Any) -> bool | None:
        links[path] = link
        return len(links) > _MOST_DATASETS or None

    def note_attributes(node: Any) -> None:
        for name in node.attrs:
            attribute = node.attrs.get_id(name)
            if len(attribute.shape or ()) == 1 and h5py.check_string_dtype(attribute.dtype):
                words = np.asarray(node.attrs[name]).tolist()
                lists[name] = [
                    each if isinstance(each, str) else each.decode(errors="replace") for each in words
                ]

    def add(path: str, link: Any) -> None:
        node = None if isinstance(link, h5py.ExternalLink) else top[path]
        is_dataset = isinstance(node, h5py.Dataset)
        if node is None or (is_dataset and (node.is_virtual or node.external)):
            raise DataError(
                f"'{printable(path)}' in {printable(file.location)} lies in other files, which converter "
                "does not follow. Give those as SOURCE, or copy the data into one file."
            )
        note_attributes(node)
        for part in (node.dtype.names or [None]) if is_dataset and node.shape is not None else ():
            found[f"{path} {part}" if part else path] = Hdf5Array(file, node, path, part)

    with _reading(file), _open(file) as top:
        note_attributes(top)
        if top.visititems_links(note_link):
            raise _one_for_each_sample(file)
        for path, link in links.items():
            add(path, link)
    return found, lists


class Hdf5Array:
    """A column. Image files may be strings, opaque values, or rows of bytes, padded or of any length."""

    def __init__(self, file: RandomFile, dataset: Any, path: str, part: str | None) -> None:
        """`part` is a member of a compound type."""
        from h5py import check_vlen_dtype

        self._file, self._path, self._part = file, path, part
        dtype = dataset.dtype[part] if part else dataset.dtype
        self.dtype, inner = dtype.base, check_vlen_dtype(dtype.base)
        self.shape: tuple[int, ...] = (*dataset.shape, *dtype.shape)
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        is_plain = self.dtype.kind in "biufcSV" and not self.dtype.names
        if not (is_plain or inner is not None) or self._row_bytes > MAX_SAMPLE_BYTES:
            raise DataError(
                f"'{printable(path)}' in {printable(file.location)} holds {dtype} of shape {self.shape}. "
                "Save plain numbers, text or bytes, up to 1 GiB a row."
            )
        self._check_filters(dataset)
        # A row is spread over all the chunks that begin at the same row, and those are unpacked whole.
        chunks = dataset.chunks or (1, *dataset.shape[1:])
        padded = (
            -(-side // step) * step for side, step in zip(dataset.shape[1:], chunks[1:], strict=True) if step
        )
        self._cached_bytes = min(2 * chunks[0] * math.prod(padded) * dataset.dtype.itemsize, _MOST_CACHED)
        is_packed = bool(dataset.chunks and dataset.id.get_create_plist().get_nfilters())
        self.cheap_to_shuffle = not storage.is_url(file.location) and not (is_packed and chunks[0] > 1)
        self._cached_bytes *= is_packed
        self._look_at(dataset, inner)

    def _check_filters(self, dataset: Any) -> None:
        from h5py import h5z

        settings = dataset.id.get_create_plist()
        for number, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
            if not h5z.filter_avail(number):
                raise DataError(
                    f"'{printable(self._path)}' in {printable(self._file.location)} is compressed with a "
                    f"plug-in, {printable(name[:60].decode(errors='replace')) or number}. Install "
                    "hdf5plugin, import it, and call converter.convert."
                )

    def _look_at(self, dataset: Any, inner: Any) -> None:
        is_octets = self.dtype == np.uint8
        self.holds_files = self._is_text = False
        if not self.shape or (is_octets and len(self.shape) == 1):
            whole = dataset[:HEAD_BYTES] if self.shape else dataset[()]
            if not self._part and image_kind(_as_bytes(whole)):
                raise _one_for_each_sample(self._file)
        elif len(self.shape) == (2 if is_octets else 1) and (is_octets or self.dtype.kind in "OSV"):
            rows = (dataset.fields(self._part) if self._part else dataset)[:_ROWS_PROBED]
            cells = list(map(_as_bytes, rows))
            self.holds_files = any(map(image_kind, cells))
            self._is_text = not self.holds_files and (self.dtype.kind == "S" or inner in (str, bytes))
            self._row_bytes = max([1, *map(len, cells)])
        else:
            self._is_text = self.dtype.kind == "S" or inner in (str, bytes)

    @cached_property
    def _dataset(self) -> Any:
        with _reading(self._file):
            top = _open(self._file, self._cached_bytes)
            # HDF5 would otherwise close the stream once Python has ended, and crash.
            weakref.finalize(self, top.close)
            return top[self._path].fields(self._part) if self._part else top[self._path]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_dataset"}

    def sizes(self, rows: Indices) -> Indices:
        return np.full(len(rows), self._row_bytes, np.int64)

    def take(self, rows: Indices) -> Column:
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1) if len(rows) else []
        return concatenate([self._run(int(run[0]), int(run[-1]) + 1) for run in runs]) if runs else []

    def _run(self, start: int, stop: int) -> Column:
        dataset = self._dataset
        try:
            values = dataset[start:stop]
        except _DAMAGE as error:
            if stop - start == 1:
                return [SampleError(f"HDF5 cannot read it ({printable(error)})", "Download the file again.")]
            return concatenate([self._run(row, row + 1) for row in range(start, stop)])
        if self.holds_files or self.dtype.kind == "V":
            return [_unpadded(values[row : row + 1]) for row in range(len(values))]
        values = values.reshape(-1) if math.prod(self.shape[1:]) == 1 else values
        if self._is_text:
            return list(map(_text, values.tolist()))
        if self.dtype.kind == "O":
            return list(values)
        return np.asarray(values, self.dtype.newbyteorder("="))


def _as_bytes(cell: Any) -> bytes:
    return (
        cell.tobytes()
        if isinstance(cell, (np.ndarray, np.generic))
        else cell
        if isinstance(cell, bytes)
        else b""
    )


def _unpadded(row: Any) -> bytes:
    """`row` is an array of one cell, since NumPy cuts the closing zeros off a string that it hands out."""
    if row.dtype.kind == "O":
        return _as_bytes(row[0])
    data: bytes = row.tobytes()
    return data.rstrip(b"\0") if image_kind(data) in _ENDS_IN_NO_ZERO else data


def _text(cell: Any) -> Any:
    try:
        return list(map(_text, cell)) if isinstance(cell, list) else cell.decode()
    except UnicodeDecodeError:
        return SampleError("its text is not UTF-8", "Save the file again with UTF-8 text.")
