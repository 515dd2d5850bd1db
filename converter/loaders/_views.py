"""Views: the renderings of one image that a loader gives. Without `views=` there is one."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from converter.errors import UsageError
from converter.loaders import _arguments as checks
from converter.loaders._arguments import RATIO, SCALE, Arguments
from converter.loaders._framing import Framing
from converter.process.images.geometry import Size

_SHARED_KEYS = (
    "size", "fit", "scale", "ratio", "crop_ratio", "flip", "seed", "normalize", "mask_fill", "min_visibility",
)  # fmt: skip


class PerView(tuple[Any, ...]):
    """An item that has one value for each view."""


@dataclass(frozen=True)
class ImageView:
    framing: Framing
    has_own_size: bool
    mask_fill: int
    min_visibility: float | None
    arguments: Arguments
    """The loader's, with the view's keys on top."""

    def framing_at(self, size: Size | None) -> Framing:
        """The framing while the loader has this size."""
        return self.framing if self.has_own_size else replace(self.framing, size=size)


class Views:
    def __init__(self, arguments: Arguments, own_keys: Sequence[str]) -> None:
        """`own_keys` are the arguments that a view may override in this kind of loader alone."""
        keys, given = (*_SHARED_KEYS, *own_keys), arguments.views
        self._are_listed = given is not None
        overrides = _checked_overrides(given, keys) if self._are_listed else [{}]
        self._views = [_view(arguments, override, number) for number, override in enumerate(overrides)]
        framings = [view.framing for view in self]
        with_ranges = [each for each in framings if (each.scale, each.ratio) != (SCALE, RATIO)]
        if with_ranges and all(each.fit != "random" for each in with_ranges):
            raise UsageError(
                f'scale and ratio change nothing with fit="{with_ranges[0].fit}". For random crops, give '
                'fit="random".'
            )

    def __iter__(self) -> Iterator[ImageView]:
        return iter(self._views)

    def item(self, values: Iterable[Any]) -> Any:
        """One value for each view, as the caller gets them: in a tuple if `views=` was given."""
        together = PerView(values)
        return together if self._are_listed else together[0]

    def checked_new_size(self, size: checks.Size) -> Size | None:
        if all(view.has_own_size for view in self):
            raise UsageError(
                "Every view has a size of its own, so the loader's would change nothing. "
                "Leave the size out of the views that are to follow it."
            )
        return optional_size(size)

    def described(self, size: Size | None) -> str:
        framings = [view.framing_at(size) for view in self]
        return " + ".join(
            f"{'x'.join(map(str, each.size)) if each.size else 'stored size'} {each.fit}" for each in framings
        )


def optional_size(size: checks.Size) -> Size | None:
    return None if size is None else checks.checked_size(size)


def _checked_overrides(views: Any, keys: Sequence[str]) -> Sequence[Mapping[str, Any]]:
    if not isinstance(views, Sequence) or not views or not all(isinstance(each, Mapping) for each in views):
        raise UsageError(
            f'views cannot be {views!r}: give a list with a dict for each view, such as [{{"size": 224}}, '
            '{"size": 96}].'
        )
    for view in views:
        for key in view:
            if key not in keys:
                raise UsageError(f"A view has no key {key!r}. Choose from: {', '.join(keys)}.")
    return views


def _view(shared: Arguments, override: Mapping[str, Any], number: int) -> ImageView:
    arguments = replace(shared, **override)
    if "fit" not in override and ("scale" in override or "ratio" in override):
        arguments = replace(arguments, fit="random")
    if "crop_ratio" not in override and arguments.fit != shared.fit:
        arguments = replace(arguments, crop_ratio=1.0)
    fill, visibility = arguments.mask_fill, arguments.min_visibility
    if isinstance(fill, bool) or not isinstance(fill, numbers.Integral) or abs(int(fill)) >= 2**31:
        raise UsageError(f"mask_fill cannot be {fill!r}: give the id that the loss ignores, such as 255.")
    if visibility is not None:
        visibility = checks.checked_share("min_visibility", visibility)
    return ImageView(_framing(arguments, number), "size" in override, int(fill), visibility, arguments)


def _framing(arguments: Arguments, view: int) -> Framing:
    fit = checks.checked_choice("fit", arguments.fit, checks.FITS)
    crop_ratio = checks.checked_share("crop_ratio", arguments.crop_ratio)
    if crop_ratio < 0.01 or (crop_ratio != 1 and fit != "crop"):
        raise UsageError('crop_ratio needs fit="crop" and a number from 0.01 to 1, such as 224 / 256.')
    scale = checks.checked_range("scale", arguments.scale, 1)
    ratio = checks.checked_range("ratio", arguments.ratio, 1000)
    flip = arguments.flip
    chance = (0.5 if flip else 0.0) if isinstance(flip, bool) else checks.checked_share("flip", flip)
    seed = checks.checked_whole("seed", arguments.seed, 0)
    return Framing(optional_size(arguments.size), fit, crop_ratio, scale, ratio, chance, seed, view)
