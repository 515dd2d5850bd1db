"""What all loaders make of the fields that are no images."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from converter.dataset.masks.ids import ids_of
from converter.dataset.samples import Samples, chosen_with
from converter.dataset.unmoved_boxes import check_loading
from converter.errors import SampleError, UsageError, field_option
from converter.loaders._annotations import LoaderMove, padding_of, placed_boxes
from converter.loaders._arguments import Arguments
from converter.loaders._batch import StoredBatch
from converter.loaders._framing import Framing
from converter.loaders._text import Texts
from converter.loaders._views import ImageView, Views
from converter.schema.fields import Field, Schema, followers


class LoadedColumns:
    def __init__(self, data: Samples, views: Views, arguments: Arguments) -> None:
        self._schema, self._views = data.schema, views
        self._texts = Texts(data, arguments)
        self.fields = self._texts.fields
        """The fields that are loaded."""
        images = [field for field in (*self.fields, *data.schema) if field.type == "image"]
        self.image = next(iter(images), None)
        """The one that `buckets` and `with_geometry` are about."""
        if self.image is None and (unused := arguments.image_arguments()):
            raise UsageError(
                f"There is no image field, so {' and '.join(unused)} would change nothing. The fields are "
                f"{data.schema}. If one holds images, convert it with {field_option('NAME', 'image')}."
            )
        _check_mask_fills(data, self.fields, {view.mask_fill for view in views} - {0})
        self._geometry = _geometry_field(data.schema) if arguments.with_geometry else None
        self.fields = [*self.fields, *filter(None, [self._geometry])]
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
        self.paddings = {field.name: padding_of(field) for field in arrays if arguments.pad_boxes}
        """For each field that is padded to the longest in its batch, the value that pads it."""
        if not per_box and (arguments.pad_boxes or any(view.min_visibility is not None for view in views)):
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
        if field == self._geometry:
            return self.image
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
        if field == self._geometry:
            return self._views.item(batch.placements(image, framing).geometry() for framing in framings)
        values = batch.values(field)
        return self._views.item(
            self._placed(batch, field, values, image, view, framing)
            for view, framing in zip(self._views, framings, strict=True)
        )

    def _placed(
        self, batch: StoredBatch, field: Field, values: Any, image: Field, view: ImageView, framing: Framing
    ) -> Any:
        if framing.changes_nothing and view.min_visibility is None:
            return values
        placements = batch.placements(image, framing)
        if field.kind.lies_on_image and not field.boxes:
            moves = [LoaderMove(placement, field, view.mask_fill) for placement in placements]
            values = batch.map(field, field.kind.follow, values, moves)
        boxes = field if field.boxes else self._boxes_of.get(field.name)
        if boxes is None:
            return values
        place = partial(placed_boxes, layout=boxes.boxes, min_visibility=view.min_visibility)
        placed = batch.map(boxes, place, values if field is boxes else batch.values(boxes), placements)
        if field is boxes:
            return [rows for rows, _ in placed]
        return batch.map(field, _of_remaining_boxes, values, [stays for _, stays in placed])


def _check_mask_fills(data: Samples, fields: Sequence[Field], fills: set[int]) -> None:
    for mask in (field for field in fields if field.type == "mask" and fills):
        ids = ids_of(data.source, mask.name)
        if ids.only_foreground in fills:
            raise UsageError(
                f"mask_fill cannot be {ids.only_foreground}: {ids.describe(mask)}, so a loss that ignores "
                "the padding would ignore every object. Convert with --mask-classes auto, which makes the "
                "ids 0 and 1, or give a mask_fill that the masks lack, such as -1."
            )


def _geometry_field(schema: Schema) -> Field:
    if "geometry" in schema:
        raise UsageError(
            f"with_geometry adds the item 'geometry', and a field has that name. Rename it with "
            f"{field_option('shape=geometry')}."
        )
    return Field("geometry", "array", "float32", (3, 2))


def _of_remaining_boxes(values: Any, stays: Any) -> Any:
    if stays is None or not isinstance(values, (list, np.ndarray)):
        return values
    if len(values) != len(stays):
        raise SampleError(f"it has {len(values)} values for {len(stays)} boxes", "Give one for each box.")
    return list(compress(values, stays)) if isinstance(values, list) else values[stays]
