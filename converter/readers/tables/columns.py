"""Giving the columns of tables their types."""

from __future__ import annotations

import json
import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from converter.errors import DataError, SampleError, printable
from converter.formats.loose import cell_from_json
from converter.readers.python.cells import to_cells
from converter.readers.python.inference import infer_field
from converter.readers.tables import spellings
from converter.readers.tables.files import Spelled
from converter.readers.tables.requests import Requests, plain_name
from converter.readers.tables.table import Cells, Table
from converter.schema import Field, FieldType

# Loaders and options know these by name, so `Label` and `LABEL` must be `label`.
_KNOWN_NAMES = ("label", "labels", "text", "caption")
_CLASS_NUMBERS = re.compile("[0-9]+(,(0|[1-9][0-9]*))*")


def settle_names(tables: Sequence[Table]) -> None:
    """Where headers differ in case or spacing alone, spell them as usual, or as the first table does."""
    spelling = {name: name for name in _KNOWN_NAMES}
    for table in tables:
        for name in list(table.columns):
            usual = spelling.setdefault(plain_name(name), name)
            if usual not in table.columns:
                table.columns = {
                    usual if each == name else each: cells for each, cells in table.columns.items()
                }
                table.fields = {
                    usual if each == name else each: field for each, field in table.fields.items()
                }


def typed_columns(
    tables: Sequence[Table], names: Sequence[str], requests: Requests, warnings: list[str]
) -> list[tuple[Field, Cells]]:
    """The named columns, over the rows of all tables."""
    if len({table.delimiter is None for table in tables}) > 1:
        raise DataError(
            f"{tables[0].location} and the other metadata files differ in format. Use one format."
        )
    joined = {name: Cells.joined([_column(table, name) for table in tables]) for name in names}
    proven = (spellings.decimal_marks(cells.values) for cells in joined.values() if tables[0].delimiter)
    marks = {mark for found in proven if len(found) == 1 for mark in found}
    columns = []
    for name, cells in joined.items():
        field, values = _typed(tables, name, cells.values, requests, marks, warnings)
        is_open = not tables[0].is_declared and requests.types(name) <= {None, "class"}
        if is_open and (field.name, field.type) == ("label", "text"):
            field, values = _as_classes(values, warnings)
        columns.append((field, Cells(cells.codes, values)))
    return columns


def _column(table: Table, name: str) -> Cells:
    return table.columns.get(name) or Cells(np.zeros(len(table), np.int32), [None])


def _typed(
    tables: Sequence[Table],
    name: str,
    values: list[Any],
    requests: Requests,
    marks: set[str],
    warnings: list[str],
) -> tuple[Field, list[Any]]:
    table = next(table for table in tables if name in table.columns)
    wanted = requests.types(name, list(table.columns))
    stated = {each.fields.get(name) for each in tables}
    if len(stated) == 1 and (field := stated.pop()):
        return replace(field, name=name), values
    kinds = set(map(type, values)) - {type(None)}
    if "text" in wanted or (str in kinds and len(kinds) > 1 and kinds <= {str, int, float, Spelled}):
        values = list(map(_as_text, values))
    elif table.delimiter is None:
        values = json.loads(json.dumps(values)) if requests.any_text else values
        field = infer_field(name, values, False, []) if kinds else Field(name, "float")
        field = Field(name, "json") if field.type in ("image", "mask") else field
        return field, values if field.type == "json" else to_cells(field, values)
    if wanted & {"text", "multihot", "json"}:
        return Field(name, "text"), values
    is_left_out = requests.chooses and not wanted
    try:
        kind, cells = _spelled(table, name, values, wanted, marks, [] if is_left_out else warnings)
    except DataError:
        if not is_left_out:
            raise
        kind, cells = "text", values
    return Field(name, kind), cells


def _spelled(
    table: Table, name: str, values: list[Any], wanted: set[str | None], marks: set[str], warnings: list[str]
) -> tuple[FieldType, list[Any]]:
    place = f"Column '{printable(name)}' of {table.location}"
    number = next((kind for kind in ("float", "int") if kind in wanted), None)
    delimiter = table.delimiter or ","
    kind, cells = spellings.interpret(
        values, wanted=number, table_marks=marks, delimiter=delimiter, place=place
    )
    present = [value for value in values if value is not None]
    if kind == "float" and not number and spellings.decimal_marks(values) == {","}:
        say = f"--field '*' --field {shlex.quote(f'{name}:')}"
        may_be_lists = name in ("label", "labels") and all(map(_CLASS_NUMBERS.fullmatch, present))
        # Where commas do not part the cells they are the usual decimal mark, unless some values lack them.
        may_be_lists &= delimiter == "," or not all("," in value for value in present)
        # A program that writes 3 for 3,0 does not write 1,10.
        if may_be_lists and (delimiter == "," or any(re.search(",.*0$", value) for value in present)):
            raise DataError(
                f"{place} holds '{next(value for value in present if ',' in value)}', which may be a decimal "
                f"or a list of classes. Say which: {say}float, or {say}multihot."
            )
        if may_be_lists or delimiter == ",":
            other = "multihot" if may_be_lists else "text"
            warnings.append(f"{place} was read with decimal commas. If that is wrong, give {say}{other}.")
    if kind == "text" and (odd := spellings.is_mostly_numbers(present)):
        warnings.append(
            f"{place} is mostly numbers, and was read as text because of '{printable(odd[:40])}'."
        )
    return kind, cells


def _as_text(value: Any) -> Any:
    if value is None or isinstance(value, (str, SampleError)):
        return value
    return value.text if isinstance(value, Spelled) else json.dumps(value, ensure_ascii=False)


def _as_classes(values: list[Any], warnings: list[str]) -> tuple[Field, list[Any]]:
    tidy = {value: unicodedata.normalize("NFC", value).strip() for value in values if isinstance(value, str)}
    names = sorted(set(tidy.values()) - {"-1", ""})
    warnings += spellings.doubt_about_lists(names)
    first_spelling: dict[str, str] = {}
    for name in names:
        letters = " ".join(unicodedata.normalize("NFKC", name).casefold().strip(".,;").split())
        if (first := first_spelling.setdefault(letters, name)) != name:
            warnings.append(f"The labels '{printable(first)}' and '{printable(name)}' are two classes.")
            break
    if all(re.fullmatch("[0-9]{1,18}", name) for name in names) and list(map(int, names)) != [
        *range(len(names))
    ]:
        warnings.append(
            "The labels are numbers written as text, and are numbered in text order. "
            "To use each number as its label, give --classes numeric."
        )
    numbers = {"-1": -1, "": None} | {name: number for number, name in enumerate(names)}
    cells = [numbers[tidy[value]] if isinstance(value, str) else value for value in values]
    return Field("label", "class", classes=tuple(names)), cells


def declare(table: Table, fields: dict[str, Field]) -> None:
    """Give a table that converter wrote the types from its manifest. `fields` are by column."""
    table.is_declared = True
    for column, field in fields.items():
        if column in table.columns and field.type not in ("image", "mask"):
            cells = table.columns[column]
            numbers = {name: number for number, name in enumerate(field.classes or ())}
            values = [cell_from_json(field, value, numbers) for value in cells.values]
            table.columns[column] = Cells(cells.codes, values)
        table.fields[column] = field
