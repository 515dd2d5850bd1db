"""One `.beton`, or several shards that FFCV is made to see as one."""

from __future__ import annotations

import copy
import ctypes
import mmap
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from ffcv.reader import Reader
from numpy.typing import NDArray

from converter import storage
from converter.dataset.samples import Samples, open_samples
from converter.errors import DataError, UsageError
from converter.readers.base import Source
from converter.readers.beton.file import BetonFile
from converter.readers.wrappers import Concatenation
from converter.schema.batches import Indices
from converter.storage.formats import beton

Paths: TypeAlias = "str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | Samples"

_POINTERS = ("ptr", "data_ptr")
_SPAN = np.dtype([(name, np.uint64) for name in ("pointer", "size", "hash")])
_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_LIBC.mmap.restype = ctypes.c_ssize_t
_LIBC.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class BetonFiles:
    def __init__(self, paths: Paths) -> None:
        self.paths = _file_paths(paths)
        self._stamps = [_stamp(os.stat(path)) for path in self.paths]
        # Our reader goes first: FFCV's trusts every count, and opens a half-written file.
        last = open_samples(self.paths[-1])
        # Appended shards may know more classes than the earlier ones.
        self.schema = last.schema
        # One at a time, since there may be more shards than a process may have open files.
        for path, data in zip(self.paths, map(open_samples, self.paths), strict=True):
            _check_loadable(path, data)
            if not self.schema.extends(data.schema):
                raise UsageError(
                    f"{path} differs from {self.paths[-1]} in its fields or classes ({data.schema}; against "
                    f"{self.schema}). Join them into one file with `converter convert`."
                )
        readers = [Reader(path) for path in self.paths]
        self.stored_names = dict(zip(self.schema.names, readers[0].field_names, strict=True))
        if len(readers[0].handlers) < len(self.schema):
            raise DataError(
                f"FFCV cut two field names of {self.paths[0]} to the same 16 bytes and cannot read it. "
                "`converter convert` it to a new .beton, which loads."
            )
        self._ends = np.cumsum([len(reader.metadata) for reader in readers])
        self.data = last if len(readers) == 1 else Samples(_JoinedBetons(self.paths, self._ends, last.source))
        """The same samples through our own reader, for a look at a few."""
        self.reader = readers[0]
        self.spans = np.concatenate([_spans(*each) for each in zip(self.paths, readers, strict=True)])
        """Where each sample's bytes lie, and the hash that they must have."""
        self.pages = np.concatenate([(shard << 32) + _pages(reader) for shard, reader in enumerate(readers)])
        """For each sample, a number that it shares with the others in its page."""
        self.is_unchecked = self.spans["size"] > 0
        self._unseen_jpegs: dict[str, NDArray[np.bool_]] = {}
        self._map(readers)
        if len(readers) == 1:
            # With os_cache=False FFCV opens the file for each pass. By this name it is always the same one.
            descriptor = os.open(self.paths[0], os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            self.reader._fname = f"/dev/fd/{descriptor}"
        self._check_stamps(range(len(self.paths)), by_name=True)

    def __len__(self) -> int:
        return int(self._ends[-1])

    def cells(self, name: str) -> Any:
        """A field's part of each sample's row."""
        return self.reader.metadata[f"f{self.schema.names.index(name)}"]

    def handler(self, name: str) -> Any:
        """FFCV's description of a field."""
        return self.reader.handlers[self.stored_names[name]]

    def unseen_jpegs(self, name: str) -> NDArray[np.bool_]:
        """For each sample, whether this field has a JPEG that is still to be checked for damage."""
        if name not in self._unseen_jpegs:
            self._unseen_jpegs[name] = self.cells(name)["mode"] == beton.JPEG_MODE
        return self._unseen_jpegs[name]

    @contextmanager
    def unchanged(self, indices: Indices, by_name: bool = False) -> Iterator[None]:
        """Around the reading of samples. `by_name` is for a stock Loader, which opens the files itself."""
        shards = np.unique(np.searchsorted(self._ends, indices, side="right")).tolist()
        # Reading a mapped file past its new end would kill the process.
        self._check_stamps(shards, by_name)
        yield
        self._check_stamps(shards, by_name)

    def _check_stamps(self, shards: Iterable[int], by_name: bool) -> None:
        """A file that was removed or replaced can still be read. One that is written over cannot."""
        for shard in shards:
            path, opened = self.paths[shard], self._stamps[shard]
            try:
                found = _stamp(os.stat(path))
            except FileNotFoundError:
                continue
            if found != opened and (by_name or found[0] == opened[0]):
                raise DataError(f"{path} has changed since it was opened. Make the loader again.")

    def key(self, index: int) -> str:
        shard = int(np.searchsorted(self._ends, index, side="right"))
        try:
            self._check_stamps([shard], by_name=True)
            return open_samples(self.paths[shard]).key(index - int(self._ends[shard]))
        except DataError:
            return f"#{index}"

    def _map(self, readers: list[Any]) -> None:
        """Map every shard, and count all pointers from the lowest mapping. Nothing between them is read."""
        maps = [_Mapping(path) for path in self.paths]
        lowest = min(each.address for each in maps)
        extent = max(each.address + each.size for each in maps) - lowest
        span: Any = (ctypes.c_uint8 * extent).from_address(lowest)
        span.maps = maps  # They stay mapped for as long as any view of the span lives.
        self.memory = np.frombuffer(span, np.uint8)
        """What the pointers in `reader` count from."""
        self.memory.flags.writeable = False
        if len(readers) == 1:
            return
        rows, allocations = [], []
        for reader, mapped, end in zip(readers, maps, self._ends.tolist(), strict=True):
            shift = np.uint64(mapped.address - lowest)
            rows.append(self._shifted_rows(reader.metadata, shift))
            self.spans["pointer"][end - len(reader.metadata) : end] += shift
            table = reader.alloc_table.copy()
            table["ptr"] += shift
            table["sample_id"] += np.uint64(end - len(reader.metadata))
            allocations.append(table)
        self.reader = copy.copy(readers[0])
        self.reader.num_samples = len(self)
        self.reader.metadata = np.concatenate(rows, dtype=readers[0].metadata.dtype)
        self.reader.alloc_table = np.concatenate(allocations)
        self.reader.metadata.flags.writeable = False

    def _shifted_rows(self, metadata: Any, shift: np.uint64) -> Any:
        rows = metadata.copy()
        for position, field in enumerate(self.schema):
            cells = rows[f"f{position}"]
            if field.kind.is_array and field.kind.is_dense:
                cells += shift
            for name in set(_POINTERS).intersection(cells.dtype.names or ()):
                cells[name] += shift
        return rows


def sizes_in(cells: Any) -> Indices:
    """The heights and widths in an image field's cells."""
    return np.stack([cells["height"], cells["width"]], axis=1, dtype=np.int64).clip(min=1)


class _JoinedBetons(Concatenation):
    def __init__(self, paths: list[str], ends: Indices, last: Source) -> None:
        super().__init__(np.diff(ends, prepend=0).tolist())
        self._paths, self.format, self.schema = paths, last.format, last.schema

    def part(self, number: int) -> Source:
        return open_samples(self._paths[number]).source


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _pages(reader: Any) -> Indices:
    pages, table = np.zeros(len(reader.metadata), np.int64), reader.alloc_table
    pages[table["sample_id"]] = table["ptr"] // reader.page_size
    return pages


def _spans(path: str, reader: Any) -> NDArray[Any]:
    """Empty ones for a file without checksums, as from FFCV's own writer, or without pages."""
    tables = BetonFile(path)
    spans = np.zeros(tables.samples, _SPAN)
    if tables.manifest and tables.paged:
        values = reader.alloc_table.reshape(-1, len(tables.paged))
        spans["pointer"] = values["ptr"].min(axis=1)
        spans["size"] = (values["ptr"] + np.maximum(values["size"], 1)).max(axis=1) - spans["pointer"]
        every = np.arange(tables.samples)
        for some in np.array_split(every, len(every) // 65536 + 1):
            spans["hash"][some] = tables.checksums(some) ^ beton.row_checksums(tables.rows(some))
    return spans


class _Mapping:
    """A file in memory. Python's own `mmap` would keep it open, and a process may have few open files."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self.size = os.fstat(file.fileno()).st_size
            self.address: int = _LIBC.mmap(None, self.size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if self.address == -1:
            cause = os.strerror(ctypes.get_errno())
            raise DataError(
                f"{path} cannot be mapped into memory ({cause}). Join the shards into fewer files."
            )
        # At exit a loader's thread may still be reading.
        weakref.finalize(self, _LIBC.munmap, self.address, self.size).atexit = False


def _file_paths(given: Paths) -> list[str]:
    if isinstance(given, Samples):
        shards = _shards(given)
        if not shards:
            raise UsageError("FFCV reads files, not an opened dataset. Give the path of the .beton.")
        return [os.fsdecode(shard) for shard in shards]
    if not isinstance(given, (str, os.PathLike)):
        if not given:
            raise UsageError("The list of files is empty. Give at least one .beton.")
        return [path for each in given for path in _file_paths(each)]
    path = os.fsdecode(given)
    if storage.is_url(path):
        raise UsageError(f"FFCV reads local files only. Download {path}, or load it with torch.loader.")
    shards = _shards(open_samples(path))
    # FFCV opens the file again for each pass, whatever the working folder is by then.
    return [os.path.abspath(each) for each in shards or [path]]


def _shards(data: Samples) -> list[str]:
    return list(getattr(data.source, "shards", None) or ()) if data.format == "beton" else []


def _check_loadable(path: str, data: Samples) -> None:
    if data.format != "beton":
        raise UsageError(
            f"FFCV reads .beton files, and {path} is in the format {data.format}. Convert it with "
            "`converter convert`, or load it as it is with torch.loader."
        )
