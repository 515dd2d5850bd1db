"""The objects in each image, as the columns of a detection source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.columns.requests import Requests
from converter.dataset.detect.box_columns import BOXES, per_box_field
from converter.dataset.layouts.image_table import ImageTable
from converter.errors import DataError, SampleError, field_option, quote_names
from converter.options import Options
from converter.schema.batches import Indices
from converter.schema.decisions import Decision
from converter.schema.fields import Field

Size = tuple[int, int]
MASK_FIELDS = ("mask", "instance_mask")
_OVERHANG = 0.02
"""The share of its image by which a box may stick out unremarked, since tools round."""


@dataclass
class Objects:
    """Those of all images, end to end."""

    counts: Indices
    """For each image."""
    corners: NDArray[Any]
    labels: Indices
    classes: Sequence[str] | None
    extras: dict[str, NDArray[Any]] = field(default_factory=dict)
    keypoints: NDArray[Any] | None = None
    mirrored: Sequence[int] | None = None
    outlines: Sequence[Any] | None = None
    """Each object's polygons or run lengths. Only needed if `wants_masks`."""
    has_outlines: bool = False
    is_relative: bool = False
    """Whether coordinates are shares of the image's width and height."""
    stated_sizes: NDArray[Any] | None = None
    """The height and width that each image had when it was annotated, or zeros."""
    sizes_are_reliable: bool = False
    errors: dict[int, SampleError] = field(default_factory=dict)
    """By image."""

    def __post_init__(self) -> None:
        self._bounds = np.concatenate([[0], np.cumsum(self.counts, dtype=np.int64)])

    def span(self, row: int) -> slice:
        if row in self.errors:
            raise self.errors[row]
        return slice(self._bounds[row], self._bounds[row + 1])

    def frame(self, row: int, image: Any) -> tuple[Size, int]:
        """The size of the image as it was annotated, and the EXIF turn that its annotations still lack."""
        from converter.process.images.cells import open_picture

        picture = open_picture(image)
        stated = (0, 0) if self.stated_sizes is None else tuple(self.stated_sizes[row].tolist())
        if stated == picture.size or not all(stated):
            return picture.size, 1
        if stated == picture.stored_size:
            return picture.stored_size, picture.orientation
        if self.sizes_are_reliable:
            raise SampleError(
                f"it was annotated at {stated[1]} by {stated[0]} pixels, and has {picture.size[1]} by "
                f"{picture.size[0]}",
                "Use the images that belong to the annotations, or correct their width and height.",
            )
        return picture.size, 1

    def boxes_of(self, row: int, image: Any) -> NDArray[Any]:
        size, orientation = self.frame(row, image)
        corners = self._upright(self.corners[self.span(row)].reshape(-1, 2, 2), size, orientation)
        return (corners if orientation == 1 else np.sort(corners, axis=1)).reshape(-1, 4)

    def keypoints_of(self, row: int, image: Any) -> NDArray[Any]:
        assert self.keypoints is not None
        points = self.keypoints[self.span(row)].astype(np.float32)
        is_labelled = points[..., 2:] > 0 if points.shape[-1] == 3 else True
        points[..., :2] = self._upright(points[..., :2], *self.frame(row, image)) * is_labelled
        return points

    def _upright(self, points: NDArray[Any], size: Size, orientation: int) -> NDArray[Any]:
        x, y = np.moveaxis(points * size[::-1] if self.is_relative else points, -1, 0)
        if orientation > 4:
            x, y = size[0] - y if orientation in (6, 7) else y, size[1] - x if orientation in (7, 8) else x
        return np.stack([x, y], axis=-1).astype(np.float32)

    def mask_of(self, by_instance: bool, row: int, image: Any) -> NDArray[Any]:
        """0 is the background, and a later object covers an earlier one."""
        from converter.process.images.geometry import turn
        from converter.storage.formats.outlines import rasterise

        assert self.outlines is not None
        span, (size, orientation) = self.span(row), self.frame(row, image)
        ids = np.arange(1, span.stop - span.start + 1) if by_instance else self.labels[span] + 1
        mask = np.zeros(size, np.uint8 if ids.max(initial=0) < 255 else np.int32)
        for number, outline in zip(ids.tolist(), self.outlines[span], strict=True):
            mask[rasterise(outline, size, self.is_relative)] = number
        return np.ascontiguousarray(turn(mask, orientation))


@dataclass
class _PerBox:
    objects: Objects
    values: NDArray[Any]

    def take(self, rows: Indices) -> list[Any]:
        objects = self.objects
        return [objects.errors.get(row) or self.values[objects.span(row)] for row in rows.tolist()]


def wants_masks(options: Options) -> bool:
    return any(map(Requests(options).names, MASK_FIELDS))


def add_objects(table: ImageTable, objects: Objects, requests: Requests) -> None:
    classes = None if objects.classes is None else tuple(objects.classes)
    table.add_from_image(BOXES, objects.boxes_of)
    table.add(
        "labels", replace(per_box_field("labels", "int64"), classes=classes), _PerBox(objects, objects.labels)
    )
    for name, values in objects.extras.items():
        table.add(name, per_box_field(name, values.dtype.name), _PerBox(objects, values))
    if objects.keypoints is not None:
        shape, mirrored = (-1, *objects.keypoints.shape[1:]), tuple(objects.mirrored or ())
        points = Field(
            "keypoints", "ragged", "float32", shape, follows="boxes", points=True, mirrored=mirrored or None
        )
        table.add_from_image(points, objects.keypoints_of)
    _note_boxes_outside(table, objects)
    if objects.outlines is not None:
        _note_missing_outlines(table, objects, objects.outlines)
    for name in MASK_FIELDS:
        if objects.outlines is not None and requests.names(name):
            names = ("background", *classes) if name == "mask" and classes is not None else None
            table.add_from_image(
                Field(name, "mask", classes=names), partial(objects.mask_of, name == "instance_mask")
            )
    if objects.has_outlines and objects.outlines is None:
        option = f"{field_option('mask')}, or instance_mask"
        table.decisions.append(Decision("The objects' outlines are left out", "masks are large", option))


def _note_boxes_outside(table: ImageTable, objects: Objects) -> None:
    """Judged without opening the images, so by the sizes that the annotations state."""
    if objects.is_relative:
        sizes = np.ones((1, 2))
    elif objects.stated_sizes is not None:
        sizes = np.repeat(objects.stated_sizes[:, ::-1], objects.counts, axis=0)
    else:
        return
    margins = _OVERHANG * sizes
    beyond = (objects.corners[:, :2] < -margins) | (objects.corners[:, 2:] > sizes + margins)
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


def _note_missing_outlines(table: ImageTable, objects: Objects, outlines: Sequence[Any]) -> None:
    lacks = np.array([each is None for each in outlines], bool)
    if not lacks.any():
        return
    if lacks.all():
        raise DataError(
            "The objects have boxes and no outlines, so every mask would be empty. Leave out --field mask "
            "and instance_mask, or download the annotations for segmentation."
        )
    keys = _images_of(table, objects, lacks)
    table.warnings.append(f"Objects that have no outline are missing from the masks of {keys}.")


def parsed_objects(found: Sequence[Any], number: Callable[[Any], int] = int) -> dict[str, Any]:
    """Arguments for `Objects` from what `parse_files` gave, whose objects have a `label` and a `box`."""
    errors = {
        row: SampleError(each["error"], "Mend the file.")
        for row, each in enumerate(found)
        if each and "error" in each
    }
    every = [each for image in found for each in objects_in(image)]
    return {
        "counts": np.array([len(objects_in(image)) for image in found], np.int64),
        "corners": np.array([each["box"] for each in every], np.float64).reshape(-1, 4),
        "labels": np.array([number(each["label"]) for each in every], np.int64),
        "errors": errors,
    }


def objects_in(image: Any) -> list[dict[str, Any]]:
    return list(image.get("objects", ())) if image else []
