"""One sample's masks, boxes and keypoints, moved as their image is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError
from converter.loaders._framing import Placement
from converter.process.images import fit_boxes, fit_mask, fit_points
from converter.process.images.annotations import in_type
from converter.schema.fields import Field

Array: TypeAlias = NDArray[Any]


def placed_mask(mask: Array, placement: Placement, fill: int) -> Array:
    geometry = placement.geometry
    fitted = fit_mask(mask, geometry)
    if fill and geometry.visible != geometry.size:
        canvas = np.full(geometry.size, fill, np.int64)
        canvas[geometry.covered] = fitted[geometry.covered]
        fitted = canvas
    return fitted[:, ::-1] if placement.flipped else fitted


def placed_boxes(
    boxes: Array, placement: Placement, layout: Any, min_visibility: float | None
) -> tuple[Array, NDArray[np.bool_] | None]:
    """The boxes that stay, and if any go, whether each of the given ones stays."""
    fitted = np.array(fit_boxes(boxes, layout, placement.geometry))
    if placement.flipped and fitted.size:
        _mirror(np.atleast_2d(fitted), layout, placement.geometry.size[1])
    if boxes.ndim != 2 or not boxes.size or (min_visibility is None and len(fitted) == len(boxes)):
        return fitted, None

    # `fit_boxes` itself drops rows in the mxnet layout. A column of row numbers shows which.
    numbered = np.column_stack([boxes.astype(np.float64), np.arange(len(boxes))])
    clipped = fit_boxes(numbered, layout, placement.geometry)
    rows = clipped[:, -1].astype(np.int64)
    enough = np.ones(len(rows), bool)
    if min_visibility is not None:
        source, scaled, canvas, _ = placement.geometry
        growth = np.prod(scaled) / np.prod(canvas if layout == "mxnet" else source)
        whole, visible = _areas(numbered[rows], layout) * growth, _areas(clipped, layout)
        enough = (_areas(fitted, layout) > 0) & (visible >= whole * (min_visibility - 1e-9))
    stays = np.zeros(len(boxes), bool)
    stays[rows[enough]] = True
    return fitted[enough], stays


def _areas(boxes: Array, layout: str) -> NDArray[np.float64]:
    corners = (boxes[:, 1:5] if layout == "mxnet" else boxes[:, :4]).astype(np.float64)
    sides = corners[:, 2:] if layout == "xywh" else corners[:, 2:] - corners[:, :2]
    return np.asarray(np.maximum(sides, 0).prod(axis=1))


def _mirror(rows: Array, layout: str, width: int) -> None:
    if layout == "mxnet":
        real = rows[:, 0] >= 0
        rows[real, 1], rows[real, 3] = 1 - rows[real, 3], 1 - rows[real, 1]
        return
    near, far = rows[:, 0].astype(np.float64), rows[:, 2].astype(np.float64)
    mirrored = [width - near - far, far] if layout == "xywh" else [width - far, width - near]
    rows[:, 0], rows[:, 2] = in_type(np.array(mirrored), rows.dtype, "mirrored boxes")


class LoaderMove(NamedTuple):
    """What a field's type is given in order to follow its image."""

    placement: Placement
    field: Field
    mask_fill: int

    def mask(self, ids: Array) -> Array:
        return placed_mask(ids, self.placement, self.mask_fill)

    def points(self, points: Array) -> Array:
        return placed_points(points, self.placement, self.field)


def placed_points(points: Array, placement: Placement, field: Field) -> Array:
    moved = fit_points(points, placement.geometry, placement.flipped)
    if placement.flipped and field.mirrored and points.size:
        if moved.shape[-2:-1] != (len(field.mirrored),):
            cause = f"its keypoints have the shape {points.shape}, and {len(field.mirrored)} have partners"
            raise SampleError(cause, "Give every object all its keypoints.")
        moved = moved[..., list(field.mirrored), :]
    return moved


def padding_of(field: Field) -> int:
    """What fills up a batch of boxes or of their values: -1 where 0 could be a class."""
    is_whole = np.dtype(field.dtype).kind in "iu" and not field.boxes and not field.points
    return -1 if is_whole or field.classes is not None or field.boxes == "mxnet" else 0


def padded(arrays: Sequence[Array], fill: int) -> Array:
    """One array for the batch. It has at least one row for each sample, as MXNet has no empty arrays."""
    shape = np.maximum(np.max([array.shape for array in arrays], axis=0), 1)
    dtype = np.int64 if fill < 0 and arrays[0].dtype.kind in "ub" else arrays[0].dtype
    batch = np.full((len(arrays), *shape), fill, dtype)
    for row, array in zip(batch, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return batch
