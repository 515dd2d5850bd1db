"""The parts of a `--where` expression, each with a type that is known before any sample is read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from converter.dataset.selection.where import operations
from converter.schema.class_lists import composed
from converter.schema.fields import Field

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


class ValueTable(NamedTuple):
    """Plain values. An image is its height and width, and what cannot be read is a SampleError."""

    length: int
    columns: Mapping[str, list[Any]]


class Term(NamedTuple):
    """One part of an expression, with its type."""

    kind: Kind
    values: Callable[[ValueTable], list[Any]]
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
    kind = (
        ("a class" if field.classes else "a number")
        if field.type == "class"
        else _KINDS.get(field.type, "bytes")
    )
    path = (field.name,) if field.type == "json" else ()
    return Term(kind, lambda table: table.columns[field.name], field, len(field.shape or ()), path=path)


def of_constant(constant: Any) -> Term:
    kinds: dict[type, Kind] = {bool: "true or false", str: "text", type(None): "None"}
    kind = kinds.get(type(constant), "a number")
    return Term(kind, lambda table: [constant] * table.length, constants=(constant,))


def of_list(constants: Sequence[Any]) -> Term:
    items = frozenset(constants)
    return Term("a list", lambda table: [items] * table.length, constants=tuple(constants))


def applied(kind: Kind, function: Callable[..., Any], *terms: Term) -> Term:
    return Term(kind, lambda table: operations.on_columns(function, [each.values(table) for each in terms]))


def joined(is_or: bool, conditions: Sequence[Term]) -> Term:
    def values(table: ValueTable) -> list[Any]:
        return operations.settled_by(is_or, [each.values(table) for each in conditions])

    return conditions[0] if len(conditions) == 1 else Term("true or false", values)


def null_test(wanted: bool, term: Term) -> Term:
    term = by_name(term) if term.kind == "a class" else term
    return Term("true or false", lambda table: operations.are_null(wanted, term.values(table)))


def beside_constants(term: Term, other: Term) -> Term:
    """With the float32 forms of the other's numbers taken for those numbers."""
    spellings = operations.float32_spellings(other.constants or ())
    return term._replace(values=lambda table: operations.respelled(spellings, term.values(table)))


def with_composed_names(term: Term) -> Term:
    """Constants as `by_name` spells them."""
    if term.constants is None:
        return term
    constants = [composed(each) if isinstance(each, str) else each for each in term.constants]
    return of_list(constants) if term.kind == "a list" else of_constant(constants[0])


def by_name(term: Term) -> Term:
    """The name of a class, or the names in a list of classes, a multi-hot vector or MXNet's boxes."""
    assert term.field
    names = dict(enumerate(map(composed, term.classes or ())))
    if term.kind == "a class":
        return applied("text", names.get, term)
    is_multi_hot, has_boxes = term.field.type == "array", term.field.boxes == "mxnet"

    def names_in(numbers: Any) -> list[str | None]:
        if is_multi_hot:
            return [names.get(place) for place, share in enumerate(numbers) if share > 0]
        return [names.get(each[0] if has_boxes else each) for each in numbers]

    return applied("a list", names_in, term)
