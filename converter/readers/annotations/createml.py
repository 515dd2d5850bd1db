"""Apple's CreateML JSON, whose boxes are a centre and a size in pixels."""

from typing import Any

from converter.readers.annotations.base import (
    Annotated,
    Parser,
    Settings,
    Shape,
    class_name,
    having,
    load_json,
)


def _parse(text: str, _: Settings) -> list[Annotated]:
    return [
        Annotated(
            each.get("image") or each["imagefilename"],
            list(map(_shape, each.get("annotations") or each.get("annotation") or ())),
        )
        for each in load_json(text)
    ]


def _shape(item: dict[str, Any]) -> Shape:
    x, y, width, height = (float(item["coordinates"][name]) for name in ("x", "y", "width", "height"))
    return Shape(class_name(item["label"]), [x - width / 2, y - height / 2, x + width / 2, y + height / 2])


PARSER = Parser(
    "createml",
    having('"coordinates"', '"annotations"|"annotation"', '"image"|"imagefilename"', '"width"'),
    _parse,
)
