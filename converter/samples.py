"""Reading any source in Python, sample by sample."""

from __future__ import annotations

import json
import logging
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, SupportsIndex, overload

import numpy as np
from typing_extensions import Self

from converter.errors import SampleError, UsageError, printable
from converter.options import OPEN_OPTIONS, Options, parse_for
from converter.prepare.values import coerce, is_image, parse_fills
from converter.readers.base import Opened, Source
from converter.readers.python.opened import OpenedSamples
from converter.records import Batch, Column
from converter.schema import Field, Schema
from converter.storage.text import CAPTIONS_WARNING
from converter.views import as_origins, open_view
from converter.wording import counted

Sample = dict[str, Any]


def open_samples(source: Any, **options: Any) -> Samples:
    parsed = parse_for("converter.open", OPEN_OPTIONS, options)
    return Samples(open_view(as_origins(source), parsed), parsed)


class Samples(Opened):
    """A `converter.Dataset` without its preview, which is what loaders and reports build on."""

    def __init__(self, source: Source, options: Options | None = None) -> None:
        self._options = options or Options()
        self._values: Values | None = Values(source, source.schema, self._options)

    @property
    def source(self) -> Source:
        """Internal: the samples as the reader gives them, with images still encoded."""
        return self._opened.source

    @property
    def _opened(self) -> Values:
        if self._values is None:
            raise UsageError("This dataset has been closed. Open it again.")
        return self._values

    @property
    def schema(self) -> Schema:
        return self.source.schema

    @property
    def classes(self) -> list[str] | None:
        """The class names of the main label."""
        return self.schema.classes

    @property
    def format(self) -> str:
        return self.source.format

    @property
    def warnings(self) -> list[str]:
        """What a conversion of this source would warn of."""
        return list(self.source.warnings)

    def key(self, index: SupportsIndex) -> str:
        """What a person can find a sample by: its path below the source, or its row."""
        return self.source.read(np.array([self._position(index)], np.int64), []).keys[0]

    def close(self) -> None:
        """Let go of open files and temporary copies now, rather than when the dataset is collected."""
        self._values = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        if self.source.length is None:
            raise _OnePassError("This source can only be iterated: it has no length. Convert it first.")
        return self.source.length

    def __bool__(self) -> bool:
        return self.source.length != 0

    @overload
    def __getitem__(self, index: SupportsIndex) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...

    def __getitem__(self, index: SupportsIndex | slice) -> Sample | list[Sample]:
        """One sample, or for a slice a list of them."""
        if not isinstance(index, slice):
            return self._opened.read([self._position(index)])[0]
        return self._opened.read(list(range(len(self))[index]))

    def __iter__(self) -> Iterator[Sample]:
        for batch in self.source.stream(self.schema.names):
            yield from self._opened.samples(batch, skip=self._options.on_error == "skip")

    def __repr__(self) -> str:
        if self._values is None:
            return "<converter.Dataset, closed>"
        length = self.source.length
        size = "one pass" if length is None else counted(length, "sample")
        classes = f", {len(self.classes):,} classes" if self.classes else ""
        return printable(f"<converter.Dataset {self.format}, {size}{classes} ({self.schema})>")

    def _position(self, index: SupportsIndex) -> int:
        try:
            position = operator.index(index)
        except TypeError:
            hint = f" For one field, write data[0][{index!r}]." if isinstance(index, str) else ""
            raise TypeError(f"A dataset is indexed by a whole number or a slice.{hint}") from None
        length = len(self)
        if not -length <= position < length:
            raise IndexError(f"There is no sample {position}: the dataset has {length:,}.")
        return position % length


def undecoded(data: Samples, fields: Iterable[Field]) -> Values:
    """Some fields of a dataset, with images left as they are so that they can be decoded at a small scale."""
    return Values(data.source, Schema(fields), data._options, decodes_images=False)


class Values:
    """Turns the cells of some of a source's fields into the values that users get."""

    def __init__(self, source: Source, schema: Schema, options: Options, decodes_images: bool = True) -> None:
        self.source, self.schema = source, schema
        self._options, self._decodes_images = options, decodes_images
        self._has_more_than_values = decodes_images and bool(schema.image or schema.classes)
        self._fills = parse_fills(source.schema, options.fill)

    def read(self, positions: list[int]) -> list[Sample]:
        if not positions:
            return []
        return list(self.samples(self.source.read(np.array(positions, np.int64), self.schema.names)))

    def samples(self, batch: Batch, skip: bool = False) -> Iterator[Sample]:
        """Images are decoded as their turn comes, so that a batch holds only their files."""
        columns = [(field.name, *self.cells(field, batch.columns[field.name])) for field in self.schema]
        for row, key in enumerate(batch.keys):
            sample = {}
            try:
                for name, cells, finish in columns:
                    cell = cells[row]
                    if type(cell) is SampleError:
                        raise cell
                    sample[name] = finish(cell) if finish else cell
            except SampleError as error:
                if not skip:
                    raise error.at(key, name) from None
            else:
                if self._has_more_than_values:
                    OpenedSamples.note(sample)
                yield sample

    def cells(self, field: Field, column: Column) -> tuple[list[Any], Callable[[Any], Any] | None]:
        """A column's cells, with errors in place, and what is left to do to each."""
        fill = self._fills.get(field.name)
        if field.type in ("array", "ragged") and isinstance(column, list) and any(map(is_image, column)):
            return column, lambda cell: _exact_pixels(field, cell, fill)
        result = coerce(field, column, fill)
        if result.guessed and CAPTIONS_WARNING not in self.source.warnings:
            self.source.warnings = [*self.source.warnings, CAPTIONS_WARNING]
            logging.getLogger("converter").warning(CAPTIONS_WARNING)
        values = result.column
        cells = values.tolist() if isinstance(values, np.ndarray) and values.ndim == 1 else list(values)
        for row, error in result.errors.items():
            cells[row] = error
        if field.type == "mask" or (field.type == "image" and self._decodes_images):
            from converter.prepare.images import decode_mask, decode_rgb

            if field.type == "mask":
                return cells, lambda cell: np.array(decode_mask(cell))
            return cells, lambda cell: decode_rgb(cell, background=self._options.background)
        if field.type in ("array", "ragged"):
            # Copied because a reader's may be read-only, or the user's own.
            return cells, np.array
        return cells, json.loads if field.type == "json" else None


class _OnePassError(UsageError, TypeError):
    """A TypeError as well, which is how `list` learns that there is no length."""


def _exact_pixels(field: Field, cell: Any, fill: Any) -> Any:
    from converter.prepare.images import decode_exact

    result = coerce(field, [decode_exact(cell) if is_image(cell) else cell], fill)
    if result.errors:
        raise result.errors[0]
    return np.array(result.column[0])
