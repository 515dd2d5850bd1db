"""Pascal VOC's XML, with the rotated boxes and polygons that labelling tools add to it."""

import math
from xml.etree.ElementTree import Element

from converter.readers.annotations.base import (
    Annotated,
    Parser,
    Settings,
    Shape,
    class_name,
    having,
    load_xml,
    size_of,
)

_FLAGS = ("difficult", "truncated")


def _parse(text: str, _: Settings) -> list[Annotated]:
    root = load_xml(text)
    # Only those at the top: the parts of a person have boxes too.
    shapes = [_shape(each) for each in root.findall("object") if each.findtext("deleted") != "1"]
    size = size_of(root.findtext("size/height"), root.findtext("size/width"))
    return [Annotated(root.findtext("filename"), shapes, size)]


def _numbers(element: Element, names: str) -> list[float]:
    texts = [element.findtext(name) for name in names.split()]
    if not all(texts):
        raise ValueError(f"an object's {element.tag} lacks one of {names}")
    return [float(str(text).replace(",", ".")) for text in texts]


def _shape(element: Element) -> Shape:
    name = class_name(element.findtext("name"))
    flags = {flag: int((element.findtext(flag) or "").strip().lower() in ("1", "true")) for flag in _FLAGS}
    outline = [value for point in element.findall("polygon/pt") for value in _numbers(point, "x y")]
    if (rotated := element.find("robndbox")) is not None:
        x, y, width, height, angle = _numbers(rotated, "cx cy w h angle")
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return Shape.rotated(name, box, math.degrees(angle), extras=flags)
    if (sides := element.find("bndbox")) is None:
        if not outline:
            raise ValueError("an object has no bndbox")
        return Shape.polygon(name, outline, extras=flags)
    left, top, right, bottom = _numbers(sides, "xmin ymin xmax ymax")
    # VOC's first pixel is 1, though some tools write 0 for it.
    box = [max(left - 1, min(left, 0)), max(top - 1, min(top, 0)), right, bottom]
    return Shape(name, box, [outline] if outline else None, extras=dict(flags))


PARSER = Parser("voc", having("<annotation>|<annotation |<doc>", "<bndbox|<robndbox|<pt>", "<object"), _parse)
