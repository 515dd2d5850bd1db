"""A folder of shards, as `--shard-size` writes it, read as one dataset."""

from __future__ import annotations

import re
from collections.abc import Callable

from converter import storage
from converter.errors import DataError
from converter.readers.base import Source
from converter.readers.wrappers import Concatenation
from converter.schema.limits import MAX_MANIFEST_BYTES
from converter.schema.manifest import fingerprint
from converter.storage.cache import Original
from converter.storage.formats.shards import SHARD_INDEX, parse_index
from converter.storage.random_file import changed

_MOST_OPEN = 256
"""An open shard holds its tables in memory. `RandomFile` keeps their files within the process's limit."""


class ShardSet(Concatenation):
    """Shards are opened when they are first read."""

    length: int
    is_interpreted = True

    def __init__(self, folder: str, open_shard: Callable[[str], Source]) -> None:
        folder = storage.absolute(folder)
        index = storage.join(folder, SHARD_INDEX)
        self._listed = parse_index(storage.read_file(index, MAX_MANIFEST_BYTES), index)
        self.open_shard = open_shard
        self._opened: dict[int, Source] = {}
        self.shards = [storage.join(folder, shard.name) for shard in self._listed]
        """The location of each shard, in order."""
        self._found = found = {entry.name: entry for entry in storage.scan(folder)}
        for shard, location in zip(self._listed, self.shards, strict=True):
            if shard.name not in found:
                raise DataError(f"The shard {location} is missing. Copy or convert the whole set again.")
            if found[shard.name].size != shard.bytes:
                raise _foreign(location, f"it has {found[shard.name].size:,} bytes, not {shard.bytes:,}")

        # The shards of the latest append know all classes, so the first of them gives the set's schema.
        appends = [shard.append for shard in self._listed]
        number = appends.index(appends[-1])
        first = open_shard(self.shards[number])
        self.format, self.schema, self.warnings = first.format, first.schema, first.warnings
        self.cheap_to_shuffle = first.cheap_to_shuffle and len(self.shards) <= _MOST_OPEN
        self._opened[number] = self._checked(number, first)
        self.lengths = [shard.samples for shard in self._listed]
        super().__init__(self.lengths)
        self.paths = (folder,)
        self.manifest = first.manifest and first.manifest.for_set(self.length)
        versions = [found[shard.name].version for shard in self._listed]
        self.fingerprint = fingerprint([[shard[:3] for shard in self._listed], first.fingerprint, versions])

    def part(self, number: int) -> Source:
        source = self._opened.get(number)
        if source is None:
            source = self._checked(number, self.open_shard(self.shards[number]))
            # Otherwise a set that is replaced while it is read would give a mix of the old and the new.
            listed = self._found[self._listed[number].name]
            if not storage.RandomFile(self.shards[number]).is_as_listed(listed.size, listed.version):
                raise changed(self.shards[number])
            for oldest in list(self._opened)[: 1 - _MOST_OPEN]:
                self._opened.pop(oldest, None)
            self._opened[number] = source
        return source

    def files(self) -> list[list[Original]]:
        """Each shard's file and then its side files, as they were listed."""
        beside: dict[str, list[str]] = {}
        for name in sorted(name for name, entry in self._found.items() if not entry.is_folder):
            beside.setdefault(stem_of(name), []).append(name)
        names = (dict.fromkeys([shard.name, *beside[stem_of(shard.name)]]) for shard in self._listed)
        return [
            [Original(storage.join(self.paths[0], name), *self._found[name][2:4]) for name in own]
            for own in names
        ]

    def _checked(self, number: int, source: Source) -> Source:
        listed = self._listed[number]
        is_latest = listed.append == self._listed[-1].append
        fits = self.schema == source.schema if is_latest else self.schema.extends(source.schema)
        if source.length != listed.samples or not fits:
            raise _foreign(self.shards[number], "its fields or its number of samples differ")
        return source

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": {}}


def stem_of(name: str) -> str:
    """What a file has in common with its side files."""
    return re.sub(r"(\.manifest\.json|\.keys\.txt|\.fields\.jsonl|\.[^./]*)$", "", name)


def _foreign(location: str, cause: str) -> DataError:
    return DataError(f"The shard {location} is damaged or from another set: {cause}. Copy the set again.")
