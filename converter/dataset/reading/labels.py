"""The files that `--labels` names and that each describe many images, parsed by their content."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from converter.dataset.columns.requests import Requests
from converter.dataset.detect.file_columns import file_columns
from converter.dataset.detect.files import METADATA_NAMES, base_name, parent
from converter.dataset.detect.names import mirrored_places
from converter.dataset.reading.columns import FileColumn
from converter.dataset.reading.folder import Folder
from converter.dataset.reading.lists import read_rows
from converter.dataset.reading.objects import wants_masks, with_all_corners
from converter.dataset.reading.options import is_outside
from converter.dataset.reading.paths import SEVERAL_MATCH, Matcher, Unlisted
from converter.errors import DataError, SampleError, printable
from converter.readers.annotations.base import MALFORMED, Parser, Settings, cause_of
from converter.readers.annotations.objects import Objects
from converter.readers.annotations.parsers import FILE_COLUMN, holds_coco, is_coco, parser_for, table_of
from converter.readers.tables.table import Cells, Table
from converter.schema.batches import Indices
from converter.schema.fields import Field
from converter.schema.manifest import Manifest
from converter.storage.formats.loose import FOLDER_MANIFEST, cell_from_json, stored_names

COCO = "coco"
_END_BYTES = 1 << 18
_ROWS_TRIED = 20
_LEAST_FOUND = 0.5
"""Of a list of bare words, the share that must be the names of images for it to be a list of images."""


@dataclass(eq=False)
class Sheet:
    """A parsed file. It has rows that name images, unless `linked` is empty."""

    path: str
    table: Table
    objects: Objects | None = None
    linked: dict[str, Field] = field(default_factory=dict)
    """The columns that name files, the main image first."""
    refusal: DataError | None = None
    """Why no column was taken for the images."""
    manifest: Manifest | None = None
    links: dict[str, FileColumn] = field(default_factory=dict)
    pattern: str = ""
    split: str | None = None
    is_in_order: bool = False
    """Whether its rows name no image, and stand in the images' order."""
    chooses: bool = True
    """Whether images that it has no row for are left out."""

    @property
    def images(self) -> FileColumn:
        return next(iter(self.links.values()))

    @property
    def values(self) -> list[str]:
        """The columns beside the main image's."""
        return [name for name in self.table.columns if name != next(iter(self.linked), None)]


def glimpse(folder: Folder, path: str, count: int = _END_BYTES) -> str:
    """A file's two ends, for telling its format. Any encoding will do for that."""
    data = folder.ends(path, count)
    return data.decode(json.detect_encoding(data), "replace").lstrip("\ufeff")


def format_of(folder: Folder, path: str) -> Parser | str | None:
    """A parser, COCO, or None for any other table."""

    def find() -> Parser | str | None:
        text = glimpse(folder, path)
        if text.lstrip()[:1] == "{" and '"image_id"' in text and not is_coco([text]) and "\n{" not in text:
            if holds_coco(folder.utf8(path)):
                return COCO
            text = folder.text(path)
        if text.lstrip()[:1] == "{" and is_coco([text]):
            return COCO
        parser = parser_for([text])
        return parser if parser and parser.name not in ("yolo", "dota") else None

    return folder.once(("format", path), find)


def load_sheet(folder: Folder, path: str, matcher: Matcher) -> Sheet:
    """`matcher` has the images that its rows may name."""
    kind, base = format_of(folder, path), "" if is_outside(path) else parent(path)
    if kind:
        table, objects = folder.once(("objects", path), lambda: _annotations(folder, path, kind))
        sheet = Sheet(path, _copy(table), objects, {FILE_COLUMN: Field("image", "image")})
    else:
        location, options = folder.name(path), folder.options
        sheet = Sheet(path, table_of([], location))
        try:
            parse = partial(read_rows, location=location, options=options, names_image=matcher.names_image)
            sheet.table = _copy(folder.once(("rows", path), lambda: parse(folder.read(path))))
            if base_name(path) in METADATA_NAMES and folder.listing.find(base + FOLDER_MANIFEST) is not None:
                _declare(sheet, Manifest.from_bytes(folder.read(base + FOLDER_MANIFEST), folder.name(base)))
            sheet.linked = _linked(sheet.table, base, matcher, Requests(options))
        except DataError as error:
            sheet.refusal = error
    sheet.links = {column: link(folder, sheet.table, column, base, matcher) for column in sheet.linked}
    return sheet


def _copy(table: Table) -> Table:
    return replace(
        table, columns=dict(table.columns), fields=dict(table.fields), warnings=list(table.warnings)
    )


def _linked(table: Table, base: str, matcher: Matcher, requests: Requests) -> dict[str, Field]:
    if not table.has_header and FILE_COLUMN in table.columns:
        values = table.columns[FILE_COLUMN].values
        is_bare = not any(matcher.names_image(each) and "." in str(each) for each in values[:20])
        are_labels = len(table.columns) == 1 and len(set(values)) < len(table) and str(values[0]).isdecimal()
        if is_bare and (are_labels or matcher.share_found(values, base) < _LEAST_FOUND):
            raise DataError(
                f"The first column of {table.location} does not name the images in {matcher.tree.name('')}. "
                "Give it a first row that names the columns, with file_name above the images' paths."
            )
    return file_columns(table, base, matcher, requests)


def _annotations(folder: Folder, path: str, kind: Parser | str) -> tuple[Table, Objects | None]:
    location, with_masks = folder.name(path), wants_masks(folder.options)
    if not isinstance(kind, Parser):
        from converter.readers.annotations import coco

        table, objects, keypoints = coco.read(folder.utf8(path), location, with_masks)
        return table, objects and replace(objects, mirrored=mirrored_places(keypoints))
    text = folder.text(path)
    try:
        images = kind.parse(text, Settings())
        objects = with_all_corners(Objects.of(images, kind.is_relative, with_masks), True)
    except MALFORMED as error:
        raise DataError(f"{location} cannot be read as {kind.name}: {printable(cause_of(error))}.") from None
    table = table_of([{FILE_COLUMN: each.file} | each.values for each in images], location)
    if not images:
        raise DataError(f"{location} lists no images. Export it again.")
    has_only_tags = "label" in table.columns or "text" in table.columns
    return table, None if has_only_tags and not objects.counts.any() else objects


def link(folder: Folder, table: Table, column: str, base: str, matcher: Matcher) -> FileColumn:
    """The files that a column names. A row that has none gets its key and its line here."""
    cells = table.columns[column]
    found = matcher.find(cells.values, base, table.warnings)
    listed = np.array([each if isinstance(each, int) else -1 for each in found], np.int64)[cells.codes]
    is_unclear = [isinstance(each, SampleError) and each.cause.startswith(SEVERAL_MATCH) for each in found]
    if len(unclear := np.flatnonzero(np.array(is_unclear, bool)[cells.codes])):
        listed[unclear] = _by_folder_column(table, column, unclear, matcher)
    others: dict[int, Unlisted | SampleError] = {}
    for row in np.flatnonzero(listed < 0).tolist():
        value, file = cells.values[cells.codes[row]], found[cells.codes[row]]
        if isinstance(file, Unlisted):
            others[row] = file
        elif isinstance(file, SampleError):
            others[row] = _placed(
                file, value, base, f"{table.location.rpartition('/')[2]}, line {table.lines[row]}"
            )
    return FileColumn(folder.tree, folder.listing, listed, others)


def _by_folder_column(table: Table, column: str, rows: Indices, matcher: Matcher) -> list[int]:
    """Where files of one name lie in several folders, another column may name each one's, as a split's
    does.
    """
    some, names = rows[:: len(rows) // _ROWS_TRIED + 1], table.columns[column]
    # The table may also be named for its folder.
    named = [each for each in matcher.folder_names() if each in base_name(table.location)]
    constant = Cells(np.zeros(len(table), np.int32), [max(named, key=len, default="")])
    for other, cells in [*table.columns.items(), ("", constant)]:
        if other != column and None not in matcher.find_within(names.take(some), cells.take(some)):
            return [
                -1 if each is None else each
                for each in matcher.find_within(names.take(rows), cells.take(rows))
            ]
    return [-1] * len(rows)


def _placed(error: SampleError, value: Any, base: str, line: str) -> SampleError:
    path = str(value).replace("\\", "/").removeprefix("./")
    if path.startswith(("/", "..")) or ":" in path:
        return error.at(line)
    return SampleError(f"{error.cause} ({line})", error.remedy, base + path)


def _declare(sheet: Sheet, manifest: Manifest) -> None:
    """Give a table that converter wrote the types from its manifest."""
    table, sheet.manifest = sheet.table, manifest
    table.is_declared = True
    for column, stored in zip(stored_names(manifest.schema), manifest.schema, strict=True):
        if column in table.columns and stored.type not in ("image", "mask"):
            cells = table.columns[column]
            numbers = {name: number for number, name in enumerate(stored.classes or ())}
            table.columns[column] = Cells(
                cells.codes, [cell_from_json(stored, each, numbers) for each in cells.values]
            )
        table.fields[column] = stored
