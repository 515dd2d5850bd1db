"""Joining sheets side by side, by the files that their rows name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.columns.tables import joined_column
from converter.dataset.detect.files import bare_name
from converter.dataset.reading.columns import FileColumn
from converter.dataset.reading.labels import Sheet
from converter.dataset.reading.matches import repeats
from converter.errors import DataError, SampleError, quote_names
from converter.readers.annotations.objects import Objects
from converter.readers.base import Untyped
from converter.readers.tables.table import Cells
from converter.schema.batches import Indices
from converter.schema.fields import Field


@dataclass(eq=False)
class Stack:
    """Sheets of one kind, end to end."""

    sheets: list[Sheet]

    @cached_property
    def images(self) -> FileColumn:
        return FileColumn.joined([each.images for each in self.sheets])

    @cached_property
    def files(self) -> NDArray[Any]:
        return self.images.listed[self.images.listed >= 0]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.sheets for name in each.values))

    def rows_of(self, images: FileColumn) -> Indices:
        """The row that names each of these, or -1."""
        if repeats(self.files):
            raise DataError(
                f"{self.sheets[0].table.location} has several rows for one image, and so has another table. "
                "Give --labels one of them."
            )
        row_of = np.full(len(images.listing) + 1, -1, np.int64)
        row_of[self.images.listed] = np.arange(len(self.images))
        row_of[-1] = -1
        return np.asarray(row_of[images.listed])

    def links(self, column: str, rows: Indices) -> FileColumn:
        own = [
            each.links.get(column) or each.images.at(np.full(len(each.images), -1)) for each in self.sheets
        ]
        return FileColumn.joined(own).at(rows)

    def column(self, name: str, rows: Indices, others: Sequence[Sheet]) -> tuple[Field | Untyped, Cells]:
        """Its type is that of all splits, whose sheets are `others`."""
        own = [each.table for each in self.sheets if len(each.images)]
        alike = [each.table for each in others if name in each.table.columns and each not in self.sheets]
        alike = [each for each in alike if (each.delimiter is None) == (own[0].delimiter is None)]
        stated, cells = joined_column([*own, *alike], name)
        return stated, Cells(
            np.append(cells.codes, len(cells.values))[rows].astype(np.int32), [*cells.values, None]
        )

    def objects(self, rows: Indices) -> Objects | None:
        parts = [each.objects for each in self.sheets if each.objects]
        return Objects.joined(parts).at(rows) if len(parts) == len(self.sheets) else None

    def name_for(self, column: str) -> str:
        """Where another table has a column of this name."""
        return f"{bare_name(self.sheets[0].path)}_{column}"


def stacked(sheets: Sequence[Sheet]) -> list[Stack]:
    """The files of one pattern go end to end, and so do those with the same columns and other images."""
    by_pattern: dict[tuple[str, str | None], list[Sheet]] = {}
    for sheet in sheets:
        by_pattern.setdefault((sheet.pattern or sheet.path, sheet.split), []).append(sheet)
    stacks: list[Stack] = []
    for stack in map(Stack, by_pattern.values()):
        for at, earlier in enumerate(stacks):
            if _kind(earlier) == _kind(stack) and not np.isin(stack.files, earlier.files).any():
                stacks[at] = Stack([*earlier.sheets, *stack.sheets])
                break
        else:
            stacks.append(stack)
    return stacks


def _kind(stack: Stack) -> tuple[Any, ...]:
    first = stack.sheets[0]
    return set(stack.columns), first.objects is None, first.split, first.chooses


class Rows:
    """The samples of a split, with each stack's row for each."""

    def __init__(
        self, members: FileColumn, stacks: list[Stack], is_of_split: Callable[[SampleError], bool]
    ) -> None:
        """`members` are the images that the split may take. `is_of_split` judges a row that has no file."""
        self.stacks = stacks
        choosing = [each for each in stacks if each.sheets[0].chooses]
        lists = [each for each in choosing if each.sheets[0].split]
        # Rows for each box or caption must all be kept, and a split's own list gives the order.
        repeated = [each for each in choosing if each.columns and repeats(each.files)]
        longest = sorted(choosing, key=lambda each: -len(each.files))
        self.leader = next(iter([*repeated, *lists, *longest]), None)
        self.images, kept = members, np.arange(0)
        if self.leader:
            named = self.leader.images
            is_kept = np.isin(named.listed, members.listed)
            if lists and self.leader not in lists:
                is_kept &= np.isin(named.listed, np.concatenate([each.files for each in lists]))
            for row in np.flatnonzero(named.listed < 0).tolist():
                named.others.setdefault(row, self._blank(row))
                other = named.others[row]
                is_kept[row] = (
                    self.leader in lists or not isinstance(other, SampleError) or is_of_split(other)
                )
            kept = np.flatnonzero(is_kept)
            self.images = named.at(kept)
        self.rows = [kept if each is self.leader else each.rows_of(self.images) for each in stacks]

    def _blank(self, row: int) -> SampleError:
        assert self.leader
        for sheet in self.leader.sheets:
            if row < len(sheet.images):
                break
            row -= len(sheet.images)
        place = f"{sheet.table.location.rpartition('/')[2]}, line {sheet.table.lines[row]}"
        return SampleError("the row names no file", "Fill it in, or remove the row.", place)

    def keep(self, rows: Indices) -> None:
        self.images, self.rows = self.images.at(rows), [each[rows] for each in self.rows]

    def faults(self, members: FileColumn) -> list[str]:
        """Warnings of rows without a file. It is an error if all are so."""
        failed = [each for each in self.images.others.values() if isinstance(each, SampleError)]
        if self.leader and len(failed) == len(self.images):
            cause = f": {failed[0]}" if failed else ". Check the table."
            held = f" The folder holds {quote_names(members.keys(np.arange(1)))}." if len(members) else ""
            raise DataError(
                f"No row of {self.leader.sheets[0].table.location} names an image in "
                f"{members.tree.name('')}{cause}{held}"
            )
        keys = [str(each.key) for each in failed[:3]]
        return [f"Rows without a file: {quote_names(keys, len(failed))}."] if failed else []
