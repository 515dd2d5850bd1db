"""What a column of typed text means: whole numbers, decimals, truth values, or text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from converter.errors import DataError, printable
from converter.schema import FieldType

_NOT_AVAILABLE = {"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "?"}
_TRUTH = {"true": True, "false": False}
# The true minus sign, and the full-width forms of East Asian keyboards.
_TO_ASCII = str.maketrans("−－＋．，０１２３４５６７８９", "--+.,0123456789")
_WHOLE = re.compile(r"[+-]?[0-9]{1,400}")
_CODE = re.compile(r"[+-]?0[0-9]")
_GAPS = "'’\u00a0\u202f\u2009"


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:[{grouping}{_GAPS}][0-9]{{3}})+|[0-9]+)"
    return re.compile(
        rf"[+-]?(?:(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)"
    )


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def decimal_marks(values: Iterable[str | None]) -> set[str]:
    """The decimal marks with which every value is a number."""
    marks = set(_NUMBER)
    for spelled in map(_tidy, values):
        if spelled is not None:
            marks = {mark for mark in marks if _NUMBER[mark].fullmatch(spelled)}
            if not marks:
                break
    return marks


def is_mostly_numbers(values: Sequence[str]) -> str | None:
    """A value that keeps a column of numbers from being read as such."""
    others = [value for value in values[:1000] if not decimal_marks([value])]
    return others[0] if others and 4 * len(others) <= len(values[:1000]) else None


def doubt_about_lists(names: Sequence[str]) -> list[str]:
    """A warning if the name of a class looks like several labels."""
    known = set(names)
    for name in names:
        pieces = re.split(r"\s*[|;,]\s*|\s+", name)
        if len(pieces) > 1 and ("|" in name or all(each in known or each.isdecimal() for each in pieces)):
            return [
                f"'{printable(name[:100])}' is taken as one class. If it is several labels, give "
                "--field '*' --field label=COLUMN:multihot."
            ]
    return []


def interpret(
    values: list[Any], *, wanted: str | None, table_marks: set[str], delimiter: str, place: str
) -> tuple[FieldType, list[Any]]:
    """The type and the values of a column. `table_marks` are the decimal marks that other columns prove."""
    marks = decimal_marks(values)
    if not marks and not all(value is None or value in _TRUTH for value in map(_tidy, values)):
        return "text", values
    tidy = list(map(_tidy, values))
    present = [value for value in tidy if value is not None]
    if not marks:
        return "bool", [None if value is None else _TRUTH[value] for value in tidy]
    if not wanted and (any(map(_CODE.match, present)) or (not present and any(values))):
        return "text", values
    if len(marks) > 1 and (doubtful := next((value for value in present if re.search("[.,]", value)), None)):
        marks = _settle(doubtful, wanted, table_marks, delimiter, place)
    mark = min(marks)
    bare = str.maketrans({mark: "."} | dict.fromkeys(_GAPS + ".,".replace(mark, "")))
    digits = [value and value.translate(bare) for value in tidy]
    if not present or not all(value is None or _WHOLE.fullmatch(value) for value in digits):
        return "float", [None if value is None else float(value) for value in digits]
    numbers = [None if value is None else int(value) for value in digits]
    # Longer runs of digits are identifiers, which a float would round.
    return ("int", numbers) if all(-(2**63) <= (each or 0) < 2**63 for each in numbers) else ("text", values)


def _settle(value: str, wanted: str | None, table_marks: set[str], delimiter: str, place: str) -> set[str]:
    """Every value is like 1,234, where the mark may part decimals or thousands."""
    used, other = (",", ".") if "," in value else (".", ",")
    if wanted in ("int", "float"):
        return {used if wanted == "float" else other}
    if len(table_marks) == 1:
        return table_marks
    if used == "." and delimiter != ";" and not table_marks:
        return {"."}
    raise DataError(
        f"{place} holds '{printable(value)}', which may be {value.replace(used, '.')} with a decimal mark or "
        f"{value.replace(used, '')} with a thousands mark. Say which with --field '*' --field COLUMN:TYPE, "
        "where TYPE is float for the first, int for the second, or text."
    )


def _tidy(value: str | None) -> str | None:
    tidy = None if value is None else value.lower().translate(_TO_ASCII)
    return None if tidy in _NOT_AVAILABLE else tidy
