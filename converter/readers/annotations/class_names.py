"""Files that name a dataset's classes: YOLO's `data.yaml`, plain lists, and ImageNet's `meta.mat`."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from converter.errors import DataError
from converter.storage.formats.matlab import plain_bytes
from converter.storage.formats.signatures import has_image_suffix
from converter.storage.text import load_yaml

_ID_AND_NAME = re.compile(r"([0-9]{1,9}|/m/\w+)(?:\s*[,;:\t]\s*| +)(\S.*)")


@dataclass
class ClassNames:
    location: str
    names: list[str] | None
    ids: list[str] | None = None
    """What stands for each name in the annotations. None: its place, from 0."""
    keypoint_shape: tuple[int, ...] = ()
    mirrored: list[int] | None = None
    stated: dict[str, Any] = field(default_factory=dict)
    """All of a `data.yaml`. Its `download` holds code, which is never looked at."""


def read_settings(text: str, location: str) -> ClassNames | None:
    """None for YAML that is no `data.yaml`."""
    content = load_yaml(text, location)
    if not isinstance(content, dict) or not {"names", "nc"} & content.keys():
        return None
    shape, mirrored = (_whole_numbers(content, key, location) for key in ("kpt_shape", "flip_idx"))
    if shape and (len(shape) != 2 or shape[1] not in (2, 3) or not shape[0]):
        raise DataError(
            f"kpt_shape in {location} is not a count of keypoints and 2 or 3. Write it as [17, 3]."
        )
    if shape and mirrored and sorted(mirrored) != list(range(min(shape[0], len(mirrored) + 1))):
        raise DataError(
            f"flip_idx in {location} does not hold each of the {shape[0]} keypoints once, counted from 0. "
            "Fix it, or remove it."
        )
    return ClassNames(
        location, _names(content.get("names"), location), None, tuple(shape), mirrored or None, content
    )


def _whole_numbers(content: dict[str, Any], key: str, location: str) -> list[int]:
    values = content.get(key) or []
    if not isinstance(values, list) or not all(re.fullmatch("[0-9]{1,6}", str(each)) for each in values):
        raise DataError(f"{key} in {location} is not a list of whole numbers. Fix it, or remove it.")
    return list(map(int, values))


def _names(names: Any, location: str) -> list[str] | None:
    if isinstance(names, dict) and all(re.fullmatch("[0-9]{1,6}", number) for number in names):
        numbered = {int(number): name for number, name in names.items()}
        names = [numbered.get(number, str(number)) for number in range(max(numbered, default=-1) + 1)]
    if names and not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise DataError(f"names in {location} is not a list of class names. Write it as [cat, dog].")
    return names or None


def order_in(data: bytes, classes: Sequence[str]) -> list[str] | None:
    """The order in which a file of any format mentions all these classes, among others of their kind."""
    text = plain_bytes(data).replace(b"\0", b"")
    own = re.compile(b"(?:%s)(?![0-9])" % b"|".join(re.escape(os.fsencode(name)) for name in classes))
    for names in (re.findall(rb"n[0-9]{8}", text), own.findall(text)):
        order = list(dict.fromkeys(map(os.fsdecode, names)))
        if set(classes) <= set(order):
            return order
    return None


def read_class_list(text: str, location: str) -> ClassNames | None:
    """A name on each line, perhaps after its id, or the same as JSON. None for anything else."""
    if text.lstrip()[:1] in ("{", "["):
        pairs = _of_json(text)
    else:
        lines = [line.strip() for line in text.strip().splitlines()]
        matches = [_ID_AND_NAME.fullmatch(line) for line in lines if line]
        # A header has no number.
        matches = matches[1:] if len(matches) > 2 and not matches[0] else matches
        if matches and all(matches):
            pairs = [(each[1], each[2].strip("'\",")) for each in matches if each]
        else:
            pairs = [(None, line) for line in lines]
    if not pairs or not all(isinstance(name, str) and not has_image_suffix(name) for _, name in pairs):
        return None
    ids = [str(number) for number, _ in pairs if number is not None]
    if all(map(str.isdecimal, ids)) and len(ids) == len(pairs):
        pairs.sort(key=lambda pair: int(pair[0]))
        ids.sort(key=int)
    return ClassNames(location, [name for _, name in pairs], ids or None)


def _of_json(text: str) -> list[tuple[Any, Any]]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        return []
    if isinstance(content, list):
        return [(None, name) for name in content]
    if all(type(number) is int for number in content.values()):
        return [(number, name) for name, number in content.items()]
    return list(content.items()) if all(map(str.isdecimal, content)) else []
