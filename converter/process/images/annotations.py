"""Masks, boxes and keypoints, which must stay on their image whatever happens to it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.process.images.cells import open_picture
from converter.process.images.geometry import Geometry, Size, turn
from converter.process.images.loading import owned, pad
from converter.process.images.picture import Picture
from converter.schema.fields import pixel_corners

# Keeps the ids of colours apart from those of greys: 0x000080 is not the grey 128.
_COLOUR_FLAG = 1 << 24


def decode_mask(cell: Any) -> NDArray[Any]:
    """Upright HxW integer ids."""
    return owned(mask_ids(open_mask(cell)), cell)


def open_mask(cell: Any) -> Picture:
    if cell is None:
        raise SampleError("the mask is missing (null)", "Add it to the source.")
    if isinstance(cell, list):
        try:
            cell = np.asarray(cell)
        except ValueError:
            raise SampleError("the rows of the mask differ in length") from None
    return open_picture(cell)


def mask_ids(picture: Picture) -> NDArray[Any]:
    values = turn(picture.ids(), picture.orientation)
    if values.shape[2:] > (4,):
        raise SampleError(
            f"the mask has {values.shape[2]} channels", "Store it with the type array or ragged."
        )
    if values.dtype.kind == "b":
        values = values.astype(np.uint8)
    elif values.dtype.kind == "f":
        if not (np.abs(values.astype(np.float64)) < 2**31).all() or (values != np.rint(values)).any():
            raise SampleError("the mask holds fractions, not ids", "Store it with the type array or ragged.")
        values = values.astype(np.int32)
    return values if values.ndim == 2 else _merge_channels(values)


def _merge_channels(values: NDArray[Any]) -> NDArray[Any]:
    """A grey pixel keeps its value, and any other is 0x01RRGGBB. So an id is the same in every mask."""
    if values.shape[2] in (2, 4):
        alpha, values = values[..., -1], values[..., :-1]
        clear = alpha != alpha.max()
        # Transparency may go only where it says no more than the id 0 does.
        if clear.any() and (clear == values.any(axis=2)).any():
            raise SampleError(
                "the mask marks regions by transparency", "Save its ids as grey or palette values."
            )
    grey = (values == values[..., :1]).all(axis=2)
    if grey.all():
        return values[..., 0]
    if values.min() < 0 or values.max() > 255:
        raise SampleError("the mask has colours of more than 8 bits", "Save its ids as grey values.")
    red, green, blue = np.moveaxis(values.astype(np.int32), 2, 0)
    return np.asarray(np.where(grey, red, _COLOUR_FLAG | red << 16 | green << 8 | blue))


def same_shape(one: Size, other: Size) -> bool:
    """Whether two sizes have the same proportions, give or take the rounding of the smaller."""
    return abs(one[0] * other[1] - one[1] * other[0]) < max(*one, *other)


def fit_mask(mask: NDArray[Any], geometry: Geometry) -> NDArray[Any]:
    """The mask as its image is after `geometry`, by nearest sampling. Padding is 0."""
    height, width = mask.shape[:2]
    if not same_shape((height, width), geometry.source):
        raise SampleError(
            f"the mask is {width} by {height} pixels, "
            f"but its image is {geometry.source[1]} by {geometry.source[0]}",
            "Pair it with the right image, or store it with the type ragged.",
        )
    if not geometry.changes and (height, width) == geometry.size:
        return mask
    rows, columns = (
        (2 * np.arange(first, first + count) + 1) * side // (2 * scaled)
        for first, count, side, scaled in zip(
            geometry.cut, geometry.visible, (height, width), geometry.scaled, strict=True
        )
    )
    return pad(mask.take(rows, axis=0).take(columns, axis=1), geometry)


def fit_boxes(boxes: NDArray[Any], layout: str, geometry: Geometry) -> NDArray[Any]:
    """The boxes of an upright image as it is after `geometry`. A crop clips them.

    A box that is cropped away is dropped in the `mxnet` layout, whose rows carry their class. In the others
    it stays with no area, so that the rows still match those of other fields.
    """
    boxes = np.asarray(boxes)
    first = int(layout == "mxnet")
    if not boxes.size:
        return boxes
    if boxes.ndim not in (1, 2) or boxes.shape[-1] < first + 4 or boxes.dtype.kind not in "uif":
        raise SampleError(
            f"an array of shape {boxes.shape} holds no {layout} boxes", f"Give rows of {first + 4} numbers."
        )
    if not geometry.changes or (layout == "mxnet" and geometry.scaled == geometry.size):
        return boxes
    rows = np.atleast_2d(boxes)
    source, scaled, size, offset = (np.tile(pair[::-1], 2) for pair in geometry)
    corners = pixel_corners(rows[:, first:], layout)
    corners = corners * (scaled if layout == "mxnet" else scaled / source) + offset
    outside = (scaled > size)[:2] & ((corners[:, 2:] <= 0) | (corners[:, :2] >= size[:2]))
    corners = np.where(scaled > size, np.clip(corners, 0, size), corners)
    if layout == "mxnet":
        corners /= size
    if boxes.dtype.kind != "f":
        corners = in_type(corners, boxes.dtype, "resized boxes")
    if layout == "xywh":
        corners[:, 2:] -= corners[:, :2]
    fitted = rows.copy()
    fitted[:, first : first + 4] = corners
    if layout == "mxnet" and boxes.ndim == 2:
        # Rows of class -1 are placeholders, not boxes.
        real = rows[:, 0] >= 0
        return np.asarray(np.where(real[:, None], fitted, rows)[~(real & outside.any(axis=1))])
    return fitted.reshape(boxes.shape)


def rows_left(boxes: NDArray[Any], layout: str, geometry: Geometry) -> NDArray[np.int64]:
    """Which of the boxes `fit_boxes` keeps."""
    numbered = np.column_stack([boxes.astype(np.float64), np.arange(len(boxes))])
    return fit_boxes(numbered, layout, geometry)[:, -1].astype(np.int64)


def fit_points(points: NDArray[Any], geometry: Geometry, flipped: bool = False) -> NDArray[Any]:
    """The keypoints of an upright image as it is after `geometry`, and perhaps mirrored.

    One that is not labelled, or is cropped away, is 0, 0, 0. One without a visibility just moves.
    """
    if not points.size:
        return points
    source, scaled, size, offset = (np.array(pair[::-1]) for pair in geometry)
    moved = points.astype(np.float64)
    places = moved[..., :2] = moved[..., :2] * (scaled / source) + offset
    if flipped:
        moved[..., 0] = size[0] - moved[..., 0]
    if moved.shape[-1] == 3:
        cropped = ((scaled > size) & ((places < 0) | (places > size))).any(axis=-1)
        moved[cropped | (moved[..., 2] == 0)] = 0
    return in_type(moved, points.dtype, "moved keypoints")


def in_type(values: NDArray[Any], dtype: np.dtype[Any], what: str) -> NDArray[Any]:
    if dtype.kind != "f":
        values, limits = np.rint(values), np.iinfo(dtype)
        if values.min() < limits.min or values.max() > limits.max:
            raise SampleError(f"the {what} do not fit into {dtype}", "Store them as float32.")
    return values.astype(dtype)
