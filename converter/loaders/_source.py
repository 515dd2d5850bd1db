"""Reading through `converter.open`, as all but FFCV's loader do."""

from __future__ import annotations

import difflib
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.samples import Samples, open_samples, undecoded
from converter.errors import UsageError
from converter.loaders._arguments import Arguments
from converter.loaders._batch import StoredBatch
from converter.loaders._random import Draws
from converter.options import ALIASES, LOADER_OPTIONS, OPTIONS
from converter.process.decoding import ValueDecoder
from converter.process.images.cells import open_picture
from converter.process.images.picture import Picture
from converter.schema.batches import Column, Indices
from converter.schema.fields import Field

_OF_DATA_LOADERS = ("batch_size", "drop_last", "num_workers")
_OF_BATCHES = (
    "batches_ahead", "buckets", "cache_dir", "cache_size", "channels_last", "device", "distributed", "dtype",
    "indices", "mixup", "operations", "order", "os_cache",
)  # fmt: skip


class ReadSamples(StoredBatch):
    def __init__(self, stored: ValueDecoder, draws: Draws) -> None:
        super().__init__(draws)
        self._source, self._samples = stored.source, stored.read(draws.indices.tolist())
        self._pictures: dict[str, deque[Picture]] = {}

    def values(self, field: Field) -> Column:
        return [sample[field.name] for sample in self._samples]

    def image_sizes(self, image: Field) -> Indices:
        self._pictures[image.name] = deque(self.map(image, open_picture, self.values(image)))
        return np.array([picture.size for picture in self._pictures[image.name]], np.int64)

    def pictures(self, image: Field) -> Iterator[Picture]:
        """Those that were opened for their sizes. Each is let go, since some keep their pixels."""
        opened = self._pictures[image.name]
        while opened:
            yield opened.popleft()

    def key(self, row: int) -> str:
        return self._source.read(self.indices[row : row + 1], []).keys[0]


def all_values(data: Samples, field: Field, positions: Indices) -> NDArray[Any]:
    """One small field of many samples, read without the others."""
    only = undecoded(data, [field])
    blocks = (only.read(positions[at : at + 4096].tolist()) for at in range(0, len(positions), 4096))
    return np.array([sample[field.name] for block in blocks for sample in block])


def open_source(arguments: Arguments) -> Samples:
    source, options = arguments.path, arguments.options
    for name, value in options.items():
        _check_option(name, value, arguments)
    if isinstance(source, Samples) and not options:
        return source
    # The seed is also that of per_class.
    return open_samples(source, seed=arguments.seed, **options)


def _check_option(name: str, value: Any, arguments: Arguments) -> None:
    if name == "on_error" and value == "skip":
        raise UsageError(
            'A dataset with a fixed length cannot skip samples. Convert it with on_error="skip".'
        )
    if name == "background":
        raise UsageError("Transparency is shown on white here. For another colour, convert with background=.")
    if name in _OF_DATA_LOADERS or (name == "shuffle" and isinstance(value, bool)):
        raise UsageError(f"A dataset gives single samples. Give {name}={value!r} to the DataLoader.")
    if name in _OF_BATCHES:
        raise UsageError(
            f"{name} is an argument of torch.loader and ffcv.loader. A dataset gives single samples."
        )
    if name in ("image_transform", "transform", "task_label"):
        raise UsageError(
            f"{name} is an argument of the datasets. A loader takes operations= for its batches."
        )
    if name not in OPTIONS and name not in ALIASES:
        known = [each for each in (*vars(arguments), *LOADER_OPTIONS) if each != "options"]
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "help() on this function lists its arguments."
        raise UsageError(f"There is no argument {name!r}. {hint}")
