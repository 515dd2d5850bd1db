"""A tar as a tree. Tars within it, or in a folder, are folders: ImageNet comes that way."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

from converter import storage
from converter.errors import SampleError
from converter.formats import tar
from converter.formats.signatures import HEAD_BYTES, has_image_suffix
from converter.readers.archives.catalogue import Catalogue
from converter.readers.imagefolder.names import is_hidden, is_split
from converter.readers.imagefolder.trees import (
    FOLDERS_AT_ONCE,
    UNREADABLE,
    Facts,
    IndexedTree,
    version_number,
)
from converter.readers.shards import Shards

_MEMBERS_PROBED = 10_000


class TarTree(IndexedTree):
    def __init__(self, location: str, tars: list[str] | None) -> None:
        """`tars` are the files in `location` if that is a folder."""
        super().__init__(location if storage.is_url(location) else os.path.abspath(location))
        self._shards = Shards.at(tars or [location])
        self._as_folders = tars is not None

    def _index(self, folder: str) -> tuple[list[str], dict[str, Facts]]:
        catalogue = _catalogue(self._shards, self._as_folders)
        self.warnings = catalogue.warnings
        return catalogue.index(folder)

    def begins_with_classes(self) -> bool:
        """Whether the first members rule out splits, which spares each worker of a job a pass over all."""
        if self._as_folders:
            return False
        folders = set()
        for member in islice(tar.members(self._shards.open(0)), _MEMBERS_PROBED):
            if member.name.endswith(".tar") or has_image_suffix(member.name):
                path = member.name[:-4] if member.name.endswith(".tar") else posixpath.dirname(member.name)
                names = posixpath.normpath(path).split("/")
                if any(map(is_split, names)):
                    return False
                if not any(map(is_hidden, names)):
                    folders.add(path)
            if len(folders) > 1:
                return True
        return False

    def head(self, path: str, facts: Facts) -> bytes:
        [data] = self.read([path], [min(facts[0], HEAD_BYTES)], [facts[2]])
        return data if isinstance(data, bytes) else b""

    def read(
        self, paths: Sequence[str], sizes: Sequence[int], places: Sequence[int]
    ) -> list[bytes | SampleError]:
        return self._shards.read(places, sizes)


# Finding the splits and listing one of them would otherwise each go through the whole archive.
@lru_cache(maxsize=1)
def _catalogue(shards: Shards, as_folders: bool) -> Catalogue:
    catalogue = Catalogue()
    links: dict[str, str] = {}
    inner: list[tuple[int, str, int, int | None]] = []
    versions = [version_number(version) for _, version in shards.stamps]

    def add(shard: int, folder: str, member: tar.Member) -> None:
        path = folder + member.name
        if member.kind == "folder":
            catalogue.add_folder(path)
        elif member.kind == "file":
            catalogue.add_file(path, (member.size, versions[shard], shards.place(shard, member.offset)))
        elif member.kind == "other":
            catalogue.add_file(path, UNREADABLE)
        else:
            links[path] = posixpath.join(
                posixpath.dirname(path) if member.kind == "link" else folder, member.target
            )

    if as_folders:
        inner = [(shard, posixpath.basename(path), 0, None) for shard, path in enumerate(shards.locations)]
    else:
        tars: list[tar.Member] = []
        has_images = False
        for member in tar.members(shards.open(0)):
            is_shown = not member.name.rpartition("/")[2].startswith(".")
            if member.kind == "file" and member.name.lower().endswith(".tar") and is_shown:
                tars.append(member)
            else:
                has_images = has_images or (is_shown and has_image_suffix(member.name))
                add(0, "", member)
        # Among images, a tar is a stray file as it would be in a folder.
        for member in tars:
            if has_images:
                add(0, "", member)
            else:
                inner.append((0, member.name, member.offset, member.offset + member.size))
    for start in range(0, len(inner), FOLDERS_AT_ONCE):
        group = inner[start : start + FOLDERS_AT_ONCE]
        found = storage.gather(lambda each: list(tar.members(shards.open(each[0]), *each[2:])), group)
        for (shard, name, _, _), members in zip(group, found, strict=True):
            catalogue.add_folder(name[:-4])
            for member in members:
                add(shard, name[:-4] + "/", member)
    catalogue.close(links)
    return catalogue
