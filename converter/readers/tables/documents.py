"""The rows in a JSON or XML document that is no plain list of rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import Any
from xml.etree.ElementTree import Element

from converter.readers.annotations.base import load_xml
from converter.schema.limits import MAX_NESTING

_PROBED = 50
_DEEPEST = 3
_IMAGE_KEYS = ("image_id", "img_id", "imageId", "imgid")
NamesImage = Callable[[Any], bool]
Rows = list[dict[str, Any]]


def rows_in(value: Any, names_image: NamesImage, depth: int = _DEEPEST) -> Rows | None:
    """The rows that name images, wherever they lie. Where lists are filed under keys, `key` has those."""
    if isinstance(value, list):
        return _of_list(value, names_image)
    if not isinstance(value, dict) or not value:
        return None
    if _mostly(names_image, value):
        return [
            {"file_name": name} | (each if isinstance(each, dict) else {"label": each})
            for name, each in value.items()
        ]
    if _mostly(lambda each: isinstance(each, dict) and _holds_name(each, names_image, 0), value.values()):
        return [each for each in value.values() if isinstance(each, dict)]
    found = {
        key: rows for key, each in value.items() if depth and (rows := rows_in(each, names_image, depth - 1))
    }
    if len(found) == 1:
        return _with_related(found.popitem()[1], value)
    if len({tuple(rows[0]) for rows in found.values()}) == 1:
        name = "key" if "key" not in next(iter(found.values()))[0] else "outer_key"
        return [row | {name: key} for key, rows in found.items() for row in rows]
    return None


def _mostly(test: Callable[[Any], bool], values: Any) -> bool:
    some = list(islice(values, _PROBED))
    return 2 * sum(map(test, some)) > len(some)


def _holds_name(value: Any, names_image: NamesImage, depth: int = 2) -> bool:
    inner = value.values() if isinstance(value, dict) else value[:1] if isinstance(value, list) else None
    if inner is None:
        return isinstance(value, str) and names_image(value)
    return any(_holds_name(each, names_image, depth - 1) for each in inner if depth or isinstance(each, str))


def _of_list(items: list[Any], names_image: NamesImage) -> Rows | None:
    if not _mostly(lambda each: _holds_name(each, names_image), items):
        return None
    rows = []
    for item in items:
        if isinstance(item, list):
            names = ["file_name", "label"] if len(item) <= 2 else ["file_name"]
            names += [f"column_{place}" for place in range(len(names) + 1, len(item) + 1)]
            item = dict(zip(names, item, strict=False))
        rows.append(item if isinstance(item, dict) else {"file_name": item})
    return rows


def _with_related(rows: Rows, document: dict[str, Any]) -> Rows | None:
    """With the records of other lists that refer to each row, as `annotations` do by `image_id`."""
    lists = {
        name: each
        for name, each in document.items()
        if isinstance(each, list) and each and all(isinstance(record, dict) for record in each)
    }
    others = {name: each for name, each in lists.items() if each[0] is not rows[0]}
    for name, records in others.items():
        key = next((each for each in _IMAGE_KEYS if each in records[0]), None)
        if key is None:
            continue
        own = key if key in rows[0] else "id"
        by_id: dict[str, Rows] = {str(row.get(own)): [] for row in rows}
        if len(by_id) < len(rows) or any(str(each.get(key)) not in by_id for each in records):
            return None
        for record in _with_details(records, [each for each in others.values() if each is not records]):
            by_id[str(record[key])].append(record)
        rows = [row | {name: by_id[str(row.get(own))]} for row in rows]
    return rows


def _with_details(records: Rows, lists: list[Rows]) -> Rows:
    """With what other lists say about an id that they share, such as the name for a `person_id`."""
    for details in lists:
        for key in [each for each in details[0] if each.endswith("_id") and each in records[0]][:1]:
            by_id = {str(each.get(key)): each for each in details}
            if len(by_id) == len(details) and key not in _IMAGE_KEYS:
                records = [by_id.get(str(each.get(key)), {}) | each for each in records]
    return records


def xml_as_json(text: str) -> Any:
    """Attributes and children by their names. Raises ValueError.

    A child is a list wherever one of its name is repeated in the file, or has attributes, so that an image
    with one object has the shape of one with two.
    """
    root = load_xml(text)
    lists = {
        tag
        for each in root.iter()
        for tag, count in Counter(child.tag for child in each).items()
        if count > 1
    }

    def value(element: Element, depth: int) -> Any:
        if depth > MAX_NESTING:
            raise ValueError(f"it is nested more than {MAX_NESTING} deep")
        found: dict[str, Any] = {name: _number_or_text(each) for name, each in element.attrib.items()}
        for child in element:
            if child.tag in lists or child.attrib:
                found.setdefault(child.tag, []).append(value(child, depth + 1))
            else:
                found[child.tag] = value(child, depth + 1)
        text = (element.text or "").strip()
        return found | ({"text": text} if text else {}) if found else _number_or_text(text)

    return value(root, 0)


def _number_or_text(text: str) -> Any:
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?(0|[1-9][0-9]*)\.[0-9]+", text) else text
