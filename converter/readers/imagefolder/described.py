"""A folder whose samples are the rows of a table."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from converter import storage
from converter.errors import SampleError
from converter.formats.manifest import fingerprint
from converter.options import Options
from converter.readers.base import ImageFiles, Source
from converter.readers.imagefolder.layout import class_names
from converter.readers.imagefolder.links import Links
from converter.readers.imagefolder.listing import Listing
from converter.readers.imagefolder.matching import Unlisted
from converter.readers.imagefolder.pieces import listed_images
from converter.readers.imagefolder.rows import Rows
from converter.readers.imagefolder.source import FolderSource
from converter.readers.imagefolder.trees import Tree
from converter.readers.tables.columns import typed_columns
from converter.readers.tables.requests import Requests
from converter.readers.tables.table import Cells
from converter.records import Batch, Column, Indices
from converter.schema import Field, Schema


class DescribedSource(Source):
    format = "imagefolder"

    def __init__(self, tree: Tree, files: Listing, options: Options) -> None:
        self.tree, self.files = tree, files
        rows = Rows(tree, files, options)
        self.length = len(rows.kept)
        self.manifest = rows.manifest and replace(rows.manifest, samples=self.length)
        self.paths = (tree.location, *([options.labels] if options.labels else []))
        self.ignored_files = files.ignored_files + rows.files_without_row
        self._links = {field.name: rows.links[column] for column, field in rows.linked.items()}
        self._main = rows.linked[rows.main].name
        self._cells: dict[str, Cells] = {}
        self._captions: FolderSource | None = None

        warnings = files.warnings + rows.warnings
        self.schema = Schema(self._table_fields(rows, Requests(options), warnings))
        beside = [*self._caption_field(options, warnings), *self._folder_label(rows.top, options, warnings)]
        self.schema = Schema([*self.schema, *beside])
        self.warnings = list(dict.fromkeys(warnings))
        others = (each for links in self._links.values() for each in links.others.values())
        unlisted = [(each.size, each.version) for each in others if isinstance(each, Unlisted)]
        self.fingerprint = fingerprint([files.fingerprint, options.split, rows.digests, unlisted])

    def _table_fields(self, rows: Rows, requests: Requests, warnings: list[str]) -> list[Field]:
        columns = dict.fromkeys(column for table in rows.tables for column in table.columns)
        values = [each for each in columns if each not in rows.linked or "text" in requests.types(each)]
        own_names = {c: f.name for table in rows.tables for c, f in table.fields.items() if self.manifest}
        fields = {field.name: field for field in rows.linked.values()}
        for field, cells in typed_columns(rows.tables, values, requests, warnings):
            name = own_names.get(field.name, field.name)
            while name in fields:
                name += "_"
            fields[name] = replace(field, name=name)
            self._cells[name] = Cells(cells.codes[rows.kept], cells.values)
        # The images answer to their column's name too, as in --field image=Path.
        if requests.names(rows.main) and rows.main not in fields:
            fields[rows.main] = replace(fields[self._main], name=rows.main)
            self._links[rows.main] = self._links[self._main]
        written = [name for name in self.manifest.schema.names if name in fields] if self.manifest else []
        return [fields[name] for name in dict.fromkeys([*written, *fields])]

    def _caption_field(self, options: Options, warnings: list[str]) -> list[Field]:
        if "text" in self.schema or "caption_size" not in self.files.columns:
            return []
        self._captions = FolderSource(self.tree, replace(self.files, warnings=[]), options)
        warnings += self._captions.warnings
        return self._captions.schema.of_type("text")

    def _folder_label(self, top: str, options: Options, warnings: list[str]) -> list[Field]:
        """Beside a table, folders are as often shards or patients as classes: they count on request."""
        if self.schema.label or "label" in self.schema or options.no_labels or self.manifest:
            return []
        parents = [folder[len(top) :].partition("/")[0] for folder in self.files.folders] + [""]
        listed = self._links[self._main].listed
        folders = np.where(listed < 0, len(parents) - 1, self.files.folder_of(listed)).astype(np.int32)
        if Requests(options).names("label") or options.classes is not None or options.keep_classes:
            numbers = {name: number for number, name in enumerate(class_names(self.tree, options.split))}
            self._cells["label"] = Cells(folders, [numbers.get(name) for name in parents])
            return [Field("label", "class", classes=tuple(numbers))] if numbers else []
        used = {parents[folder] for folder in np.unique(folders).tolist()}
        if len(used) > 1 and "" not in used and not options.labels and not options.fields:
            warnings.append(
                "The table has no label column, so there are no labels. To take them from the images' "
                "folders, give --field '*' --field label."
            )
        return []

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

    def estimated_bytes(self, indices: Indices) -> Indices:
        weights = np.full(len(indices), 16 * len(self.schema), np.int64)
        for links in self._links.values():
            listed = links.listed[indices]
            weights[listed >= 0] += np.maximum(self.files.columns["size"][listed[listed >= 0]], 0)
            for place in np.flatnonzero(listed < 0).tolist():
                weights[place] += getattr(links.others.get(int(indices[place])), "size", 0)
        return weights

    def image_files(self, column: str) -> ImageFiles | None:
        links = self._links.get(column)
        return None if links is None else listed_images(self.tree, self.files, links.listed.take)

    def listing(self) -> bytes:
        return self.files.to_bytes()
