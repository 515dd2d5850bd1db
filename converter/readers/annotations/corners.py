"""DOTA's lines: the four corners of a rotated box in pixels, a class, and perhaps a difficulty."""

import re
from collections.abc import Sequence

from converter.readers.annotations.base import Annotated, Parser, Settings, Shape, class_name

_LINE = re.compile(r"\s*((?:[-+]?[\d.]+(?:e[-+]?\d+)?[ \t]+){8})([^\W\d]\S*)(?:[ \t]+([012]))?\s*")
_HEADING = re.compile(r"\s*($|imagesource:|gsd:|acquisition)")


def _recognises(texts: Sequence[str]) -> bool:
    lines = [line for text in texts for line in text.splitlines() if not _HEADING.match(line)]
    return 2 * sum(bool(_LINE.fullmatch(line)) for line in lines) > len(lines)


def _parse(text: str, _: Settings) -> list[Annotated]:
    shapes = []
    for number, line in enumerate(text.splitlines(), 1):
        if match := _LINE.fullmatch(line):
            points = list(map(float, match[1].split()))
            extras = {"difficult": int(match[3] or 0)}
            shapes.append(Shape.polygon(class_name(match[2]), points, corners=points, extras=extras))
        elif not _HEADING.match(line):
            raise ValueError(f"line {number} is not eight coordinates and a class")
    return [Annotated(shapes=shapes)]


PARSER = Parser("dota", _recognises, _parse)
