"""Refusing the boxes, keypoints and masks that a function leaves behind when it resizes their image.

They cannot be moved for it, since the new size does not show whether it scaled, cropped or padded.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from converter.dataset.columns.cells import to_cells
from converter.dataset.columns.types import as_numbers
from converter.errors import SampleError, UsageError
from converter.process.images import decode_rgb, image_size
from converter.process.mapping.results import ReturnedSample
from converter.schema.batches import Batch, as_list, is_value
from converter.schema.fields import Field, Schema


class _Resized(NamedTuple):
    """A sample whose image has changed its size, with one field that lies on that image."""

    made: ReturnedSample
    old_value: Any
    old_image: Any
    new_image: Any


def check_followers(
    before: Schema,
    after: Schema,
    batch: Batch,
    outcomes: Sequence[list[ReturnedSample]],
    is_trial: bool = False,
) -> None:
    """Equal numbers may be chance in one sample, so a copy counts as unmoved only in the whole trial."""
    for field in after:
        resized = list(_resized(before, after, field, batch, outcomes))
        unmoved = [each for each in resized if _is_unmoved(field, each)]
        if field.type != "mask" and not (
            is_trial and field.boxes != "mxnet" and len(unmoved) == len(resized)
        ):
            unmoved = [each for each in unmoved if field.name in each.made.passed_on]
        for each in unmoved:
            if not _still_fits(field, each):
                raise _refusal(field, each)


def _resized(
    before: Schema, after: Schema, field: Field, batch: Batch, outcomes: Sequence[list[ReturnedSample]]
) -> Iterator[_Resized]:
    if (image := after.image_of(field)) is None:
        return
    cells = {name: as_list(column) for name, column in batch.columns.items()}
    for row, made in ((row, made) for row, outcome in enumerate(outcomes) for made in outcome):
        name = made.unchanged.get(field.name) or made.passed_on.get(field.name, field.name)
        old_image = before.image_of(before[name]) if name in before else None
        if old_image is None or isinstance(made.values, SampleError):
            continue
        if made.unchanged.get(image.name) != old_image.name:
            old, new = cells[old_image.name][row], to_cells(image, [made.values.get(image.name)])[0]
            with suppress(SampleError):
                if image_size(old) != image_size(new) and is_value(cells[name][row]):
                    yield _Resized(made, cells[name][row], old, new)


def _is_unmoved(field: Field, sample: _Resized) -> bool:
    if field.type == "mask":
        return field.name in sample.made.unchanged
    assert not isinstance(sample.made.values, SampleError)
    if not is_value(value := sample.made.values.get(field.name)):
        return False
    if field.kind.is_opaque:
        old, new = (field.kind.pack(field.kind.check(each)) for each in (sample.old_value, value))
        return old == new
    numbers = as_numbers(value)
    return numbers is not None and np.array_equal(as_numbers(sample.old_value), numbers)  # type: ignore[arg-type]


def _still_fits(field: Field, sample: _Resized) -> bool:
    if field.type == "mask":
        return image_size(sample.old_value) == image_size(sample.new_image)
    if field.kind.is_array and not np.any(sample.old_value):
        return True
    # Cutting or padding at the right and the bottom moves no pixel.
    old, new = (decode_rgb(each, pixel_range="own") for each in (sample.old_image, sample.new_image))
    height, width = np.minimum(old.shape[:2], new.shape[:2])
    old, new = old[:height, :width], new[:height, :width]
    is_telling = (old != old[0, 0]).any()
    return bool(field.boxes != "mxnet" and is_telling and np.array_equal(old, new))


def _refusal(field: Field, sample: _Resized) -> UsageError:
    old, new = ("{}x{}".format(*image_size(each)) for each in (sample.old_image, sample.new_image))
    copy = " Boxes in 0..1 that still fit can be returned as a copy." if field.boxes == "mxnet" else ""
    return UsageError(
        f"For sample {sample.made.key!r} the function changes the image's size from {old} to {new}, and "
        f"returns {field.name!r} as it was. Change that too or leave it out, or resize with --max-side or "
        f"--size, which move it.{copy}"
    )
