"""The rows in a JSON or XML document that is not a plain list of rows."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any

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
