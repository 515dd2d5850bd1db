"""The files that describe many images each: which they are, and which split each is for."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.detect import files as named
from converter.dataset.detect.box_columns import box_columns
from converter.dataset.detect.mentions import may_hold_text, mentions_images
from converter.dataset.detect.names import words_of
from converter.dataset.detect.splits import is_split, kind_of, split_rank, split_words
from converter.dataset.reading.folder import Folder
from converter.dataset.reading.labels import COCO, Sheet, format_of, glimpse, load_sheet
from converter.dataset.reading.matches import repeats
from converter.dataset.reading.paths import Matcher
from converter.errors import DataError
from converter.readers.annotations.base import Parser
from converter.readers.annotations.parsers import parser_for
from converter.storage.formats.signatures import has_image_suffix
from converter.storage.text import EncodingError

_COCO_NAME = re.compile(r'"(?:file_name|coco_url)"\s*:\s*("(?:[^"\\]|\\.)*")')
_SPLIT_IN_NAME = re.compile(
    r"(.*?)[-_. ]*(?<![a-z])((?:train|val|test)(?:ing|id|idation|val)?(?![a-z]).*)", re.I
)
DEFAULT_CONFIG = "instances"


@dataclass(eq=False)
class LabelCandidate:
    """A file whose rows name images."""

    folder: Folder
    path: str
    matcher: Matcher
    parser: Parser | str | None

    @cached_property
    def sheet(self) -> Sheet:
        return load_sheet(self.folder, self.path, self.matcher)

    @cached_property
    def files(self) -> NDArray[Any]:
        """The images that it names. Of COCO's large files, only some."""
        if self.parser != COCO:
            return (
                self.sheet.images.listed[self.sheet.images.listed >= 0] if self.sheet.linked else np.arange(0)
            )
        names = _COCO_NAME.findall(glimpse(self.folder, self.path)) or _COCO_NAME.findall(
            self.folder.text(self.path)
        )
        base = "" if self.path.startswith("/") else named.parent(self.path)
        values = [json.loads(each, strict=False) for each in names]
        found = self.matcher.find(
            [named.base_name(each) if "://" in each else each for each in values], base, []
        )
        return np.array([each for each in found if isinstance(each, int)], np.int64)

    @cached_property
    def has_boxes_in_rows(self) -> bool:
        if self.parser:
            return False
        table = self.sheet.table
        return bool(box_columns(list(table.columns))) or (repeats(self.files) and "bbox" in table.columns)

    @property
    def has_objects(self) -> bool:
        return bool(self.parser) or self.has_boxes_in_rows or "boxes" in self.sheet.table.fields

    @property
    def columns(self) -> frozenset[str]:
        """Without the row numbers that pandas saves."""
        numbers = ("unnamed: 0", *(["column_1"] if self.sheet.table.has_header else []))
        return frozenset(name.lower() for name in self.sheet.values).difference(numbers)

    @property
    def config(self) -> str:
        """What the name of a COCO file says beside its split."""
        name = named.bare_name(self.path).removesuffix(".coco").removesuffix("_default")
        name = found[1] if (found := _SPLIT_IN_NAME.fullmatch(name)) else name
        return re.sub(r"[-_.]*(coco|annotations?|labels)[-_.]*", "", name, flags=re.I) or DEFAULT_CONFIG


def split_in(path: str, known: Sequence[str], is_coco: bool = False) -> str:
    """The split that a file's path names, spelled as there. `known` are those of the images' folders."""
    *folders, name = path.split("/")
    name = named.stem(name)
    if found := [each for each in folders if each in known]:
        return found[-1]
    if kind_of(name) and len(set(split_words(name))) == 1 and "partition" not in words_of(name):
        if found := [
            each
            for each in known
            if kind_of(each) == kind_of(name) and re.search(f"{re.escape(each)}(?![a-z0-9])", name)
        ]:
            return max(found, key=len)
        if is_coco and not known and (match := _SPLIT_IN_NAME.fullmatch(name.removesuffix(".coco"))):
            return re.sub(r"[-_.]+(coco|annotations?|labels)$", "", match[2])
        return split_words(name)[0]
    return "" if "partition" in words_of(name) else next(filter(is_split, reversed(folders)), "")


class LabelFiles:
    """Judges files against the images that may be samples."""

    def __init__(
        self,
        folder: Folder,
        folders: Sequence[int],
        split_of: dict[int, str],
        samples_in: Callable[[int], NDArray[Any]],
    ) -> None:
        """`split_of` has the split of each of these folders of images that lies in one."""
        self._folder, self._folders, self._split_of = folder, folders, split_of
        self._samples_in = samples_in
        self.splits = sorted(set(split_of.values()), key=split_rank)
        self._matchers: dict[str, Matcher] = {}

    def _matcher(self, kind: str) -> Matcher:
        folders = [at for at, split in self._split_of.items() if kind == split]
        folders = folders or [at for at, split in self._split_of.items() if kind == kind_of(split)]
        kind = kind if folders else ""
        if kind not in self._matchers:
            files = np.concatenate([np.arange(0), *map(self._samples_in, folders or self._folders)])
            self._matchers[kind] = Matcher(self._folder, files)
        return self._matchers[kind]

    def judge(self, path: str, is_stated: bool = False) -> LabelCandidate | None:
        """None unless it is a table of these images, in a format that can be read."""
        folder = self._folder
        if not (is_stated or named.suffix(path) == ".parquet" or _speaks_of_images(folder, path)):
            return None
        try:
            if named.suffix(path) in (".yaml", ".yml") or named.names_classes(path):
                return None
            if (
                named.suffix(path) == ".txt"
                and not (is_stated or format_of(folder, path))
                and parser_for([glimpse(folder, path)])
            ):
                # The objects of one image, whose classes are numbers as the images' names may be.
                return None
            split = split_in(path, self.splits)
            for kind in dict.fromkeys([split if split in self.splits else kind_of(split) or "", ""]):
                found = LabelCandidate(folder, path, self._matcher(kind), format_of(folder, path))
                if not found.parser and isinstance(found.sheet.refusal, EncodingError):
                    raise found.sheet.refusal
                if len(found.files) and (found.parser or _has_a_row_on_each_line(found)):
                    return found
        except EncodingError:
            raise
        except DataError:
            if is_stated or (
                may_hold_text(path) and folder.listing.find(path) is not None and format_of(folder, path)
            ):
                raise
        return None


def _speaks_of_images(folder: Folder, path: str) -> bool:
    try:
        return may_hold_text(path) and bool(mentions_images(folder, glimpse(folder, path)))
    except DataError:  # A pipe or a broken link is no table.
        return False


def _has_a_row_on_each_line(file: LabelCandidate) -> bool:
    """Some of its images may be missing, but lines of numbers between the names are another format."""
    table = file.sheet.table
    values = table.columns[next(iter(file.sheet.linked))].take(np.arange(min(len(table), 200)))
    suffixed = sum(isinstance(each, str) and has_image_suffix(each) for each in values)
    if suffixed:
        return suffixed > 0.8 * sum(each is not None for each in values) or 4 * len(file.files) > 3 * len(
            table
        )
    return 4 * len(file.files) >= len(table)
