"""Calling the user's function, and taking what it returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from converter import storage
from converter.errors import WHOLE_SAMPLE, DataError, SampleError, UsageError
from converter.options import Options
from converter.process.decoding import ValueDecoder
from converter.process.mapping.function import Function
from converter.process.mapping.lazy import LazyValue, SampleWithArrays, SampleWithStandIns, StandIn, raising
from converter.process.mapping.opened_files import hear_opencv
from converter.process.mapping.results import GivenSample, ReturnedSample, made_of, made_of_batch
from converter.process.values import fills_for
from converter.readers.base import Source
from converter.readers.python import items
from converter.readers.python.held import generators_of
from converter.readers.python.snapshots import size_of
from converter.readers.python.user_code import described, seed_generators, taking_turns
from converter.schema.batches import Batch, Indices, as_list
from converter.storage.workers import Watch


class Caller:
    def __init__(self, function: Function, source: Source, options: Options) -> None:
        self.function, self._options = function, options
        self._schema, self._takes_items = source.schema, source.format == items.FORMAT
        fill = fills_for(source.schema, options.fill)
        self._values = ValueDecoder(source, source.schema, options.replace(fill=fill))
        self._on_images = [field.name for field in source.schema if field.kind.lies_on_image]
        self.uses_stand_ins = False
        self._warmed_up_in = 0
        self._generators: list[Any] = []

    def __call__(
        self, batch: Batch, positions: Indices, budget: int, watch: Watch
    ) -> list[list[ReturnedSample]]:
        """What becomes of each of the first rows, until that passes `budget` bytes."""
        outcomes: list[list[ReturnedSample]] = []
        size = self._options.map_batch or 1
        with taking_turns(), self.function.files.listening():
            inputs = self._inputs(batch, positions, self.uses_stand_ins)
            while len(outcomes) < len(batch) and budget >= 0:
                rows = range(len(outcomes), min(len(outcomes) + size, len(batch)))
                watch(rows[0])
                self._warm_up(batch, positions, rows)
                found = self._outcomes(batch, positions, rows, [next(inputs) for _ in rows], watch)
                budget -= sum(size_of(made.values) for each in found for made in each)
                outcomes += found
        return outcomes

    def _warm_up(self, batch: Batch, positions: Indices, rows: range) -> None:
        """A first call may make a generator, or build a model, which would take a sample's random numbers."""
        if self._warmed_up_in != os.getpid():
            self._warmed_up_in = os.getpid()
            first = list(self._inputs(batch.take(rows[:1]), positions, stand_ins=False))
            self._try([first[0]._replace(position=-1)])
            self._generators = generators_of(self.function.call)
            self.function.files.note_named(self.function.call)
            hear_opencv()

    def _outcomes(
        self, batch: Batch, positions: Indices, rows: range, inputs: list[GivenSample], watch: Watch
    ) -> list[list[ReturnedSample]]:
        def try_again(some: range) -> list[list[ReturnedSample]] | SampleError:
            watch(some[0])
            return self._try(list(self._inputs(batch.take(some), positions[some.start :], stand_ins=False)))

        found = self._try(inputs)
        if isinstance(found, SampleError) and self.uses_stand_ins:
            found = try_again(rows)
        if not isinstance(found, SampleError):
            return found
        alone = [try_again(range(row, row + 1)) for row in rows] if len(rows) > 1 else [found]
        if not any(isinstance(each, SampleError) for each in alone):
            raise UsageError(
                f"For the batch that begins at sample {inputs[0].key!r}, {found.cause}, though it takes each "
                "of those samples alone. Fix it, or give a smaller --map-batch."
            )
        return [
            [ReturnedSample(one.key, each)] if isinstance(each, SampleError) else each[0]
            for one, each in zip(inputs, alone, strict=True)
        ]

    def _inputs(self, batch: Batch, positions: Indices, stand_ins: bool) -> Iterator[GivenSample]:
        if self._takes_items:
            for key, position, item in zip(
                batch.keys, positions.tolist(), *batch.columns.values(), strict=False
            ):
                yield GivenSample(key, position, item, [])
            return
        columns = [
            (field, as_list(batch.columns[field.name]), *self._values.cells(field, batch.columns[field.name]))
            for field in self._schema
        ]
        for row, (key, position) in enumerate(zip(batch.keys, positions.tolist(), strict=False)):
            sample, lazy_values = SampleWithStandIns() if stand_ins else SampleWithArrays(), []
            for field, raw, cells, finish in columns:
                cell = cells[row]
                if type(cell) is SampleError:
                    if raw[row] is None:
                        sample[field.name] = None
                        continue
                    lazy_values.append(LazyValue(field.name, cell, raising(cell)))
                elif finish and (field.kind.is_picture or (field.kind.is_array and isinstance(cell, bytes))):
                    lazy_values.append(
                        LazyValue(field.name, cell, partial(_decoded, finish, cell, field.name))
                    )
                else:
                    sample[field.name] = finish(cell) if finish else cell
                    continue
                sample[field.name] = StandIn(lazy_values[-1])
            given = {name: dict.get(sample, name) for name in self._on_images}
            yield GivenSample(key, position, sample, lazy_values, given)

    def _try(self, inputs: list[GivenSample]) -> list[list[ReturnedSample]] | SampleError:
        seed_generators("map", self._options.seed, inputs[0].position, self._generators)
        try:
            if self._options.map_batch:
                return made_of_batch(inputs, self.function.call([each.argument for each in inputs]))
            return [made_of(inputs[0], self.function.call(inputs[0].argument))]
        except SampleError as error:
            return error.at(field=WHOLE_SAMPLE)
        except (UsageError, DataError):
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, Exception):
                storage.check_surroundings(error)
            remedy = "Fix the function, or leave such samples out with --on-error skip."
            return SampleError(f"the function raised {described(error)}", remedy, field=WHOLE_SAMPLE)


def _decoded(decode: Callable[[Any], Any], cell: Any, name: str) -> Any:
    try:
        return decode(cell)
    except SampleError as error:
        raise error.at(field=name) from None
