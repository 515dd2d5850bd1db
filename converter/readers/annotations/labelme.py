"""LabelMe's JSON, one file for each image."""

import math
from typing import Any

from converter.readers.annotations.base import (
    Annotated,
    Parser,
    Settings,
    Shape,
    class_name,
    having,
    load_json,
    size_of,
    tags,
)


def _parse(text: str, _: Settings) -> list[Annotated]:
    content = load_json(text)
    size = size_of(content.get("imageHeight"), content.get("imageWidth"))
    flags = [name for name, is_set in (content.get("flags") or {}).items() if is_set]
    return [Annotated(content.get("imagePath"), list(map(_shape, content["shapes"])), size, tags(flags))]


def _shape(item: dict[str, Any]) -> Shape:
    label, kind = class_name(item["label"]), item.get("shape_type") or "polygon"
    points = [float(value) for x, y in item["points"] for value in (x, y)]
    if kind == "circle":
        radius = math.dist(points[:2], points[2:4])
        shape = Shape.ellipse(label, points[0], points[1], radius, radius)
    elif kind == "rectangle":
        shape = Shape.around(label, points)
        left, top, right, bottom = shape.box
        # LabelMe's own export fills a rectangle into the mask.
        shape.outline = [[left, top, right, top, right, bottom, left, bottom]]
    elif kind in ("rotation", "oriented_rectangle") and len(points) == 8:
        shape = Shape.polygon(label, points, corners=points)
    else:
        shape = Shape.polygon(label, points) if kind == "polygon" else Shape.around(label, points)
    if isinstance(group := item.get("group_id"), int):
        shape.extras["group_id"] = group
    return shape


PARSER = Parser("labelme", having('"shapes"', '"imagePath"|"shape_type"|"imageData"'), _parse)
