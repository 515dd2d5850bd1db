"""What a parser of annotations is, and what it gives."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.etree import ElementTree

from converter.schema.class_lists import composed

MALFORMED = (ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError, RecursionError)
"""What a parser may raise on a faulty file. The caller names the file."""


@dataclass
class Shape:
    """One object. Its points are x and y by turns."""

    label: str | int
    box: Sequence[float]
    """Left, top, right and bottom."""
    outline: Any = None
    """Polygons or run lengths, as COCO has them."""
    corners: Sequence[float] | None = None
    """The four of a rotated box."""
    keypoints: Sequence[Sequence[float]] | None = None
    extras: dict[str, int | float] = field(default_factory=dict)

    @classmethod
    def around(cls, label: str | int, points: Sequence[float], **more: Any) -> Shape:
        xs, ys = list(map(float, points[0::2])), list(map(float, points[1::2]))
        return cls(label, [min(xs), min(ys), max(xs), max(ys)], **more)

    @classmethod
    def polygon(cls, label: str | int, points: Sequence[float], **more: Any) -> Shape:
        return cls.around(label, points, outline=[list(map(float, points))], **more)

    @classmethod
    def rotated(
        cls, label: str | int, box: Sequence[float], degrees: float, pivot: Sequence[float] = (), **more: Any
    ) -> Shape:
        """`box` turned clockwise about `pivot`, or else about its centre."""
        left, top, right, bottom = box
        if not degrees % 360:
            return cls.around(label, box, **more)
        points = turned([left, top, right, top, right, bottom, left, bottom], degrees, pivot)
        return cls.polygon(label, points, corners=points, **more)

    @classmethod
    def ellipse(cls, label: str | int, x: float, y: float, rx: float, ry: float, degrees: float = 0) -> Shape:
        steps = [2 * math.pi * step / 64 for step in range(64)]
        points = [value for step in steps for value in (x + rx * math.cos(step), y + ry * math.sin(step))]
        return cls.polygon(label, turned(points, degrees, (x, y)))


def turned(points: Sequence[float], degrees: float, pivot: Sequence[float] = ()) -> list[float]:
    xs, ys = points[0::2], points[1::2]
    x0, y0 = pivot or (sum(xs) / len(xs), sum(ys) / len(ys))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    pairs = ((x - x0, y - y0) for x, y in zip(xs, ys, strict=True))
    return [value for x, y in pairs for value in (x0 + x * cos - y * sin, y0 + x * sin + y * cos)]


@dataclass
class Annotated:
    """One image."""

    file: str | None = None
    """As the text names it. None if it does not: the annotation's own file name then finds the image."""
    shapes: list[Shape] = field(default_factory=list)
    size: tuple[int, int] = (0, 0)
    """The height and width that it had when it was annotated, if the file states them."""
    values: dict[str, Any] = field(default_factory=dict)
    """Columns of the image as a whole."""
    classes: Sequence[str] | None = None
    """In the order that the file states."""


class Settings(NamedTuple):
    """What a dataset states of all its annotations."""

    keypoint_shape: tuple[int, ...] = ()


class Parser(NamedTuple):
    name: str
    recognises: Callable[[Sequence[str]], bool]
    """Takes the texts of some files. A large one lacks its middle.

    They may be only 16 of many, so it should also know a file that has no objects.
    """
    parse: Callable[[str, Settings], list[Annotated]]
    is_relative: bool = False
    """Whether coordinates are shares of the image's width and height."""


def having(*marks: str) -> Callable[[Sequence[str]], bool]:
    """A `recognises` for texts that hold all these. `a|b` is either."""
    return lambda texts: any(
        all(any(each in text for each in mark.split("|")) for mark in marks) for text in texts
    )


def class_name(text: Any) -> str:
    name = composed(" ".join(str("" if text is None else text).split()))
    if not name:
        raise ValueError("an object lacks its class")
    return name


def size_of(height: Any, width: Any) -> tuple[int, int]:
    sides = [str(each).strip().removesuffix(".0") for each in (height, width)]
    return (
        (int(sides[0]), int(sides[1]))
        if all(each.isdecimal() and len(each) < 9 for each in sides)
        else (0, 0)
    )


def load_json(text: str) -> Any:
    return json.loads(text, strict=False)


def load_xml(text: str) -> ElementTree.Element:
    if "<!ENTITY" in text:
        raise ValueError("it declares XML entities, which are not expanded")
    try:
        return ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise ValueError(error) from None


def tags(names: Sequence[str]) -> dict[str, Any]:
    """The classes of a whole image, as its `values`."""
    return {"label": "|".join(names)} if names else {}


def cause_of(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")[:300]
