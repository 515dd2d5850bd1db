"""Several tar files: finding them, and reading ranges of them as of one."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from converter import storage
from converter.errors import DataError, SampleError, printable
from converter.schema.limits import MAX_SAMPLE_BYTES
from converter.storage.patterns import expand, is_pattern
from converter.storage.unpacking import Slice, decompressed

TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")
_OFFSET_BITS = 44


def find_tars(origin: str) -> list[str]:
    """The tars that a file, a pattern such as `{000..123}.tar`, or a folder and its subfolders stand for."""
    if is_pattern(origin):
        return expand(origin)
    if not storage.is_folder(origin):
        return [origin]
    entries = [entry for entry in sorted(storage.scan(origin)) if not entry.name.startswith(".")]
    folders = [storage.join(origin, entry.name) for entry in entries if entry.is_folder]
    found = [storage.join(origin, entry.name) for entry in entries if not entry.is_folder]
    if not any(name.lower().endswith(TAR_SUFFIXES) for name in found):
        for folder, below in zip(folders, storage.gather(storage.scan, folders), strict=True):
            found += [storage.join(folder, entry.name) for entry in sorted(below) if entry.name[0] != "."]
    if shards := [location for location in found if location.lower().endswith(TAR_SUFFIXES)]:
        return shards
    raise DataError(f"There are no .tar files in {printable(origin)}. Check the path.")


def unreadable(size: int) -> SampleError | None:
    if size < 0:
        return SampleError("it is a broken link, or not a regular file", "Fix or remove it.")
    if size > MAX_SAMPLE_BYTES:
        return SampleError(f"the file has {size:,} bytes; the limit is {MAX_SAMPLE_BYTES:,}", "Remove it.")
    return None


@dataclass(frozen=True)
class TarFiles:
    """Files are opened for each read, since there may be more of them than a process can hold open."""

    locations: tuple[str, ...]
    stamps: tuple[tuple[int, int | str], ...]
    unpacked: dict[int, storage.RandomFile] = field(compare=False)
    """The temporary copies of those that are compressed."""

    @classmethod
    def at(cls, locations: Sequence[str]) -> TarFiles:
        whole = tuple(each if storage.is_url(each) else os.path.abspath(each) for each in locations)
        unpacked: dict[int, storage.RandomFile] = {}

        def stamp(number: int) -> tuple[int, int | str]:
            file = storage.RandomFile(whole[number])
            if (plain := decompressed(file)) is not file:
                unpacked[number] = plain
            return file.size, file.version

        return cls(whole, tuple(storage.gather(stamp, range(len(whole)))), unpacked)

    @staticmethod
    def place(shard: int, offset: int) -> int:
        return shard << _OFFSET_BITS | offset

    def open(self, shard: int) -> storage.RandomFile:
        if shard in self.unpacked:
            return self.unpacked[shard]
        file = storage.RandomFile(self.locations[shard])
        if (file.size, file.version) != self.stamps[shard]:
            raise DataError(f"{printable(file.location)} has changed since it was opened. Run again.")
        return file

    def member(self, name: str, place: int, size: int) -> storage.RandomFile:
        return Slice(self.open(place >> _OFFSET_BITS), name, place & (1 << _OFFSET_BITS) - 1, size)

    def read(self, places: Sequence[int], sizes: Sequence[int]) -> list[bytes | SampleError]:
        found: list[bytes | SampleError] = [unreadable(size) or b"" for size in sizes]
        rows_of: defaultdict[int, list[int]] = defaultdict(list)
        for row in sorted(range(len(places)), key=places.__getitem__):
            if not found[row]:
                rows_of[places[row] >> _OFFSET_BITS].append(row)

        def read_shard(shard: int) -> list[bytes]:
            offsets = [places[row] & (1 << _OFFSET_BITS) - 1 for row in rows_of[shard]]
            return self.open(shard).read_ranges(offsets, [sizes[row] for row in rows_of[shard]])

        for rows, fetched in zip(rows_of.values(), storage.gather(read_shard, list(rows_of)), strict=True):
            for row, data in zip(rows, fetched, strict=True):
                found[row] = data
        return found
