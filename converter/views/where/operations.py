"""What the operators of `--where` do to values. As in SQL, whatever is made of a null is unknown."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from converter.errors import SampleError
from converter.prepare.numbers import shown

REMEDY = "Correct it, or the expression."


def on_values(function: Callable[..., Any], *values: Any) -> Any:
    if any(value is None for value in values):
        return None
    try:
        result = function(*values)
    except ZeroDivisionError:
        return None
    except (TypeError, ValueError, OverflowError):
        raise SampleError(
            f"--where cannot be applied to {' and '.join(map(shown, values))}", REMEDY
        ) from None
    return known(result)


def known(value: Any) -> Any:
    """Many sources write a null as NaN."""
    return None if value != value else value


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Any]:
    def calculate(*values: Any) -> Any:
        # A json value may be a text or a list, which `*` would repeat.
        if not all(isinstance(value, (int, float)) for value in values):
            raise TypeError
        return function(*values)

    return calculate


def _comparison(function: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def compare(one: Any, other: Any) -> bool:
        if type(one) is float and type(other) is float and _same_as_float32(one, other):
            return function(0, 0)
        return function(one, other)

    return compare


def _same_as_float32(one: float, other: float) -> bool:
    """A score of 0.7 that was stored as float32 is a little less, and must still pass `>= 0.7`."""
    if not math.isclose(one, other, rel_tol=1e-7) or abs(one) > 1 << 24:
        return False
    narrow = np.float32(one)
    return {one, other} == {float(narrow), float(str(narrow))}


def contains(item: Any, container: Any) -> bool:
    if type(item) is float and isinstance(container, (list, frozenset)):
        return any(COMPARISONS[ast.Eq](item, each) for each in container)
    return item in container


def part_of(value: Any, place: int | str) -> Any:
    """What a list or a json object has there, or else a null."""
    if isinstance(value, dict):
        return value.get(place)
    if not isinstance(value, (list, tuple)):
        raise TypeError
    if isinstance(place, str):
        return [on_values(part_of, item, place) for item in value]
    return value[place] if -len(value) <= place < len(value) else None


def settled_by(deciding: bool, values: Iterable[Any]) -> bool | None:
    """`or` if `deciding` is true, else `and`."""
    result: bool | None = not deciding
    for value in values:
        if value is None:
            result = None
        elif bool(value) == deciding:
            return deciding
    return result


def _over_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        numbers = [each for each in (values[0] if len(values) == 1 else values) if known(each) is not None]
        return function(numbers) if numbers or function is sum else None

    return apply


ARITHMETIC = {
    ast.Add: _arithmetic(operator.add),
    ast.Sub: _arithmetic(operator.sub),
    ast.Mult: _arithmetic(operator.mul),
    ast.Div: _arithmetic(operator.truediv),
    ast.FloorDiv: _arithmetic(operator.floordiv),
    ast.Mod: _arithmetic(operator.mod),
    ast.USub: _arithmetic(operator.neg),
}
COMPARISONS = {
    ast.Eq: _comparison(operator.eq),
    ast.NotEq: _comparison(operator.ne),
    ast.Lt: _comparison(operator.lt),
    ast.LtE: _comparison(operator.le),
    ast.Gt: _comparison(operator.gt),
    ast.GtE: _comparison(operator.ge),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "len": len,
    "abs": abs,
    "min": _over_numbers(min),
    "max": _over_numbers(max),
    "sum": _over_numbers(sum),
}
