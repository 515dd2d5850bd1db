"""The other splits of a dataset, where they lie beside SOURCE or beside its table.

Splits that are converted by a command each must number their classes alike.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

import numpy as np

from converter.dataset.detect import files as named
from converter.dataset.detect.box_columns import label_column
from converter.dataset.detect.splits import kind_of, split_rank, split_words
from converter.dataset.reading.folder import Folder
from converter.dataset.reading.labels import COCO, format_of, load_sheet
from converter.dataset.reading.options import is_outside
from converter.dataset.reading.paths import Matcher
from converter.dataset.reading.patterns import has_wildcards
from converter.errors import ConverterError

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar(\.\w+)?|tgz)$", re.IGNORECASE)


def named_alike(location: str) -> list[str]:
    """Those named as this is but for the split's word, itself among them, in the splits' order."""
    top, name = os.path.split(location)
    if not kind_of(name):
        return []
    try:
        # Of `train` and `train.zip`, the folder is quicker to list.
        found = [*sorted(os.listdir(top), key=len, reverse=True), name]
    except OSError:
        return []
    by_stem = {_ARCHIVE_SUFFIX.sub("", each): each for each in found if kind_of(each)}
    head, _, tail = _ARCHIVE_SUFFIX.sub("", name).partition(split_words(name)[0])
    names = [each for stem, each in by_stem.items() if stem == head + split_words(each)[0] + tail]
    return [os.path.join(top, each) for each in sorted(names, key=split_rank)] if len(names) > 1 else []


def are_same_classes(own: Set[str], theirs: Set[str]) -> bool:
    """Whether two sets overlap enough. The `unknown` of a split without labels is not a class."""
    return 2 * len(own & theirs) >= min(len(own), len(theirs))


def _subfolders(location: str) -> list[str]:
    try:
        return sorted(
            each.name
            for each in os.scandir(location)
            if each.is_dir() and not named.is_hidden_folder(each.name)
        )
    except OSError:
        return []


@dataclass
class Beside:
    folder: Folder
    labels: Sequence[str]
    classes_in: Callable[[str], Sequence[str] | None]
    """Opens another folder or archive, and gives its classes."""

    @property
    def _folders(self) -> list[str]:
        location = self.folder.tree.location
        return named_alike(location) if os.path.exists(location) else []

    def class_folders(self) -> list[str]:
        trains = (each for each in self._folders if kind_of(os.path.basename(each)) == "train")
        names = _subfolders(next((each for each in trains if each != self.folder.tree.location), os.devnull))
        return names if len(names) > 1 else []

    def classes(self, own: Sequence[str]) -> list[list[str]]:
        if self.folder.options.classes is not None:
            return []
        here, found = self.folder.tree.location, []
        paths = [
            each if is_outside(each) else os.path.join(here, each)
            for each in self.labels
            if is_outside(each) or not has_wildcards(each)
        ]
        if tables := next(filter(None, map(named_alike, paths)), None):
            found = [None if each in paths else self._tried(self._of_table, each) for each in tables]
        elif set(own) <= set(_subfolders(here)) and all(map(os.path.isdir, self._folders)):
            found = [None if each == here else _subfolders(each) for each in self._folders]
        else:
            found = [None if each == here else self._tried(self.classes_in, each) for each in self._folders]
        return [
            each or [] for each in found if each is None or (each and are_same_classes(set(own), set(each)))
        ]

    def _tried(self, find: Callable[[str], Sequence[str] | None], location: str) -> list[str]:
        try:
            return list(find(location) or ())
        except (ConverterError, OSError):
            return []

    def _of_table(self, location: str) -> Sequence[str] | None:
        if format_of(self.folder, location) == COCO:
            from converter.readers.annotations import coco

            return coco.classes(self.folder.utf8(location), location)
        sheet = load_sheet(self.folder, location, Matcher(self.folder, np.arange(0)))
        if sheet.objects:
            return sheet.objects.classes
        column = label_column(list(sheet.table.columns))
        return (
            sorted({each for each in sheet.table.columns[column].values if isinstance(each, str)})
            if column
            else None
        )
