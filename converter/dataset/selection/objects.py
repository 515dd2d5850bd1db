"""Sources that keep boxes and their per-box values in step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter.dataset.selection.labels import follows_boxes
from converter.errors import SampleError
from converter.process.boxes import box_classes, row_count, uneven_rows
from converter.process.values import coerce
from converter.readers.base import ImageFiles, Source
from converter.readers.wrappers import Wrapper
from converter.schema.batches import Batch, Indices, MappedMask, as_list, is_value
from converter.schema.fields import Field, Schema, followers


def with_even_boxes(source: Source) -> Source:
    """What converter wrote has been checked already."""
    has_values = any(followers(source.schema, field) for field in source.schema if field.boxes)
    return EvenBoxes(source) if has_values and source.manifest is None else source


class EvenBoxes(Wrapper):
    """A field that does not have one value for each box holds an error."""

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return self._checked(self.inner.read(indices, columns))

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return map(self._checked, self.inner.stream(columns))

    def image_files(self, column: str) -> ImageFiles | None:
        return self.inner.image_files(column)

    def _checked(self, batch: Batch) -> Batch:
        errors = uneven_rows(self.schema, batch.columns)
        names = {str(error.field) for error in errors.values()}
        columns = {name: list(as_list(batch.columns[name])) for name in names}
        for row, error in errors.items():
            columns[str(error.field)][row] = error
        return Batch(batch.keys, {**batch.columns, **columns})


class KeptBoxes(Wrapper):
    """Each sample with only its boxes of some classes. In `masks`, the other objects become background."""

    def __init__(self, inner: Source, labels: Field, classes: Sequence[int], masks: Sequence[str]) -> None:
        super().__init__(inner)
        self._labels, self._classes, self._masks = labels, frozenset(classes), masks
        boxes = labels if labels.boxes else self.schema[labels.follows or ""]
        self._names = {boxes.name, *(field.name for field in followers(self.schema, boxes)), *masks}

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return self._kept(self.inner.read(indices, self._needed(columns)), columns)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return (self._kept(batch, columns) for batch in self.inner.stream(self._needed(columns)))

    def around(self, other: Source) -> KeptBoxes:
        return KeptBoxes(other, self._labels, list(self._classes), self._masks)

    def _needed(self, columns: Sequence[str]) -> Sequence[str]:
        if self._names.isdisjoint(columns):
            return columns
        return list(dict.fromkeys([*columns, self._labels.name]))

    def _kept(self, batch: Batch, names: Sequence[str]) -> Batch:
        columns = {name: list(as_list(batch.columns[name])) for name in self._names.intersection(names)}
        if not columns:
            return batch
        labels = coerce(self._labels, batch.columns[self._labels.name])
        kept_ids = {
            name: partial(self._kept_ids, self.schema[name]) for name in columns if name in self._masks
        }
        for row, value in enumerate(labels.column):
            # Labels that cannot be read stay as they are, to be reported.
            if row not in labels.errors:
                keep = [number in self._classes for number in box_classes(self._labels, value).tolist()]
                for name, cells in columns.items():
                    if name not in kept_ids:
                        cells[row] = _kept_rows(cells[row], keep)
                    elif is_value(cells[row]):
                        cells[row] = MappedMask(cells[row], kept_ids[name](keep), batch.keys[row], name)
        return Batch(batch.keys, {**batch.only(names).columns, **columns})

    def _kept_ids(self, mask: Field, keep: list[bool]) -> Callable[[Any], Any]:
        from converter.dataset.masks.mapping import kept_instances, renumbered_mask, renumbering

        if mask.classes is None:
            return partial(kept_instances, keep)
        places = [id if id - 1 in self._classes else 0 for id in range(len(mask.classes))]
        return partial(renumbered_mask, renumbering(places, len(places)))


def masks_of_objects(schema: Schema) -> list[str]:
    """Those whose ids are the labels of the boxes plus 1, or their places plus 1."""
    return [
        field.name
        for field in schema.of_type("mask")
        if follows_boxes(schema, field) or (field.name == "instance_mask" and field.classes is None)
    ]


def _kept_rows(cell: Any, keep: list[bool]) -> Any:
    count = row_count(cell) if is_value(cell) else None
    if count is None:
        return cell
    if count != len(keep):
        return SampleError(f"it has {count:,} values for {len(keep):,} labels", "Give one for each box.")
    if isinstance(cell, (list, tuple)):
        return [item for item, stays in zip(cell, keep, strict=True) if stays]
    return cell[np.array(keep, bool)]
