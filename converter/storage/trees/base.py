"""What every tree offers."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import xxhash

from converter import storage
from converter.errors import DataError, SampleError, printable

FileInfo: TypeAlias = tuple[int, int, int]
"""A file's size, a number that changes when it does, and its place in an archive."""

UNREADABLE: FileInfo = (-1, 0, 0)

NOT_LOOKED_UP: FileInfo = (-3, 0, 0)
"""For a file that is known by its name alone."""
FOLDERS_AT_ONCE = 64


class Contents(NamedTuple):
    folders: list[str]
    files: list[str]
    identity: tuple[int, int] | None = None
    """The same for all links to one folder."""


class Tree(ABC):
    """Files in folders, on any storage.

    Paths are relative and use `/`. A folder's path ends in one, except the top's, which is empty.
    """

    location: str
    warnings: Sequence[str] = ()
    is_archive = False
    lists_sizes = True
    """False where each file's size takes a request of its own."""

    @abstractmethod
    def contents(self, folder: str) -> Contents:
        """Names alone, which are cheap to get, in no order."""

    @abstractmethod
    def look_up(self, paths: Sequence[str]) -> list[FileInfo]: ...

    @abstractmethod
    def head(self, path: str, info: FileInfo) -> bytes:
        """A file's first bytes; none if it cannot be read."""

    @abstractmethod
    def read(
        self, paths: Sequence[str], sizes: Sequence[int], places: Sequence[int]
    ) -> list[bytes | SampleError]: ...

    def open(self, path: str) -> storage.RandomFile:
        """A file of any size, for ranged reads."""
        [info] = self.look_up([path])
        if info[0] < 0:
            raise DataError(f"Cannot read {self.name(path)}: it is missing, or no regular file. Restore it.")
        return self.open_listed(path, info)

    def open_listed(self, path: str, info: FileInfo) -> storage.RandomFile:
        return storage.RandomFile(storage.join(self.location, path))

    def below(self, folder: str) -> Tree:
        """The tree that begins at one of its folders."""
        raise NotImplementedError

    def forget(self) -> None:  # noqa: B027
        """Free the names that were kept for the next look."""

    def files_within(self, depth: int, folder: str = "") -> Iterator[str]:
        """The paths of the files that lie up to `depth` folders down, without hidden ones."""
        folders, files, _ = self.contents(folder)
        yield from (folder + name for name in files if not name.startswith("."))
        for name in folders if depth else ():
            if not name.startswith((".", "__MACOSX")):
                yield from self.files_within(depth - 1, f"{folder}{name}/")

    def holds(self, path: str) -> bool:
        """Whether there is such a file."""
        try:
            return self.look_up([path])[0][0] >= 0
        except (FileNotFoundError, NotADirectoryError):
            return False

    def name(self, path: str) -> str:
        """For messages."""
        return printable(storage.join(self.location, path).rstrip("/"))

    def parents(self) -> frozenset[tuple[int, int]]:
        """The identities of the folders around the top. A link to one of them is a loop."""
        return frozenset()


class IndexedTree(Tree):
    """A tree that learns the sizes of a folder's files together with their names."""

    def __init__(self, location: str) -> None:
        self.location, self._top = location, ""
        self._recent: dict[str, tuple[list[str], dict[str, FileInfo]]] = {}

    @abstractmethod
    def _index(self, folder: str) -> tuple[list[str], dict[str, FileInfo]]:
        """The subfolders and the files."""

    def _indexed(self, folder: str) -> tuple[list[str], dict[str, FileInfo]]:
        if (found := self._recent.get(folder)) is None:
            found = self._recent[folder] = self._index(self._top + folder)
            for stale in list(self._recent)[: -2 * FOLDERS_AT_ONCE]:
                self._recent.pop(stale, None)
        return found

    def contents(self, folder: str) -> Contents:
        folders, files = self._indexed(folder)
        return Contents(list(folders), list(files))

    def look_up(self, paths: Sequence[str]) -> list[FileInfo]:
        split = (path.rpartition("/") for path in paths)
        return [self._indexed(folder + slash)[1].get(name, UNREADABLE) for folder, slash, name in split]

    def below(self, folder: str) -> Tree:
        inner = copy.copy(self)
        inner._top, inner._recent = self._top + folder, {}
        return inner

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_recent": {}}


def version_number(version: int | str) -> int:
    return xxhash.xxh3_64_intdigest(str(version).encode()) >> 1
