"""Which columns of a table name files, and which files they name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from converter.dataset.columns.requests import Requests
from converter.dataset.detect.names import PATH_COLUMNS, named_like_image, named_like_mask, plain_name
from converter.dataset.reading.paths import Matcher
from converter.errors import DataError, quote_names
from converter.readers.tables.table import Table
from converter.schema.fields import Field
from converter.storage.formats.signatures import has_image_suffix

_FURTHER = re.compile(r"(.+?)[ _]file[ _]?name", re.IGNORECASE)
_ROWS_COMPARED = 50


def file_columns(table: Table, base: str, matcher: Matcher, requests: Requests) -> dict[str, Field]:
    """The fields of the columns that name files, with the main image first and likely masks last."""
    fields = {
        column: field
        for column, field in table.fields.items()
        if field.type in ("image", "mask") and column in table.columns and _holds_names(table, column)
    }
    if fields:
        return dict(sorted(fields.items(), key=lambda item: item[1].type == "mask"))
    fields = dict(
        sorted(_further_columns(table, base, matcher, requests), key=lambda item: _may_be_mask(item[1]))
    )
    main = _main_column(table, base, matcher, fields)
    if main is None:
        return fields
    others = _other_images(table, main, base, matcher, requests)
    fields |= {column: Field(column.replace(".", "_"), "image") for column in others if column not in fields}
    rest = {c: replace(f, name=c) if f.name == "image" else f for c, f in fields.items() if c != main}
    return {main: Field("image", "image")} | rest


def _may_be_mask(field: Field) -> bool:
    return field.type == "mask" or named_like_mask(field.name)


def _main_column(table: Table, base: str, matcher: Matcher, further: dict[str, Field]) -> str | None:
    """None if one of the further columns is the main image."""
    if main := next((column for column in table.columns if plain_name(column) == "filename"), None):
        return main
    others = {column: cells for column, cells in table.columns.items() if column not in further}
    if not all(map(_may_be_mask, further.values())):
        others = {
            column: cells for column, cells in others.items() if _names_files(cells.values, base, matcher)
        }
        if not others or any(field.name == "image" for field in further.values()):
            return None
    return _path_column(replace(table, columns=others), base, matcher)


def _further_columns(
    table: Table, base: str, matcher: Matcher, requests: Requests
) -> Iterator[tuple[str, Field]]:
    """Those called `x_file_name`, those that `--field` types as images, and paths of what may be masks."""
    for column, cells in table.columns.items():
        wanted = requests.types(column) & {"image", "mask"}
        if (match := _FURTHER.fullmatch(column)) and _has_suffixes(cells.values):
            name = column if requests.names(column) or match[1] in table.columns else match[1]
        elif (wanted and _holds_names(table, column)) or (
            named_like_mask(column) and _names_files(cells.values, base, matcher)
        ):
            name = column
        else:
            continue
        yield column, Field(name, "mask" if "mask" in wanted else "image")


def _names_files(values: Sequence[Any], base: str, matcher: Matcher) -> bool:
    return _has_suffixes(values) and matcher.share_found(values, base) > 0


def _other_images(table: Table, main: str, base: str, matcher: Matcher, requests: Requests) -> Iterator[str]:
    """The columns that name other files than the main one does, as in a table of pairs."""
    rows = np.arange(min(len(table), _ROWS_COMPARED))
    for column, cells in table.columns.items():
        if column != main and "text" not in requests.types(column) and _has_suffixes(cells.values):
            theirs, ours = (matcher.find(table.columns[each].take(rows), base, []) for each in (column, main))
            others = sum(isinstance(one, int) and one != two for one, two in zip(theirs, ours, strict=True))
            if 2 * others > sum(each is not None for each in theirs):
                yield column


def _path_column(table: Table, base: str, matcher: Matcher) -> str:
    def rank(column: str) -> tuple[bool, int, bool]:
        name = plain_name(column)
        usual = PATH_COLUMNS.index(name) if name in PATH_COLUMNS else len(PATH_COLUMNS)
        return named_like_mask(column), usual, not named_like_image(column)

    ranked = sorted(table.columns, key=rank)
    if suffixed := [column for column in ranked if _has_suffixes(table.columns[column].values)]:
        if len(suffixed) == 1:
            return suffixed[0]
        return max(suffixed, key=lambda column: matcher.share_found(table.columns[column].values, base) > 0)
    # Row numbers and labels match files called 0.jpg too, so bare names count only where unmistakable.
    matching = [
        column
        for column in ranked
        if column not in ("label", "labels") and matcher.share_found(table.columns[column].values, base) > 0
    ]
    named = [column for column in matching if plain_name(column) in PATH_COLUMNS or named_like_image(column)]
    words = [c for c in matching if not all(str(value).isdigit() for value in table.columns[c].values[:100])]
    if not named and len(words) != 1:
        raise DataError(
            f"No column of {table.location} clearly names the images in {matcher.tree.name(base)}; it has "
            f"{quote_names(list(table.columns))}. Give it a column file_name that holds their paths."
        )
    column = (named or words)[0]
    if not named and matcher.share_found([column], base):
        raise DataError(f"{table.location} has no header. Add a first row that names the columns.")
    return column


def _has_suffixes(values: Sequence[Any]) -> bool:
    present = list(islice((value for value in values if value is not None), 200))
    return 2 * sum(isinstance(value, str) and has_image_suffix(value.strip()) for value in present) > len(
        present
    )


def _holds_names(table: Table, column: str) -> bool:
    return any(isinstance(value, str) for value in table.columns[column].values)
