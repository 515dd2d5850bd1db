"""Taking samples apart into columns."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from converter import storage
from converter.errors import WHOLE_SAMPLE, SampleError, UsageError, counted
from converter.readers.python.snapshots import is_image_struct, snapshot
from converter.schema.types import type_of_value

Sample = dict[str | int, Any] | SampleError
"""Snapshots by name, or by position for a tuple or a bare value."""


def take_apart(sample: Any) -> Sample:
    items: Any
    if type_of_value(sample):
        items = [(0, sample)]
    elif isinstance(sample, Mapping) and not is_image_struct(sample):
        items = [(str(name), value) for name, value in sample.items()]
        if len(dict(items)) < len(items):
            return SampleError("two of its keys are the same as text", "Rename one.")
    elif isinstance(sample, tuple):
        items = zip(getattr(sample, "_fields", range(len(sample))), sample, strict=True)
    elif isinstance(sample, np.void) and sample.dtype.names:
        items = [(name, sample[name]) for name in sample.dtype.names]
    elif dataclasses.is_dataclass(sample):
        items = [(field.name, getattr(sample, field.name)) for field in dataclasses.fields(sample)]
    elif isinstance(sample, list) and not all(isinstance(item, (int, float, list)) for item in sample):
        items = enumerate(sample)
    elif sample is None:
        return SampleError("it is None", "Leave it out, or skip such samples with --on-error skip.")
    else:
        items = [(0, sample)]
    return {place: snapshot_or_error(value) for place, value in items}


def snapshot_or_error(value: Any) -> Any:
    try:
        return snapshot(value)
    except SampleError as error:
        return error
    except Exception as error:  # The value is the user's, and may fail in any way.
        storage.check_surroundings(error)
        return SampleError(f"the {type(value).__name__} cannot be read ({error})", "Fix or remove it.")


class SampleColumns:
    """The columns of samples: their keys, or for tuples the numbers of their items."""

    def __init__(self, examples: Sequence[dict[str | int, Any]], stated: Sequence[str]) -> None:
        """`stated` are keys that the user expects, which the examples may lack."""
        self.are_named = not any(isinstance(place, int) for place in examples[0])
        self.places: dict[str, str | int] = {str(place): place for place in examples[0]}
        if self.are_named:
            names = [place for sample in examples for place in sample if isinstance(place, str)]
            self.places = {
                name: name for name in (stated if set(stated) >= set(names) else [*names, *stated])
            }
        if not self.places:
            raise UsageError("The samples are empty. Give each at least one value.")

    def of(self, samples: Sequence[Sample], names: Sequence[str]) -> dict[str, list[Any]]:
        known = set(self.places.values())
        checked = [
            sample if isinstance(sample, SampleError) or sample.keys() == known else self._filled(sample)
            for sample in samples
        ]
        checked = [each.at(field=WHOLE_SAMPLE) if isinstance(each, SampleError) else each for each in checked]
        return {
            name: [each if isinstance(each, SampleError) else each[self.places[name]] for each in checked]
            for name in names
        }

    def _filled(self, sample: dict[str | int, Any]) -> Sample:
        """A missing key is a null. An unknown one has no field to go to."""
        known = self.places.values()
        if any(isinstance(place, int) for place in (*known, *sample)):
            return SampleError(
                f"it has {_described(list(sample))}, and other samples have {_described(list(known))}",
                "Give every sample the same form.",
            )
        if extra := [place for place in sample if place not in known]:
            return SampleError(
                f"it has {_described(extra)}, which the first samples lack",
                f"Give every sample the same keys, or add the field: schema={{{extra[0]!r}: 'json'}}.",
            )
        return dict.fromkeys(known) | sample


def _described(places: Sequence[str | int]) -> str:
    if places and isinstance(places[0], str):
        return f"the {'keys' if len(places) > 1 else 'key'} {', '.join(map(repr, places))}"
    return counted(len(places), "item")
