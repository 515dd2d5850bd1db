"""Which fields samples have, and where in a sample each one lies."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.errors import SampleError, UsageError
from converter.readers.python.inference import could_be_mask, infer_field, is_picture
from converter.readers.python.pictures import is_image_struct, named_like_image, named_like_mask
from converter.readers.python.snapshots import snapshot
from converter.schema import Field, Schema

Sample = dict[str | int, Any] | SampleError
"""Snapshots by name, or by position for a tuple or a bare value."""

Refine = Callable[[Field], Field]
"""Improves an inferred field with what else is known of it."""

_NAME_OF_TYPE = {"image": "image", "text": "text", "bytes": "data", "json": "target"}


def take_apart(sample: Any) -> Sample:
    items: Any
    if isinstance(sample, Mapping) and not is_image_struct(sample):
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
    return {place: _snapshot_or_error(value) for place, value in items}


def _snapshot_or_error(value: Any) -> Any:
    try:
        return snapshot(value)
    except SampleError as error:
        return error
    except MemoryError:
        raise
    except Exception as error:  # The value is the user's, and may fail in any way.
        return SampleError(f"the {type(value).__name__} cannot be read ({error})", "Mend or remove it.")


class Layout(NamedTuple):
    schema: Schema
    places: dict[str, str | int]
    """Of each field in a sample."""
    warnings: list[str]

    def columns(self, samples: Sequence[Sample], names: Sequence[str]) -> dict[str, list[Any]]:
        known = set(self.places.values())
        checked = [
            sample if isinstance(sample, SampleError) or sample.keys() == known else self._mended(sample)
            for sample in samples
        ]
        return {
            name: [each if isinstance(each, SampleError) else each[self.places[name]] for each in checked]
            for name in names
        }

    def _mended(self, sample: dict[str | int, Any]) -> Sample:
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
        return f"the key{'s' * (len(places) > 1)} {', '.join(map(repr, places))}"
    return f"{len(places)} item{'s' * (len(places) != 1)}"


def find_layout(
    samples: Sequence[dict[str | int, Any]],
    given: Schema | None,
    classes: tuple[str, ...] | None,
    refine: Refine,
) -> Layout:
    """Infer the fields that `given` leaves out."""
    stated = {field.name: field for field in given or ()}
    places: dict[str, str | int]
    if any(isinstance(place, int) for place in samples[0]):
        samples = [sample for sample in samples if sample.keys() == samples[0].keys()]
        places = {name: place for place, name in enumerate(_item_names(samples, list(stated)))}
    else:
        names = [place for sample in samples for place in sample if isinstance(place, str)]
        in_order = stated if stated.keys() >= set(names) else [*names, *stated]
        places = {name: name for name in in_order}
    if not places:
        raise UsageError("The samples are empty. Give each at least one value.")
    images = {
        name
        for name, place in places.items()
        if not named_like_mask(name)
        and any(is_picture(each.get(place), named_like_image(name)) for each in samples[:4])
    } | {name for name, field in stated.items() if field.type == "image"}
    fields: list[Field] = []
    warnings: list[str] = []
    for name, place in places.items():
        values = [sample.get(place) for sample in samples]
        beside_image = bool(images - {name})
        field = stated.get(name) or refine(infer_field(name, values, beside_image, warnings))
        wants_classes = field.type == "class" if name in stated else name in ("label", "target", "class")
        if classes and wants_classes and field.classes is None:
            field = _with_classes(field, values, classes, warnings)
        fields.append(field)
    return Layout(Schema(fields), places, warnings)


def _with_classes(field: Field, values: list[Any], classes: tuple[str, ...], warnings: list[str]) -> Field:
    if field.type == "array" and field.shape == (len(classes),):
        return dataclasses.replace(field, classes=classes)
    if field.type not in ("int", "class", "text"):
        return field
    known = {*classes, *range(-1, len(classes))}
    if all(value in known for value in values if isinstance(value, (int, str))):
        return Field(field.name, "class", classes=classes)
    warnings.append(
        f"Field {field.name!r} holds values outside the dataset's {len(classes)} classes, so their names are "
        "not stored. Give the right ones with --classes."
    )
    return field


def _item_names(samples: Sequence[dict[str | int, Any]], stated: list[str]) -> list[str]:
    width = len(samples[0])
    if len(stated) == width:
        return stated
    names: list[str] = []
    for place in range(width):
        name = stem = _item_name([sample[place] for sample in samples], names)
        while name in names:
            name = f"{stem}_{int(name.partition('_')[2] or 1) + 1}"
        names.append(name)
    if not set(stated) <= set(names):
        raise UsageError(
            f"The schema has {len(stated)} fields, and the samples have {width} items. Give a field for "
            f"each item, or use the names that they get otherwise: {', '.join(names)}."
        )
    return names


def _item_name(values: list[Any], earlier: list[str]) -> str:
    values = [value for value in values if value is not None and not isinstance(value, SampleError)]
    if not values:
        return "label" if earlier else "image"
    if "image" in earlier and all(map(could_be_mask, values)):
        return "mask"
    if any(is_picture(value, expected=not earlier) for value in values):
        return "image"
    field = infer_field("item", values, False, [])
    if field.type in _NAME_OF_TYPE:
        return _NAME_OF_TYPE[field.type]
    if earlier:
        return "label" if len(field.shape or ()) <= 1 else "target"
    if field.shape and len(field.shape) == 3 and {field.shape[0], field.shape[2]} & {1, 3, 4}:
        return "image"
    return "data" if field.shape else "value"
