"""Boxes as objects: their corners, their classes, and the fields that have a value for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.errors import SampleError, counted
from converter.schema.batches import Column, Indices, as_list
from converter.schema.fields import Field, Schema, followers, pixel_corners


def row_count(cell: Any) -> int | None:
    """None for what is no list."""
    return len(cell) if isinstance(cell, (list, tuple)) or getattr(cell, "ndim", 0) > 0 else None


def uneven_rows(schema: Schema, columns: Mapping[str, Column]) -> dict[int, SampleError]:
    """The samples in which a field does not have one value for each box."""
    errors: dict[int, SampleError] = {}
    for boxes in [field for field in schema if field.boxes and field.name in columns]:
        counts = list(map(row_count, as_list(columns[boxes.name])))
        for field in followers(schema, boxes):
            for row, own in enumerate(map(row_count, as_list(columns.get(field.name, [])))):
                count = counts[row]
                if own != count and own is not None and count is not None:
                    cause = f"it has {counted(own, 'value')} for {counted(count, 'box', 'boxes')}"
                    errors.setdefault(row, SampleError(cause, "Give one for each box.", field=field.name))
    return errors


def box_classes(labels: Field, value: NDArray[Any]) -> Indices:
    """The class of each object, from the boxes' labels or from MXNet's rows."""
    numbers = np.atleast_2d(value)[:, 0] if labels.boxes else value
    return np.asarray(np.nan_to_num(numbers, nan=-1, posinf=-1, neginf=-1), np.int64)


def class_holder(schema: Schema) -> Field | None:
    """The field that `box_classes` reads."""
    return schema.box_labels or next((field for field in schema if field.boxes == "mxnet"), None)


def count_boxes(schema: Schema, columns: Mapping[str, Column]) -> Counter[str]:
    """The tallies of prepared samples."""
    counts = Counter[str]()
    fields = [field for field in schema if field.boxes]
    if not fields:
        return counts
    objects = np.zeros(len(columns[fields[0].name]), np.int64)
    for field in fields if len(objects) else ():
        first = int(field.boxes == "mxnet")
        cells = [_four_columns(cell, first) for cell in columns[field.name]]
        corners = pixel_corners(np.concatenate(cells), field.boxes)
        has_area = (corners[:, 2:] > corners[:, :2]).all(axis=1)
        owners = np.repeat(np.arange(len(cells)), list(map(len, cells)))
        objects += np.bincount(owners[has_area], minlength=len(cells))
        counts["boxes_without_area"] += int((~has_area).sum())
    counts["without_objects"] = int((objects == 0).sum())
    return counts


def _four_columns(boxes: NDArray[Any], first: int) -> NDArray[Any]:
    if not boxes.size or boxes.shape[-1] < first + 4:
        return np.zeros((0, 4))
    return boxes.reshape(-1, boxes.shape[-1])[:, first : first + 4]
