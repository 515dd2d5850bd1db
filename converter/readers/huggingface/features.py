"""Hugging Face's features and Arrow's types as fields."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from converter.errors import DataError, UsageError
from converter.formats.signatures import has_image_suffix
from converter.limits import MAX_DIMENSIONS, MAX_NESTING
from converter.readers.huggingface import arrays
from converter.readers.python import pictures
from converter.schema import Field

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


def merged_classes(lists: Iterable[Sequence[str] | None]) -> list[str]:
    """The list that holds all the others' names, or else the first followed by what the others add."""
    distinct = list(dict.fromkeys(tuple(names) for names in lists if names))
    longest: Sequence[str] = max(distinct, key=len, default=())
    merged = list(longest)
    if not all(set(names) <= set(merged) for names in distinct):
        merged = list(distinct[0])
        for names in distinct[1:]:
            known = set(merged)
            merged += [name for name in names if name not in known]
    return merged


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


class Probe:
    """The few looks at a column's values that settle what its type leaves open."""

    def __init__(self, first: Callable[[str, int], list[Any]], may_hold: Callable[[str, int], bool]) -> None:
        self.first = first
        """Up to so many of a column's first rows, in Arrow arrays."""
        self.may_hold = may_hold

    def blobs(self, name: str, member: str) -> list[Any]:
        found = [arrays.plain(array) for array in self.first(name, 8)]
        found = [
            arrays.plain(each.field(member)) if pa.types.is_struct(each.type) else each for each in found
        ]
        found = [each for each in found if arrays.is_bytes(each.type) or arrays.is_text(each.type)]
        return [value for each in found for value in arrays.blobs(each) if isinstance(value, (bytes, str))]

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
    types: Mapping[str, Any], features: Features, classes: Mapping[str, list[str]], probe: Probe
) -> tuple[list[Field], list[str]]:
    """A field for each column, and warnings."""
    fields = [
        _field(name, arrays.value_type(kind), features.get(name), classes.get(name), probe)
        for name, kind in types.items()
    ]
    images = [field.name for field in fields if field.type == "image"]
    warnings = []
    if any(not pictures.named_like_mask(name) for name in images):
        for name in filter(pictures.named_like_mask, images):
            found = probe.blobs(name, "bytes")
            if found and all(map(pictures.holds_ids, found)):
                fields[list(types).index(name)] = Field(name, "mask")
            else:
                warnings.append(pictures.mask_warning(name))
    for name in [field.name for field in fields if field.type == "text" and not images]:
        if _holds_paths(name, probe):
            warnings.append(
                f"Column {name!r} names image files, and is stored as text. To store the images, give their "
                "folder as SOURCE and this table with --labels."
            )
    for name in images:
        if (mode := as_features(features.get(name)).get("mode")) not in (None, "RGB"):
            warnings.append(
                f"Column {name!r} asks for the mode {mode!r}, but its files are taken as they are."
            )
    return fields, warnings


def _holds_paths(name: str, probe: Probe) -> bool:
    """Keys look like paths too, as in a table of features."""
    values = [] if name.strip("_") == "key" else probe.blobs(name, "path")
    return bool(values) and all(has_image_suffix(value) and "://" not in value for value in values)


def _field(name: str, kind: Any, feature: Any, classes: list[str] | None, probe: Probe) -> Field:
    declared = kind_of(feature)
    if _is_image_struct(kind) or arrays.is_bytes(kind):
        if declared == "Image" or (_may_be_image(kind, feature) and _holds_images(name, kind, probe)):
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


def _may_be_image(kind: Any, feature: Any) -> bool:
    return kind_of(feature) is None or arrays.is_bytes(kind)


def _holds_images(name: str, kind: Any, probe: Probe) -> bool:
    if found := probe.blobs(name, "bytes"):
        images = sum(map(pictures.is_image_file, found))
        return images >= (1 if pictures.named_like_image(name) else len(found))
    if paths := probe.blobs(name, "path"):
        return any(map(has_image_suffix, paths))
    return _is_image_struct(kind) and pictures.named_like_image(name)


def _list_field(name: str, kind: Any, feature: Any, probe: Probe) -> Field:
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


def renumbering(names: Sequence[str] | None, merged: Sequence[str]) -> list[int] | None:
    """The place in `merged` of each name; None if that changes nothing."""
    if not names or list(names) == list(merged[: len(names)]):
        return None
    places = {name: place for place, name in reversed(list(enumerate(merged)))}
    return [places[name] for name in names]
