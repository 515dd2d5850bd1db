"""YOLO's lines: a class, and then a box, a polygon, or a box with keypoints."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

from converter.readers.annotations.base import Annotated, Parser, Settings, Shape

_OBJECT_LINE = re.compile(r"\s*\d+(\.0*)?([ \t,]+[-+.\deE]+){4,}\s*")
_FARTHEST = 2
"""Coordinates are shares of the image. Real files pass 1 a little."""


def _lines(texts: Sequence[str]) -> list[str]:
    return [line for text in texts for line in text.splitlines() if line.strip() and line.lstrip()[0] != "#"]


def _numbers(line: str) -> list[float]:
    has_decimal_commas = " " in line.strip() and ", " not in line
    return list(map(float, line.replace(",", "." if has_decimal_commas else " ").split()))


def _rows(texts: Sequence[str]) -> list[list[float]]:
    """Those that look like objects."""
    rows = []
    for line in filter(_OBJECT_LINE.fullmatch, _lines(texts)):
        try:
            rows.append(_numbers(line)[1:])
        except ValueError:
            continue
    return [row for row in rows if len(row) >= 4 and all(abs(each) <= _FARTHEST for each in row[:4])]


def _are_objects(texts: Sequence[str]) -> bool:
    rows = _rows(texts)
    return 2 * len(rows) > len(_lines(texts)) and any(each % 1 for row in rows for each in row[:4])


def _are_tracks(texts: Sequence[str]) -> bool:
    """A tracker ends each row with an id.

    With a score before it, those are as many numbers as a triangle's.
    """
    rows = _rows(texts)
    ids = [row for row in rows if len(row) in (5, 6) and row[-1].is_integer()]
    has_ids = any(len(row) == 6 or row[-1] > 1 for row in ids)
    return _are_objects(texts) and has_ids and all(len(row) <= 6 for row in rows) and 2 * len(ids) > len(rows)


def _parse(
    make: Callable[[int, list[float], Settings], Shape], text: str, settings: Settings
) -> list[Annotated]:
    shapes = []
    for number, line in enumerate(text.splitlines(), 1):
        if _lines([line]):
            try:
                label, *numbers = _numbers(line)
                if not label.is_integer() or not 0 <= label < 1 << 24:
                    raise ValueError(f"{label:g} is not the number of a class")
                shapes.append(make(int(label), numbers, settings))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
    return [Annotated(shapes=shapes)]


def _box(label: int, numbers: list[float]) -> Shape:
    _check_shares(numbers)
    x, y, width, height = numbers
    return Shape(label, [x - width / 2, y - height / 2, x + width / 2, y + height / 2])


def _check_shares(numbers: list[float]) -> None:
    if not all(abs(each) <= _FARTHEST for each in numbers):
        raise ValueError("its coordinates are not shares of the image's size, as YOLO's are")


def _shape(label: int, numbers: list[float], settings: Settings) -> Shape:
    if points := settings.keypoint_shape:
        if len(numbers) != 4 + math.prod(points):
            raise ValueError(f"it has {len(numbers)} numbers, and kpt_shape asks for {4 + math.prod(points)}")
        shape = _box(label, numbers[:4])
        shape.keypoints = [numbers[at : at + points[1]] for at in range(4, len(numbers), points[1])]
        return shape
    if len(numbers) in (4, 5):
        shape = _box(label, numbers[:4])
        shape.extras = {"score": numbers[4]} if numbers[4:] else {}
        return shape
    if len(numbers) < 4 or len(numbers) % 2 or _has_visibilities(numbers):
        raise ValueError("it is neither a box nor a polygon. Keypoints need kpt_shape in data.yaml")
    _check_shares(numbers)
    return Shape.polygon(label, numbers, corners=numbers if len(numbers) == 8 else None)


def _track(label: int, numbers: list[float], _: Settings) -> Shape:
    if not 4 <= len(numbers) <= 6:
        raise ValueError("it is not a box with a score and a track's id, as the other lines are")
    shape, rest = _box(label, numbers[:4]), numbers[4:]
    # An object that is not tracked yet has no id.
    track = int(rest.pop()) if rest and rest[-1].is_integer() else -1
    shape.extras = ({"score": rest[0]} if rest else {}) | {"track_id": track}
    return shape


def _has_visibilities(numbers: list[float]) -> bool:
    """A box and an even number of keypoints are as many numbers as a polygon has."""
    thirds = set(numbers[6::3])
    return len(numbers) % 3 == 1 and 2 in thirds and thirds <= {0, 1, 2}


PARSER = Parser("yolo", _are_objects, partial(_parse, _shape), is_relative=True)
TRACKS = Parser("yolo", _are_tracks, partial(_parse, _track), is_relative=True)
