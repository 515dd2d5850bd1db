"""Labels as classes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from converter.errors import field_option, printable
from converter.schema.class_lists import composed
from converter.schema.fields import Field


def number_classes(values: Iterable[Any], warnings: list[str]) -> tuple[list[str], dict[str, int | None]]:
    """The class names in a column of text, in string order, and the label that each spelling stands for."""
    tidy = {value: composed(value).strip() for value in values if isinstance(value, str)}
    names = sorted(set(tidy.values()) - {"-1", ""})
    warnings += doubt_about_lists(names)
    first_spelling: dict[str, str] = {}
    for name in names:
        letters = " ".join(unicodedata.normalize("NFKC", name).casefold().strip(".,;").split())
        if (first := first_spelling.setdefault(letters, name)) != name:
            warnings.append(f"The labels '{printable(first)}' and '{printable(name)}' are two classes.")
            break
    are_numbers = all(re.fullmatch("[0-9]{1,18}", name) for name in names)
    if are_numbers and list(map(int, names)) != list(range(len(names))):
        warnings.append(
            "The labels are numbers written as text, and are numbered in text order. "
            "To use each number as its label, give --classes numeric."
        )
    numbers = {"-1": -1, "": None} | {name: number for number, name in enumerate(names)}
    return names, {value: numbers[name] for value, name in tidy.items()}


def doubt_about_lists(names: Sequence[str]) -> list[str]:
    """A warning if the name of a class looks like several labels."""
    known = set(names)
    for name in names:
        pieces = re.split(r"\s*[|;,]\s*|\s+", name)
        if len(pieces) > 1 and ("|" in name or all(each in known or each.isdecimal() for each in pieces)):
            return [
                f"'{printable(name[:100])}' is taken as one class. If it is several labels, give "
                f"{field_option('label=COLUMN:multihot')}."
            ]
    return []


def with_stated_names(
    field: Field, values: Sequence[Any], names: tuple[str, ...], warnings: list[str]
) -> Field:
    """The field with a dataset's class names, if its values fit them."""
    if field.type == "array" and field.shape == (len(names),):
        return replace(field, classes=names)
    if field.type not in ("int", "class", "text"):
        return field
    known = {*names, *range(-1, len(names))}
    if all(value in known for value in values if isinstance(value, (int, str))):
        return Field(field.name, "class", classes=names)
    warnings.append(
        f"Field {field.name!r} holds values outside the dataset's {len(names)} classes, so their names are "
        "not stored. Give the right ones with --classes."
    )
    return field
