"""Preparing the images of a batch, together with the masks and boxes that follow them."""

from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError, UsageError
from converter.options import Options
from converter.prepare.images.annotations import fit_boxes, fit_mask, mask_ids, open_mask, same_shape
from converter.prepare.images.geometry import Geometry, turn
from converter.prepare.images.loading import owned
from converter.prepare.images.storing import ImageStorer, Outcome
from converter.records import Batch, Column, ImageEncodings, Indices, Prepared
from converter.schema import Field, Schema


class ImagePreparer:
    """Holds no state between calls, so threads and forked processes may share one."""

    def __init__(self, schema: Schema, options: Options, encodings: ImageEncodings) -> None:
        self._storer = ImageStorer(options, encodings)
        self._images = [field.name for field in schema.of_type("image")]
        self._followers = [
            (field, self._leader(field))
            for field in schema
            if field.type == "mask" or (field.boxes and self._images)
        ]

    def _leader(self, field: Field) -> int | None:
        """The position among the images of the one that `field` belongs to."""
        if field.follows is None:
            return 0 if self._images else None
        if field.follows not in self._images:
            raise UsageError(
                f"Field {field.name!r} belongs to the image {field.follows!r}, which is not among the fields. "
                "Add it with --field."
            )
        return self._images.index(field.follows)

    def __call__(
        self, batch: Batch, positions: Indices, *, budget: int, watch: Callable[[int], None]
    ) -> Prepared:
        if not self._images and not self._followers:
            return Prepared(batch, len(batch))
        images = [(name, batch.columns[name]) for name in self._images]
        store, places = self._storer.store, np.asarray(positions).tolist()
        good: list[list[Any]] = []
        tallied: list[tuple[str, ...]] = []
        rejects: dict[int, SampleError] = {}
        spent = consumed = 0
        for row, position in enumerate(places):
            outcomes: list[Outcome] = []
            values: list[Any] = []
            tallies: tuple[str, ...] = ()
            size, name = 0, None
            try:
                for name, column in images:  # noqa: B007 (the name is for the error)
                    outcome = store(column[row], position, watch, row)
                    outcomes.append(outcome)
                    values.append(outcome.image)
                    tallies += outcome.tallies
                    size += len(outcome.image.data)
                for field, leader in self._followers:
                    name = field.name
                    watch(row)
                    led_by = None if leader is None else outcomes[leader]
                    value, notes = self._follow(field, batch.columns[name][row], led_by)
                    values.append(value)
                    tallies += notes
                    size += value.nbytes
            except SampleError as error:
                rejects[row] = error.at(batch.keys[row], name)
            else:
                good.append(values)
                tallied.append(tallies)
                spent += size
            consumed = row + 1
            if spent > budget:
                break
        return Prepared(
            self._gather(batch, good, consumed, rejects), consumed, rejects, Counter(chain(*tallied))
        )

    def _follow(
        self, field: Field, cell: Any, leader: Outcome | None
    ) -> tuple[NDArray[Any], tuple[str, ...]]:
        if isinstance(cell, SampleError):
            raise cell
        if field.boxes and leader:
            if cell is None:
                raise SampleError(
                    "the boxes are missing (null)", "Give an empty list for an image without any."
                )
            return fit_boxes(cell, field.boxes, _geometry(leader)), ()
        picture = open_mask(cell)
        mask = mask_ids(picture)
        if leader is None:
            return owned(fit_mask(mask, self._storer.plan(*picture.size)), None), ()
        geometry, notes = _geometry(leader), []
        if leader.orientation != 1 and picture.orientation == 1:
            # Some tools draw on the stored pixels and some on the upright ones. Only the shape can tell.
            turned = turn(mask, leader.orientation)
            if turned.shape == mask.shape:
                notes.append("mask_taken_as_upright")
            elif mask.shape != geometry.source and same_shape(turned.shape[:2], geometry.source):
                mask = turned
        return owned(fit_mask(mask, geometry), None), tuple(notes)

    def _gather(
        self, batch: Batch, good: list[list[Any]], consumed: int, rejects: dict[int, SampleError]
    ) -> Batch:
        if rejects:
            batch = batch.take([row for row in range(consumed) if row not in rejects])
        columns: dict[str, Column] = {name: column[: len(good)] for name, column in batch.columns.items()}
        for index, name in enumerate(self._images + [field.name for field, _ in self._followers]):
            columns[name] = [values[index] for values in good]
        return Batch(batch.keys[: len(good)], columns)


def _geometry(outcome: Outcome) -> Geometry:
    size = (outcome.image.height, outcome.image.width)
    return outcome.geometry or Geometry(size, size, size)
