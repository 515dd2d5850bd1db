"""A tar as a tree. Tars within it, or in a folder, are folders: ImageNet comes that way."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Sequence
from functools import lru_cache

from converter import storage
from converter.errors import SampleError
from converter.storage.formats import tar
from converter.storage.formats.signatures import HEAD_BYTES, has_image_suffix
from converter.storage.trees.base import FOLDERS_AT_ONCE, UNREADABLE, FileInfo, version_number
from converter.storage.trees.catalogue import ArchiveTree, Catalogue
from converter.storage.trees.tar_files import TarFiles


class TarTree(ArchiveTree):
    def __init__(self, location: str, tars: list[str] | None) -> None:
        """`tars` are the files in `location` if that is a folder."""
        super().__init__(location if storage.is_url(location) else os.path.abspath(location))
        self._shards = TarFiles.at(tars or [location])
        self._as_folders = tars is not None

    def _catalogue(self) -> Catalogue:
        return _catalogue(self._shards, self._as_folders)

    def open_listed(self, path: str, info: FileInfo) -> storage.RandomFile:
        return self._shards.member(self.name(path), info[2], info[0])

    def head(self, path: str, info: FileInfo) -> bytes:
        [data] = self.read([path], [min(info[0], HEAD_BYTES)], [info[2]])
        return data if isinstance(data, bytes) else b""

    def read(
        self, paths: Sequence[str], sizes: Sequence[int], places: Sequence[int]
    ) -> list[bytes | SampleError]:
        return self._shards.read(places, sizes)


# Finding the splits and listing one of them would otherwise each go through the whole archive.
@lru_cache(maxsize=1)
def _catalogue(shards: TarFiles, as_folders: bool) -> Catalogue:
    catalogue = Catalogue()
    links: dict[str, str] = {}
    inner: list[tuple[int, str, int, int | None]] = []
    versions = [version_number(version) for _, version in shards.stamps]

    def add(shard: int, folder: str, member: tar.TarMember) -> None:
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
        tars: list[tar.TarMember] = []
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
            folder = re.sub(r"(?i)\.(tgz|tar(\.\w+)?)$", "", name)
            catalogue.add_folder(folder)
            for member in members:
                add(shard, folder + "/", member)
    catalogue.close(links)
    return catalogue
