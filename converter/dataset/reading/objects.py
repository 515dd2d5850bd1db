"""The objects in each image, as the columns of a detection source."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.columns.requests import Requests
from converter.dataset.detect.box_columns import BOXES, per_box_field
from converter.dataset.reading.columns import ImageTable
from converter.errors import DataError, SampleError, field_option, quote_names
from converter.options import Options
from converter.readers.annotations.objects import Objects
from converter.schema.batches import Indices
from converter.schema.decisions import Decision
from converter.schema.fields import Field

Size = tuple[int, int]
MASK_FIELDS = ("mask", "instance_mask")
_POINTS = ("keypoints", "corners")
_OVERHANG = 0.02
"""The share of its image by which a box may stick out unremarked, since tools round."""


@dataclass
class _PlacedObjects:
    """Puts annotations on their images, in pixels and upright."""

    objects: Objects

    def span(self, row: int) -> slice:
        if row in self.objects.errors:
            raise SampleError(self.objects.errors[row], "Fix the annotation file.")
        return slice(self.objects.bounds[row], self.objects.bounds[row + 1])

    def frame(self, row: int, image: Any) -> tuple[Size, int]:
        """The size of the image as it was annotated, and the EXIF turn that its annotations still lack."""
        from converter.process.images.cells import open_picture

        picture, stated = open_picture(image), tuple(self.objects.sizes[row].tolist())
        if stated == picture.size or not all(stated):
            return picture.size, 1
        if stated == picture.stored_size:
            return picture.stored_size, picture.orientation
        if self.objects.sizes_are_reliable:
            raise SampleError(
                f"it was annotated at {stated[1]} by {stated[0]} pixels, and has {picture.size[1]} by "
                f"{picture.size[0]}",
                "Use the images that belong to the annotations, or correct their width and height.",
            )
        return picture.size, 1

    def boxes(self, row: int, image: Any) -> NDArray[Any]:
        size, orientation = self.frame(row, image)
        corners = self._upright(
            self.objects.each["boxes"][self.span(row)].reshape(-1, 2, 2), size, orientation
        )
        return (corners if orientation == 1 else np.sort(corners, axis=1)).reshape(-1, 4)

    def points(self, name: str, row: int, image: Any) -> NDArray[Any]:
        points = self.objects.each[name][self.span(row)].astype(np.float32)
        is_labelled = points[..., 2:] > 0 if points.shape[-1] == 3 else True
        points[..., :2] = self._upright(points[..., :2], *self.frame(row, image)) * is_labelled
        return points

    def _upright(self, points: NDArray[Any], size: Size, orientation: int) -> NDArray[Any]:
        x, y = np.moveaxis(points * size[::-1] if self.objects.is_relative else points, -1, 0)
        if orientation > 4:
            x, y = size[0] - y if orientation in (6, 7) else y, size[1] - x if orientation in (7, 8) else x
        return np.stack([x, y], axis=-1).astype(np.float32)

    def mask(self, by_instance: bool, row: int, image: Any) -> NDArray[Any]:
        """0 is the background, and a later object covers an earlier one."""
        from converter.process.images.geometry import turn
        from converter.storage.formats.outlines import rasterise

        objects, span, (size, orientation) = self.objects, self.span(row), self.frame(row, image)
        assert objects.outlines is not None
        ids = np.arange(1, span.stop - span.start + 1) if by_instance else objects.each["labels"][span] + 1
        mask = np.zeros(size, np.uint8 if ids.max(initial=0) < 255 else np.int32)
        for number, outline in zip(ids.tolist(), objects.outlines[span], strict=True):
            mask[rasterise(outline, size, objects.is_relative)] = number
        return np.ascontiguousarray(turn(mask, orientation))


@dataclass
class _PerBox:
    placed: _PlacedObjects
    name: str

    def take(self, rows: Indices) -> list[Any]:
        return list(map(self._cell, rows.tolist()))

    def _cell(self, row: int) -> Any:
        try:
            return self.placed.objects.each[self.name][self.placed.span(row)]
        except SampleError as error:
            return error


def wants_masks(options: Options) -> bool:
    return any(map(Requests(options).names, MASK_FIELDS))


def with_all_corners(objects: Objects, are_stated: bool) -> Objects:
    """Beside rotated boxes, the others get their own corners. A polygon of four points is none."""
    each = dict(objects.each)
    if "corners" in each and (lacks := np.isnan(each["corners"][:, 0, 0])).any():
        upright = each["boxes"][:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
        each["corners"] = np.where(lacks[:, None, None], upright, each["corners"])
        if not are_stated:
            del each["corners"]
    return replace(objects, each=each)


def add_objects(table: ImageTable, objects: Objects, requests: Requests) -> None:
    placed, classes = _PlacedObjects(objects), None if objects.classes is None else tuple(objects.classes)
    table.add_from_image(BOXES, placed.boxes)
    table.add("labels", replace(per_box_field("labels", "int64"), classes=classes), _PerBox(placed, "labels"))
    for name, values in objects.each.items():
        if name not in ("boxes", "labels", *_POINTS):
            table.add(name, per_box_field(name, values.dtype.name), _PerBox(placed, name))
    for name in filter(objects.each.__contains__, _POINTS):
        shape = (-1, *objects.each[name].shape[1:])
        mirrored = tuple(objects.mirrored) if objects.mirrored and name == "keypoints" else None
        points = Field(name, "ragged", "float32", shape, follows="boxes", points=True, mirrored=mirrored)
        table.add_from_image(points, partial(placed.points, name))
    _note_boxes_outside(table, objects)
    # A mask that a file holds comes before one that is drawn.
    drawn = [name for name in MASK_FIELDS if requests.names(name) and name not in table.columns]
    if drawn and objects.outlines is not None:
        _note_missing_outlines(table, objects)
        for name in drawn:
            names = ("background", *classes) if classes and name == "mask" else None
            table.add_from_image(Field(name, "mask", classes=names), partial(placed.mask, name != "mask"))
    elif objects.has_outlines and "corners" not in objects.each:
        option = f"{field_option('mask')}, or instance_mask"
        table.decisions.append(Decision("The objects' outlines are left out", "masks are large", option))


def _note_boxes_outside(table: ImageTable, objects: Objects) -> None:
    """Judged without opening the images, so by the sizes that the annotations state."""
    sizes = (
        np.ones((1, 2)) if objects.is_relative else np.repeat(objects.sizes[:, ::-1], objects.counts, axis=0)
    )
    boxes, margins = objects.each["boxes"], _OVERHANG * sizes
    beyond = (boxes[:, :2] < -margins) | (boxes[:, 2:] > sizes + margins)
    is_outside = (beyond & (sizes > 0)).any(axis=1)
    if count := int(is_outside.sum()):
        table.warnings.append(
            f"Boxes that reach outside their images are kept as they are: {count:,} in "
            f"{_images_of(table, objects, is_outside)}."
        )


def _images_of(table: ImageTable, objects: Objects, is_meant: Any) -> str:
    """For a message about some objects."""
    rows = np.unique(np.repeat(np.arange(table.length), objects.counts)[is_meant])
    return quote_names(table.images.keys(rows[:3]), len(rows))


def _note_missing_outlines(table: ImageTable, objects: Objects) -> None:
    lacks = np.array([each is None for each in objects.outlines or ()], bool)
    if not lacks.any():
        return
    if lacks.all():
        raise DataError(
            "The objects have boxes and no outlines, so every mask would be empty. Leave out --field mask "
            "and instance_mask, or download the annotations for segmentation."
        )
    keys = _images_of(table, objects, lacks)
    table.warnings.append(f"Objects that have no outline are missing from the masks of {keys}.")
