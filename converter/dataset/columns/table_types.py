"""The types of a table's columns, which are decided from all their values."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from converter.dataset.columns import spellings
from converter.dataset.columns.cells import to_cells
from converter.dataset.columns.requests import Requests
from converter.dataset.columns.source import Cast, Typed
from converter.dataset.columns.types import infer_field
from converter.errors import DataError, SampleError, field_option, printable
from converter.readers.base import Untyped
from converter.readers.tables.lines import Spelled
from converter.schema.batches import as_list, for_each_value, is_value
from converter.schema.fields import Field

_CLASS_NUMBERS = re.compile("[0-9]+(,(0|[1-9][0-9]*))*")


class TableTypes:
    def __init__(self, columns: Mapping[str, Untyped], requests: Requests, warnings: list[str]) -> None:
        self._columns, self._requests, self._warnings = columns, requests, warnings
        self._order = list(columns)

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """Those that some column proves."""
        found = (
            spellings.decimal_marks(each.values or ()) for each in self._columns.values() if each.delimiter
        )
        return {mark for marks in found if len(marks) == 1 for mark in marks}

    def type(self, name: str) -> Typed:
        column, wanted = self._columns[name], self._requests.types(name, self._order)
        if column.declared:
            return Typed(replace(column.declared, name=name), name)
        values = list(column.values or ())
        kinds = set(map(type, values)) - {type(None)}
        casts: tuple[Cast, ...] = ()
        if column.delimiter is None:
            is_mixed = str in kinds and len(kinds) > 1 and kinds <= {str, int, float, Spelled}
            if "text" not in wanted and not is_mixed:
                return self._from_values(name, values)
            casts = (partial(for_each_value, _as_text),)
            values = as_list(casts[0](values))
        if wanted & {"text", "multihot", "json"}:
            return Typed(Field(name, "text"), name, casts)
        is_left_out = self._requests.chooses and not wanted
        try:
            spelling = self._spelling(name, values, wanted, [] if is_left_out else self._warnings)
        except DataError:
            if not is_left_out:
                raise
            spelling = spellings.Spelling("text")
        return Typed(
            Field(name, spelling.type), name, casts if spelling.type == "text" else (*casts, spelling.parse)
        )

    def _from_values(self, name: str, values: list[Any]) -> Typed:
        casts: tuple[Cast, ...] = ()
        if self._requests.any_text:
            casts = (partial(for_each_value, _without_spelling),)
            values = as_list(casts[0](values))
        present = list(filter(is_value, values))
        field = infer_field(name, present) if present else Field(name, "float")
        if field.type in ("image", "json"):
            return Typed(Field(name, "json"), name, casts)
        return Typed(field, name, (*casts, partial(to_cells, field)))

    def _spelling(
        self, name: str, values: Sequence[Any], wanted: set[str | None], warnings: list[str]
    ) -> spellings.Spelling:
        place = f"Column '{printable(name)}' of {self._columns[name].table}"
        number = next((kind for kind in ("float", "int") if kind in wanted), None)
        delimiter = self._columns[name].delimiter or ","
        spelling = spellings.find_spelling(
            values, wanted=number, table_marks=self._decimal_marks, delimiter=delimiter, place=place
        )
        present = [value for value in values if value is not None]
        if spelling.type == "float" and not number and spellings.decimal_marks(values) == {","}:
            warnings += _doubts_about_commas(name, present, delimiter, place)
        if spelling.type == "text" and (odd := spellings.is_mostly_numbers(present)):
            warnings.append(
                f"{place} is mostly numbers, and was read as text because of '{printable(odd[:40])}'."
            )
        return spelling


def _doubts_about_commas(name: str, values: list[str], delimiter: str, place: str) -> list[str]:
    may_be_lists = name in ("label", "labels") and all(map(_CLASS_NUMBERS.fullmatch, values))
    # Where commas do not part the cells they are the usual decimal mark, unless some values lack them.
    may_be_lists &= delimiter == "," or not all("," in value for value in values)
    # A program that writes 3 for 3,0 does not write 1,10.
    if may_be_lists and (delimiter == "," or any(re.search(",.*0$", value) for value in values)):
        raise DataError(
            f"{place} holds '{next(value for value in values if ',' in value)}', which may be a decimal or a "
            f"list of classes. Say which: {field_option(f'{name}:float')}, "
            f"or {field_option(f'{name}:multihot')}."
        )
    if not may_be_lists and delimiter != ",":
        return []
    other = field_option(f"{name}:{'multihot' if may_be_lists else 'text'}")
    return [f"{place} was read with decimal commas. If that is wrong, give {other}."]


def _without_spelling(value: Any) -> Any:
    return json.loads(json.dumps(value))


def _as_text(value: Any) -> Any:
    if value is None or isinstance(value, (str, SampleError)):
        return value
    return value.text if isinstance(value, Spelled) else json.dumps(value, ensure_ascii=False)
