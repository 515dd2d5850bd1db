"""Giving boxes that have no labels the field called `labels`, and the other lists with a value for each."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from converter.dataset.fields import cells
from converter.dataset.fields.lists import in_class_order
from converter.dataset.fields.recipe import FieldRecipe
from converter.dataset.fields.specs import Spec
from converter.dataset.notes import Notes
from converter.dataset.part import ViewPart
from converter.errors import SampleError, field_option
from converter.process.boxes import row_count
from converter.readers.base import Source
from converter.readers.wrappers import Wrapper
from converter.schema.batches import Batch, Column, as_list, is_value
from converter.schema.decisions import Decision
from converter.schema.fields import Field, Schema

_NAME = "labels"
_PROBED_SAMPLES = 1000


def with_box_labels(
    recipes: list[FieldRecipe], specs: Sequence[Spec], part: ViewPart, notes: Notes
) -> list[FieldRecipe]:
    by_name = {recipe.field.name: recipe for recipe in recipes}
    boxes = next((recipe for recipe in recipes if recipe.field.boxes in ("xyxy", "xywh")), None)
    spec = next((spec for spec in specs if spec.name == _NAME and spec.kind in (None, "ragged")), None)
    if boxes is None or spec is None or spec.gathered or not _may_be_labels(by_name[_NAME].field):
        return recipes
    if Schema(recipe.field for recipe in recipes).box_labels:
        return recipes
    labels = by_name[_NAME].then_each(cells.as_items)
    others = [recipe for recipe in recipes if recipe.field.name != _NAME and _may_follow(recipe.field)]
    holds, names = part.remember("labels of the boxes", lambda: _probe(boxes, labels, others, part))
    if holds is None:
        return recipes
    if holds == "names":
        labels = _numbered(labels, part)
    else:
        labels = _as_numbers(labels, labels.field.classes or _stated_names(part.reader, spec))
    evidence = "it has as many values as there are boxes"
    notes.decisions.append(
        Decision(
            f"{_NAME!r} has the class of each box", evidence, field_option(f"{_NAME}:json"), obvious=True
        )
    )
    by_name[_NAME] = labels
    for name in (_NAME, *names):
        by_name[name] = by_name[name].with_field(follows=boxes.field.name)
    return list(by_name.values())


def _may_be_labels(field: Field) -> bool:
    is_vector = field.type == "array" and field.classes is None
    return field.type == "text" or is_vector or _may_follow(field)


def _may_follow(field: Field) -> bool:
    is_list = field.type == "json" or (field.type == "ragged" and (field.shape or ())[0] == -1)
    return is_list and not field.follows and not field.boxes


def _side_by_side(recipes: Sequence[FieldRecipe], batch: Batch) -> Column:
    return list(zip(*(as_list(recipe(batch)) for recipe in recipes), strict=True))


def _probe(boxes: FieldRecipe, labels: FieldRecipe, others: list[FieldRecipe], part: ViewPart) -> list[Any]:
    """What the labels hold, or None if they are not the boxes'; and the other per-box fields."""
    recipes = [boxes, labels, *others]
    columns = tuple(dict.fromkeys(column for recipe in recipes for column in recipe.columns))
    together = FieldRecipe(labels.field, columns, partial(_side_by_side, recipes))
    samples = [row for row in itertools.islice(part.values(together), _PROBED_SAMPLES) if row_count(row[0])]
    fitting = [row for row in samples if row_count(row[1]) == len(row[0])]
    # A few that do not fit are bad samples. But a vector of one size may well be the image's own label.
    least = len(samples) if labels.field.type == "array" else len(samples) // 2 + 1
    holds = _kind_of_items([item for row in fitting for item in row[1] if item is not None])
    if len(fitting) < least or holds is None:
        return [None, []]
    counts_vary = len({len(row[0]) for row in fitting}) > 1
    names = []
    for place, recipe in enumerate(others, 2):
        share = sum(row_count(row[place]) == len(row[0]) for row in fitting) / len(fitting)
        is_beside_boxes = recipe.columns == boxes.columns
        if (is_beside_boxes and share > 0.5) or (counts_vary and share == 1):
            names.append(recipe.field.name)
    return [holds, names]


def _kind_of_items(items: list[Any]) -> str | None:
    try:
        names = list(map(cells.class_name, items))
    except SampleError:
        return None
    if not names:
        return None
    return "names" if any(isinstance(item, str) for item in items) else "numbers"


def _as_numbers(labels: FieldRecipe, classes: Sequence[str] | None) -> FieldRecipe:
    had = labels.field.dtype or ""
    dtype = had if had.startswith("int") else "int64"
    return labels.giving(Field(_NAME, "ragged", dtype, (-1,), tuple(classes) if classes else None))


def _numbered(labels: FieldRecipe, part: ViewPart) -> FieldRecipe:
    labels = labels.then_each(cells.class_names, None)

    def scan() -> list[str]:
        lists = (cell for column in part.scan(labels) for cell in filter(is_value, column))
        return in_class_order({name for cell in lists for name in cell})

    classes = part.remember("classes of the boxes", scan)
    numbers = {name: number for number, name in enumerate(classes)}
    return _as_numbers(labels.then_each(cells.class_numbers, numbers), classes)


def _stated_names(reader: Source, spec: Spec) -> list[str] | None:
    """Those of a Hugging Face ClassLabel inside a column."""
    if reader.format not in ("huggingface", "parquet"):
        return None
    from converter.readers.huggingface.features import class_names
    from converter.readers.huggingface.source import ArrowSource

    while isinstance(reader, Wrapper):
        reader = reader.inner
    if not isinstance(reader, ArrowSource):
        return None
    feature = reader.described.json_features.get(spec.columns[0])
    for key in spec.path:
        feature = _item_feature(feature)
        feature = feature.get(key) if isinstance(feature, Mapping) else None
    return class_names(feature)


def _item_feature(feature: Any) -> Any:
    if isinstance(feature, list) and feature:
        return _item_feature(feature[0])
    is_list = isinstance(feature, Mapping) and "_type" in feature and "feature" in feature
    return _item_feature(feature["feature"]) if is_list else feature
