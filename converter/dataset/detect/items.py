"""Names for the items of tuples, by what each is."""

from collections.abc import Sequence
from typing import Any

from converter.dataset.columns.pictures import is_picture
from converter.dataset.columns.types import infer_field
from converter.dataset.detect import masks
from converter.errors import UsageError

_NAME_OF_TYPE = {"image": "image", "text": "text", "bytes": "data", "json": "target"}


def name_items(columns: Sequence[Sequence[Any]], stated: Sequence[str]) -> list[str]:
    """`columns` has some values of each item, and `stated` the names in the user's schema."""
    if len(stated) == len(columns):
        return list(stated)
    names: list[str] = []
    for values in columns:
        name = stem = _name(values, names)
        while name in names:
            name = f"{stem}_{int(name.partition('_')[2] or 1) + 1}"
        names.append(name)
    if not set(stated) <= set(names):
        raise UsageError(
            f"The schema has {len(stated)} fields, and the samples have {len(columns)} items. Give a field "
            f"for each item, or use the names that they get otherwise: {', '.join(names)}."
        )
    return names


def _name(values: Sequence[Any], earlier: list[str]) -> str:
    if not values:
        return "label" if earlier else "image"
    if "image" in earlier and masks.judge("target", values, may_have_colours=False).is_mask:
        return "mask"
    if any(is_picture(value, expected=not earlier) for value in values):
        return "image"
    field = infer_field("item", values)
    if field.type in _NAME_OF_TYPE:
        return _NAME_OF_TYPE[field.type]
    if earlier:
        return "label" if len(field.shape or ()) <= 1 else "target"
    if field.shape and len(field.shape) == 3 and {field.shape[0], field.shape[2]} & {1, 3, 4}:
        return "image"
    return "data" if field.shape else "value"
