"""Trying the function on a few samples, to learn the fields that it returns."""

from __future__ import annotations

import pickle
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from converter.dataset.columns.interpret import interpret
from converter.dataset.unmoved_boxes import check_resizing
from converter.errors import DataError, SampleError
from converter.jobs.mapping.fields import kept_field, renumbered_fields, warnings_of_changes
from converter.jobs.mapping.following import check_followers
from converter.options import Options
from converter.process.mapping.calling import Caller
from converter.process.mapping.results import ReturnedSample
from converter.readers.base import Source
from converter.readers.python import items
from converter.readers.python.sources import SnapshotSource, spread_over
from converter.readers.python.user_code import run_in_process
from converter.readers.wrappers import Replayed
from converter.schema.batches import Batch, Indices
from converter.schema.decisions import Decision
from converter.schema.fields import Field, Schema
from converter.storage.workers import Watch

_FIRST_SAMPLES, _FIRST_SAMPLES_OF_A_MODEL, _MOST_SAMPLES = 32, 8, 1024
_BYTES = 32 << 20


@dataclass
class Trial:
    """What trying the function on a few samples has shown."""

    schema: Schema
    uses_stand_ins: bool = False
    warnings: list[str] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)


def try_function(caller: Caller, source: Source, options: Options) -> Trial:
    """A one-pass `source` is `Replayed`. The same samples are tried on every machine."""
    errors: list[SampleError] = []
    tried = 0
    for batch, positions in _batches(source, options):
        task = partial(_try, caller, source, options, batch, positions)
        found = run_in_process(task, batch.keys.__getitem__)
        if isinstance(found, Trial):
            return found
        errors += found
        tried += len(batch)
        if errors and options.on_error == "stop":
            break
    if errors:
        raise errors[0]
    if tried == source.length:
        raise DataError(
            "The function returned None for every sample, so none is left. Check that it returns."
        )
    if options.schema is None and source.format == items.FORMAT:
        raise DataError(
            f"The function dropped all {tried:,} samples that were tried. Name its fields in schema=."
        )
    whose = "those of schema=" if options.schema else "the source's"
    warning = f"The function dropped all {tried:,} samples that were tried, so the fields are {whose}."
    return Trial(options.schema or source.schema, warnings=[warning])


def _batches(source: Source, options: Options) -> Iterator[tuple[Batch, Indices]]:
    count = _FIRST_SAMPLES_OF_A_MODEL if options.map_batch else _FIRST_SAMPLES
    if source.length is None:
        assert isinstance(source, Replayed)
        for batch in source.first:
            for rows in np.split(np.arange(len(batch)), [count]):
                if len(rows):
                    yield batch.take(rows), rows
        return
    order = spread_over(source.length, _MOST_SAMPLES) if source.cheap_to_shuffle else range(source.length)
    left = np.array(order[:_MOST_SAMPLES], np.int64)
    while len(left):
        some, left = np.split(left, [source.count_within(left[:count], _BYTES)])
        some = np.sort(some)
        yield source.read(some, source.schema.names), some
        count = _MOST_SAMPLES


def _try(
    caller: Caller, source: Source, options: Options, batch: Batch, positions: Indices, watch: Watch
) -> Trial | list[SampleError]:
    outcomes = caller(batch, positions, _BYTES, watch)
    made = [each for outcome in outcomes for each in outcome]
    samples = [each.values for each in made if not isinstance(each.values, SampleError)]
    if not samples:
        return [each.values.at(each.key) for each in made if isinstance(each.values, SampleError)]
    old_names = {name: old for each in made for name, old in each.unchanged.items()}
    stated = options.schema or ()
    renumbered = [name for name in renumbered_fields(source.schema, batch, outcomes) if name not in stated]
    returned = _interpreted(samples, old_names, renumbered, source, options)
    check_followers(source.schema, returned.schema, batch, outcomes, is_trial=True)
    may_not_look = any(each.unchanged for each in made) or not returned.schema.image
    has_pictures = bool(source.schema.of_type("image", "mask"))
    # A function that catches errors would hide that OpenCV has refused a stand-in.
    may_use_stand_ins = (
        may_not_look and has_pictures and not options.map_batch and not caller.function.catches_errors
    )
    return Trial(
        returned.schema,
        may_use_stand_ins and _works_with_stand_ins(caller, batch, positions, outcomes, watch),
        [
            *map(_as_schema, returned.warnings),
            *warnings_of_changes(source.schema, returned.schema, batch, outcomes, renumbered),
        ],
        [replace(each, option=_as_schema(each.option)) for each in returned.decisions],
    )


def _as_schema(advice: str) -> str:
    """`--field` acts before the function, so its results are typed by `schema=`."""
    return re.sub(r"--field '\*' --field '?([^':]+):(\w+)'?", r"schema={'\1': '\2'}", advice)


def _interpreted(
    samples: list[dict[str | int, Any]],
    old_names: dict[str, str],
    renumbered: list[str],
    source: Source,
    options: Options,
) -> Source:
    names = list(dict.fromkeys(str(name) for sample in samples for name in sample))
    stated = {each.name: each for each in options.schema or ()}
    names += [name for name in stated if name not in names]
    for name in names:
        if name in renumbered:
            stated[name] = Field(name, "class")
        elif (old_name := old_names.get(name, name)) in source.schema and source.format != items.FORMAT:
            values = [sample.get(name) for sample in samples]
            if kept := kept_field(replace(source.schema[old_name], name=name), stated.get(name), values):
                stated[name] = kept if kept.follows in (None, *names) else replace(kept, follows=None)
    raw = SnapshotSource(samples, names)
    return check_resizing(interpret(raw, Options(schema=Schema(stated.values()))), options)


def _works_with_stand_ins(
    caller: Caller, batch: Batch, positions: Indices, outcomes: Sequence[list[ReturnedSample]], watch: Watch
) -> bool:
    """A library may take a stand-in for something else than an array, without an error."""
    caller.uses_stand_ins = True
    again = caller(batch.take(range(len(outcomes))), positions, _BYTES, watch)
    caller.uses_stand_ins = False
    return list(map(_comparable, again)) == list(map(_comparable, outcomes))


def _comparable(outcome: list[ReturnedSample]) -> list[Any]:
    return [
        (each.key, str(each.values))
        if isinstance(each.values, SampleError)
        else (each.key, {name: pickle.dumps(value) for name, value in each.values.items()})
        for each in outcome
    ]
