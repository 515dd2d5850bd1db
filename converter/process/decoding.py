"""A source's cells as the Python values that users get."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from converter.errors import SampleError
from converter.options import Options
from converter.process.values import coerce, is_image, parse_fills
from converter.readers.base import Source
from converter.readers.python.opened import OpenedSamples
from converter.schema.batches import Batch, Column
from converter.schema.fields import Field, Schema

Sample = dict[str, Any]


class ValueDecoder:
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
                if not (skip and error.skippable):
                    raise error.at(key, name) from None
            else:
                if self._has_more_than_values:
                    OpenedSamples.note(sample)
                yield sample

    def cells(self, field: Field, column: Column) -> tuple[list[Any], Callable[[Any], Any] | None]:
        """A column's cells, with errors in place, and what is left to do to each."""
        fill = self._fills.get(field.name)
        if field.kind.is_array and isinstance(column, list) and any(map(is_image, column)):
            return column, lambda cell: _exact_pixels(field, cell, fill)
        result = coerce(field, column, fill)
        values = result.column
        cells = values.tolist() if isinstance(values, np.ndarray) and values.ndim == 1 else list(values)
        for row, error in result.errors.items():
            cells[row] = error
        if field.type == "mask" or (field.type == "image" and self._decodes_images):
            from converter.process.images import decode_mask, decode_rgb

            if field.type == "mask":
                return cells, lambda cell: np.array(decode_mask(cell))
            return cells, partial(
                decode_rgb, background=self._options.background, pixel_range=self._options.pixel_range
            )
        if field.type == "image" and self._options.pixel_range:
            from converter.process.images.cells import open_picture

            return cells, partial(open_picture, pixel_range=self._options.pixel_range)
        return cells, None if field.kind.scalar else field.kind.value


def _exact_pixels(field: Field, cell: Any, fill: Any) -> Any:
    from converter.process.images import decode_exact

    result = coerce(field, [decode_exact(cell) if is_image(cell) else cell], fill)
    if result.errors:
        raise result.errors[0]
    return np.array(result.column[0])
