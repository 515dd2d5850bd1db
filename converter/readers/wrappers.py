"""Sources that are made of other sources."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from converter.readers.base import ImageFiles, Source
from converter.readers.provenance import Provenance
from converter.schema.batches import Batch, Indices, concatenate
from converter.schema.fields import Schema


class Wrapper(Source):
    """A source that passes each call on to `inner`. A subclass overrides what it changes."""

    def __init__(self, inner: Source) -> None:
        self.inner = inner
        self.format, self.schema, self.length = inner.format, inner.schema, inner.length
        self.shareable, self.cheap_to_shuffle = inner.shareable, inner.cheap_to_shuffle
        self.provenance, self.is_interpreted = inner.provenance, inner.is_interpreted

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return self.inner.read(indices, columns)

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self.inner.estimated_bytes(indices)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return self.inner.stream(columns)

    def fetch_image(self, path: str) -> bytes:
        return self.inner.fetch_image(path)

    def listing(self) -> bytes | None:
        return self.inner.listing()


class Picked(Wrapper):
    """The samples at `order`."""

    def __init__(self, inner: Source, order: Indices) -> None:
        super().__init__(inner)
        self._order, self.length = order, len(order)

    def inner_indices(self, indices: Indices) -> Indices:
        return self._order[indices]

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return self.inner.read(self._order[indices], columns)

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self.inner.estimated_bytes(self._order[indices])

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return Source.stream(self, columns)

    def image_files(self, column: str) -> ImageFiles | None:
        files = self.inner.image_files(column)
        if files is None:
            return None
        sizes, pieces, order = files.sizes, files.pieces, self._order
        return files._replace(
            sizes=lambda indices: sizes(order[indices]),
            pieces=(lambda indices, *spans: pieces(order[indices], *spans)) if pieces else None,
        )


class Replayed(Wrapper):
    """A one-pass source whose first batch can be looked at before the pass."""

    def __init__(self, inner: Source) -> None:
        super().__init__(inner)
        rest = inner.stream(inner.schema.names)
        self.first = list(itertools.islice(rest, 1))
        self._batches: Iterator[Batch] | None = itertools.chain(self.first, rest)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        batches, self._batches = self._batches, None
        return self.inner.stream(columns) if batches is None else (each.only(columns) for each in batches)


class Concatenation(Source):
    """Sources with the same fields, end to end."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._starts = np.cumsum([0, *lengths], dtype=np.int64)
        self.length = int(self._starts[-1])

    @abstractmethod
    def part(self, number: int) -> Source: ...

    def read_part(self, number: int, indices: Indices, columns: Sequence[str]) -> Batch:
        return self.part(number).read(indices, columns)

    def _by_part(self, indices: Indices) -> Iterator[tuple[int, Indices, Indices]]:
        """Each part that is concerned, with the rows of `indices` that lie in it and their places there."""
        numbers = np.searchsorted(self._starts[1:-1], indices, side="right")
        order = np.argsort(numbers, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            number = int(numbers[rows[0]]) if len(rows) else 0
            yield number, rows, indices[rows] - self._starts[number]

    def estimated_bytes(self, indices: Indices) -> Indices:
        sizes = np.empty(len(indices), np.int64)
        for number, rows, own in self._by_part(indices):
            sizes[rows] = self.part(number).estimated_bytes(own)
        return sizes

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        shares = list(self._by_part(indices))
        batches = [self.read_part(number, own, columns) for number, _, own in shares]
        if len(batches) == 1:
            return batches[0]
        keys = [key for batch in batches for key in batch.keys]
        whole = Batch(keys, {name: concatenate([each.columns[name] for each in batches]) for name in columns})
        return whole.take(np.argsort(np.concatenate([rows for _, rows, _ in shares])))


class EndToEnd(Concatenation):
    """Of sources that are open already."""

    def __init__(self, parts: Sequence[Source], schema: Schema) -> None:
        super().__init__([part.length or 0 for part in parts])
        self.parts, self.schema = parts, schema
        self.format = "+".join(dict.fromkeys(part.format for part in parts))
        self.shareable = all(part.shareable for part in parts)
        self.cheap_to_shuffle = all(part.cheap_to_shuffle for part in parts)
        self.provenance, self.is_interpreted = Provenance.total([part.provenance for part in parts]), True
        if any(part.length is None for part in parts):
            self.length = None

    def part(self, number: int) -> Source:
        return self.parts[number]
