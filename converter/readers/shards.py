"""Several tar files: finding them, telling what they hold, and reading ranges of them as of one."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from converter import storage
from converter.errors import DataError, SampleError, UsageError, printable
from converter.formats import tar
from converter.formats.loose import TAR_MARK
from converter.formats.signatures import has_image_suffix
from converter.limits import MAX_SAMPLE_BYTES

MAX_SHARDS = 1 << 19

_OFFSET_BITS = 44
_BRACES = re.compile(r"\{(?:([0-9]{1,9})\.\.([0-9]{1,9})|([^{},]*(?:,[^{},]*)+))\}")
_MEMBERS_PROBED = 48


def is_pattern(origin: str) -> bool:
    return _BRACES.search(origin) is not None and not storage.exists(origin)


def find_shards(origin: str) -> list[str]:
    """The tars that a file, a pattern such as `{000..123}.tar`, or a folder and its subfolders stand for."""
    if is_pattern(origin):
        return _expanded(origin)
    if not storage.is_folder(origin):
        return [origin]
    entries = [entry for entry in sorted(storage.scan(origin)) if not entry.name.startswith(".")]
    folders = [storage.join(origin, entry.name) for entry in entries if entry.is_folder]
    found = [storage.join(origin, entry.name) for entry in entries if not entry.is_folder]
    if not any(name.lower().endswith(".tar") for name in found):
        for folder, below in zip(folders, storage.gather(storage.scan, folders), strict=True):
            found += [storage.join(folder, entry.name) for entry in sorted(below) if entry.name[0] != "."]
    if shards := [location for location in found if location.lower().endswith(".tar")]:
        return shards
    raise DataError(f"There are no .tar files in {printable(origin)}. Check the path.")


def _expanded(pattern: str) -> list[str]:
    if (match := _BRACES.search(pattern)) is None:
        return [pattern]
    rest = _expanded(pattern[match.end() :])
    first, last, listed = match.groups()
    numbers = range(0) if listed else range(int(first), int(last) + 1)
    if not 0 < len(rest) * (listed.count(",") + 1 if listed else len(numbers)) <= MAX_SHARDS:
        raise UsageError(f"{printable(pattern)} must name from 1 to {MAX_SHARDS:,} files. Check its braces.")
    choices = listed.split(",") if listed else [str(number).zfill(len(first)) for number in numbers]
    return [pattern[: match.start()] + choice + end for choice in choices for end in rest]


def split_member(path: str) -> tuple[str, str] | None:
    """A WebDataset member's key and what follows its first dot; None for what is no part of a sample."""
    folder, slash, name = path.removeprefix("./").rpartition("/")
    key, _, extension = name.partition(".")
    if (
        not key
        or not extension
        or ((folder or name).startswith("__") and re.match(r"__[^/]*__(/|$)|__MACOSX/", path))
    ):
        return None
    return folder + slash + key, extension.lower()


def holds_samples(location: str) -> bool:
    """Whether a tar is a WebDataset shard rather than a folder of images, judged by its first members."""
    members = list(islice(tar.members(storage.RandomFile(location)), _MEMBERS_PROBED))
    if members and members[0].name == TAR_MARK:
        return True
    named = [parts for member in members if member.kind == "file" and (parts := split_member(member.name))]
    samples = [
        {
            re.sub("[^.]*$", "image", part, count=1) if has_image_suffix(f".{part}") else part
            for _, part in group
        }
        for _, group in groupby(named, key=lambda parts: parts[0])
    ]
    if len(members) == _MEMBERS_PROBED and len(samples) > 1:
        samples.pop()
    kinds = set[str]().union(*samples)
    if "cls" in kinds:
        return True
    if not samples or not set.intersection(*samples) or any(kind.endswith("tar") for kind in kinds):
        return False
    has_folders = any(member.kind == "folder" for member in members)
    if not any(kind.endswith("image") for kind in kinds):
        return not has_folders and kinds != {"xml"}
    # Class folders with captions or annotations beside the images must keep their labels.
    if any("/" in key for key, _ in named) and (has_folders or kinds <= {"image", "txt", "xml"}):
        return False
    return max(map(len, samples)) > 1 and (len(samples) > 1 or "image" in kinds)


def unreadable(size: int) -> SampleError | None:
    if size < 0:
        return SampleError("it is a broken link, or not a regular file", "Mend or remove it.")
    if size > MAX_SAMPLE_BYTES:
        return SampleError(f"the file has {size:,} bytes; the limit is {MAX_SAMPLE_BYTES:,}", "Remove it.")
    return None


@dataclass(frozen=True)
class Shards:
    """Files are opened for each read, since there may be more of them than a process can hold open."""

    locations: tuple[str, ...]
    stamps: tuple[tuple[int, int | str], ...]

    @classmethod
    def at(cls, locations: Sequence[str]) -> Shards:
        def stamp(location: str) -> tuple[int, int | str]:
            file = storage.RandomFile(location)
            return file.size, file.version

        whole = tuple(each if storage.is_url(each) else os.path.abspath(each) for each in locations)
        return cls(whole, tuple(storage.gather(stamp, whole)))

    @staticmethod
    def place(shard: int, offset: int) -> int:
        return shard << _OFFSET_BITS | offset

    def open(self, shard: int) -> storage.RandomFile:
        file = storage.RandomFile(self.locations[shard])
        if (file.size, file.version) != self.stamps[shard]:
            raise DataError(f"{printable(file.location)} has changed since it was opened. Run again.")
        return file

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
