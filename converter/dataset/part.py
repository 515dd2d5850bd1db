"""One SOURCE of a view, and looking at its cells before the work starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from converter.dataset.detect.splits import matching_split
from converter.dataset.download.links import with_links
from converter.dataset.fields.recipe import FieldRecipe
from converter.dataset.notes import Found, Notes
from converter.dataset.opening import list_splits, open_source
from converter.dataset.selection.spool import Spool
from converter.dataset.siblings import siblings_of
from converter.errors import ConverterError, printable
from converter.options import Options
from converter.readers.base import Source
from converter.readers.wrappers import Replayed
from converter.schema.batches import Column, as_list, is_value


def name_of(origin: Any, position: int) -> str:
    return printable(origin) if isinstance(origin, str) else f"SOURCE {position} ({type(origin).__name__})"


class ViewPart:
    """One SOURCE of a view, opened, with the means to scan its cells before the work starts."""

    def __init__(
        self, origin: Any, position: int, options: Options, notes: Notes, scratch: str | None
    ) -> None:
        self.origin, self.position, self.name = origin, position, name_of(origin, position)
        self.options, self._notes, self._scratch = options, notes, scratch
        self.split = options.split
        self.reader = with_links(open_source(origin, options, notes.listings[position], scratch), options)
        self.source = self.reader
        """The reader, or what stands in for it once a one-pass reader has been looked at."""
        self.shaped = self.reader.schema
        """Its fields before their class lists are settled."""

    def remember(self, topic: str, find: Callable[[], Found]) -> Found:
        return self._notes.remember(f"{self.position} {topic}", find)

    def peekable(self) -> Source:
        """The source. If it can be read only once, its first batch is kept as `first`."""
        if self.source.length is None and not isinstance(self.source, Replayed):
            self.source = Replayed(self.source)
        return self.source

    def make_rereadable(self) -> None:
        if self.source.length is None:
            self.source = Spool(self.source, self._scratch)

    def values(self, recipe: FieldRecipe) -> Iterator[Any]:
        """The cells that hold a value, lazily. Of a one-pass source, only those in its first batch."""
        self.peekable()
        for column in self._columns(recipe):
            yield from filter(is_value, as_list(column))

    def scan(self, recipe: FieldRecipe) -> Iterator[Column]:
        """Every cell."""
        self.make_rereadable()
        return self._columns(recipe)

    def scan_siblings(self, recipe: FieldRecipe) -> Iterator[list[Column]]:
        """The cells of each split that lies beside the SOURCE, can be read, and has the same columns."""
        for origin, options in siblings_of(self.origin, self.options):
            try:
                source = open_source(origin, options)
                if all(
                    name in source.schema and source.schema[name] == self.source.schema[name]
                    for name in recipe.columns
                ):
                    yield list(map(recipe, source.stream(recipe.columns)))
            except ConverterError:
                continue

    def _columns(self, recipe: FieldRecipe) -> Iterator[Column]:
        for source in self.splits(recipe):
            yield from map(
                recipe, source.first if isinstance(source, Replayed) else source.stream(recipe.columns)
            )

    def splits(self, recipe: FieldRecipe, *excused: type[Exception]) -> Iterator[Source]:
        """All that have the field, in their own order, so that each is given the same classes and types.

        One that raises an `excused` error as it is opened is passed over.
        """
        chosen = self.options.split
        splits = list_splits(self.origin, self.options, in_columns=True) if chosen else []
        chosen = chosen and matching_split(splits, chosen)
        # A split that is none of them, as `all` is, holds them all.
        for split in splits if chosen else (chosen,):
            try:
                source = (
                    self.source
                    if split == chosen
                    else open_source(self.origin, self.options.replace(split=split))
                )
            except excused:
                continue
            if all(column in source.schema for column in recipe.columns):
                yield source
