"""`--labels` for a source that is no folder: the table is joined by a shared column, or by the keys."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from converter.dataset.columns.groups import Grouped
from converter.dataset.columns.interpret import interpret
from converter.dataset.columns.tables import joined_column, load_table, read_table_file, settle_names
from converter.dataset.detect.names import KEY_COLUMNS, VALUE_COLUMNS, named_like_id, plain_name
from converter.dataset.detect.splits import matching_split
from converter.errors import DataError, UsageError, quote_names
from converter.options import Options
from converter.readers.base import ImageFiles, Source
from converter.readers.tables.source import TableSource
from converter.readers.tables.table import Table
from converter.readers.wrappers import Picked, Wrapper
from converter.schema.batches import Batch, Indices, as_list
from converter.schema.class_lists import composed
from converter.schema.decisions import Decision
from converter.schema.fields import Schema
from converter.schema.manifest import fingerprint
from converter.storage.formats.signatures import has_image_suffix


class _Match(NamedTuple):
    column: str
    """The table's."""
    against: str
    rows: Indices
    """For each sample its row, or -1."""
    repeated: list[str]
    """The values that match several rows."""
    firsts: Indices
    """For each row of the table, the first that has its value."""


def join_table(source: Source, location: str, split: str, options: Options) -> Source:
    """The samples that have a row, in their own order, with the table's columns after their own."""
    if source.length is None:
        raise UsageError(
            "--labels cannot be joined to an iterable. Pass a list, or add the values to each sample."
        )
    data = read_table_file(location)
    table = load_table(data, location, options)
    settle_names([table])
    keys = [key for batch in source.stream([]) for key in batch.keys]
    match = _only_match(source, keys, table, _rows_of_split(table, split), split, options.group)
    side = TableSource(len(table))
    for name in table.columns:
        if name != match.column:
            side.add(name, *joined_column([table], name))
    side.warnings, side.decisions = table.warnings, table.decisions
    if not side.columns:
        raise DataError(f"{table.location} has nothing but {match.column!r}. To choose samples, give --keys.")
    kept = np.flatnonzero(match.rows >= 0)
    typed, rows = interpret(side, options), match.rows[kept]
    if options.group:
        firsts, groups = np.unique(match.firsts, return_inverse=True)
        typed, rows = Grouped(typed, groups, list(typed.schema.names)), np.searchsorted(firsts, rows)
    joined = _WithTable(source if len(kept) == len(keys) else Picked(source, kept), typed, rows)
    replaced = [name for name in side.columns if name in source.schema]
    what = f"{table.location} is joined by {match.column!r}" + (
        f", and replaces {quote_names(replaced)}" if replaced else ""
    )
    joined.decisions += [Decision(what, f"it matches {match.against}", "rename the table's columns")]
    if len(kept) < len(keys):
        lacking = [keys[row] for row in np.flatnonzero(match.rows < 0)[:3]]
        joined.warnings += [
            "Samples without a row in the table were left out: "
            f"{quote_names(lacking, len(keys) - len(kept))}."
        ]
    if not split and len(unused := np.setdiff1d(match.firsts, match.rows)):
        values = map(str, table.columns[match.column].take(unused[:3]))
        joined.warnings += [f"Rows of the table that match no sample: {quote_names(values, len(unused))}."]
    joined.paths = [*source.paths, location]
    joined.fingerprint = source.fingerprint and fingerprint(
        [source.fingerprint, xxhash.xxh3_128_hexdigest(data)]
    )
    return joined


def _rows_of_split(table: Table, split: str) -> Indices:
    """Ids may begin anew in each split."""
    rows = np.arange(len(table), dtype=np.int64)
    column = next((name for name in table.columns if plain_name(name) == "split"), None)
    if column is None or not split:
        return rows
    cells = list(map(str, table.columns[column].take(rows)))
    own = matching_split(list(set(cells)), split)
    return rows if own is None else rows[np.array(cells) == own]


def _only_match(
    source: Source, keys: list[str], table: Table, rows: Indices, split: str, groups: bool
) -> _Match:
    matches = [each for each in _matches(source, keys, table, rows, split) if (each.rows >= 0).any()]
    if not matches:
        raise DataError(
            f"No column of {table.location} ({quote_names(table.columns)}) matches a column of the source "
            f"({quote_names(source.schema.names)}) or its keys, such as {quote_names(keys[:1])}. Give the "
            "table a column of the same name as one of the source's, or a column `key`."
        )
    sound = [each for each in matches if groups or not each.repeated]
    if not sound:
        raise DataError(
            f"{table.location} has several rows for {quote_names(matches[0].repeated)} in "
            f"{matches[0].column!r}. Keep one row for each sample, or give --group."
        )
    best = max(sound, key=lambda each: int((each.rows >= 0).sum()))
    for other in sound:
        if ((other.rows != best.rows) & (other.rows >= 0)).any():
            raise DataError(
                f"{table.location} can be joined by {best.column!r} or by {other.column!r}, with different "
                "results. Rename the column that is not meant."
            )
    return best


def _matches(source: Source, keys: list[str], table: Table, rows: Indices, split: str) -> Iterator[_Match]:
    own = {plain_name(field.name): field.name for field in source.schema.of_type("text", "int")}
    shared = [name for name in table.columns if plain_name(name) in own and name not in VALUE_COLUMNS]
    # A shared column such as `width` may be a new value and no id.
    for column in [name for name in shared if named_like_id(name)] or shared:
        name = own[plain_name(column)]
        cells = [cell for batch in source.stream([name]) for cell in as_list(batch.columns[name])]
        yield _match(column, f"the field {name!r}", cells, table, rows, _spelling(source.schema[name].type))
    # Row numbers match any column of small numbers, and begin anew in each split.
    are_numbers = keys == list(map(str, range(len(keys))))
    for column in table.columns:
        is_key = plain_name(column) in KEY_COLUMNS and not (are_numbers and split and len(rows) == len(table))
        if column not in shared and (is_key or (named_like_id(column) and not are_numbers)):
            forms = (_match(column, "the samples' keys", keys, table, rows, form) for form in _KEY_FORMS)
            yield next(
                (each for each in forms if (each.rows >= 0).any()), _Match(column, "", rows[:0], [], rows[:0])
            )


def _match(
    column: str, against: str, own: Sequence[Any], table: Table, rows: Indices, form: Callable[[Any], str]
) -> _Match:
    row_of: dict[str, int] = {}
    twice, firsts = set(), np.arange(len(table))
    for row, value in zip(rows.tolist(), table.columns[column].take(rows), strict=True):
        if value is not None and row_of.setdefault(form(value), row) != row:
            twice.add(form(value))
            firsts[row] = row_of[form(value)]
    forms = [None if value is None else form(value) for value in own]
    if form in _KEY_FORMS[1:] and len(set(forms)) < len(set(own)):
        forms = [None] * len(forms)  # Shortened like this, the keys no longer tell the samples apart.
    found = np.array([-1 if each is None else row_of.get(each, -1) for each in forms], np.int64)
    return _Match(column, against, found, sorted(twice.intersection(forms)), firsts)


def _text(value: Any) -> str:
    return composed(str(value)).strip()


def _number(value: Any) -> str:
    text = _text(value).removesuffix(".0")
    return text.lstrip("0") or text[-1:]


def _spelling(type: str) -> Callable[[Any], str]:
    return _number if type == "int" else _text


def _path(value: Any) -> str:
    return _text(value).replace("\\", "/").removeprefix("./")


def _stem(value: Any) -> str:
    path = _path(value)
    return posixpath.splitext(path)[0] if has_image_suffix(path) else path


def _bare_name(value: Any) -> str:
    return posixpath.basename(_stem(value))


_KEY_FORMS = (_path, _stem, _bare_name)


class _WithTable(Wrapper):
    warnings: list[str]
    decisions: list[Decision]

    def __init__(self, source: Source, side: Source, rows: Indices) -> None:
        super().__init__(source)
        self._side, self._rows = side, rows
        self.schema = Schema({field.name: field for field in (*source.schema, *side.schema)}.values())
        self.warnings, self.decisions = (
            [*source.warnings, *side.warnings],
            [*source.decisions, *side.decisions],
        )
        self.manifest = None

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        added = [name for name in columns if name in self._side.schema]
        batch = self.inner.read(indices, [name for name in columns if name not in added])
        return Batch(batch.keys, batch.columns | self._side.read(self._rows[indices], added).columns)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return Source.stream(self, columns)

    def image_files(self, column: str) -> ImageFiles | None:
        return None if column in self._side.schema else self.inner.image_files(column)
