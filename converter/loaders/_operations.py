"""A user's `operations`: which belong to which field and view, and the functions among them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from converter.errors import UsageError
from converter.loaders._arguments import Arguments
from converter.loaders._columns import LoadedColumns
from converter.loaders._views import Views
from converter.schema.batches import Indices
from converter.schema.fields import Field


class Operations:
    """Those of one field in one view. FFCV's loader also has native ones, which come first."""

    def __init__(self, field: Field, functions: Sequence[Any]) -> None:
        for function in functions:
            if not callable(function) or isinstance(function, type):
                raise UsageError(
                    f"The operations of {field.name!r} cannot hold {function!r} there. Give torch modules or "
                    "functions. ffcv.loader also takes FFCV operations first, for images and labels only."
                )
        self._functions = list(functions)

    def run_native(self, values: Any, indices: Indices) -> Any:
        return values

    def run_functions(self, item: Any) -> Any:
        for function in self._functions:
            item = function(item)
        return item


def given_operations(
    columns: LoadedColumns, views: Views, arguments: Arguments, label_of: Callable[[Any], Field | None]
) -> dict[str, list[list[Any]]]:
    """For each field, those of each view. A field that is the same in all views has the loader's alone.

    `label_of` gives the label for an operation that is not meant for the image.
    """
    shared = _by_field(arguments.operations, columns.fields, label_of)
    by_view = [_by_field(view.arguments.operations, columns.fields, label_of) for view in views]
    chosen = {}
    for field in columns.fields:
        given = [each.get(field.name, []) for each in by_view]
        if field.type != "image" and not columns.image_of(field):
            if any(each and each != shared.get(field.name) for each in given):
                raise UsageError(
                    f"{field.name!r} is the same in all views. Give its operations to the loader."
                )
            given = [shared.get(field.name, [])]
        chosen[field.name] = given
    return chosen


def _by_field(
    operations: Any, fields: Sequence[Field], label_of: Callable[[Any], Field | None]
) -> dict[str, list[Any]]:
    if not operations:
        return {}
    if not isinstance(operations, Mapping):
        image = next((field for field in fields if field.type == "image"), None)
        if image is None:
            raise UsageError(
                "A list of operations is for the image, and none is loaded. Give a dict by field."
            )
        listed, operations = _listed(operations), {}
        for operation in listed:
            operations.setdefault((label_of(operation) or image).name, []).append(operation)
    names = [field.name for field in fields]
    for name in operations:
        if name not in names:
            raise UsageError(f"operations names {name!r}, which is not loaded. Choose from: {names}.")
    return {name: _listed(each) for name, each in operations.items()}


def _listed(operations: Any) -> list[Any]:
    return list(operations) if isinstance(operations, (list, tuple)) else [operations]
