"""Preparing the images of a batch, together with the masks, boxes and keypoints that follow them."""

import json
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError, UsageError
from converter.options import Options
from converter.process.images.annotations import (
    fit_boxes,
    fit_mask,
    fit_points,
    mask_ids,
    open_mask,
    rows_left,
    same_shape,
)
from converter.process.images.geometry import Geometry, plan_geometry, turn
from converter.process.images.loading import owned
from converter.process.images.storing import ImageStorer, Outcome
from converter.schema.batches import Batch, Column, ImageEncodings, Indices, Prepared, StoredImage
from converter.schema.fields import Field, Schema, followers, pixel_corners
from converter.schema.types.texts import to_json


class ImagePreparer:
    """Prepares the images of a batch. It holds no state, so threads and forked processes may share it."""

    def __init__(self, schema: Schema, options: Options, encodings: ImageEncodings) -> None:
        self._storer = ImageStorer(options, encodings)
        self._masks_stay_raw = encodings.lossless == "raw" and not options.compress_masks
        self._images = [field.name for field in schema.of_type("image")]
        # A crop drops boxes of MXNet's layout, and their values must go with them.
        self._cropped_with = {
            each.name: field
            for field in schema
            if field.boxes == "mxnet"
            for each in followers(schema, field)
        }
        self._followers = [
            (field, self._leader(schema, field))
            for field in schema
            if field.type == "mask"
            or (self._images and (field.kind.lies_on_image or field.name in self._cropped_with))
        ]
        self._names = self._images + [field.name for field, _ in self._followers]

    def _leader(self, schema: Schema, field: Field) -> int | None:
        """The position among the images of the one that `field` belongs to."""
        if not field.boxes and field.follows and field.follows in schema and schema[field.follows].boxes:
            field = schema[field.follows]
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
                    spent += sum(map(_size_of, values))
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
                value = batch.columns[field.name][row]
                if led_by and (boxes := self._cropped_with.get(field.name)):
                    value = _of_boxes_left(value, batch.columns[boxes.name][row], _geometry_of(led_by))
                if field.kind.lies_on_image:
                    value = self._follow(field, value, led_by, tallies)
                # Worth a note only where the mask is a large part of its sample.
                is_raw_mask = field.type == "mask" and self._masks_stay_raw
                if is_raw_mask and 4 * value.nbytes > (len(led_by[0].data) if led_by else 0):
                    tallies.append("raw_masks")
                values.append(value)
        except SampleError as error:
            raise error.at(field=self._names[len(values)]) from None
        return values, tuple(tallies)

    def _follow(self, field: Field, cell: Any, leader: Outcome | None, tallies: list[str]) -> Any:
        if leader is None:
            picture = open_mask(cell)
            return owned(fit_mask(mask_ids(picture), self._storer.plan(*picture.size)), cell)
        geometry = _geometry_of(leader)
        if not field.boxes:
            return field.kind.follow(cell, _ImageMove(geometry, leader[3], tallies))
        if isinstance(cell, SampleError):
            raise cell
        if cell is None:
            raise SampleError("the boxes are missing (null)", "Give an empty list where there are none.")
        if field.boxes != "mxnet" and _reach_outside(cell, field.boxes, geometry):
            tallies.append("boxes_outside")
        return fit_boxes(cell, field.boxes, geometry)


class _ImageMove(NamedTuple):
    geometry: Geometry
    orientation: int
    """That of the image's file."""
    tallies: list[str]

    def points(self, points: NDArray[Any]) -> NDArray[Any]:
        return fit_points(points, self.geometry) if self.geometry.changes else np.asarray(points)

    def mask(self, ids: Any) -> NDArray[Any]:
        picture, source = open_mask(ids), self.geometry.source
        mask = mask_ids(picture)
        if self.orientation != 1 and picture.orientation == 1:
            # Some tools draw on the stored pixels and some on the upright ones. Only the shape can tell.
            turned = turn(mask, self.orientation)
            if turned.shape == mask.shape:
                self.tallies.append("masks_taken_as_upright")
            elif mask.shape != source and same_shape(turned.shape[:2], source):
                mask = turned
        return owned(fit_mask(mask, self.geometry), ids)


def _geometry_of(outcome: Outcome) -> Geometry:
    image, _, geometry, _ = outcome
    return geometry or plan_geometry(image.height, image.width)


def _reach_outside(boxes: NDArray[Any], layout: str, geometry: Geometry) -> bool:
    if boxes.ndim != 2 or boxes.shape[1] < 4:
        return False
    corners, (height, width) = pixel_corners(boxes, layout), geometry.source
    # Tools count pixels from 0 or from 1, and round.
    return bool((corners < -1).any() or (corners > (width + 1, height + 1) * 2).any())


def _of_boxes_left(values: Any, boxes: NDArray[Any], geometry: Geometry) -> Any:
    rows = rows_left(boxes, "mxnet", geometry)
    if len(rows) == len(boxes):
        return values
    if isinstance(values, np.ndarray):
        return values[rows]
    items = json.loads(values)
    return to_json([items[row] for row in rows]) if isinstance(items, list) else values


def _size_of(value: Any) -> int:
    if isinstance(value, (StoredImage, np.ndarray)):
        return memoryview(value.data).nbytes
    return sys.getsizeof(value)
