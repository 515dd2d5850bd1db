"""Which columns of a table name files, and which files they name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from converter.dataset.columns.requests import Requests
from converter.dataset.detect.names import PATH_COLUMNS, named_like_image, named_like_mask, plain_name
from converter.dataset.layouts.matching import Matcher
from converter.errors import DataError, quote_names
from converter.readers.tables.table import Table
from converter.schema.fields import Field
from converter.storage.formats.signatures import has_image_suffix

_FURTHER = re.compile(r"(.+?)[ _]file[ _]?name", re.IGNORECASE)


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
            column: cells
            for column, cells in others.items()
            if _has_suffixes(cells.values) and matcher.share_found(cells.values, base)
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
        if match := _FURTHER.fullmatch(column):
            name = column if requests.names(column) or match[1] in table.columns else match[1]
        elif (wanted and _holds_names(table, column)) or (
            named_like_mask(column)
            and _has_suffixes(cells.values)
            and matcher.share_found(cells.values, base)
        ):
            name = column
        else:
            continue
        yield column, Field(name, "mask" if "mask" in wanted else "image")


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
            f"{quote_names(list(table.columns))}. {_remedy(table)}."
        )
    column = (named or words)[0]
    if not named and matcher.share_found([column], base):
        raise DataError(f"{table.location} has no header. Add a first row that names the columns.")
    return column


def _remedy(table: Table) -> str:
    if {"images", "annotations"} <= table.columns.keys():
        return "COCO's format is not read: write JSON Lines with a row for each image, with its file_name"
    firsts = (str(value) for cells in table.columns.values() for value in cells.values[:1])
    if any(has_image_suffix(value.rpartition("#")[0]) for value in (*table.columns, *firsts)):
        return "Remove the # and the number after each file name; several rows may name one file"
    return "Give it a column file_name that holds the images' paths, or do without the table"


def _has_suffixes(values: Sequence[Any]) -> bool:
    present = [value for value in values[:200] if value is not None]
    return 2 * sum(isinstance(value, str) and has_image_suffix(value.strip()) for value in present) > len(
        present
    )


def _holds_names(table: Table, column: str) -> bool:
    return any(isinstance(value, str) for value in table.columns[column].values)
