"""A source as it was interpreted."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from converter.readers.base import ImageFiles, Source
from converter.readers.wrappers import Wrapper
from converter.schema.batches import Batch, Column, Indices
from converter.schema.fields import Field, Schema

Cast = Callable[[Column], Column]
"""A module-level function or a partial of one, so that a source pickles."""

_BYTES_OF_AN_UNREAD_IMAGE = 1 << 19
_UNREAD_IMAGES_AT_ONCE = 8


class Typed(NamedTuple):
    """How a raw column becomes a field."""

    field: Field
    column: str
    casts: tuple[Cast, ...] = ()
    holds_paths: bool = False
    """Whether its cells are small only until the images that they name are read."""


class Interpreted(Wrapper):
    def __init__(self, raw: Source, typed: Sequence[Typed]) -> None:
        super().__init__(raw)
        self.schema = Schema(each.field for each in typed)
        self.fingerprint, self.is_interpreted = raw.fingerprint_as(self.schema), True
        self._typed = {each.field.name: each for each in typed}
        self._unread_images = sum(each.holds_paths for each in typed)

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        return self._cast(self.inner.read(indices, self._raw(columns)), columns)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        batches = self.inner.stream(self._raw(columns))
        if any(self._typed[name].holds_paths for name in columns):
            batches = (each for batch in batches for each in _in_pieces(batch))
        return (self._cast(batch, columns) for batch in batches)

    def estimated_bytes(self, indices: Indices) -> Indices:
        return self.inner.estimated_bytes(indices) + self._unread_images * _BYTES_OF_AN_UNREAD_IMAGE

    def image_files(self, column: str) -> ImageFiles | None:
        raw = self.inner.schema[self._typed[column].column]
        return self.inner.image_files(raw.name) if raw.type == "image" else None

    def _raw(self, names: Sequence[str]) -> list[str]:
        return [self._typed[name].column for name in names]

    def _cast(self, batch: Batch, names: Sequence[str]) -> Batch:
        columns = {}
        for name in names:
            column = batch.columns[self._typed[name].column]
            for cast in self._typed[name].casts:
                column = cast(column)
            columns[name] = column
        return Batch(batch.keys, columns)


def _in_pieces(batch: Batch) -> Iterator[Batch]:
    for start in range(0, len(batch), _UNREAD_IMAGES_AT_ONCE):
        yield batch.take(range(start, min(start + _UNREAD_IMAGES_AT_ONCE, len(batch))))
