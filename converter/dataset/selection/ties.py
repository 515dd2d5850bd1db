"""What ties samples to one origin, which `--val-share` keeps on one side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from converter.dataset.detect.origins import origin_of
from converter.dataset.part import ViewPart
from converter.dataset.selection.copies import Codes, firsts, gives_the_same_twice, image_codes
from converter.dataset.selection.labels import Mask
from converter.dataset.selection.stored_images import SourceImages, files_of, stored_images
from converter.errors import UsageError, quote_names
from converter.options import Options
from converter.readers.base import Source
from converter.schema.batches import Indices, as_list, is_value
from converter.schema.class_lists import composed
from converter.schema.fields import Field


class Ties(NamedTuple):
    """Samples that share any of these have one origin. The weakest evidence comes first."""

    name: Codes
    """The key of the original. In another SOURCE or append it may be a coincidence."""
    file: Codes
    """The name of the file that a copy or a tile was made from."""
    image: Codes
    group: Codes
    """The value of `--split-by`."""


class Origins(NamedTuple):
    """What is known of where each sample comes from."""

    ties: Ties
    identities: Codes
    """What each sample's side is drawn from."""
    is_numbered: Mask
    """Whether its key is a bare number, which says nothing outside its own source."""


def find_origins(view: Source, parts: Sequence[ViewPart], options: Options, warnings: list[str]) -> Origins:
    """From the SOURCEs as they are, whichever of their fields `view` has."""
    names, files, is_numbered = map(np.concatenate, zip(*(name_codes(p.reader) for p in parts), strict=True))
    stored = list(_images(view, parts, warnings))
    images, groups = image_codes(stored), np.zeros_like(names)
    # A row's number changes when another is put before it, and its image does not.
    goes_by_image = [
        each.column is not None and not each.reader.image_files(each.column) and _is_data(part)
        for part, each in zip(parts, stored, strict=True)
    ]
    lengths = [part.reader.length or 0 for part in parts]
    identities = np.where(is_numbered & np.repeat(goes_by_image, lengths), images, names)
    if column := options.split_by:
        holders = _holders(view, parts, column)
        groups = np.concatenate([value_codes(each, column, options.fill) for each in holders])
        identities = np.where(groups != 0, groups, identities)
    return Origins(Ties(names, files, images, groups), identities, is_numbered)


def name_codes(source: Source) -> tuple[Codes, Codes, Mask]:
    """`Ties.name`, `Ties.file` and `Origins.is_numbered`."""
    rows = (
        (_code(origin.key), _code(origin.file), key.isdecimal() or _is_marked_number(key))
        for batch in source.stream([])
        for key in batch.keys
        for origin in [origin_of(key)]
    )
    found = np.fromiter(rows, [("name", np.uint64), ("file", np.uint64), ("number", bool)])
    return found["name"], found["file"], found["number"]


def value_codes(source: Source, column: str, fill: Sequence[str] = ()) -> Codes:
    """By the values as text, so that they compare between sources of other types and class lists."""
    field = source.schema[column]
    gap = next((item.partition("=")[2] for item in fill if item.partition("=")[0] == column), "")
    cells = (cell for batch in source.stream([column]) for cell in as_list(batch.columns[column]))
    return np.fromiter((_code(_as_text(field, cell) or gap) for cell in cells), np.uint64)


def leaders(ties: Sequence[Codes]) -> Indices:
    """For each sample, the first that it is tied to, also through others."""
    first = np.arange(len(ties[0]), dtype=np.int64)
    pairs = [(rows, rows[firsts(codes[rows])]) for codes in ties for rows in [np.flatnonzero(codes)]]
    ones, others = map(np.concatenate, zip(*pairs, strict=True))
    while (apart := first[ones] != first[others]).any():
        ones, others = first[ones[apart]], first[others[apart]]
        np.minimum.at(first, np.maximum(ones, others), np.minimum(ones, others))
        while (first != (above := first[first])).any():
            first = above
    return first


def _code(text: str) -> int:
    return xxhash.xxh3_64_intdigest(composed(text).encode(errors="surrogatepass")) if text else 0


def _is_marked_number(key: str) -> bool:
    return key.startswith("+") and key.rpartition(":")[2].isdecimal()


def _as_text(field: Field, cell: Any) -> str:
    cell = cell.tolist() if isinstance(cell, (np.ndarray, np.generic)) else cell
    if not is_value(cell) or cell != cell or (field.type == "class" and cell == -1):
        return ""
    if field.type == "class" and isinstance(cell, int) and 0 <= cell < len(field.classes or ()):
        return (field.classes or ())[cell]
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _is_data(part: ViewPart) -> bool:
    """Whether no code of the user's makes the samples."""
    return isinstance(part.origin, (list, tuple)) or (part.reader.shareable and not part.options.parallel)


def _images(view: Source, parts: Sequence[ViewPart], warnings: list[str]) -> Iterator[SourceImages]:
    """Each SOURCE's main image, or else the column that `--field` makes one of."""
    made = [each.column for each in stored_images(view, view.schema.image.name)] if view.schema.image else []
    for part in parts:
        reader, schema = part.reader, part.reader.schema
        candidates = [schema.image.name if schema.image else None, "image", *made[part.position :][:1]]
        column = next((name for name in candidates if name in schema), None)
        if column and not _is_data(part) and not gives_the_same_twice(reader, column):
            column = None
            if not part.options.split_by:
                warnings.append(
                    f"{part.name} gives other pixels each time, so --val-share cannot tell which samples "
                    "show one image. If some do, name their image in a field, and give it to --split-by."
                )
        yield SourceImages(reader, column, files_of(reader, column, alone=len(parts) == 1))


def _holders(view: Source, parts: Sequence[ViewPart], column: str) -> list[Source]:
    """The SOURCEs, where the column need not be among the fields; or else the view."""
    if all(column in part.reader.schema for part in parts):
        return [part.reader for part in parts]
    if column in view.schema:
        return [view]
    part = next(part for part in parts if column not in part.reader.schema)
    raise UsageError(
        f"--split-by names {quote_names([column])}, and {part.name} has no such column. "
        f"It has {quote_names(part.reader.schema.names, most=30)}."
    )
