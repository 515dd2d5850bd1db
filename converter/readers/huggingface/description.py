"""Finding out the fields, classes and sizes of a dataset from its shards."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from converter.errors import DataError, UsageError
from converter.readers.huggingface import arrays
from converter.readers.huggingface import features as mapping
from converter.readers.huggingface.features import Features
from converter.readers.huggingface.shards import ArrowShard, drop_cursor, reading
from converter.schema import class_lists
from converter.schema.batches import Indices
from converter.schema.fields import Schema

_PROBED_BYTES = 2 << 20
_IMAGE_BY_PATH_BYTES = 1 << 18


@dataclass
class Description:
    """All that is known of a dataset before its rows are read. Its parts are plain JSON."""

    fields: list[dict[str, Any]]
    rows: list[list[int]]
    """Of each chunk of each shard."""
    sizes: list[list[int]]
    seeks: bool
    least_row_bytes: int = 0
    json_features: Features = field(default_factory=dict)
    renumbered: list[dict[str, list[int]]] = field(default_factory=list)
    """For each shard, the columns whose class ids change, and what they become."""
    warnings: list[str] = field(default_factory=list)
    manifest: str | None = None
    key_column: str | None = None
    untyped: list[str] = field(default_factory=list)
    """The columns that hold files of an unknown kind."""


def describe(
    shards: Sequence[ArrowShard],
    features: Sequence[Features],
    all_splits: Sequence[Features],
    *,
    columns: Sequence[str] | None = None,
    schema: Schema | None = None,
    order: Indices | None = None,
) -> Description:
    """`features` has those of each shard. A `schema` is taken in place of what they would give.

    `order` has the rows in use, where one shard is seen through a selection.
    """
    types = _column_types(shards)
    types = {name: types[name] for name in (types if columns is None else columns)}
    described = Description(
        fields=[],
        rows=[shard.rows.tolist() for shard in shards],
        sizes=[shard.sizes.tolist() for shard in shards],
        seeks=all(shard.seeks for shard in shards),
    )
    own = [{name: mapping.class_names(each.get(name)) for name in types} for each in features]
    classes = {
        name: class_lists.merged(mapping.class_names(each.get(name)) for each in (*all_splits, *features))
        for name in types
        if any(names[name] for names in own)
    }
    described.renumbered = [
        {name: places for name in classes if (places := class_lists.renumbering(names[name], classes[name]))}
        for names in own
    ]
    head = _FirstRows(shards, list(types), order)
    probe = mapping.ColumnProbe(
        head.first, lambda name, items: all(_may_hold(each, name, items) for each in shards)
    )
    if schema is None:
        try:
            fields, described.warnings = mapping.map_columns(types, features[0], classes, probe)
            schema = Schema(fields)
            described.untyped = [
                name
                for name, kind in types.items()
                if mapping.holds_unknown_files(kind, features[0].get(name))
            ]
        except UsageError as error:
            raise DataError(f"{shards[0].name} cannot be read. {error}") from error
    for name in sorted({name for each in described.renumbered for name in each}):
        described.warnings.append(
            f"The splits or files number the classes of {name!r} differently. They are matched by name "
            f"and share one list of {len(classes[name])}."
        )
    described.fields = schema.to_json()
    described.json_features = {each.name: features[0].get(each.name) for each in schema.of_type("json")}
    described.least_row_bytes = head.row_bytes(schema)
    drop_cursor()
    return described


def _may_hold(shard: ArrowShard, name: str, items: int) -> bool:
    with reading(shard.name):
        return pa.types.is_null(shard.schema.field(name).type) or shard.may_hold(name, items)


class _FirstRows:
    """The first rows, read once for all columns, because that may mean decoding a large page."""

    def __init__(self, shards: Sequence[ArrowShard], columns: list[str], order: Indices | None) -> None:
        self._shards, self._columns, self._order = shards, columns, order
        self._pieces: list[dict[str, Any]] | None = None

    def _read(self) -> list[dict[str, Any]]:
        if self._pieces is None:
            self._pieces, count, size = [], 0, 0
            for shard in self._shards:
                start, total = 0, int(shard.rows.sum()) if self._order is None else len(self._order)
                while start < total and count < 1024 and size < _PROBED_BYTES:
                    stop = min(start + max(count, 4), total)
                    rows = (
                        np.arange(start, stop) if self._order is None else np.unique(self._order[start:stop])
                    )
                    with reading(shard.name):
                        pieces = list(shard.pieces(rows, self._columns))
                    size += sum(array.nbytes for piece in pieces for array in piece.values())
                    self._pieces += pieces
                    count, start = count + stop - start, stop
        return self._pieces

    def first(self, name: str, most: int) -> list[Any]:
        """Nulls do not count towards `most`."""
        found = []
        for piece in self._read():
            if most > 0 and piece[name].null_count < len(piece[name]):
                found.append(piece[name])
                most -= len(piece[name]) - piece[name].null_count
        return found

    def row_bytes(self, schema: Schema) -> int:
        """What a row weighs where that is more than it takes in its file."""
        pieces = self._read()
        rows = sum(len(piece[self._columns[0]]) for piece in pieces)
        decoded = sum(array.nbytes for piece in pieces for array in piece.values()) // max(rows, 1)
        by_path = sum(
            any(map(_by_path, self.first(each.name, 8))) for each in schema.of_type("image", "mask")
        )
        packed = not all(shard.seeks for shard in self._shards)
        return int(decoded * packed + by_path * _IMAGE_BY_PATH_BYTES)


def _by_path(array: Any) -> bool:
    if pa.types.is_struct(array.type):
        return bool(array.field("bytes").null_count > array.null_count)
    return arrays.is_text(array.type)


def _column_types(shards: Sequence[ArrowShard]) -> Mapping[str, Any]:
    first = shards[0]
    with reading(first.name):
        types = {each.name: each.type for each in first.schema}
        if len(types) < len(first.schema) or not types or "" in types:
            raise DataError(
                f"{first.name} has no columns, or their names are empty or repeated. Rename them."
            )
        for name, kind in types.items():
            mapping.check_nesting(name, kind)
    for shard in shards[1:]:
        with reading(shard.name):
            if shard.schema.equals(first.schema):
                continue
            differing = sorted(set(shard.schema.names) ^ set(types))
            for each in () if differing else shard.schema:
                mapping.check_nesting(each.name, each.type)
                if not _alike(_outline(each.type), _outline(types[each.name])):
                    differing.append(each.name)
                elif _is_wider(each.type, types[each.name]):
                    types[each.name] = each.type
        if differing:
            raise DataError(
                f"{shard.name} and {first.name} differ in the columns {', '.join(map(repr, differing))}, so "
                "they are not one dataset. Give one of the files, or move the other away."
            )
    return types


def _is_wider(kind: Any, other: Any) -> bool:
    items, others = arrays.list_axes(kind)[1], arrays.list_axes(other)[1]
    if pa.types.is_integer(items) and pa.types.is_integer(others):
        return bool(items.bit_width > others.bit_width)
    return bool(pa.types.is_null(others) and not pa.types.is_null(kind))


def _outline(kind: Any) -> Any:
    """What two files' types must share for their values to go in one field."""
    kind = arrays.value_type(kind)
    if pa.types.is_struct(kind):
        return {each.name: _outline(each.type) for each in kind}
    if arrays.is_list(kind):
        return {"[]": _outline(kind.value_type)}
    return (
        "text"
        if arrays.is_text(kind)
        else "bytes"
        if arrays.is_bytes(kind)
        else re.sub(r"^u?int\d+", "int", str(kind))
    )


def _alike(one: Any, other: Any) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_alike(one[name], other[name]) for name in one)
    return one == other or "null" in (one, other)
