"""An XML document as the values that JSON would hold."""

import re
from collections import Counter
from typing import Any
from xml.etree.ElementTree import Element

from converter.readers.annotations.base import load_xml
from converter.schema.limits import MAX_NESTING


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
