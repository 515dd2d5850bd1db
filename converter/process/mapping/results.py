"""Taking what the user's function returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from converter.errors import SampleError, UsageError
from converter.process.mapping.lazy import LazyValue, SampleWithStandIns, StandIn, loaded
from converter.readers.python.samples import snapshot_or_error
from converter.readers.python.snapshots import ImageFile

_SEVERAL = (list, tuple, Iterator)
"""Their items are taken as they come, since a generator may reuse its dict and its pixels."""


class GivenSample(NamedTuple):
    """One sample as the function gets it."""

    key: str
    position: int
    argument: Any
    lazy_values: list[LazyValue]
    on_images: Mapping[str, Any] = MappingProxyType({})
    """The boxes and the like that the sample held when the function got it."""


class ReturnedSample(NamedTuple):
    """One of the samples that the function returned."""

    key: str
    values: dict[str | int, Any] | SampleError
    """Snapshots, or the source's own cells for what came back unchanged."""
    unchanged: Mapping[str, str] = MappingProxyType({})
    """The images and masks that are the source's own, each with the name that it had there."""
    passed_on: Mapping[str, str] = MappingProxyType({})
    """Likewise, the boxes and the like that are the very objects that the function got."""


def made_of_batch(inputs: list[GivenSample], returned: Any) -> list[list[ReturnedSample]]:
    """The samples that it was given are known again, so those may come back filtered or sorted."""
    if not isinstance(returned, _SEVERAL):
        raise _not_one_for_each(inputs, f"a {type(returned).__name__}")
    places = {id(each.argument): place for place, each in enumerate(inputs)}
    found: dict[int, list[ReturnedSample]] = {}
    are_known = True
    for number, item in enumerate(returned):
        place = places.get(id(item), number)
        are_known &= id(item) in places
        if place in found or place >= len(inputs):
            raise _not_one_for_each(inputs, "several items for one of them")
        found[place] = made_of(inputs[place], item)
    if not are_known and len(found) < len(inputs):
        raise _not_one_for_each(inputs, f"only {len(found)}")
    return [found.get(place, []) for place in range(len(inputs))]


def _not_one_for_each(inputs: list[GivenSample], what: str) -> UsageError:
    return UsageError(
        f"The function got a list of {len(inputs)} samples and returned {what}. With --map-batch it returns "
        "a list with one item for each sample: a mapping, None to drop it, or a list of mappings."
    )


def made_of(source: GivenSample, returned: Any) -> list[ReturnedSample]:
    is_several = isinstance(returned, _SEVERAL)
    made = []
    for number, each in enumerate(returned if is_several else [returned]):
        if isinstance(each, Mapping):
            made.append(_made(f"{source.key}#{number}" if is_several else source.key, each, source))
        elif each is not None:
            raise UsageError(
                f"For sample {source.key!r} the function returned a {type(returned).__name__}. "
                "Return a mapping such as {'image': image, 'label': label}, None to drop the sample, or a "
                "list of mappings."
            )
    return made


def _made(key: str, returned: Mapping[str, Any], source: GivenSample) -> ReturnedSample:
    values: dict[str | int, Any] = {}
    unchanged = {}
    passed_on: dict[str, str] = {}
    # A sample's own `items` would decode its images.
    for name, value in dict.items(returned) if isinstance(returned, SampleWithStandIns) else returned.items():
        if origin := _origin_of(value, source.lazy_values):
            unchanged[str(name)] = origin.field
            values[str(name)] = ImageFile(origin.cell) if isinstance(origin.cell, bytes) else origin.cell
        else:
            values[str(name)] = snapshot_or_error(loaded(value))
            passed_on |= {str(name): old for old, given in source.on_images.items() if given is value}
    return ReturnedSample(key, values, unchanged, passed_on)


def _origin_of(value: Any, lazy_values: list[LazyValue]) -> LazyValue | None:
    """The source's value that this one still is."""
    if type(value) is StandIn and not value.lazy.is_loaded:
        return value.lazy
    return next((each for each in lazy_values if each.was_decoded_to(loaded(value))), None)
