"""What all loaders make of the fields that are no images."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from converter.dataset.samples import Samples, chosen_with
from converter.dataset.unmoved_boxes import check_loading
from converter.errors import SampleError, UsageError
from converter.loaders._annotations import padding_of, placed_boxes, placed_mask, placed_points
from converter.loaders._arguments import Arguments
from converter.loaders._batch import StoredBatch
from converter.loaders._framing import Framing
from converter.loaders._text import Texts
from converter.loaders._views import View, Views
from converter.schema.fields import Field, followers


class Columns:
    def __init__(self, data: Samples, views: Views, arguments: Arguments) -> None:
        self._schema, self._views = data.schema, views
        self._texts = Texts(data, arguments)
        self.fields = self._texts.fields
        """The fields that are loaded."""
        self._boxes_of = {
            field.name: boxes
            for boxes in data.schema
            if boxes.boxes and boxes.type == "ragged"
            for field in (boxes, *followers(data.schema, boxes))
        }
        if moving := [view.framing for view in views if not view.framing.changes_nothing]:
            only_scales = all(each.fit == "stretch" and not each.flip for each in moving)
            check_loading(data.source, self.fields, chosen_with(data), only_scales)
        per_box = [field for field in self.fields if field.name in self._boxes_of]
        arrays = [field for field in per_box if field.type == "ragged"]
        self.paddings = {field.name: padding_of(field) for field in arrays if arguments["pad_boxes"]}
        """For each field that is padded to the longest in its batch, the value that pads it."""
        if not per_box and (arguments["pad_boxes"] or any(view.min_visibility is not None for view in views)):
            loaded = ", ".join(map(str, self.fields))
            raise UsageError(f"pad_boxes and min_visibility need boxes, and the fields are {loaded}.")

    @property
    def is_random(self) -> bool:
        return self._texts.is_random

    def is_text(self, field: Field) -> bool:
        """Whether `tokenizer` or `drop_text` bear on it."""
        return field in self._texts.texts

    def image_of(self, field: Field) -> Field | None:
        """The image whose crop, padding and flip bear on a field."""
        return self._schema.image_of(self._boxes_of.get(field.name, field))

    def needed(self) -> set[str]:
        """The stored fields from which the loaded ones are made."""
        fields = [*self.fields, *self._texts.token_fields()]
        fields += [self._boxes_of[field.name] for field in self.fields if field.name in self._boxes_of]
        fields += [image for field in self.fields if (image := self.image_of(field))]
        return {field.name for field in fields}

    def column(self, batch: StoredBatch, field: Field, framings: Sequence[Framing]) -> Any:
        """A value for each sample; or a tuple of such columns, for views and for the parts of tokens."""
        image = self.image_of(field)
        if image is None:
            return self._texts.column(batch, field)
        values = batch.values(field)
        return self._views.item(
            self._placed(batch, field, values, image, view, framing)
            for view, framing in zip(self._views, framings, strict=True)
        )

    def _placed(
        self, batch: StoredBatch, field: Field, values: Any, image: Field, view: View, framing: Framing
    ) -> Any:
        if framing.changes_nothing and view.min_visibility is None:
            return values
        placements = batch.placements(image, framing)
        if field.type == "mask":
            return batch.map(field, partial(placed_mask, fill=view.mask_fill), values, placements)
        if field.points:
            values = batch.map(field, partial(placed_points, field=field), values, placements)
        boxes = field if field.boxes else self._boxes_of.get(field.name)
        if boxes is None:
            return values
        place = partial(placed_boxes, layout=boxes.boxes, min_visibility=view.min_visibility)
        placed = batch.map(boxes, place, values if field is boxes else batch.values(boxes), placements)
        if field is boxes:
            return [rows for rows, _ in placed]
        return batch.map(field, _of_remaining_boxes, values, [stays for _, stays in placed])


def _of_remaining_boxes(values: Any, stays: Any) -> Any:
    if stays is None or not isinstance(values, (list, np.ndarray)):
        return values
    if len(values) != len(stays):
        raise SampleError(f"it has {len(values)} values for {len(stays)} boxes", "Give one for each box.")
    return list(compress(values, stays)) if isinstance(values, list) else values[stays]
