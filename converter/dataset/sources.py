"""The sources that options make of other sources."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from converter.dataset.fields.recipe import FieldRecipe
from converter.readers.base import Source
from converter.readers.wrappers import EndToEnd, Wrapper
from converter.schema.batches import Batch, Column, Indices
from converter.schema.fields import Schema


class Shaped(Wrapper):
    """The fields that recipes make. Only the columns that they need are read."""

    def __init__(self, inner: Source, recipes: Sequence[FieldRecipe]) -> None:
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

    def with_columns(self, names: Sequence[str]) -> Shaped:
        """Also these columns of `inner`, as they are."""
        added = (FieldRecipe.copy_of(self.inner.schema[name]) for name in names)
        return Shaped(self.inner, [*self._recipes.values(), *added])

    def _needed(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(column for name in names for column in self._recipes[name].columns))

    def _make(self, batch: Batch, names: Sequence[str]) -> Batch:
        return Batch(batch.keys, {name: self._recipes[name](batch) for name in names})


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
                yield batch.only(columns).take(rows)


class JoinedSources(EndToEnd):
    """Sources end to end. A key begins with its source's position, as in `1:cat/7.jpg`."""

    def read_part(self, number: int, indices: Indices, columns: Sequence[str]) -> Batch:
        return _marked(number, self.parts[number].read(indices, columns))

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        for position, part in enumerate(self.parts):
            yield from (_marked(position, batch) for batch in part.stream(columns))


def _marked(position: int, batch: Batch) -> Batch:
    return Batch([f"{position}:{key}" for key in batch.keys], batch.columns)
