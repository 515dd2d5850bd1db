"""Sources over users' own objects, which only one thread may touch."""

import itertools
import os
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from converter import storage
from converter.class_lists import renumber
from converter.errors import DataError, SampleError, UsageError
from converter.readers.base import Source, Untyped
from converter.readers.python.samples import Columns, Sample, take_apart
from converter.readers.python.snapshots import read_image, size_of
from converter.records import Batch, Column, Indices
from converter.schema import Field, Schema

_PEEKED_SAMPLES = 256
_PEEKED_BYTES = 16 << 20
_BATCH_SAMPLES = 4096
_BATCH_BYTES = 4 << 20


def open_objects(origin: Any, given: Schema | None) -> "ObjectSource":
    # PyTorch's IterableDataset inherits a __getitem__ that only raises, and pandas indexes by label.
    one_pass = {"IterableDataset", "Series", "deque"} & {kind.__name__ for kind in type(origin).__mro__}
    indexed = hasattr(origin, "__getitem__") and hasattr(origin, "__len__") and not one_pass
    source = SequenceSource(origin) if indexed else IterableSource(origin)
    peeked = source.peek()
    good = [sample for sample in peeked if not isinstance(sample, SampleError)]
    if not good:
        if peeked and isinstance(peeked[0], SampleError):
            raise peeked[0].at(key="0")
        raise DataError(f"The {type(origin).__name__} has no samples. A generator can be read only once.")
    source.columns = Columns(good, given.names if given else ())
    source.has_column_names = source.columns.are_named
    if not source.has_column_names:
        good = [sample for sample in good if sample.keys() == good[0].keys()]
    places = source.columns.places
    source.schema = Schema(Field(name, "json") for name in places)
    source.untyped = {name: Untyped([each.get(place) for each in good]) for name, place in places.items()}
    source.sample_bytes = sum(map(size_of, good)) // len(good)
    return source


class ObjectSource(Source):
    format = "python"
    shareable = False
    sample_bytes = 0
    columns: Columns

    def __init__(self) -> None:
        self.fetch: Callable[[str], bytes] = read_image
        self.renumbered: dict[str, list[int]] = {}
        """For columns of labels, each one's place in the class list that all splits share."""

    def fetch_image(self, path: str) -> bytes:
        return self.fetch(path)

    def estimated_bytes(self, indices: Indices) -> Indices:
        return np.full(len(indices), self.sample_bytes, np.int64)

    def _batch(self, numbers: Iterable[int], samples: Sequence[Sample], columns: Sequence[str]) -> Batch:
        cells: dict[str, Column] = dict(self.columns.of(samples, columns))
        for name in self.renumbered.keys() & cells.keys():
            cells[name] = [renumber(cell, self.renumbered[name]) for cell in cells[name]]
        return Batch(list(map(str, numbers)), cells)

    def _batches(self, samples: Iterator[Sample], columns: Sequence[str]) -> Iterator[Batch]:
        start = 0
        while some := _some(samples, _BATCH_SAMPLES, _BATCH_BYTES):
            yield self._batch(range(start, start + len(some)), some, columns)
            start += len(some)


class SequenceSource(ObjectSource):
    length: int

    def __init__(self, sequence: Any) -> None:
        super().__init__()
        self._sequence = sequence
        self.length = len(sequence)

    def peek(self) -> list[Sample]:
        """Samples from all over, because datasets are often sorted."""
        spread = (int(turn * 0.6180339887 % 1 * self.length) for turn in range(_PEEKED_SAMPLES))
        order = [0, self.length - 1, *spread, *range(_PEEKED_SAMPLES)]
        indices = (index for index in dict.fromkeys(order) if 0 <= index < self.length)
        return _some(map(self._sample, indices), _PEEKED_SAMPLES, _PEEKED_BYTES)

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        numbers = indices.tolist()
        return self._batch(numbers, list(map(self._sample, numbers)) if columns else [], columns)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        if not columns:
            return super().stream(columns)
        return self._batches(map(self._sample, range(self.length)), columns)

    def _sample(self, index: int) -> Sample:
        try:
            sample = self._sequence[index]
        except Exception as error:
            storage.check_surroundings(error)
            failure = SampleError(
                f"the dataset raised {_described(error)}", "Mend the sample or the dataset."
            )
            failure.__cause__ = error
            return failure
        return take_apart(sample)


class IterableSource(ObjectSource):
    length = None

    def __init__(self, iterable: Any) -> None:
        super().__init__()
        self._rest: Iterator[Sample] | None = _samples_of(iterable)
        self._peeked = deque(_some(self._rest, _PEEKED_SAMPLES, _PEEKED_BYTES))

    def peek(self) -> list[Sample]:
        return list(self._peeked)

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        raise UsageError("An iterable can only be read in order. Convert it to a file first, or pass a list.")

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        rest, self._rest = self._rest, None
        if rest is None:
            raise UsageError("An iterable can be read only once. Convert it to a file first, or pass a list.")
        peeked = (self._peeked.popleft() for _ in range(len(self._peeked)))
        return self._batches(itertools.chain(peeked, rest), columns)


def _samples_of(iterable: Any) -> Iterator[Sample]:
    count = 0
    try:
        for sample in iterable:
            yield take_apart(sample)
            count += 1
    except MemoryError:
        raise
    except Exception as error:
        # No SampleError: a generator that has raised is over, so skipping would lose the rest.
        raise DataError(f"sample '{count}': the iterable raised {_described(error)}. Mend it.") from error


def _some(samples: Iterator[Sample], most: int, budget: int) -> list[Sample]:
    taken = []
    for sample in itertools.islice(samples, most):
        taken.append(sample)
        budget -= size_of(sample)
        if budget < 0 and len(taken) > 1:
            break
    return taken


def _described(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({os.path.basename(frame.filename)}, line {frame.lineno})"
