"""Which fields a view has: `--field`, `--no-labels`, `--constant` and `--source-field`."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter.dataset.fields import cells
from converter.dataset.fields.box_labels import with_box_labels
from converter.dataset.fields.following import still_following
from converter.dataset.fields.recipe import FieldRecipe
from converter.dataset.fields.retype import retype
from converter.dataset.fields.specs import Spec, parse_spec
from converter.dataset.notes import Notes
from converter.dataset.part import ViewPart
from converter.dataset.selection.labels import is_called_label
from converter.errors import SampleError, UsageError, quote_names
from converter.options import Options
from converter.process.values import coerce
from converter.schema.batches import Batch, as_list
from converter.schema.fields import Field, Schema

# No leading zeros, so that an id such as 007 stays text.
_WHOLE = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"-?((0|[1-9][0-9]*)?\.[0-9]+([eE][+-]?[0-9]+)?|[1-9][eE][+-][0-9]+)")


def choose_fields(parts: Sequence[ViewPart], options: Options, notes: Notes) -> list[list[FieldRecipe]]:
    """The recipes of each SOURCE. Class lists are settled afterwards, over all of them."""
    added = _constants(parts, options, notes)
    return [_recipes(part, extra, options, notes) for part, extra in zip(parts, added, strict=True)]


def _label_names(schema: Schema) -> set[str]:
    """The fields that `--no-labels` drops."""
    return {
        field.name
        for field in schema
        if field is schema.label
        or field.type == "class"
        or (field.classes is not None and field.type != "mask")
        or is_called_label(field)
    }


def _recipes(part: ViewPart, added: list[FieldRecipe], options: Options, notes: Notes) -> list[FieldRecipe]:
    schema = part.source.schema
    dropped = _label_names(schema) if options.no_labels else set()
    columns = {field.name: FieldRecipe.copy_of(field) for field in schema if field.name not in dropped}
    columns |= {recipe.field.name: recipe for recipe in added if recipe.field.name not in columns}
    fields = {name: recipe.field for name, recipe in columns.items()}
    source = f"the split {part.split!r} of {part.name}" if part.split else part.name
    source += " without its labels" * options.no_labels
    specs = [parse_spec(text, fields, source) for text in options.fields]
    specs = _spelled_out(specs) if specs else [Spec(name, (name,)) for name in columns]
    recipes = [_recipe(spec, columns, part) for spec in specs]
    used = [columns[column] for spec in specs for column in spec.columns]
    recipes += [recipe for recipe in added if not any(recipe is each for each in used)]
    if not recipes:
        raise UsageError(f"{part.name} has nothing but labels. Leave out --no-labels.")
    images = [field.name for field in schema.of_type("image")]
    if images and not any(column in images for recipe in recipes for column in recipe.columns):
        notes.warnings.append(
            f"The images of {part.name} are left out, because only what --field names is kept. "
            "To keep the other fields too, put --field '*' first."
        )
    recipes = still_following(schema, recipes)
    if options.fields and notes.finds_box_labels:
        return with_box_labels(recipes, specs, part, notes)
    return recipes


def _spelled_out(specs: list[Spec]) -> list[Spec]:
    """A bare pattern stands for those of its columns that no other `--field` takes whole or replaces."""
    named = [spec for spec in specs if spec.name is not None]
    taken = {column for spec in named if not (spec.path or spec.paths) for column in spec.columns}
    taken.update(spec.name for spec in named if spec.name)
    result = []
    for spec in specs:
        if spec.name is not None:
            result.append(spec)
            continue
        free = [column for column in spec.columns if column not in taken]
        result += [Spec(column, (column,), kind=spec.kind, dtype=spec.dtype) for column in free]
        taken.update(free)
    return result


def _recipe(spec: Spec, columns: Mapping[str, FieldRecipe], part: ViewPart) -> FieldRecipe:
    assert spec.name is not None
    if spec.paths:
        parts = [
            columns[column].then_each(cells.at_path, path)
            for column, path in zip(spec.columns, spec.paths, strict=True)
        ]
        recipe = _gathered_lists(spec.name, parts)
    elif spec.gathered:
        recipe = _gathered(spec.name, [columns[column] for column in spec.columns], spec)
    else:
        recipe = columns[spec.columns[0]].with_field(name=spec.name)
    if spec.path:
        whole, recipe = recipe, recipe.then_each(cells.at_path, spec.path).giving(Field(spec.name, "json"))
        if complaint := part.remember(f"path of {spec.name}", lambda: _missing_path(whole, spec.path, part)):
            raise UsageError(f"The column {quote_names(spec.columns)} of {part.name} {complaint}.")
    return retype(recipe, spec.kind, spec.dtype, part)


def _missing_path(whole: FieldRecipe, path: Sequence[str], part: ViewPart) -> str | None:
    """A misspelt key would otherwise give a column of nulls."""

    def holds_value(found: Any) -> bool:
        return any(map(holds_value, found)) if isinstance(found, list) else found is not None

    keys: dict[str, None] = {}
    for cell in itertools.islice(part.values(whole), 10_000):
        try:
            if holds_value(cells.at_path(path, cell)):
                return None
            parent = cells.at_path(path[:-1], cell)
        except SampleError:
            continue
        for item in parent if isinstance(parent, list) else [parent]:
            keys |= dict.fromkeys(map(str, item)) if isinstance(item, dict) else {}
    if path[-1] in keys:
        return None
    return f"has nothing at {quote_names(['.'.join(path)])}. " + (
        f"It has {quote_names(keys, most=30)}" if keys else "Check the path"
    )


def _gathered_lists(name: str, sources: list[FieldRecipe]) -> FieldRecipe:
    needed = tuple(dict.fromkeys(column for source in sources for column in source.columns))
    field = Field(name, "ragged", "float32", (-1, len(sources)))
    return FieldRecipe(field, needed, partial(cells.gather_lists, sources))


def _gathered(name: str, sources: list[FieldRecipe], spec: Spec) -> FieldRecipe:
    makers = {}
    needed = tuple(column for source in sources for column in source.columns)
    if all(source.field.type == "ragged" and source.field.shape == (-1,) for source in sources):
        return _gathered_lists(name, sources)
    for source in sources:
        field = source.field
        if not (field.kind.scalar or field.kind.is_text):
            raise UsageError(
                f"Only numbers can be gathered into {name!r}, and {quote_names([str(field)])} is none."
            )
        textual = field.kind.is_text
        makers[field.name] = source.then_each(cells.parsed, Field(field.name, "float")) if textual else source
    guard = spec.dtype is None and spec.kind in (None, "array", "ragged")
    field = Field(name, "array", "float32", (len(makers),), classes=tuple(makers))
    return FieldRecipe(field, needed, partial(cells.gather, makers, guard))


def _constants(parts: Sequence[ViewPart], options: Options, notes: Notes) -> list[list[FieldRecipe]]:
    given: dict[str, list[str]] = {}
    for item in options.constants:
        name, equals, text = item.partition("=")
        if not name.strip() or not equals:
            raise UsageError(f"--constant {quote_names([item])} is not NAME=VALUE. Write it as in task=0.")
        given.setdefault(name.strip(), []).append(text)
    added: list[list[FieldRecipe]] = [[] for _ in parts]
    for name, texts in given.items():
        having = [part for part in parts if name in part.source.schema]
        lacking = [part for part in parts if part not in having]
        if not lacking and not options.fields:
            raise UsageError(
                f"--constant adds {name!r}, which is a field already. Leave that out with --field."
            )
        if not lacking:
            having, lacking = [], having
        if len(texts) not in (1, len(lacking)):
            raise UsageError(
                f"--constant gives {name!r} {len(texts)} values, for {len(lacking)} SOURCEs that lack it. "
                "Give it once, or once for each of them in their order."
            )
        if having:
            own = quote_names(part.name for part in having)
            notes.warnings.append(
                f"--constant {name} is not applied to {own}, where the field has its own values."
            )
        like = having[0].source.schema[name] if having else _field_by_look(name, texts)
        for part, text in zip(lacking, itertools.cycle(texts)):
            schema = part.source.schema
            is_per_box = like.type == "ragged" and like.follows in schema and schema[like.follows or ""].boxes
            added[part.position].append((_constant_per_box if is_per_box else _constant)(like, text))
    for part in parts if options.source_field is not None else ():
        field = Field(options.source_field or "", "int")
        if field.name in part.source.schema and not options.fields:
            raise UsageError(f"--source-field adds {field.name!r}, which is a field already. Rename one.")
        added[part.position].append(_constant(field, str(part.position)))
    return added


def _field_by_look(name: str, texts: list[str]) -> Field:
    if all(map(_WHOLE.fullmatch, texts)):
        return Field(name, "int")
    if all(_WHOLE.fullmatch(text) or _DECIMAL.fullmatch(text) for text in texts):
        return Field(name, "float")
    if all(text.lower() in ("true", "false") for text in texts):
        return Field(name, "bool")
    try:
        values = [json.loads(text) for text in texts]
    except (ValueError, RecursionError):
        return Field(name, "text")
    if not all(isinstance(value, (list, dict)) for value in values):
        return Field(name, "text")
    try:
        array = np.array(values)
    except ValueError:
        return Field(name, "json")
    numeric = array.dtype.kind in "bif" and array.size
    return Field(name, "array", array.dtype.name, array.shape[1:]) if numeric else Field(name, "json")


def _constant_per_box(field: Field, text: str) -> FieldRecipe:
    """The one number fills each box's value."""
    number = _constant(Field(field.name, "float" if "float" in (field.dtype or "") else "int"), text)
    value = number(Batch([""], {}))[0]
    return FieldRecipe(field, (field.follows or "",)).then_each(cells.for_each_box, field, value)


def _constant(field: Field, text: str) -> FieldRecipe:
    if field.type == "class" and text not in (field.classes or ()) and not _WHOLE.fullmatch(text):
        field = Field(field.name, "class", classes=(text,))
    try:
        if field.kind.is_picture:
            raise SampleError("an image cannot be a constant")
        value = field.kind.parse(text)
        exact = coerce(field, [value])
        if exact.errors:
            raise exact.errors[0]
    except SampleError as error:
        raise UsageError(
            f"--constant {quote_names([f'{field.name}={text}'])} does not suit {field}: {error.cause}."
        ) from None
    return FieldRecipe(
        field, (), partial(cells.constant, value if field.type == "json" else as_list(exact.column)[0])
    )
