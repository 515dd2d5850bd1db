"""The table of one split, column by column."""

from __future__ import annotations

import re
import shlex
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from converter.dataset.columns.requests import Requests
from converter.dataset.detect.box_columns import label_column
from converter.dataset.detect.files import suffix
from converter.dataset.detect.names import plain_name
from converter.dataset.detect.pictures import holds_masks
from converter.dataset.reading import objects
from converter.dataset.reading.columns import DecodedFiles, FileColumn, ImageTable
from converter.dataset.reading.engine import Engine, has_any
from converter.dataset.reading.matches import Matches
from converter.dataset.reading.options import is_outside
from converter.dataset.reading.patterns import LABEL
from converter.dataset.reading.per_image import Parsed
from converter.dataset.reading.rows import Stack
from converter.errors import DataError, SampleError, counted, field_option, printable, quote_names
from converter.readers.base import Untyped
from converter.readers.tables.table import Cells
from converter.schema import class_lists
from converter.schema.batches import Indices
from converter.schema.decisions import Decision
from converter.schema.fields import Field
from converter.schema.manifest import fingerprint
from converter.storage.trees.folders import LocalTree

_TYPES = {".json": "json", ".xml": "json", ".npy": "array"} | dict.fromkeys(
    (".txt", ".caption", ".csv", ".md", ".tags"), "text"
)


def build(engine: Engine, split: str) -> ImageTable:
    return _TableBuilder(engine, split).table


class _TableBuilder:
    def __init__(self, engine: Engine, split: str) -> None:
        self._engine, self._split, self._options = engine, split, engine.folder.options
        self._requests = Requests(self._options)
        chosen = engine.members(split)
        self._members = engine.files(engine.samples.files[chosen])
        rows = self._rows = engine.rows(split, self._members)
        numbered = self._numbered = None if engine.named_splits else engine.split_column(rows)
        if numbered and split:
            rows.keep(np.flatnonzero(np.array(numbered[0].take(np.arange(len(rows.images)))) == split))
        self._own = chosen if rows.leader is None else engine.rows_of_samples(rows.images)
        """Each row's sample, or -1."""
        table = self.table = ImageTable(rows.images, engine.name)
        table.warnings = [
            *engine.folder.listing.warnings,
            *engine.sheets.warnings,
            *rows.faults(self._members),
        ]
        table.decisions, table.row_columns = [numbered[3]] if numbered else [], []
        if not self._are_pictures(engine.samples):
            self._add_decoded(engine.name, engine.samples, rows.images)
        pictures = [name for name, (matches, _) in engine.further.items() if self._are_pictures(matches)]
        for name in pictures:
            self._add_further(name)
        self._add_objects()
        for stack, own in zip(rows.stacks, rows.rows, strict=True):
            self._add_stack(stack, own)
        self._add_classes()
        for name in [each for each in engine.further if each not in pictures]:
            self._add_further(name)
        for name in engine.placeholder_columns:
            if name != LABEL:
                cells = self._placeholder(name)
                table.add(table.free_name(name), Untyped(cells.values, "the files' names", " "), cells)
        self._note_left_out()
        self._finish()

    def _of_rows(self, of_samples: Any, blank: int) -> Any:
        return (
            of_samples[self._own] if isinstance(self._own, slice) else np.append(of_samples, blank)[self._own]
        )

    def _placeholder(self, name: str) -> Cells:
        found = self._engine.samples.column(name)
        codes = self._of_rows(found.codes, len(found.values)).astype(found.codes.dtype, copy=False)
        return Cells(codes, [*found.values, None])

    def _keys(self, rows: Indices) -> str:
        return quote_names(self.table.images.keys(rows[:3]), len(rows))

    def _are_pictures(self, matches: Matches) -> bool:
        return bool(matches.listing.are_images(matches.files[:1]).all())

    def _add_further(self, name: str) -> None:
        engine, table = self._engine, self.table
        matches, joined = engine.further[name]
        files = engine.files(np.append(matches.files, -1)[self._of_rows(joined, -1)])
        lacking = np.flatnonzero((files.listed < 0) & (table.images.listed >= 0))
        if not (joined >= 0).any():
            paths = [each.listing.path(each.files[0]) for each in (engine.samples, matches)]
            raise DataError(
                f"No file of {name!r} belongs to a sample: their placeholders differ in value, as in "
                f"{quote_names(paths)}. Check the patterns of --files."
            )
        if len(lacking) == table.length:
            table.warnings.append(f"The samples of this split have no {name!r}, unlike those of another.")
            return
        if not self._are_pictures(matches):
            self._add_decoded(name, matches, files)
            table.warnings += (
                [f"Samples without a file have a null {name}: {self._keys(lacking)}."] if len(lacking) else []
            )
            return
        files.blank = SampleError(
            f"it has no file for {name!r}", "Add the file, or leave the image out with --ignore."
        )
        is_mask = engine.remember(
            f"type of {name}", lambda: holds_masks(engine.folder, name, matches.files, engine.samples.files)
        )
        table.add(name, Field(name, "mask" if is_mask else "image"), files)
        if len(lacking):
            table.warnings.append(
                f"Images without a file for {name!r} are bad samples: {self._keys(lacking)}."
            )

    def _add_decoded(self, name: str, matches: Matches, files: FileColumn) -> None:
        type = _TYPES.get(suffix(matches.listing.path(matches.files[0])), "bytes")
        type = (
            "text" if type == "bytes" and (name == "text" or "text" in self._requests.types(name)) else type
        )
        is_guarded = isinstance(files.tree, LocalTree) and not self._options.allow_outside_paths
        column = DecodedFiles(files, type, self._options.encoding, self.table.images if is_guarded else None)
        name = name if files is self.table.images else self.table.free_name(name)
        self.table.add(name, Untyped() if type == "array" else Field(name, type), column)

    def _add_objects(self) -> None:
        engine, table = self._engine, self.table
        pairs = zip(self._rows.stacks, self._rows.rows, strict=True)
        found = [(stack, rows, own) for stack, rows in pairs if (own := stack.objects(rows))]
        if len(found) > 1:
            paths = [stack.sheets[0].path for stack, _, _ in found]
            raise DataError(
                f"{quote_names(paths)} each hold objects for the same images. Give --labels one of them."
            )
        if engine.sheets.own_files and not any(
            (rows >= 0).any()
            for stack, rows in zip(self._rows.stacks, self._rows.rows, strict=True)
            if not stack.sheets[0].pattern
        ):
            table.warnings.append("No image of this split has a file of annotations, so it has no labels.")
            return
        if not found or self._options.no_labels:
            return
        [(_, rows, own)] = found
        lacking = np.flatnonzero((rows < 0) & (table.images.listed >= 0))
        # YOLO leaves out the file of an image without objects.
        if len(lacking) and not own.is_relative:
            table.warnings.append(f"Images without annotations have no objects: {self._keys(lacking)}.")
        if own.classes:
            own = own.numbered_as(self._classes_of_objects(own.classes, own.has_stated_order))
        objects.add_objects(table, own, self._requests)
        table.put_first([engine.name, *(each.name for each in table.schema if each.boxes or each.follows)])

    def _classes_of_objects(self, own: list[str], has_stated_order: bool) -> list[str]:
        """Those of all splits, so that their labels agree."""
        engine = self._engine
        lists = [each or own for each in engine.sheets.classes_of_other_splits(self._split)]
        lists += [
            each.objects.classes for each in engine.sheets.loaded if each.objects and each.objects.classes
        ]
        if has_stated_order:
            return engine.with_neighbours("objects", class_lists.merged([*lists, own]), in_order=True)
        classes = engine.with_neighbours(
            "objects", class_lists.distinct(name for each in lists for name in each)
        )
        folded = list(map(plain_name, classes))
        if len(set(folded)) < len(folded):
            alike = [name for name in classes if folded.count(plain_name(name)) > 1][:2]
            self.table.warnings.append(
                f"The names {quote_names(alike)} differ only in spelling, and are two classes. To make them "
                f"one, give --rename-class {shlex.quote(printable('='.join(alike)))}."
            )
        return classes

    def _add_stack(self, stack: Stack, rows: Indices) -> None:
        table, first = self.table, stack.sheets[0]
        table.warnings += [each for sheet in stack.sheets for each in sheet.table.warnings]
        table.decisions += [each for sheet in stack.sheets for each in sheet.table.decisions]
        if (rows < 0).all() or (first.objects and self._options.no_labels):
            return
        main, *linked = first.linked
        if first.manifest and stack is self._rows.leader:
            table.manifest = replace(first.manifest, samples=table.length)
            table.rename_image(first.linked[main])
        elif plain_name(main) != "filename":
            what, option = f"The column {main!r} names the images", field_option("image=COLUMN:image")
            table.decisions.append(Decision(what, "its values match files", option, True))
        for column in linked:
            self._add_link(first.linked[column], stack.links(column, rows))
        others = [
            each
            for each in self._engine.sheets.loaded
            if each.split not in (None, self._split) or each.pattern == first.pattern
        ]
        for column in [*([main] if "text" in self._requests.types(main) else []), *stack.columns]:
            is_split = self._numbered is not None and self._numbered[1:3] == (first, column)
            if not is_split and (column not in linked or "text" in self._requests.types(column)):
                self._add_column(stack, column, *stack.column(column, rows, others))
        # The images answer to their column's name too, as in --field image=Path.
        if self._requests.names(main) and main not in table.columns:
            table.add(main, first.linked[main], table.images)
        if table.manifest:
            table.put_first(table.manifest.schema.names)

    def _add_link(self, field: Field, files: FileColumn) -> None:
        engine, listed = self._engine, files.listed[files.listed >= 0]
        is_read = any(np.isin(listed[:8], matches.files).any() for matches, _ in engine.further.values())
        if is_read or (engine.further and not len(listed)):
            return
        # A column that has a name is judged by it, with those of any other source.
        if re.fullmatch("column_[0-9]+", field.name) and field.type == "image" and len(listed):
            is_mask = engine.remember(
                f"type of {field.name}",
                lambda: holds_masks(
                    engine.folder, field.name, listed, self.table.images.listed[self.table.images.listed >= 0]
                ),
            )
            field = Field("mask", "mask") if is_mask else field
        self.table.add(self.table.free_name(field.name), field, files)

    def _add_column(self, stack: Stack, column: str, stated: Field | Untyped, cells: Cells) -> None:
        table, first = self.table, stack.sheets[0]
        is_label = column == label_column(stack.columns) if self._engine.reading.group else column == LABEL
        if (
            is_label
            and self._engine.splits
            and all(each is None for each in cells.take(np.arange(table.length)))
        ):
            table.warnings.append(f"No row of this split has a {column!r}, so it has no labels.")
            return
        if is_label and isinstance(stated, Untyped):
            texts = sorted({each for each in stated.values or () if isinstance(each, str)})
            if texts and not all(each.lstrip("-").isdecimal() for each in texts):
                theirs = sorted(set(self._engine.with_neighbours(column, texts)) - set(texts))
                stated = stated._replace(values=[*(stated.values or ()), *theirs])
        if isinstance(stated, Untyped):
            rows = sum(
                len(each.images) for each in self._engine.sheets.loaded if column in each.table.columns
            )
            stated = stated._replace(rows=rows)
        name = first.table.fields[column].name if first.manifest and column in first.table.fields else column
        is_taken = name in table.columns and stack is not self._rows.leader
        name = table.free_name(stack.name_for(name) if is_taken else name)
        table.add(name, stated, cells)
        if stack is self._rows.leader:
            table.row_columns = [*table.row_columns, name]

    def _add_classes(self) -> None:
        engine, table = self._engine, self.table
        if LABEL not in engine.samples.placeholders or self._options.no_labels:
            return
        if not has_any(engine.samples, LABEL, self._own):
            if len(table.columns) == 1:
                table.warnings.append("This split has no class folders, unlike others, so it has no labels.")
            return
        cells, classes = self._placeholder(LABEL), engine.folder_classes
        if isinstance(given := table.columns.get(LABEL), Cells):
            rows = np.arange(table.length)
            if list(map(str, given.take(rows))) != cells.take(rows):
                table.add(table.free_name(LABEL), table.untyped.get(LABEL) or table.schema[LABEL], given)
            table.untyped.pop(LABEL, None)
        labels = class_lists.places([name or "" for name in cells.values], classes)
        values = [None if label < 0 else label for label in labels]
        table.add(LABEL, Field(LABEL, "class", classes=tuple(classes)), Cells(cells.codes, values))
        evidence = f"the images lie in {counted(len(classes), 'folder')}"
        table.decisions.append(Decision("The folders are the classes", evidence, "--no-labels", obvious=True))
        if self._options.classes is None:
            table.warnings += _doubts(classes, set(filter(None, cells.values)), engine.samples.classes())

    def _note_left_out(self) -> None:
        engine, table, leader = self._engine, self.table, self._rows.leader
        if orphans := engine.sheets.orphans():
            table.warnings.append(f"Annotations without an image were left out: {quote_names(orphans)}.")
        if leader is None:
            return
        listing, listed = engine.folder.listing, table.images.listed[table.images.listed >= 0]
        is_paired = sum(each.type == "image" for each in table.schema) > 1
        if (
            len(repeated := np.flatnonzero(np.bincount(listed) > 1))
            and not engine.reading.group
            and not is_paired
        ):
            table.warnings.append(
                "Files with duplicate rows, each of which is a sample: "
                f"{quote_names(listing.paths(repeated[:3]), len(repeated))}. --group makes one sample of "
                "each file, as for a row for each box or caption."
            )
        unlisted = engine.unlisted(self._split, self._rows)
        table.ignored_files += len(unlisted)
        if len(unlisted):
            names = quote_names(listing.paths(unlisted[:3]), len(unlisted))
            table.warnings.append(f"Images without a row in the labels were left out: {names}.")

    def _finish(self) -> None:
        engine, table = self._engine, self.table
        paths = [*(each.path for each in engine.sheets.files), *engine.sheets.settings_paths]
        columns = (getattr(each, "files", each) for each in table.columns.values())
        checksums = [
            *(each.checksum() for each in columns if isinstance(each, FileColumn)),
            *(engine.folder.checksums.get(path) for path in paths),
            *(each.checksum for each in engine.sheets.parsed),
        ]
        remembered = {topic: found for topic, found in engine.saved.items() if topic != "parsed"}
        values = {name: each.values and len(each.values) for name, each in table.untyped.items()}
        content = [
            checksums,
            self._split,
            engine.reading.files,
            engine.reading.group,
            table.schema.to_json(),
            values,
        ]
        table.fingerprint = fingerprint(content)
        table.paths = (*table.paths, *filter(is_outside, engine.reading.labels))
        table.save = partial(_saved, remembered, engine.sheets.parsed)


def _saved(remembered: dict[str, Any], parsed: list[Parsed]) -> dict[str, Any]:
    return remembered | ({"parsed": parsed[0].to_json()} if parsed else {})


def _doubts(classes: list[str], filled: set[str], own: list[str]) -> list[str]:
    """Folders that are read as torchvision reads them, and are often not meant so."""
    doubts = []
    if empty := [name for name in own if name not in filled]:
        doubts.append(f"Class folders without images keep their numbers: {quote_names(empty)}.")
    if all(re.fullmatch(r"[0-9]{1,18}", name) for name in classes) and (
        moved := [(label, name) for label, name in enumerate(classes) if int(name) != label]
    ):
        doubts.append(
            "The classes are numbers, and are labelled in text order as torchvision does: "
            f"'{moved[-1][1]}' has label {moved[-1][0]}. To use each number as its label, give --classes "
            "numeric."
        )
    if len(classes) == 1:
        doubts.append(
            f"All images have the class {quote_names(classes)}. If there are no classes, give --no-labels."
        )
    return doubts
