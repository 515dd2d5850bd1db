"""The tables of a folder, and the files that their rows stand for."""

from __future__ import annotations

import os
import posixpath
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.dataset.columns.requests import Requests
from converter.dataset.columns.tables import load_table, settle_names
from converter.dataset.detect.names import named_like_mask
from converter.dataset.layouts.base import Folder
from converter.dataset.layouts.file_columns import file_columns
from converter.dataset.layouts.image_table import Files
from converter.dataset.layouts.listing import Listing
from converter.dataset.layouts.matching import Found, Matcher
from converter.errors import DataError, SampleError, printable, quote_names
from converter.readers.tables.table import Cells, Table
from converter.schema.batches import Indices
from converter.schema.fields import Field
from converter.schema.manifest import Manifest
from converter.storage.formats.loose import FOLDER_MANIFEST, cell_from_json, stored_names


class Placed(NamedTuple):
    table: Table
    base: str
    """The folder from which its paths start."""
    is_own: bool
    """False for the table of another split, which is read for its types alone."""
    rows: Indices | None = None
    """Those of the chosen split, where a column tells."""


class Rows:
    """The rows of all tables end to end. `kept` are those of the chosen split, and `links` follow `kept`."""

    def __init__(
        self, folder: Folder, files: Listing, placed: list[Placed] | None, shares_images: bool
    ) -> None:
        """Without `placed`, the tables are looked for, and splits go by the files' folders."""
        tree, options = folder.tree, folder.options
        self._folder, self._tree, self._files = folder, tree, files
        self._split, self.top = ("", "") if placed else (folder.split, folder.top)
        self.manifest: Manifest | None = None
        self.warnings: list[str] = []
        placed = placed or ([self._given(folder.table)] if folder.table else list(self._lying_in_folder()))
        self.tables = [each.table for each in placed]
        if self.manifest is None:
            settle_names(self.tables)

        matcher = Matcher(tree, files, options.allow_outside_paths)
        self._first = next(each for each in placed if each.is_own)
        self.linked = file_columns(self._first.table, self._first.base, matcher, Requests(options))
        self.main = next(iter(self.linked))
        found = {column: [_found(each, column, matcher) for each in placed] for column in self.linked}
        keep = [
            self._keep(each, self.main, cells) for each, cells in zip(placed, found[self.main], strict=True)
        ]
        self.kept = np.flatnonzero(np.concatenate(keep)).astype(np.int64)
        self.links = {
            column: Files.of(
                tree, files, Cells.of([each for cells in parts for each in cells]).take(self.kept)
            )
            for column, parts in found.items()
        }
        self.warnings += matcher.warnings + [warning for table in self.tables for warning in table.warnings]
        self._report_rows()
        self.files_without_row = self._report_files(shares_images)

    def _given(self, location: str) -> Placed:
        folder = self._folder
        if unused := [path for path in self._files.tables if path != os.path.basename(location)]:
            self.warnings.append(f"--labels takes the place of {quote_names(unused)}.")
        return Placed(load_table(folder.noted(folder.peek_at_table()), location, folder.options), "", True)

    def _lying_in_folder(self) -> Iterator[Placed]:
        tree = self._tree
        bases = {path: path[: path.rfind("/") + 1] for path in self._files.tables}
        counts = Counter(bases.values())
        if twice := [path for path, base in bases.items() if counts[base] > 1]:
            raise DataError(
                f"There are several metadata files: {quote_names(twice)}. Choose one with --labels."
            )
        if not any(base.startswith(self.top) or not base for base in counts):
            raise DataError(
                f"{tree.name(self.top)} has no metadata file, unlike other splits. Give it as SOURCE."
            )
        for path, base in bases.items():
            table = load_table(self._folder.read(path), tree.name(path), self._folder.options)
            is_own = not base or base.startswith(self.top)
            if tree.holds(base + FOLDER_MANIFEST):
                manifest = Manifest.from_bytes(self._folder.read(base + FOLDER_MANIFEST), tree.name(base))
                _declare(table, dict(zip(stored_names(manifest.schema), manifest.schema, strict=True)))
                self.manifest = manifest if is_own else self.manifest
            yield Placed(table, base, is_own)

    def _keep(self, placed: Placed, column: str, found: list[Found]) -> NDArray[np.bool_]:
        """Which rows belong to the split. Those without a file get their key and their line here."""
        table, base, is_own, _ = placed
        if not is_own:
            return np.zeros(len(table), bool)
        listed = np.array([each if isinstance(each, int) else -1 for each in found], np.int64)
        keep: NDArray[np.bool_] = np.append(self._in_split(), True)[self._files.folder_of(listed)]
        splits = self._folder.split_folders if self._split else []
        unlisted = np.flatnonzero(listed < 0)
        for row, value in zip(unlisted.tolist(), table.columns[column].take(unlisted), strict=True):
            parts = posixpath.normpath(base + str(value).replace("\\", "/")).split("/")
            keep[row] = self._split in parts or not any(part in splits for part in parts)
            file = found[row] or SampleError("the row names no file", "Fill it in, or remove the row.")
            if isinstance(file, SampleError):
                line = f"{posixpath.basename(table.location)}, line {table.lines[row]}"
                if value is None or parts[0] in ("", ".", "..") or ":" in parts[0]:
                    found[row] = file.at(line)
                else:
                    found[row] = SampleError(f"{file.cause} ({line})", file.remedy, "/".join(parts))
        return keep if placed.rows is None else keep & np.isin(np.arange(len(table)), placed.rows)

    def _in_split(self) -> NDArray[np.bool_]:
        return np.array([folder.startswith(self.top) for folder in self._files.folders], bool)

    def _report_rows(self) -> None:
        failed = [each for each in self.links[self.main].others.values() if isinstance(each, SampleError)]
        if len(failed) == len(self.kept):
            cause = f": {failed[0]}" if failed else ". Check the table."
            held = (
                f" The folder holds {quote_names(self._files.paths(np.arange(1)))}."
                if len(self._files)
                else ""
            )
            if not failed and self._split:
                other = next((split for split in self._folder.split_folders if split != self._split), "NAME")
                cause, held = f". Convert a split that it labels, as with --split {other},", ""
                cause += " and give this one's folder as SOURCE without the table."
            place = self._tree.name(self.top)
            raise DataError(f"No row of {self._first.table.location} names an image in {place}{cause}{held}")
        if failed:
            self.warnings.append(
                f"Rows without a file: {quote_names([str(each.key) for each in failed[:3]], len(failed))}."
            )

    def _report_files(self, shares_images: bool) -> int:
        files, rows = self._files, np.arange(len(self.kept))
        listed = self.links[self.main].places(rows)
        uses = np.bincount(listed[listed >= 0], minlength=len(files))
        # Rows that pair images may well share their first.
        if (
            len(repeated := np.flatnonzero(uses > 1))
            and sum(f.type == "image" and not named_like_mask(f.name) for f in self.linked.values()) == 1
        ):
            names = quote_names(files.paths(repeated[:3]), len(repeated))
            if not self._folder.options.group:
                self.warnings.append(
                    f"Files with duplicate rows, each of which is a sample: {names}. "
                    "--group makes one sample of each file, as for a row for each box or caption."
                )
        for links in self.links.values():
            places = links.places(rows)
            uses[places[places >= 0]] = 1
        unused = np.flatnonzero(uses == 0)
        unused = unused[self._in_split()[files.folder_of(unused)]]
        if shares_images:
            return 0
        if len(unused):
            names = quote_names(files.paths(unused[:3]), len(unused))
            self.warnings.append(f"Files without a row in the table were left out: {names}.")
        return len(unused)


def _found(placed: Placed, column: str, matcher: Matcher) -> list[Found]:
    table, base, is_own, _ = placed
    if not is_own:
        return [None] * len(table)
    if column not in table.columns:
        raise DataError(
            f"{table.location} lacks the column '{printable(column)}' of the other tables. Add it."
        )
    cells = table.columns[column]
    return Cells(cells.codes, matcher.find(cells.values, base)).take(np.arange(len(table)))


def _declare(table: Table, fields: dict[str, Field]) -> None:
    """Give a table that converter wrote the types from its manifest. `fields` are by column."""
    table.is_declared = True
    for column, field in fields.items():
        if column in table.columns and field.type not in ("image", "mask"):
            cells = table.columns[column]
            numbers = {name: number for number, name in enumerate(field.classes or ())}
            values = [cell_from_json(field, value, numbers) for value in cells.values]
            table.columns[column] = Cells(cells.codes, values)
        table.fields[column] = field
