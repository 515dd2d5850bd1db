"""Sources that are made of other sources."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.readers.base import Source
from converter.records import Batch, Column, Indices
from converter.schema import Schema
from converter.views.cells import listed
from converter.views.recipe import Recipe


class Wrapper(Source):
    """Gives what `inner` gives, until a subclass says otherwise."""

    def __init__(self, inner: Source) -> None:
        self.inner = inner
        self.format, self.schema, self.length = inner.format, inner.schema, inner.length
        self.shareable, self.cheap_to_shuffle = inner.shareable, inner.cheap_to_shuffle

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return self.inner.read(indices, columns)

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self.inner.estimated_bytes(indices)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return self.inner.stream(columns)


class Shaped(Wrapper):
    """The fields that recipes make. Only the columns that they need are read."""

    def __init__(self, inner: Source, recipes: Sequence[Recipe]) -> None:
        super().__init__(inner)
        self.schema = Schema(recipe.field for recipe in recipes)
        self._recipes = {recipe.field.name: recipe for recipe in recipes}

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return self._make(self.inner.read(indices, self._needed(columns)), columns)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return (self._make(batch, columns) for batch in self.inner.stream(self._needed(columns)))

    def column_of(self, name: str) -> str | None:
        """The column of `inner` that a field is made from, if it is just one."""
        columns = self._recipes[name].columns
        return columns[0] if len(columns) == 1 else None

    def _needed(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(column for name in names for column in self._recipes[name].columns))

    def _make(self, batch: Batch, names: Sequence[str]) -> Batch:
        return Batch(batch.keys, {name: self._recipes[name](batch) for name in names})


class Picked(Wrapper):
    """The samples at `order`."""

    def __init__(self, inner: Source, order: Indices) -> None:
        super().__init__(inner)
        self._order, self.length = order, len(order)

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return self.inner.read(self._order[indices], columns)

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self.inner.estimated_bytes(self._order[indices])

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return Source.stream(self, columns)


class Head(Wrapper):
    """The first samples, also of an endless iterable."""

    def __init__(self, inner: Source, limit: int) -> None:
        super().__init__(inner)
        self._limit = limit
        self.length = None if inner.length is None else min(inner.length, limit)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        if self.length is not None:
            yield from Source.stream(self, columns)
            return
        left = self._limit
        for batch in self.inner.stream(columns):
            yield batch if len(batch) <= left else batch.take(range(left))
            left -= len(batch)
            if left <= 0:
                return


class Filtered(Wrapper):
    """The samples of a one-pass source for which `keep` of one column is true."""

    def __init__(self, inner: Source, column: str, keep: Callable[[Column], NDArray[np.bool_]]) -> None:
        super().__init__(inner)
        self._column, self._keep = column, keep

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        for batch in self.inner.stream(list(dict.fromkeys([*columns, self._column]))):
            rows = np.flatnonzero(self._keep(batch.columns[self._column]))
            if len(rows):
                yield _only(batch, columns).take(rows)


class Replayed(Wrapper):
    """A one-pass source whose first batch can be looked at before the pass."""

    def __init__(self, inner: Source) -> None:
        super().__init__(inner)
        rest = inner.stream(inner.schema.names)
        self.first = list(itertools.islice(rest, 1))
        self._batches: Iterator[Batch] | None = itertools.chain(self.first, rest)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        batches, self._batches = self._batches, None
        return self.inner.stream(columns) if batches is None else (_only(each, columns) for each in batches)


class Joined(Source):
    """Sources end to end. A key begins with its source's position, as in `1:cat/7.jpg`."""

    def __init__(self, parts: Sequence[Source], schema: Schema) -> None:
        self.parts, self.schema = parts, schema
        self.format = "+".join(dict.fromkeys(part.format for part in parts))
        self.shareable = all(part.shareable for part in parts)
        self.cheap_to_shuffle = all(part.cheap_to_shuffle for part in parts)
        self._starts = np.cumsum([0, *(part.length or 0 for part in parts)], dtype=np.int64)
        self.length = None if any(part.length is None for part in parts) else int(self._starts[-1])

    def _shares(self, indices: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """For each source that has any of `indices`: its position, which of them, and its own indices."""
        owners = np.searchsorted(self._starts[1:-1], indices, side="right")
        for owner in sorted(set(owners.tolist())) or [0]:
            rows = np.flatnonzero(owners == owner)
            yield owner, rows, indices[rows] - self._starts[owner]

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        shares = list(self._shares(indices))
        batches = [_marked(owner, self.parts[owner].read(own, columns)) for owner, _, own in shares]
        if len(batches) == 1:
            return batches[0]
        keys = [key for batch in batches for key in batch.keys]
        whole = Batch(keys, {name: _end_to_end([each.columns[name] for each in batches]) for name in columns})
        return whole.take(np.argsort(np.concatenate([rows for _, rows, _ in shares])))

    def estimated_bytes(self, indices: Indices) -> Indices:
        weights = np.zeros(len(indices), np.int64)
        for owner, rows, own in self._shares(indices):
            weights[rows] = self.parts[owner].estimated_bytes(own)
        return weights

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        for position, part in enumerate(self.parts):
            yield from (_marked(position, batch) for batch in part.stream(columns))


def _only(batch: Batch, columns: Sequence[str]) -> Batch:
    return Batch(batch.keys, {name: batch.columns[name] for name in columns})


def _marked(position: int, batch: Batch) -> Batch:
    return Batch([f"{position}:{key}" for key in batch.keys], batch.columns)


def _end_to_end(columns: list[Any]) -> Column:
    # NumPy would turn integers into floats to join them with floats.
    forms = {(each.dtype, each.shape[1:]) if type(each) is np.ndarray else None for each in columns}
    if len(forms) == 1 and None not in forms:
        return np.concatenate(columns)
    return [cell for column in columns for cell in listed(column)]
