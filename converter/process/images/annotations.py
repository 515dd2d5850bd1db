"""Masks, boxes and keypoints, which must stay on their image whatever happens to it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import DataError, SampleError, printable
from converter.process.images.cells import open_picture
from converter.process.images.geometry import Geometry, Size, turn
from converter.process.images.loading import owned, pad
from converter.process.images.picture import Picture
from converter.schema.batches import MappedMask
from converter.schema.fields import pixel_corners

COLOUR = 1 << 24
"""A pixel's code is its grey value, or else this plus 0xRRGGBB. So 0x000080 is not the grey 128."""


class MaskError(DataError):
    """A mask does not fit its dataset's classes. Others will not either, so it is never skipped."""

    def __init__(self, cause: str, remedy: str, key: str | None = None, field: str | None = None) -> None:
        super().__init__(cause, remedy, key, field)
        self.cause, self.remedy, self.key, self.field = cause, remedy, key, field

    def at(self, key: str, field: str) -> "MaskError":
        return MaskError(self.cause, self.remedy, self.key or key, self.field or field)

    def __str__(self) -> str:
        subject = "A mask" if self.key is None else f"The mask in {self.field!r} of the sample '{self.key}'"
        return printable(f"{subject} {self.cause}. {self.remedy}")


class _MappedPicture(Picture):
    is_grey = True

    def __init__(self, cell: MappedMask) -> None:
        self._cell, self._inner = cell, open_mask(cell.pixels)
        super().__init__(*self._inner.stored_size, orientation=self._inner.orientation)

    def exact(self) -> NDArray[Any]:
        try:
            return self._cell.to_ids(self._inner)
        except MaskError as error:
            raise error.at(self._cell.key, self._cell.field) from None


def decode_mask(cell: Any) -> NDArray[Any]:
    """Upright HxW integer ids."""
    return owned(mask_ids(open_mask(cell)), cell)


def open_mask(cell: Any) -> Picture:
    if cell is None:
        raise SampleError("the mask is missing (null)", "Add it to the source.")
    if isinstance(cell, MappedMask):
        return _MappedPicture(cell)
    if isinstance(cell, list):
        try:
            cell = np.asarray(cell)
        except ValueError:
            raise SampleError("the rows of the mask differ in length") from None
    return open_picture(cell)


def mask_ids(picture: Picture) -> NDArray[Any]:
    return turn(plain_ids(picture), picture.orientation)


def plain_ids(picture: Picture) -> NDArray[Any]:
    """Of a mask that holds ids as it is, not yet turned."""
    codes = mask_codes(picture)
    if picture.lossy or (not picture.is_grey and codes.max() >= COLOUR):
        raise MaskError(
            f"{'is saved with loss' if picture.lossy else 'has colours'} where ids are expected",
            "Say which value is which class with --mask-classes FILE. A function of --map must return ids.",
        )
    return codes


def mask_codes(picture: Picture) -> NDArray[Any]:
    """Each pixel's code, or its index in a palette, not yet turned."""
    values = picture.ids()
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
    if values.shape[2] in (2, 4):
        alpha, values = values[..., -1], values[..., :-1]
        clear = alpha != alpha.max()
        # Transparency may go only where it says no more than the id 0 does.
        if clear.any() and (clear == values.any(axis=2)).any():
            raise SampleError(
                "the mask has transparent pixels that may mark a region",
                "If they count as black, give --mask-classes auto. Or save its ids as grey values.",
            )
    return codes_of(values)


def codes_of(colours: NDArray[Any]) -> NDArray[Any]:
    """The last axis has one channel or three."""
    red, green, blue = (colours[..., channel % colours.shape[-1]] for channel in range(3))
    grey = (red == green) & (red == blue)
    if grey.all():
        return red
    if colours.dtype != np.uint8 and (colours.min() < 0 or colours.max() > 255):
        raise SampleError("the mask has colours of more than 8 bits", "Save its ids as grey values.")
    codes = red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue.astype(np.int32) | COLOUR
    np.copyto(codes, red, "unsafe", grey)
    return np.asarray(codes)


def code_of(rgb: int) -> int:
    return rgb & 255 if rgb == (rgb & 255) * 0x010101 else COLOUR | rgb


def code_name(code: int) -> str:
    return f"#{code - COLOUR:06x}" if COLOUR <= code < 2 * COLOUR else str(code)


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
