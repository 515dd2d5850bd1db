"""Finding the images below a folder, in torchvision's order."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import xxhash

from converter import storage
from converter.dataset.detect.splits import is_split
from converter.dataset.layouts import file_names
from converter.dataset.layouts.listing import NO_CAPTION, Listing
from converter.errors import DataError
from converter.storage.formats.loose import FOLDER_MANIFEST
from converter.storage.formats.signatures import IMAGE_SUFFIXES, image_suffix
from converter.storage.formats.values import pack_key
from converter.storage.trees.base import FOLDERS_AT_ONCE, NOT_LOOKED_UP, Contents, FileInfo, Tree

_FILES_AT_ONCE = 8192
_MOST_LOOKED_UP = 1 << 24
_ONE_LOOKED_UP_IN = 1024
"""Past so many files, asking for each one's size would be the longest serial step of a job."""
_UNUSED_NAMED = 8
_MOST_PATHS_TO_A_FOLDER = 256


class Run(NamedTuple):
    """Images that follow one another in one folder."""

    folder: str
    first: int
    images: int
    digest: bytes


class _Piece(NamedTuple):
    folder: str
    names: list[str]
    captions: list[str | None]


class Walk:
    """Lists `top` level by level, so that slow storage is asked about many folders and files at once."""

    def __init__(self, tree: Tree, top: str, annotations: tuple[str, ...] = ()) -> None:
        self.tree, self.top, self._annotations = tree, top, annotations
        self.runs: list[Run] = []
        self.tables: list[str] = []
        self.hidden: list[str] = []
        self.loops: list[str] = []
        self.converted: list[str] = []
        """Folders that converter wrote."""
        self.unused: list[str] = []
        """The first few files that were passed over although they may be data."""
        self.unused_count = self.ignored_files = 0
        self.sidecars = 0
        """How many of them have the name of an image."""
        self._visits = Counter[tuple[int, int]]()
        self._names = bytearray()
        self._columns = {"start": array("q"), "size": array("q")}

        level = [(top, tree.parents())]
        while level:
            level = [
                below
                for start in range(0, len(level), FOLDERS_AT_ONCE)
                for below in self._visit(level[start : start + FOLDERS_AT_ONCE])
            ]
        # torchvision sorts the classes, and within each the folders by their whole paths.
        self.runs.sort(key=lambda run: (self.class_of(run.folder), run.folder[:-1]))

    def class_of(self, folder: str) -> str:
        return folder[len(self.top) :].partition("/")[0]

    def _visit(
        self, group: list[tuple[str, frozenset[tuple[int, int]]]]
    ) -> list[tuple[str, frozenset[tuple[int, int]]]]:
        found = storage.gather(self.tree.contents, [folder for folder, _ in group])
        entered: list[tuple[str, Contents]] = []
        below = []
        for (folder, parents), contents in zip(group, found, strict=True):
            if contents.identity in parents:
                self.loops.append(folder)
            elif folder != self.top and FOLDER_MANIFEST in contents.files and not self._is_part(folder):
                self.converted.append(folder)
            else:
                self._count_visit(folder, contents)
                entered.append((folder, contents))
                lineage = parents | {contents.identity} if contents.identity and contents.folders else parents
                for name in sorted(contents.folders):
                    if not file_names.is_hidden(name):
                        below.append((f"{folder}{name}/", lineage))
                    elif not file_names.is_output(name):
                        self.hidden.append(folder + name)
        self._add_files(entered)
        return below

    def _count_visit(self, folder: str, contents: Contents) -> None:
        """Links that lead to links multiply the paths at each level."""
        if contents.identity and contents.folders:
            self._visits[contents.identity] += 1
            if self._visits[contents.identity] > _MOST_PATHS_TO_A_FOLDER:
                raise DataError(
                    f"Links lead to the folder {self.tree.name(folder)} by more than "
                    f"{_MOST_PATHS_TO_A_FOLDER} paths, which is the limit. Remove the links that repeat it."
                )

    def _is_part(self, folder: str) -> bool:
        """Whether a converted folder is one split of the source, not an output that lies within it."""
        return folder.count("/") == 1 and is_split(folder[:-1])

    def _add_files(self, entered: list[tuple[str, Contents]]) -> None:
        sorted_out = [(folder, *self._by_suffix(contents.files)) for folder, contents in entered]
        doubtful = [
            folder + name
            for folder, _, others in sorted_out
            for name in others
            if file_names.may_be_image(name)
        ]
        sniffed = self._images_among(doubtful)
        waiting: list[_Piece] = []
        count = 0
        for folder, images, others in sorted_out:
            images += [name for name in others if folder + name in sniffed]
            for piece in self._pieces(
                folder, images, [name for name in others if folder + name not in sniffed]
            ):
                waiting.append(piece)
                count += len(piece.names)
                if count >= _FILES_AT_ONCE:
                    self._store(waiting)
                    waiting, count = [], 0
        self._store(waiting)

    def _by_suffix(self, files: list[str]) -> tuple[list[str], list[str]]:
        images = [name for name in files if name.lower().endswith(IMAGE_SUFFIXES) and name[:2] != "._"]
        others = [] if len(images) == len(files) else set(files).difference(images)
        return images, [name for name in others if not name.lower().endswith(self._annotations)]

    def _images_among(self, paths: list[str]) -> set[str]:
        files = list(zip(paths, self.tree.look_up(paths), strict=True))
        suffixes = storage.gather(lambda file: image_suffix(self.tree.head(*file)), files)
        return {path for path, suffix in zip(paths, suffixes, strict=True) if suffix}

    def _pieces(self, folder: str, images: list[str], others: list[str]) -> Iterator[_Piece]:
        images.sort()
        texts = {name[:-4]: name for name in sorted(others) if name[-4:].lower() == ".txt"}
        unused = set(others)
        for start in range(0, len(images), _FILES_AT_ONCE):
            names = images[start : start + _FILES_AT_ONCE]
            captions = [texts.get(name) or texts.get(stem(name)) for name in names] if texts else []
            unused.difference_update(captions)
            yield _Piece(folder, names, captions)
        if FOLDER_MANIFEST in unused:
            unused -= {FOLDER_MANIFEST, "README.md"}
        annotations = [name for name in unused if not name.lower().endswith(".xmp")]
        stems = set(map(stem, images)) if annotations else set()
        paired = {name for name in annotations if stem(name) in stems}
        self.sidecars += len(paired)
        for name in sorted(unused):
            if name.lower() in file_names.METADATA_NAMES:
                self.tables.append(folder + name)
            elif not file_names.is_output(name):
                self.ignored_files += 1
                if name in paired or not file_names.is_harmless(name):
                    self.unused_count += 1
                    if len(self.unused) < _UNUSED_NAMED:
                        self.unused.append(folder + name)

    def _store(self, pieces: list[_Piece]) -> None:
        paths = [
            piece.folder + name for piece in pieces for name in chain(piece.names, piece.captions) if name
        ]
        found = iter(self._look_up(paths))
        for folder, names, captions in pieces:
            first = len(self._columns["start"])
            packed = pack_key("\0".join(names) + "\0")
            info = array("q", chain.from_iterable(islice(found, len(names))))
            digest = xxhash.xxh3_128(pack_key(folder) + packed + info.tobytes())
            closings = np.flatnonzero(np.frombuffer(packed, np.uint8) == 0) + len(self._names) + 1
            self._put("start", first, [len(self._names), *closings[:-1].tolist()])
            self._put("size", first, info[0::3])
            self._put("place", first, info[2::3])
            self._names += packed
            if any(captions):
                more: list[FileInfo] = [
                    next(found) if caption else (NO_CAPTION, 0, 0) for caption in captions
                ]
                digest.update(repr(more).encode())
                # Shifted, so that the zeros which fill the rest of the column stand for no caption.
                self._put("caption_size", first, [size - NO_CAPTION for size, _, _ in more])
                self._put("caption_place", first, [place for _, _, place in more])
                self._put("caption_form", first, list(map(_caption_form, names, captions)))
            self.runs.append(Run(folder, first, len(names), digest.digest()))

    def _look_up(self, paths: list[str]) -> list[FileInfo]:
        if self.tree.lists_sizes or len(self._columns["start"]) < _MOST_LOOKED_UP:
            return self.tree.look_up(paths)
        found = [NOT_LOOKED_UP] * len(paths)
        found[::_ONE_LOOKED_UP_IN] = self.tree.look_up(paths[::_ONE_LOOKED_UP_IN])
        return found

    def _put(self, name: str, first: int, values: Sequence[int]) -> None:
        if name in ("start", "size") or any(values):
            column = self._columns.setdefault(name, array("q"))
            column.frombytes(bytes(8 * (first - len(column))))
            column.extend(values)

    def listing(self, runs: Sequence[Run]) -> Listing:
        """Some of the runs, as a listing. This uses the walk up."""
        total = len(self._columns["start"])
        ends = np.cumsum([run.images for run in runs], dtype=np.int64)
        columns = {}
        for name in sorted(self._columns):
            found = self._columns.pop(name)
            found.frombytes(bytes(8 * (total - len(found))))
            values = np.frombuffer(found, np.int64)
            columns[name] = np.concatenate(
                [values[:0], *(values[run.first : run.first + run.images] for run in runs)]
            )
        digest = xxhash.xxh3_128_hexdigest(b"".join(run.digest for run in runs))
        folders = [run.folder for run in runs]
        return Listing(
            folders,
            ends,
            self._names,
            columns,
            digest,
            tables=sorted(self.tables),
            ignored_files=self.ignored_files,
        )


def stem(name: str) -> str:
    """A name or path without its suffix."""
    head, dot, suffix = name.rpartition(".")
    return head if dot and "/" not in suffix else name


def bare_name(path: str) -> str:
    """A file's name without its folder and its suffix."""
    return stem(path.rpartition("/")[2])


_TXT = ("txt", "Txt", "tXt", "TXt", "txT", "TxT", "tXT", "TXT")


def _caption_form(image: str, caption: str | None) -> int:
    return 0 if caption is None else 2 * _TXT.index(caption[-3:]) + (caption[:-4] == image)


def caption_path(image: str, form: int) -> str:
    """`a.txt` or `a.jpg.txt`, in the case that it has on disk."""
    return f"{image if form % 2 else stem(image)}.{_TXT[form // 2]}"
