"""Files in folders, wherever they lie: on a disk, behind a URL or in an archive."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain, pairwise
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple, TypeAlias

import xxhash

from converter import storage
from converter.errors import DataError, SampleError, printable
from converter.formats.signatures import HEAD_BYTES

Facts: TypeAlias = tuple[int, int, int]
"""A file's size, a number that changes when it does, and its place in an archive."""

UNREADABLE: Facts = (-1, 0, 0)

FOLDERS_AT_ONCE = 64

_INT63 = (1 << 63) - 1


class Contents(NamedTuple):
    folders: list[str]
    files: list[str]
    identity: tuple[int, int] | None = None
    """The same for all links to one folder."""


class Tree(ABC):
    """Paths are relative and use `/`. A folder's path ends in one, except the top's, which is empty."""

    location: str
    warnings: Sequence[str] = ()

    @abstractmethod
    def contents(self, folder: str) -> Contents:
        """Names alone, which are cheap to get, in no order."""

    @abstractmethod
    def look_up(self, paths: Sequence[str]) -> list[Facts]: ...

    @abstractmethod
    def head(self, path: str, facts: Facts) -> bytes:
        """A file's first bytes; none if it cannot be read."""

    @abstractmethod
    def read(
        self, paths: Sequence[str], sizes: Sequence[int], places: Sequence[int]
    ) -> list[bytes | SampleError]: ...

    def read_one(self, path: str) -> bytes:
        """A file that the whole source depends on."""
        [(size, _, place)] = self.look_up([path])
        [data] = self.read([path], [size], [place])
        if isinstance(data, SampleError):
            raise DataError(f"Cannot read {self.name(path)}: {data}")
        return data

    def name(self, path: str) -> str:
        """For messages."""
        return printable(storage.join(self.location, path).rstrip("/"))

    def parents(self) -> frozenset[tuple[int, int]]:
        """The identities of the folders around the top. A link to one of them is a loop."""
        return frozenset()


class IndexedTree(Tree):
    """A tree that learns the facts of a folder's files together with their names."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._recent: dict[str, tuple[list[str], dict[str, Facts]]] = {}

    @abstractmethod
    def _index(self, folder: str) -> tuple[list[str], dict[str, Facts]]:
        """The subfolders and the files."""

    def _indexed(self, folder: str) -> tuple[list[str], dict[str, Facts]]:
        if (found := self._recent.get(folder)) is None:
            found = self._recent[folder] = self._index(folder)
            for stale in list(self._recent)[: -2 * FOLDERS_AT_ONCE]:
                self._recent.pop(stale, None)
        return found

    def contents(self, folder: str) -> Contents:
        folders, files = self._indexed(folder)
        return Contents(list(folders), list(files))

    def look_up(self, paths: Sequence[str]) -> list[Facts]:
        split = (path.rpartition("/") for path in paths)
        return [self._indexed(folder + slash)[1].get(name, UNREADABLE) for folder, slash, name in split]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_recent": {}}


class LocalTree(Tree):
    def __init__(self, location: str) -> None:
        self.location = os.path.abspath(location)
        self._top = storage.join(self.location, "")

    def contents(self, folder: str) -> Contents:
        # Unlike storage.scan this asks nothing about each file, so that callers can do so in bounded runs.
        folders: list[str] = []
        files: list[str] = []
        with os.scandir(self._top + folder) as entries:
            for entry in entries:
                try:
                    (folders if entry.is_dir() else files).append(entry.name)
                except OSError:
                    files.append(entry.name)
        return Contents(folders, files, _identity(self._top + folder))

    def look_up(self, paths: Sequence[str]) -> list[Facts]:
        # Timing each file would cost as much as its stat. The first go singly, to show slow storage soon.
        cuts = [0, 1, 2, *range(3, len(paths), len(paths) // 512 + 1), len(paths)]
        bundles = [paths[start:end] for start, end in pairwise(cuts) if start < min(end, len(paths))]
        return list(chain.from_iterable(storage.gather(self._facts, bundles)))

    def _facts(self, paths: Sequence[str]) -> list[Facts]:
        found = []
        for path in paths:
            try:
                status = os.stat(self._top + path)
                is_file = S_ISREG(status.st_mode)
            except (OSError, ValueError):
                is_file = False
            found.append((status.st_size, status.st_mtime_ns & _INT63, 0) if is_file else UNREADABLE)
        return found

    def head(self, path: str, facts: Facts) -> bytes:
        return _head(self._top + path, facts)

    def read(
        self, paths: Sequence[str], sizes: Sequence[int], places: Sequence[int]
    ) -> list[bytes | SampleError]:
        return storage.read_files([self._top + path for path in paths], sizes)

    def parents(self) -> frozenset[tuple[int, int]]:
        return frozenset(map(_identity, Path(self.location).resolve().parents))


class RemoteTree(IndexedTree):
    def _index(self, folder: str) -> tuple[list[str], dict[str, Facts]]:
        entries = storage.scan(storage.join(self.location, folder))
        files = {
            entry.name: (entry.size, version_number(entry.version), 0)
            for entry in entries
            if not entry.is_folder
        }
        return [entry.name for entry in entries if entry.is_folder], files

    def head(self, path: str, facts: Facts) -> bytes:
        return _head(storage.join(self.location, path), facts)

    def read(
        self, paths: Sequence[str], sizes: Sequence[int], places: Sequence[int]
    ) -> list[bytes | SampleError]:
        return storage.read_files([storage.join(self.location, path) for path in paths], sizes)


def folder_tree(location: str) -> Tree:
    return RemoteTree(location) if storage.is_url(location) else LocalTree(location)


def version_number(version: int | str) -> int:
    return xxhash.xxh3_64_intdigest(str(version).encode()) >> 1


def _identity(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _head(location: str, facts: Facts) -> bytes:
    try:
        return storage.RandomFile(location).read(0, min(facts[0], HEAD_BYTES)) if facts[0] > 0 else b""
    except DataError:
        return b""
