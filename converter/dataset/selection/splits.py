"""The splits of a view, and which split of each SOURCE one of them reads."""

from __future__ import annotations

from typing import Any

from converter import storage
from converter.dataset.detect.splits import ALL, SeveralSplits, is_split, kind_of, matching_split
from converter.dataset.notes import Notes
from converter.dataset.opening import list_splits, open_source, without_patterns
from converter.dataset.part import name_of
from converter.errors import ConverterError, UsageError, printable, quote_names
from converter.options import Options

MADE = ("train", "val")
"""What `--val-share` makes."""


def view_splits(origins: list[Any], options: Options, in_columns: bool = False) -> list[str]:
    """The names that `options.split` can take; empty if there are none."""
    origins = without_patterns(origins, options)
    own = _own_splits(origins, options, in_columns or options.val_share is not None)
    if options.val_share is not None:
        divided = _divided(origins, own, options)
        if options.split is not None:
            if options.split not in (*MADE, *divided):
                raise UsageError(
                    f"--val-share divides only the train split. Leave out --split {options.split}."
                )
            return list(MADE)
        own = [[*MADE, *(name for name in each if name not in divided)] for each in own]
    names = _shared(own)
    if names is None and options.split is None and len({name for each in own for name in each}) > 1:
        had = (
            f"{name_of(origin, place)} has {quote_names(own[place]) or 'none'}"
            for place, origin in enumerate(origins)
        )
        raise UsageError(
            f"The SOURCEs have different splits: {'; '.join(had)}. Convert one with --split NAME."
        )
    return names or list(dict.fromkeys(name for each in own for name in each))


def splits_to_choose_from(origin: Any, options: Options) -> list[str]:
    """Also those of a column, unless converter wrote it. That means opening the source."""
    names = list_splits(origin, options)
    if len(names) < 2 and hasattr(origin, "__len__"):
        try:
            open_source(origin, options.replace(split=None))
        except SeveralSplits as error:
            return list(error.splits)
        except ConverterError:
            pass  # Whoever opens it reports that.
    return names


def _own_splits(origins: list[Any], options: Options, in_columns: bool) -> list[list[str]]:
    if in_columns and options.val_share is not None:
        return [splits_to_choose_from(origin, options) for origin in origins]
    return [list_splits(origin, options, in_columns) for origin in origins]


def _shared(own: list[list[str]]) -> list[str] | None:
    """For each split, a name by which `--split` finds it in every SOURCE: `val` for `valid` and `val2017`."""
    names = []
    for name in own[0]:
        spellings = filter(None, (name, kind_of(name)))
        names.append(next((one for one in spellings if all(matching_split(each, one) for each in own)), name))
    found = [[matching_split(each, name) or "" for name in names] for each in own]
    return names if list(map(sorted, found)) == list(map(sorted, own)) else None


def reading_options(
    origins: list[Any], options: Options, notes: Notes, in_columns: bool
) -> tuple[list[Options], Options]:
    """The options with which to open each SOURCE, and those that shape the samples afterwards.

    Without `in_columns`, a SOURCE that `--val-share` divides may turn out to have several splits.
    """
    if options.val_share is None and len(origins) == 1:
        return [options], options
    if options.split is None:
        if len(names := view_splits(origins, options)) > 1:
            subject = "The SOURCEs have" if options.val_share is None else "With --val-share there are"
            raise _choose(f"{subject} the splits {', '.join(names)}")
        return [options] * len(origins), options
    in_columns = in_columns or options.val_share is None or options.split not in MADE
    own = notes.remember(f"splits {in_columns}", lambda: _own_splits(origins, options, in_columns))
    if options.val_share is not None:
        divided = _divided(origins, own, options)
        if options.split in MADE:
            pairs = zip(divided, own, strict=True)
            return [options.replace(split=split if each[1:] else None) for split, each in pairs], options
        if options.split in divided or not any(matching_split(each, options.split) for each in own):
            raise _choose(f"--val-share makes the splits train and val, not {options.split}")
        notes.warnings.append(
            f"--val-share divides only the train split, so {quote_names([options.split])} is whole."
        )
        options = options.replace(val_share=None)
    # A SOURCE without splits is taken whole, so that one split of another can extend a converted file.
    return [options if splits or not any(own) else options.replace(split=None) for splits in own], options


def _choose(fact: str) -> UsageError:
    return UsageError(
        f"{fact}. Choose one with --split NAME, or convert them all by putting {{split}} in DEST."
    )


def _divided(origins: list[Any], own: list[list[str]], options: Options) -> list[str | None]:
    """The split of each SOURCE that `--val-share` divides: its only one, or `train`."""
    if options.split == ALL:
        raise UsageError(
            "--val-share divides only the train split. To divide all anew, first convert them with --split "
            "all, and give the result as SOURCE."
        )
    if options.val_share in (0, 1):
        raise UsageError("--val-share would leave a split empty. Give a share between 0 and 1, such as 0.1.")
    return [_to_divide(origin, name_of(origin, place), own[place]) for place, origin in enumerate(origins)]


def _to_divide(origin: Any, name: str, splits: list[str]) -> str | None:
    if len(splits) < 2:
        return next(iter(splits), None)
    train = [split for split in splits if split.lower() in ("train", "training")]
    if len(train) != 1 or any(split.lower().startswith("val") for split in splits):
        raise UsageError(
            f"--val-share makes train and val, and {name} already has the splits {quote_names(splits)}. "
            f"--split cannot choose one to divide. {_way_to_divide(origin, (train or splits)[0])}, "
            "or leave out --val-share."
        )
    return train[0]


def _way_to_divide(origin: Any, split: str) -> str:
    if not isinstance(origin, str):
        return f"Give source[{split!r}] as SOURCE, without --split"
    # A table or annotations beside the split's folder would be lost with that folder as SOURCE.
    if not origin.startswith("hf://") and storage.is_folder(origin):
        entries = storage.scan(origin)
        others = [entry.name.lower() for entry in entries if not (entry.is_folder and is_split(entry.name))]
        if all(name.startswith((".", "readme", "licen")) for name in others) and any(
            entry.is_folder and entry.name == split for entry in entries
        ):
            return f"Give {printable(storage.join(origin, split))} as SOURCE, without --split"
    return f"First convert it alone with --split {printable(split)} and give the result as SOURCE"
