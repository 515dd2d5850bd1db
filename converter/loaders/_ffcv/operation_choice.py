"""Which of a user's `operations` belong to which field and view, and which would mislead."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ffcv import transforms

from converter.errors import UsageError
from converter.loaders._arguments import Arguments
from converter.loaders._columns import Columns
from converter.loaders._ffcv.decoders import BorderPad
from converter.loaders._ffcv.files import Files
from converter.loaders._ffcv.mixup import check_mixup_pair
from converter.loaders._ffcv.operations import Operations
from converter.loaders._views import Views
from converter.schema.fields import Field, Schema

_MOVING_PIXELS = (
    BorderPad,
    transforms.ImageMixup,
    transforms.RandomHorizontalFlip,
    transforms.RandomResizedCrop,
    transforms.RandomTranslate,
)
_FOR_THE_LABEL = (transforms.LabelMixup, transforms.MixupToOneHot)


def chosen_operations(
    files: Files, columns: Columns, views: Views, arguments: Arguments
) -> dict[str, list[Operations]]:
    """For each field, those of each view. A field that is the same in all views has the loader's alone."""
    schema, fields = files.schema, columns.fields
    shared = _by_field(arguments["operations"], schema, fields)
    by_view = [_by_field(view.arguments["operations"], schema, fields) for view in views]
    chosen = {}
    for field in fields:
        given = [each.get(field.name, []) for each in by_view]
        if field.type != "image" and not columns.image_of(field):
            if any(each and each != shared.get(field.name) for each in given):
                raise UsageError(
                    f"{field.name!r} is the same in all views. Give its operations to the loader."
                )
            given = [shared.get(field.name, [])]
        chosen[field.name] = [Operations(files, field, each) for each in given]
    native = [(field, each.native) for field in fields for each in chosen[field.name]]
    for image, operations in native:
        _check_followers([field for field in fields if schema.image_of(field) == image], operations)
    check_mixup_pair(schema, native, bool(arguments["mixup"]))
    return chosen


def _by_field(operations: Any, schema: Schema, fields: Sequence[Field]) -> dict[str, list[Any]]:
    if not operations:
        return {}
    if not isinstance(operations, Mapping):
        image = next((field.name for field in fields if field.type == "image"), None)
        if image is None:
            raise UsageError(
                "A list of operations is for the image, and none is loaded. Give a dict by field."
            )
        listed, operations = _listed(operations), {}
        for operation in listed:
            name = schema.label.name if schema.label and isinstance(operation, _FOR_THE_LABEL) else image
            operations.setdefault(name, []).append(operation)
    names = [field.name for field in fields]
    for name in operations:
        if name not in names:
            raise UsageError(f"operations names {name!r}, which is not loaded. Choose from: {names}.")
    return {name: _listed(each) for name, each in operations.items()}


def _listed(operations: Any) -> list[Any]:
    return list(operations) if isinstance(operations, (list, tuple)) else [operations]


def _check_followers(followers: Sequence[Field], operations: Sequence[Any]) -> None:
    for operation in operations:
        if followers and isinstance(operation, _MOVING_PIXELS):
            raise UsageError(
                f"{followers[0].name!r} cannot follow its image through {type(operation).__name__}. "
                "Use size=, fit= and flip=, which it follows."
            )
