"""Sources over users' own objects, which only one thread may touch unless the user allows more."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from converter import storage
from converter.errors import DataError, SampleError, UsageError
from converter.options import Options
from converter.readers.base import Source, Untyped
from converter.readers.python.held import generators_of
from converter.readers.python.opened import OpenedSamples
from converter.readers.python.samples import Sample, SampleColumns, take_apart
from converter.readers.python.snapshots import read_image, size_of
from converter.readers.python.user_code import (
    described,
    results_from_processes,
    run_in_process,
    seed_generators,
    state_of,
    taking_turns,
)
from converter.schema.batches import Batch, Column, Indices
from converter.schema.class_lists import renumber
from converter.schema.fields import Field, Schema
from converter.storage.cores import usable_cpus
from converter.storage.workers import Watch

_PEEKED_SAMPLES = 256
_PEEKED_APART = 32
_PEEKED_BYTES = 16 << 20
_BATCH_SAMPLES = 4096
_BATCH_BYTES = 4 << 20


def is_indexed(origin: Any) -> bool:
    # PyTorch's IterableDataset inherits a __getitem__ that only raises, and pandas indexes by label.
    one_pass = {"IterableDataset", "Series", "deque"} & {kind.__name__ for kind in type(origin).__mro__}
    return hasattr(origin, "__getitem__") and hasattr(origin, "__len__") and not one_pass


def spread_over(length: int, count: int) -> list[int]:
    """At least `count` positions, or all. However few are taken from the start, they are from all over."""
    spread = (int(turn * 0.6180339887 % 1 * length) for turn in range(count))
    return [index for index in dict.fromkeys([0, length - 1, *spread, *range(count)]) if 0 <= index < length]


def open_objects(origin: Any, options: Options) -> "ObjectSource":
    source: SequenceSource | IterableSource
    reads_before = OpenedSamples.reads
    if not is_indexed(origin):
        source = IterableSource(origin)
    elif options.parallel:
        source = ParallelSource(origin, options.seed, options.workers or usable_cpus())
    else:
        source = SequenceSource(origin)
    peeked = source.peek()
    if OpenedSamples.reads != reads_before or OpenedSamples.are_in(origin):
        source.warnings = [OpenedSamples.WARNING]
    good = [sample for sample in peeked if not isinstance(sample, SampleError)]
    if not good:
        if peeked and isinstance(peeked[0], SampleError):
            raise peeked[0].at(key="0")
        hint = "" if is_indexed(origin) else " A generator can be read only once."
        raise DataError(f"The {type(origin).__name__} has no samples.{hint}")
    source.describe(good, options.schema.names if options.schema else ())
    return source


class ObjectSource(Source):
    format = "python"
    shareable = False
    sample_bytes = 0
    columns: SampleColumns

    def __init__(self) -> None:
        self.fetch: Callable[[str], bytes] = read_image
        self.renumbered: dict[str, list[int]] = {}
        """For columns of labels, each one's place in the class list that all splits share."""

    def describe(self, examples: list[dict[str | int, Any]], stated: Sequence[str]) -> None:
        """Take the columns from some samples. `stated` are keys that the user expects."""
        self.columns = SampleColumns(examples, stated)
        self.has_column_names = self.columns.are_named
        if not self.has_column_names:
            examples = [sample for sample in examples if sample.keys() == examples[0].keys()]
        places = self.columns.places
        self.schema = Schema(Field(name, "json") for name in places)
        self.untyped = {
            name: Untyped([each.get(place) for each in examples]) for name, place in places.items()
        }
        self.sample_bytes = sum(map(size_of, examples)) // len(examples)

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
        indices = spread_over(self.length, _PEEKED_SAMPLES)
        return _some(map(self._sample, indices), _PEEKED_SAMPLES, _PEEKED_BYTES)

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        numbers = indices.tolist()
        return self._batch(numbers, self._samples(numbers) if columns else [], columns)

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        if not columns:
            return super().stream(columns)
        return self._batches(map(self._sample, range(self.length)), columns)

    def _samples(self, indices: list[int]) -> list[Sample]:
        return list(map(self._sample, indices))

    def _sample(self, index: int) -> Sample:
        try:
            sample = self._sequence[index]
        except Exception as error:
            storage.check_surroundings(error)
            failure = SampleError(f"the dataset raised {described(error)}", "Fix the sample or the dataset.")
            failure.__cause__ = error
            return failure
        return take_apart(sample)


class ParallelSource(SequenceSource):
    """A sequence that the workers read, each from its own copy. The caller's is never touched."""

    shareable = True

    def __init__(self, sequence: Any, seed: int, workers: int) -> None:
        super().__init__(sequence)
        self._seed, self._workers = seed, workers
        self._peeked: dict[int, Sample] = {}
        self._generators, self._searched_in = generators_of(sequence), 0
        # Two datasets that differ only in their generator's seed must not give the same samples.
        self._salt = state_of(self._generators)

    def peek(self) -> list[Sample]:
        """Fewer, since the workers wait meanwhile. The same ones for any number of workers."""
        indices = spread_over(self.length, _PEEKED_APART)[:_PEEKED_APART]
        count = min(self._workers, len(indices))
        tasks = [partial(self._seeded, indices[first::count]) for first in range(count)]
        with results_from_processes(tasks, str) as shares:
            samples = _some(map(next, itertools.cycle(shares)), len(indices), _PEEKED_BYTES)
        self._peeked = {
            index: sample
            for index, sample in zip(indices, samples, strict=False)
            if not isinstance(sample, SampleError)
        }
        return samples

    def stream(self, columns: Sequence[str]) -> Iterator[Batch]:
        return Source.stream(self, columns)

    def _samples(self, indices: list[int]) -> list[Sample]:
        return run_in_process(lambda watch: list(self._seeded(indices, watch)), str)

    def _seeded(self, indices: list[int], watch: Watch) -> Iterator[Sample]:
        for index in indices:
            watch(index)
            sample = self._peeked.get(index)
            if sample is None:
                with taking_turns():
                    sample = self._seeded_sample(index)
            yield sample

    def _seeded_sample(self, index: int) -> Sample:
        # Forked workers would otherwise all draw the same numbers.
        seed_generators("dataset", self._seed, index, self._generators, self._salt)
        sample = self._sample(index)
        if self._searched_in != os.getpid():
            # A dataset may make its generator on first use.
            self._searched_in, known = os.getpid(), set(map(id, self._generators))
            if new := [each for each in generators_of(self._sequence) if id(each) not in known]:
                self._generators += new
                return self._seeded_sample(index)
        return sample


class SnapshotSource(ObjectSource):
    """Samples that have been taken apart already."""

    def __init__(self, samples: list[dict[str | int, Any]], names: Sequence[str]) -> None:
        super().__init__()
        self._samples, self.length = samples, len(samples)
        self.describe(samples, names)

    def read(self, indices: Indices, columns: Sequence[str]) -> Batch:
        numbers = indices.tolist()
        return self._batch(numbers, [self._samples[number] for number in numbers], columns)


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
        raise DataError(f"sample '{count}': the iterable raised {described(error)}. Fix it.") from error


def _some(samples: Iterator[Sample], most: int, budget: int) -> list[Sample]:
    taken = []
    for sample in itertools.islice(samples, most):
        taken.append(sample)
        budget -= size_of(sample)
        if budget < 0 and len(taken) > 1:
            break
    return taken
