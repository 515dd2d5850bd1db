"""Listing every file of a tree."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from converter import storage
from converter.dataset.detect import files as named
from converter.dataset.detect.splits import is_split
from converter.dataset.reading.listing import FILES_AT_ONCE, Listing, unzipped
from converter.dataset.reading.patterns import Pattern
from converter.errors import DataError, UsageError, quote_names
from converter.storage.formats.loose import FOLDER_MANIFEST
from converter.storage.formats.signatures import IMAGE_SUFFIXES, image_suffix
from converter.storage.formats.values import pack_key
from converter.storage.trees.base import FOLDERS_AT_ONCE, NOT_LOOKED_UP, Contents, Tree

_MOST_PATHS_TO_A_FOLDER = 256
_OUTPUTS_NAMED = 64
_SNIFFED_IN_VAIN = 64
"""After so many files of one suffix that are no images, the others are not opened."""

_Lineage = frozenset[tuple[int, int]]


class _ListedFolder(NamedTuple):
    path: str
    names: slice
    images: int
    first: int
    files: int


def walk(tree: Tree, ignored: Sequence[str] = ()) -> Listing:
    listing = _Walk(tree, list(map(Pattern, ignored))).listing()
    tree.forget()
    return listing


class _Walk:
    """Goes level by level, so that slow storage is asked about many folders at once."""

    def __init__(self, tree: Tree, ignored: list[Pattern]) -> None:
        self._tree, self._ignored, self._unused = tree, ignored, {each.text for each in ignored}
        self._folders: list[_ListedFolder] = []
        self._names = bytearray()
        """In one block, which the system takes back whole."""
        self._empty: list[str] = []
        self._outputs: list[str] = []
        self._passed_over: dict[str, list[str]] = {}
        self._hidden_files = self._count = 0
        self._visits, self._in_vain = Counter[tuple[int, int]](), Counter[str]()
        self._info: list[array[int]] = [array("q"), array("I"), array("q")]
        level = [("", tree.parents())]
        while level:
            groups = (
                level[start : start + FOLDERS_AT_ONCE] for start in range(0, len(level), FOLDERS_AT_ONCE)
            )
            level = [below for group in groups for below in self._visit(group)]
        if self._unused:
            raise UsageError(
                f"--ignore {quote_names(sorted(self._unused))} matches nothing in {tree.name('')}. "
                "Write it from the top of SOURCE; **/NAME matches in any folder."
            )

    def _is_ignored(self, path: str) -> bool:
        # `docs/**` takes the folder too, so that it is not left behind as an empty class.
        found = {each.text for each in self._ignored if each.matches(path)}
        self._unused -= found
        return bool(found)

    def _visit(self, group: list[tuple[str, _Lineage]]) -> list[tuple[str, _Lineage]]:
        found = storage.gather(self._tree.contents, [folder for folder, _ in group])
        entered, below = [], []
        for (folder, parents), contents in zip(group, found, strict=True):
            if contents.identity in parents:
                self._pass_over("Links that lead back to a folder above them were not followed", folder)
            elif folder and FOLDER_MANIFEST in contents.files and not _is_split_folder(folder):
                self._pass_over("Folders that converter wrote were not read", folder)
            else:
                self._count_visit(folder, contents)
                entered.append((folder, contents))
                lineage = parents | {contents.identity} if contents.identity and contents.folders else parents
                for name in sorted(contents.folders):
                    if not named.is_hidden_folder(name):
                        below += [] if self._is_ignored(folder + name) else [(f"{folder}{name}/", lineage)]
                    elif not named.is_output(name) and not named.is_tool_folder(name):
                        self._pass_over("Hidden folders were not read", folder + name)
        self._add(entered)
        return below

    def _pass_over(self, reason: str, path: str) -> None:
        self._passed_over.setdefault(reason, []).append(path)

    def _count_visit(self, folder: str, contents: Contents) -> None:
        """Links that lead to links multiply the paths at each level."""
        if contents.identity and contents.folders:
            self._visits[contents.identity] += 1
            if self._visits[contents.identity] > _MOST_PATHS_TO_A_FOLDER:
                raise DataError(
                    f"Links lead to the folder {self._tree.name(folder)} by more than "
                    f"{_MOST_PATHS_TO_A_FOLDER} paths, which is the limit. Remove the links that repeat it."
                )

    def _add(self, entered: list[tuple[str, Contents]]) -> None:
        sorted_out = [(folder, *self._by_suffix(folder, contents)) for folder, contents in entered]
        sniffed = self._images_among(
            [folder + name for folder, _, others in sorted_out for name in others if named.may_be_image(name)]
        )
        for folder, images, others in sorted_out:
            if sniffed:
                images += [name for name in others if folder + name in sniffed]
                others = [name for name in others if folder + name not in sniffed]
            images.sort()
            count = len(images)
            images += sorted(others)
            first = len(self._names)
            for start in range(0, len(images), FILES_AT_ONCE):
                names = images[start : start + FILES_AT_ONCE]
                self._names += pack_key("\0".join(names) + "\0")
                if self._tree.lists_sizes:
                    infos: tuple[Any, ...] = unzipped(self._tree.look_up([folder + name for name in names]))
                    for column, values in zip(self._info, infos, strict=True):
                        column.frombytes(values.tobytes())
            packed = slice(first, len(self._names))
            self._folders.append(_ListedFolder(folder, packed, count, self._count, len(images)))
            self._count += len(images)

    def _by_suffix(self, folder: str, contents: Contents) -> tuple[list[str], list[str]]:
        files = contents.files
        if not contents.folders and all(map(named.is_hidden_file, files)):
            self._empty.append(folder)
        if self._ignored:
            files = [name for name in files if not self._is_ignored(folder + name)]
        images = [name for name in files if name.lower().endswith(IMAGE_SUFFIXES) and name[:2] != "._"]
        others = []
        for name in () if len(images) == len(files) else sorted(set(files).difference(images)):
            if named.is_output(name):
                self._outputs += [folder + name] if len(self._outputs) < _OUTPUTS_NAMED else []
            elif named.is_hidden_file(name) and name != FOLDER_MANIFEST:
                self._hidden_files += 1
            else:
                others.append(name)
        return images, others

    def _images_among(self, paths: list[str]) -> set[str]:
        """Files are images by their content, where their names do not tell."""
        found, suffixes = set(), set()
        for start in range(0, len(paths), _SNIFFED_IN_VAIN):
            some = [
                path
                for path in paths[start : start + _SNIFFED_IN_VAIN]
                if (suffix := named.suffix(path)) in suffixes or self._in_vain[suffix] < _SNIFFED_IN_VAIN
            ]
            files = list(zip(some, self._tree.look_up(some), strict=True))
            kinds = storage.gather(lambda file: image_suffix(self._tree.head(*file)), files)
            for path, kind in zip(some, kinds, strict=True):
                if kind:
                    found.add(path)
                    suffixes.add(named.suffix(path))
                elif named.suffix(path):
                    self._in_vain[named.suffix(path)] += 1
        return found

    def listing(self) -> Listing:
        # torchvision sorts the classes, and within each the folders by their whole paths.
        folders = sorted(self._folders, key=lambda each: (each.path.partition("/")[0], each.path[:-1]))
        self._folders = []
        paths, bounds = [each.path for each in folders], np.cumsum([0, *(each.files for each in folders)])
        image_ends = bounds[:-1] + np.array([each.images for each in folders], np.int64)
        names, starts = self._packed(folders)
        sizes, versions, offsets = self._columns(folders)
        warnings = [f"{reason}: {quote_names(each)}." for reason, each in self._passed_over.items()]
        return Listing(
            *(paths, bounds, image_ends, names, starts, sizes, versions, offsets),
            *(self._empty, self._outputs, self._hidden_files, [*self._tree.warnings, *warnings]),
        )

    def _packed(self, folders: list[_ListedFolder]) -> tuple[bytearray, Any]:
        """The names in the order of these folders, and where each begins."""
        found, self._names = memoryview(self._names), bytearray()
        names, length, count = bytearray(len(found)), 0, 0
        starts = np.zeros(self._count + 1, np.uint32 if len(found) < 1 << 32 else np.int64)
        for folder in folders:
            packed = found[folder.names]
            names[length : length + len(packed)] = packed
            ends = np.flatnonzero(np.frombuffer(packed, np.uint8) == 0)
            starts[count + 1 : count + 1 + len(ends)] = ends + (length + 1)
            length, count = length + len(packed), count + len(ends)
        return names, starts

    def _columns(self, folders: list[_ListedFolder]) -> list[Any]:
        if not self._tree.lists_sizes:
            count = self._count
            return [
                np.full(count, NOT_LOOKED_UP[0], np.int64),
                np.zeros(count, np.uint32),
                np.zeros(0, np.int64),
            ]
        if not any(self._info[2]):
            self._info[2] = array("q")
        columns = []
        while self._info:
            found = self._info.pop(0)
            values = np.frombuffer(found, found.typecode)
            columns.append(np.concatenate([values[each.first : each.first + each.files] for each in folders]))
        return columns


def _is_split_folder(folder: str) -> bool:
    """Whether a converted folder is one split of the source, not an output that lies within it."""
    return folder.count("/") == 1 and is_split(folder[:-1])
