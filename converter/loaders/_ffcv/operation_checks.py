"""FFCV operations that would mislead: those that leave masks, boxes or labels behind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ffcv import transforms
from ffcv.transforms import ImageMixup, LabelMixup

from converter.errors import UsageError
from converter.loaders._ffcv.decoders import BorderPad
from converter.loaders._mixup import labels_in
from converter.schema.fields import Field, Schema

_MOVING_PIXELS = (
    BorderPad,
    transforms.ImageMixup,
    transforms.RandomHorizontalFlip,
    transforms.RandomResizedCrop,
    transforms.RandomTranslate,
)


def check_operations(schema: Schema, native: Sequence[tuple[Field, Sequence[Any]]], has_mixup: bool) -> None:
    """`native` has each loaded field with its FFCV operations, once for each view."""
    for image, operations in native:
        _check_followers([field for field, _ in native if schema.image_of(field) == image], operations)
    _check_mixup_pair(schema, native, has_mixup)


def _check_followers(followers: Sequence[Field], operations: Sequence[Any]) -> None:
    for operation in operations:
        if followers and isinstance(operation, _MOVING_PIXELS):
            raise UsageError(
                f"{followers[0].name!r} cannot follow its image through {type(operation).__name__}. "
                "Use size=, fit= and flip=, which it follows."
            )


def _check_mixup_pair(
    schema: Schema, operations: Sequence[tuple[Field, Sequence[Any]]], has_mixup: bool
) -> None:
    """FFCV's ImageMixup and LabelMixup blend alike only if they are set alike, in every view of the image."""

    def settings(field_operations: Sequence[Any], kind: type[Any]) -> tuple[Any, ...]:
        return tuple((each.alpha, each.same_lambda) for each in field_operations if isinstance(each, kind))

    mixed = {field for field, each in operations if settings(each, ImageMixup) or settings(each, LabelMixup)}
    if not mixed:
        return
    if has_mixup:
        raise UsageError("mixup= takes the place of ImageMixup and LabelMixup. Leave those out.")
    fields = [field for field, _ in operations]
    labels = [field for field in mixed if field.type != "image"] or labels_in(schema, fields)
    images = [field for field in mixed if field.type == "image"]
    if not labels:
        return
    found = {
        settings(each, ImageMixup if field.type == "image" else LabelMixup)
        for field, each in operations
        if field in images or field in labels
    }
    if not images or len(found) > 1 or len(found.pop()) != 1:
        raise UsageError(
            "ImageMixup and LabelMixup work only as a pair, with the same alpha and same_lambda. Give "
            f"mixup=ALPHA, or ImageMixup in the image's operations and LabelMixup in {labels[0].name!r}'s."
        )
