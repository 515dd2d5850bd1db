"""Which ids masks hold: counted as they are stored, recorded in the manifest, and shown."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from converter.dataset.fields.recipe import FieldRecipe
from converter.errors import SampleError, UsageError, printable
from converter.readers.base import Source
from converter.readers.wrappers import Picked
from converter.schema.batches import Batch
from converter.schema.fields import Field, Schema
from converter.schema.manifest import MASK_IDS, Manifest

PALETTES = "mask_palettes"
"""In a manifest's `about`: for masks whose ids are the indices of a palette, its colours."""

_COUNTED = "\0mask\0"
"""Sets the counts of ids apart from a receipt's other counts."""
_OTHERS = "others"
_MOST_IN_A_MASK = 256
_LARGEST = 1 << 12
_LOOKED_AT = 32
_SHOWN = 12
_UNUSED = "------"


@dataclass(frozen=True)
class MaskIds:
    ids: tuple[int, ...]
    has_others: bool = False
    """Whether there are also values too many or too large to list, as in a depth map."""
    looked_at: int | None = None
    """How many masks they were found in, unless that is all of them."""

    @property
    def only_foreground(self) -> int | None:
        """The id of all that is marked, as 255 is in masks of 0 and 255."""
        marked = [id for id in self.ids if id]
        return marked[0] if len(marked) == 1 and not self.has_others else None

    def __or__(self, other: MaskIds) -> MaskIds:
        return MaskIds(tuple(sorted({*self.ids, *other.ids})), self.has_others or other.has_others)

    def to_json(self) -> dict[str, Any]:
        looked_at = {} if self.looked_at is None else {"looked_at": self.looked_at}
        return {"ids": list(self.ids), "has_others": self.has_others, **looked_at}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> MaskIds:
        return cls(tuple(map(int, content["ids"])), bool(content["has_others"]), content.get("looked_at"))

    def describe(self, field: Field) -> str:
        names = dict(enumerate(field.classes or ()))
        shown = [f"{id} ({names[id]})" if names.get(id, str(id)) != str(id) else str(id) for id in self.ids]
        if len(shown) > _SHOWN:
            shown[_SHOWN - 2 : -1] = ["..."]
        text = f"the ids {', '.join(shown)}" if shown else ""
        text += f" ({len(self.ids):,} in all)" * (len(self.ids) > _SHOWN)
        text += (" and others" if shown else "values too many or too large to list") * self.has_others
        where = "" if self.looked_at is None else f", in the {self.looked_at} looked at"
        return f"{field.name} has {text or 'no ids'}{where}"


def count_ids(schema: Schema, batch: Batch) -> Counter[str]:
    """Of prepared samples, in the form of a receipt's counts."""
    counts = Counter[str]()
    for field in schema.of_type("mask") if len(batch) else ():
        for found in map(_ids_in, batch.columns[field.name]):
            names = [*map(str, found.ids), *[_OTHERS] * found.has_others]
            counts.update(f"{_COUNTED}{name} {field.name}" for name in names)
    return counts


def _ids_in(mask: Any) -> MaskIds:
    from converter.dataset.masks.mapping import distinct

    present = distinct(mask)
    listed = [id for id in present if abs(id) < _LARGEST] if len(present) <= _MOST_IN_A_MASK else []
    return MaskIds(tuple(listed), len(listed) < len(present))


def take_ids(counts: Mapping[str, int]) -> tuple[dict[str, MaskIds], dict[str, int]]:
    """What `count_ids` counted, by field, and the other counts."""
    found: dict[str, set[str]] = {}
    for key in counts:
        if key.startswith(_COUNTED):
            id, _, name = key.removeprefix(_COUNTED).partition(" ")
            found.setdefault(name, set()).add(id)
    ids = {
        name: MaskIds(tuple(sorted(map(int, own - {_OTHERS}))), _OTHERS in own) for name, own in found.items()
    }
    others = {key: count for key, count in counts.items() if not key.startswith(_COUNTED)}
    return dict(sorted(ids.items())), others


def united(*several: Mapping[str, MaskIds]) -> dict[str, MaskIds]:
    whole: dict[str, MaskIds] = {}
    for each in several:
        whole |= {name: whole[name] | ids if name in whole else ids for name, ids in each.items()}
    return whole


def recorded_ids(manifest: Manifest | None) -> dict[str, MaskIds]:
    try:
        record = manifest.about.get(MASK_IDS, {}) if manifest else {}
        return {name: MaskIds.from_json(each) for name, each in record.items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}


def ids_of(source: Source, name: str) -> MaskIds:
    """The ids in a mask field: all if a manifest records them, and else those of a few masks."""
    from converter.process.images import decode_mask

    manifest, length = source.manifest, source.length or 0
    is_as_stored = manifest and name in manifest.schema and manifest.schema[name] == source.schema[name]
    if is_as_stored and name in (recorded := recorded_ids(manifest)):
        return recorded[name]
    reach = length if source.cheap_to_shuffle else min(length, _LOOKED_AT)
    indices = np.linspace(0, reach - 1, min(reach, _LOOKED_AT)).astype(np.int64)
    found = MaskIds(())
    for batch in Picked(source, indices).stream([name]):
        for cell in batch.columns[name]:
            with suppress(SampleError):
                found |= _ids_in(decode_mask(cell))
    return MaskIds(found.ids, found.has_others, len(indices) if len(indices) < length else None)


def summary_of(schema: Schema, ids: Mapping[str, MaskIds]) -> list[tuple[str, str]]:
    lines = [ids[field.name].describe(field) for field in schema if field.name in ids]
    return [("" if place else "masks", line) for place, line in enumerate(lines)]


def with_other_ids(batch: Batch, tables: Mapping[str, Mapping[int, int]]) -> Batch:
    """With the masks of some fields renumbered, each through its table."""
    columns = dict(batch.columns)
    for name, table in tables.items():
        from converter.dataset.masks.mapping import renumbered_mask

        as_it_is = FieldRecipe.copy_of(Field(name, "mask"))
        columns[name] = as_it_is.then_as_mask(partial(renumbered_mask, table))(batch)
    return Batch(batch.keys, columns)


def pack_palette(palette: Mapping[int, int]) -> str:
    """Six hex digits for each index."""
    rgb = {index: code & 0xFFFFFF if code > 255 else code * 0x010101 for index, code in palette.items()}
    return "".join(f"{rgb[index]:06x}" if index in rgb else _UNUSED for index in range(max(rgb) + 1))


def check_palette(stored: Manifest | None, place: str, name: str, palette: str | None) -> None:
    """Indices of one palette must not be put among those of another, where they mean other classes."""
    known = str(dict(stored.about.get(PALETTES, {})).get(name, "")) if stored else ""
    ours, theirs = ([text[at : at + 6] for at in range(0, len(text), 6)] for text in (known, palette or ""))
    used = recorded_ids(stored).get(name)
    for index, colour in enumerate(ours):
        other = theirs[index] if index < len(theirs) else _UNUSED
        differs = other != colour and (other != _UNUSED or colour in theirs)
        if colour != _UNUSED and differs and (used is None or index in used.ids):
            raise UsageError(
                printable(
                    f"The masks in {name!r} have another palette than those of {place}, where the id {index} "
                    f"is #{colour}. Name the colours with --mask-classes FILE, and convert both with it."
                )
            )
