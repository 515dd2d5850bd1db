"""What becomes of a source's field when the function returns a value under its name."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from converter.dataset.columns.cells import to_cells
from converter.dataset.columns.types import as_numbers, infer_field
from converter.errors import SampleError
from converter.process.mapping.results import ReturnedSample
from converter.readers.python.snapshots import ImageFile
from converter.schema.batches import Batch, as_list, is_value
from converter.schema.fields import Field, Schema

_MOST_CORRECTED = 0.25
_TAKES = {"class": ("int", "text"), "int": ("int",), "bool": ("bool",)}


def kept_field(field: Field, stated: Field | None, returned: Sequence[Any]) -> Field | None:
    """The source's field, with its class names and all, if the values still suit it."""
    if stated and stated.to_json() != {"name": field.name, "type": field.type}:
        return None
    values = list(filter(is_value, returned))
    if field.kind.is_picture and any(isinstance(value, str) for value in values):
        return None
    if stated:
        return field
    if field.kind.is_array:
        field = _with_returned_dtype(field, values)
    elif field.type in _TAKES and values:
        # 2.0 fits an int, and the next sample's 2.5 would not.
        if infer_field(field.name, values).type not in _TAKES[field.type]:
            return None
    elif field.type == "float" and field.dtype and not _are_float32(values):
        field = replace(field, dtype=None)
    elif field.type == "json" and any(isinstance(value, (np.ndarray, ImageFile)) for value in values):
        return None
    return field if all(map(is_value, to_cells(field, rounded(field, values)))) else None


def _are_float32(values: list[Any]) -> bool:
    return all(
        isinstance(value, float) and (float(np.float32(value)) == value or value != value) for value in values
    )


def _with_returned_dtype(field: Field, values: list[Any]) -> Field:
    dtypes = {value.dtype for value in values if isinstance(value, np.ndarray) and value.size}
    if not dtypes or _has_coordinates(field):
        return field
    return replace(field, dtype=np.result_type(*dtypes).name)


def _has_coordinates(field: Field) -> bool:
    return bool(field.boxes or field.points) and np.dtype(field.dtype).kind == "f"


def rounded(field: Field, values: list[Any]) -> list[Any]:
    """Arithmetic makes float64 of coordinates, whose further digits mean nothing."""
    if not _has_coordinates(field):
        return values
    arrays = (as_numbers(value) if is_value(value) else None for value in values)
    return [
        value if array is None else array.astype(field.dtype)
        for value, array in zip(values, arrays, strict=True)
    ]


def warnings_of_changes(
    before: Schema,
    after: Schema,
    batch: Batch,
    outcomes: Sequence[list[ReturnedSample]],
    renumbered: list[str],
) -> Iterator[str]:
    """Of labels that have lost their class names."""
    if before.classes and not after.classes:
        yield from (
            f"Field {field.name!r} holds the labels as bare numbers. To keep their class names, return them "
            f"as {before.label.name!r}, or give the classes in schema=."
            for field in after.of_type("int")
            if before.label
            and before.label.type == "class"
            and all(starmap(operator.eq, _old_and_new(batch, outcomes, before.label.name, field.name)))
        )
    for name in renumbered:
        yield (
            f"The function gives {name!r} other numbers, so the source's class names are not stored. To name "
            f"them, return names, or give schema=[converter.Field({name!r}, 'class', classes=[...])]."
        )


def renumbered_fields(before: Schema, batch: Batch, outcomes: Sequence[list[ReturnedSample]]) -> list[str]:
    """The classes whose names no longer hold. A few changed labels are corrections, and keep them."""
    names = []
    for field in (each for each in before.of_type("class") if each.classes):
        pairs = _old_and_new(batch, outcomes, field.name, field.name)
        changed = sum(isinstance(new, int) and is_value(old) and new not in (old, -1) for old, new in pairs)
        if changed > len(pairs) * _MOST_CORRECTED:
            names.append(field.name)
    return names


def _old_and_new(
    batch: Batch, outcomes: Sequence[list[ReturnedSample]], name: str, new_name: str
) -> list[tuple[Any, Any]]:
    cells = as_list(batch.columns[name])
    return [
        (cells[row], made.values.get(new_name))
        for row, outcome in enumerate(outcomes)
        for made in outcome
        if not isinstance(made.values, SampleError)
    ]
