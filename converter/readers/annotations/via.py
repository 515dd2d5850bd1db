"""The VGG Image Annotator's exports, as JSON or CSV, and its projects."""

import csv
import io
import math
from collections import Counter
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

_ANSWERS = ("yes", "no", "true", "false")


def _parse(text: str, _: Settings) -> list[Annotated]:
    entries = _of_json(load_json(text)) if text.lstrip().startswith(("{", "[")) else _of_csv(text)
    regions = [region for entry in entries for region in entry["regions"]]
    attributes = [_plain(region.get("region_attributes")) for region in regions]
    # Users name the attributes themselves. The class is the first that most regions have, and that is
    # no flag.
    uses = Counter(name for each in attributes for name in each)
    flags = [name for name in uses if all(each.get(name, "no").lower() in _ANSWERS for each in attributes)]
    ranked = sorted(uses, key=lambda name: (name in flags, 2 * uses[name] < max(uses.values())))
    return [_image(entry, ranked) for entry in entries]


def _of_json(content: Any) -> list[dict[str, Any]]:
    content = content.get("_via_img_metadata", content) if isinstance(content, dict) else content
    entries = list(content.values() if isinstance(content, dict) else content)
    for entry in entries:
        regions = entry.get("regions") or []
        entry["regions"] = [
            each for each in (regions.values() if isinstance(regions, dict) else regions) if each
        ]
    return entries


def _of_csv(text: str) -> list[dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    for row in csv.DictReader(io.StringIO(text.lstrip("#"))):
        entry = entries.setdefault(row["filename"], {"filename": row["filename"], "regions": []})
        entry["file_attributes"] = load_json(row["file_attributes"] or "{}")
        if shape := load_json(row["region_shape_attributes"] or "{}"):
            attributes = load_json(row["region_attributes"] or "{}")
            entry["regions"].append({"shape_attributes": shape, "region_attributes": attributes})
    return list(entries.values())


def _plain(attributes: dict[str, Any] | None) -> dict[str, str]:
    """Check boxes are a mapping of the ticked names."""
    texts = {
        name: "|".join(filter(value.get, value)) if isinstance(value, dict) else str(value).strip()
        for name, value in (attributes or {}).items()
    }
    return {name: text for name, text in texts.items() if text}


def _image(entry: dict[str, Any], ranked: list[str]) -> Annotated:
    attributes = [_plain(region.get("region_attributes")) for region in entry["regions"]]
    labels = [next((each[name] for name in ranked[:1] if name in each), "object") for each in attributes]
    pairs = zip(labels, entry["regions"], strict=True)
    values: dict[str, Any] = dict(_plain(entry.get("file_attributes")))
    values |= {"attributes": attributes} if len(ranked) > 1 else {}
    shapes = [_shape(class_name(label), region["shape_attributes"]) for label, region in pairs]
    return Annotated(entry["filename"], shapes, values=values)


def _shape(label: str, item: dict[str, Any]) -> Shape:
    if item["name"] == "rect":
        x, y, width, height = (float(item[name]) for name in ("x", "y", "width", "height"))
        return Shape.polygon(label, [x, y, x + width, y, x + width, y + height, x, y + height])
    if item["name"] in ("circle", "ellipse"):
        rx, ry = (item["r"],) * 2 if "r" in item else (item["rx"], item["ry"])
        return Shape.ellipse(label, item["cx"], item["cy"], rx, ry, math.degrees(item.get("theta") or 0))
    if item["name"] == "point":
        return Shape.around(label, [item["cx"], item["cy"]])
    pairs = zip(item["all_points_x"], item["all_points_y"], strict=True)
    return Shape.polygon(label, [value for pair in pairs for value in pair])


PARSER = Parser(
    "via", having('"shape_attributes"|region_shape_attributes|"file_attributes"', "filename"), _parse
)
