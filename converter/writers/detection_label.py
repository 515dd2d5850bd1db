"""Boxes as the label vector that MXNet's ImageDetIter and GluonCV's RecordFileDetection read."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from converter.schema.batches import Batch
from converter.schema.fields import Field, Schema, labels_of, pixel_corners
from converter.storage.formats.recordio import NO_OBJECT


class BoxFields(NamedTuple):
    """Boxes in pixels on the main image, and their classes if they have any."""

    boxes: Field
    labels: Field | None
    difficult: Field | None
    """VOC's flag. GluonCV takes it from a sixth column, and leaves those objects out of its mAP."""

    @classmethod
    def of(cls, schema: Schema) -> BoxFields | None:
        found = [
            cls(field, labels_of(schema, field), _flag(schema, field))
            for field in schema
            if field.boxes in ("xyxy", "xywh") and schema.image and schema.image_of(field) == schema.image
        ]
        return min(found, key=lambda each: each.labels is None, default=None)

    def rows(self, batch: Batch, image: Field) -> list[NDArray[np.float32]]:
        """Each sample's `[class, x0, y0, x1, y1]` in 0..1, and perhaps `difficult`.

        Boxes without area or class are left out: ImageDetIter refuses a file in which an image has only such.
        """
        result = []
        for row, stored in enumerate(batch.columns[image.name]):
            boxes = np.atleast_2d(batch.columns[self.boxes.name][row])
            rows = np.zeros((len(boxes) if boxes.size else 0, 6 if self.difficult else 5), np.float32)
            if len(rows):
                size = (stored.width, stored.height) * 2
                rows[:, 0] = batch.columns[self.labels.name][row] if self.labels else 0
                rows[:, 1:5] = (pixel_corners(boxes, self.boxes.boxes) / size).clip(0, 1)
                if self.difficult:
                    rows[:, 5] = batch.columns[self.difficult.name][row]
            result.append(rows[(rows[:, 0] >= 0) & (rows[:, 3] > rows[:, 1]) & (rows[:, 4] > rows[:, 2])])
        return result


def _flag(schema: Schema, boxes: Field) -> Field | None:
    return next(
        (each for each in schema.per_box(boxes) if (each.name, each.shape) == ("difficult", (-1,))), None
    )


def detection_label(rows: NDArray[Any]) -> NDArray[Any]:
    width = rows.shape[1]
    padding = (0.0,) * (width - len(NO_OBJECT))
    return np.concatenate([(2, width), rows.ravel() if len(rows) else NO_OBJECT + padding])
