"""Columns that hold a list of images in each row, as datasets of conversations do."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from typing import Any

from converter.dataset.columns.examples import Examples
from converter.dataset.columns.pictures import is_image_file
from converter.dataset.columns.requests import Requests
from converter.errors import SampleError, field_option
from converter.options import Options
from converter.readers.base import ImageFiles, Source
from converter.readers.wrappers import Wrapper
from converter.schema.batches import Batch, Indices, as_list
from converter.schema.fields import Field, Schema

_MOST_IMAGES = 64


def with_listed_images(source: Source, options: Options) -> Source:
    """With a field for each place in such lists.

    `--field a=images.0:image` picks one, whatever their lengths.
    """
    if source.manifest is not None or not source.length:
        return source
    requests, examples = Requests(options), Examples(source)
    places: dict[str, tuple[str, int]] = {}
    lengths, fields = {}, []
    for field in source.schema:
        is_open = field.type == "json" and "json" not in requests.types(field.name) and options.map is None
        lists = (
            [each for each in examples.of(field.name) if isinstance(each, list) and each] if is_open else []
        )
        if not lists or not all(is_image_file(_file(each[0])) for each in lists):
            fields.append(field)
            continue
        own = {f"{field.name}.{at}": at for at in range(_MOST_IMAGES) if requests.names(f"{field.name}.{at}")}
        if not own:
            lengths[field.name] = max(map(len, lists))
            own = {f"{field.name}_{at}": at for at in range(lengths[field.name])}
            first = (
                field.name
                if "image" in (*source.schema.names, *places) or requests.names(field.name)
                else "image"
            )
            own = {first if not at else name: at for name, at in own.items()}
        places |= {name: (field.name, at) for name, at in own.items()}
        fields += [Field(name, "image") for name in own]
    return _Unfolded(source, Schema(fields), places, lengths) if places else source


def _file(item: Any) -> Any:
    """Its bytes, which JSON has in base64, or else its path."""
    if isinstance(item, dict) and "$base64" not in item:
        item = item.get("bytes") or item.get("path")
    return base64.b64decode(item["$base64"]) if isinstance(item, dict) and "$base64" in item else item


class _Unfolded(Wrapper):
    def __init__(
        self, inner: Source, schema: Schema, places: dict[str, tuple[str, int]], lengths: dict[str, int]
    ) -> None:
        """`lengths` are those of the lists of which no image may be lost."""
        super().__init__(inner)
        self.schema, self._places, self._lengths = schema, places, lengths

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        needed = dict.fromkeys(self._places[name][0] if name in self._places else name for name in columns)
        batch = self.inner.read(indices, list(needed))
        made = {
            name: [
                self._image(cell, *self._places[name])
                for cell in as_list(batch.columns[self._places[name][0]])
            ]
            for name in columns
            if name in self._places
        }
        return Batch(batch.keys, batch.columns | made).only(columns)

    def _image(self, cell: Any, column: str, at: int) -> Any:
        if not isinstance(cell, list):
            return cell
        if len(cell) != self._lengths.get(column, len(cell)):
            return SampleError(
                f"it has {len(cell)} images in {column!r}, and others have {self._lengths[column]}",
                f"Take the first of each with {field_option(f'image={column}.0:image')}.",
            )
        file = _file(cell[at]) if at < len(cell) else None
        try:
            return self.inner.fetch_image(file) if isinstance(file, str) else file
        except SampleError as error:
            return error

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return Source.stream(self, columns)

    def image_files(self, column: str) -> ImageFiles | None:
        return None if column in self._places else self.inner.image_files(column)
