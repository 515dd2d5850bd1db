"""One SOURCE of a view, and looking at its cells before the work starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from converter.errors import printable
from converter.options import Options
from converter.readers import Source, list_splits, open_source
from converter.readers.base import Opened
from converter.records import Column
from converter.views.cells import is_value, listed
from converter.views.notes import Found, Notes
from converter.views.recipe import Recipe
from converter.views.sources import Replayed
from converter.views.spool import Spool


def opened(origin: Any) -> Source | None:
    """The source behind what `converter.open` gave, whose images are still encoded."""
    if isinstance(origin, Opened):
        origin = origin.source
    return origin if isinstance(origin, Source) else None


def splits_of(origin: Any, options: Options) -> list[str]:
    return [] if opened(origin) else list_splits(origin, options)


def name_of(origin: Any, position: int) -> str:
    return printable(origin) if isinstance(origin, str) else f"SOURCE {position} ({type(origin).__name__})"


class Part:
    def __init__(
        self, origin: Any, position: int, options: Options, notes: Notes, scratch: str | None
    ) -> None:
        self.origin, self.position, self.name = origin, position, name_of(origin, position)
        self.options, self._notes, self._scratch = options, notes, scratch
        self.split = options.split
        self.reader = opened(origin) or open_source(origin, options, notes.listings[position])
        self.source = self.reader
        """The reader, or what stands in for it once a one-pass reader has been looked at."""

    def remember(self, topic: str, find: Callable[[], Found]) -> Found:
        return self._notes.remember(f"{self.position} {topic}", find)

    def values(self, recipe: Recipe) -> Iterator[Any]:
        """The cells that hold a value, lazily. Of a one-pass source, only those in its first batch."""
        if self.source.length is None and not isinstance(self.source, Replayed):
            self.source = Replayed(self.source)
        for column in self._columns(recipe):
            yield from filter(is_value, listed(column))

    def scan(self, recipe: Recipe) -> Iterator[Column]:
        """Every cell."""
        if self.source.length is None:
            self.source = Spool(self.source, self._scratch)
        return self._columns(recipe)

    def _columns(self, recipe: Recipe) -> Iterator[Column]:
        """From all splits in their own order, so that each split is given the same classes and types."""
        chosen = self.options.split
        for split in splits_of(self.origin, self.options) if chosen else [None]:
            source = (
                self.source
                if split == chosen
                else open_source(self.origin, self.options.replace(split=split))
            )
            if all(column in source.schema for column in recipe.columns):
                yield from map(
                    recipe, source.first if isinstance(source, Replayed) else source.stream(recipe.columns)
                )
