"""The other splits of a dataset, where they lie beside SOURCE or beside its table.

Splits that are converted by a command each must number their classes alike.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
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
from converter.storage.trees.folders import LocalTree


def named_alike(location: str) -> list[str]:
    """Those named as this is but for the split's word, itself among them, in the splits' order."""
    top, name = os.path.split(location)
    if not kind_of(name):
        return []
    head, _, tail = name.partition(split_words(name)[0])
    try:
        names = [
            each for each in os.listdir(top) if kind_of(each) and each == head + split_words(each)[0] + tail
        ]
    except OSError:
        return []
    return [os.path.join(top, each) for each in sorted(names, key=split_rank)] if len(names) > 1 else []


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
    """Opens another folder, and gives its classes."""

    @property
    def _folders(self) -> list[str]:
        return named_alike(self.folder.tree.location) if isinstance(self.folder.tree, LocalTree) else []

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
        elif set(own) <= set(_subfolders(here)):
            found = [None if each == here else _subfolders(each) for each in self._folders]
        else:
            found = [None if each == here else self._tried(self.classes_in, each) for each in self._folders]
        # Other names altogether are no classes of this dataset, as the `unknown` in a folder of test images.
        return [
            each or []
            for each in found
            if each is None or (each and 2 * len(set(each) & set(own)) >= min(len(each), len(own)))
        ]

    def _tried(self, find: Callable[[str], Sequence[str] | None], location: str) -> list[str]:
        try:
            return list(find(location) or ())
        except (ConverterError, OSError):
            return []

    def _of_table(self, location: str) -> Sequence[str] | None:
        if format_of(self.folder, location) == COCO:
            from converter.readers.annotations import coco

            return coco.classes(self.folder.text(location), location)
        sheet = load_sheet(self.folder, location, Matcher(self.folder, np.arange(0)))
        if sheet.objects:
            return sheet.objects.classes
        column = label_column(list(sheet.table.columns))
        return (
            sorted({each for each in sheet.table.columns[column].values if isinstance(each, str)})
            if column
            else None
        )
