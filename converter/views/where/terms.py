"""The parts of a `--where` expression, each with a type that is known before any sample is read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from converter.class_lists import composed
from converter.errors import SampleError
from converter.schema import Field

Row = Mapping[str, Any]
"""A sample's plain values. An image is its height and width, and what cannot be read is a SampleError."""
Kind = Literal["a number", "text", "true or false", "a class", "a list", "json", "an image", "bytes", "None"]

_KINDS: dict[str, Kind] = {
    "int": "a number",
    "float": "a number",
    "bool": "true or false",
    "text": "text",
    "bytes": "bytes",
    "json": "json",
    "array": "a list",
    "ragged": "a list",
    "image": "an image",
    "mask": "an image",
}


class Term(NamedTuple):
    kind: Kind
    value: Callable[[Row], Any]
    field: Field | None = None
    """Set where its numbers are those of a field: they may have class names."""
    axes: int = 0
    """Of a list."""
    constants: tuple[Any, ...] | None = None
    """What it spells out: one value, or the items of a list."""
    path: tuple[str | int, ...] = ()
    """Of a part of a json field: that field's name, and the keys below it."""

    @property
    def classes(self) -> tuple[str, ...] | None:
        return self.field.classes if self.field else None


def of_field(field: Field) -> Term:
    def value(row: Row) -> Any:
        cell = row[field.name]
        if type(cell) is SampleError:
            raise cell
        return cell

    if field.type == "class":
        return Term("a class" if field.classes else "a number", value, field)
    path = (field.name,) if field.type == "json" else ()
    return Term(_KINDS[field.type], value, field, len(field.shape or ()), path=path)


def of_constant(constant: Any) -> Term:
    kinds: dict[type, Kind] = {bool: "true or false", str: "text", type(None): "None"}
    return Term(kinds.get(type(constant), "a number"), lambda row: constant, constants=(constant,))


def by_name(term: Term) -> Term:
    """The name of a class, or the names in a list of classes, a multi-hot vector or MXNet's boxes."""
    assert term.field
    names = dict(enumerate(map(composed, term.classes or ())))
    is_multi_hot, has_boxes = term.field.type == "array", term.field.boxes == "mxnet"

    def value(row: Row) -> Any:
        numbers = term.value(row)
        if not isinstance(numbers, (list, tuple)):
            return names.get(numbers)
        if is_multi_hot:
            return [names.get(place) for place, share in enumerate(numbers) if share > 0]
        return [names.get(each[0] if has_boxes else each) for each in numbers]

    return Term("text" if term.kind == "a class" else "a list", value)
