"""`--group`: the rows of one file become one sample, and their columns lists."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from converter.dataset.detect.box_columns import (
    BOXES,
    BoxColumns,
    box_columns,
    label_column,
    may_be_centres,
    per_box_field,
)
from converter.dataset.detect.names import BOX_COLUMNS
from converter.errors import DataError, SampleError, UsageError, quote_names
from converter.readers.base import Source
from converter.readers.wrappers import Wrapper
from converter.schema.batches import Batch, Column, Indices, as_list
from converter.schema.decisions import Decision
from converter.schema.fields import SCALAR_DTYPES, Field, Schema

_ROWS_JUDGED, _IMAGES_OPENED = 20_000, 64
_OVERHANG = 0.02


def group_rows(source: Source, listed: Sequence[str]) -> Source:
    """`listed` are the fields that have a value in each row. The others belong to the file."""
    if any(source.schema[name].boxes for name in listed if name in source.schema):
        raise UsageError(
            "A table has all of an image's boxes in one row already. Leave out --group, or choose another "
            "table with --labels."
        )
    numbers: dict[str, int] = {}
    groups = np.array(
        [numbers.setdefault(key, len(numbers)) for batch in source.stream([]) for key in batch.keys]
    )
    return Grouped(source, groups, [name for name in listed if name in source.schema and name != "split"])


class Grouped(Wrapper):
    def __init__(self, inner: Source, groups: Indices, listed: list[str]) -> None:
        """`groups` has each row's sample."""
        super().__init__(inner)
        self._rows = np.argsort(groups, kind="stable")
        self._bounds = np.concatenate([[0], np.cumsum(np.bincount(groups))])
        self.length, self.manifest = len(self._bounds) - 1, None
        self._boxes = _find_boxes(inner, listed)
        self._lists = {name: name for name in listed if not self._boxes or name not in self._boxes.columns}
        fields = [field for field in inner.schema if field.name not in listed]
        if self._boxes:
            label = label_column(list(self._lists))
            self._lists = ({"labels": label} if label else {}) | {
                new: old for new, old in self._lists.items() if old != label
            }
            self._is_relative = self._are_shares(self._boxes)
            self._boxes = self._with_likelier_origin(self._boxes)
            fields.append(BOXES)
            unit = "shares of the image" if self._is_relative else "pixels"
            what = f"{quote_names(self._boxes.columns)} are boxes, {self._boxes.layout} in {unit}"
            self.decisions = [
                *self.decisions,
                Decision(what, "by their names and values", "rename the columns"),
            ]
        fields += [self._list_field(new, inner.schema[old]) for new, old in self._lists.items()]
        self.schema = Schema(fields)

    def _list_field(self, name: str, field: Field) -> Field:
        if field.type not in SCALAR_DTYPES:
            return Field(name, "json")
        listed = per_box_field(name, SCALAR_DTYPES[field.type])
        return replace(listed, classes=field.classes, follows="boxes" if self._boxes else None)

    def _are_shares(self, boxes: BoxColumns) -> bool:
        as_written = boxes._replace(layout="xyxy")
        values = (self._corners(batch, as_written) for batch in self.inner.stream(boxes.columns))
        largest = max((np.nanmax(np.abs(each), initial=0) for each in values), default=0)
        if 0 < largest < 1.5 and not self.inner.schema.image:
            raise DataError("The boxes are shares of the images' sizes. For a join, give them in pixels.")
        return bool(0 < largest < 1.5)

    def _with_likelier_origin(self, boxes: BoxColumns) -> BoxColumns:
        """A bare `x` and `y` are a corner, unless only as a centre they keep the boxes in their images."""
        image, count = self.inner.schema.image, len(self._rows)
        if not may_be_centres(boxes) or not image or not count:
            return boxes
        most = _ROWS_JUDGED if self._is_relative else _IMAGES_OPENED
        rows = np.linspace(0, count - 1, min(count, most)).astype(np.int64)
        batch = self.inner.read(rows, boxes.columns)
        sizes = np.tile([self._size(row, image) for row in rows], 2) if not self._is_relative else 1
        centred = boxes._replace(layout="cxcywh")
        as_corner, as_centre = (
            (np.abs(self._corners(batch, each) / sizes - 0.5) > 0.5 + _OVERHANG).any(axis=1).mean()
            for each in (boxes, centred)
        )
        return centred if as_corner > _OVERHANG and as_corner > 4 * as_centre else boxes

    def _size(self, row: int, image: Field) -> Sequence[float]:
        """Its width and height."""
        from converter.process.images import image_size

        try:
            return image_size(self.inner.read(np.array([row]), [image.name]).columns[image.name][0])[::-1]
        except SampleError:
            return np.nan, np.nan

    @staticmethod
    def _corners(batch: Batch, boxes: BoxColumns) -> Any:
        """NaN for a blank."""
        columns = [as_list(batch.columns[name]) for name in boxes.columns]
        if len(columns) == 1:
            rows = np.array([_four_numbers(cell) for cell in columns[0]], np.float64).reshape(-1, 4)
        else:
            rows = np.array(
                [[cell if isinstance(cell, (int, float)) else np.nan for cell in each] for each in columns]
            ).T.astype(np.float64)
        if boxes.layout == "cxcywh":
            rows[:, :2] -= rows[:, 2:] / 2
        if boxes.layout != "xyxy":
            rows[:, 2:] += rows[:, :2]
        return rows

    def _first_rows(self, indices: Indices) -> Indices:
        rows: Indices = self._rows[self._bounds[indices]]
        return rows

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self.inner.estimated_bytes(self._first_rows(indices))

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return Source.stream(self, columns)

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        wants_boxes, image = self._boxes is not None and "boxes" in columns, self.inner.schema.image
        own = [name for name in columns if name not in self._lists and not (wants_boxes and name == "boxes")]
        if wants_boxes and self._is_relative and image and image.name not in own:
            own.append(image.name)
        batch = self.inner.read(self._first_rows(indices), own)
        lists = {name: self._lists[name] for name in columns if name in self._lists}
        if not len(indices) or not (lists or wants_boxes):
            return Batch(batch.keys, {name: batch.columns.get(name, []) for name in columns})
        members = [self._rows[self._bounds[index] : self._bounds[index + 1]] for index in indices.tolist()]
        rows = self.inner.read(
            np.concatenate(members), list({*lists.values(), *(self._boxes.columns if self._boxes else ())})
        )
        spans = [np.arange(*span) for span in pairwise(np.cumsum([0, *map(len, members)]).tolist())]
        # A lone blank row stands for a file that has none.
        cells = list(map(as_list, rows.columns.values()))
        spans = [
            span if len(span) > 1 or any(each[span[0]] is not None for each in cells) else span[:0]
            for span in spans
        ]
        if self._boxes:
            corners = self._corners(rows, self._boxes)
            # A row with a blank box stands for an image without objects.
            spans = [span[~np.isnan(corners[span]).all(axis=1)] for span in spans]
            if wants_boxes:
                images = batch.columns[image.name] if image and self._is_relative else [None] * len(spans)
                batch.columns["boxes"] = [
                    self._in_pixels(corners[span], each) for span, each in zip(spans, images, strict=True)
                ]
        for name, column in lists.items():
            batch.columns[name] = _gathered(rows.columns[column], spans)
        return batch.only(columns)

    def _in_pixels(self, corners: Any, image: Any) -> Any:
        from converter.process.images import image_size

        if not np.isfinite(corners).all():
            return SampleError("one of its boxes lacks a number", "Fill it in, or remove the row.")
        try:
            return (corners * np.tile(image_size(image)[::-1], 2) if self._is_relative else corners).astype(
                np.float32
            )
        except SampleError as error:
            return error


def _gathered(column: Column, spans: list[Indices]) -> list[Any]:
    cells = [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in as_list(column)]
    lists = ([cells[row] for row in span.tolist()] for span in spans)
    return [next((cell for cell in each if isinstance(cell, SampleError)), each) for each in lists]


def _four_numbers(cell: Any) -> Any:
    try:
        numbers = np.array(json.loads(cell) if isinstance(cell, str) else cell, np.float64)
    except (ValueError, TypeError):
        return [0, 0, 0, np.nan]
    return (
        numbers
        if numbers.shape == (4,)
        else [np.nan] * 4
        if cell is None or not numbers.size
        else [0, 0, 0, np.nan]
    )


def _find_boxes(source: Source, listed: list[str]) -> BoxColumns | None:
    numbers = [field.name for field in source.schema.of_type("int", "float") if field.name in listed]
    if found := box_columns(numbers):
        return found
    if found := box_columns(listed):
        _refuse_words(source, [name for name in found.columns if source.schema[name].type == "text"])
    name = next((name for name in listed if name.lower() in BOX_COLUMNS), None)
    if name is None:
        return None
    as_corners = BoxColumns([name], "xyxy")
    corners = np.concatenate([Grouped._corners(batch, as_corners) for batch in source.stream([name])])
    if (corners[:, 2:] < corners[:, :2]).any():
        return BoxColumns([name], "xywh")
    raise DataError(
        f"The boxes in {name!r} may end in corners, or in a width and a height. Write them as four columns, "
        "called xmin, ymin, xmax and ymax, or x, y, width and height."
    )


def _refuse_words(source: Source, columns: list[str]) -> None:
    """One cell that is no number makes its column text, and the boxes would be lost."""
    for batch in source.stream(columns):
        for name in columns:
            for key, cell in zip(batch.keys, as_list(batch.columns[name]), strict=True):
                if isinstance(cell, str) and not re.fullmatch(r"[-+]?[0-9.,]+([eE][-+]?[0-9]+)?", cell):
                    raise DataError(
                        f"The column {name!r} is a side of the boxes, and holds {quote_names([cell])} for "
                        f"{quote_names([key])}. Write a number there, or remove the row."
                    )
