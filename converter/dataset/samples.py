"""Reading any source in Python, sample by sample."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex, overload

import numpy as np
from typing_extensions import Self

from converter.dataset.selection.sides import SideSettings
from converter.dataset.view import as_origins, open_view
from converter.errors import UsageError, counted, printable
from converter.options import OPEN_OPTIONS, Options, parse_for
from converter.process.decoding import Sample, ValueDecoder
from converter.readers.base import OpenedDataset, Source
from converter.schema.fields import Field, Schema


def open_samples(source: Any, **options: Any) -> Samples:
    """For loaders. Their seed differs from run to run, so it has no say in `val_share`."""
    parsed = parse_for("converter.open", OPEN_OPTIONS, options)
    return Samples(
        open_view(as_origins(source), parsed, side_settings=SideSettings(seed=Options.seed)), parsed
    )


class Samples(OpenedDataset):
    """A `converter.Dataset` without its preview, which is what loaders and reports build on."""

    def __init__(self, source: Source, options: Options | None = None) -> None:
        self._options = options or Options()
        self._values: ValueDecoder | None = ValueDecoder(source, source.schema, self._options)

    @property
    def source(self) -> Source:
        """Internal: the samples as the reader gives them, with images still encoded."""
        return self._opened.source

    @property
    def _opened(self) -> ValueDecoder:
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


def undecoded(data: Samples, fields: Iterable[Field]) -> ValueDecoder:
    """Some fields of a dataset, with images left as they are so that they can be decoded at a small scale."""
    return ValueDecoder(data.source, Schema(fields), data._options, decodes_images=False)


class _OnePassError(UsageError, TypeError):
    """A TypeError as well, which is how `list` learns that there is no length."""


def chosen_with(data: Samples) -> tuple[str, ...]:
    """The `fields` that it was opened with."""
    return data._options.fields
