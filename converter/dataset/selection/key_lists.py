"""Files of keys. Keys repeat from split to split, so headings may say whose the following ones are."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from converter import storage
from converter.dataset.detect.splits import matching_split
from converter.dataset.fields.lists import Comment, as_line, read_list
from converter.dataset.notes import Notes
from converter.dataset.opening import list_splits, without_patterns
from converter.dataset.part import ViewPart
from converter.errors import DataError, printable, quote_names
from converter.options import Options
from converter.storage.formats.recordio import escape_key, unescape_key

_HEADING = re.compile(r"# keys of source: (.+?)(?: \[split (.+)\])?")


class Scope(NamedTuple):
    """The source and the split to which the keys below a heading belong."""

    source: str
    split: str | None

    @classmethod
    def of(cls, origin: Any, split: str | None) -> Scope:
        if not isinstance(origin, str):
            return cls("a Python object", split)
        return cls(origin if "://" in origin else storage.absolute(origin), split)

    def heading(self) -> str:
        split = f" [split {escape_key(self.split)}]" if self.split else ""
        return f"# keys of source: {escape_key(self.source)}{split}"


def key_line(key: str) -> str:
    """For below a heading."""
    return as_line(escape_key(key))


def read_keys(
    given: str | Sequence[str] | None,
    origins: list[Any],
    parts: Sequence[ViewPart],
    options: Options,
    notes: Notes,
) -> Sequence[str] | None:
    """Those that `--keys` or `--exclude-keys` gives for these parts. `origins` are as the user gave them."""
    if not isinstance(given, str):
        return given
    notes.files.append(given)
    common: list[str] = []
    scoped: dict[Scope, list[str]] = {}
    current = common
    for item in read_list(given, "key", options.encoding, with_comments=True):
        if isinstance(item, Comment) and (heading := _HEADING.fullmatch(item)):
            scope = Scope(unescape_key(heading[1]), heading[2] and unescape_key(heading[2]))
            current = scoped.setdefault(scope, [])
        elif current is common or not isinstance(item, Comment):
            current.append(item if current is common else unescape_key(item))
    if not scoped:
        return common
    return [each for each in common if not isinstance(each, Comment)] + _of_parts(
        scoped, given, origins, parts
    )


def _of_parts(
    scoped: dict[Scope, list[str]], file: str, origins: list[Any], parts: Sequence[ViewPart]
) -> list[str]:
    sources = list(dict.fromkeys(scope.source for scope in scoped))
    keys: list[str] = []
    first, is_matched = 0, False
    for origin in origins:
        count = len(without_patterns([origin], parts[first].options))
        # A list for one source also fits a copy of it, or the file that it was converted to.
        fits_any = len(sources) == len(origins) == 1
        own = [scope for scope in scoped if fits_any or _is_same(scope.source, Scope.of(origin, None).source)]
        is_matched |= bool(own)
        for scope in _of_split(own, parts[first], file):
            keys += [_joined_key(key, first, count, len(parts)) for key in scoped[scope]]
        first += count
    if not is_matched:
        raise DataError(
            f"{printable(file)} lists keys of {quote_names(sources)}, and no SOURCE is among those. If one "
            "has moved, correct its heading in that file."
        )
    return keys


def _is_same(one: str, other: str) -> bool:
    if "://" in one or "://" in other:
        return one.rstrip("/") == other.rstrip("/")
    return os.path.realpath(one) == os.path.realpath(other)


def _of_split(scopes: list[Scope], part: ViewPart, file: str) -> list[Scope]:
    listed = [scope.split for scope in scopes if scope.split]
    if not listed:
        return scopes
    split = split_read(part.origin, part.options)
    if split is None and part.reader.manifest:
        split = matching_split(listed, str(part.reader.manifest.options.get("split", "")))
    if split is None:
        raise DataError(
            f"{printable(file)} lists keys of the splits {quote_names(listed)}, and {part.name} is none of "
            "those. Give the SOURCE that the list was made for, with --split or {split}."
        )
    return [scope for scope in scopes if scope.split in (None, split)]


def split_read(origin: Any, options: Options) -> str | None:
    """The source's own name of the split that these options open."""
    splits = list_splits(origin, options)
    if options.split is None:
        return splits[0] if len(splits) == 1 else None
    return matching_split(splits, options.split) or options.split


def _joined_key(key: str, first: int, count: int, parts: int) -> str:
    """A pattern stands for `count` parts from `first` on, and its keys begin with their place among those."""
    if count == 1:
        return key if parts == 1 else f"{first}:{key}"
    place, _, rest = key.partition(":")
    return f"{first + int(place)}:{rest}" if place.isdecimal() else key
