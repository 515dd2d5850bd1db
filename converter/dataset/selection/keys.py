"""`--keys` and `--exclude-keys`: which samples a list of keys names."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.dataset.fields.lists import Comment
from converter.dataset.opening import list_splits, open_source
from converter.dataset.part import ViewPart
from converter.dataset.selection.labels import Mask
from converter.errors import ConverterError, DataError, printable, quote_names
from converter.readers.base import Source
from converter.schema.class_lists import composed


def with_keys(view: Source, parts: Sequence[ViewPart], keys: Sequence[str], warnings: list[str]) -> Mask:
    if not keys:
        raise DataError("--keys has no key for this source and split. Add some, or choose another --split.")
    chosen, missing, holders, example = _search(view, parts, keys)
    if not chosen.any():
        if holders:
            own = quote_names(dict.fromkeys(part.split for part in parts if part.split))
            raise DataError(
                f"--keys names no sample of the split {own}, only of {quote_names(dict.fromkeys(holders))}. "
                f"Add its keys, or convert one split with --split {printable(holders[0])}."
            )
        raise DataError(
            f"No sample has any of the keys {quote_names(missing or keys)}. "
            f"The source's keys look like {quote_names([example])}."
        )
    if missing:
        warnings.append(f"No sample has {len(missing):,} of the keys in --keys: {quote_names(missing)}.")
    return chosen


def excluded(view: Source, parts: Sequence[ViewPart], keys: Sequence[str], warnings: list[str]) -> Mask:
    listed, missing, _, example = _search(view, parts, keys)
    if missing:
        warnings.append(
            f"No sample has {len(missing):,} of the keys in --exclude-keys: {quote_names(missing)}. "
            f"The source's keys look like {quote_names([example])}."
        )
    return listed


class _KeyMatches(NamedTuple):
    listed: Mask
    missing: list[str]
    """The keys that no split has."""
    holders: list[str]
    """Other splits that have some."""
    example: str


def _search(view: Source, parts: Sequence[ViewPart], keys: Sequence[str]) -> _KeyMatches:
    wanted = _ListedKeys(keys, [part.origin for part in parts])
    listed, example = [], ""
    for batch in view.stream([]):
        example = example or next(iter(batch.keys), "")
        listed += wanted.find(batch.keys)
    holders = []
    for split, position, source in _other_splits(parts) if wanted.missing() or not any(listed) else ():
        mark = f"{position}:" if len(parts) > 1 else ""
        if sum(sum(wanted.find(mark + key for key in batch.keys)) for batch in source.stream([])):
            holders.append(split)
    return _KeyMatches(np.array(listed, bool), wanted.missing(), holders, example)


def _other_splits(parts: Sequence[ViewPart]) -> Iterator[tuple[str, int, Source]]:
    for part in parts:
        for split in list_splits(part.origin, part.options) if part.split else ():
            if split == part.split:
                continue
            try:
                source = open_source(part.origin, part.options.replace(split=split))
            except ConverterError:
                # A fault of another split must not stop this one.
                continue
            if source.length is not None:
                yield split, part.position, source


class _ListedKeys:
    """The listed keys, and which of them have been met."""

    def __init__(self, keys: Sequence[str], origins: list[Any]) -> None:
        self._keys, self._joined = keys, len(origins) > 1
        self._found: set[str] = set()
        # `find photos -name ...` lists files with the source's folder in front.
        folders = [
            (position, plain_key(form(each)).rstrip("/") + "/")
            for position, each in enumerate(origins)
            if isinstance(each, str)
            for form in (str, os.path.abspath)
        ]
        self._listed: dict[str, list[str]] = {}
        for plain in map(plain_key, keys):
            below = (
                f"{at}:" * self._joined + plain[len(top) :] for at, top in folders if plain.startswith(top)
            )
            for form in (plain, *below):
                self._listed.setdefault(form, []).append(plain)

    def find(self, keys: Iterable[str]) -> list[bool]:
        """Whether each of these samples' keys is listed."""
        listed = []
        for key in keys:
            forms = (key, key.partition(":")[2]) if self._joined else (key,)
            matches = [each for form in forms for each in self._listed.get(plain_key(form), ())]
            self._found.update(matches)
            listed.append(bool(matches))
        return listed

    def missing(self) -> list[str]:
        meant = dict.fromkeys(key for key in self._keys if not isinstance(key, Comment))
        return [key for key in meant if plain_key(key) not in self._found]


def plain_key(key: str) -> str:
    return composed(key).strip().replace("\\", "/").removeprefix("./")
