"""Hugging Face's features and Arrow's types as fields."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from converter.errors import DataError, UsageError
from converter.readers.huggingface import arrays
from converter.schema.fields import Field
from converter.schema.limits import MAX_DIMENSIONS, MAX_NESTING

Features = dict[str, Any]
"""In the JSON form that `datasets` stores."""


def stored_features(schema: Any) -> Features:
    """The features in an Arrow schema's metadata."""
    try:
        return as_features(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError):
        return {}
    except (ValueError, RecursionError) as error:
        raise ValueError("its features are not valid JSON") from error


def features_json(features: Any) -> Features:
    return as_features(json.loads(json.dumps(features.to_dict(), default=str))) if features else {}


def as_features(value: Any) -> Features:
    return value if isinstance(value, dict) else {}


def kind_of(feature: Any) -> Any:
    return feature.get("_type") if isinstance(feature, dict) else None


def class_names(feature: Any) -> list[str] | None:
    """Of a ClassLabel, or of a list of them."""
    while (isinstance(feature, dict) and "feature" in feature) or (isinstance(feature, list) and feature):
        feature = feature["feature"] if isinstance(feature, dict) else feature[0]
    names = feature.get("names") if kind_of(feature) == "ClassLabel" else None
    return list(map(str, names)) if isinstance(names, list) and names else None


def check_nesting(name: str, kind: Any) -> None:
    level = [kind]
    for _ in range(MAX_NESTING + 1):
        level = [arrays.value_type(each) for each in level]
        level = [each.field(index).type for each in level for index in range(each.num_fields)]
    if level:
        raise DataError(f"Column {name!r} is nested more than {MAX_NESTING} deep, which is the limit.")


def _is_image_struct(kind: Any) -> bool:
    if not pa.types.is_struct(kind) or sorted(field.name for field in kind) != ["bytes", "path"]:
        return False
    data = arrays.value_type(kind.field("bytes").type)
    return arrays.is_bytes(data) or pa.types.is_null(data)


class ColumnProbe:
    """The few looks at a column's values that settle what its type leaves open."""

    def __init__(self, first: Callable[[str, int], list[Any]], may_hold: Callable[[str, int], bool]) -> None:
        self.first = first
        """Up to so many of a column's first rows, in Arrow arrays."""
        self.may_hold = may_hold

    def shape(self, name: str) -> tuple[int, ...] | None:
        """The one shape that all of a column's lists have."""
        shapes = set()
        for array in map(arrays.plain, self.first(name, 1024)):
            filled = array.drop_null() if array.null_count else array
            if len(filled):
                block = arrays.block(filled)
                shapes.add(None if block is None or not block.size else block.shape[1:])
        shape = shapes.pop() if len(shapes) == 1 else None
        return shape if shape and self.may_hold(name, math.prod(shape)) else None


def map_columns(
    types: Mapping[str, Any], features: Features, classes: Mapping[str, list[str]], probe: ColumnProbe
) -> tuple[list[Field], list[str]]:
    """A field for each column, and warnings."""
    fields = [
        _field(name, arrays.value_type(kind), features.get(name), classes.get(name), probe)
        for name, kind in types.items()
    ]
    modes = {field.name: as_features(features.get(field.name)).get("mode") for field in fields}
    return fields, [
        f"Column {field.name!r} asks for the mode {mode!r}, but its files are taken as they are."
        for field in fields
        if field.type == "image" and (mode := modes[field.name]) not in (None, "RGB")
    ]


def holds_unknown_files(kind: Any, feature: Any) -> bool:
    """Whether a column holds bytes, or bytes with a path, that no feature describes."""
    kind, declared = arrays.value_type(kind), kind_of(feature)
    return (arrays.is_bytes(kind) and declared != "Image") or (_is_image_struct(kind) and declared is None)


def _field(name: str, kind: Any, feature: Any, classes: list[str] | None, probe: ColumnProbe) -> Field:
    declared = kind_of(feature)
    if _is_image_struct(kind) or arrays.is_bytes(kind):
        if declared == "Image":
            return Field(name, "image")
        return Field(name, "bytes" if arrays.is_bytes(kind) else "json")
    if arrays.is_text(kind):
        return Field(name, "image" if declared == "Image" else "json" if declared == "Json" else "text")
    if pa.types.is_integer(kind):
        return Field(name, "class", classes=tuple(classes)) if classes else Field(name, "int")
    if pa.types.is_floating(kind):
        return Field(name, "float")
    if pa.types.is_boolean(kind):
        return Field(name, "bool")
    # A list of class ids is a set of labels, even where each sample happens to have as many.
    return Field(name, "json", classes=tuple(classes)) if classes else _list_field(name, kind, feature, probe)


def _list_field(name: str, kind: Any, feature: Any, probe: ColumnProbe) -> Field:
    axes, items = arrays.list_axes(kind)
    dtype = arrays.number_dtype(items)
    if not dtype or not 0 < len(axes) <= MAX_DIMENSIONS:
        return Field(name, "json")
    declared = as_features(feature).get("shape") if str(kind_of(feature)).startswith("Array") else None
    try:
        if isinstance(declared, (list, tuple)) and len(declared) == len(axes):
            shape = tuple(-1 if side is None else side for side in declared)
            return Field(name, "ragged" if -1 in shape else "array", dtype, shape)
        found = tuple(axes) if min(axes) > 0 else probe.shape(name)
        return Field(name, "array", dtype, found) if found else Field(name, "json")
    except (UsageError, TypeError, ValueError):
        return Field(name, "json")
