"""Calling the user's function, and taking what it returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from converter import storage
from converter.errors import SampleError, UsageError
from converter.mapping.lazy import LazyValue, SampleWithArrays, SampleWithStandIns, StandIn, raising
from converter.options import Options
from converter.prepare.values import fills_for
from converter.readers.base import Source
from converter.readers.python import items
from converter.readers.python.samples import snapshot_or_error
from converter.readers.python.snapshots import ImageFile, size_of
from converter.records import Batch, Indices, as_list
from converter.samples import Values
from converter.user_code import Watch, described, seed_generators, taking_turns

_WHOLE_SAMPLE = ""
"""As the field of an error, it keeps any from being named."""


class Made(NamedTuple):
    """One of the samples that the function returned."""

    key: str
    values: dict[str | int, Any] | SampleError
    """Snapshots, or the source's own cells for what came back unchanged."""
    unchanged: Mapping[str, str] = MappingProxyType({})
    """The images and masks that are the source's own, each with the name that it had there."""


class _Input(NamedTuple):
    key: str
    position: int
    argument: Any
    lazy_values: list[LazyValue]


class Caller:
    def __init__(self, function: Callable[[Any], Any], source: Source, options: Options) -> None:
        self._function, self._options = function, options
        self._schema, self._takes_items = source.schema, source.format == items.FORMAT
        fill = fills_for(source.schema, options.fill)
        self._values = Values(source, source.schema, options.replace(fill=fill))
        self.uses_stand_ins = False
        self._warmed_up_in = 0

    def __call__(self, batch: Batch, positions: Indices, budget: int, watch: Watch) -> list[list[Made]]:
        """What becomes of each of the first rows, until that passes `budget` bytes."""
        outcomes: list[list[Made]] = []
        size = self._options.map_batch or 1
        with taking_turns():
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
        """A first call may import PyTorch or build a model, which would take a sample's random numbers."""
        if self._warmed_up_in != os.getpid():
            self._warmed_up_in = os.getpid()
            first = list(self._inputs(batch.take(rows[:1]), positions, stand_ins=False))
            self._try([first[0]._replace(position=-1)])

    def _outcomes(
        self, batch: Batch, positions: Indices, rows: range, inputs: list[_Input], watch: Watch
    ) -> list[list[Made]]:
        def try_again(some: range) -> list[list[Made]] | SampleError:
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
                "of those samples alone. Mend it, or give a smaller --map-batch."
            )
        return [
            [Made(one.key, each)] if isinstance(each, SampleError) else each[0]
            for one, each in zip(inputs, alone, strict=True)
        ]

    def _inputs(self, batch: Batch, positions: Indices, stand_ins: bool) -> Iterator[_Input]:
        if self._takes_items:
            for key, position, item in zip(
                batch.keys, positions.tolist(), *batch.columns.values(), strict=False
            ):
                yield _Input(key, position, item, [])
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
                elif finish and (field.type in ("image", "mask") or isinstance(cell, bytes)):
                    lazy_values.append(
                        LazyValue(field.name, cell, partial(_decoded, finish, cell, field.name))
                    )
                else:
                    sample[field.name] = finish(cell) if finish else cell
                    continue
                sample[field.name] = StandIn(lazy_values[-1])
            yield _Input(key, position, sample, lazy_values)

    def _try(self, inputs: list[_Input]) -> list[list[Made]] | SampleError:
        seed_generators("map", self._options.seed, inputs[0].position)
        is_batched = self._options.map_batch is not None
        try:
            if is_batched:
                returned = self._function([each.argument for each in inputs])
                returned = list(returned) if isinstance(returned, Iterator) else returned
            else:
                returned = [_listed(self._function(inputs[0].argument))]
        except SampleError as error:
            return error.at(field=_WHOLE_SAMPLE)
        except (Exception, SystemExit) as error:
            if isinstance(error, Exception):
                storage.check_surroundings(error)
            remedy = "Mend the function, or leave such samples out with --on-error skip."
            return SampleError(f"the function raised {described(error)}", remedy, field=_WHOLE_SAMPLE)
        return list(map(_made_of, inputs, _one_for_each(inputs, returned) if is_batched else returned))


def _decoded(decode: Callable[[Any], Any], cell: Any, name: str) -> Any:
    try:
        return decode(cell)
    except SampleError as error:
        raise error.at(field=name) from None


def _listed(returned: Any) -> Any:
    """A generator's samples are copied as they come, since it may reuse one dict and one array."""
    if not isinstance(returned, Iterator):
        return returned
    return [_copied(each) if isinstance(each, Mapping) else each for each in returned]


def _copied(sample: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value.copy() if type(value) is np.ndarray else value for name, value in _items(sample)}


def _items(sample: Mapping[str, Any]) -> Any:
    """With nothing decoded."""
    return dict.items(sample) if isinstance(sample, SampleWithStandIns) else sample.items()


def _one_for_each(inputs: list[_Input], returned: Any) -> Sequence[Any]:
    """What a function of batches returned, in the order of its inputs."""
    if isinstance(returned, (list, tuple)):
        given = {id(each) for each in returned}
        if len(given) == len(returned) and given <= {id(each.argument) for each in inputs}:
            return [each.argument if id(each.argument) in given else None for each in inputs]
        if len(returned) == len(inputs):
            return returned
    what = f"{len(returned)} items" if isinstance(returned, (list, tuple)) else f"a {type(returned).__name__}"
    raise UsageError(
        f"The function got a list of {len(inputs)} samples and returned {what}. With --map-batch it returns "
        "a list with one item for each sample: a mapping, None to drop it, or a list of mappings."
    )


def _made_of(source: _Input, returned: Any) -> list[Made]:
    if returned is None:
        return []
    if isinstance(returned, Mapping):
        return [_made(source.key, returned, source.lazy_values)]
    if isinstance(returned, (list, tuple)) and all(
        each is None or isinstance(each, Mapping) for each in returned
    ):
        numbered = ((number, each) for number, each in enumerate(returned) if each is not None)
        return [_made(f"{source.key}#{number}", each, source.lazy_values) for number, each in numbered]
    raise UsageError(
        f"For sample {source.key!r} the function returned a {type(returned).__name__}. Return a mapping such "
        "as {'image': image, 'label': label}, None to drop the sample, or a list of mappings."
    )


def _made(key: str, returned: Mapping[str, Any], lazy_values: list[LazyValue]) -> Made:
    values: dict[str | int, Any] = {}
    unchanged = {}
    for name, value in _items(returned):
        origin = None
        if type(value) is StandIn:
            origin, value = (None, value.lazy.value()) if value.lazy.is_loaded else (value.lazy, None)
        origin = origin or next((each for each in lazy_values if each.was_decoded_to(value)), None)
        if origin:
            unchanged[str(name)] = origin.field
            values[str(name)] = ImageFile(origin.cell) if isinstance(origin.cell, bytes) else origin.cell
        else:
            values[str(name)] = snapshot_or_error(value)
    return Made(key, values, unchanged)
