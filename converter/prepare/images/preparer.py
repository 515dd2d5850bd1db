"""Preparing the images of a batch, together with the masks and boxes that follow them."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError, UsageError
from converter.options import Options
from converter.prepare.images.annotations import fit_boxes, fit_mask, mask_ids, open_mask, same_shape
from converter.prepare.images.geometry import plan_geometry, turn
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
        self._names = self._images + [field.name for field, _ in self._followers]

    def _leader(self, field: Field) -> int | None:
        """The position among the images of the one that `field` belongs to."""
        if field.follows is None:
            return 0 if self._images else None
        if field.follows not in self._images:
            raise UsageError(
                f"Field {field.name!r} belongs to the image {field.follows!r}, "
                "which is not among the fields. Add it with --field."
            )
        return self._images.index(field.follows)

    def __call__(
        self, batch: Batch, positions: Indices, *, budget: int, watch: Callable[[int], None]
    ) -> Prepared:
        if not self._names:
            return Prepared(batch, len(batch))
        first, store = batch.columns[self._names[0]], self._storer.store
        one_image = self._names == self._images[:1]
        good: list[Any] = []
        tallied: list[str] = []
        rejects: dict[int, SampleError] = {}
        spent = 0
        for row, position in enumerate(np.asarray(positions).tolist()):
            try:
                # The usual dataset is spared the lists that several fields need.
                if one_image:
                    image, tallies, _, _ = store(first[row], position, watch, row)
                    good.append(image)
                    spent += len(image.data)
                else:
                    values, tallies = self._prepare_row(batch, row, position, watch)
                    good += values
                    spent += sum(memoryview(value.data).nbytes for value in values)
                tallied += tallies
            except SampleError as error:
                rejects[row] = error.at(batch.keys[row], self._names[0])
            if spent > budget:
                break
        fields = len(self._names)
        rows = len(good) // fields
        consumed = rows + len(rejects)
        if rejects:
            batch = batch.take([row for row in range(consumed) if row not in rejects])
        columns: dict[str, Column] = {name: column[:rows] for name, column in batch.columns.items()}
        columns.update((name, good[index::fields]) for index, name in enumerate(self._names))
        return Prepared(Batch(batch.keys[:rows], columns), consumed, rejects, Counter(tallied))

    def _prepare_row(
        self, batch: Batch, row: int, position: int, watch: Callable[[int], None]
    ) -> tuple[list[Any], tuple[str, ...]]:
        outcomes: list[Outcome] = []
        values: list[Any] = []
        tallies: list[str] = []
        try:
            for name in self._images:
                outcome = self._storer.store(batch.columns[name][row], position, watch, row)
                outcomes.append(outcome)
                values.append(outcome[0])
                tallies += outcome[1]
            for field, leader in self._followers:
                watch(row)
                led_by = None if leader is None else outcomes[leader]
                values.append(self._follow(field, batch.columns[field.name][row], led_by, tallies))
        except SampleError as error:
            raise error.at(field=self._names[len(values)]) from None
        return values, tuple(tallies)

    def _follow(self, field: Field, cell: Any, leader: Outcome | None, tallies: list[str]) -> NDArray[Any]:
        if leader is None:
            picture = open_mask(cell)
            return owned(fit_mask(mask_ids(picture), self._storer.plan(*picture.size)), cell)
        image, _, geometry, orientation = leader
        geometry = geometry or plan_geometry(image.height, image.width)
        if field.boxes:
            if isinstance(cell, SampleError):
                raise cell
            if cell is None:
                raise SampleError("the boxes are missing (null)", "Give an empty list where there are none.")
            return fit_boxes(cell, field.boxes, geometry)
        picture = open_mask(cell)
        mask = mask_ids(picture)
        if orientation != 1 and picture.orientation == 1:
            # Some tools draw on the stored pixels and some on the upright ones. Only the shape can tell.
            turned = turn(mask, orientation)
            if turned.shape == mask.shape:
                tallies.append("masks_taken_as_upright")
            elif mask.shape != geometry.source and same_shape(turned.shape[:2], geometry.source):
                mask = turned
        return owned(fit_mask(mask, geometry), cell)
