"""The files that patterns match, and joining those of two patterns on their placeholders."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from converter.dataset.detect.splits import matching_split
from converter.dataset.reading.listing import FILES_AT_ONCE, Listing
from converter.dataset.reading.patterns import DEEP, LABEL, SPLIT, Pattern
from converter.errors import DataError, quote_names
from converter.readers.tables.table import Cells
from converter.schema.batches import Indices
from converter.schema.class_lists import composed, distinct
from converter.storage.formats.values import pack_key


@dataclass
class _FolderMatches:
    """The files of one folder that one pattern matches."""

    pattern: Pattern
    folder: int
    known: dict[str, str]
    files: NDArray[Any] | range


class Matches:
    """A row for each file. Values in names are matched anew when they are needed, so that none is held."""

    def __init__(self, listing: Listing, patterns: Sequence[Pattern], runs: list[_FolderMatches]) -> None:
        self.listing, self.patterns = listing, patterns
        self._runs = sorted((run for run in runs if len(run.files)), key=self._order)
        self._bounds = np.cumsum([0, *(len(run.files) for run in self._runs)])
        self.placeholders = list(dict.fromkeys(name for each in patterns for name in each.placeholders))

    def _order(self, run: _FolderMatches) -> tuple[str, str, int]:
        """torchvision's, within each split."""
        path = self.listing.folders[run.folder][:-1]
        if LABEL in run.known:
            return run.known[LABEL], path, run.files[0]
        return path.partition("/")[0], path, run.files[0]

    def __len__(self) -> int:
        return int(self._bounds[-1])

    @cached_property
    def files(self) -> NDArray[Any]:
        files = np.empty(len(self), np.int32 if len(self.listing) < 1 << 31 else np.int64)
        for run, start in zip(self._runs, self._bounds.tolist(), strict=False):
            files[start : start + len(run.files)] = _array(run.files)
        return files

    def _values(self, names: Sequence[str]) -> Iterator[tuple[int, list[Any]]]:
        """For some rows at a time: their count, and each placeholder's values, or its one value for all."""
        for run in self._runs:
            own = [name for name in names if name in run.pattern.in_name and name not in run.known]
            step = FILES_AT_ONCE if own else len(run.files)
            for start in range(0, len(run.files), step):
                some, found = run.files[start : start + step], {}
                if own:
                    cut = len(self.listing.folders[run.folder])
                    found = run.pattern.names(
                        [each[cut:] for each in self.listing.paths(_array(some))], run.known
                    )[1]
                yield len(some), [found.get(name, run.known.get(name)) for name in names]

    def column(self, name: str) -> Cells:
        """None where a file's pattern lacks the placeholder."""
        numbers: dict[str | None, int] = {}
        are_few = all(name not in each.in_name for each in self.patterns) and len(self._runs) < 1 << 14
        codes: NDArray[Any] = np.empty(len(self), np.int16 if are_few else np.int32)
        at = 0
        for count, [values] in self._values([name]):
            each = values if isinstance(values, list) else [values]
            codes[at : at + count] = [numbers.setdefault(value, len(numbers)) for value in each]
            at += count
        return Cells(codes, list(numbers))

    def keys(self, names: Sequence[str], splits: Sequence[str] = ()) -> NDArray[np.uint64]:
        """A number for each row's values. `splits` are the spellings to use for those."""
        keys, at = np.empty(len(self), np.uint64), 0
        for count, values in self._values(names):
            columns = [each if isinstance(each, list) else [each or ""] * count for each in values]
            if splits and SPLIT in names:
                own = columns[names.index(SPLIT)]
                spelled = {each: matching_split(splits, each) or each for each in set(own)}
                columns[names.index(SPLIT)] = [spelled[each] for each in own]
            rows = map("\0".join, zip(*columns, strict=True))
            keys[at : at + count] = [xxh3_64_intdigest(pack_key(composed(row))) for row in rows]
            at += count
        return keys

    def classes(self) -> list[str]:
        """The values of `{label}`, and the empty folders that stand where it does."""
        empty = (each.class_of(folder) for each in self.patterns for folder in self.listing.empty)
        names = list(filter(None, [*self.column(LABEL).values, *empty]))
        return sorted(distinct(sorted(names, key=lambda name: name != composed(name))))

    def shared_with(self, other: Matches) -> list[str]:
        return [name for name in self.placeholders if name in other.placeholders and name != DEEP]


def _array(files: NDArray[Any] | range) -> NDArray[Any]:
    return np.arange(files.start, files.stop) if isinstance(files, range) else files


def _runs(listing: Listing, pattern: Pattern, images: bool) -> Iterator[_FolderMatches]:
    for folder, path in enumerate(listing.folders):
        files = listing.images_in(folder) if images else listing.others_in(folder)
        if not files or (known := pattern.folder(path)) is None:
            continue
        if pattern.takes_any_name:
            yield _FolderMatches(pattern, folder, known, files)
            continue
        pieces = (files[start : start + FILES_AT_ONCE] for start in range(0, len(files), FILES_AT_ONCE))
        found = [
            np.array(pattern.names(listing.names_of(each), known)[0], np.int64) + each.start
            for each in pieces
        ]
        count = sum(map(len, found))
        if count:
            yield _FolderMatches(
                pattern, folder, known, files if count == len(files) else np.concatenate(found)
            )


def match(listing: Listing, groups: Sequence[Sequence[str]], images: bool = True) -> list[Matches]:
    """The files of each group of patterns. A file goes to the pattern that spells out most of its path.

    A pattern takes images, and other files only if it matches no image or `images` is false.
    """
    patterns = [list(map(Pattern, group)) for group in groups]
    runs: list[list[_FolderMatches]] = [[] for _ in groups]
    taken: dict[int, list[_FolderMatches]] = {}
    every = [(number, pattern) for number, group in enumerate(patterns) for pattern in group]
    for number, pattern in sorted(every, key=lambda each: -each[1].literals):
        for run in (images and list(_runs(listing, pattern, True))) or _runs(listing, pattern, False):
            for earlier in taken.setdefault(run.folder, []):
                run.files = np.setdiff1d(_array(run.files), _array(earlier.files), assume_unique=True)
            taken[run.folder].append(run)
            runs[number].append(run)
    return [Matches(listing, group, own) for group, own in zip(patterns, runs, strict=True)]


def join(samples: Matches, other: Matches) -> Indices:
    """For each sample, the row of `other` whose placeholders have the same values, or -1."""
    names = samples.shared_with(other)
    if not names:
        raise DataError(
            f"The patterns {quote_names([samples.patterns[0].text, other.patterns[0].text])} share no "
            "placeholder, so nothing tells which files belong together. Write the same {id} in both."
        )
    splits = list(filter(None, samples.column(SPLIT).values)) if SPLIT in names else []
    ours, theirs = samples.keys(names), other.keys(names, splits)
    if DEEP in samples.placeholders and DEEP in other.placeholders and (repeats(ours) or repeats(theirs)):
        ours, theirs = samples.keys([*names, DEEP]), other.keys([*names, DEEP], splits)
    if not len(theirs):
        return np.full(len(ours), -1, np.int64)
    order = np.argsort(theirs, kind="stable")
    theirs = theirs[order]
    twice = np.flatnonzero(theirs[1:] == theirs[:-1])
    if len(twice := twice[np.isin(theirs[twice], ours)]):
        paths = other.listing.paths(other.files[order[[twice[0], twice[0] + 1]]])
        raise DataError(
            f"{quote_names(paths)} belong to the same sample, by the pattern "
            f"{quote_names([other.patterns[0].text])}. Narrow the pattern, or leave one out with --ignore."
        )
    at = np.minimum(np.searchsorted(theirs, ours), len(theirs) - 1)
    return np.where(theirs[at] == ours, order[at], -1)


def repeats(keys: NDArray[Any]) -> bool:
    return len(np.unique(keys)) < len(keys)
