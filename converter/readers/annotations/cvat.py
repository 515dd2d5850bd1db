"""CVAT's XML for images."""

import re
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from converter.readers.annotations.base import (
    Annotated,
    Parser,
    Settings,
    Shape,
    class_name,
    having,
    load_xml,
    size_of,
    tags,
)


def _parse(text: str, _: Settings) -> list[Annotated]:
    root = load_xml(text)
    if root.find("track") is not None:
        raise ValueError("it holds the tracks of a video. In CVAT, export it as 'CVAT for images'")
    images = list(map(_image, root.findall("image")))
    stated = [each for each in root.findall("meta//labels/label") if not each.findtext("parent")]
    classes = [class_name(each.findtext("name")) for each in stated if each.findtext("type") != "tag"]
    for image in images:
        image.classes = classes or None
    if len({each.values.get("subset") for each in images}) == 1:
        for image in images:
            image.values.pop("subset", None)
    return images


def _image(element: Element) -> Annotated:
    size = size_of(element.get("height"), element.get("width"))
    drawn = [each for each in element if each.tag != "tag" and each.get("outside") != "1"]
    values = tags([class_name(each.get("label")) for each in element.findall("tag")])
    values |= {"subset": element.get("subset")} if element.get("subset") else {}
    attributes = [{each.get("name"): each.text for each in shape.findall("attribute")} for shape in drawn]
    values |= {"attributes": attributes} if any(attributes) else {}
    return Annotated(element.attrib["name"], [_shape(each, size) for each in drawn], size, values)


def _numbers(element: Element, names: str) -> list[float]:
    return [float(element.attrib[name]) for name in names.split()]


def _points(element: Element) -> list[float]:
    return list(map(float, re.split("[,;]", element.attrib["points"])))


def _shape(element: Element, size: tuple[int, int]) -> Shape:
    label, degrees = class_name(element.get("label")), float(element.get("rotation") or 0)
    if element.tag == "box":
        shape = Shape.rotated(label, _numbers(element, "xtl ytl xbr ybr"), degrees)
    elif element.tag == "ellipse":
        x, y, rx, ry = _numbers(element, "cx cy rx ry")
        shape = Shape.ellipse(label, x, y, rx, ry, degrees)
    elif element.tag == "polygon":
        shape = Shape.polygon(label, _points(element))
    elif element.tag == "mask":
        left, top, width, height = map(int, _numbers(element, "left top width height"))
        shape = Shape(label, [left, top, left + width, top + height], _run_lengths(element, size))
    elif element.tag == "skeleton":
        points = [[*_points(each), _visibility(each)] for each in element.findall("points")]
        shown = [value for x, y, visibility in points if visibility for value in (x, y)]
        shape = Shape.around(label, shown or [0, 0], keypoints=points)
    elif element.tag == "cuboid":
        shape = Shape.around(label, _numbers(element, "xtl1 ytl1 xbr1 ybr1 xtl2 ytl2 xbr2 ybr2"))
    else:
        points = [[x, y, 2] for x, y in zip(_points(element)[0::2], _points(element)[1::2], strict=True)]
        shape = Shape.around(label, _points(element), keypoints=points)
    shape.extras["occluded"] = int(element.get("occluded") == "1")
    return shape


def _visibility(point: Element) -> int:
    return 0 if point.get("outside") == "1" else 1 if point.get("occluded") == "1" else 2


def _run_lengths(element: Element, size: tuple[int, int]) -> dict[str, Any]:
    """CVAT's runs go along the rows of the box, and COCO's down the columns of the image."""
    left, top, width, height = map(int, _numbers(element, "left top width height"))
    runs = np.array(element.attrib["rle"].split(","), np.int64)
    if runs.sum() != width * height or not 0 < width * height <= size[0] * size[1] <= 1 << 28:
        raise ValueError("the run lengths of a mask do not add up to its box")
    pixels = np.zeros(size, bool)
    pixels[top : top + height, left : left + width] = np.repeat(np.arange(len(runs)) % 2, runs).reshape(
        height, -1
    )
    changes = np.flatnonzero(np.diff(pixels.ravel("F"), prepend=False))
    return {"size": list(size), "counts": np.diff([0, *changes, pixels.size]).tolist()}


PARSER = Parser("cvat", having("<annotations>", "<image |<track ", "<meta>|<version>|label="), _parse)
