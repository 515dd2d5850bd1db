"""Thumbnails, with the masks, boxes and keypoints of their images drawn on."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from converter.errors import SampleError
from converter.process.boxes import box_classes
from converter.process.images import decode_mask, fit_mask, load_fitted
from converter.reports.labels import class_name
from converter.reports.preview.lettering import Lettering
from converter.schema.fields import Field, Schema, labels_of, pixel_corners

SIDE = 200
"""The longer side of a thumbnail."""
_MOST_BOXES, _MOST_POINTS = 500, 5000
_LETTER_SIZE, _POINT_RADIUS = 10, 2


def thumbnail(
    schema: Schema, image: Field, size: tuple[int, int], values: Mapping[str, Any], faults: list[str]
) -> Image.Image:
    """`size` is the image's own, and `values` are the sample's sound ones."""
    height, width = (max(1, round(side * SIDE / max(size))) for side in size)
    pixels, geometry = load_fitted(values[image.name], (height, width), "stretch")
    layers = [each for each in schema if each.name in values and schema.image_of(each) == image]
    for each in layers:
        try:
            if each.type == "mask":
                _tint(pixels, fit_mask(decode_mask(values[each.name]), geometry))
        except SampleError as error:
            faults.append(error.at(field=each.name).reason)
    picture = Image.fromarray(pixels)
    scale = np.array([width, height]) / size[::-1]
    for each in layers:
        if each.boxes == "mxnet":
            _outline(picture, each, np.array([width, height]), each, values)
        elif each.boxes:
            _outline(picture, each, scale, labels_of(schema, each), values)
    for each in layers:
        if each.points:
            _dot(picture, labelled_points(values[each.name]) * scale)
    return picture


def _tint(pixels: NDArray[np.uint8], mask: NDArray[Any]) -> None:
    ids, places = np.unique(mask, return_inverse=True)
    colours = np.array([colour_of(number) for number in ids.tolist()], np.uint8)[places.reshape(mask.shape)]
    np.copyto(pixels, pixels // 2 + colours // 2, where=(mask != 0)[..., None])


def _outline(
    picture: Image.Image,
    field: Field,
    scale: NDArray[Any],
    labels: Field | None,
    values: Mapping[str, Any],
) -> None:
    rows = np.atleast_2d(values[field.name])[:_MOST_BOXES, int(field.boxes == "mxnet") :]
    if rows.shape[1] < 4:
        return
    classes = box_classes(labels, values[labels.name]).tolist() if labels and labels.name in values else []
    pen, lettering = ImageDraw.Draw(picture), Lettering(_LETTER_SIZE)
    for row, corners in enumerate(pixel_corners(rows, field.boxes) * np.tile(scale, 2)):
        if not np.isfinite(corners).all():
            continue
        (left, top), (right, bottom) = np.sort(corners.clip(-2, SIDE + 2).round().reshape(2, 2), 0).tolist()
        colour = colour_of(classes[row] + 1 if row < len(classes) else 1)
        pen.rectangle((left, top, right, bottom), outline=colour, width=2)
        if labels and row < len(classes):
            name = lettering.lines(class_name(labels, classes[row]), picture.width)[0]
            # A name stays inside the picture, also where its box is at the edge.
            x = max(0, min(left + 4, picture.width - lettering.font.getlength(name)))
            y = max(0, min(top + 2, picture.height - _LETTER_SIZE - 2))
            pen.text((x, y), name, colour, lettering.font, stroke_width=1, stroke_fill="black")


def labelled_points(points: NDArray[Any]) -> NDArray[Any]:
    """Rows of x and y."""
    rows = points.reshape(-1, points.shape[-1]).astype(np.float64)
    is_labelled = np.isfinite(rows).all(axis=1) & (rows[:, 2:] > 0).all(axis=1)
    return rows[is_labelled, :2]


def _dot(picture: Image.Image, points: NDArray[Any]) -> None:
    pen, radius = ImageDraw.Draw(picture), _POINT_RADIUS
    for x, y in points[:_MOST_POINTS].clip(-SIDE, 2 * SIDE).tolist():
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill="white", outline="black")


def colour_of(number: int) -> tuple[int, int, int]:
    """Bright, and far from the colours of the numbers next to it."""
    red, green, blue = colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.85, 1)
    return round(255 * red), round(255 * green), round(255 * blue)
