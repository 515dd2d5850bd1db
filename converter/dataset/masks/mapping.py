"""From the pixels of one mask to its ids. Each function here suits `MappedMask.to_ids`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from converter.dataset.masks.levels import without_noise
from converter.errors import SampleError
from converter.process.images.annotations import COLOUR, MaskError, code_name, codes_of, mask_codes, plain_ids
from converter.process.images.picture import Picture
from converter.schema.mask_classes import IGNORED

Palette = Mapping[int, int]
"""The code of each index."""

LOOK_AT_ALL = (
    "Give --mask-classes auto to number the values of all masks, or name them with --mask-classes FILE."
)


@dataclass(frozen=True)
class MaskMapping:
    ids: Mapping[int, int] | None = None
    """By code. Without it, grey values are the ids."""
    palette: Palette | None = None
    """The one that all masks share, whose indices count as grey values. Without it, the colours count."""
    levels: Sequence[int] = ()
    """The codes that the masks had before they were saved with loss."""
    table: str | None = None
    is_smoothed: bool = False
    """Whether lossless masks have `levels` too, with shades between them."""

    def __call__(self, picture: Picture) -> NDArray[Any]:
        codes = self.codes(picture)
        if self.ids is not None:
            return looked_up(self.ids, codes, self.refusal)
        if codes.dtype == np.int32 and not picture.is_grey and (most := int(codes.max())) >= COLOUR:
            raise MaskError(f"has the colour {code_name(most)}, unlike the other masks", LOOK_AT_ALL)
        return codes

    def codes(self, picture: Picture) -> NDArray[Any]:
        if picture.lossy or self.is_smoothed:
            return without_noise(picture, self.levels)
        values, own = mask_codes(picture), palette_of(picture)
        if own is None:
            return values
        if self.palette is None:
            return looked_up(own, values, _outside_palette)
        if self.palette and not own.items() <= self.palette.items():
            used = distinct(values)
            if any(own.get(index) != self.palette.get(index) for index in used):
                raise MaskError("has another palette than the other masks", LOOK_AT_ALL)
        return values

    def refusal(self, code: int) -> MaskError:
        what = f"has the {'colour' if code >= COLOUR else 'value'} {code_name(code)}"
        if self.table is None:
            return MaskError(
                f"{what}, which it did not have when it was first read",
                "Name all values with --mask-classes FILE.",
            )
        return MaskError(
            f"{what}, which {self.table} does not give to one class",
            "List it there once, or give --mask-classes auto to number the values without names.",
        )


def palette_of(picture: Picture) -> dict[int, int] | None:
    colours = picture.palette()
    return None if colours is None else dict(enumerate(codes_of(colours).tolist()))


def agree(one: Palette, other: Palette) -> bool:
    """Whether no index has two colours. Writers cut off the end of a palette that a file does not use."""
    return one == other or all(other.get(index, code) == code for index, code in one.items())


def _outside_palette(index: int) -> MaskError:
    return MaskError(f"has the index {index}, which its palette lacks", "Save it again.")


def _runs(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The value and the start of each run. A mask has far fewer of those than it has pixels."""
    flat = values.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    return flat[starts], starts


def distinct(values: NDArray[Any]) -> list[int]:
    """In order."""
    if not values.size:
        return []
    found = _runs(values)[0]
    is_narrow = found.dtype.kind == "u" and found.itemsize <= 2
    listed: list[int] = (np.flatnonzero(np.bincount(found)) if is_narrow else np.unique(found)).tolist()
    return listed


def looked_up(
    table: Mapping[int, int], values: NDArray[Any], refusal: Callable[[int], Exception]
) -> NDArray[Any]:
    """Grey values keep their depth where that holds the results."""
    present = distinct(values)
    if lacking := [value for value in present if value not in table]:
        raise refusal(lacking[-1])
    results = [table[value] for value in present]
    if results == present and present[-1:] < [COLOUR]:
        return values
    most = max(table.values())
    dtype = np.dtype(np.uint8 if most < 1 << 8 else np.uint16 if most < 1 << 16 else np.int32)
    if values.dtype == np.uint16:
        dtype = np.promote_types(dtype, np.uint16)
    found, starts = _runs(values)
    mapped = np.array(results, dtype)[np.searchsorted(present, found)]
    return np.repeat(mapped, np.diff(starts, append=values.size)).reshape(values.shape)


def renumbering(places: Sequence[int], count: int) -> dict[int, int]:
    """For ids that become `places` among `count` classes."""
    keeps_ignored = len(places) <= IGNORED and count <= IGNORED
    return dict(enumerate(places)) | ({IGNORED: IGNORED} if keeps_ignored else {})


def renumbered_mask(table: Mapping[int, int], picture: Picture) -> NDArray[Any]:
    return looked_up(table, plain_ids(picture), _no_class)


def kept_instances(keep: Sequence[bool], picture: Picture) -> NDArray[Any]:
    """Each id is the place of its box plus 1, also once some boxes have gone."""
    places = [0, *(np.cumsum(keep) * keep).astype(int).tolist()]
    return looked_up(renumbering(places, len(places)), plain_ids(picture), _no_box)


def _no_box(id: int) -> SampleError:
    return SampleError(
        f"the instance {id} has no box, so --keep-class cannot tell its class",
        "If the ids are not the places of the boxes, give the field another name with --field.",
    )


def _no_class(id: int) -> MaskError:
    return MaskError(
        f"has the id {id}, which is none of its classes, so it cannot be renumbered",
        "Name all ids with --mask-classes FILE.",
    )


def panoptic_ids(picture: Picture) -> NDArray[Any]:
    """Instances in colours, numbered as COCO's and Mapillary's annotations refer to them."""
    codes = mask_codes(picture)
    if picture.is_grey or picture.palette() is not None:
        return codes
    rgb = np.where(codes >= COLOUR, codes.astype(np.int32) - COLOUR, codes.astype(np.int32) * 0x010101)
    return np.asarray(rgb >> 16 | rgb & 0xFF00 | (rgb & 0xFF) << 16, np.int32)
