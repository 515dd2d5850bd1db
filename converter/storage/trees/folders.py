"""A folder on a disk or behind a URL, as a tree."""

import os
from collections.abc import Sequence
from itertools import chain, pairwise
from pathlib import Path
from stat import S_ISREG

from converter import storage
from converter.errors import DataError, SampleError
from converter.storage.formats.signatures import HEAD_BYTES
from converter.storage.trees.base import (
    NOT_LOOKED_UP,
    UNREADABLE,
    Contents,
    FileInfo,
    IndexedTree,
    Tree,
    version_number,
)

_INT63 = (1 << 63) - 1
_LARGE_FOLDER = 2000
_LARGE_FOLDERS_KEPT = 2


class LocalTree(Tree):
    lists_sizes = False

    def __init__(self, location: str) -> None:
        self.location = os.path.abspath(location)
        self._top = storage.join(self.location, "")
        self._large: dict[str, Contents] = {}
        """Each layout looks at the same few folders, which may hold a million names."""

    def below(self, folder: str) -> Tree:
        return LocalTree(self._top + folder)

    def forget(self) -> None:
        self._large = {}

    def contents(self, folder: str) -> Contents:
        if known := self._large.get(folder):
            return known
        # Unlike storage.scan this asks nothing about each file, so that callers can do so in bounded runs.
        folders: list[str] = []
        files: list[str] = []
        with os.scandir(self._top + folder) as entries:
            for entry in entries:
                try:
                    (folders if entry.is_dir() else files).append(entry.name)
                except OSError:
                    files.append(entry.name)
        contents = Contents(folders, files, _identity(self._top + folder))
        if len(files) > _LARGE_FOLDER and len(self._large) < _LARGE_FOLDERS_KEPT:
            self._large[folder] = contents
        return contents

    def look_up(self, paths: Sequence[str]) -> list[FileInfo]:
        # Timing each file would cost as much as its stat. The first go singly, to show slow storage soon.
        cuts = [0, 1, 2, *range(3, len(paths), len(paths) // 512 + 1), len(paths)]
        bundles = [paths[start:end] for start, end in pairwise(cuts) if start < min(end, len(paths))]
        return list(chain.from_iterable(storage.gather(self._look_up_each, bundles)))

    def _look_up_each(self, paths: Sequence[str]) -> list[FileInfo]:
        found = []
        for path in paths:
            try:
                status = os.stat(self._top + path)
                is_file = S_ISREG(status.st_mode)
            except (OSError, ValueError):
                is_file = False
            found.append((status.st_size, status.st_mtime_ns & _INT63, 0) if is_file else UNREADABLE)
        return found

    def head(self, path: str, info: FileInfo) -> bytes:
        return _head(self._top + path, info)

    def read(
        self, paths: Sequence[str], sizes: Sequence[int], places: Sequence[int]
    ) -> list[bytes | SampleError]:
        known = [None if size == NOT_LOOKED_UP[0] else size for size in sizes]
        return storage.read_files([self._top + path for path in paths], known)

    def parents(self) -> frozenset[tuple[int, int]]:
        return frozenset(map(_identity, Path(self.location).resolve().parents))


class RemoteTree(IndexedTree):
    def below(self, folder: str) -> Tree:
        return RemoteTree(storage.join(self.location, folder))

    def _index(self, folder: str) -> tuple[list[str], dict[str, FileInfo]]:
        entries = storage.scan(storage.join(self.location, folder))
        files = {
            entry.name: (entry.size, version_number(entry.version), 0)
            for entry in entries
            if not entry.is_folder
        }
        return [entry.name for entry in entries if entry.is_folder], files

    def head(self, path: str, info: FileInfo) -> bytes:
        return _head(storage.join(self.location, path), info)

    def read(
        self, paths: Sequence[str], sizes: Sequence[int], places: Sequence[int]
    ) -> list[bytes | SampleError]:
        return storage.read_files([storage.join(self.location, path) for path in paths], sizes)


def folder_tree(location: str) -> Tree:
    return RemoteTree(location) if storage.is_url(location) else LocalTree(location)


def _identity(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _head(location: str, info: FileInfo) -> bytes:
    try:
        return storage.RandomFile(location).read(0, min(info[0], HEAD_BYTES)) if info[0] > 0 else b""
    except DataError:
        return b""
