"""The splits of a view, and which split of each SOURCE one of them reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from converter.errors import UsageError
from converter.options import Options
from converter.views.notes import few
from converter.views.part import name_of, splits_of

MADE = ("train", "val")
"""What `--val-share` makes."""


def view_splits(origins: list[Any], options: Options) -> list[str]:
    """The names that `options.split` can take; empty if there are none."""
    own = [splits_of(origin, options) for origin in origins]
    if options.val_share is not None:
        divided = [_divided(origin, place, own[place], options) for place, origin in enumerate(origins)]
        own = [
            [*MADE, *(name for name in names if name != gone)]
            for names, gone in zip(own, divided, strict=True)
        ]
    names = list(dict.fromkeys(name for each in own for name in each))
    if len(names) > 1 and options.split in (None, "") and any(set(each) != set(names) for each in own):
        had = (
            f"{name_of(origin, place)} has {few(own[place]) or 'none'}"
            for place, origin in enumerate(origins)
        )
        raise UsageError(
            f"The SOURCEs have different splits: {'; '.join(had)}. Convert one with --split NAME."
        )
    return names


def reading_options(origins: list[Any], options: Options) -> tuple[list[Options], Options]:
    """The options with which to open each SOURCE, and those that shape the samples afterwards."""
    if options.val_share is None and (len(origins) == 1 or options.split is None):
        if len(origins) > 1 and len(names := view_splits(origins, options)) > 1:
            raise _choose(f"The SOURCEs have the splits {', '.join(names)}")
        return [options] * len(origins), options
    own = [splits_of(origin, options) for origin in origins]
    if options.val_share is not None:
        names = view_splits(origins, options)
        if options.split not in names:
            raise _choose(f"With --val-share the splits are {', '.join(names)}")
        if options.split in MADE:
            divided = [_divided(origin, place, own[place], options) for place, origin in enumerate(origins)]
            return [options.but(split=split) for split in divided], options
        options = options.but(val_share=None)
    # A SOURCE without splits is taken whole, so that a converted file can be extended by one split of another.
    return [options if splits or not any(own) else options.but(split=None) for splits in own], options


def _choose(fact: str) -> UsageError:
    return UsageError(
        f"{fact}. Choose one with --split NAME, or convert them all by putting {{split}} in DEST."
    )


def _divided(origin: Any, position: int, splits: list[str], options: Options) -> str | None:
    """The split that `--val-share` divides: the only one, or `train`."""
    name = name_of(origin, position)
    if options.val_share in (0, 1):
        raise UsageError("--val-share would leave a split empty. Give a share between 0 and 1, such as 0.1.")
    if isinstance(origin, Iterator):
        raise UsageError(f"--val-share reads {name} once for each split. Pass a list, or convert it first.")
    if len(splits) < 2:
        return next(iter(splits), None)
    train = [split for split in splits if split.lower() in ("train", "training")]
    if len(train) != 1 or any(split.lower().startswith("val") for split in splits):
        raise UsageError(
            f"--val-share makes train and val, and {name} already has the splits {few(splits)}. "
            "Leave it out, or give the one split to divide as SOURCE."
        )
    return train[0]
