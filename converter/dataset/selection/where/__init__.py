"""`--where`: the samples for which an expression is true."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from converter.dataset.selection.labels import Mask
from converter.dataset.selection.objects import KeptBoxes
from converter.dataset.selection.where.expression import Expression
from converter.dataset.selection.where.operations import REMEDY, has_gaps, known
from converter.dataset.selection.where.sizes import read_sizes, sizes_of_cells
from converter.dataset.selection.where.terms import ValueTable, joined
from converter.dataset.sources import JoinedSources, Shaped
from converter.errors import NOT_FETCHED, SampleError, UsageError, quote_names
from converter.options import Options
from converter.process.values import coerce, is_image, parse_fills
from converter.readers.base import Source
from converter.readers.wrappers import Picked, Wrapper
from converter.schema.batches import Batch, Column, Indices, as_list, is_value
from converter.schema.fields import Field, Schema

__all__ = ["Where", "WhereStream", "WithRowErrors"]

_ROWS_AT_ONCE = 1 << 16


class Where:
    """Evaluates `--where`. A sample on which it cannot be decided is bad, and follows `--on-error`."""

    def __init__(self, view: Source, options: Options) -> None:
        fields = {field.name: field for field in view.schema}
        left_out = {name: field for name, field in _columns_of(view).items() if name not in fields}
        self._expressions = [Expression(text, fields | left_out) for text in options.where]
        self._condition = joined(False, [each.condition for each in self._expressions])
        self._used = {name: field for each in self._expressions for name, field in each.used.items()}
        self._fills = parse_fills(view.schema, [item for item in options.fill if _fills_field(item, fields)])
        self.source = _with_columns(view, [name for name in self._used if name in left_out])
        """The view, with the columns that only the expressions need."""
        self.names = list(self._used)

    def choose(self, chosen: Mask) -> dict[int, str]:
        """Clear the samples that do not pass. Returns why, for those on which it cannot be decided."""
        self._check_paths()
        pictures = [name for name, field in self._used.items() if field.kind.is_picture]
        others = [name for name in self._used if name not in pictures]
        faults: dict[int, str] = {}
        indices = np.flatnonzero(chosen)
        for start in range(0, len(indices), _ROWS_AT_ONCE):
            some = indices[start : start + _ROWS_AT_ONCE]
            sizes = {name: read_sizes(self.source, name, some) for name in pictures}
            done = 0
            for count, columns in self._batches(some, others):
                columns |= {name: each[done : done + count] for name, each in sizes.items()}
                keep, errors = self._test(count, columns)
                chosen[some[done : done + count]] = keep
                faults |= {int(some[done + row]): error.reason for row, error in errors.items()}
                done += count
        return faults

    def _batches(self, indices: Indices, names: list[str]) -> Iterator[tuple[int, dict[str, list[Any]]]]:
        if not names:
            yield len(indices), {}
            return
        for batch in Picked(self.source, indices).stream(names):
            yield len(batch), {name: self._values(name, batch.columns[name]) for name in names}

    def test(self, batch: Batch) -> tuple[Mask, dict[int, SampleError]]:
        return self._test(len(batch), {name: self._values(name, batch.columns[name]) for name in self.names})

    def _test(self, count: int, columns: Mapping[str, list[Any]]) -> tuple[Mask, dict[int, SampleError]]:
        """A sample with an error stays, to be reported."""
        results = self._condition.values(ValueTable(count, columns))
        errors = {}
        if has_gaps(results):
            errors = {row: each for row, each in enumerate(results) if _is_fault(each)}
        return np.fromiter(map(bool, results), bool, count), errors

    def _values(self, name: str, column: Column) -> list[Any]:
        """Plain Python values, with None for a null, and errors in place."""
        field, fill = self._used[name], self._fills.get(name)
        if field.kind.is_picture:
            cells = sizes_of_cells(column)
        elif field.type == "json":
            cells = [fill if cell is None else _plain(cell) for cell in as_list(column)]
        else:
            if field.kind.is_array and any(map(is_image, as_list(column))):
                raise UsageError(
                    f"--where cannot look at the pixels in {name!r}. Leave it out of the expression."
                )
            result = coerce(field, column, fill)
            cells = list(as_list(result.column))
            if field.kind.is_array or (field.type == "float" and np.isnan(result.column).any()):
                cells = list(map(_plain, cells))
            elif field.kind.is_opaque:
                cells = [
                    each if row in result.errors else field.kind.pack(each) for row, each in enumerate(cells)
                ]
            stored = as_list(column) if result.errors else []
            for row, error in result.errors.items():
                cells[row] = None if stored[row] is None else error
        if not has_gaps(cells):
            return cells
        return [cell.at(field=name) if type(cell) is SampleError else cell for cell in cells]

    def _check_paths(self) -> None:
        """A misspelt key would be a null in every sample."""
        for expression in self._expressions:
            for term in expression.paths:
                name = str(term.path[0])
                columns = (self._values(name, batch.columns[name]) for batch in self.source.stream([name]))
                found = (
                    cell
                    for column in columns
                    for cell in term.values(ValueTable(len(column), {name: column}))
                )
                if not any(map(_holds_value, found)):
                    path = ".".join(map(str, term.path))
                    raise expression.wrong(
                        f"names {quote_names([path])}, which no sample has. Check its spelling"
                    )


def _is_fault(result: Any) -> bool:
    """A row that needs the size of an image which is not yet fetched is tested again when it is."""
    return type(result) is SampleError and result.kind != NOT_FETCHED


def _holds_value(cell: Any) -> bool:
    return any(map(_holds_value, cell)) if isinstance(cell, list) else is_value(cell)


def _plain(cell: Any) -> Any:
    return known(cell.tolist() if isinstance(cell, (np.ndarray, np.generic)) else cell)


def _fills_field(item: str, fields: Mapping[str, Field]) -> bool:
    return any(item.startswith(f"{name}=") for name in fields)


def _columns_of(view: Source) -> dict[str, Field]:
    """Those that every SOURCE has in the same type, also where `--field` leaves them out."""
    if isinstance(view, KeptBoxes):
        return _columns_of(view.inner)
    if isinstance(view, JoinedSources):
        first, *others = map(_columns_of, view.parts)
        return {
            name: field for name, field in first.items() if all(each.get(name) == field for each in others)
        }
    return {field.name: field for field in view.inner.schema} if isinstance(view, Shaped) else {}


def _with_columns(view: Source, names: list[str]) -> Source:
    if not names:
        return view
    if isinstance(view, KeptBoxes):
        return view.around(_with_columns(view.inner, names))
    if isinstance(view, JoinedSources):
        parts = [_with_columns(part, names) for part in view.parts]
        return JoinedSources(parts, Schema([*view.schema, *(parts[0].schema[name] for name in names)]))
    assert isinstance(view, Shaped)
    return view.with_columns(names)


def _spoiled(batch: Batch, reasons: Mapping[int, str]) -> Batch:
    """With an error in every cell of some rows."""
    if not reasons:
        return batch
    columns = {name: list(as_list(column)) for name, column in batch.columns.items()}
    for row, reason in reasons.items():
        for cells in columns.values():
            cells[row] = SampleError(f"--where cannot be decided: {reason}", REMEDY)
    return Batch(batch.keys, dict(columns))


class WithRowErrors(Wrapper):
    """The samples for which `Where.choose` gave a reason are bad."""

    def __init__(self, inner: Source, reasons: Mapping[int, str]) -> None:
        super().__init__(inner)
        self._reasons = reasons

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        rows = {row: self._reasons[at] for row, at in enumerate(indices.tolist()) if at in self._reasons}
        return _spoiled(self.inner.read(indices, columns), rows)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return Source.stream(self, columns)


class WhereStream(Wrapper):
    """Filters a one-pass source as it is read."""

    def __init__(self, inner: Source, where: Where) -> None:
        super().__init__(inner)
        self._where = where

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        for batch in self._where.source.stream(list(dict.fromkeys([*columns, *self._where.names]))):
            keep, errors = self._where.test(batch)
            if keep.any():
                reasons = {row: error.reason for row, error in errors.items()}
                yield _spoiled(batch.only(columns), reasons).take(np.flatnonzero(keep))
