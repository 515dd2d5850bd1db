"""Executing a reading: which splits it has, which files it reads, and the rows of one split."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from converter.dataset.detect.files import parent
from converter.dataset.detect.list_columns import numbered_splits
from converter.dataset.detect.splits import split_rank
from converter.dataset.reading import numbering
from converter.dataset.reading.columns import FileColumn
from converter.dataset.reading.folder import Folder
from converter.dataset.reading.labels import Sheet
from converter.dataset.reading.matches import Matches, join, match
from converter.dataset.reading.options import Reading
from converter.dataset.reading.patterns import DEEP, LABEL, SPLIT
from converter.dataset.reading.rows import Rows, stacked
from converter.dataset.reading.sheets import Sheets, names_any
from converter.errors import DataError, SampleError, UsageError, quote_names
from converter.readers.tables.table import Cells
from converter.schema import class_lists
from converter.schema.batches import Indices
from converter.schema.decisions import Decision
from converter.storage.formats.loose import FOLDER_MANIFEST

_OF_A_CONVERTED_FOLDER = (FOLDER_MANIFEST, "README.md")


class Neighbours(Protocol):
    """The other splits of a dataset, where they lie beside SOURCE and not in it."""

    def class_folders(self) -> list[str]: ...

    def classes(self, own: Sequence[str]) -> list[list[str]]:
        """Those of each that has classes like `own`, in the splits' order, with an empty list for our own."""


class Engine:
    def __init__(
        self,
        folder: Folder,
        reading: Reading,
        neighbours: Neighbours | None = None,
        saved: dict[str, Any] | None = None,
    ) -> None:
        """`saved` is what an earlier engine found out for the same split."""
        self.folder, self.reading, self.neighbours, self.saved = (
            folder,
            reading,
            neighbours,
            dict(saved or {}),
        )
        fields = reading.fields()
        matches = dict(zip(fields, match(folder.listing, list(fields.values())), strict=True))
        self.name, self.samples = next(iter(matches.items()))
        for name, found in matches.items():
            if not len(found) and not (found is self.samples and folder.options.allow_outside_paths):
                held = folder.listing.paths(np.arange(len(folder.listing))[:: len(folder.listing) // 3 + 1])
                raise DataError(
                    f"--files {quote_names(f'{name}={each}' for each in fields[name])} matches no file of "
                    f"its own in {folder.tree.name('')}, which holds such as {quote_names(held)}. Write it "
                    "from the top of SOURCE."
                )
        if len({SPLIT in each.placeholders for each in self.samples.patterns}) > 1:
            raise UsageError(
                f"Only some patterns of {self.name!r} have {{split}}. Write it in all, or in none."
            )
        self.further = {
            name: (each, join(self.samples, each)) for name, each in matches.items() if name != self.name
        }
        self.sheets, self._is_numbered = Sheets(folder, self.samples, reading, self.saved), False

    def remember(self, topic: str, find: Callable[[], Any]) -> Any:
        """What `find` gives, which must be plain JSON. The workers of a job get it with the listing."""
        if topic not in self.saved:
            self.saved[topic] = find()
        return self.saved[topic]

    def files(self, listed: Any, blank: SampleError | None = None) -> FileColumn:
        return FileColumn(self.folder.tree, self.folder.listing, listed, blank=blank)

    def members(self, split: str) -> Indices | slice:
        """The rows of `samples` that a split may take."""
        listing, stated = self.folder.listing, self.sheets.stated.get(split, [])
        if any(path.endswith("/") for path in stated):
            is_within = np.array([path.startswith(tuple(stated)) for path in listing.folders])
            return np.flatnonzero(is_within[listing.folder_of(self.samples.files)])
        is_listed = any(each.split == split for each in self.sheets.files)
        if SPLIT not in self.samples.placeholders or (
            is_listed and any(each.split and each.chooses for each in self._sheets_of(split))
        ):
            return slice(None)
        cells = self.samples.column(SPLIT)
        return np.flatnonzero(np.array([each == split for each in cells.values])[cells.codes])

    @cached_property
    def _folder_splits(self) -> list[str]:
        """The values of `{split}`, without those that a `data.yaml` calls otherwise."""
        if SPLIT not in self.samples.placeholders:
            return []
        cells = self.samples.column(SPLIT)
        codes = cells.codes
        for split, paths in self.sheets.stated.items():
            sheets = [each for each in self.sheets.of_split(split) if each.split]
            listed = np.isin(self.samples.files, [file for each in sheets for file in each.images.listed])
            taken = self.members(split) if any(path.endswith("/") for path in paths) else listed
            codes = codes[~np.isin(codes, cells.codes[taken])]
        return [cells.values[code] for code in np.flatnonzero(np.bincount(codes, minlength=1)).tolist()]

    @cached_property
    def named_splits(self) -> list[str]:
        names = [*self.sheets.stated, *self._folder_splits, *self.sheets.splits()]
        return sorted(dict.fromkeys(names), key=split_rank)

    @cached_property
    def splits(self) -> list[str]:
        if self.named_splits or not self.sheets.files:
            return self.named_splits
        found = self.split_column(self.rows("", self.files(self.samples.files)))
        return sorted(set(found[0].take(np.arange(len(found[0].codes)))), key=split_rank) if found else []

    def split_column(self, rows: Rows) -> tuple[Cells, Sheet, str, Decision] | None:
        for stack, own in zip(rows.stacks, rows.rows, strict=True):
            [sheet, *more] = stack.sheets
            if not more and not sheet.manifest and (found := numbered_splits(sheet.table)):
                name, cells, decision = found
                codes = np.append(cells.codes, len(cells.values))[own]
                return Cells(codes, [*cells.values, "none"]), sheet, name, decision
        return None

    def _sheets_of(self, split: str) -> list[Sheet]:
        if not self._is_numbered:
            self._is_numbered = True
            self._number_as_folders()
        return self.sheets.of_split(split or None)

    def rows(self, split: str, members: FileColumn) -> Rows:
        sheets = self._sheets_of(split)
        if self._folder_splits or self.sheets.stated:
            # A table for all splits may leave one without labels.
            sheets = [
                each
                for each in sheets
                if each.split or np.isin(each.images.listed, members.listed).any() or not names_any(each)
            ]
        elif split and not self.sheets.has_unparsed_splits:
            _refuse_tables_of_no_split(self.sheets.loaded)
        others = set(self._folder_splits) - {split}

        def is_of_split(error: SampleError) -> bool:
            return split in (parts := str(error.key).split("/")) or not others & set(parts)

        return Rows(members, stacked(sheets), is_of_split)

    def rows_of_samples(self, images: FileColumn) -> Indices:
        row_of = np.full(len(self.folder.listing) + 1, -1, np.int64)
        row_of[self.samples.files] = np.arange(len(self.samples))
        return np.asarray(row_of[images.listed])

    @cached_property
    def placeholder_columns(self) -> list[str]:
        """The placeholders that join nothing."""
        others = [*(each for each, _ in self.further.values()), *(each for each, _ in self.sheets.own_files)]
        joining = {name for each in others for name in each.placeholders}
        joining |= {name for each in self.sheets.files for name in each.scope}
        return [name for name in self.samples.placeholders if name not in {SPLIT, DEEP, *joining}]

    @cached_property
    def folder_classes(self) -> list[str]:
        own = self.samples.classes() if LABEL in self.samples.placeholders else []
        return self.with_neighbours("folders", own) if own else []

    def with_neighbours(self, topic: str, own: Sequence[str], in_order: bool = False) -> list[str]:
        """With the names that only the splits beside SOURCE have, so that all agree.

        Sorted unless `in_order`.
        """
        theirs = self.remember(
            f"classes of {topic}", lambda: self.neighbours.classes(own) if self.neighbours else []
        )
        lists = [each or own for each in theirs]
        return class_lists.merged([*lists, own]) if in_order else sorted(class_lists.extended(own, *lists))

    def _number_as_folders(self) -> None:
        """Where images without class folders have their labels in a list."""
        sheets = [
            each for each in self.sheets.loaded if not (each.manifest or each.objects or self.reading.group)
        ]
        sheets = [
            each for each in sheets if not has_any(self.samples, LABEL, self.rows_of_samples(each.images))
        ]
        beside = self.neighbours.class_folders if self.neighbours else list
        if sheets and (classes := self.folder_classes or self.remember("class folders", beside)):
            orders = [self.folder.read(path) for path in self.sheets.orders]
            for sheet in sheets:
                numbering.number_as_folders(sheet, classes, orders)

    def unlisted(self, split: str, rows: Rows) -> Indices:
        """The images of a split's folders that no table names, where tables choose the samples."""
        files = self.samples.files
        if split in self._folder_splits:
            cells = self.samples.column(SPLIT)
            files = files[cells.codes == cells.values.index(split)]
        elif self._folder_splits or self.sheets.has_unparsed_splits:
            return np.arange(0)
        sheets = [*(each for stack in rows.stacks for each in stack.sheets), *self.sheets.loaded]
        if any(each.split for each in sheets):
            sheets = [each for each in sheets if each.split or each in getattr(rows.leader, "sheets", ())]
        named = [links.listed for each in sheets if each.chooses for links in each.links.values()]
        stated = (
            each for each, paths in self.sheets.stated.items() if any(path.endswith("/") for path in paths)
        )
        named += [self.samples.files[self.members(each)] for each in stated]
        return files[~np.isin(files, np.concatenate(named))].astype(np.int64)

    def unread(self) -> Indices:
        """The files that no split reads."""
        listing, sheets = self.folder.listing, self.sheets
        is_read = np.zeros(len(listing) + 1, bool)
        is_read[self.samples.files] = True
        for matches, rows in [*self.further.values(), *sheets.own_files]:
            is_read[matches.files[rows[rows >= 0]]] = True
        for sheet in sheets.loaded:
            for files in sheet.links.values():
                is_read[files.listed] = True
        paths = [
            *(each.path for each in sheets.files),
            *sheets.settings_paths,
            self.reading.mask_classes or "",
        ]
        paths += [
            parent(each.path) + name
            for each in sheets.loaded
            if each.manifest
            for name in _OF_A_CONVERTED_FOLDER
        ]
        for path in paths:
            is_read[-1 if (file := listing.find(path)) is None else file] = True
        return np.flatnonzero(~is_read[:-1])


def _refuse_tables_of_no_split(sheets: Sequence[Sheet]) -> None:
    """One that shares no image with the splits' tables is a split itself, and its samples would be lost."""
    named = [each for each in sheets if each.chooses and names_any(each)]
    of_splits = [each.images.listed for each in named if each.split]
    listed = np.concatenate([np.arange(0), *of_splits])
    for sheet in [each for each in named if of_splits and not each.split]:
        if not np.isin(sheet.images.listed, listed[listed >= 0]).any():
            raise DataError(
                f"{sheet.table.location} describes images that are in none of the splits. To make it one, "
                "write {split} in its --labels pattern for the word that names it, as in "
                "'{split=final,val}_labels.csv'."
            )


def has_any(samples: Matches, name: str, rows: Indices | slice) -> bool:
    if name not in samples.placeholders:
        return False
    cells = samples.column(name)
    codes = cells.codes[rows if isinstance(rows, slice) else rows[rows >= 0]]
    return bool(np.array([each is not None for each in cells.values])[codes].any())
