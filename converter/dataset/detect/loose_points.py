"""Numbers that look like keypoints, in fields whose type does not say so."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.dataset.detect.box_columns import point_columns
from converter.schema.batches import Batch, as_list
from converter.schema.fields import Field

_POINTS_NAME = re.compile(r"(.*[ ._])?(key_?points|landmarks)(_2d)?", re.IGNORECASE)
_DEEPEST = 6


class LoosePoints(NamedTuple):
    field: Field
    path: str
    are_shares: bool
    """Whether they are shares of the image's size, and not pixels."""


def may_hold_points(fields: Sequence[Field]) -> list[Field]:
    plain = [field for field in fields if not (field.boxes or field.points)]
    columns = point_columns(plain)
    return [
        field
        for field in plain
        if field.type == "json"
        or field.name in columns
        or (field.type in ("array", "ragged") and _POINTS_NAME.fullmatch(field.name))
    ]


def loose_points(fields: Sequence[Field], samples: Batch) -> Iterator[LoosePoints]:
    """`fields` are those that `may_hold_points`."""
    for field in fields:
        cells = as_list(samples.columns[field.name])
        for path, values in _named(field.name, cells) if field.type == "json" else [(field.name, cells)]:
            numbers = np.fromiter(_numbers(values), float)
            # A direction or an acceleration also has an x and a y, and is as often negative as not.
            if numbers.any() and 4 * np.count_nonzero((numbers < 0) & (numbers != -1)) < len(numbers):
                yield LoosePoints(field, path, bool(numbers.max() < 2))


def _named(path: str, cells: list[Any], depth: int = _DEEPEST) -> Iterator[tuple[str, list[Any]]]:
    """The parts of JSON values that are named like keypoints, each with its path."""
    if _POINTS_NAME.fullmatch(path):
        yield path, cells
        return
    by_key: dict[str, list[Any]] = {}
    for item in (item for cell in cells for item in (cell if isinstance(cell, (list, tuple)) else [cell])):
        for key, value in item.items() if isinstance(item, Mapping) else ():
            by_key.setdefault(str(key), []).append(value)
    for key, values in by_key.items() if depth else ():
        yield from _named(f"{path}.{key}", values, depth - 1)


def _numbers(value: Any, depth: int = _DEEPEST) -> Iterator[float]:
    value = value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value
    if isinstance(value, (int, float)) and abs(value) < 1e9:
        yield value
    elif isinstance(value, (list, tuple, Mapping)) and depth:
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _numbers(item, depth - 1)
