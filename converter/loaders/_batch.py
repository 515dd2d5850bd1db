"""The stored values of one batch, as every loader presents them to the code that they share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from converter.errors import SampleError
from converter.loaders._framing import Framing, Placements
from converter.loaders._random import Draws
from converter.schema.batches import Column, Indices
from converter.schema.fields import Field

_Result = TypeVar("_Result")


class StoredBatch(ABC):
    def __init__(self, draws: Draws) -> None:
        self.draws, self.indices = draws, draws.indices
        self._sizes: dict[str, Indices] = {}
        self._placements: dict[tuple[str, Framing], Placements] = {}

    @abstractmethod
    def values(self, field: Field) -> Column:
        """A field as it is stored."""

    @abstractmethod
    def image_sizes(self, image: Field) -> Indices:
        """The height and width of each image, found without decoding."""

    @abstractmethod
    def key(self, row: int) -> str:
        """What a person can find a sample by."""

    def placements(self, image: Field, framing: Framing) -> Placements:
        if image.name not in self._sizes:
            self._sizes[image.name] = self.image_sizes(image)
        if (image.name, framing) not in self._placements:
            placed = framing.place(self._sizes[image.name], self.draws)
            self._placements[image.name, framing] = placed
        return self._placements[image.name, framing]

    def map(self, field: Field, function: Callable[..., _Result], *columns: Iterable[Any]) -> list[_Result]:
        """Call a function for each sample. A SampleError gets the sample's key and the field's name."""
        results = []
        for row, cells in enumerate(zip(*columns, strict=True)):
            try:
                results.append(function(*cells))
            except SampleError as error:
                raise error.at(self.key(row), field.name) from None
        return results
