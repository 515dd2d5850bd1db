"""Giving a field another type: the `:TYPE` of `--field`."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, cast

import numpy as np

from converter.dataset.fields import cells
from converter.dataset.fields.recipe import FieldRecipe
from converter.dataset.part import ViewPart
from converter.errors import DataError, SampleError, UsageError
from converter.process.values import is_image
from converter.schema.fields import BOX_LAYOUTS, SCALAR_DTYPES, Field
from converter.schema.numbers import to_array

_PICTURES = ("image", "mask", "bytes")
_ARRAYS = ("array", "ragged")
_PROBED_VALUES = 1000
_PROBED_IMAGES = 16


def retype(recipe: FieldRecipe, kind: str | None, dtype: str | None, part: ViewPart) -> FieldRecipe:
    had = recipe.field.type
    if dtype and kind not in (None, *_ARRAYS, *BOX_LAYOUTS):
        if kind not in ("int", "float"):
            raise UsageError(
                f"Field {recipe.field.name!r} cannot be both {kind} and {dtype}. Give one of them."
            )
        kind = None
    if kind in ("int", "float") and had in _ARRAYS and recipe.field.shape != (1,):
        kind, dtype = None, "int64" if kind == "int" else "float64"
        if recipe.field.follows and not recipe.field.boxes:
            recipe = recipe.with_field(classes=None)
    if kind is None and dtype is not None:
        kind = _kind_for(recipe, dtype, part)
    if kind is None or (kind == had and dtype is None and kind != "float"):
        return recipe
    if kind in ("class", "multihot"):
        result = _to_classes(recipe, kind, part)
    elif kind in (*_ARRAYS, *BOX_LAYOUTS):
        result = _to_arrays(recipe, kind, dtype, part)
    elif kind in SCALAR_DTYPES:
        result = _to_number(recipe, Field(recipe.field.name, kind, dtype if kind == "float" else None))
    else:
        result = _to_other(recipe, Field(recipe.field.name, kind))
    if result is None:
        hint = " For a table of file names, give the images' folder with --labels." if kind == "image" else ""
        raise UsageError(f"Field {recipe.field.name!r} is of type {had}, which cannot become {kind}.{hint}")
    return result


def _kind_for(recipe: FieldRecipe, dtype: str, part: ViewPart) -> str:
    """The type that a bare dtype stands for: a cast keeps the field's form."""
    had = recipe.field.type
    if had in _ARRAYS:
        return had
    if had in _PICTURES or (had in ("json", "text") and _holds_lists(recipe, part)):
        return "array"
    return {"b": "bool", "i": "int", "u": "int", "f": "float"}.get(np.dtype(dtype).kind, "array")


def _holds_lists(recipe: FieldRecipe, part: ViewPart) -> bool:
    def is_list(cell: Any) -> bool:
        if isinstance(cell, str):
            return cell.strip().startswith("[") and cell.strip().endswith("]")
        return isinstance(cell, (list, tuple, np.ndarray))

    return part.remember(
        f"lists in {recipe.field.name}", lambda: any(map(is_list, itertools.islice(part.values(recipe), 100)))
    )


def _to_classes(recipe: FieldRecipe, kind: str, part: ViewPart) -> FieldRecipe | None:
    had = recipe.field
    if had.type == "array" and had.classes is not None:
        return recipe
    if had.type in _PICTURES:
        return None
    label = Field(had.name, "class")
    if had.classes is not None:
        numbers = {name: number for number, name in enumerate(had.classes)}
        hot = recipe.then_each(cells.class_texts, had).then_each(cells.multi_hot, numbers, len(had.classes))
        return hot.giving(Field(had.name, "array", "float32", (len(had.classes),), had.classes))
    if kind == "multihot" and had.type == "text":
        return replace(recipe, field=label, unlisted="joined")
    if kind == "class" and had.shape == (1,):
        return replace(recipe.then_each(cells.reshaped, ()), field=label, unlisted="numbers")
    if (
        kind == "multihot"
        or had.type in _ARRAYS
        or (had.type in ("json", "text") and _holds_lists(recipe, part))
    ):
        return replace(recipe, field=label, unlisted="lists")
    return replace(recipe, field=label, unlisted="numbers" if had.type in ("int", "float") else "names")


def _to_number(recipe: FieldRecipe, field: Field) -> FieldRecipe | None:
    had = recipe.field
    if field.dtype == "float64":
        field = replace(field, dtype=None)
    if had.kind.is_text:
        return recipe.then_each(cells.parsed, field).giving(field)
    if had.type in _ARRAYS:
        return recipe.then_each(cells.reshaped, ()).giving(field)
    return recipe.giving(field) if had.kind.scalar else None


def _to_other(recipe: FieldRecipe, field: Field) -> FieldRecipe | None:
    had = recipe.field
    if field.kind.is_picture:
        if had.type == "json" and field.type == "mask":
            recipe = recipe.then_each(cells.as_array, "int64")
        return recipe.giving(field) if had.type in _PICTURES + _ARRAYS or recipe.steps else None
    if field.type == "bytes":
        return recipe.giving(field) if had.type in (*_PICTURES, "text") or had.dtype == "uint8" else None
    if field.type not in ("text", "json"):
        # Any other type judges the values itself.
        return (recipe.then_each(cells.parsed, field) if had.type == "text" else recipe).giving(field)
    if had.type in _PICTURES:
        return recipe.giving(field) if (had.type, field.type) == ("bytes", "text") else None
    if field.type == "json":
        return (recipe.then_each(cells.parsed, field) if had.type == "text" else recipe).giving(field)
    if had.type == "class":
        return recipe.then_each(cells.class_text, had).giving(field)
    return recipe.then_each(cells.as_text).giving(field)


def _to_arrays(recipe: FieldRecipe, kind: str, dtype: str | None, part: ViewPart) -> FieldRecipe | None:
    had = recipe.field
    if had.type == "json" and kind in BOX_LAYOUTS:
        recipe = recipe.then_each(cells.by_named_sides, kind)
    if had.kind.scalar:
        recipe = recipe.then_each(cells.reshaped, (1,))
        had = Field(had.name, "array", had.dtype or had.kind.scalar, (1,))
    elif had.type != "array" and (had.type != "ragged" or kind == "array"):
        if had.type == "text":
            recipe = recipe.then_each(cells.parsed, Field(had.name, "json"))
        found, shape = part.remember(f"shape of {had.name}", lambda: _probe(recipe, part))
        if kind == "ragged":
            # The first samples cannot show that a side never varies, except for an image's channels.
            shape = [-1, -1, *shape[2:]] if had.type in _PICTURES else [-1] * len(shape)
        had = Field(had.name, "ragged", had.dtype or found, tuple(shape))
    shape = list(had.shape or ())
    if kind in BOX_LAYOUTS:
        return None if recipe.field.type in _PICTURES else _to_boxes(recipe, had, kind, dtype)
    if kind == "array":
        if -1 in shape:
            raise UsageError(
                f"The values of {had.name!r} differ in shape. Give it the type ragged, not array."
            )
        return recipe.giving(replace(had, type="array", dtype=dtype or had.dtype))
    if had.type == "array":
        had = Field(had.name, "ragged", had.dtype, (-1, *shape[1:]))
    return recipe.giving(replace(had, dtype=dtype or had.dtype))


def _to_boxes(recipe: FieldRecipe, had: Field, layout: str, dtype: str | None) -> FieldRecipe:
    shape = had.shape or ()
    width = 4 if shape[-1] == -1 else shape[-1]
    if had.boxes == "mxnet":
        raise UsageError(f"{had.name!r} holds MXNet's boxes, which are in 0..1 and cannot become {layout}.")
    if len(shape) > 2 or width < 4:
        raise UsageError(f"{had} cannot be boxes: each box is a row of at least 4 numbers.")
    # Boxes are scaled with their image, so whole numbers will not do.
    dtype = dtype or ("float64" if recipe.field.dtype == "float64" else "float32")
    turn = 0 if had.boxes in (None, layout) else 1 if layout == "xyxy" else -1
    field = Field(had.name, "ragged", dtype, (-1, width), boxes=cast(Any, layout), follows=had.follows)
    return recipe.then_each(cells.as_boxes, dtype, width, turn).giving(field)


def _probe(recipe: FieldRecipe, part: ViewPart) -> list[Any]:
    """The dtype and the shape of the first values, with -1 on each axis that varies among them."""
    forms: list[tuple[np.dtype[Any], tuple[int, ...]]] = []
    empty, cause = False, "none has a value"
    most = _PROBED_IMAGES if recipe.field.type in _PICTURES else _PROBED_VALUES
    for cell in itertools.islice(part.values(recipe), most):
        try:
            array = _numbers_of(cell)
        except SampleError as error:
            cause = error.cause
            continue
        empty |= not array.size
        forms += [(array.dtype, array.shape or (1,))] if array.size else []
    if not forms:
        raise DataError(
            f"The first samples of {part.name} do not show the shape of {recipe.field.name!r}: {cause}. "
            "Store it as json or bytes."
        )
    if len({len(shape) for _, shape in forms}) > 1:
        raise DataError(
            f"The values of {recipe.field.name!r} in {part.name} differ in their number of axes, as grey and "
            "colour images do. Store them as image, json or bytes."
        )
    shape = [
        sides[0] if len(set(sides)) == 1 else -1 for sides in zip(*(each for _, each in forms), strict=True)
    ]
    return [np.result_type(*{dtype for dtype, _ in forms}).name, [-1, *shape[1:]] if empty else shape]


def _numbers_of(cell: Any) -> Any:
    if is_image(cell):
        from converter.process.images import decode_exact

        return decode_exact(cell)
    floats = to_array(cell, np.dtype(np.float64))[0]
    natural = np.asarray(cell)
    return natural if natural.dtype.kind in "biuf" else floats
