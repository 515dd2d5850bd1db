"""Everything that `--labels` gives, as sheets: tables whose rows are tied to their images."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from converter.dataset.columns.tables import settle_names
from converter.dataset.detect.files import is_for_people, is_order_of_classes, names_classes, suffix
from converter.dataset.detect.names import plain_name
from converter.dataset.detect.splits import matching_split
from converter.dataset.reading import numbering, per_image
from converter.dataset.reading.columns import FileColumn
from converter.dataset.reading.folder import Folder
from converter.dataset.reading.labels import COCO, Sheet, format_of, load_sheet
from converter.dataset.reading.matches import Matches, join, match
from converter.dataset.reading.options import Reading, is_outside
from converter.dataset.reading.paths import Matcher
from converter.dataset.reading.patterns import LABEL, SPLIT
from converter.dataset.reading.settings import stated_splits
from converter.errors import DataError, quote_names
from converter.readers.annotations.class_names import ClassNames, read_class_list, read_settings
from converter.readers.annotations.objects import Objects
from converter.readers.annotations.parsers import FILE_COLUMN, table_of
from converter.readers.tables.table import Cells
from converter.schema.batches import Indices
from converter.schema.fields import Field


class LabelFile(NamedTuple):
    path: str
    pattern: str
    scope: dict[str, str]
    """The placeholders that it shares with the samples, with its values."""
    split: str | None


class Sheets:
    """A file of COCO is large, and is parsed only for its own split. The others are parsed for all."""

    def __init__(self, folder: Folder, samples: Matches, reading: Reading, saved: dict[str, Any]) -> None:
        self._folder, self._samples, self._saved = folder, samples, saved
        labels, self._group = reading.labels, reading.group
        self.warnings: list[str] = []
        self.files: list[LabelFile] = []
        self.own_files: list[tuple[Matches, Indices]] = []
        """Where each image has one: those files, and each sample's row among them or -1."""
        self.settings: ClassNames | None = None
        self.stated: dict[str, list[str]] = {}
        """The folders and lists of each split, as a `data.yaml` states them."""
        self.orders: list[str] = []
        self.settings_paths: list[str] = []
        """The files that are read and give no rows, as `orders` and a `data.yaml` are."""
        self.parsed: list[per_image.Parsed] = []
        self._latest: tuple[str | None, list[Sheet]] = None, []
        self._splits = (
            list(filter(None, samples.column(SPLIT).values)) if SPLIT in samples.placeholders else []
        )
        inside = [each for each in labels if not is_outside(each)]
        found = dict(
            zip(inside, match(folder.listing, [[each] for each in inside], images=False), strict=True)
        )
        for label in labels:
            self._add(label, found.get(label))

    def _add(self, label: str, matches: Matches | None) -> None:
        if matches is None:
            self._add_file(LabelFile(label, label, {}, None))
            return
        if not len(matches):
            raise DataError(
                f"--labels {quote_names([label])} matches no file in {self._folder.tree.name('')}."
            )
        shared = self._samples.shared_with(matches)
        if any(set(shared) & set(each.in_name[-1:]) - {SPLIT, LABEL} for each in self._samples.patterns):
            self.own_files.append((matches, join(self._samples, matches)))
            return
        rows = np.arange(len(matches))
        values = {name: matches.column(name).take(rows) for name in {*shared, SPLIT}}
        for row, path in enumerate(matches.listing.paths(matches.files)):
            scope, split = {name: values[name][row] for name in shared}, values[SPLIT][row]
            if split and self._splits:
                scope[SPLIT] = matching_split(self._splits, split) or split
            self._add_file(LabelFile(path, label, scope, scope.get(SPLIT, split)))

    def _add_file(self, file: LabelFile) -> None:
        path = file.path
        if is_order_of_classes(path):
            self.orders.append(path)
            self.settings_paths.append(path)
            self._folder.read(path)
        elif suffix(path) not in (".yaml", ".yml"):
            self.files.append(file)
        elif settings := read_settings(self._folder.text(path), self._folder.name(path)):
            self.settings, stated = settings, stated_splits(self._folder.listing, path, settings)
            self.settings_paths.append(path)
            if absent := [split for split, paths in stated.items() if not paths]:
                self.warnings.append(
                    f"{path} names splits whose images are not there: {quote_names(absent)}."
                )
            self.stated = {split: paths for split, paths in stated.items() if paths}
            for split, paths in self.stated.items():
                self.files += [LabelFile(each, path, {}, split) for each in paths if not each.endswith("/")]
        else:
            raise DataError(
                f"{self._folder.name(path)} has no `names`, as YOLO's data.yaml has. Leave it out."
            )

    def _matcher(self, scope: dict[str, str]) -> Matcher:
        def make() -> Matcher:
            is_meant = np.ones(len(self._samples), bool)
            for name, value in scope.items():
                cells = self._columns(name)
                is_meant &= np.array([each == value for each in cells.values])[cells.codes]
            return Matcher(self._folder, self._samples.files[is_meant if is_meant.any() else ~is_meant])

        return self._folder.once(("matcher", self._key, *scope.items()), make)

    def _columns(self, name: str) -> Cells:
        return self._folder.once(("values", self._key, name), lambda: self._samples.column(name))

    @property
    def _key(self) -> tuple[str, ...]:
        return (str(len(self._samples)), *(each.text for each in self._samples.patterns))

    def _load(self, file: LabelFile) -> Sheet:
        sheet = load_sheet(self._folder, file.path, self._matcher(file.scope))
        if file.scope and not names_any(sheet):
            # A split's list may choose among the images of another split's folder.
            wider = load_sheet(self._folder, file.path, self._matcher({}))
            sheet = wider if names_any(wider) else sheet
        sheet.pattern, sheet.split = file.pattern, file.split
        return sheet

    @cached_property
    def _deferred(self) -> list[LabelFile]:
        return [each for each in self.files if each.split and format_of(self._folder, each.path) == COCO]

    @property
    def has_unparsed_splits(self) -> bool:
        return len(self._deferred) > 1

    def of_split(self, split: str | None) -> list[Sheet]:
        """Those that apply to it, in the order given."""
        if self._latest[0] != split or not self._latest[1]:
            self._latest = split, [self._load(each) for each in self._deferred if each.split == split]
        own = self._latest[1]
        return own + [each for each in self.loaded if each.split in (None, split)]

    def classes_of_other_splits(self, split: str | None) -> list[list[str]]:
        """In the order of all splits, with an empty list for this one's."""
        if not self._deferred:
            return []
        from converter.readers.annotations import coco

        folder = self._folder
        return [
            []
            if each.split == split
            else folder.once(("classes", each.path), lambda: coco.classes(folder.utf8(each.path), each.path))  # noqa: B023
            for each in self._deferred
        ]

    def splits(self) -> list[str]:
        """Those that the files' names give.

        People download the labels of all splits, and the images of some.
        """
        foreign = [each for each in self._deferred if self._splits and each.split not in self._splits]
        absent = [each for each in foreign if not names_any(self._load(each))]
        names = [each.split for each in self._deferred if each not in absent]
        names += [each.split for each in self.loaded if not self._splits or names_any(each)]
        return list(dict.fromkeys(filter(None, names)))

    @cached_property
    def loaded(self) -> list[Sheet]:
        sheets = [self._load(each) for each in self.files if each not in self._deferred]
        if any(map(numbering.is_index, sheets)):
            for sheet in sheets:
                if not sheet.table.has_header and not numbering.is_index(sheet) and _begins_with_id(sheet):
                    sheet.linked = {}
        for sheet in sheets:
            sheet.linked = {} if names_classes(sheet.path) and len(sheet.table.columns) == 1 else sheet.linked
        linked = [each for each in sheets if each.linked]
        rest = [each for each in sheets if not each.linked and not numbering.join_by_id(each, linked)]
        for index in filter(numbering.is_index, linked):
            del index.table.columns["id"]
        if not any(each.manifest for each in linked):
            settle_names([each.table for each in linked])
            for sheet in linked:
                _follow_renaming(sheet)
        lists = [(each, self._class_list(each)) for each in rest]
        names = self.settings or next((found for _, found in lists if self.own_files), None)
        if self.own_files:
            linked += self._of_own_files(names)
        elif self.settings:
            numbering.name_labels([each.table for each in linked], self.settings)
        for sheet, found in lists:
            if not self.own_files and not numbering.name_labels([each.table for each in linked], found):
                linked.append(self._in_order(sheet, found))
        return linked

    def _class_list(self, sheet: Sheet) -> ClassNames:
        text = self._folder.text(sheet.path) if suffix(sheet.path) not in (".parquet", ".xlsx", ".gz") else ""
        if not text.strip() and sheet.refusal and (text or not sheet.split or suffix(sheet.path) != ".txt"):
            raise sheet.refusal
        if not text.strip():
            raise DataError(
                f"{self._folder.name(sheet.path)} is empty. List the images of its split there, or remove it."
            )
        names = read_class_list(text, self._folder.name(sheet.path))
        is_list = names and (names.ids or len(sheet.table.columns) == 1 or names_classes(sheet.path))
        if not names or not (is_list or text.lstrip()[0] in "{[" or self.own_files):
            raise sheet.refusal or DataError(f"{sheet.table.location} names neither images nor classes.")
        return names

    def _in_order(self, sheet: Sheet, names: ClassNames) -> Sheet:
        if names.ids or len(sheet.table.columns) != 1:
            raise sheet.refusal or DataError(
                f"No label in the other files is one of those in {names.location}."
            )
        splits, labels = self._columns(SPLIT), self._columns(LABEL)
        is_bare = np.array([each is None for each in labels.values])[labels.codes]
        groups = [
            (split, np.flatnonzero((splits.codes == code) & (is_bare | (sheet.split is not None))))
            for code, split in enumerate(splits.values)
            if sheet.split in (None, split) or split is None
        ]
        groups = [each for each in groups if len(each[1])] or [(None, np.arange(len(self._samples)))]
        split, rows = next((each for each in groups if len(each[1]) == len(names.names or ())), groups[0])
        made = numbering.in_order(sheet.path, names, self._files(self._samples.files[rows]))
        made.split = split
        return made

    def _files(self, listed: Indices) -> FileColumn:
        return FileColumn(self._folder.tree, self._folder.listing, listed)

    def _of_own_files(self, names: ClassNames | None) -> Iterator[Sheet]:
        folder, is_covered = self._folder, sum(rows >= 0 for _, rows in self.own_files)
        if len(twice := np.flatnonzero(is_covered > 1)):
            raise DataError(
                "Several patterns of --labels have a file for "
                f"{folder.listing.path(self._samples.files[twice[0]])}. Give one."
            )
        samples = np.concatenate([np.flatnonzero(rows >= 0) for _, rows in self.own_files])
        files = np.concatenate([matches.files[rows[rows >= 0]] for matches, rows in self.own_files])
        files, samples = files[np.argsort(samples)], np.sort(samples)
        pattern = self.own_files[0][0].patterns[0].text
        if not len(files):
            raise DataError(
                f"No file of --labels {quote_names([pattern])} belongs to an image: their placeholders "
                f"differ in value, as in {folder.listing.path(self.own_files[0][0].files[0])} and "
                f"{folder.listing.path(self._samples.files[0])}. Check the patterns."
            )
        if "parsed" in self._saved:
            parsed = per_image.Parsed.from_json(self._saved["parsed"])
        else:
            key = ("parsed", files.tobytes(), self._group, names and (names.location, names.keypoint_shape))
            parsed = folder.once(key, lambda: per_image.parse_all(folder, files, names, pattern, self._group))
        self.parsed = [parsed]
        objects: Objects | None = parsed.objects
        if parsed.lines is None:
            rows = [
                {FILE_COLUMN: None} | parsed.values.get(row, {})
                for row in range(len(files) if parsed.values else 1)
            ]
            table = table_of(rows, pattern)
            table.lines = np.arange(len(files))
            objects = (
                numbering.name_objects(objects, names, self._files(files)) if objects and names else objects
            )
            objects = None if parsed.values and objects and not objects.counts.any() else objects
        else:
            samples, table = per_image.table_of_lines(parsed.lines, samples, len(self._samples), pattern)
        links = {FILE_COLUMN: self._files(self._samples.files[samples])}
        chooses = parsed.lines is not None
        yield Sheet(
            pattern, table, objects, {FILE_COLUMN: Field("image", "image")}, links=links, chooses=chooses
        )

    def orphans(self) -> list[str]:
        """The files of `own_files` that belong to no image."""
        found = []
        for matches, rows in self.own_files:
            found += matches.listing.paths(np.delete(matches.files, rows[rows >= 0]))
        return [path for path in found if not is_for_people(path) and not names_classes(path)]


def names_any(sheet: Sheet) -> bool:
    return bool(sheet.linked) and bool((sheet.images.listed >= 0).any())


def _begins_with_id(sheet: Sheet) -> bool:
    return all(str(cells.values[0]).isdecimal() for cells in list(sheet.table.columns.values())[:1])


def _follow_renaming(sheet: Sheet) -> None:
    spelled = {plain_name(name): name for name in sheet.table.columns}
    new = {old: old if old in sheet.table.columns else spelled[plain_name(old)] for old in sheet.linked}
    sheet.linked = {new[old]: each for old, each in sheet.linked.items()}
    sheet.links = {new[old]: each for old, each in sheet.links.items()}
