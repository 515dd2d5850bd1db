"""The members of an archive, sorted into folders."""

from __future__ import annotations

import posixpath
from abc import abstractmethod
from array import array
from collections import defaultdict
from dataclasses import dataclass, field

from converter.errors import DataError, quote_names
from converter.storage.formats.values import pack_key, unpack_key
from converter.storage.trees.base import UNREADABLE, FileInfo, IndexedTree

_MAX_LINK_HOPS = 40
_MAX_DEPTH = 256


@dataclass
class _ArchiveFolder:
    folders: set[str] = field(default_factory=set)
    names: bytearray = field(default_factory=bytearray)
    info: array[int] = field(default_factory=lambda: array("q"))


class Catalogue:
    """Packed like a listing. Nothing is ever unpacked to disk, so no member's name can lead anywhere."""

    def __init__(self) -> None:
        self._folders: defaultdict[str, _ArchiveFolder] = defaultdict(_ArchiveFolder, {"": _ArchiveFolder()})
        self._by_spelling: dict[str, _ArchiveFolder] = {}
        self.warnings: list[str] = []

    def add_folder(self, path: str) -> _ArchiveFolder:
        if path not in self._by_spelling:
            parent = ""
            for name in _parts(path):
                self._folders[parent].folders.add(name)
                parent += name + "/"
            self._by_spelling[path] = self._folders[parent]
        return self._by_spelling[path]

    def add_file(self, path: str, info: FileInfo) -> None:
        parent, _, name = path.rpartition("/")
        folder = self.add_folder(parent)
        folder.names += pack_key(name) + b"\0"
        folder.info.extend(info)

    def close(self, links: dict[str, str]) -> None:
        """`links` are the paths of links, each with its target's path from the top of the archive."""
        self._add_links({"/".join(_parts(path)): posixpath.normpath(to) for path, to in links.items()})
        repeated = [
            path or "."
            for path, folder in self._folders.items()
            if len(set(bytes(folder.names).split(b"\0"))) <= len(folder.info) // 3
        ]
        if repeated:
            self.warnings.append(
                f"The archive holds files of one name twice, in {quote_names(repeated)}. "
                "As on unpacking, the last of each was taken."
            )

    def _add_links(self, links: dict[str, str]) -> None:
        files: dict[str, dict[str, FileInfo]] = {}
        unfollowed = []
        for path, target in links.items():
            for _ in range(_MAX_LINK_HOPS):
                target = links.get(target, target)
            parent, slash, name = target.rpartition("/")
            if parent + slash not in files:
                files[parent + slash] = self.index(parent + slash)[1]
            # As on a disk, a link to a folder above it adds nothing.
            if target == "." or path.startswith(target + "/"):
                continue
            if target + "/" in self._folders:
                unfollowed.append(path)
            else:
                self.add_file(path, files[parent + slash].get(name, UNREADABLE))
        if unfollowed:
            raise DataError(
                f"The archive has links to folders, whose files would be missing: {quote_names(unfollowed)}. "
                "Unpack it, or make it again with tar --dereference."
            )

    def index(self, path: str) -> tuple[list[str], dict[str, FileInfo]]:
        folder = self._folders.get(path) or _ArchiveFolder()
        numbers = iter(folder.info)
        names = unpack_key(bytes(folder.names)).split("\0")
        return list(folder.folders), dict(
            zip(names, zip(numbers, numbers, numbers, strict=True), strict=False)
        )


def _parts(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".", "..")][:_MAX_DEPTH]


class ArchiveTree(IndexedTree):
    """Members are read by their places, so a job's workers never need the catalogue."""

    is_archive = True

    @abstractmethod
    def _catalogue(self) -> Catalogue: ...

    def _index(self, folder: str) -> tuple[list[str], dict[str, FileInfo]]:
        catalogue = self._catalogue()
        self.warnings = catalogue.warnings
        return catalogue.index(folder)
