"""A folder whose samples are the rows of a table."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xxhash

from converter import storage
from converter.errors import DataError, SampleError, printable
from converter.formats.loose import FOLDER_MANIFEST, stored_names
from converter.formats.manifest import Manifest, fingerprint
from converter.options import Options
from converter.readers.base import Source
from converter.readers.imagefolder.layout import find_splits
from converter.readers.imagefolder.links import Links, file_columns
from converter.readers.imagefolder.listing import Listing
from converter.readers.imagefolder.matching import Found, Matcher, Unlisted
from converter.readers.imagefolder.names import some
from converter.readers.imagefolder.source import FolderSource
from converter.readers.imagefolder.trees import Tree
from converter.readers.tables.columns import declare, settle_names, typed_columns
from converter.readers.tables.files import MAX_TABLE_BYTES, read_table
from converter.readers.tables.requests import Requests
from converter.readers.tables.table import Cells, Table
from converter.records import Batch, Column, Indices
from converter.schema import Field, Schema


class DescribedSource(Source):
    format = "imagefolder"

    def __init__(self, tree: Tree, files: Listing, options: Options) -> None:
        self.tree, self.files = tree, files
        self.paths = (tree.location, *([options.labels] if options.labels else []))
        self._notes = list(files.warnings)
        self._digests = [files.fingerprint, options.split]
        requests = Requests(options)
        tables, bases = self._read_tables(options, requests)
        if self.manifest is None:
            settle_names(tables, requests)

        matcher = Matcher(tree, files, options.allow_outside_paths)
        top = f"{options.split}/" if options.split else ""
        own = [not base or base.startswith(top) for base in bases]
        first = own.index(True)
        linked = file_columns(tables[first], bases[first], matcher, requests)
        found = {
            field.name: [
                each
                for table, base, is_own in zip(tables, bases, own, strict=True)
                for each in (_found(table, base, column, matcher) if is_own else [None] * len(table))
            ]
            for column, field in linked.items()
        }
        main_column, main = next(iter(linked.items()))
        self._main = main.name
        rows = self._rows_of_split(tables, bases, main_column, found[main.name], options)
        self.length = len(rows)
        self._links = {name: Links.of([each[row] for row in rows.tolist()]) for name, each in found.items()}

        names = dict.fromkeys(name for table in tables for name in table.columns)
        kept = [name for name in names if name not in linked or "text" in requests.types(name)]
        fields = list(linked.values())
        self._cells: dict[str, Cells] = {}
        for field, cells in typed_columns(tables, kept, requests, self._notes):
            name = next(
                (
                    table.fields[field.name].name
                    for table in tables
                    if self.manifest and field.name in table.fields
                ),
                field.name,
            )
            while any(name == each.name for each in fields):
                name += "_"
            fields.append(replace(field, name=name))
            self._cells[name] = Cells(cells.codes[rows], cells.values)
        if main_column in requests.exact_names and all(main_column != field.name for field in fields):
            fields.append(replace(main, name=main_column))
            self._links[main_column] = self._links[main.name]
        if self.manifest:
            order = {name: place for place, name in enumerate(self.manifest.schema.names)}
            fields.sort(key=lambda field: order.get(field.name, len(order)))
        self.schema = Schema([*fields, *self._from_folders(Schema(fields), top, options, requests)])

        self._report(tables[first], top)
        self.warnings = list(
            dict.fromkeys(self._notes + matcher.warnings + [w for t in tables for w in t.warnings])
        )
        unlisted = (each for links in self._links.values() for each in links.others.values())
        self.fingerprint = fingerprint(
            [self._digests, [each[1:3] for each in unlisted if isinstance(each, Unlisted)]]
        )

    def _read_tables(self, options: Options, requests: Requests) -> tuple[list[Table], list[str]]:
        if options.labels:
            if storage.is_folder(options.labels):
                raise DataError(f"{printable(options.labels)} is a folder. Give --labels a table.")
            given = [(storage.read_file(options.labels, MAX_TABLE_BYTES), options.labels)]
            bases = [""]
            if unused := [path for path in self.files.tables if os.path.basename(options.labels) != path]:
                self._notes.append(f"--labels takes the place of {some(unused)}.")
        else:
            given = [(self.tree.read_one(path), self.tree.name(path)) for path in self.files.tables]
            bases = [path[: path.rfind("/") + 1] for path in self.files.tables]
            if twice := [
                path for path, base in zip(self.files.tables, bases, strict=True) if bases.count(base) > 1
            ]:
                raise DataError(f"There are several metadata files: {some(twice)}. Choose one with --labels.")
        self._digests += [xxhash.xxh3_128_hexdigest(data) for data, _ in given]
        tables = [read_table(data, location, requests) for data, location in given]
        for table, base in zip(tables, bases, strict=True):
            if not options.labels and self.tree.look_up([base + FOLDER_MANIFEST])[0][0] >= 0:
                data = self.tree.read_one(base + FOLDER_MANIFEST)
                self.manifest = Manifest.from_bytes(data, self.tree.name(base))
                self._digests.append(xxhash.xxh3_128_hexdigest(data))
                declare(
                    table, dict(zip(stored_names(self.manifest.schema), self.manifest.schema, strict=True))
                )
        return tables, bases

    def _rows_of_split(
        self, tables: list[Table], bases: list[str], column: str, found: list[Found], options: Options
    ) -> Indices:
        """The rows to keep. Those without a file get their key and their line here."""
        splits = find_splits(self.tree) if options.split else []
        split_of_folder = np.array(
            [folder.partition("/")[0] == options.split for folder in self.files.folders] + [True]
        )
        listed = Links.of(found).listed
        keep = listed >= 0
        if options.split:
            keep &= split_of_folder[self.files.folder_of(np.maximum(listed, 0))]
        start = 0
        for table, base in zip(tables, bases, strict=True):
            is_own = not (options.split and base) or base.startswith(f"{options.split}/")
            unlisted = np.flatnonzero(listed[start : start + len(table)] < 0) if is_own else listed[:0]
            named = table.columns[column].take(unlisted) if is_own else []
            for row, value in zip(unlisted.tolist(), named, strict=True):
                parts = posixpath.normpath(base + str(value).replace("\\", "/")).split("/")
                keep[start + row] = options.split in parts or not any(part in splits for part in parts)
                each = found[start + row] or SampleError(
                    "the row names no file", "Fill it in, or remove the row."
                )
                if isinstance(each, SampleError):
                    is_key = value is not None and parts[0] not in ("", "..") and ":" not in parts[0]
                    line = f"{posixpath.basename(table.location)}, line {table.lines[row]}"
                    cause = f"{each.cause} ({line})" if is_key else each.cause
                    found[start + row] = SampleError(cause, each.remedy, "/".join(parts) if is_key else line)
            start += len(table)
        if not keep.any():
            raise DataError(
                f"No row of {tables[0].location} belongs to the split {options.split}. Check the table."
            )
        return np.flatnonzero(keep).astype(np.int64)

    def _from_folders(self, schema: Schema, top: str, options: Options, requests: Requests) -> list[Field]:
        """Captions from beside the images, and on request labels from their folders."""
        fields = []
        listed = self._links[self._main].listed
        self._captions = None
        if "text" not in schema and "caption_size" in self.files.columns:
            plain = FolderSource(self.tree, replace(self.files, warnings=[]), options)
            self._notes += plain.warnings
            if "text" in plain.schema:
                self._captions = plain
                fields.append(plain.schema["text"])
        if schema.label or "label" in schema or options.no_labels or self.manifest:
            return fields
        parents = [
            folder.split("/")[bool(top)] if folder.count("/") > bool(top) else None
            for folder in self.files.folders
        ]
        folders = np.where(listed < 0, len(parents), self.files.folder_of(listed))
        if "label" in requests.exact_names or options.classes is not None or options.keep_classes:
            splits = [f"{split}/" for split in find_splits(self.tree)] if top else [""]
            present = {
                name for split in splits for name in self.tree.contents(split).folders if name[0] != "."
            }
            numbers = {name: number for number, name in enumerate(sorted(present))}
            values = [numbers.get(name or "") for name in parents]
            self._cells["label"] = Cells(folders.astype(np.int32), [*values, None])
            fields.append(Field("label", "class", classes=tuple(numbers)))
        elif (
            not options.labels
            and len(used := {[*parents, None][folder] for folder in set(folders.tolist())}) > 1
            and None not in used
            and not requests.chooses
        ):
            self._notes.append(
                "The table has no label column, so there are no labels. To take them from the images' folders, "
                "give the fields with --field, and label=label among them."
            )
        return fields

    def _report(self, table: Table, top: str) -> None:
        main = self._links[self._main]
        failed = [each for each in main.others.values() if isinstance(each, SampleError)]
        if len(failed) == self.length:
            example = f" The folder holds {some(self.files.paths(np.arange(1)))}." if len(self.files) else ""
            raise DataError(
                f"No row of {table.location} names an image in {self.tree.name(top)}: {failed[0]}{example}"
            )
        if failed:
            self._notes.append(
                f"Rows without a file: {some([str(each.key) for each in failed[:3]], len(failed))}."
            )

        uses = np.bincount(main.listed[main.listed >= 0], minlength=len(self.files))
        if len(repeated := np.flatnonzero(uses > 1)) and len(self._links) == 1:
            names = some(self.files.paths(repeated[:3]), len(repeated))
            self._notes.append(f"Files with duplicate rows, each of which is a sample: {names}.")
        for links in self._links.values():
            uses[links.listed[links.listed >= 0]] = 1
        in_split = np.array([folder.startswith(top) for folder in self.files.folders], bool)
        unused = np.flatnonzero(uses == 0)
        unused = unused[in_split[self.files.folder_of(unused)]]
        self.ignored_files = self.files.ignored_files + len(unused)
        if len(unused):
            names = some(self.files.paths(unused[:3]), len(unused))
            self._notes.append(f"Files without a row in the table were left out: {names}.")

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        cells: dict[str, Column] = {}
        for name in columns:
            if name in self._links:
                cells[name] = self._files(self._links[name], indices)
            elif name in self._cells:
                cells[name] = self._cells[name].take(indices)
            else:
                assert self._captions is not None
                listed = self._links[self._main].listed[indices]
                texts = iter(self._captions.read(listed[listed >= 0], ["text"]).columns["text"])
                cells[name] = [next(texts) if index >= 0 else None for index in listed.tolist()]
        return Batch(self._keys(indices), cells)

    def _keys(self, indices: Indices) -> list[str]:
        links = self._links[self._main]
        listed = links.listed[indices]
        paths = iter(self.files.paths(listed[listed >= 0]))
        return [
            next(paths) if index >= 0 else self._other_key(links.others[row])
            for row, index in zip(indices.tolist(), listed.tolist(), strict=True)
        ]

    def _other_key(self, other: Unlisted | SampleError) -> str:
        if isinstance(other, SampleError):
            return str(other.key)
        return os.path.relpath(other.path, self.tree.location) if other.place is None else other.path

    def _files(self, links: Links, indices: Indices) -> list[Any]:
        listed = links.listed[indices]
        known = listed[listed >= 0]
        files = self.files
        read = iter(
            self.tree.read(files.paths(known), files.column("size", known), files.column("place", known))
        )
        cells: list[Any] = [
            next(read) if index >= 0 else links.others.get(row)
            for row, index in zip(indices.tolist(), listed.tolist(), strict=True)
        ]
        unlisted = [place for place, cell in enumerate(cells) if isinstance(cell, Unlisted)]
        for place, data in zip(
            unlisted, storage.gather(self._unlisted, [cells[each] for each in unlisted]), strict=True
        ):
            cells[place] = data
        return cells

    def _unlisted(self, file: Unlisted) -> bytes | SampleError:
        if file.place is None:
            return storage.read_files([file.path], [file.size])[0]
        return self.tree.read([file.path], [file.size], [file.place])[0]

    def weights(self, indices: Indices) -> Indices:
        weights = np.full(len(indices), 16 * len(self.schema), np.int64)
        for links in self._links.values():
            listed = links.listed[indices]
            weights[listed >= 0] += np.maximum(self.files.columns["size"][listed[listed >= 0]], 0)
            for place in np.flatnonzero(listed < 0).tolist():
                weights[place] += getattr(links.others.get(int(indices[place])), "size", 0)
        return weights

    def listing(self) -> bytes:
        return self.files.to_bytes()


def _found(table: Table, base: str, column: str, matcher: Matcher) -> list[Found]:
    if column not in table.columns:
        raise DataError(
            f"{table.location} lacks the column '{printable(column)}', which the other tables have. Add it."
        )
    cells = table.columns[column]
    return Cells(cells.codes, matcher.find(cells.values, base)).take(np.arange(len(table)))
