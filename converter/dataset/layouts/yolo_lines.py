"""The lines of YOLO's label files: a class, and then a box, a polygon, or a box with keypoints."""

import math
import re
from typing import Any

_OBJECT_LINE = re.compile(rb"\s*\d+(\.0*)?([ \t,]+[-+.\deE]+){4,}\s*")
_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xff\xfe"
_FARTHEST = 2
"""Coordinates are shares of the image. Real files pass 1 a little."""


def share_of_objects(files: list[bytes]) -> float | None:
    """How many of their lines look like objects, in any encoding. None if they have no line."""
    texts = (data.lstrip(_BYTE_ORDER_MARKS).replace(b"\0", b"") for data in files)
    lines = [line for text in texts for line in text.splitlines() if line.strip()]
    return sum(bool(_OBJECT_LINE.fullmatch(line)) for line in lines) / len(lines) if lines else None


def parse_labels(class_count: int | None, shape: list[int], with_outlines: bool, text: str) -> dict[str, Any]:
    objects = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                objects.append(_object(line, class_count, shape, with_outlines))
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
    return {"objects": objects}


def _object(line: str, class_count: int | None, shape: list[int], with_outlines: bool) -> dict[str, Any]:
    has_decimal_commas = " " in line.strip() and ", " not in line
    label, *numbers = map(float, line.replace(",", "." if has_decimal_commas else " ").split())
    if not label.is_integer() or not 0 <= label < (class_count or 1 << 24):
        raise ValueError(f"{label:g} is not one of the {class_count or 'possible'} classes")
    found: dict[str, Any] = {"label": int(label)}
    if shape:
        if len(numbers) != 4 + math.prod(shape):
            raise ValueError(f"it has {len(numbers)} numbers, and kpt_shape asks for {4 + math.prod(shape)}")
        numbers, found["points"] = numbers[:4], numbers[4:]
    elif len(numbers) == 5:
        found["score"] = numbers.pop()
    if not all(abs(each) <= _FARTHEST for each in numbers):
        raise ValueError("its coordinates are not shares of the image's size, as YOLO's are")
    if len(numbers) < 4 or len(numbers) % 2 or _has_visibilities(numbers):
        raise ValueError("it is neither a box nor a polygon. Keypoints need kpt_shape in data.yaml")
    if len(numbers) == 4:
        x, y, width, height = numbers
        return found | {"box": [x - width / 2, y - height / 2, x + width / 2, y + height / 2]}
    xs, ys = numbers[0::2], numbers[1::2]
    return found | {
        "box": [min(xs), min(ys), max(xs), max(ys)],
        "outline": numbers if with_outlines else None,
    }


def _has_visibilities(numbers: list[float]) -> bool:
    """A box and an even number of keypoints are as many numbers as a polygon has."""
    thirds = set(numbers[6::3])
    return len(numbers) % 3 == 1 and 2 in thirds and thirds <= {0, 1, 2}
