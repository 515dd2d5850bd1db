"""What the operators of `--where` do to columns. As in SQL, whatever is made of a null is unknown."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from converter.errors import SampleError
from converter.schema.numbers import shown

REMEDY = "Correct it, or the expression."
_FAILURES = (TypeError, ValueError, OverflowError)
_EXACT_FLOAT32 = 1 << 24


def has_gaps(column: list[Any]) -> bool:
    return not {type(None), SampleError}.isdisjoint(map(type, column))


def on_columns(function: Callable[..., Any], columns: Sequence[list[Any]]) -> list[Any]:
    """`function` of each row. Nulls and errors pass through, and a failure takes its cell."""
    if not any(map(has_gaps, columns)):
        with suppress(ZeroDivisionError, *_FAILURES):
            return list(map(function, *columns))
    return [_on_row(function, row) for row in zip(*columns, strict=True)]


def _on_row(function: Callable[..., Any], values: tuple[Any, ...]) -> Any:
    for value in values:
        if value is None or type(value) is SampleError:
            return value
    try:
        return function(*values)
    except ZeroDivisionError:
        return None
    except _FAILURES:
        return SampleError(f"it cannot work with {' and '.join(map(shown, values))}", REMEDY)


def settled_by(deciding: bool, columns: Sequence[list[Any]]) -> list[Any]:
    """`or` if `deciding` is true, else `and`. One deciding value outweighs nulls and errors."""
    if not any(map(has_gaps, columns)):
        return list(map(any if deciding else all, zip(*columns, strict=True)))
    return [_settled_row(deciding, row) for row in zip(*columns, strict=True)]


def _settled_row(deciding: bool, values: tuple[Any, ...]) -> Any:
    result: Any = not deciding
    for value in values:
        if type(value) is SampleError:
            result = value
        elif value is None:
            result = result if type(result) is SampleError else None
        elif bool(value) == deciding:
            return deciding
    return result


def are_null(wanted: bool, column: list[Any]) -> list[Any]:
    return [cell if type(cell) is SampleError else (cell is None) == wanted for cell in column]


def known(value: Any) -> Any:
    """Many sources write a null as NaN."""
    return None if value != value else value


def as_number(value: Any) -> Any:
    """A json value may be a text or a list, which `*` would repeat."""
    if not isinstance(value, (int, float)):
        raise TypeError
    return value


def float32_spellings(constants: Sequence[Any]) -> dict[float, float]:
    """A score of 0.7 that was stored as float32 is a little less, and must still pass `>= 0.7`."""
    floats = [each for each in constants if type(each) is float and abs(each) < _EXACT_FLOAT32]
    return {float(np.float32(each)): each for each in floats if float(str(np.float32(each))) == each}


def respelled(spellings: dict[float, float], column: list[Any]) -> list[Any]:
    for stored, meant in spellings.items():
        if stored != meant and stored in column:
            column = [meant if cell == stored else cell for cell in column]
    return column


def part_of(value: Any, place: int | str) -> Any:
    """What a list or a json object has there, or else a null."""
    if isinstance(value, dict):
        return known(value.get(place))
    if not isinstance(value, (list, tuple)):
        raise TypeError
    if isinstance(place, str):
        return [None if item is None else part_of(item, place) for item in value]
    return known(value[place]) if -len(value) <= place < len(value) else None


def _over_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        numbers = [each for each in (values[0] if len(values) == 1 else values) if known(each) is not None]
        return as_number(function(numbers)) if numbers or function is sum else None

    return apply


ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
}
COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "len": len,
    "abs": abs,
    "min": _over_numbers(min),
    "max": _over_numbers(max),
    "sum": _over_numbers(sum),
}
