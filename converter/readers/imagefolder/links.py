"""Which columns of a table name files, and which files they name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from converter.errors import DataError, SampleError
from converter.formats.signatures import has_image_suffix
from converter.readers.imagefolder.matching import Found, Matcher, Unlisted
from converter.readers.imagefolder.names import some
from converter.readers.python.pictures import named_like_image, named_like_mask
from converter.readers.tables.requests import Requests, plain_name
from converter.readers.tables.table import PATH_COLUMNS, Table
from converter.records import Indices
from converter.schema import Field

_FURTHER = re.compile(r"(.+?)[ _]file[ _]?name", re.IGNORECASE)


@dataclass
class Links:
    """The file of each row."""

    listed: Indices
    """Its place in the listing, or -1."""
    others: dict[int, Unlisted | SampleError]
    """By row, for those that are neither listed nor blank."""

    @classmethod
    def of(cls, found: Sequence[Found]) -> Links:
        listed = np.array([each if isinstance(each, int) else -1 for each in found], np.int64)
        others = ((row, found[row]) for row in np.flatnonzero(listed < 0).tolist())
        return cls(listed, {row: each for row, each in others if isinstance(each, (Unlisted, SampleError))})


def file_columns(table: Table, base: str, matcher: Matcher, requests: Requests) -> dict[str, Field]:
    """The image and mask fields by their columns, the main image first."""
    stated = {column: field for column, field in table.fields.items() if column in table.columns}
    if declared := {
        c: f for c, f in stated.items() if f.type in ("image", "mask") and _holds_names(table, c)
    }:
        return declared
    further = {column: match[1] for column in table.columns if (match := _FURTHER.fullmatch(column))}
    main = next((column for column in table.columns if plain_name(column) == "filename"), None)
    if main is None and not further:
        main = _path_column(table, base, matcher)
    fields = {} if main is None else {main: Field("image", "image")}
    for column, cells in table.columns.items():
        if column == main:
            continue
        wanted = requests.types(column) & {"image", "mask"}
        if column in further or (wanted and _holds_names(table, column)):
            name = column if requests.names(column) else further.get(column, column)
        elif (
            named_like_mask(column)
            and _has_suffixes(cells.values)
            and matcher.share_found(cells.values, base)
        ):
            name = column
        else:
            continue
        if name != column and (name in table.columns or any(name == field.name for field in fields.values())):
            name = column
        fields[column] = Field(
            name, "mask" if "mask" in wanted or (named_like_mask(name) and not wanted) else "image"
        )
    if all(field.type == "mask" for field in fields.values()):
        main = _path_column(
            replace(table, columns={c: v for c, v in table.columns.items() if c not in fields}), base, matcher
        )
        fields = {main: Field("image", "image")} | fields
    return dict(sorted(fields.items(), key=lambda item: item[1].type == "mask"))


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
    # Row numbers and labels also match files called 0.jpg, so bare names count only where they are unmistakable.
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
            f"{some(list(table.columns))}. Call that column file_name."
        )
    column = (named or words)[0]
    if not named and matcher.share_found([column], base):
        raise DataError(f"{table.location} has no header. Add a first row that names the columns.")
    return column


def _has_suffixes(values: Sequence[Any]) -> bool:
    present = [value for value in values[:200] if value is not None]
    return 2 * sum(isinstance(value, str) and has_image_suffix(value.strip()) for value in present) > len(
        present
    )


def _holds_names(table: Table, column: str) -> bool:
    return any(isinstance(value, str) for value in table.columns[column].values)
