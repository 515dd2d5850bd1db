"""What a column of typed text means: whole numbers, decimals, truth values, or text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from converter.errors import DataError, printable
from converter.schema.batches import Column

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


class Spelling(NamedTuple):
    """How the values of a column are written."""

    type: str
    decimal_mark: str = "."

    def parse(self, column: Column) -> list[Any]:
        bare = str.maketrans(
            {self.decimal_mark: "."} | dict.fromkeys(_GAPS + ".,".replace(self.decimal_mark, ""))
        )
        read: Any = {"int": int, "float": float, "bool": _TRUTH.get}[self.type]
        parsed = {value: (tidy := _tidy(value)) and read(tidy.translate(bare)) for value in set(column)}
        return [parsed[value] for value in column]


def find_spelling(
    values: Sequence[Any], *, wanted: str | None, table_marks: set[str], delimiter: str, place: str
) -> Spelling:
    """`table_marks` are the decimal marks that other columns prove."""
    marks = decimal_marks(values)
    if not marks:
        return Spelling(
            "bool" if all(value is None or value in _TRUTH for value in map(_tidy, values)) else "text"
        )
    present = [value for value in map(_tidy, values) if value is not None]
    if not wanted and (any(map(_CODE.match, present)) or (not present and any(values))):
        return Spelling("text")
    if len(marks) > 1 and (doubtful := next((value for value in present if re.search("[.,]", value)), None)):
        marks = _settle(doubtful, wanted, table_marks, delimiter, place)
    mark = min(marks)
    ungrouped = str.maketrans(dict.fromkeys(_GAPS + ".,".replace(mark, "")))
    digits = [value.translate(ungrouped) for value in present]
    if not digits or not all(map(_WHOLE.fullmatch, digits)):
        return Spelling("float", mark)
    # Longer runs of digits are identifiers, which a float would round.
    return Spelling("int" if all(-(2**63) <= int(each) < 2**63 for each in digits) else "text", mark)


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
